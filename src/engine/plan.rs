//! What the engine knows of a dataset, and the work that it does on one chunk.

use std::sync::Arc;

use super::Error;
use crate::codec::Pipeline;
use crate::grid::{Grid, Piece, Transfer};
use crate::memory::{Buffer, Buffers, block_size};
use crate::report::Tally;

/// What the maps and tasks for a chunk take, beside its bytes.
const BOOKKEEPING: usize = 640;
/// The largest chunk cache that any HDF5 has by default. Only a larger one shows that the program asked.
const DEFAULT_CACHE: usize = 8 << 20;

/// What stands for elements that were never written.
#[derive(Debug)]
pub enum Fill {
    Value(Vec<u8>),
    /// Zeros in a stored chunk; reading an absent one leaves the program's buffer alone.
    Never,
}

pub struct Plan {
    pub grid: Grid,
    pub pipeline: Pipeline,
    pub fill: Fill,
    pub tally: Arc<Tally>,
    /// The size of HDF5's own chunk cache for the dataset.
    pub(super) native_cache: usize,
    /// What a chunk is charged, in any state.
    pub(super) cost: usize,
}

/// A filtered chunk, and the mask of the filters that it skipped.
pub(super) struct Stored(pub Buffer, pub u32);

impl Plan {
    pub fn new(grid: Grid, pipeline: Pipeline, fill: Fill, native_cache: usize, tally: Arc<Tally>) -> Plan {
        let cost = block_size(pipeline.capacity()) + BOOKKEEPING;
        Plan { grid, pipeline, fill, tally, native_cache, cost }
    }

    /// The room that we need to hold as many chunks as the cache that the program asked for.
    pub(super) fn claim_limit(&self) -> usize {
        let chunks = if self.native_cache > DEFAULT_CACHE { self.native_cache / self.bytes() } else { 0 };
        chunks.saturating_mul(self.cost).min(1 << 50)
    }

    pub(super) fn bytes(&self) -> usize {
        self.pipeline.chunk_bytes()
    }

    pub(super) fn capacity(&self) -> usize {
        self.pipeline.capacity()
    }

    /// Makes `raw` a chunk that was never written.
    pub(super) fn blank(&self, raw: &mut Buffer) {
        raw.set_len(self.bytes());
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

    /// Makes `raw` the chunk that `piece` covers.
    pub(super) fn gather(&self, transfer: &Transfer, piece: &Piece, raw: &mut Buffer) -> Result<(), Error> {
        if piece.elements < self.grid.volume() {
            self.blank(raw);
        }
        raw.set_len(self.bytes());
        Ok(transfer.gather(piece, raw)?)
    }

    /// Runs the filters after the first `done`.
    pub(super) fn encode(&self, done: usize, data: Buffer, spare: Buffer) -> Result<Buffer, Error> {
        let encoded = self.pipeline.encode(done, data, spare)?;
        self.tally.chunks_encoded.add(1);
        Ok(encoded)
    }

    pub(super) fn decode(&self, buffers: &Arc<Buffers>, Stored(data, mask): Stored) -> Result<Buffer, Error> {
        let (_lease, [spare]) = buffers.lease(self.capacity().max(data.len()))?;
        let raw = self.pipeline.decode(mask, data, spare)?;
        self.tally.chunks_decoded.add(1);
        Ok(raw)
    }

    /// Decodes a verbatim chunk straight into the program's buffer.
    pub(super) fn decode_verbatim(
        &self,
        buffers: &Arc<Buffers>,
        Stored(data, mask): Stored,
        transfer: &Transfer,
        piece: &Piece,
    ) -> Result<(), Error> {
        let (_lease, [spare]) = buffers.lease(self.capacity().max(data.len()))?;
        transfer.scatter_verbatim(piece, |raw| self.pipeline.decode_into(mask, data, spare, raw))??;
        self.tally.chunks_decoded.add(1);
        Ok(())
    }

    /// Adds the chunk's place to an error.
    pub(super) fn blame(&self, index: &[u64], error: Error) -> Error {
        match error {
            Error::Failed(cause) => Error::Failed(format!("chunk at {:?}: {cause}", self.grid.origin(index))),
            Error::Unusual => Error::Unusual,
        }
    }
}
