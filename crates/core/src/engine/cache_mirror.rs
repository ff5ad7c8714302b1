//! The chunks of a lossy dataset that HDF5's own cache would still be holding, as the program wrote them.
//!
//! On stock HDF5, a partial write to such a chunk changes the exact values, which then pass the filter once. Decoding
//! our stored chunk instead would add a second loss. So we keep the same chunks, and can give them to HDF5.
//!
//! HDF5's cache is a list and a hash table. A new chunk evicts the chunk in its slot. If the cache is still full, HDF5
//! evicts the first complete chunk among the oldest few; failing that the oldest chunk, unless those few are the whole
//! list. A chunk that is written again moves up one place.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use super::{Engine, Error, Id, Plan};
use crate::grid::{Dims, Piece, Source, volume};
use crate::memory::{Buffer, Buffers};

struct MirrorEntry {
    piece: Piece,
    slot: u64,
    unwritten: u64,
    /// The chunk's bytes, which are copied at the end of the call that wrote them.
    raw: Option<Buffer>,
}

/// A copy of what HDF5's chunk cache would hold for one lossy dataset.
#[derive(Default)]
pub struct CacheMirror {
    entries: VecDeque<MirrorEntry>,
    taken: HashSet<u64>,
    /// The bits that each dimension has in the hash, which follow from the extent.
    widths: Dims,
    chunk: Dims,
}

impl Engine {
    /// Has `mirror` take in a write whose pieces all cover their chunks. The mirror's copies have the room that HDF5's
    /// cache would.
    pub fn remember(&mut self, mirror: &mut CacheMirror, id: Id, source: &Source, extent: &[u64]) -> Result<(), Error> {
        let plan = self.plan(id);
        let total = volume(&plan.grid.counts(extent)).unwrap_or(u64::MAX);
        self.claim(id, (mirror.entries.len() as u64 + source.chunk_count()).min(total) as usize);
        self.trim_clean(self.datasets[&id].claimed);
        mirror.note(&plan, &self.buffers, source, extent)
    }
}

impl CacheMirror {
    fn note(&mut self, plan: &Plan, buffers: &Arc<Buffers>, source: &Source, extent: &[u64]) -> Result<(), Error> {
        let (cache, most) = (&plan.native_cache, plan.native_chunks());
        if most == 0 {
            return Ok(());
        }
        let counts = plan.grid.counts(extent);
        let widths: Dims = counts.iter().map(|count| u64::from(64 - count.saturating_sub(1).leading_zeros())).collect();
        let slot = |index: &Dims| {
            let hash = index.iter().zip(&widths).fold(0u64, |hash, (i, bits)| hash.unbounded_shl(*bits as u32) ^ i);
            hash % cache.slots as u64
        };
        if self.widths.get(1..) != widths.get(1..) {
            self.taken.clear();
            for entry in &mut self.entries {
                entry.slot = slot(&entry.piece.index);
            }
            self.entries.retain(|entry| self.taken.insert(entry.slot));
            (self.widths, self.chunk) = (widths.clone(), plan.grid.chunk.clone());
        }
        for piece in source.pieces() {
            let slot = slot(&piece.index);
            let is_slot_taken = !self.taken.insert(slot);
            let (mut at, mut unwritten) = (usize::MAX, plan.grid.volume());
            if is_slot_taken
                && let Some(place) = self.entries.iter().position(|entry| entry.slot == slot)
                && let Some(replaced) = self.entries.remove(place)
                && replaced.piece.index == piece.index
            {
                (at, unwritten) = (place + 1, replaced.unwritten);
            }
            while at == usize::MAX && self.entries.len() >= most {
                let oldest = (self.entries.len() as f64 * cache.preemption) as usize + 1;
                let complete = self.entries.iter().take(oldest).position(|entry| entry.unwritten == 0);
                let first = complete.or((oldest <= self.entries.len()).then_some(0));
                let Some(evicted) = first.and_then(|at| self.entries.remove(at)) else { break };
                self.taken.remove(&evicted.slot);
            }
            let unwritten = unwritten.saturating_sub(piece.elements);
            self.entries.insert(at.min(self.entries.len()), MirrorEntry { piece, slot, unwritten, raw: None });
        }
        // Entries without bytes are nearly always the newest.
        for entry in
            self.entries.iter_mut().rev().filter(|entry| entry.raw.is_none()).take(source.chunk_count() as usize)
        {
            let mut raw = buffers.take(plan.bytes())?;
            raw.set_len(plan.bytes());
            plan.gather(source, &entry.piece, &mut raw)?;
            entry.raw = Some(raw);
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The shape of a chunk.
    pub fn chunk(&self) -> &Dims {
        &self.chunk
    }

    /// Each chunk's index and bytes, oldest first.
    pub fn chunks(&self) -> impl Iterator<Item = (&Dims, &[u8])> {
        self.entries.iter().filter_map(|entry| Some((&entry.piece.index, entry.raw.as_deref()?)))
    }
}
