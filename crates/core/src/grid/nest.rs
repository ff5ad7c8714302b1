//! Copies between evenly spaced elements in memory and in a chunk, as nested loops.
//!
//! Axes of length one are dropped and axes that continue each other are merged, so the innermost loop is as long as it
//! can be, whatever the shape of the chunk.

#![allow(unsafe_code)]

use smallvec::SmallVec;

use super::{Axis, Copier, Dims, Grid, MemoryLayout, Piece};
use crate::Direction;

/// A loop's length, and its step in elements on each side.
#[derive(Clone, Copy)]
struct Loop {
    len: usize,
    memory: usize,
    chunk: usize,
}

/// The most rows that are gone through once for each of their elements. The rows' cache lines must stay in the
/// processor's cache.
const MAX_ACROSS: usize = 4096;
const ONCE: Loop = Loop { len: 1, memory: 1, chunk: 1 };

/// Where a slab lies in memory: the offset of its first element, and the step along each of its axes.
pub struct Spacing {
    base: u64,
    steps: SmallVec<[u64; 4]>,
}

impl Spacing {
    /// Returns the slab's spacing, or none if any axis is unevenly spaced in the file or in memory.
    pub fn of(axes: &[Axis], layout: &MemoryLayout) -> Option<Spacing> {
        let MemoryLayout::Loops { base, loops } = layout else { return None };
        let (mut loops, mut steps) = (loops.iter(), SmallVec::from_elem(0, axes.len()));
        let (mut left, mut step) = (1, 0);
        for (axis, own) in axes.iter().zip(&mut steps).rev().filter(|(axis, _)| axis.len() > 1) {
            if left == 1 {
                (left, step) = *loops.next()?;
            }
            if axis.block > 1 || left % axis.count != 0 {
                return None;
            }
            (*own, left, step) = (step, left / axis.count, step * axis.count);
        }
        Some(Spacing { base: *base, steps })
    }
}

/// A slab's part of one chunk.
#[derive(Clone)]
pub struct Nest {
    /// The offsets of the first element.
    memory: usize,
    chunk: usize,
    /// The loops, innermost first. There is always at least one.
    loops: SmallVec<[Loop; 3]>,
}

impl Nest {
    pub(super) fn new(axes: &[Axis], spacing: &Spacing, grid: &Grid, index: &[u64]) -> Nest {
        let (mut nest, mut pitch) = (Nest::at(spacing.base), 1);
        for (((axis, step), size), index) in axes.iter().zip(&spacing.steps).zip(&grid.chunk).zip(index).rev() {
            let (from, to) = axis.within(*index, *size);
            nest.memory += (from * step) as usize;
            nest.chunk += ((axis.at(from) - index * size) * pitch) as usize;
            nest.enclose(Loop {
                len: (to - from) as usize,
                memory: *step as usize,
                chunk: (axis.stride * pitch) as usize,
            });
            pitch *= size;
        }
        nest
    }

    /// The piece and nest of the box between the corners `first` and `last`, whose elements lie side by side in memory
    /// from `start`. Returns none if the box spans more than one chunk.
    #[inline]
    pub fn of_box(grid: &Grid, [first, last]: [&[u64]; 2], start: u64) -> Option<(Piece, Nest)> {
        let (mut nest, mut index) = (Nest::at(start), Dims::from_slice(first));
        let (mut pitch, mut elements, mut covers) = (1, 1, true);
        for (((index, last), size), max) in index.iter_mut().zip(last).zip(&grid.chunk[..]).zip(&grid.max[..]).rev() {
            let (len, inside) = (last - *index + 1, *index % size);
            if inside + len > *size {
                return None;
            }
            *index /= size;
            covers &= inside == 0 && (len == *size || last + 1 == *max);
            nest.chunk += (inside * pitch) as usize;
            nest.enclose(Loop { len: len as usize, memory: elements as usize, chunk: pitch as usize });
            (pitch, elements) = (pitch * size, elements * len);
        }
        Some((Piece { index, elements, covers }, nest))
    }

    /// A nest that pairs each of this nest's elements in memory with the first element of the chunk.
    pub fn of_one_value(&self) -> Nest {
        let mut nest = Nest::at(self.memory as u64);
        for each in &self.loops {
            nest.enclose(Loop { chunk: 0, ..*each });
        }
        nest
    }

    /// A nest of one element, at this offset in memory and at the start of the chunk.
    #[inline]
    fn at(memory: u64) -> Nest {
        Nest { memory: memory as usize, chunk: 0, loops: SmallVec::from_buf_and_len([ONCE; 3], 1) }
    }

    /// Wraps the nest in an outer loop.
    #[inline]
    fn enclose(&mut self, outer: Loop) {
        match self.loops.last_mut() {
            _ if outer.len == 1 => {}
            Some(inner) if inner.len == 1 => *inner = outer,
            Some(inner) if inner.len * inner.memory == outer.memory && inner.len * inner.chunk == outer.chunk => {
                inner.len *= outer.len
            }
            _ => self.loops.push(outer),
        }
    }

    /// How many elements lie side by side in memory.
    pub fn width(&self) -> usize {
        if self.loops[0].memory == 1 { self.loops[0].len } else { 1 }
    }

    /// The n-th of `count` about equal parts, cut across the outermost loop. A part may be empty.
    pub fn part(&self, n: usize, count: usize) -> Nest {
        let mut part = self.clone();
        let outer = part.loops.last_mut().expect("a nest has a loop");
        let (from, to) = (outer.len * n / count, outer.len * (n + 1) / count);
        outer.len = to - from;
        part.memory += from * outer.memory;
        part.chunk += from * outer.chunk;
        part
    }

    /// Copies the nest's elements between `memory` and `chunk`.
    ///
    /// # Safety
    /// The nest's elements of `memory` and `chunk` must be readable at the source and writable at the destination.
    pub unsafe fn copy(&self, copier: &Copier, direction: Direction, memory: *mut u8, chunk: *mut u8) {
        let sizes = copier.sizes_going(direction);
        let starts = (memory.wrapping_add(self.memory * sizes.0), chunk.wrapping_add(self.chunk * sizes.1));
        // SAFETY: the caller's promise.
        unsafe { descend(&self.loops, copier, direction, sizes, starts) }
    }
}

/// Copies the elements that `loops` visit. `sizes` and `starts` each give memory's value first, and then the chunk's.
///
/// # Safety
/// As for [`Nest::copy`].
unsafe fn descend(
    loops: &[Loop],
    copier: &Copier,
    direction: Direction,
    sizes: (usize, usize),
    starts: (*mut u8, *mut u8),
) {
    let sides = |steps: (usize, usize)| match direction {
        Direction::Write => ((starts.0.cast_const(), steps.0), (starts.1, steps.1)),
        Direction::Read => ((starts.1.cast_const(), steps.1), (starts.0, steps.0)),
    };
    // SAFETY: the caller's promise.
    unsafe {
        match (loops, copier) {
            ([], _) => {}
            ([only], _) => {
                let (from, to) = sides((only.memory, only.chunk));
                copier.run(from, to, only.len)
            }
            // Each row is copied as one large element.
            ([Loop { len, memory: 1, chunk: 1 }, rows], Copier::Bytes(size)) => {
                let (from, to) = sides((rows.memory * size, rows.chunk * size));
                super::copy::spaced(len * size, from, to, rows.len)
            }
            // All rows get one value, so the first is copied to the others.
            ([Loop { len, memory: 1, chunk: 0 }, rows @ Loop { chunk: 0, len: 1.., .. }], _) => {
                let (from, to) = sides((1, 0));
                let step = rows.memory * sizes.0;
                copier.run(from, to, *len);
                super::copy::spaced(len * sizes.0, (to.0, 0), (to.0.wrapping_add(step), step), rows.len - 1)
            }
            // Starting a run takes longer than a few elements do, so runs go across short rows.
            ([across @ Loop { len: ..8, .. }, rows], _) if rows.len > across.len && rows.len <= MAX_ACROSS => {
                descend(&[*rows, *across], copier, direction, sizes, starts)
            }
            ([inner @ .., outer], _) => {
                for i in 0..outer.len {
                    let starts = (starts.0.add(i * outer.memory * sizes.0), starts.1.add(i * outer.chunk * sizes.1));
                    descend(inner, copier, direction, sizes, starts);
                }
            }
        }
    }
}
