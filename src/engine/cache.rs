//! Decoded chunks, and the order in which they are evicted.
//!
//! Clean chunks go least recently used first. That would be ruinous for partial ones: a loop over more chunks than fit
//! would evict each just before its next write. So a chunk that returns after a longer absence than any resident's is a
//! *visitor*, and visitors are evicted first. The residents then stay put and only the excess is recompressed, while
//! residents that are no longer written still age out.

use std::collections::{BTreeMap, HashMap};

use super::{Bytes, Id, Key, keys_of};

/// Evictions remembered at most.
const MAX_DEPARTED: usize = 1 << 15;

/// Orders the evictions; the lowest goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    resident: bool,
    used: u64,
}

/// How far a partial chunk has got.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// Elements written since it was last clean, counting repeats.
    pub written: u64,
    /// It was written again while queued, so being complete is no sign that the program is done with it.
    pub rewritten: bool,
}

pub struct Entry {
    pub bytes: Bytes,
    pub cost: usize,
    /// None for a clean chunk.
    pub progress: Option<Progress>,
    rank: Rank,
}

#[derive(Default)]
struct Order {
    entries: BTreeMap<Key, Entry>,
    keys: BTreeMap<Rank, Key>,
    bytes: usize,
}

#[derive(Default)]
pub struct Cache {
    clean: Order,
    partial: Order,
    /// When each evicted partial chunk was last used.
    departed: HashMap<Key, u64>,
    clock: u64,
    last_write: u64,
}

impl Cache {
    pub fn is_empty(&self) -> bool {
        self.clean.entries.is_empty() && self.partial.entries.is_empty()
    }

    pub fn contains(&self, key: &Key) -> bool {
        self.is_partial(key) || self.clean.entries.contains_key(key)
    }

    pub fn partial_bytes(&self) -> usize {
        self.partial.bytes
    }

    pub fn keys(&self, id: Id) -> impl Iterator<Item = &Key> {
        self.clean.entries.range(keys_of(id)).map(|(key, _)| key).chain(self.partial_keys(id))
    }

    pub fn partial_keys(&self, id: Id) -> impl Iterator<Item = &Key> {
        self.partial.entries.range(keys_of(id)).map(|(key, _)| key)
    }

    pub fn is_partial(&self, key: &Key) -> bool {
        self.partial.entries.contains_key(key)
    }

    /// A chunk, for reading. That keeps a clean one fresh, but leaves a partial one's turn as it is.
    pub fn get(&mut self, key: &Key) -> Option<&mut Bytes> {
        let Some(entry) = self.clean.entries.get_mut(key) else {
            return self.partial.entries.get_mut(key).map(|entry| &mut entry.bytes);
        };
        if entry.rank.used != self.clock {
            let key = self.clean.keys.remove(&entry.rank)?;
            self.clock += 1;
            entry.rank.used = self.clock;
            self.clean.keys.insert(entry.rank, key);
        }
        Some(&mut entry.bytes)
    }

    pub fn take(&mut self, key: &Key) -> Option<Entry> {
        let entry = self.partial.entries.remove(key).or_else(|| self.clean.entries.remove(key))?;
        let order = self.order(&entry);
        order.keys.remove(&entry.rank);
        order.bytes -= entry.cost;
        Some(entry)
    }

    pub fn put_clean(&mut self, key: Key, bytes: Bytes, cost: usize) {
        self.put(key, bytes, cost, None, true);
    }

    /// `before` is the chunk's rank if it was partial already.
    pub fn put_partial(&mut self, key: Key, bytes: Bytes, cost: usize, progress: Progress, before: Option<Rank>) {
        let oldest = self.partial.keys.range(Rank { resident: true, used: 0 }..).next().map(|(rank, _)| rank.used);
        let resident = match before {
            // A run of writes to one chunk is a single visit.
            Some(rank) => rank.resident || rank.used != self.last_write,
            None => self.departed.remove(&key).zip(oldest).is_none_or(|(left, oldest)| left > oldest),
        };
        self.put(key, bytes, cost, Some(progress), resident);
        self.last_write = self.clock;
    }

    pub fn trim_clean(&mut self, room: usize) {
        while self.clean.bytes > room {
            let Some(key) = self.clean.keys.values().next().cloned() else { break };
            self.take(&key);
        }
    }

    /// Takes the next partial chunk in line, if they come to more than `room`.
    pub fn evict_partial(&mut self, room: usize) -> Option<(Key, Entry)> {
        let key = self.partial.keys.values().next().filter(|_| self.partial.bytes > room)?.clone();
        let entry = self.take(&key)?;
        if self.departed.len() >= MAX_DEPARTED {
            self.departed.clear();
        }
        self.departed.insert(key.clone(), entry.rank.used);
        Some((key, entry))
    }

    fn put(&mut self, key: Key, bytes: Bytes, cost: usize, progress: Option<Progress>, resident: bool) {
        assert!(!self.contains(&key), "a chunk was cached twice");
        self.clock += 1;
        let entry = Entry { bytes, cost, progress, rank: Rank { resident, used: self.clock } };
        let order = self.order(&entry);
        order.keys.insert(entry.rank, key.clone());
        order.bytes += cost;
        order.entries.insert(key, entry);
    }

    fn order(&mut self, entry: &Entry) -> &mut Order {
        if entry.progress.is_some() { &mut self.partial } else { &mut self.clean }
    }
}

impl Entry {
    pub fn partial_rank(&self) -> Option<Rank> {
        self.progress.map(|_| self.rank)
    }
}
