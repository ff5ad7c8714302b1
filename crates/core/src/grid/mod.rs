//! Moves selected elements between a program's memory and chunks, converting numbers on the way.
//!
//! HDF5 pairs the n-th selected element in the file with the n-th in memory. That n is an element's *ordinal*, and it
//! is all that the two sides share, so their shapes may differ freely.

mod copy;
mod layout;
mod loan;
mod nest;
mod number;
mod projection;
mod selection;
mod shape;
mod slab;
#[cfg(test)]
mod tests;
mod transfer;

pub use copy::Copier;
pub use layout::MemoryLayout;
pub use loan::{Destination, Lent, Loan, Slot, Source};
pub use nest::Nest;
pub use number::{Conversion, Kind, Number};
pub use projection::project;
pub use selection::{RunList, Selection};
use shape::ElementSpan;
pub use shape::{Dims, Grid, Piece, flatten, unflatten, volume};
pub use slab::{Axes, Axis};
pub use transfer::{LoanEnded, Mapping, Transfer};
