//! Compresses once a chunk that several collective writes fill.
//!
//! No rank may hold data back, as an independent read could not fetch it. So the [`Map`] gathers only how much of each
//! chunk has been written, while the data merges in the file, in its cheapest valid encoding. A filter is not told
//! which chunk it has, so a call stores all its partial chunks uncompressed, or none of them. The chunks that it stores
//! uncompressed are *deferred*, until a later call compresses them or [`Merger::finish`] does.
//!
//! HDF5 does not update a rank's chunk cache when a collective write moves a chunk. So we keep no dataset open, which
//! would keep that cache, and move no chunk of a dataset that may have such a cache.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use h5jet_core::engine::{DatasetCall, Forecast, Plan};
use h5jet_hdf5::abi::Hid;
use h5jet_hdf5::{Failed, Handle, HookScope, Token};
use h5jet_offload::cluster::{Link, Map};

use super::messages::Merged;
use crate::policy::Failure;
use crate::policy::hdf5::Parallel;
use crate::policy::hooked::HostHooks;

/// The most partial chunks that one rank may have in one call, and in its partition of the map.
const MAX_CHUNKS: usize = 1 << 16;
/// The file size up to which deferred chunks may always take room. Deferred chunks leave holes, unless later chunks
/// fill them, and HDF5 forgets a hole when the file is closed. So deferred chunks may take only a quarter of what else
/// has been added since the file was opened, plus what the file then lacked of this size.
const SLACK: u64 = 8 << 20;
/// The fewest uncompressed calls between flushes for which deferring a dataset's chunks saves time.
const WORTHWHILE_CALLS: u32 = 3;

/// A dataset's token, and then a chunk's index.
type Key = Vec<u64>;

/// How much of a partial chunk has been written, and how much can be.
#[derive(Default)]
struct Coverage {
    /// The number of elements written. Elements written twice count twice, which only makes for an earlier compression.
    written: u64,
    usable: u64,
}

/// A dataset that may have deferred chunks, as we last saw it. The dataset may since have been deleted, and its token
/// given to another.
struct DeferredDataset {
    name: String,
    plan: Arc<Plan>,
    uncompressed_calls: u32,
}

/// One rank's account of the deferred chunks of one file.
pub struct Merger {
    hooks: HostHooks,
    coverage: Map<Coverage>,
    /// The chunks that this rank will finish, and whether each is complete.
    deferred: BTreeMap<Key, bool>,
    /// The datasets in which any rank may have deferred chunks. This map is the same on every rank.
    known: BTreeMap<Token, DeferredDataset>,
    /// The datasets that are flushed too often for deferring to save time.
    flushed_often: BTreeSet<Token>,
    /// The size of the file before we wrote to it.
    old_size: u64,
    /// The most bytes that have been deferred at once, on all ranks together.
    peak_deferred_bytes: u64,
    /// The token of the dataset of each write in the current call.
    tokens: Vec<Token>,
}

/// What [`Merger::finish`] works with.
pub struct Finishing<'a> {
    pub hdf5: &'a dyn Parallel,
    pub file: Handle,
    /// HDF5's default transfer list.
    pub list: Hid,
    pub link: &'a mut Link,
}

fn key(token: &Token, index: &[u64]) -> Key {
    [token, index].concat()
}

impl Merger {
    pub fn new(hooks: HostHooks, old_size: u64) -> Merger {
        Merger {
            hooks,
            coverage: Map::default(),
            deferred: BTreeMap::new(),
            known: BTreeMap::new(),
            flushed_often: BTreeSet::new(),
            old_size,
            peak_deferred_bytes: 0,
            tokens: Vec::new(),
        }
    }

    /// Whether any chunk of the file has been deferred. The answer is the same on every rank.
    pub fn has_deferred(&self) -> bool {
        self.peak_deferred_bytes > 0
    }

    /// How many chunks this rank writes part of; none if the call must not store them uncompressed.
    pub fn partial_chunks(forecast: &Forecast) -> Option<u64> {
        let writes = forecast.parts();
        let pieces = writes.iter().flat_map(|write| &write.source).flat_map(|source| source.pieces());
        // Every covered chunk must be in the forecast, to be told from the rest.
        let can_store_uncompressed =
            writes.iter().all(|write| write.dataset.plan.pipeline.can_store_uncompressed()) && forecast.fits();
        if !can_store_uncompressed {
            return None;
        }
        let count = pieces.filter(|piece| !piece.covers).count();
        (count <= MAX_CHUNKS).then_some(count as u64)
    }

    /// Takes note of a call's partial chunks, and returns whether to store them uncompressed. This is collective.
    pub fn merge(
        &mut self,
        hdf5: &dyn Parallel,
        file: Handle,
        link: &mut Link,
        (datasets, writes): (&[Handle], &[DatasetCall]),
        may_be_cached: impl Fn(&Token) -> bool,
    ) -> Result<bool, Failure> {
        let (seen, can_defer) = self.inspect(hdf5, datasets, writes, may_be_cached).unwrap_or_default();
        self.tokens = seen.iter().map(|(token, _)| *token).collect();
        let changes = self.tokens.iter().zip(writes).flat_map(|(token, DatasetCall { dataset, source })| {
            let plan = &dataset.plan;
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
        for key in &complete {
            self.coverage.erase(key);
        }
        for key in complete.iter().chain(&incomplete) {
            self.deferred.remove(key);
        }
        let largest = writes.iter().map(|write| write.dataset.plan.pipeline.chunk_bytes()).max().unwrap_or(0);
        let bytes = |key: &Key| self.known.get(&key[..2]).map_or(0, |known| known.plan.pipeline.chunk_bytes());
        let own_bytes = self.deferred.keys().map(bytes).sum::<usize>() + (complete.len() + incomplete.len()) * largest;
        let rest = hdf5.file_size(file).unwrap_or(0).saturating_sub(self.old_size + self.peak_deferred_bytes);
        let room = (SLACK.saturating_sub(self.old_size) + rest / 4)
            .div_ceil(link.size() as u64)
            .min(self.hooks.runtime.memory() as u64);
        let all = link.gather_all(Merged {
            can_defer,
            complete: complete.len() as u64,
            incomplete: incomplete.len() as u64,
            deferred_bytes: own_bytes as u64,
            room,
        })?;
        let sum = |field: fn(&Merged) -> u64| all.iter().map(field).fold(0, u64::saturating_add);
        let deferred_bytes = sum(|rank| rank.deferred_bytes);
        // Finishing a complete chunk afterwards costs a pass of its own.
        let is_worthwhile = 8 * sum(|rank| rank.incomplete) > sum(|rank| rank.complete);
        let stores_uncompressed =
            all.iter().all(|rank| rank.can_defer) && is_worthwhile && deferred_bytes <= sum(|rank| rank.room);
        if stores_uncompressed {
            self.peak_deferred_bytes = self.peak_deferred_bytes.max(deferred_bytes);
            self.known.extend(seen);
            self.deferred.extend(complete.into_iter().map(|key| (key, true)));
            self.deferred.extend(incomplete.into_iter().map(|key| (key, false)));
        }
        Ok(stores_uncompressed)
    }

    /// Describes each of a call's datasets, and says whether this rank could compress all their chunks later.
    fn inspect(
        &self,
        hdf5: &dyn Parallel,
        datasets: &[Handle],
        writes: &[DatasetCall],
        may_be_cached: impl Fn(&Token) -> bool,
    ) -> Result<(Vec<(Token, DeferredDataset)>, bool), Failed> {
        let mut seen = Vec::new();
        let mut can_defer = true;
        for (dataset, write) in datasets.iter().zip(writes) {
            let plan = &write.dataset.plan;
            let token = hdf5.token(*dataset)?;
            let name = hdf5.path(*dataset)?;
            let uncompressed_calls =
                self.known.get(&token).map_or(0, |known| known.uncompressed_calls).saturating_add(1);
            can_defer &= can_be_rewritten(hdf5, *dataset, plan)?
                && !may_be_cached(&token)
                && !self.flushed_often.contains(&token);
            seen.push((token, DeferredDataset { name, plan: plan.clone(), uncompressed_calls }));
        }
        can_defer &= !seen.is_empty();
        Ok((seen, can_defer))
    }

    /// Concludes a call that stored chunks uncompressed. Returns whether this rank now has a deferred chunk that is
    /// complete.
    pub fn conclude(&mut self, forecast: &Forecast) -> bool {
        self.deferred
            .extend(forecast.missed().into_iter().map(|(write, index)| (key(&self.tokens[write], &index), true)));
        self.deferred.values().any(|is_complete| *is_complete)
    }

    /// Has HDF5 filter again the complete chunks that the last call stored uncompressed. This is collective.
    pub fn finish_complete(&mut self, mut with: Finishing) -> Result<(), Failure> {
        for token in std::mem::take(&mut self.tokens) {
            self.finish(&mut with, &token, false, true)?;
        }
        Ok(())
    }

    /// Has HDF5 filter again every deferred chunk, as the file is flushed or closed. This is collective.
    pub fn finish_all(&mut self, mut with: Finishing, may_be_cached: impl Fn(&Token) -> bool) -> Result<(), Failure> {
        let tokens: Vec<_> = self.known.keys().copied().collect();
        let mut outcome = Ok(());
        for token in &tokens {
            outcome = self.finish(&mut with, token, true, !may_be_cached(token));
            if outcome.is_err() {
                break;
            }
        }
        let in_vain = std::mem::take(&mut self.known)
            .into_iter()
            .filter(|(_, known)| known.uncompressed_calls < WORTHWHILE_CALLS);
        self.flushed_often.extend(in_vain.map(|(token, _)| token));
        self.deferred.clear();
        outcome
    }

    /// Has HDF5 filter again one dataset's deferred chunks: `all` of them, or only the complete ones. Unless moving
    /// chunks `is_safe` on every rank, they stay as they are. This is collective.
    fn finish(&mut self, with: &mut Finishing, token: &Token, all: bool, is_safe: bool) -> Result<(), Failure> {
        let DeferredDataset { name, plan, .. } = &self.known[token];
        let hdf5 = with.hdf5;
        let of_dataset = token.to_vec()..key(token, &[u64::MAX]);
        let due = self.deferred.extract_if(of_dataset, |_, is_complete| all || *is_complete);
        let due: Vec<_> = due.map(|(key, _)| key).filter(|key| key.len() == 2 + plan.grid.chunk.len()).collect();
        let batch = (self.hooks.runtime.memory() / 2 / plan.pipeline.chunk_bytes()).max(1);
        let [rounds] = with.link.gather([due.len().div_ceil(batch) as u64])?.into_iter().max().unwrap_or([0]);
        if rounds == 0 {
            return Ok(());
        }
        let dataset = if is_safe { hdf5.open_if_linked(with.file, name, *token).ok() } else { None };
        let is_same = dataset.is_some_and(|dataset| has_plan(hdf5, dataset, plan));
        let verdicts = with.link.gather([is_same.into()]);
        let is_same_on_every_rank = verdicts.as_ref().is_ok_and(|all| !all.contains(&[0]));
        let outcome = match dataset {
            Some(dataset) if is_same_on_every_rank => plan.tally.timed(|| {
                let mut batches = due.chunks(batch);
                for _ in 0..rounds {
                    refilter(self.hooks, with, dataset, plan, batches.next().unwrap_or_default())?;
                }
                Ok(())
            }),
            // If the dataset is still there, it is right, and only larger than it might be.
            _ => Ok(()),
        };
        let close = |own| hdf5.isolated()?.close(own).map_err(Failure::Hdf5);
        let closed = match dataset {
            Some(own) => close(own),
            None => Ok(()),
        };
        // A broken link is reported only now, so that the dataset has been closed.
        verdicts?;
        // Otherwise a rank whose close failed would leave, while the others gathered for the next dataset.
        agreed(with.link, outcome.and(closed))
            .map_err(|cause| Failure::NotRecompressed { name: name.clone(), cause: Box::new(cause) })
    }
}

/// Whether a collective write to the dataset is safe at its current extent. In the newer formats, a collective write
/// files a chunk under the wrong index unless chunks are numbered alike in the current extent and in the largest. The
/// program may never write in that state, so we must not.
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
    match first_failed {
        Some(rank) => Err(Failure::StepFailedOnRank(rank)),
        None => Ok(value),
    }
}

/// Has HDF5 filter some chunks again. No rank takes a step unless the last step succeeded on every rank, and nothing is
/// lost unless the write fails. This is collective.
fn refilter(
    host: HostHooks,
    with: &mut Finishing,
    dataset: Handle,
    plan: &Arc<Plan>,
    chunks: &[Key],
) -> Result<(), Failure> {
    let Finishing { hdf5, list, link, .. } = with;
    let origins: Vec<_> = chunks.iter().map(|key| plan.grid.origin(&key[2..])).collect();
    let Ok(mut pass) = agreed(link, hdf5.prepare_refilter(dataset, *list, &origins).map_err(Failure::from)) else {
        return Ok(());
    };
    let hooked = host.hook(*hdf5, dataset, plan.tally.clone(), None).ok();
    let parts = hooked.map(|hooked| DatasetCall { dataset: hooked.dataset, source: None });
    let mut forecast = Forecast::new(host.hooks, parts.into_iter().collect());
    let mut run = |step: &mut dyn FnMut() -> Result<(), String>| {
        let scope = HookScope { forecast: &mut forecast, list: *list, next_dataset: None, rescue: None, shared: None };
        agreed(link, scope.run(step).map_err(Failure::Hdf5))
    };
    if run(&mut || pass.read()).is_ok() { run(&mut || pass.write()) } else { Ok(()) }
}
