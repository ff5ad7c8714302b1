//! What the engine knows of a dataset, and the work that it does on one chunk.

use std::sync::Arc;

use super::Error;
use crate::Direction;
use crate::codec::{Chunk, Context, Pipeline};
use crate::grid::{Grid, Piece, Slot, Source};
use crate::memory::{Buffer, Buffers, Lease, OutOfMemory, block_size};
use crate::meter::{Count, Tally};
use crate::offload::{Capacity, Offload, Offloads};
use crate::pool::Team;

/// What the maps and tasks for a chunk take, beside its bytes.
const BOOKKEEPING: usize = 640;

/// HDF5's own chunk cache for a dataset.
#[derive(Clone, Default)]
pub struct NativeCache {
    pub bytes: usize,
    /// The size of the cache's hash table.
    pub slots: usize,

    /// Whether the budget stretches to hold what HDF5's cache would.
    pub claimable: bool,
}

/// What stands for elements that were never written.
#[derive(Debug)]
pub enum Fill {
    Value(Vec<u8>),
    /// No fill value. A stored chunk has zeros, and reading an absent chunk leaves the program's buffer alone.
    Never,
}

/// What is fixed about a bound dataset: its chunks' shape, its filters and its fill value.
pub struct Plan {
    pub grid: Grid,
    pub pipeline: Pipeline,
    pub fill: Fill,
    pub tally: Arc<Tally>,
    pub(super) offloads: Offloads,
    pub(super) native_cache: NativeCache,
    /// The bytes that a chunk is charged, in any state.
    pub(super) cost: usize,
    element_bytes: u64,
    native_chunks: usize,
}

impl Plan {
    pub fn new(
        grid: Grid,
        pipeline: Pipeline,
        fill: Fill,
        native_cache: NativeCache,
        tally: Arc<Tally>,
        offloads: Offloads,
    ) -> Plan {
        let cost = block_size(pipeline.capacity()) + BOOKKEEPING;
        tally.set_chunk_bytes(pipeline.chunk_bytes());
        let element_bytes = pipeline.chunk_bytes() as u64 / grid.volume();
        let native_chunks = native_cache.bytes / pipeline.chunk_bytes();
        Plan { grid, pipeline, fill, tally, offloads, native_cache, cost, element_bytes, native_chunks }
    }

    /// The offload that can help with the dataset's chunks, if any can.
    pub(super) fn offload(&self, direction: Direction) -> Option<(&'static dyn Offload, Capacity)> {
        self.offloads.find(&self.pipeline, direction)
    }

    /// The context for work that the caller does itself.
    pub(super) fn context<'a>(&'a self, team: Team<'a>) -> Context<'a> {
        self.offloads.context(team)
    }

    pub fn element_bytes(&self) -> u64 {
        self.element_bytes
    }

    /// How many chunks HDF5's cache holds.
    pub fn native_chunks(&self) -> usize {
        self.native_chunks
    }

    /// How many of the [native chunks](Plan::native_chunks) we may hold beside the budget.
    pub(super) fn claimable_chunks(&self) -> usize {
        let most = self.native_chunks().min(self.native_cache.slots).min((1 << 50) / self.cost);
        if self.native_cache.claimable { most } else { 0 }
    }

    pub(super) fn bytes(&self) -> usize {
        self.pipeline.chunk_bytes()
    }

    pub(super) fn capacity(&self) -> usize {
        self.pipeline.capacity()
    }

    /// Makes `raw` a chunk that was never written.
    pub(super) fn blank(&self, raw: &mut [u8]) {
        match &self.fill {
            Fill::Value(element) if element.iter().any(|byte| *byte != 0) => {
                raw[..element.len()].copy_from_slice(element);
                let mut done = element.len();
                while done < self.bytes() {
                    raw.copy_within(..done.min(self.bytes() - done), done);
                    done *= 2;
                }
            }
            _ => raw.fill(0),
        }
    }

    /// Reads a piece of a chunk that was never written.
    pub(super) fn scatter_fill(&self, slot: &mut Slot) -> Result<(), Error> {
        match &self.fill {
            Fill::Value(element) => Ok(slot.scatter_fill(element)?),
            Fill::Never => Ok(()),
        }
    }

    /// Makes `raw` the chunk that `piece` covers.
    pub(super) fn gather(&self, source: &Source, piece: &Piece, raw: &mut [u8]) -> Result<(), Error> {
        if piece.elements < self.grid.volume() {
            self.blank(raw);
        }
        Ok(source.gather(piece, raw)?)
    }

    /// Runs the filters that the chunk has still to pass.
    pub(super) fn encode(&self, context: Context, chunk: &mut Chunk, spare: Buffer) -> Result<(), Error> {
        self.pipeline.encode(context, chunk, spare)?;
        self.tally.add(Count::ChunksEncoded, 1);
        Ok(())
    }

    /// Admits a task on one of the dataset's chunks.
    pub(super) fn lease<const N: usize>(&self, buffers: &Arc<Buffers>) -> Result<(Lease, [Buffer; N]), OutOfMemory> {
        buffers.lease(self.capacity(), self.pipeline.scratch())
    }

    /// The memory that one task needs.
    pub fn working_bytes(&self) -> usize {
        3 * self.cost + self.pipeline.scratch()
    }

    pub(super) fn decode(&self, context: Context, buffers: &Arc<Buffers>, stored: Chunk) -> Result<Buffer, Error> {
        let (_lease, [spare]) = buffers.lease(self.capacity().max(stored.bytes.len()), self.pipeline.scratch())?;
        self.counted(stored.bytes.len(), self.pipeline.decode(context, stored, spare))
    }

    /// Decodes a verbatim chunk straight into the program's buffer.
    pub(super) fn decode_verbatim(
        &self,
        context: Context,
        buffers: &Arc<Buffers>,
        stored: Chunk,
        slot: &mut Slot,
    ) -> Result<(), Error> {
        let len = stored.bytes.len();
        let (_lease, [spare]) = buffers.lease(self.capacity().max(len), self.pipeline.scratch())?;
        self.counted(len, slot.scatter_verbatim(|raw| self.pipeline.decode_into(context, stored, spare, raw))?)
    }

    fn counted<T>(&self, stored_bytes: usize, decoded: Result<T, crate::codec::Error>) -> Result<T, Error> {
        let decoded = decoded?;
        self.tally.add(Count::ChunksDecoded, 1);
        self.tally.add(Count::FetchedBytes, stored_bytes);
        Ok(decoded)
    }

    /// Adds the chunk's place to an error.
    pub(super) fn locate_error(&self, index: &[u64], error: Error) -> Error {
        match error {
            Error::Failed(cause) => Error::Failed(format!("chunk at {:?}: {cause}", self.grid.origin(index))),
            other => other,
        }
    }
}
