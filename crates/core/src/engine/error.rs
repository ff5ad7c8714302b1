//! Why the engine could not do a call, or store a chunk.

use h5jet_guest::Panic;

use crate::codec;
use crate::grid::LoanEnded;
use crate::memory::OutOfMemory;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// Nothing is known to be wrong, but the call should be left to HDF5.
    #[error("a stored chunk cannot be interpreted")]
    NeedsHdf5,
    /// Memory ran out. HDF5 may manage the call with less.
    #[error(transparent)]
    Memory(#[from] OutOfMemory),
    #[error("{0}")]
    Failed(String),
}

macro_rules! failures {
    ($($type:ty),*) => {$(
        impl From<$type> for Error {
            fn from(error: $type) -> Error {
                Error::Failed(error.to_string())
            }
        }
    )*};
}
failures!(Panic, LoanEnded);

impl From<codec::Error> for Error {
    fn from(error: codec::Error) -> Error {
        match error {
            codec::Error::NeedsHdf5 => Error::NeedsHdf5,
            codec::Error::Memory(error) => Error::Memory(error),
            error => Error::Failed(error.to_string()),
        }
    }
}
