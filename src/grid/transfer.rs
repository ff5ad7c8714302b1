//! One call's view of the program's buffer, shared with the workers.

#![allow(unsafe_code)]

use std::ops::Deref;
use std::sync::Arc;

use parking_lot::{RwLock, RwLockReadGuard};
use smallvec::SmallVec;

use super::nest::{Nest, Spacing, Way};
use super::{Copier, Grid, MemoryLayout, Piece, Selection};
use crate::trace::{Activity, span};

/// The bytes in a line of the processor's cache.
const LINE: usize = 64;
/// How many rows of memory a tile has. Its lines must fit the first-level cache.
const TILE_ROWS: usize = 256;

/// The call has returned, and the program's buffer with it.
#[derive(Debug, thiserror::Error)]
#[error("internal error, please report it: a buffer was used after its call")]
pub struct Returned;

/// Many threads may use a transfer at once, each on a different piece. Distinct pieces have distinct ordinals, and so
/// distinct elements in memory: that is why their writes never overlap.
pub struct Transfer {
    grid: Grid,
    selection: Selection,
    layout: MemoryLayout,
    copier: Copier,
    /// None unless pieces can be copied by nested loops.
    spacing: Option<Spacing>,
    chunks: u64,
    /// The buffer's address, until the loan ends.
    buffer: RwLock<Option<usize>>,
}

type Places<'a> = SmallVec<[(&'a Piece, *mut [u8]); 1]>;

/// Owns a [`Transfer`] for the length of the call. Once it is dropped, nothing touches the buffer.
pub struct Loan(Arc<Transfer>);

impl Loan {
    /// # Safety
    /// Until the loan is dropped, the elements of `buffer` that `layout` names must stay valid, and nothing else may
    /// write them. For the `scatter` methods they must be writable, unread by others, and each named only once.
    pub unsafe fn new(
        grid: Grid,
        selection: Selection,
        layout: MemoryLayout,
        copier: Copier,
        buffer: *const u8,
    ) -> Loan {
        assert_eq!(selection.elements(), layout.elements());
        let buffer = RwLock::new(Some(buffer as usize));
        let spacing = if let Selection::Slab(axes) = &selection { Spacing::of(axes, &layout) } else { None };
        let chunks = selection.chunk_count(&grid);
        Loan(Arc::new(Transfer { grid, selection, layout, copier, spacing, chunks, buffer }))
    }
}

impl Deref for Loan {
    type Target = Arc<Transfer>;

    fn deref(&self) -> &Arc<Transfer> {
        &self.0
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        *self.buffer.write() = None;
    }
}

impl Transfer {
    pub fn pieces(&self) -> impl Iterator<Item = Piece> {
        self.selection.pieces(&self.grid)
    }

    pub fn elements(&self) -> u64 {
        self.selection.elements()
    }

    pub fn chunk_count(&self) -> u64 {
        self.chunks
    }

    /// Copies a piece from the program into `chunk`.
    pub fn gather(&self, piece: &Piece, chunk: &mut [u8]) -> Result<(), Returned> {
        self.gather_tiled(&mut [(piece, chunk)])
    }

    /// Copies a piece from `chunk` to the program.
    pub fn scatter(&self, piece: &Piece, chunk: &[u8]) -> Result<(), Returned> {
        self.scatter_tiled(&[(piece, chunk)])
    }

    /// How many pieces in a row are best copied together: more than one if they are so narrow that they share the lines of
    /// the program's buffer, which would otherwise be fetched again for each.
    pub fn tile_width(&self, way: Way) -> usize {
        let first = (self.chunks > 1 && self.elements() > 2 * TILE_ROWS as u64).then(|| self.pieces().next()).flatten();
        let Some((piece, nest)) = first.and_then(|piece| self.nest(&piece).map(|nest| (piece, nest))) else { return 1 };
        let is_tall = piece.elements as usize > TILE_ROWS * nest.width();
        if is_tall { (LINE / (nest.width() * self.copier.sizes_going(way).0)).max(1) } else { 1 }
    }

    /// [`Transfer::gather`] for several pieces, a tile at a time.
    pub fn gather_tiled(&self, chunks: &mut [(&Piece, &mut [u8])]) -> Result<(), Returned> {
        let _span = span(Activity::Gather);
        let places: Places = chunks.iter_mut().map(|(piece, chunk)| (*piece, std::ptr::from_mut(*chunk))).collect();
        // SAFETY: the chunks are borrowed mutably.
        unsafe { self.copy(Way::ToChunk, &places) }
    }

    /// [`Transfer::scatter`] for several pieces, a tile at a time.
    pub fn scatter_tiled(&self, chunks: &[(&Piece, &[u8])]) -> Result<(), Returned> {
        let _span = span(Activity::Scatter);
        let places: Places =
            chunks.iter().map(|(piece, chunk)| (*piece, std::ptr::from_ref(*chunk).cast_mut())).collect();
        // SAFETY: the chunks are only read.
        unsafe { self.copy(Way::ToMemory, &places) }
    }

    /// # Safety
    /// The chunks must be readable, and writable if they are the destination.
    unsafe fn copy(&self, way: Way, chunks: &[(&Piece, *mut [u8])]) -> Result<(), Returned> {
        let ((_held, buffer), (outer, inner)) = (self.hold()?, self.copier.sizes_going(way));
        assert!(chunks.iter().all(|(_, chunk)| chunk.len() as u64 == self.grid.volume() * inner as u64));
        // SAFETY: pieces lie within their chunks, and within the loan.
        unsafe {
            if let [(piece, chunk)] = chunks
                && let Some(nest) = self.nest(piece)
            {
                nest.copy(&self.copier, way, buffer, chunk.cast());
            } else if let Some(nests) = chunks.iter().map(|(piece, _)| self.nest(piece)).collect::<Option<Vec<_>>>() {
                let rows = nests.iter().zip(chunks).map(|(nest, (piece, _))| piece.elements as usize / nest.width());
                let tiles = rows.max().unwrap_or(0).div_ceil(TILE_ROWS);
                for tile in 0..tiles {
                    for (nest, (_, chunk)) in nests.iter().zip(chunks) {
                        nest.part(tile, tiles).copy(&self.copier, way, buffer, chunk.cast());
                    }
                }
            } else {
                for (piece, chunk) in chunks {
                    self.runs(piece, buffer, outer, |memory, (at, step), len| {
                        let place = chunk.cast::<u8>().add(at * inner);
                        match way {
                            Way::ToChunk => self.copier.run((memory.0, memory.1), (place, step), len),
                            Way::ToMemory => self.copier.run((place, step), memory, len),
                        }
                    });
                }
            }
        }
        Ok(())
    }

    fn nest(&self, piece: &Piece) -> Option<Nest> {
        let Selection::Slab(axes) = &self.selection else { return None };
        Some(Nest::new(axes, self.spacing.as_ref()?, &self.grid, &piece.index))
    }

    /// Gives the program one `element` for all of a piece.
    pub fn scatter_fill(&self, piece: &Piece, element: &[u8]) -> Result<(), Returned> {
        let (inner, outer) = self.copier.sizes();
        assert_eq!(element.len(), inner);
        let ((_held, buffer), element) = (self.hold()?, element.as_ptr());
        // SAFETY: the one element is only read, and the piece lies within the loan.
        unsafe {
            match self.nest(piece) {
                Some(nest) => nest.of_one_value().copy(&self.copier, Way::ToMemory, buffer, element.cast_mut()),
                None => self.runs(piece, buffer, outer, |memory, _, len| self.copier.run((element, 0), memory, len)),
            }
        }
        Ok(())
    }

    /// Whether the program's buffer holds this chunk whole, byte for byte.
    pub fn is_verbatim(&self, piece: &Piece) -> bool {
        self.verbatim(piece).is_some()
    }

    /// Lends `read` the program's copy of a verbatim chunk.
    pub fn gather_verbatim<T>(&self, piece: &Piece, read: impl FnOnce(&[u8]) -> T) -> Result<T, Returned> {
        let ((_held, buffer), (offset, len)) = (self.hold()?, self.verbatim(piece).expect("a verbatim chunk"));
        let _span = span(Activity::Gather);
        // SAFETY: the bytes lie within the loan, which cannot end while we hold it.
        Ok(read(unsafe { std::slice::from_raw_parts(buffer.add(offset), len) }))
    }

    /// Lends `write` the place for a verbatim chunk.
    pub fn scatter_verbatim<T>(&self, piece: &Piece, write: impl FnOnce(&mut [u8]) -> T) -> Result<T, Returned> {
        let ((_held, buffer), (offset, len)) = (self.hold()?, self.verbatim(piece).expect("a verbatim chunk"));
        // SAFETY: as above, and no other piece has these bytes.
        Ok(write(unsafe { std::slice::from_raw_parts_mut(buffer.add(offset), len) }))
    }

    fn verbatim(&self, piece: &Piece) -> Option<(usize, usize)> {
        let Copier::Bytes(size) = self.copier else { return None };
        let stretch = self.layout.locate(self.selection.consecutive(&self.grid, piece)?);
        (stretch.step == 1 && stretch.len >= piece.elements)
            .then(|| (stretch.offset as usize * size, piece.elements as usize * size))
    }

    fn hold(&self) -> Result<(RwLockReadGuard<'_, Option<usize>>, *mut u8), Returned> {
        let held = self.buffer.read();
        let buffer = held.ok_or(Returned)?;
        Ok((held, buffer as *mut u8))
    }

    /// Visits each run that is evenly spaced on both sides: its pointer and step in memory, its position and step in the
    /// chunk, and its length. Elements in memory are `size` bytes.
    fn runs(
        &self,
        piece: &Piece,
        buffer: *mut u8,
        size: usize,
        mut visit: impl FnMut((*mut u8, usize), (usize, usize), usize),
    ) {
        self.selection.spans(&self.grid, &piece.index, |span| {
            let (mut done, step) = (0, span.step as usize);
            while done < span.len as usize {
                let stretch = self.layout.locate(span.ordinal + done as u64);
                let len = (stretch.len as usize).min(span.len as usize - done);
                let memory = buffer.wrapping_add(stretch.offset as usize * size);
                visit((memory, stretch.step as usize), (span.at as usize + done * step, step), len);
                done += len;
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::grid::{Axis, Dims, RunList, flatten, unflatten};

    /// Start, gap, count and block.
    fn axis() -> impl Strategy<Value = (u64, u64, u64, u64)> {
        (0..5u64, prop_oneof![Just(0), 0..7u64], 1..4u64, 1..4u64)
    }

    /// The axes, an extent that holds them, and the positions selected.
    fn slab(raw: &[(u64, u64, u64, u64)]) -> (Vec<Axis>, Dims, Vec<u64>) {
        let axes: Vec<_> =
            raw.iter().map(|&(at, gap, n, block)| Axis::new(at, block + gap, n, block).unwrap()).collect();
        let extent: Dims = axes.iter().zip(raw).map(|(axis, raw)| axis.last() + 1 + raw.0 % 2).collect();
        let holds = |(x, &(at, gap, n, block)): (&u64, &(u64, u64, u64, u64))| {
            (0..n).any(|i| (at + i * (block + gap)..at + i * (block + gap) + block).contains(x))
        };
        let selected = |position: &u64| unflatten(*position, &extent).iter().zip(raw).all(holds);
        let positions = (0..extent.iter().product()).filter(selected).collect();
        (axes, extent, positions)
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        /// The program's array is the slab with a margin, and its bytes tell each element's place in it.
        #[test]
        fn narrow_chunks_are_copied_alike_in_tiles_and_one_by_one(
            rows in 1..900u64, columns in 1..12u64, chunk in (1..700u64, 1..6u64), start in (0..9u64, 0..9u64),
            stride in 1..3u64, margin in 0..2u64, size in prop::sample::select(&[1usize, 2, 3, 4, 8, 12][..]),
        ) {
            let grid = Grid { chunk: [chunk.0, chunk.1][..].into(), max: [u64::MAX; 2][..].into() };
            let axes = [Axis::new(start.0, stride, rows, 1).unwrap(), Axis::new(start.1, 1, columns, 1).unwrap()];
            let (shape, inside) = ([rows, columns + margin], [rows, columns].map(|len| Axis::whole(len).unwrap()));
            let lend = |buffer: &mut [u8]| {
                let (selection, layout) = (Selection::Slab(axes[..].into()), MemoryLayout::slab(&inside, &shape));
                // SAFETY: each loan is dropped before its buffer is used again.
                unsafe { Loan::new(grid.clone(), selection, layout, Copier::Bytes(size), buffer.as_mut_ptr()) }
            };
            let is_selected = |at: usize| ((at / size) as u64 % shape[1]) < columns;
            let bytes = 0..(shape[0] * shape[1]) as usize * size;
            let mut source: Vec<u8> = bytes.map(|at| if is_selected(at) { (at % 251) as u8 + 1 } else { 0 }).collect();

            let (expected, loan) = (source.clone(), lend(&mut source));
            let pieces: Vec<_> = loan.pieces().collect();
            let mut chunks = vec![vec![0; grid.volume() as usize * size]; pieces.len()];
            loan.gather_tiled(&mut pieces.iter().zip(&mut chunks).map(|(p, c)| (p, &mut c[..])).collect::<Vec<_>>()).unwrap();
            for (at, value) in expected.chunks(size).enumerate().filter(|(at, _)| is_selected(at * size)) {
                let point = [start.0 + at as u64 / shape[1] * stride, start.1 + at as u64 % shape[1]];
                let which = pieces.binary_search_by_key(&&grid.index_of(&point), |piece| &piece.index).unwrap();
                let place = flatten(&[point[0] % chunk.0, point[1] % chunk.1], &grid.chunk) as usize * size;
                prop_assert_eq!(&chunks[which][place..place + size], value);
            }
            let pairs: Vec<_> = pieces.iter().zip(&chunks).map(|(piece, chunk)| (piece, &chunk[..])).collect();
            for together in [1, 5] {
                let mut target = vec![0; expected.len()];
                let loan = lend(&mut target);
                pairs.chunks(together).for_each(|some| loan.scatter_tiled(some).unwrap());
                drop(loan);
                prop_assert!(target == expected);
            }
        }

        #[test]
        fn the_nth_element_in_memory_is_the_nth_in_the_file(
            dims in prop::collection::vec((axis(), 1..7u64), 1..4),
            listed in any::<(bool, bool)>(),
            gaps in any::<[bool; 3]>(),
        ) {
            let (raw, chunk): (Vec<_>, Vec<_>) = dims.into_iter().unzip();
            let (axes, extent, in_file) = slab(&raw);
            let grid = Grid { chunk: chunk.into(), max: extent.clone() };
            // The same lengths in reverse order make a slab of another shape.
            let reversed = raw.iter().rev().zip(gaps).map(|(a, gap)| (a.0 * gap as u64, a.1 * gap as u64, a.2, a.3));
            let (memory_axes, shape, in_memory) = slab(&reversed.collect::<Vec<_>>());
            let selection = if listed.0 {
                let mut list = RunList::new(false);
                for run in in_file.chunk_by(|a, b| a + 1 == *b) {
                    list.push(&grid, &extent, run[0], run.len() as u64, usize::MAX);
                }
                Selection::Runs(list)
            } else {
                Selection::Slab(axes.into())
            };
            let layout = match listed.1 {
                true => MemoryLayout::runs(in_memory.chunk_by(|a, b| a + 1 == *b).map(|r| (r[0], r.len() as u64)).collect()),
                false => MemoryLayout::slab(&memory_axes, &shape),
            };
            let memory: Vec<u8> = (1..=shape.iter().product::<u64>() as u32).flat_map(u32::to_ne_bytes).collect();
            // SAFETY: `memory` outlives the loan and is only read.
            let loan = unsafe { Loan::new(grid.clone(), selection, layout, Copier::Bytes(4), memory.as_ptr()) };

            let mut found = Vec::new();
            for piece in loan.pieces() {
                let mut chunk = vec![0; grid.volume() as usize * 4];
                loan.gather(&piece, &mut chunk).unwrap();
                prop_assert!(!loan.is_verbatim(&piece) || loan.gather_verbatim(&piece, |raw| raw == chunk).unwrap());
                let before = found.len();
                for (at, value) in chunk.as_chunks().0.iter().enumerate().filter(|(_, value)| **value != [0; 4]) {
                    let inside = unflatten(at as u64, &grid.chunk);
                    let point: Dims = grid.origin(&piece.index).iter().zip(inside).map(|(a, b)| a + b).collect();
                    found.push((flatten(&point, &extent), u64::from(u32::from_ne_bytes(*value)) - 1));
                }
                prop_assert!(piece.elements > 0 && piece.elements == (found.len() - before) as u64);
            }
            found.sort();
            prop_assert_eq!(found, in_file.into_iter().zip(in_memory).collect::<Vec<_>>());
            prop_assert_eq!(loan.chunk_count(), loan.pieces().count() as u64);

            let (transfer, piece) = (Arc::clone(&loan), loan.pieces().next().unwrap());
            drop(loan);
            prop_assert!(transfer.gather(&piece, &mut vec![0; grid.volume() as usize * 4]).is_err());
        }
    }
}
