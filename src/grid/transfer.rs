//! One call's view of the program's buffer, shared with the workers.

#![allow(unsafe_code)]

use std::ops::Deref;
use std::sync::Arc;

use parking_lot::{RwLock, RwLockReadGuard};

use super::{Copier, Grid, Layout, Piece, Selection};
use crate::trace::{Activity, span};

/// The call has returned, and the program's buffer with it.
#[derive(Debug, thiserror::Error)]
#[error("internal error, please report it: a buffer was used after its call")]
pub struct Returned;

/// Many threads may use a transfer at once, each on a different piece. Distinct pieces have distinct ordinals, and so
/// distinct elements in memory: that is why their writes never overlap.
pub struct Transfer {
    grid: Grid,
    selection: Selection,
    layout: Layout,
    copier: Copier,
    /// The buffer's address, until the loan ends.
    buffer: RwLock<Option<usize>>,
}

/// Owns a [`Transfer`] for the length of the call. Once it is dropped, nothing touches the buffer.
pub struct Loan(Arc<Transfer>);

impl Loan {
    /// # Safety
    /// Until the loan is dropped, the elements of `buffer` that `layout` names must stay valid, and nothing else may
    /// write them. For the `scatter` methods they must be writable, unread by others, and each named only once.
    pub unsafe fn new(grid: Grid, selection: Selection, layout: Layout, copier: Copier, buffer: *const u8) -> Loan {
        assert_eq!(selection.elements(), layout.elements());
        let buffer = RwLock::new(Some(buffer as usize));
        Loan(Arc::new(Transfer { grid, selection, layout, copier, buffer }))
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
        self.selection.chunk_count(&self.grid)
    }

    /// Copies a piece from the program into `chunk`.
    pub fn gather(&self, piece: &Piece, chunk: &mut [u8]) -> Result<(), Returned> {
        let (_span, (outer, inner)) = (span(Activity::Gather), self.copier.sizes());
        assert_eq!(chunk.len() as u64, self.grid.volume() * inner as u64);
        let chunk = chunk.as_mut_ptr();
        // SAFETY: spans lie within the chunk, and stretches within the loan.
        self.runs(piece, outer, |memory, at, len| unsafe {
            self.copier.run((memory.0, memory.1), (chunk.add(at.0 * inner), at.1), len)
        })
    }

    /// Copies a piece from `chunk` to the program.
    pub fn scatter(&self, piece: &Piece, chunk: &[u8]) -> Result<(), Returned> {
        let (_span, (inner, outer)) = (span(Activity::Scatter), self.copier.sizes());
        assert_eq!(chunk.len() as u64, self.grid.volume() * inner as u64);
        // SAFETY: as in `gather`.
        self.runs(piece, outer, |memory, at, len| unsafe {
            self.copier.run((chunk.as_ptr().add(at.0 * inner), at.1), memory, len)
        })
    }

    /// Gives the program one `element` for all of a piece.
    pub fn scatter_fill(&self, piece: &Piece, element: &[u8]) -> Result<(), Returned> {
        let (inner, outer) = self.copier.sizes();
        assert_eq!(element.len(), inner);
        // Long copies from a block of the value are much faster than one for each element.
        let block = element.repeat((4096 / inner).clamp(1, piece.elements as usize));
        let per_block = block.len() / inner;
        self.runs(piece, outer, |(memory, step), _, len| {
            for done in (0..len).step_by(per_block) {
                // SAFETY: the block holds `per_block` elements, and the stretch lies within the loan.
                unsafe {
                    let to = (memory.add(done * step * outer), step);
                    self.copier.run((block.as_ptr(), 1), to, per_block.min(len - done));
                }
            }
        })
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
        size: usize,
        mut visit: impl FnMut((*mut u8, usize), (usize, usize), usize),
    ) -> Result<(), Returned> {
        let (_held, buffer) = self.hold()?;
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
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::grid::{Axis, Dims, Listed, flatten, unflatten};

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
                let mut list = Listed::new(false);
                for run in in_file.chunk_by(|a, b| a + 1 == *b) {
                    list.push(&grid, &extent, run[0], run.len() as u64, usize::MAX);
                }
                Selection::Listed(list)
            } else {
                Selection::Slab(axes)
            };
            let layout = match listed.1 {
                true => Layout::runs(in_memory.chunk_by(|a, b| a + 1 == *b).map(|r| (r[0], r.len() as u64)).collect()),
                false => Layout::slab(&memory_axes, &shape),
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
