//! Clean chunks: decoded copies of what is stored or queued.
//!
//! An open dataset has a tier of its *own*, as large as HDF5's cache for it, so other datasets' reads cannot evict those.
//! What falls out of that goes to one *shared* tier, whose size has to be earned. It grows when a read misses a chunk
//! that a full budget would have kept, and shrinks with every chunk that it evicts. So a scan, or random reads in far more
//! than would fit, cost no more memory than on stock HDF5. Chunks that are read *ahead* wait in a third tier until
//! their first use.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::history::History;
use super::{Bytes, Id, Key};
use crate::grid::Dims;
use crate::memory::Buffer;

/// The shared tier's size before anything is earned. It keeps its newest chunk whatever that takes.
const UNEARNED: usize = 2 << 20;
/// An eviction costs the shared tier half a chunk. So with this many for each regretted one, it grows while more than a
/// quarter of the misses could have been hits.
const GAIN: usize = 2;
/// The same, for a dataset that would fit whole: then growing ends all its misses.
const GAIN_IF_ALL_FITS: usize = 8;
/// The most absent chunks that are remembered for a dataset.
const MAX_HOLES: usize = 4096;

/// In the order in which they give way.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tier {
    Shared,
    Ahead(Id),
    Own(Id),
}

struct Entry {
    bytes: Bytes,
    cost: usize,
    tier: Tier,
    used: u64,
    /// The time under which the entry is in [`Cache::order`]. It lags behind, so that a hit costs no reordering.
    listed: u64,
}

#[derive(Default)]
struct Shelf {
    entries: FxHashMap<Dims, Entry>,
    /// Chunks that the store lacks. Asking it takes longer than a small read does on stock HDF5.
    holes: FxHashSet<Dims>,
    own: usize,
    ahead_bytes: usize,
}

#[derive(Default)]
pub struct Cache {
    /// A dataset of which nothing is known has no entry.
    shelves: FxHashMap<Id, Shelf>,
    order: BTreeMap<(Tier, u64), Key>,
    clock: u64,
    pub own_bytes: usize,
    pub ahead_bytes: usize,
    shared_bytes: usize,
    pub earned: usize,
    /// The bytes of all chunks that have been let go, and what that figure was as each one went.
    dropped_bytes: u64,
    dropped: History,
}

impl Cache {
    pub fn knows(&self, id: Id) -> bool {
        self.shelves.contains_key(&id)
    }

    pub fn contains(&self, id: Id, index: &Dims) -> bool {
        self.shelves.get(&id).is_some_and(|shelf| shelf.entries.contains_key(index) || shelf.holes.contains(index))
    }

    pub fn is_hole(&self, id: Id, index: &Dims) -> bool {
        self.shelves.get(&id).is_some_and(|shelf| shelf.holes.contains(index))
    }

    pub fn note_hole(&mut self, (id, index): Key) {
        let holes = &mut self.shelves.entry(id).or_default().holes;
        if holes.len() >= MAX_HOLES {
            holes.clear();
        }
        holes.insert(index);
    }

    pub fn ahead_bytes_of(&self, id: Id) -> usize {
        self.shelves.get(&id).map_or(0, |shelf| shelf.ahead_bytes)
    }

    /// Marks a chunk as used, and gives it. None unless it has been used before.
    pub fn hit(&mut self, id: Id, index: &Dims) -> Option<&Buffer> {
        let entry = self.shelves.get_mut(&id)?.entries.get_mut(index)?;
        self.clock += 1;
        entry.used = self.clock;
        entry.ready()
    }

    /// The same, leaving its turn as it is.
    pub fn peek(&self, id: Id, index: &Dims) -> Option<&Buffer> {
        self.shelves.get(&id)?.entries.get(index)?.ready()
    }

    pub fn take(&mut self, (id, index): &Key) -> Option<Bytes> {
        let shelf = self.shelves.get_mut(id)?;
        shelf.holes.remove(index);
        let entry = shelf.entries.remove(index)?;
        self.order.remove(&(entry.tier, entry.listed));
        match entry.tier {
            Tier::Shared => self.shared_bytes -= entry.cost,
            Tier::Ahead(_) => {
                (self.ahead_bytes, shelf.ahead_bytes) = (self.ahead_bytes - entry.cost, shelf.ahead_bytes - entry.cost)
            }
            Tier::Own(_) => (self.own_bytes, shelf.own) = (self.own_bytes - entry.cost, shelf.own - 1),
        }
        if shelf.entries.is_empty() && shelf.holes.is_empty() {
            self.shelves.remove(id);
        }
        Some(entry.bytes)
    }

    /// Adds a chunk that has just been used. The dataset may have `own` chunks in its own tier.
    pub fn put(&mut self, key: Key, raw: Buffer, cost: usize, own: usize) {
        let id = key.0;
        self.insert(key, Bytes::Here(Ok(raw)), cost, if own > 0 { Tier::Own(id) } else { Tier::Shared });
        self.limit_own(id, own);
    }

    pub fn put_ahead(&mut self, key: Key, bytes: Bytes, cost: usize) {
        let tier = Tier::Ahead(key.0);
        self.insert(key, bytes, cost, tier);
    }

    /// Moves a dataset's oldest chunks to the shared tier, until its own has `most`.
    pub fn limit_own(&mut self, id: Id, most: usize) {
        while self.shelves.get(&id).is_some_and(|shelf| shelf.own > most)
            && let Some((key, cost)) = self.oldest(Tier::Own(id))
            && let Some(bytes) = self.take(&key)
        {
            self.insert(key, bytes, cost, Tier::Shared);
        }
    }

    /// Drops the chunks that were read ahead for a dataset, but for those `wanted`. Returns their bytes.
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
        let Some(shelf) = self.shelves.get(&id) else { return };
        for index in shelf.entries.keys().cloned().collect::<Vec<_>>() {
            self.take(&(id, index));
        }
        self.shelves.remove(&id);
    }

    pub fn clear(&mut self) {
        *self = Cache::default();
    }

    /// The bytes by which the shared tier may still grow, beyond what it has unearned.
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

    /// Takes note of a miss. Returns whether a shared tier of `room` bytes would have had the chunk.
    pub fn regrets(&mut self, key: &Key, cost: usize, room: usize, dataset_bytes: u64) -> bool {
        let since = self.dropped.take(key).map(|then| self.dropped_bytes - then);
        let regrets = since.is_some_and(|since| since + (self.shared_bytes + cost) as u64 <= room as u64);
        if regrets {
            let gain = if dataset_bytes <= room as u64 { GAIN_IF_ALL_FITS } else { GAIN };
            self.earned = (self.earned + gain * cost).min(room);
        }
        regrets
    }

    /// Evicts what the shared tier has not earned, and whatever else keeps it and the chunks read ahead from fitting `room`.
    pub fn trim(&mut self, room: usize) {
        while self.shared_bytes > 0 {
            let is_over = self.shared_bytes + self.ahead_bytes > room;
            if !is_over && self.shared_bytes <= UNEARNED + self.earned {
                break;
            }
            let Some((key, cost)) = self.oldest(Tier::Shared).filter(|(_, cost)| is_over || *cost < self.shared_bytes)
            else {
                break;
            };
            self.take(&key);
            self.note_dropped(&key, cost);
        }
        while self.ahead_bytes > room
            && let Some(key) = self.order.values().next().cloned()
        {
            self.take(&key);
        }
    }

    fn insert(&mut self, key: Key, bytes: Bytes, cost: usize, tier: Tier) {
        let shelf = self.shelves.entry(key.0).or_default();
        match tier {
            Tier::Shared => self.shared_bytes += cost,
            Tier::Ahead(_) => {
                (self.ahead_bytes, shelf.ahead_bytes) = (self.ahead_bytes + cost, shelf.ahead_bytes + cost)
            }
            Tier::Own(_) => (self.own_bytes, shelf.own) = (self.own_bytes + cost, shelf.own + 1),
        }
        self.clock += 1;
        let entry = Entry { bytes, cost, tier, used: self.clock, listed: self.clock };
        assert!(shelf.entries.insert(key.1.clone(), entry).is_none(), "a chunk was cached twice");
        self.order.insert((tier, self.clock), key);
    }

    /// A tier's least recently used chunk, and its cost.
    fn oldest(&mut self, tier: Tier) -> Option<(Key, usize)> {
        loop {
            let (&place, key) = self.order.range((tier, 0)..=(tier, u64::MAX)).next()?;
            let entry = self.shelves.get_mut(&key.0)?.entries.get_mut(&key.1)?;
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
        if let Bytes::Here(Ok(raw)) = &self.bytes { Some(raw) } else { None }
    }
}
