//! Regular hyperslabs.

use smallvec::SmallVec;

use super::{Dims, ElementSpan, Grid, Piece};

/// What is selected along one dimension: `count` blocks of `block` elements, `stride` apart.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub(super) start: u64,
    pub(super) stride: u64,
    pub(super) count: u64,
    pub(super) block: u64,
}

/// A regular hyperslab.
pub type Axes = SmallVec<[Axis; 3]>;

impl Axis {
    /// Makes an axis. Returns none if the blocks are empty or overlap, or the numbers overflow.
    pub fn new(start: u64, stride: u64, count: u64, block: u64) -> Option<Axis> {
        let len = count.checked_mul(block)?;
        if len == 0 || count > 1 && stride < block {
            return None;
        }
        let end = (count - 1).checked_mul(stride)?.checked_add(block)?.checked_add(start)?;
        // Leaves room to round up to a chunk's edge.
        i64::try_from(end).ok()?;
        if count == 1 || stride == block {
            Some(Axis { start, stride: 1, count: len, block: 1 })
        } else {
            Some(Axis { start, stride, count, block })
        }
    }

    pub fn whole(len: u64) -> Option<Axis> {
        Axis::new(0, 1, 1, len)
    }

    /// How many elements are selected, which is at least one.
    #[allow(clippy::len_without_is_empty)]
    pub fn len(&self) -> u64 {
        self.count * self.block
    }

    pub fn last(&self) -> u64 {
        self.at(self.len() - 1)
    }

    /// The position of the n-th selected element.
    pub(super) fn at(&self, n: u64) -> u64 {
        self.start + if self.block == 1 { n * self.stride } else { n / self.block * self.stride + n % self.block }
    }

    /// How many selected elements lie before `position`.
    pub(super) fn before(&self, position: u64) -> u64 {
        let distance = position.saturating_sub(self.start);
        if self.stride == 1 {
            return distance.min(self.count);
        }
        (distance / self.stride * self.block + self.block.min(distance % self.stride)).min(self.len())
    }

    /// Which selected elements lie in the chunk at `index`.
    pub(super) fn within(&self, index: u64, size: u64) -> (u64, u64) {
        (self.before(index * size), self.before((index + 1) * size))
    }

    /// The next chunk after `index` with anything selected.
    fn after(&self, index: u64, size: u64) -> Option<u64> {
        let n = self.before((index + 1) * size);
        if n < self.len() { Some(self.at(n) / size) } else { None }
    }
}

/// The chunks that a slab touches, in row-major order.
pub fn pieces<'a>(axes: &'a [Axis], grid: &'a Grid) -> impl Iterator<Item = Piece> + 'a {
    let first = |d: usize| axes[d].start / grid.chunk[d];
    let next = move |index: &Dims| {
        let (d, moved) = (0..axes.len()).rev().find_map(|d| Some((d, axes[d].after(index[d], grid.chunk[d])?)))?;
        Some(index[..d].iter().copied().chain([moved]).chain((d + 1..axes.len()).map(first)).collect())
    };
    std::iter::successors(Some((0..axes.len()).map(first).collect()), next).map(move |index: Dims| {
        let elements = ranges(axes, grid, &index).map(|(from, to)| to - from).product();
        Piece { covers: elements == grid.usable(&index), index, elements }
    })
}

pub fn chunk_count(axes: &[Axis], grid: &Grid) -> u64 {
    let along = |(axis, &size): (&Axis, &u64)| {
        if axis.stride - axis.block < size {
            axis.last() / size - axis.start / size + 1
        } else {
            std::iter::successors(Some(axis.start / size), |index| axis.after(*index, size)).count() as u64
        }
    };
    axes.iter().zip(&grid.chunk).map(along).product()
}

/// Whether the slab has such a piece.
pub fn has(axes: &[Axis], grid: &Grid, Piece { index, elements, .. }: &Piece) -> bool {
    let is_countable = |(i, size): (&u64, &u64)| i.checked_add(1).and_then(|end| end.checked_mul(*size)).is_some();
    index.len() == axes.len()
        && index.iter().zip(&grid.chunk).all(is_countable)
        && *elements > 0
        && *elements == ranges(axes, grid, index).map(|(from, to)| to - from).product()
}

fn ranges<'a>(axes: &'a [Axis], grid: &'a Grid, index: &'a [u64]) -> impl Iterator<Item = (u64, u64)> + 'a {
    (0..axes.len()).map(|d| axes[d].within(index[d], grid.chunk[d]))
}

/// The first and last ordinal in a chunk that the slab touches.
pub fn ordinals(axes: &[Axis], grid: &Grid, index: &[u64]) -> (u64, u64) {
    let ends = ranges(axes, grid, index).zip(axes);
    ends.fold((0, 0), |(first, last), ((from, to), axis)| (first * axis.len() + from, last * axis.len() + to - 1))
}

/// Visits the slab's part of one chunk, in spans as long as they can be.
pub fn spans(axes: &[Axis], grid: &Grid, index: &[u64], mut visit: impl FnMut(ElementSpan)) {
    let level =
        |(d, (from, to))| Level { axis: axes[d], size: grid.chunk[d], edge: index[d] * grid.chunk[d], from, to };
    let levels: SmallVec<[Level; 4]> = ranges(axes, grid, index).enumerate().map(level).collect();
    let mut open: Option<ElementSpan> = None;
    walk(&levels, 0, 0, &mut |span| {
        if !open.as_mut().is_some_and(|open| open.absorb(span))
            && let Some(finished) = open.replace(span)
        {
            visit(finished);
        }
    });
    if let Some(last) = open {
        visit(last);
    }
}

struct Level {
    axis: Axis,
    /// The chunk's length and first position along this dimension.
    size: u64,
    edge: u64,
    from: u64,
    to: u64,
}

fn walk(levels: &[Level], at: u64, ordinal: u64, emit: &mut impl FnMut(ElementSpan)) {
    let Some((Level { axis, size, edge, from, to }, inner)) = levels.split_first() else { return };
    let at = |n| at * size + (axis.at(n) - edge);
    let ordinal = ordinal * axis.len();
    let mut n = *from;
    while n < *to {
        if !inner.is_empty() {
            walk(inner, at(n), ordinal + n, emit);
            n += 1;
            continue;
        }
        let (step, len) = match axis.block {
            1 => (axis.stride.min(*size), to - n),
            block => (1, (block - n % block).min(to - n)),
        };
        emit(ElementSpan { ordinal: ordinal + n, at: at(n) as u32, step: step as u32, len: len as u32 });
        n += len;
    }
}
