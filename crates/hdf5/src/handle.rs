//! HDF5's open objects, and its failures.

use super::Reason;
use super::abi::Object;

/// One of native's open objects. Each open gives another handle, and addresses are reused after a close.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Handle(pub(crate) usize);

impl Handle {
    /// A bound for ranges of handles.
    pub const LOWEST: Handle = Handle(0);

    /// # Safety
    /// `object` must be native's, and the handle must not be used in a [`Call`](crate::Call) once it is closed.
    pub unsafe fn new(object: Object) -> Handle {
        Handle(object as usize)
    }

    pub fn object(self) -> Object {
        self.0 as Object
    }
}

/// A query of HDF5 failed.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("an HDF5 query failed")]
pub struct Failed;

impl From<Failed> for Reason {
    fn from(Failed: Failed) -> Self {
        Self::QueryFailed
    }
}

/// Turns a negative number, which is how HDF5 signals failure, into an error.
pub(crate) fn ok<T: Default + PartialOrd>(result: T) -> Result<T, Failed> {
    if result < T::default() { Err(Failed) } else { Ok(result) }
}
