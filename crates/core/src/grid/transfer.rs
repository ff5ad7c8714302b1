//! How one call's elements lie in the program's buffer and in chunks, and the raw copies between them.

#![allow(unsafe_code)]

use parking_lot::{RwLock, RwLockReadGuard};

use super::nest::{Nest, Spacing};
use super::{Copier, Grid, MemoryLayout, Piece, Selection};
use crate::Direction;
use crate::meter::Tracer;

/// The bytes in a line of the processor's cache.
const LINE: usize = 64;
/// How many rows of memory a tile has. A tile's cache lines must fit the first-level cache.
const TILE_ROWS: usize = 256;

/// The call has returned, and the program's buffer with it.
#[derive(Debug, thiserror::Error)]
#[error("internal error, please report it: a buffer was used after its call")]
pub struct LoanEnded;

/// Which elements a call moves, where they lie in memory, and what happens to each on its way.
pub struct Mapping {
    pub grid: Grid,
    pub selection: Selection,
    pub layout: MemoryLayout,
    pub copier: Copier,
}

/// A [`Mapping`] and its buffer, shared with the workers. Only the types in `loan.rs` can copy through it.
pub struct Transfer {
    grid: Grid,
    selection: Selection,
    layout: MemoryLayout,
    copier: Copier,
    /// The slab's spacing in memory, if pieces can be copied by nested loops.
    spacing: Option<Spacing>,
    chunks: u64,
    /// The buffer's address, until the loan ends.
    buffer: RwLock<Option<usize>>,
    pub(super) tracer: Tracer,
}

impl Transfer {
    pub(super) fn new(
        Mapping { grid, selection, layout, copier }: Mapping,
        buffer: *mut u8,
        tracer: Tracer,
    ) -> Transfer {
        assert_eq!(selection.elements(), layout.elements());
        let buffer = RwLock::new(Some(buffer as usize));
        let spacing = if let Selection::Slab(axes) = &selection { Spacing::of(axes, &layout) } else { None };
        let chunks = selection.chunk_count(&grid);
        Transfer { grid, selection, layout, copier, spacing, chunks, buffer, tracer }
    }

    /// Waits for the copies under way, and makes all later ones fail.
    pub(super) fn end(&self) {
        *self.buffer.write() = None;
    }

    /// Whether elements change their type on the way.
    pub fn converts(&self) -> bool {
        matches!(self.copier, Copier::Convert(_))
    }

    pub(super) fn has(&self, piece: &Piece) -> bool {
        self.selection.has(&self.grid, piece)
    }

    pub fn pieces(&self) -> impl Iterator<Item = Piece> {
        self.selection.pieces(&self.grid)
    }

    pub fn elements(&self) -> u64 {
        self.selection.elements()
    }

    pub fn chunk_count(&self) -> u64 {
        self.chunks
    }

    /// How many pieces in a row are best copied together: more than one if they are so narrow that they share the lines
    /// of the program's buffer, which would otherwise be fetched again for each.
    pub fn tile_width(&self, direction: Direction) -> usize {
        if self.chunks <= 1 || self.elements() <= 2 * TILE_ROWS as u64 {
            return 1;
        }
        let Some(piece) = self.pieces().next() else { return 1 };
        let Some(nest) = self.nest(&piece) else { return 1 };
        let is_tall = piece.elements as usize > TILE_ROWS * nest.width();
        if is_tall { (LINE / (nest.width() * self.copier.sizes_going(direction).0)).max(1) } else { 1 }
    }

    /// Copies pieces between the program's buffer and their chunks, a tile at a time.
    ///
    /// # Safety
    /// The pieces must be this transfer's, and the chunks readable. This thread alone must be using the destination.
    pub(super) unsafe fn copy(&self, direction: Direction, chunks: &[(&Piece, *mut [u8])]) -> Result<(), LoanEnded> {
        let (_held, buffer) = self.hold()?;
        let (outer, inner) = self.copier.sizes_going(direction);
        assert!(chunks.iter().all(|(_, chunk)| chunk.len() as u64 == self.grid.volume() * inner as u64));
        // SAFETY: pieces lie within their chunks, and within the loan.
        unsafe {
            if let [(piece, chunk)] = chunks
                && let Some(nest) = self.nest(piece)
            {
                nest.copy(&self.copier, direction, buffer, chunk.cast());
            } else if let Some(nests) = chunks.iter().map(|(piece, _)| self.nest(piece)).collect::<Option<Vec<_>>>() {
                let rows = nests.iter().zip(chunks).map(|(nest, (piece, _))| piece.elements as usize / nest.width());
                let tiles = rows.max().unwrap_or(0).div_ceil(TILE_ROWS);
                for tile in 0..tiles {
                    for (nest, (_, chunk)) in nests.iter().zip(chunks) {
                        nest.part(tile, tiles).copy(&self.copier, direction, buffer, chunk.cast());
                    }
                }
            } else {
                for (piece, chunk) in chunks {
                    self.runs(piece, buffer, outer, |memory, (at, step), len| {
                        let place = chunk.cast::<u8>().add(at * inner);
                        match direction {
                            Direction::Write => self.copier.run((memory.0, memory.1), (place, step), len),
                            Direction::Read => self.copier.run((place, step), memory, len),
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
    ///
    /// # Safety
    /// As for [`Transfer::copy`].
    pub(super) unsafe fn scatter_fill(&self, piece: &Piece, element: &[u8]) -> Result<(), LoanEnded> {
        let (inner, outer) = self.copier.sizes();
        assert_eq!(element.len(), inner);
        let (_held, buffer) = self.hold()?;
        let element = element.as_ptr();
        // SAFETY: the one element is only read, and the piece lies within the loan.
        unsafe {
            match self.nest(piece) {
                Some(nest) => nest.of_one_value().copy(&self.copier, Direction::Read, buffer, element.cast_mut()),
                None => self.runs(piece, buffer, outer, |memory, _, len| self.copier.run((element, 0), memory, len)),
            }
        }
        Ok(())
    }

    /// Whether the program's buffer holds this chunk whole, byte for byte.
    pub fn is_verbatim(&self, piece: &Piece) -> bool {
        self.has(piece) && self.verbatim(piece).is_some()
    }

    /// The offset and length in the buffer of one of this transfer's pieces, if the piece is a whole chunk byte for
    /// byte.
    pub(super) fn verbatim(&self, piece: &Piece) -> Option<(usize, usize)> {
        let Copier::Bytes(size) = self.copier else { return None };
        let stretch = self.layout.locate(self.selection.consecutive(&self.grid, piece)?);
        (stretch.step == 1 && stretch.len >= piece.elements)
            .then(|| (stretch.offset as usize * size, piece.elements as usize * size))
    }

    /// The buffer, which stays lent for as long as the guard lives.
    pub(super) fn hold(&self) -> Result<(RwLockReadGuard<'_, Option<usize>>, *mut u8), LoanEnded> {
        let held = self.buffer.read();
        let buffer = held.ok_or(LoanEnded)?;
        Ok((held, buffer as *mut u8))
    }

    /// Visits each run that is evenly spaced on both sides: its pointer and step in memory, its position and step in
    /// the chunk, and its length. Elements in memory are `size` bytes.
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
