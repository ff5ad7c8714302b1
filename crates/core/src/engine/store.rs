//! What the engine needs from a front end's files.

use std::ops::Range;

use super::Error;
use crate::grid::Dims;

/// Names a dataset, to the engine and its store.
pub type Id = u64;

/// A dataset and a chunk's index in it.
pub type Key = (Id, Dims);

pub fn keys_of(id: Id) -> Range<Key> {
    (id, Dims::new())..(id + 1, Dims::new())
}

/// Where filtered chunks live. Only the calling thread uses a store.
pub trait Store {
    /// The stored size of a chunk, or none if the chunk was never written.
    fn size(&mut self, id: Id, index: &[u64]) -> Result<Option<usize>, Error>;
    /// Reads a chunk whose size has just been asked, and returns the mask of the filters that it skipped.
    fn read(&mut self, id: Id, index: &[u64], bytes: &mut [u8]) -> Result<u32, Error>;
    fn write(&mut self, id: Id, index: &[u64], mask: u32, bytes: &[u8]) -> Result<(), Error>;
    /// Whether the last write failed halfway, so that only the same write can make the dataset sound again.
    fn is_mid_write(&mut self, id: Id) -> bool;
}
