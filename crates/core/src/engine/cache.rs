//! Clean chunks: decoded copies of what is stored or queued.
//!
//! An open dataset has a tier of its *own*, as large as HDF5's cache for it, so other datasets' reads cannot evict
//! those chunks. What falls out of that tier goes to one *shared* tier, whose size has to be earned. The shared tier
//! grows when a read misses a chunk that a full budget would have kept, and shrinks with every chunk that it evicts. So
//! a scan, or random reads in far more than would fit, cost no more memory than on stock HDF5. Chunks that are read
//! *ahead* wait in a third tier until their first use.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::history::ChunkHistory;
use super::{ChunkBytes, Id, Key};
use crate::grid::Dims;
use crate::memory::Buffer;

/// The shared tier's size before anything is earned. The tier keeps its newest chunk whatever that takes.
const UNEARNED: usize = 2 << 20;
/// The chunks that the shared tier earns for each avoidable miss. An eviction costs half a chunk, so the tier grows
/// while more than a quarter of the misses could have been hits.
const GAIN: usize = 2;
/// The chunks earned for each avoidable miss in a dataset that would fit whole: then growing ends all its misses.
const GAIN_IF_ALL_FITS: usize = 8;
/// The most absent chunks that are remembered for a dataset.
const MAX_HOLES: usize = 4096;

/// The cache's tiers, in the order in which they are evicted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tier {
    Shared,
    Ahead(Id),
    Own(Id),
}

struct Entry {
    bytes: ChunkBytes,
    cost: usize,
    tier: Tier,
    used: u64,
    /// The time under which the entry is in [`Cache::order`]. This time lags behind `used`, so that a hit costs no
    /// reordering.
    listed: u64,
}

#[derive(Default)]
struct DatasetCache {
    entries: FxHashMap<Dims, Entry>,
    /// Chunks that the store lacks. Asking the store takes longer than a small read does on stock HDF5.
    holes: FxHashSet<Dims>,
    own: usize,
    ahead_bytes: usize,
}

#[derive(Default)]
pub struct Cache {
    /// Each dataset's chunks. A dataset of which nothing is known has no entry.
    datasets: FxHashMap<Id, DatasetCache>,
    order: BTreeMap<(Tier, u64), Key>,
    clock: u64,
    pub own_bytes: usize,
    pub ahead_bytes: usize,
    shared_bytes: usize,
    pub earned: usize,
    /// The bytes of all chunks that have been let go, and what that figure was as each one went.
    dropped_bytes: u64,
    dropped: ChunkHistory,
}

impl Cache {
    pub fn knows(&self, id: Id) -> bool {
        self.datasets.contains_key(&id)
    }

    pub fn contains(&self, id: Id, index: &Dims) -> bool {
        self.datasets
            .get(&id)
            .is_some_and(|dataset| dataset.entries.contains_key(index) || dataset.holes.contains(index))
    }

    pub fn is_hole(&self, id: Id, index: &Dims) -> bool {
        self.datasets.get(&id).is_some_and(|dataset| dataset.holes.contains(index))
    }

    pub fn note_hole(&mut self, (id, index): Key) {
        let holes = &mut self.datasets.entry(id).or_default().holes;
        if holes.len() >= MAX_HOLES {
            holes.clear();
        }
        holes.insert(index);
    }

    pub fn ahead_bytes_of(&self, id: Id) -> usize {
        self.datasets.get(&id).map_or(0, |dataset| dataset.ahead_bytes)
    }

    /// Marks a chunk as used, and returns it. Returns none for a chunk that is not cached, or that was read ahead and
    /// has not been used yet.
    pub fn hit(&mut self, id: Id, index: &Dims) -> Option<&Buffer> {
        let entry = self.datasets.get_mut(&id)?.entries.get_mut(index)?;
        self.clock += 1;
        entry.used = self.clock;
        entry.ready()
    }

    /// Returns a chunk as [`Cache::hit`] does, but does not mark it as used.
    pub fn peek(&self, id: Id, index: &Dims) -> Option<&Buffer> {
        self.datasets.get(&id)?.entries.get(index)?.ready()
    }

    pub fn take(&mut self, (id, index): &Key) -> Option<ChunkBytes> {
        let dataset = self.datasets.get_mut(id)?;
        dataset.holes.remove(index);
        let entry = dataset.entries.remove(index)?;
        self.order.remove(&(entry.tier, entry.listed));
        match entry.tier {
            Tier::Shared => self.shared_bytes -= entry.cost,
            Tier::Ahead(_) => {
                self.ahead_bytes -= entry.cost;
                dataset.ahead_bytes -= entry.cost;
            }
            Tier::Own(_) => {
                self.own_bytes -= entry.cost;
                dataset.own -= 1;
            }
        }
        if dataset.entries.is_empty() && dataset.holes.is_empty() {
            self.datasets.remove(id);
        }
        Some(entry.bytes)
    }

    /// Adds a chunk that has just been used. The dataset may have `own` chunks in its own tier.
    pub fn put(&mut self, key: Key, raw: Buffer, cost: usize, own: usize) {
        let id = key.0;
        self.insert(key, ChunkBytes::Here(Ok(raw)), cost, if own > 0 { Tier::Own(id) } else { Tier::Shared });
        self.limit_own(id, own);
    }

    pub fn put_ahead(&mut self, key: Key, bytes: ChunkBytes, cost: usize) {
        let tier = Tier::Ahead(key.0);
        self.insert(key, bytes, cost, tier);
    }

    /// Moves a dataset's oldest chunks to the shared tier, until the dataset's own tier has at most `most`.
    pub fn limit_own(&mut self, id: Id, most: usize) {
        while self.datasets.get(&id).is_some_and(|dataset| dataset.own > most)
            && let Some((key, cost)) = self.oldest(Tier::Own(id))
            && let Some(bytes) = self.take(&key)
        {
            self.insert(key, bytes, cost, Tier::Shared);
        }
    }

    /// Drops the chunks that were read ahead for a dataset, except the `wanted` chunks. Returns the bytes dropped.
    pub fn drop_ahead(&mut self, id: Id, wanted: impl Fn(&Dims) -> bool) -> usize {
        let (before, tier) = (self.ahead_bytes, Tier::Ahead(id));
        if self.ahead_bytes_of(id) > 0 {
            let keys = self.order.range((tier, 0)..=(tier, u64::MAX)).map(|(_, key)| key);
            for key in keys.filter(|key| !wanted(&key.1)).cloned().collect::<Vec<_>>() {
                self.take(&key);
            }
        }
        before - self.ahead_bytes
    }

    /// Drops all that is known of a dataset.
    pub fn forget(&mut self, id: Id) {
        let Some(dataset) = self.datasets.get(&id) else { return };
        for index in dataset.entries.keys().cloned().collect::<Vec<_>>() {
            self.take(&(id, index));
        }
        self.datasets.remove(&id);
    }

    pub fn clear(&mut self) {
        *self = Cache::default();
    }

    /// The bytes by which the shared tier may still grow, beyond [`UNEARNED`].
    pub fn room_to_grow(&self) -> usize {
        self.earned.saturating_sub(self.shared_bytes)
    }

    /// Gives up what was earned and is not in use.
    pub fn forfeit_unused(&mut self) {
        self.earned = self.earned.min(self.shared_bytes);
    }

    /// Takes note of a chunk that was used, and is not kept.
    pub fn note_dropped(&mut self, key: &Key, cost: usize) {
        self.dropped_bytes += cost as u64;
        self.dropped.note(key, self.dropped_bytes);
        self.earned = self.earned.saturating_sub(cost / 2);
    }

    /// Takes note of a miss. Returns whether the miss was avoidable: whether a shared tier of `room` bytes would have
    /// had the chunk.
    pub fn note_miss(&mut self, key: &Key, cost: usize, room: usize, dataset_bytes: u64) -> bool {
        let since = self.dropped.take(key).map(|then| self.dropped_bytes - then);
        let was_avoidable = since.is_some_and(|since| since + (self.shared_bytes + cost) as u64 <= room as u64);
        if was_avoidable {
            let gain = if dataset_bytes <= room as u64 { GAIN_IF_ALL_FITS } else { GAIN };
            self.earned = (self.earned + gain * cost).min(room);
        }
        was_avoidable
    }

    /// Evicts what the shared tier has not earned, and whatever else keeps that tier and the chunks read ahead from
    /// fitting `room`.
    pub fn trim(&mut self, room: usize) {
        while self.shared_bytes > 0 {
            let is_over = self.shared_bytes + self.ahead_bytes > room;
            if !is_over && self.shared_bytes <= UNEARNED + self.earned {
                break;
            }
            let Some((key, cost)) = self.oldest(Tier::Shared) else { break };
            if !is_over && cost >= self.shared_bytes {
                break;
            }
            self.take(&key);
            self.note_dropped(&key, cost);
        }
        while self.ahead_bytes > room
            && let Some(key) = self.order.values().next().cloned()
        {
            self.take(&key);
        }
    }

    fn insert(&mut self, key: Key, bytes: ChunkBytes, cost: usize, tier: Tier) {
        let dataset = self.datasets.entry(key.0).or_default();
        match tier {
            Tier::Shared => self.shared_bytes += cost,
            Tier::Ahead(_) => {
                self.ahead_bytes += cost;
                dataset.ahead_bytes += cost;
            }
            Tier::Own(_) => {
                self.own_bytes += cost;
                dataset.own += 1;
            }
        }
        self.clock += 1;
        let entry = Entry { bytes, cost, tier, used: self.clock, listed: self.clock };
        assert!(dataset.entries.insert(key.1.clone(), entry).is_none(), "a chunk was cached twice");
        self.order.insert((tier, self.clock), key);
    }

    /// A tier's least recently used chunk, and its cost.
    fn oldest(&mut self, tier: Tier) -> Option<(Key, usize)> {
        loop {
            let (&place, key) = self.order.range((tier, 0)..=(tier, u64::MAX)).next()?;
            let entry = self.datasets.get_mut(&key.0)?.entries.get_mut(&key.1)?;
            if entry.used == entry.listed {
                return Some((key.clone(), entry.cost));
            }
            entry.listed = entry.used;
            let key = self.order.remove(&place)?;
            self.order.insert((tier, entry.used), key);
        }
    }
}

impl Entry {
    fn ready(&self) -> Option<&Buffer> {
        if let ChunkBytes::Here(Ok(raw)) = &self.bytes { Some(raw) } else { None }
    }
}
