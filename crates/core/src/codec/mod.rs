//! Filters: our own, in the formats of their reference implementations, and other people's, through their functions.

mod bitshuffle;
mod blocks;
mod blosc;
mod deflate;
mod error;
mod filter;
mod fletcher32;
mod foreign;
pub mod id;
mod loss;
mod lz4;
mod lzf;
mod parts;
mod pipeline;
mod shuffle;
mod spec;
mod stage;
#[cfg(test)]
mod tests;
#[doc(hidden)]
pub mod trial;
mod zfp;
mod zstandard;

pub use error::Error;
use error::{CORRUPT, FilterError, INCOMPRESSIBLE, NO_MEMORY, NO_ROOM, TOO_LONG, TRUNCATED};
pub use filter::Filter;
pub use foreign::{Foreign, ForeignFunction};
pub use h5jet_fz_codec as fz;
pub use h5jet_fz_codec::round;
pub use loss::{Loss, Method};
use parts::{PART, in_parts};
pub use pipeline::{Chunk, MAX_CHUNK_BYTES, Pipeline, chunk_bytes};
pub use spec::FilterSpec;
pub use stage::{Context, Data, Delegate, Hold, Stage, Work};
pub use zfp::Zfp;
