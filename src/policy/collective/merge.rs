//! Compresses once a chunk that several collective writes fill.
//!
//! No rank may hold data back, as an independent read could not fetch it. So what meets in the [`Map`] is how much of each
//! chunk has been written, while the data merges in the file, in its cheapest valid encoding. A filter is not told which
//! chunk it has, so a call skimps on all its partial chunks or on none. Those that it skimps on are *owed*, until a call
//! that does not, or [`Merger::finish`].
//!
//! HDF5 does not update a rank's chunk cache when a collective write moves a chunk. So we keep no dataset open, which would
//! keep that cache, and move no chunk of a dataset that may have one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use h5jet_core::engine::{DatasetWrite, Engine, Forecast, Plan};
use h5jet_hdf5::abi::Hid;
use h5jet_hdf5::{Failed, Handle, Token, with_hooks};
use h5jet_offload::cluster::{Link, Map};

use super::messages::Merged;
use crate::policy::Failure;
use crate::policy::hdf5::Parallel;
use crate::runtime::Runtime;

/// Of one rank in one call, and in one rank's partition.
const MAX_CHUNKS: usize = 1 << 16;
/// Skimped chunks leave holes, unless later ones fill them, and HDF5 forgets a hole when the file is closed. So they may
/// take only a quarter of what else has been added since it was opened, and what it then lacked of this size.
const SLACK: u64 = 8 << 20;
/// A dataset that is flushed after fewer skimped calls than this would be quicker without.
const WORTHWHILE_CALLS: u32 = 3;

/// A token, and then a chunk's index.
type Key = Vec<u64>;

#[derive(Default)]
struct Coverage {
    /// Elements written twice count twice, which only makes for an earlier compression.
    written: u64,
    usable: u64,
}

/// A dataset, as we last saw it. It may since have been deleted, and its token given to another.
struct Known {
    name: String,
    plan: Arc<Plan>,
    uncompressed_calls: u32,
}

pub struct Merger {
    runtime: &'static Runtime,
    coverage: Map<Coverage>,
    /// The chunks that this rank will finish, and whether each is complete.
    deferred: BTreeMap<Key, bool>,
    /// The datasets that any rank may owe chunks of. It is the same on all.
    known: BTreeMap<Token, Known>,
    flushed_often: BTreeSet<Token>,
    /// The size of the file before we wrote to it.
    old_size: u64,
    /// The most bytes that have been skimped at once, on all ranks together.
    most_open: u64,
    /// Those of the current call's shares.
    tokens: Vec<Token>,
}

/// What [`Merger::finish`] works with.
pub struct Finishing<'a> {
    pub hdf5: &'a dyn Parallel,
    pub file: Handle,
    /// HDF5's default.
    pub list: Hid,
    pub link: &'a mut Link,
    pub engine: &'a mut Engine,
}

fn key(token: &Token, index: &[u64]) -> Key {
    [token, index].concat()
}

impl Merger {
    pub fn new(runtime: &'static Runtime, old_size: u64) -> Merger {
        Merger {
            runtime,
            coverage: Map::default(),
            deferred: BTreeMap::new(),
            known: BTreeMap::new(),
            flushed_often: BTreeSet::new(),
            old_size,
            most_open: 0,
            tokens: Vec::new(),
        }
    }

    /// How many chunks this rank writes part of; none if the call must not skimp.
    pub fn partial_chunks(forecast: &Forecast) -> Option<u64> {
        let writes = forecast.writes();
        let pieces = writes.iter().flat_map(|write| &write.source).flat_map(|source| source.pieces());
        // Every covered chunk must be in the forecast, to be told from the rest.
        let can_store_uncompressed =
            writes.iter().all(|write| write.plan.pipeline.can_store_uncompressed()) && forecast.fits();
        let count = can_store_uncompressed.then(|| pieces.filter(|piece| !piece.covers).count());
        count.filter(|count| *count <= MAX_CHUNKS).map(|count| count as u64)
    }

    /// Collective. Takes note of a call's partial chunks, and says whether to skimp on them.
    pub fn merge(
        &mut self,
        hdf5: &dyn Parallel,
        file: Handle,
        link: &mut Link,
        (datasets, writes): (&[Handle], &[DatasetWrite]),
        may_be_cached: impl Fn(&Token) -> bool,
    ) -> Result<bool, Failure> {
        let mut is_able = true;
        let met = datasets.iter().zip(writes).map(|(dataset, DatasetWrite { plan, .. })| {
            let (token, name) = (hdf5.token(*dataset)?, hdf5.path(*dataset)?);
            let uncompressed_calls =
                self.known.get(&token).map_or(0, |known| known.uncompressed_calls).saturating_add(1);
            is_able &= can_be_rewritten(hdf5, *dataset, plan)?
                && !may_be_cached(&token)
                && !self.flushed_often.contains(&token);
            Ok((token, Known { name, plan: plan.clone(), uncompressed_calls }))
        });
        let met: Vec<_> = met.collect::<Result<_, Failed>>().unwrap_or_default();
        self.tokens = met.iter().map(|(token, _)| *token).collect();
        is_able &= !met.is_empty();
        let changes = self.tokens.iter().zip(writes).flat_map(|(token, DatasetWrite { plan, source })| {
            let pieces = source.iter().flat_map(|source| source.pieces()).filter(|piece| !piece.covers);
            pieces.map(move |piece| (key(token, &piece.index), [piece.elements, plan.grid.usable(&piece.index)]))
        });
        if self.coverage.count() > MAX_CHUNKS {
            self.coverage = Map::default();
        }
        let changed = self.coverage.update(link, changes, |coverage, [elements, usable]| {
            *coverage = Coverage { written: coverage.written.saturating_add(elements), usable };
        })?;
        let is_complete = |key: &Key| self.coverage.find(key).is_some_and(|found| found.written >= found.usable);
        let (complete, incomplete): (Vec<_>, Vec<_>) = changed.into_iter().partition(is_complete);
        complete.iter().for_each(|key| self.coverage.erase(key));
        for key in complete.iter().chain(&incomplete) {
            self.deferred.remove(key);
        }
        let largest = writes.iter().map(|write| write.plan.pipeline.chunk_bytes()).max().unwrap_or(0);
        let bytes = |key: &Key| self.known.get(&key[..2]).map_or(0, |known| known.plan.pipeline.chunk_bytes());
        let open = self.deferred.keys().map(bytes).sum::<usize>() + (complete.len() + incomplete.len()) * largest;
        let rest = hdf5.file_size(file).unwrap_or(0).saturating_sub(self.old_size + self.most_open);
        let room = (SLACK.saturating_sub(self.old_size) + rest / 4)
            .div_ceil(link.size() as u64)
            .min(self.runtime.memory() as u64);
        let all = link.gather_all(Merged {
            can_defer: is_able,
            complete: complete.len() as u64,
            incomplete: incomplete.len() as u64,
            open_bytes: open as u64,
            room,
        })?;
        let sum = |field: fn(&Merged) -> u64| all.iter().map(field).fold(0, u64::saturating_add);
        let open = sum(|rank| rank.open_bytes);
        // Finishing a complete chunk afterwards costs a pass of its own.
        let is_worthwhile = 8 * sum(|rank| rank.incomplete) > sum(|rank| rank.complete);
        let stores_uncompressed =
            all.iter().all(|rank| rank.can_defer) && is_worthwhile && open <= sum(|rank| rank.room);
        if stores_uncompressed {
            self.most_open = self.most_open.max(open);
            self.known.extend(met);
            self.deferred.extend(complete.into_iter().map(|key| (key, true)));
            self.deferred.extend(incomplete.into_iter().map(|key| (key, false)));
        }
        Ok(stores_uncompressed)
    }

    /// For after a call that skimped. Says whether this rank now owes a complete chunk.
    pub fn conclude(&mut self, forecast: &Forecast) -> bool {
        self.deferred.extend(forecast.missed().map(|(write, index)| (key(&self.tokens[write], index), true)));
        self.deferred.values().any(|is_complete| *is_complete)
    }

    /// Collective. Has HDF5 filter again the complete chunks of the call that has just skimped.
    pub fn finish_complete(&mut self, mut with: Finishing) -> Result<(), Failure> {
        std::mem::take(&mut self.tokens).iter().try_for_each(|token| self.finish(&mut with, token, false, true))
    }

    /// Collective. The same for all that is owed, as the file is flushed or closed.
    pub fn finish_all(&mut self, mut with: Finishing, may_be_cached: impl Fn(&Token) -> bool) -> Result<(), Failure> {
        let tokens: Vec<_> = self.known.keys().copied().collect();
        let outcome = tokens.iter().try_for_each(|token| self.finish(&mut with, token, true, !may_be_cached(token)));
        let in_vain = std::mem::take(&mut self.known)
            .into_iter()
            .filter(|(_, known)| known.uncompressed_calls < WORTHWHILE_CALLS);
        self.flushed_often.extend(in_vain.map(|(token, _)| token));
        self.deferred.clear();
        outcome
    }

    fn finish(&mut self, with: &mut Finishing, token: &Token, all: bool, is_safe: bool) -> Result<(), Failure> {
        let (Known { name, plan, .. }, hdf5) = (&self.known[token], with.hdf5);
        let of_dataset = token.to_vec()..key(token, &[u64::MAX]);
        let due = self.deferred.extract_if(of_dataset, |_, is_complete| all || *is_complete);
        let due: Vec<_> = due.map(|(key, _)| key).filter(|key| key.len() == 2 + plan.grid.chunk.len()).collect();
        let batch = (self.runtime.memory() / 2 / plan.pipeline.chunk_bytes()).max(1);
        let [rounds] = with.link.gather([due.len().div_ceil(batch) as u64])?.into_iter().max().unwrap_or([0]);
        if rounds == 0 {
            return Ok(());
        }
        let dataset = is_safe.then(|| hdf5.open_if_linked(with.file, name, *token).ok()).flatten();
        let is_same = dataset.is_some_and(|dataset| has_plan(hdf5, dataset, plan));
        let outcome = match (dataset, with.link.gather([is_same.into()])?.contains(&[0])) {
            (Some(dataset), false) => {
                let mut batches = due.chunks(batch);
                let refilter = |_| refilter(with, dataset, plan, batches.next().unwrap_or_default());
                plan.tally.timed(|| (0..rounds).try_for_each(refilter))
            }
            // If it is still there, it is right, and only larger than it might be.
            _ => Ok(()),
        };
        let closed = dataset.map_or(Ok(()), |own| hdf5.isolated()?.close(own).map_err(Failure::Hdf5));
        // Otherwise a rank whose close failed would leave, while the others gathered for the next dataset.
        agreed(with.link, outcome.and(closed))
            .map_err(|cause| Failure::NotRecompressed { name: name.clone(), cause: Box::new(cause) })
    }
}

/// In the newer formats, a collective write files a chunk under the wrong index unless chunks are numbered alike in the
/// current extent and in the largest. The program may never write in that state, so we must not.
fn can_be_rewritten(hdf5: &dyn Parallel, dataset: Handle, plan: &Plan) -> Result<bool, Failed> {
    let (extent, max) = hdf5.extents(dataset)?;
    let (now, most) = (plan.grid.counts(&extent), plan.grid.counts(&max));
    let is_unlimited = |d: &usize| max[*d] == u64::MAX;
    // The slowest dimension has no bearing on the numbers, and an unlimited one is made the slowest.
    let slowest = (0..now.len()).find(is_unlimited).unwrap_or(0);
    Ok((0..now.len()).all(|d| d == slowest || is_unlimited(&d) || now[d] == most[d]))
}

/// Whether the dataset is still the one that was planned, so that writing back its own values is sure to change none.
fn has_plan(hdf5: &dyn Parallel, dataset: Handle, plan: &Plan) -> bool {
    let (Ok(_context), Some(_independent)) = (hdf5.isolated(), hdf5.independent_metadata(dataset)) else {
        return false;
    };
    let Ok(found) = hdf5.chunking(dataset) else { return false };
    found.filters.iter().eq(plan.pipeline.stages().iter().map(|stage| &stage.spec))
        && found.grid.chunk == plan.grid.chunk
        && found.chunk_bytes == plan.pipeline.chunk_bytes()
        && can_be_rewritten(hdf5, dataset, plan) == Ok(true)
}

/// Fails on every rank if `own` is a failure on any. This is collective.
fn agreed<T>(link: &mut Link, own: Result<T, Failure>) -> Result<T, Failure> {
    let first_failed = link.gather([own.is_err().into()])?.iter().position(|[failed]| *failed != 0);
    let value = own?;
    first_failed.map_or(Ok(value), |rank| Err(Failure::StepFailedOnRank(rank)))
}

/// Has HDF5 filter some chunks again. No rank takes a step unless the last succeeded on all, and nothing is lost unless the
/// write fails. This is collective.
fn refilter(with: &mut Finishing, dataset: Handle, plan: &Arc<Plan>, chunks: &[Key]) -> Result<(), Failure> {
    let Finishing { hdf5, list, link, engine, .. } = with;
    let origins: Vec<_> = chunks.iter().map(|key| plan.grid.origin(&key[2..])).collect();
    let Ok(mut pass) = agreed(link, hdf5.prepare_refilter(dataset, *list, &origins).map_err(Failure::from)) else {
        return Ok(());
    };
    let mut hooks = engine.hooked_write(vec![DatasetWrite { plan: plan.clone(), source: None }]);
    let filters: Vec<_> = plan.pipeline.stages().iter().map(|stage| stage.spec.id).collect();
    let swapped = hdf5.swap_filters(&filters).unwrap_or_default();
    let mut written = Ok(());
    if agreed(link, with_hooks(&mut hooks, None, || pass.read()).map_err(Failure::Hdf5)).is_ok() {
        written = agreed(link, with_hooks(&mut hooks, None, || pass.write()).map_err(Failure::Hdf5));
    }
    hdf5.restore_filters(swapped);
    written
}
