//! What can go wrong with a chunk.

/// What a filter found wrong.
pub type Flaw = &'static str;
pub const TOO_LONG: Flaw = "the data is longer than a chunk";
pub const TRUNCATED: Flaw = "the data is cut short";
pub const CORRUPT: Flaw = "the data is damaged or cut short";
pub const NO_ROOM: Flaw = "the output does not fit its bound";
pub const NO_MEMORY: Flaw = "there is not enough memory";
pub const INCOMPRESSIBLE: Flaw = "the data does not compress";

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
