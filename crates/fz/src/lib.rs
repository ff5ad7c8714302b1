//! FZ: lossy compression of floats that never passes an absolute error bound.
//!
//! `docs/internals/fz-format.md` has the format.
//!
//! What a value decodes to depends on that value and the parameters alone, and decodes to itself in turn. So errors
//! never add up, however often a chunk is rewritten. [`Marks`] keep some values nearer still. The thread must be in the
//! default floating-point mode.
//!
//! [`round`] is the lossy step that needs no filter. It is here as it shares FZ's marks.

#![deny(unsafe_code)]
#![warn(clippy::undocumented_unsafe_blocks)]

#[cfg(target_arch = "x86_64")]
mod avx2;
mod body;
mod chunk;
mod escapes;
mod filter;
mod float;
mod kernels;
mod marks;
mod parameters;
mod planes;
mod predict;
mod quantise;
pub mod round;
#[doc(hidden)]
pub mod trial;
mod word;

pub use chunk::Coder;
pub use filter::{Body, DatasetMarks, Filter};
pub use marks::{Input, Marks};
pub use parameters::{Element, Options, Parameters};

/// What is wrong with a chunk or with parameters.
pub type FzError = &'static str;

const DAMAGED: FzError = "the data is damaged or cut short";
const NO_MEMORY: FzError = "there is not enough memory";
const TOO_NEW: FzError = "the data is damaged, or in a newer format than this h5jet reads";

/// The id under which HDF5 knows the filter. It is not registered with The HDF Group.
pub const FILTER_ID: u32 = 40123;

const VERSION: u8 = 1;
/// The number of values in a block.
const BLOCK: usize = 2048;

/// Returns an empty vector with room for `len` items, or an error if there is no memory for it.
fn with_room<T>(len: usize) -> Result<Vec<T>, FzError> {
    let mut vector = Vec::new();
    vector.try_reserve_exact(len).map_err(|_| NO_MEMORY)?;
    Ok(vector)
}

/// Takes `len` bytes off `input`.
#[inline(always)]
fn take<'a>(input: &mut &'a [u8], len: usize) -> Result<&'a [u8], FzError> {
    input.split_off(..len).ok_or(DAMAGED)
}
