//! The public calls of any HDF5 from 1.10 on, for a file that is only read.

#![allow(unsafe_code)]

mod attribute;
mod dataset;
mod file;

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::marker::PhantomData;

use h5jet_loader::Library;
use h5jet_loader::abi::{self, ErrorRecord, Hid, Status};

pub use dataset::OpenDataset;
pub use file::{File, Object};

/// Calls a function as [`h5jet_loader::hdf5`] does, and gives a failure the cause that HDF5 has recorded.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr),*) -> $result:ty) => {
        h5jet_loader::hdf5!($library, $name($($argument),*) -> $result)
            .map_err(|failure| $crate::advise::reader::hdf5::cause($library).unwrap_or(failure.into()))
    };
}
use call;

/// An open id, which is closed when it is dropped.
pub struct Id {
    library: &'static Library,
    raw: Hid,
    /// HDF5 may not be thread-safe.
    _one_thread: PhantomData<*const ()>,
}

impl Id {
    fn new(library: &'static Library, raw: Hid) -> Id {
        Id { library, raw, _one_thread: PhantomData }
    }

    /// Takes on another id of the same HDF5.
    fn own(&self, raw: Hid) -> Id {
        Id::new(self.library, raw)
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // SAFETY: the id is ours, and is not used again.
        let _ = unsafe { h5jet_loader::hdf5!(self.library, H5Idec_ref(self.raw) -> c_int) };
    }
}

/// The innermost cause of the last failure.
fn cause(library: &Library) -> Option<String> {
    unsafe extern "C" fn visit(_: c_uint, record: *const ErrorRecord, cause: *mut Option<String>) -> Status {
        // SAFETY: HDF5 passes a record whose description is null or ends in NUL, and our own pointer.
        unsafe {
            if (*cause).is_none() && !(*record).description.is_null() {
                *cause = Some(CStr::from_ptr((*record).description).to_string_lossy().trim().into());
            }
        }
        0
    }
    let mut cause = None::<String>;
    let (stack, direction, visit) = (abi::DEFAULT_STACK, abi::WALK_FROM_INNERMOST, visit as *const c_void);
    // SAFETY: the signature has never changed, and `visit` uses its pointer only during the call.
    unsafe { h5jet_loader::hdf5!(library, H5Ewalk2(stack, direction, visit, &raw mut cause) -> Status) }.ok()?;
    cause
}
