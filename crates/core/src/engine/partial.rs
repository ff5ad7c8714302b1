//! Chunks that are newer here than in the store and are still raw, and the order in which they are evicted.
//!
//! Least recently used first would be ruinous: a loop over more chunks than fit would evict each just before its next
//! write. So a chunk that returns after a longer absence than any resident's is a *visitor*, and visitors are evicted
//! first. The residents then stay put and only the excess is recompressed, while residents that are no longer written
//! still age out.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::history::History;
use super::{Id, Key};
use crate::grid::Dims;
use crate::memory::Buffer;

/// Orders the evictions; the lowest goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    resident: bool,
    used: u64,
}

pub struct Partial {
    pub raw: Buffer,
    /// Elements written since the chunk was last clean, counting repeats.
    pub written: u64,
    /// The program has come back to the chunk, so being complete is no sign that it is done with it.
    pub rewritten: bool,
    cost: usize,
    rank: Rank,
    /// The chunk's key in [`Partials::order`]. It lags behind the rank, so that a write costs no reordering.
    listed: Rank,
}

#[derive(Default)]
pub struct Partials {
    /// A dataset with no partial chunk has no entry.
    datasets: FxHashMap<Id, FxHashMap<Dims, Partial>>,
    order: BTreeMap<Rank, Key>,
    bytes: usize,
    /// When each evicted chunk was last written.
    departed: History,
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

    /// A chunk, for reading. That leaves its turn as it is.
    pub fn get(&self, id: Id, index: &Dims) -> Option<&Partial> {
        self.datasets.get(&id)?.get(index)
    }

    /// A chunk, for writing.
    pub fn touch(&mut self, id: Id, index: &Dims) -> Option<&mut Partial> {
        let chunk = self.datasets.get_mut(&id)?.get_mut(index)?;
        // A run of writes to one chunk is a single visit.
        chunk.rank = Rank { resident: chunk.rank.resident || chunk.rank.used != self.clock, used: self.clock + 1 };
        self.clock += 1;
        Some(chunk)
    }

    pub fn put(&mut self, key: Key, raw: Buffer, cost: usize, rewritten: bool) {
        let left = self.departed.take(&key);
        let resident = left.is_none_or(|left| self.first(true).is_none_or(|oldest| left > oldest.used));
        self.clock += 1;
        self.bytes += cost;
        let rank = Rank { resident, used: self.clock };
        let chunk = Partial { raw, written: 0, rewritten, cost, rank, listed: rank };
        let replaced = self.datasets.entry(key.0).or_default().insert(key.1.clone(), chunk);
        assert!(replaced.is_none(), "a chunk was held twice");
        self.order.insert(rank, key);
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

    /// Takes the next chunk in line, if they come to more than `room`.
    pub fn evict(&mut self, room: usize) -> Option<(Key, Buffer)> {
        if self.bytes <= room {
            return None;
        }
        let rank = self.first(false)?;
        let key = self.order[&rank].clone();
        self.departed.note(&key, rank.used);
        self.take(&key).map(|chunk| (key, chunk.raw))
    }

    /// The lowest rank of all, or of the residents.
    fn first(&mut self, resident: bool) -> Option<Rank> {
        loop {
            let (&listed, (id, index)) = self.order.range(Rank { resident, used: 0 }..).next()?;
            let chunk = self.datasets.get_mut(id)?.get_mut(index)?;
            if chunk.rank == listed {
                return Some(listed);
            }
            chunk.listed = chunk.rank;
            let key = self.order.remove(&listed)?;
            self.order.insert(chunk.rank, key);
        }
    }
}
