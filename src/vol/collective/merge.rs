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

use crate::cluster::{Link, Map};
use crate::config;
use crate::engine::{DatasetWrite, Engine, Forecast, Plan};
use crate::host::abi::Hid;
use crate::host::{Call, Failed, Handle, Token, with_hooks};
use crate::vol::state::Failure;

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

#[derive(Default)]
pub struct Merger {
    coverage: Map<Coverage>,
    /// The chunks that this rank will finish, and whether each is complete.
    owed: BTreeMap<Key, bool>,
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
    pub call: &'a Call,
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
    pub fn new(old_size: u64) -> Merger {
        Merger { old_size, ..Merger::default() }
    }

    /// How many chunks this rank writes part of; none if the call must not skimp.
    pub fn partial_chunks(forecast: &Forecast) -> Option<u64> {
        let shares = forecast.shares();
        let pieces = shares.iter().flat_map(|share| &share.transfer).flat_map(|transfer| transfer.pieces());
        // Every covered chunk must be in the forecast, to be told from the rest.
        let can_store_uncompressed =
            shares.iter().all(|share| share.plan.pipeline.can_store_uncompressed()) && forecast.fits();
        let count = can_store_uncompressed.then(|| pieces.filter(|piece| !piece.covers).count());
        count.filter(|count| *count <= MAX_CHUNKS).map(|count| count as u64)
    }

    /// Collective. Takes note of a call's partial chunks, and says whether to skimp on them.
    pub fn merge(
        &mut self,
        call: &Call,
        file: Handle,
        link: &mut Link,
        (datasets, shares): (&[Handle], &[DatasetWrite]),
        may_be_cached: impl Fn(&Token) -> bool,
    ) -> Result<bool, Failure> {
        let mut is_able = true;
        let met = datasets.iter().zip(shares).map(|(dataset, DatasetWrite { plan, .. })| {
            let (token, name) = (call.token(*dataset)?, call.path(*dataset)?);
            let uncompressed_calls =
                self.known.get(&token).map_or(0, |known| known.uncompressed_calls).saturating_add(1);
            is_able &= can_be_rewritten(call, *dataset, plan)?
                && !may_be_cached(&token)
                && !self.flushed_often.contains(&token);
            Ok((token, Known { name, plan: plan.clone(), uncompressed_calls }))
        });
        let met: Vec<_> = met.collect::<Result<_, Failed>>().unwrap_or_default();
        self.tokens = met.iter().map(|(token, _)| *token).collect();
        is_able &= !met.is_empty();
        let changes = self.tokens.iter().zip(shares).flat_map(|(token, DatasetWrite { plan, transfer })| {
            let pieces = transfer.iter().flat_map(|transfer| transfer.pieces()).filter(|piece| !piece.covers);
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
            self.owed.remove(key);
        }
        let largest = shares.iter().map(|share| share.plan.pipeline.chunk_bytes()).max().unwrap_or(0);
        let bytes = |key: &Key| self.known.get(&key[..2]).map_or(0, |known| known.plan.pipeline.chunk_bytes());
        let open = self.owed.keys().map(bytes).sum::<usize>() + (complete.len() + incomplete.len()) * largest;
        let rest = call.file_size(file).unwrap_or(0).saturating_sub(self.old_size + self.most_open);
        let room =
            (SLACK.saturating_sub(self.old_size) + rest / 4).div_ceil(link.size() as u64).min(config::memory() as u64);
        let own = [is_able.into(), complete.len() as u64, incomplete.len() as u64, open as u64, room];
        let add = |sums: [u64; 5], own: [u64; 5]| std::array::from_fn(|i| sums[i].saturating_add(own[i]));
        let [able, all_complete, all_incomplete, open, room] = link.gather(own)?.into_iter().fold([0; 5], add);
        // Finishing a complete chunk afterwards costs a pass of its own.
        let stores_uncompressed = able == link.size() as u64 && 8 * all_incomplete > all_complete && open <= room;
        if stores_uncompressed {
            self.most_open = self.most_open.max(open);
            self.known.extend(met);
            self.owed.extend(complete.into_iter().map(|key| (key, true)));
            self.owed.extend(incomplete.into_iter().map(|key| (key, false)));
        }
        Ok(stores_uncompressed)
    }

    /// For after a call that skimped. Says whether this rank now owes a complete chunk.
    pub fn conclude(&mut self, forecast: &Forecast) -> bool {
        self.owed.extend(forecast.missed().map(|(share, index)| (key(&self.tokens[share], index), true)));
        self.owed.values().any(|is_complete| *is_complete)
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
        self.owed.clear();
        outcome
    }

    fn finish(&mut self, with: &mut Finishing, token: &Token, all: bool, is_safe: bool) -> Result<(), Failure> {
        let (Known { name, plan, .. }, call) = (&self.known[token], with.call);
        let of_dataset = token.to_vec()..key(token, &[u64::MAX]);
        let due = self.owed.extract_if(of_dataset, |_, is_complete| all || *is_complete);
        let due: Vec<_> = due.map(|(key, _)| key).filter(|key| key.len() == 2 + plan.grid.chunk.len()).collect();
        let batch = (config::memory() / 2 / plan.pipeline.chunk_bytes()).max(1);
        let [rounds] = with.link.gather([due.len().div_ceil(batch) as u64])?.into_iter().max().unwrap_or([0]);
        if rounds == 0 {
            return Ok(());
        }
        let dataset = is_safe.then(|| call.open_if_linked(with.file, name, *token).ok()).flatten();
        let is_same = dataset.is_some_and(|dataset| has_plan(call, dataset, plan).unwrap_or(false));
        let outcome = match (dataset, with.link.gather([is_same.into()])?.contains(&[0])) {
            (Some(dataset), false) => {
                let mut batches = due.chunks(batch);
                let refilter = |_| refilter(with, dataset, plan, batches.next().unwrap_or_default());
                plan.tally.timed(|| (0..rounds).try_for_each(refilter))
            }
            // If it is still there, it is right, and only larger than it might be.
            _ => Ok(()),
        };
        let closed = dataset.map_or(Ok(()), |own| call.isolate().map_err(|e| e.to_string())?.close_dataset(own));
        // Otherwise a rank whose close failed would leave, while the others gathered for the next dataset.
        agreed(with.link, outcome.and(closed))
            .map_err(|cause| format!("cannot store the merged chunks of dataset {name}: {cause}"))
    }
}

/// Whether writing back its own values is sure to change none.
fn has_plan(call: &Call, dataset: Handle, plan: &Plan) -> Result<bool, Failed> {
    let (_context, _independent) = (call.isolate()?, call.independent_metadata(dataset).ok_or(Failed)?);
    let (creation, datatype) = (call.creation(dataset)?, call.datatype(dataset)?);
    let listed = creation.filters()?.into_iter().map(|listed| (listed.id, listed.parameters));
    let planned = plan.pipeline.stages().iter().map(|stage| (stage.spec.id, stage.spec.parameters.clone()));
    let same_elements = datatype.is_plain_type()? && datatype.type_size() as u64 == plan.element_bytes();
    Ok(listed.eq(planned)
        && creation.chunk()? == plan.grid.chunk
        && same_elements
        && can_be_rewritten(call, dataset, plan)?)
}

/// In the newer formats, a collective write files a chunk under the wrong index unless chunks are numbered alike in the
/// current extent and in the largest. The program may never write in that state, so we must not.
fn can_be_rewritten(call: &Call, dataset: Handle, plan: &Plan) -> Result<bool, Failed> {
    let (extent, max) = call.extents(dataset)?;
    let (now, most) = (plan.grid.counts(&extent), plan.grid.counts(&max));
    let is_unlimited = |d: &usize| max[*d] == u64::MAX;
    // The slowest dimension has no bearing on the numbers, and an unlimited one is made the slowest.
    let slowest = (0..now.len()).find(is_unlimited).unwrap_or(0);
    Ok((0..now.len()).all(|d| d == slowest || is_unlimited(&d) || now[d] == most[d]))
}

/// Collective. It fails on every rank if `own` is a failure on any.
fn agreed<T>(link: &mut Link, own: Result<T, Failure>) -> Result<T, Failure> {
    let failed = link.gather([own.is_err().into()])?.iter().position(|[failed]| *failed != 0);
    own.and_then(|value| failed.map_or(Ok(value), |rank| Err(format!("it failed on rank {rank}"))))
}

/// Collective. No rank takes a step unless the last succeeded on all. Nothing is lost unless the write fails.
fn refilter(with: &mut Finishing, dataset: Handle, plan: &Arc<Plan>, chunks: &[Key]) -> Result<(), Failure> {
    let Finishing { call, list, link, engine, .. } = with;
    let touch = call.prepare_refilter(dataset, *list, chunks.iter().map(|key| plan.grid.origin(&key[2..])));
    let Ok(mut touch) = agreed(link, touch.map_err(|failed| failed.to_string())) else { return Ok(()) };
    let mut hooked_write = engine.hooked_write(vec![DatasetWrite { plan: plan.clone(), transfer: None }]);
    let swapped = call.swap_filters(plan.pipeline.stages().iter().map(|stage| stage.spec.id)).unwrap_or_default();
    let read = agreed(link, with_hooks(&mut hooked_write, None, || touch.read()));
    let written = read.map_or(Ok(()), |()| agreed(link, with_hooks(&mut hooked_write, None, || touch.write())));
    call.restore_filters(swapped);
    written
}
