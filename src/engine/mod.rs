//! Holds chunks between a program's calls and the file.
//!
//! A chunk is in one of these states:
//!
//! | State | Where | Leaves by |
//! |---|---|---|
//! | absent | only in the [`Store`], if anywhere | a read or write |
//! | clean | `cache`, decoded or being decoded | eviction, or a write |
//! | partial | `cache`, newer than the store | completion, eviction or a barrier, to queued |
//! | queued | `outbox`, encoded or being encoded | being stored, or a write |
//! | parked | `outbox`, since a store for its dataset failed | a [`Engine::settle`] that succeeds |
//!
//! A queued chunk may have a clean copy too. Which chunks are stored by the end of a call, and in what order, follows from
//! the calls and the budget alone, never from timing or the thread count; that makes files reproducible.

mod ahead;
mod budget;
mod cache;
mod forecast;
mod inherit;
mod outbox;
mod plan;
mod read;
mod recent;
mod settle;
mod substitute;
mod tasks;
#[cfg(test)]
mod tests;
mod write;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use crate::codec;
use crate::grid::{Dims, Returned};
use crate::memory::{Buffer, Buffers, OutOfMemory};
use crate::pool::{Lane, Panic, Pool, Task};
use ahead::Pattern;
use budget::Budget;
use cache::Cache;
pub use forecast::{Forecast, Share};
use inherit::Inherited;
use outbox::Outbox;
pub use plan::{Fill, NativeCache, Plan};
pub use recent::Recent;
pub use settle::Settle;
pub use substitute::{Question, Substitute};
pub use write::Holding;

/// Names a dataset, to the engine and its store.
pub type Id = u64;

/// A dataset and a chunk's index in it.
type Key = (Id, Dims);

fn keys_of(id: Id) -> Range<Key> {
    (id, Dims::new())..(id + 1, Dims::new())
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// Nothing is known to be wrong, but the call should be left to HDF5.
    #[error("a stored chunk cannot be interpreted")]
    Unusual,
    /// HDF5 may manage the call with less.
    #[error(transparent)]
    Memory(#[from] OutOfMemory),
    #[error("{0}")]
    Failed(String),
}

macro_rules! failures {
    ($($type:ty),*) => {$(
        impl From<$type> for Error {
            fn from(error: $type) -> Error {
                Error::Failed(error.to_string())
            }
        }
    )*};
}
failures!(Panic, Returned);

impl From<codec::Error> for Error {
    fn from(error: codec::Error) -> Error {
        match error {
            codec::Error::Unusual => Error::Unusual,
            codec::Error::Memory(error) => Error::Memory(error),
            error => Error::Failed(error.to_string()),
        }
    }
}

/// Where filtered chunks live. Only the calling thread uses it.
pub trait Store {
    /// The stored size of a chunk; none if it was never written.
    fn size(&mut self, id: Id, index: &[u64]) -> Result<Option<usize>, Error>;
    /// Reads a chunk whose size has just been asked, and returns the mask of the filters that it skipped.
    fn read(&mut self, id: Id, index: &[u64], bytes: &mut [u8]) -> Result<u32, Error>;
    fn write(&mut self, id: Id, index: &[u64], mask: u32, bytes: &[u8]) -> Result<(), Error>;
    /// Whether the last write failed halfway, so that only the same write can make the dataset sound again.
    fn is_mid_write(&mut self, id: Id) -> bool;
}

/// A chunk's bytes, which a worker may still be making.
enum Bytes<T = Buffer> {
    Coming(Task<Result<T, Error>>),
    Here(Result<T, Error>),
}

impl<T: Send + 'static> Bytes<T> {
    fn finish(self, lane: &mut Lane) -> Result<T, Error> {
        match self {
            Bytes::Coming(task) => lane.finish(task)?,
            Bytes::Here(result) => result,
        }
    }

    fn wait(&mut self, lane: &mut Lane) -> Result<&T, Error> {
        if let Bytes::Coming(_) = self {
            *self = Bytes::Here(std::mem::replace(self, Bytes::Here(Err(Error::Unusual))).finish(lane));
        }
        let Bytes::Here(result) = self else { unreachable!("just finished") };
        result.as_ref().map_err(Error::clone)
    }
}

struct Dataset {
    plan: Arc<Plan>,
    pattern: Pattern,
    /// How much of its own chunk cache HDF5 would have filled by now.
    claimed: usize,
}

/// One host's chunks.
pub struct Engine {
    datasets: HashMap<Id, Dataset>,
    cache: Cache,
    outbox: Outbox,
    inherited: BTreeMap<Key, Inherited>,
    /// Datasets whose chunks are parked, and why the last attempt to store one failed.
    stuck: BTreeMap<Id, Error>,
    /// Datasets that lost a chunk to a panic, after its write had returned success.
    losses: BTreeMap<Id, Error>,
    budget: Budget,
    last_write: Option<std::time::Instant>,
    buffers: Arc<Buffers>,
    lane: Lane,
}

impl Engine {
    pub fn new(pool: Arc<Pool>, memory: usize) -> Engine {
        let (budget, buffers) = (Budget::new(memory), Arc::new(Buffers::default()));
        buffers.set_limit(budget.limit());
        Engine {
            datasets: HashMap::new(),
            cache: Cache::default(),
            outbox: Outbox::default(),
            inherited: BTreeMap::new(),
            stuck: BTreeMap::new(),
            losses: BTreeMap::new(),
            budget,
            last_write: None,
            buffers,
            lane: Lane::new(pool),
        }
    }

    /// Says whether the budget has shrunk. If so, [`Engine::fit`] stores what is held beyond it.
    pub fn set_memory(&mut self, memory: usize) -> bool {
        let before = self.budget.total();
        if self.budget.set_total(memory) {
            self.trim_clean(0);
            self.buffers.set_limit(self.budget.limit());
        }
        self.budget.total() < before
    }

    /// The most memory that the list of an irregular selection may take.
    pub fn selection_limit(&self) -> usize {
        self.budget.eighth().max(1 << 20)
    }

    /// The bytes that its buffers take now.
    pub fn memory_in_use(&self) -> usize {
        self.buffers.total()
    }

    /// Gives the system back all the memory that holds no unstored data.
    pub fn shed(&mut self) {
        self.cache.trim_clean(0);
        self.buffers.shed_to(0);
    }

    /// The most that the chunks which it owes could take in their files.
    pub fn owed_bytes(&self) -> usize {
        self.cache.partial_bytes() + self.outbox.bytes()
    }

    /// The datasets that hold chunks which could not be stored, each with the cause.
    pub fn stuck(&self) -> &BTreeMap<Id, Error> {
        &self.stuck
    }

    /// Drops the dataset's chunks that are also in the store.
    pub fn forget_clean(&mut self, id: Id) {
        let clean: Vec<Key> = self.cache.keys(id).filter(|key| !self.cache.is_partial(key)).cloned().collect();
        clean.iter().for_each(|key| drop(self.cache.take(key)));
    }

    /// Gives new tasks to another pool.
    pub fn set_pool(&mut self, pool: Arc<Pool>) {
        self.lane = Lane::new(pool);
    }

    pub fn open(&mut self, id: Id, plan: Arc<Plan>) {
        self.datasets.insert(id, Dataset { plan, pattern: Pattern::default(), claimed: 0 });
    }

    /// Drops all that is held for a dataset, stored or not.
    pub fn close(&mut self, id: Id) {
        self.forget(id);
        self.release_claim(id);
        if self.datasets.remove(&id).is_some() && self.datasets.is_empty() {
            self.buffers.shed_to(self.budget.idle());
        }
    }

    /// Drops all of a dataset's chunks, stored or not.
    pub fn forget(&mut self, id: Id) {
        self.datasets.entry(id).and_modify(|dataset| dataset.pattern = Pattern::default());
        self.forget_if(id, |_| true);
    }

    /// Drops those whose index is `unwanted`.
    pub fn forget_if(&mut self, id: Id, unwanted: impl Fn(&Dims) -> bool) {
        let inherited = self.inherited.range(keys_of(id)).map(|(key, _)| key);
        let held = self.cache.keys(id).chain(self.outbox.keys(id)).chain(inherited);
        let keys: Vec<Key> = held.filter(|key| unwanted(&key.1)).cloned().collect();
        keys.iter().for_each(|key| self.forget_chunk(key));
        if !self.owes(id) {
            self.stuck.remove(&id);
        }
    }

    pub fn forget_chunk(&mut self, key: &Key) {
        self.cache.take(key);
        self.outbox.take(key);
        self.inherited.remove(key);
    }

    pub fn is_empty(&self) -> bool {
        self.cache.is_empty() && self.outbox.bytes() == 0 && self.inherited.is_empty()
    }

    pub fn holds(&self, id: Id) -> bool {
        self.cache.keys(id).next().is_some() || self.outbox.keys(id).next().is_some()
    }

    /// Whether any of the dataset's chunks is newer here than in the store.
    pub fn owes(&self, id: Id) -> bool {
        self.outbox.keys(id).next().is_some() || self.has_partial(id)
    }

    pub fn is_queued(&self, id: Id, index: &Dims) -> bool {
        self.outbox.ticket(&(id, index.clone())).is_some()
    }

    pub fn has_partial(&self, id: Id) -> bool {
        self.cache.partial_keys(id).next().is_some()
    }

    pub fn take_losses(&mut self) -> BTreeMap<Id, Error> {
        std::mem::take(&mut self.losses)
    }

    /// The program has closed the dataset, so HDF5 would have freed its chunk cache.
    pub fn release_claim(&mut self, id: Id) {
        self.set_claim(id, |_| 0);
    }

    /// Notes that a call passed `chunks` through the cache, of the `total` in the dataset.
    fn claim(&mut self, id: Id, chunks: u64, total: u64) {
        self.set_claim(id, |Dataset { plan, claimed, .. }| {
            let bytes = |chunks: u64| (chunks as usize).saturating_mul(plan.cost);
            claimed.saturating_add(bytes(chunks)).min(bytes(total)).min(plan.claim_limit()).max(*claimed)
        });
    }

    fn set_claim(&mut self, id: Id, new: impl FnOnce(&Dataset) -> usize) {
        let Some(dataset) = self.datasets.get_mut(&id) else { return };
        let new = new(dataset);
        if new != dataset.claimed {
            self.budget.claimed = self.budget.claimed - std::mem::replace(&mut dataset.claimed, new) + new;
            self.buffers.set_limit(self.budget.limit());
        }
    }

    fn plan(&self, id: Id) -> Arc<Plan> {
        self.datasets[&id].plan.clone()
    }

    fn clean_room(&self) -> usize {
        self.budget.clean(self.owed_bytes())
    }

    /// Evicts clean chunks until `extra` bytes more fit.
    fn trim_clean(&mut self, extra: usize) {
        self.cache.trim_clean(self.clean_room().saturating_sub(extra));
    }
}
