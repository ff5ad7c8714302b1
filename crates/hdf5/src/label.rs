//! The label: a text of ours on a creation list. The label is a property that HDF5 copies with the list, and never
//! stores.

use std::ffi::{CStr, c_int};
use std::ptr::null;

use super::abi::Status;
use super::{Creation, Failed};
use h5jet_loader::hdf5;

const NAME: &CStr = c"h5jet label";

impl Creation<'_> {
    pub fn has_filters(&self) -> bool {
        // SAFETY: it accepts any id.
        unsafe { (self.0.call.api().H5Pget_nfilters)(self.0.id) > 0 }
    }

    /// Gives the list a label, in place of any that it has.
    pub fn set_label(&self, text: &str) -> Result<(), Failed> {
        let (library, list, no) = (self.0.call.host.library, self.0.id, null::<()>());
        // SAFETY: HDF5 copies the bytes, and all six callbacks are optional.
        unsafe {
            if self.label().is_some() {
                hdf5!(library, H5Premove(list, NAME.as_ptr()) -> Status).or(Err(Failed))?;
            }
            let (name, len) = (NAME.as_ptr(), text.len());
            hdf5!(library, H5Pinsert2(list, name, len, text.as_ptr(), no, no, no, no, no, no) -> Status)
                .or(Err(Failed))?;
        }
        Ok(())
    }

    /// The list's label, or none if it has none.
    pub fn label(&self) -> Option<String> {
        let (library, list, mut len) = (self.0.call.host.library, self.0.id, 0usize);
        // SAFETY: the buffer has the property's size.
        unsafe {
            if hdf5!(library, H5Pexist(list, NAME.as_ptr()) -> c_int).ok()? == 0 {
                return None;
            }
            hdf5!(library, H5Pget_size(list, NAME.as_ptr(), &raw mut len) -> Status).ok()?;
            let mut text = vec![0u8; len];
            hdf5!(library, H5Pget(list, NAME.as_ptr(), text.as_mut_ptr()) -> Status).ok()?;
            String::from_utf8(text).ok()
        }
    }
}
