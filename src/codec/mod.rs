//! Filters: our own, in the formats of their reference implementations, and other people's, through their functions.

mod bitshuffle;
mod blocks;
mod blosc;
mod deflate;
pub mod device;
mod filter;
mod fletcher32;
pub mod foreign;
pub mod fz;
pub mod id;
mod lz4;
mod lzf;
mod pipeline;
pub mod ranks;
mod shuffle;
mod spec;
mod stage;
#[cfg(test)]
mod tests;
pub mod trial;
mod zfp;
mod zstandard;

use crate::pool::Team;
use crate::trace::{Activity, span};
pub use filter::Filter;
pub use pipeline::{Chunk, Pipeline};
pub use spec::FilterSpec;
pub use stage::Stage;

/// A chunk of twice this many bytes or more is filtered in parts of about this size, side by side. Deflate, being
/// slower, has smaller parts of its own.
const PART: usize = 1 << 20;

/// What a filter found wrong.
type Flaw = &'static str;
const TOO_LONG: Flaw = "the data is longer than a chunk";
const TRUNCATED: Flaw = "the data is cut short";
const CORRUPT: Flaw = "the data is damaged or cut short";
const NO_ROOM: Flaw = "the output does not fit its bound";
const NO_MEMORY: Flaw = "there is not enough memory";
const INCOMPRESSIBLE: Flaw = "the data does not compress";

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

/// Shares out the parts of a chunk. The trace already covers a lone one.
fn in_parts<I: Send, T: Send>(team: Team, parts: impl Iterator<Item = I>, work: impl Fn(I) -> T + Sync) -> Vec<T> {
    let several = parts.size_hint().1 != Some(1);
    team.map(parts, |part| {
        let _span = several.then(|| span(Activity::Filter));
        work(part)
    })
}
