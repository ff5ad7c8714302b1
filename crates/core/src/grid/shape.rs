//! Chunks, and the parts of them that a call selects.

use smallvec::SmallVec;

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
    /// The number of elements in a chunk.
    pub fn volume(&self) -> u64 {
        self.chunk.iter().product()
    }

    /// The number of this chunk's elements that can ever be part of the dataset.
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

    /// The index of the chunk that begins at `origin`, or none if no chunk within `extent` begins there.
    pub fn chunk_at(&self, origin: &[u64], extent: &[u64]) -> Option<Dims> {
        let index = self.index_of(origin);
        let is_within = origin.iter().zip(extent).all(|(x, len)| x < len);
        (is_within && self.origin(&index)[..] == *origin).then_some(index)
    }

    /// The number of chunks along each dimension.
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

/// A selection's part of one chunk.
#[derive(Clone, Debug)]
pub struct Piece {
    pub index: Dims,
    pub elements: u64,
    /// Whether the piece holds every element of the chunk that can ever be part of the dataset.
    pub covers: bool,
}

/// Elements with consecutive ordinals, `step` apart in a chunk.
#[derive(Clone, Copy, Debug)]
pub(super) struct ElementSpan {
    pub ordinal: u64,
    /// The first element's position in the chunk. It has 32 bits, since a chunk has fewer than 2^32 elements, and lists
    /// of spans are long.
    pub at: u32,
    pub step: u32,
    pub len: u32,
}

impl ElementSpan {
    /// Extends this span by `next`, if together they make a span. Returns whether they did.
    pub fn absorb(&mut self, next: ElementSpan) -> bool {
        let last = self.at + (self.len - 1) * self.step;
        let gap = next.at.saturating_sub(last);
        let fits = |span: &ElementSpan| span.len == 1 || span.step == gap;
        let joins = self.ordinal + u64::from(self.len) == next.ordinal && gap > 0 && fits(self) && fits(&next);
        if joins {
            (self.step, self.len) = (gap, self.len + next.len);
        }
        joins
    }
}
