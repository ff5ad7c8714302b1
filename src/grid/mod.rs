//! Moves selected elements between a program's memory and chunks, converting numbers on the way.
//!
//! HDF5 pairs the n-th selected element in the file with the n-th in memory. That n is an element's *ordinal*, and it is
//! all that the two sides share, so their shapes may differ freely.

mod copy;
mod layout;
mod nest;
mod number;
mod selection;
mod slab;
mod transfer;

use smallvec::SmallVec;

pub use copy::Copier;
pub use layout::MemoryLayout;
pub use nest::{Nest, Way};
pub use number::{Conversion, Kind, Number};
pub use selection::{Piece, RunList, Selection};
pub use slab::{Axes, Axis};
pub use transfer::{Loan, Returned, Transfer};

/// One number for each dimension.
pub type Dims = SmallVec<[u64; 4]>;

/// How a dataset is cut into chunks. A chunk's *index* counts chunks, and its *origin* counts elements.
#[derive(Clone, Debug)]
pub struct Grid {
    pub chunk: Dims,
    /// The largest extent that the dataset can grow to.
    pub max: Dims,
}

impl Grid {
    /// Elements in a chunk.
    pub fn volume(&self) -> u64 {
        self.chunk.iter().product()
    }

    /// Elements of this chunk that can ever be part of the dataset.
    pub fn usable(&self, index: &[u64]) -> u64 {
        (0..index.len()).map(|d| self.chunk[d].min(self.max[d].saturating_sub(index[d] * self.chunk[d]))).product()
    }

    pub fn origin(&self, index: &[u64]) -> Dims {
        index.iter().zip(&self.chunk).map(|(i, size)| i * size).collect()
    }

    /// The chunk that holds an element.
    pub fn index_of(&self, element: &[u64]) -> Dims {
        element.iter().zip(&self.chunk).map(|(x, size)| x / size).collect()
    }

    /// Chunks along each dimension.
    pub fn counts(&self, extent: &[u64]) -> Dims {
        extent.iter().zip(&self.chunk).map(|(len, size)| len.div_ceil(*size)).collect()
    }
}

/// The product of `dims`, if it fits.
pub fn volume(dims: &[u64]) -> Option<u64> {
    dims.iter().try_fold(1u64, |product, len| product.checked_mul(*len))
}

/// The row-major position of `point` in an array of `shape`.
pub fn flatten(point: &[u64], shape: &[u64]) -> u64 {
    point.iter().zip(shape).fold(0, |position, (x, len)| position * len + x)
}

pub fn unflatten(mut position: u64, shape: &[u64]) -> Dims {
    let mut point = Dims::from_slice(shape);
    for x in point.iter_mut().rev() {
        (*x, position) = (position % *x, position / *x);
    }
    point
}

/// Elements with consecutive ordinals, `step` apart in a chunk.
#[derive(Clone, Copy, Debug)]
struct Span {
    ordinal: u64,
    /// A chunk has fewer than 2^32 elements, and lists of spans are long.
    at: u32,
    step: u32,
    len: u32,
}

impl Span {
    /// Grows to take in `next`, if together they make a span.
    fn absorb(&mut self, next: Span) -> bool {
        let last = self.at + (self.len - 1) * self.step;
        let gap = next.at.saturating_sub(last);
        let fits = |span: &Span| span.len == 1 || span.step == gap;
        let joins = self.ordinal + u64::from(self.len) == next.ordinal && gap > 0 && fits(self) && fits(&next);
        if joins {
            (self.step, self.len) = (gap, self.len + next.len);
        }
        joins
    }
}
