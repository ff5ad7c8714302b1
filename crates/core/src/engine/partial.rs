//! Chunks that are newer here than in the store and are still raw, and the order in which they are evicted.
//!
//! Least recently used first would be ruinous: a loop over more chunks than fit would evict each just before its next
//! write. So a chunk that returns after a longer absence than any resident's is a *visitor*, and visitors are evicted
//! first. The residents then stay put and only the excess is recompressed, while residents that are no longer written
//! still age out.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::history::ChunkHistory;
use super::{Id, Key};
use crate::grid::Dims;
use crate::memory::Buffer;

/// A chunk's claim to stay. The lowest is evicted first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Priority {
    resident: bool,
    used: u64,
}

pub struct Partial {
    pub raw: Buffer,
    /// Elements written since the chunk was last clean, counting repeats.
    pub written: u64,
    /// Whether the program has come back to the chunk. If so, being complete is no sign that the chunk is finished.
    pub rewritten: bool,
    cost: usize,
    priority: Priority,
    /// The chunk's key in [`Partials::order`]. The key lags behind `priority`, so that a write costs no reordering.
    listed: Priority,
}

#[derive(Default)]
pub struct Partials {
    /// Each dataset's partial chunks. A dataset with no partial chunk has no entry.
    datasets: FxHashMap<Id, FxHashMap<Dims, Partial>>,
    order: BTreeMap<Priority, Key>,
    bytes: usize,
    /// When each evicted chunk was last written.
    evicted: ChunkHistory,
    clock: u64,
}

impl Partials {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn count(&self, id: Id) -> usize {
        self.datasets.get(&id).map_or(0, FxHashMap::len)
    }

    /// A dataset's chunks, in row-major order.
    pub fn keys(&self, id: Id) -> Vec<Key> {
        let mut keys: Vec<_> =
            self.datasets.get(&id).into_iter().flatten().map(|(index, _)| (id, index.clone())).collect();
        keys.sort_unstable();
        keys
    }

    /// Returns a chunk for reading, which does not change the order of eviction.
    pub fn get(&self, id: Id, index: &Dims) -> Option<&Partial> {
        self.datasets.get(&id)?.get(index)
    }

    /// Returns a chunk for writing, and marks it as used.
    pub fn touch(&mut self, id: Id, index: &Dims) -> Option<&mut Partial> {
        let chunk = self.datasets.get_mut(&id)?.get_mut(index)?;
        // A run of writes to one chunk is a single visit.
        chunk.priority =
            Priority { resident: chunk.priority.resident || chunk.priority.used != self.clock, used: self.clock + 1 };
        self.clock += 1;
        Some(chunk)
    }

    pub fn put(&mut self, key: Key, raw: Buffer, cost: usize, rewritten: bool) {
        let left = self.evicted.take(&key);
        let resident = left.is_none_or(|left| self.first(true).is_none_or(|oldest| left > oldest.used));
        self.clock += 1;
        self.bytes += cost;
        let priority = Priority { resident, used: self.clock };
        let chunk = Partial { raw, written: 0, rewritten, cost, priority, listed: priority };
        let replaced = self.datasets.entry(key.0).or_default().insert(key.1.clone(), chunk);
        assert!(replaced.is_none(), "a chunk was held twice");
        self.order.insert(priority, key);
    }

    pub fn take(&mut self, (id, index): &Key) -> Option<Partial> {
        let chunks = self.datasets.get_mut(id)?;
        let chunk = chunks.remove(index)?;
        if chunks.is_empty() {
            self.datasets.remove(id);
        }
        self.order.remove(&chunk.listed);
        self.bytes -= chunk.cost;
        Some(chunk)
    }

    /// Takes the next chunk to be evicted, if the partial chunks come to more than `room` bytes.
    pub fn evict(&mut self, room: usize) -> Option<(Key, Buffer)> {
        if self.bytes <= room {
            return None;
        }
        let priority = self.first(false)?;
        let key = self.order[&priority].clone();
        self.evicted.note(&key, priority.used);
        self.take(&key).map(|chunk| (key, chunk.raw))
    }

    /// The lowest priority of all chunks or, with `resident`, of the residents.
    fn first(&mut self, resident: bool) -> Option<Priority> {
        loop {
            let (&listed, (id, index)) = self.order.range(Priority { resident, used: 0 }..).next()?;
            let chunk = self.datasets.get_mut(id)?.get_mut(index)?;
            if chunk.priority == listed {
                return Some(listed);
            }
            chunk.listed = chunk.priority;
            let key = self.order.remove(&listed)?;
            self.order.insert(chunk.priority, key);
        }
    }
}
