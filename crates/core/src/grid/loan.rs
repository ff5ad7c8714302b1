//! The program's buffer, lent for the length of one call. Making a loan is unsafe, and using one is safe.
//!
//! A write lends a [`Source`], which any number of threads may read. A read lends a [`Destination`], which is cut into
//! one [`Slot`] for each chunk. Distinct pieces have distinct elements in memory, so slots never overlap.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ops::Deref;
use std::sync::Arc;

use smallvec::SmallVec;

use super::shape::Piece;
use super::transfer::{LoanEnded, Mapping, Transfer};
use crate::Direction;
use crate::meter::{Activity, Tracer};

type Places<'a> = SmallVec<[(&'a Piece, *mut [u8]); 1]>;

/// The lender's side of a loan. Once the loan is dropped, nothing touches the buffer, whoever still has a view of it.
pub struct Loan(Arc<Transfer>);

/// The borrower's side of a loan.
pub enum Lent {
    Source(Source),
    Destination(Destination),
}

/// The buffer of a write.
#[derive(Clone)]
pub struct Source(Arc<Transfer>);

/// The buffer of a read.
pub struct Destination {
    transfer: Arc<Transfer>,
    is_cut: Cell<bool>,
}

/// The sole right to write one chunk's piece of a [`Destination`].
pub struct Slot {
    transfer: Arc<Transfer>,
    piece: Piece,
}

impl Loan {
    /// Lends the program's `buffer`, and returns both sides of the loan.
    ///
    /// # Safety
    /// The mapping's selection must have been made with the mapping's own grid.
    ///
    /// Until the loan is dropped, the elements of `buffer` that the mapping names must stay valid, and nothing else may
    /// write them. For a read they must also be writable, unread by others, and each named only once.
    pub unsafe fn new(mapping: Mapping, direction: Direction, buffer: *mut u8, tracer: Tracer) -> (Loan, Lent) {
        let transfer = Arc::new(Transfer::new(mapping, buffer, tracer));
        let lent = match direction {
            Direction::Write => Lent::Source(Source(transfer.clone())),
            Direction::Read => Lent::Destination(Destination { transfer: transfer.clone(), is_cut: false.into() }),
        };
        (Loan(transfer), lent)
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.0.end();
    }
}

impl Source {
    /// Copies a piece from the program into `chunk`.
    pub fn gather(&self, piece: &Piece, chunk: &mut [u8]) -> Result<(), LoanEnded> {
        self.gather_tiled(&mut [(piece, chunk)])
    }

    /// Copies several pieces from the program into their chunks, a tile at a time.
    pub fn gather_tiled(&self, chunks: &mut [(&Piece, &mut [u8])]) -> Result<(), LoanEnded> {
        let _span = self.tracer.span(Activity::Gather);
        assert!(chunks.iter().all(|(piece, _)| self.has(piece)), "a piece of another transfer");
        let places: Places = chunks.iter_mut().map(|(piece, chunk)| (*piece, std::ptr::from_mut(*chunk))).collect();
        // SAFETY: the pieces have been checked, and the chunks are borrowed mutably.
        unsafe { self.copy(Direction::Write, &places) }
    }

    /// Lends `read` the program's copy of a [verbatim](Transfer::is_verbatim) chunk.
    pub fn gather_verbatim<T>(&self, piece: &Piece, read: impl FnOnce(&[u8]) -> T) -> Result<T, LoanEnded> {
        assert!(self.has(piece), "a piece of another transfer");
        let (_held, buffer) = self.hold()?;
        let (offset, len) = self.verbatim(piece).expect("a verbatim chunk");
        let _span = self.tracer.span(Activity::Gather);
        // SAFETY: the bytes lie within the loan, which cannot end while we hold it. Nothing writes a source.
        Ok(read(unsafe { std::slice::from_raw_parts(buffer.add(offset), len) }))
    }
}

impl Destination {
    /// Cuts the buffer into its slots, in row-major order of chunks. Only the first call gives any.
    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        let pieces = if self.is_cut.replace(true) { None } else { Some(self.pieces()) };
        pieces.into_iter().flatten().map(|piece| Slot { transfer: self.transfer.clone(), piece })
    }
}

impl Slot {
    /// Copies the slot's piece from `chunk` to the program.
    pub fn scatter(&mut self, chunk: &[u8]) -> Result<(), LoanEnded> {
        Slot::scatter_tiled([(self, chunk)].into_iter())
    }

    /// Fills several slots of one destination from their chunks, a tile at a time.
    pub fn scatter_tiled<'a>(chunks: impl Iterator<Item = (&'a mut Slot, &'a [u8])>) -> Result<(), LoanEnded> {
        let (mut transfer, mut places) = (None, Places::new());
        for (slot, chunk) in chunks {
            assert!(Arc::ptr_eq(*transfer.get_or_insert(&slot.transfer), &slot.transfer), "slots of two destinations");
            places.push((&slot.piece, std::ptr::from_ref(chunk).cast_mut()));
        }
        let Some(transfer) = transfer else { return Ok(()) };
        let _span = transfer.tracer.span(Activity::Scatter);
        // SAFETY: the chunks are only read, and the slots are borrowed mutably.
        unsafe { transfer.copy(Direction::Read, &places) }
    }

    /// Gives the program one `element` for all of the slot.
    pub fn scatter_fill(&mut self, element: &[u8]) -> Result<(), LoanEnded> {
        // SAFETY: the slot is borrowed mutably.
        unsafe { self.transfer.scatter_fill(&self.piece, element) }
    }

    /// Whether the slot is a whole chunk, byte for byte.
    pub fn is_verbatim(&self) -> bool {
        self.transfer.verbatim(&self.piece).is_some()
    }

    /// Lends `write` a verbatim slot.
    pub fn scatter_verbatim<T>(&mut self, write: impl FnOnce(&mut [u8]) -> T) -> Result<T, LoanEnded> {
        let (_held, buffer) = self.transfer.hold()?;
        let (offset, len) = self.transfer.verbatim(&self.piece).expect("a verbatim chunk");
        // SAFETY: the bytes lie within the loan, which cannot end while we hold it. No other slot has them, and this
        // one is borrowed mutably.
        Ok(write(unsafe { std::slice::from_raw_parts_mut(buffer.add(offset), len) }))
    }

    pub fn into_piece(self) -> Piece {
        self.piece
    }
}

impl Deref for Lent {
    type Target = Transfer;

    fn deref(&self) -> &Transfer {
        match self {
            Lent::Source(source) => source,
            Lent::Destination(destination) => destination,
        }
    }
}

impl Deref for Source {
    type Target = Transfer;

    fn deref(&self) -> &Transfer {
        &self.0
    }
}

impl Deref for Destination {
    type Target = Transfer;

    fn deref(&self) -> &Transfer {
        &self.transfer
    }
}

impl Deref for Slot {
    type Target = Piece;

    fn deref(&self) -> &Piece {
        &self.piece
    }
}
