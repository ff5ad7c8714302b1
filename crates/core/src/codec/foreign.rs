//! Other people's filters, which the front end runs for us through their own functions.

use std::sync::Arc;

use super::Error;
use crate::memory::Buffer;

/// A filter function with its parameters. Either method gives [`Error::NeedsHdf5`] if it cannot run on this thread.
pub trait ForeignFunction: std::fmt::Debug + Send + Sync {
    /// Encodes `input`. `in_host` is whether this is the thread that is inside HDF5.
    fn encode(&self, input: &[u8], output: &mut Buffer, in_host: bool) -> Result<(), Error>;
    /// Decodes `input`, and returns the decoded length.
    fn decode(&self, input: &[u8], output: &mut [u8]) -> Result<usize, Error>;
}

/// The function of a filter that only HDF5 may run.
#[derive(Debug)]
struct Unborrowed;

impl ForeignFunction for Unborrowed {
    fn encode(&self, _: &[u8], _: &mut Buffer, _: bool) -> Result<(), Error> {
        Err(Error::NeedsHdf5)
    }

    fn decode(&self, _: &[u8], _: &mut [u8]) -> Result<usize, Error> {
        Err(Error::NeedsHdf5)
    }
}

/// Someone else's filter, and what we know of it.
#[derive(Clone, Debug)]
pub struct Foreign {
    pub id: u32,
    pub lossless: bool,
    /// Whether the filter is known to give the true length of a sound chunk.
    pub is_vetted: bool,
    pub function: Arc<dyn ForeignFunction>,
}

impl Foreign {
    /// A filter that only HDF5 may run.
    pub fn unborrowed(id: u32) -> Foreign {
        Foreign { id, lossless: false, is_vetted: false, function: Arc::new(Unborrowed) }
    }
}
