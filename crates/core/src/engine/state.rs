//! The engine's state, and the queries and small changes that need no store.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::ahead::{Pattern, ReadAheadScore};
use super::budget::Budget;
use super::cache::Cache;
use super::history::ChunkHistory;
use super::partial::Partials;
use super::write_queue::WriteQueue;
use super::{Error, Id, Inherited, Key, Plan, keys_of};
use crate::grid::Dims;
use crate::memory::{Buffer, Buffers};
use crate::meter::Meters;
use crate::pool::{Lane, Pool, Task};

pub(super) struct DatasetState {
    pub(super) plan: Arc<Plan>,
    pub(super) pattern: Pattern,
    /// How much of its own chunk cache HDF5 would have filled with written chunks.
    pub(super) claimed: usize,
    /// A count of the chunks that the program has finished. The count leaps when HDF5 would have stored all that it had
    /// cached.
    pub(super) finished: u64,
    /// How many chunks in a row were not found to be [unchanged](super::unchanged).
    pub(super) fruitless_looks: u32,
    /// How many chunks in a row were wanted for reading, and absent or taken to be.
    pub(super) absences: u32,
    /// Whether any chunk has been read or kept since the dataset was last forgotten.
    pub(super) has_cached: bool,
    /// Whether HDF5's own cache may hold written chunks of the dataset.
    pub(super) is_shared: bool,
    /// The partial chunks that replace stored ones, if the pipeline [is checked](crate::codec::Pipeline::is_checked).
    pub(super) reopened: FxHashSet<Dims>,
}

/// One host's chunks.
pub struct Engine {
    pub(super) datasets: FxHashMap<Id, DatasetState>,
    pub(super) cache: Cache,
    /// The most that the cache has earned since it last gave memory back.
    pub(super) most_earned: usize,
    pub(super) read_ahead_score: ReadAheadScore,
    /// The task that readies memory for the cache to grow into.
    pub(super) prefaulting: Option<Task<()>>,
    pub(super) partials: Partials,
    /// The value of [`DatasetState::finished`] at the time when the program finished each chunk.
    pub(super) finished: ChunkHistory,
    pub(super) write_queue: WriteQueue,
    pub(super) inherited: BTreeMap<Key, Inherited>,
    /// Datasets whose chunks are parked, and why the last attempt to store one failed.
    pub(super) stuck: BTreeMap<Id, Error>,
    /// Datasets that lost a chunk to a panic, after its write had returned success.
    pub(super) losses: BTreeMap<Id, Error>,
    pub(super) budget: Budget,
    pub(super) last_write: Option<std::time::Instant>,
    pub(super) buffers: Arc<Buffers>,
    pub(super) lane: Lane,
}

impl Engine {
    pub fn new(pool: Arc<Pool>, meters: Arc<Meters>, memory: usize) -> Engine {
        let (budget, buffers) = (Budget::new(memory), Buffers::new(meters));
        buffers.set_limit(budget.limit());
        Engine {
            datasets: FxHashMap::default(),
            cache: Cache::default(),
            most_earned: 0,
            read_ahead_score: ReadAheadScore::default(),
            prefaulting: None,
            partials: Partials::default(),
            finished: ChunkHistory::default(),
            write_queue: WriteQueue::default(),
            inherited: BTreeMap::new(),
            stuck: BTreeMap::new(),
            losses: BTreeMap::new(),
            budget,
            last_write: None,
            buffers,
            lane: Lane::new(pool),
        }
    }

    /// Sets the budget, and returns whether it has shrunk. If so, call [`Engine::fit`] to store what is held beyond the
    /// budget.
    pub fn set_memory(&mut self, memory: usize) -> bool {
        let before = self.budget.total();
        if self.budget.set_total(memory) {
            self.trim_clean(0);
            self.apply_limit();
        }
        self.budget.total() < before
    }

    /// The most memory that the list of an irregular selection may take.
    pub fn selection_limit(&self) -> usize {
        self.budget.eighth().max(1 << 20)
    }

    /// The bytes that the engine's buffers take now.
    pub fn memory_in_use(&self) -> usize {
        self.buffers.total()
    }

    /// Gives the system back all the memory that holds no unstored data.
    pub fn shed(&mut self) {
        self.cache.clear();
        self.prefaulting = None;
        self.buffers.keep_idle(0);
    }

    /// The most bytes that the dirty chunks could take in their files.
    pub fn dirty_bytes(&self) -> usize {
        self.partials.bytes() + self.write_queue.bytes()
    }

    /// The datasets that hold chunks which could not be stored, each with the cause.
    pub fn stuck(&self) -> &BTreeMap<Id, Error> {
        &self.stuck
    }

    /// Drops the dataset's chunks that are also in the store.
    pub fn forget_clean(&mut self, id: Id) {
        self.cache.forget(id);
    }

    /// Gives new tasks to another pool.
    pub fn set_pool(&mut self, pool: Arc<Pool>) {
        self.lane = Lane::new(pool);
    }

    pub fn open(&mut self, id: Id, plan: Arc<Plan>) {
        self.datasets.insert(
            id,
            DatasetState {
                plan,
                pattern: Pattern::default(),
                claimed: 0,
                reopened: FxHashSet::default(),
                finished: 0,
                fruitless_looks: 0,
                absences: 0,
                has_cached: false,
                is_shared: false,
            },
        );
    }

    /// Drops all that is held for a dataset, stored or not.
    pub fn close(&mut self, id: Id) {
        if self.datasets.contains_key(&id) {
            self.forget(id);
            self.release_claim(id);
            self.datasets.remove(&id);
            self.cache.forfeit_unused();
            self.buffers.keep_idle(self.budget.idle());
        }
    }

    /// Drops all of a dataset's chunks, stored or not.
    pub fn forget(&mut self, id: Id) {
        let Some(dataset) = self.datasets.get_mut(&id) else { return };
        (dataset.pattern, dataset.has_cached) = (Pattern::default(), false);
        self.read_ahead_score.note_waste(self.cache.ahead_bytes_of(id));
        self.cache.forget(id);
        let mut keys = self.partials.keys(id);
        keys.extend(self.write_queue.keys(id).chain(self.inherited.range(keys_of(id)).map(|(key, _)| key)).cloned());
        for key in &keys {
            self.forget_chunk(key);
        }
        self.stuck.remove(&id);
    }

    /// Notes that HDF5's own cache may hold written chunks of a dataset. Asking HDF5 for such a chunk stores it, so
    /// nothing is read ahead from now on: the file would depend on how far, and so on the threads.
    pub fn share_with_hdf5(&mut self, id: Id) {
        if let Some(dataset) = self.datasets.get_mut(&id) {
            dataset.is_shared = true;
        }
    }

    pub fn forget_chunk(&mut self, key: &Key) {
        self.cache.take(key);
        self.partials.take(key);
        self.write_queue.take(key);
        self.inherited.remove(key);
    }

    /// Whether no dataset is open here.
    pub fn is_empty(&self) -> bool {
        self.datasets.is_empty()
    }

    /// Whether anything here would be outdated by a write to the dataset that bypasses this engine.
    pub fn knows(&self, id: Id) -> bool {
        self.cache.knows(id) || self.is_dirty(id)
    }

    /// Whether the engine may have chunks of the dataset. Which clean chunks it really has depends on the threads, and
    /// so must not decide what is stored.
    pub fn holds(&self, id: Id) -> bool {
        self.datasets.get(&id).is_some_and(|dataset| dataset.has_cached) || self.is_dirty(id)
    }

    /// Whether any of the dataset's chunks is newer here than in the store.
    pub fn is_dirty(&self, id: Id) -> bool {
        self.has_partial(id) || self.write_queue.keys(id).next().is_some()
    }

    /// The datasets that have queued chunks, in order of id.
    pub fn queued_datasets(&self) -> impl Iterator<Item = Id> {
        self.write_queue.ids()
    }

    pub fn is_queued(&self, id: Id, index: &Dims) -> bool {
        self.write_queue.ticket(&(id, index.clone())).is_some()
    }

    pub fn has_partial(&self, id: Id) -> bool {
        self.partials.count(id) > 0
    }

    pub fn has_losses(&self) -> bool {
        !self.losses.is_empty()
    }

    pub fn take_losses(&mut self) -> BTreeMap<Id, Error> {
        std::mem::take(&mut self.losses)
    }

    /// Gives up the memory claimed for a dataset that the program has closed, since HDF5 would have freed its chunk
    /// cache.
    pub fn release_claim(&mut self, id: Id) {
        let Some(dataset) = self.datasets.get_mut(&id) else { return };
        dataset.finished += dataset.plan.native_chunks() as u64;
        self.budget.claimed -= std::mem::take(&mut dataset.claimed);
        self.cache.limit_own(id, 0);
        self.trim_clean(0);
        self.apply_limit();
    }

    /// Notes that HDF5's cache would be holding this many written chunks of a dataset, if it had the room.
    pub(super) fn claim(&mut self, id: Id, chunks: usize) {
        let DatasetState { plan, claimed, .. } = self.dataset(id);
        let more = (chunks.min(plan.claimable_chunks()) * plan.cost).saturating_sub(*claimed);
        if more > 0 {
            *claimed += more;
            self.budget.claimed += more;
            self.apply_limit();
        }
    }

    /// Sets the buffers' limit. The clean chunks that HDF5's caches would hold too come on top of the budget.
    pub(super) fn apply_limit(&self) {
        self.buffers.set_limit(self.budget.limit() + self.cache.own_bytes);
    }

    pub(super) fn dataset(&mut self, id: Id) -> &mut DatasetState {
        self.datasets.get_mut(&id).expect("a dataset is opened before it is used")
    }

    pub(super) fn plan(&self, id: Id) -> Arc<Plan> {
        self.datasets[&id].plan.clone()
    }

    pub(super) fn clean_room(&self) -> usize {
        self.budget.clean(self.dirty_bytes())
    }

    /// How many narrow chunks may be in hand at once, to be copied in tiles.
    pub(super) fn tile_room(&self, plan: &Plan) -> usize {
        (self.budget.eighth() / 4 / plan.cost).max(1)
    }

    /// How many clean chunks HDF5's cache would hold for a dataset, beside the dataset's partial chunks.
    pub(super) fn own_room(&self, id: Id) -> usize {
        self.datasets[&id].plan.claimable_chunks().saturating_sub(self.partials.count(id))
    }

    /// Caches a chunk that has just been used.
    pub(super) fn keep_clean(&mut self, key: Key, raw: Buffer) {
        let cost = self.datasets[&key.0].plan.cost;
        let own = self.own_room(key.0);
        let before = self.cache.own_bytes;
        self.cache.put(key, raw, cost, own);
        self.trim_clean(0);
        if self.cache.own_bytes != before {
            self.apply_limit();
        }
    }

    /// Evicts clean chunks until `extra` bytes more fit.
    pub(super) fn trim_clean(&mut self, extra: usize) {
        self.cache.trim(self.clean_room().saturating_sub(extra));
        self.most_earned = self.most_earned.max(self.cache.earned);
        // Only now and then, or a cache that wavers would map and unmap the same memory.
        if self.most_earned - self.cache.earned > (self.most_earned / 4).max(self.budget.idle() / 2) {
            self.most_earned = self.cache.earned;
            self.buffers.keep_idle(0);
        }
    }
}
