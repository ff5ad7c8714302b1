//! What can go wrong with a chunk.

/// What a filter found wrong.
pub type FilterError = &'static str;
pub const TOO_LONG: FilterError = "the data is longer than a chunk";
pub const TRUNCATED: FilterError = "the data is cut short";
pub const CORRUPT: FilterError = "the data is damaged or cut short";
pub const NO_ROOM: FilterError = "the output does not fit its bound";
pub const NO_MEMORY: FilterError = "there is not enough memory";
pub const INCOMPRESSIBLE: FilterError = "the data does not compress";

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("filter returned failure during read: {0}: {1}")]
    Decode(String, String),
    #[error("filter returned failure: {0}: {1}")]
    Encode(String, String),
    #[error("chunk size is incorrect after being unfiltered: {found} bytes instead of {expected}")]
    Size { found: usize, expected: usize },
    /// The chunk may well be sound, but only HDF5 can tell.
    #[error("the chunk needs HDF5's own pipeline")]
    NeedsHdf5,
    #[error(transparent)]
    Memory(#[from] crate::memory::OutOfMemory),
}
