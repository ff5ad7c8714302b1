//! What a call selects in the file, chunk by chunk.

use std::collections::BTreeMap;

use super::{Axes, Axis, Dims, ElementSpan, Grid, Piece, slab, unflatten};

/// The elements that a call selects in the file. A selection is never empty.
pub enum Selection {
    Slab(Axes),
    Runs(RunList),
}

impl Selection {
    pub fn elements(&self) -> u64 {
        match self {
            Selection::Slab(axes) => axes.iter().map(Axis::len).product(),
            Selection::Runs(listed) => listed.elements,
        }
    }

    pub fn chunk_count(&self, grid: &Grid) -> u64 {
        match self {
            Selection::Slab(axes) => slab::chunk_count(axes, grid),
            Selection::Runs(listed) => listed.chunks.len() as u64,
        }
    }

    /// The selection's pieces, in row-major order of chunks.
    pub fn pieces<'a>(&'a self, grid: &'a Grid) -> Box<dyn Iterator<Item = Piece> + 'a> {
        match self {
            Selection::Slab(axes) => Box::new(slab::pieces(axes, grid)),
            Selection::Runs(listed) => Box::new(listed.chunks.iter().map(|(index, spans)| {
                let elements = spans.iter().map(|span| u64::from(span.len)).sum();
                Piece { index: index.clone(), elements, covers: !listed.may_repeat && elements == grid.usable(index) }
            })),
        }
    }

    /// Whether this selection has such a piece.
    pub(super) fn has(&self, grid: &Grid, piece: &Piece) -> bool {
        match self {
            Selection::Slab(axes) => slab::has(axes, grid, piece),
            Selection::Runs(listed) => listed.chunks.contains_key(&piece.index),
        }
    }

    pub(super) fn spans(&self, grid: &Grid, index: &Dims, mut visit: impl FnMut(ElementSpan)) {
        match self {
            Selection::Slab(axes) => slab::spans(axes, grid, index, visit),
            Selection::Runs(listed) => {
                for span in &listed.chunks[index] {
                    visit(*span);
                }
            }
        }
    }

    /// The first ordinal of a whole chunk whose elements are selected consecutively and in order.
    pub(super) fn consecutive(&self, grid: &Grid, piece: &Piece) -> Option<u64> {
        let Selection::Slab(axes) = self else { return None };
        let (first, last) = slab::ordinals(axes, grid, &piece.index);
        (piece.elements == grid.volume() && last - first + 1 == piece.elements).then_some(first)
    }
}

/// An irregular hyperslab or a list of points, sorted into chunks.
#[derive(Default)]
pub struct RunList {
    chunks: BTreeMap<Dims, Vec<ElementSpan>>,
    elements: u64,
    bytes: usize,
    /// Whether an element may be named twice, as in a list of points. If so, counting proves nothing about coverage.
    may_repeat: bool,
}

impl RunList {
    pub fn new(may_repeat: bool) -> RunList {
        RunList { may_repeat, ..RunList::default() }
    }

    /// About how much memory the list takes.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Appends `len` elements from the row-major `position` in `extent`. Gives up once the list takes `limit` bytes.
    pub fn push(&mut self, grid: &Grid, extent: &[u64], mut position: u64, mut len: u64, limit: usize) {
        let last = extent.len() - 1;
        while len > 0 && self.bytes <= limit {
            let point = unflatten(position, extent);
            let at = point.iter().zip(&grid.chunk).fold(0, |at, (x, size)| at * size + x % size);
            let run = len.min(extent[last] - point[last]).min(grid.chunk[last] - point[last] % grid.chunk[last]);
            let span = ElementSpan { ordinal: self.elements, at: at as u32, step: 1, len: run as u32 };
            let spans = self.chunks.entry(grid.index_of(&point)).or_default();
            if !spans.last_mut().is_some_and(|open| open.absorb(span)) {
                self.bytes += if spans.is_empty() { 256 } else { 2 * size_of::<ElementSpan>() };
                spans.push(span);
            }
            (self.elements, position, len) = (self.elements + run, position + run, len - run);
        }
    }
}
