//! Carries a collective write through a filter's failure, so that the ranks can fail it together afterwards.
//!
//! Left to itself, HDF5 returns on the rank where a filter fails, and the others wait for it for good. Here a chunk that
//! cannot be encoded is stored without that filter, as its mask then says. One that cannot be decoded is given a blank to
//! be updated, and gets its old bytes back when HDF5 brings that blank to be encoded.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::slice::from_raw_parts;

use super::substitutes::hand_back;
use super::{Call, abi};
use crate::codec::id;
use crate::hdf5;

thread_local! {
    /// A mandatory filter has just failed to encode.
    static EXCUSED: Cell<bool> = const { Cell::new(false) };
}

pub struct Rescue {
    chunk_bytes: usize,
    /// The address of each blank, and the filter that failed with what it was given.
    blanks: Vec<(usize, u32, Vec<u8>)>,
    pub failure: Option<String>,
}

type Callback = extern "C" fn(c_int, *mut c_void, usize, *mut c_void) -> c_int;

extern "C" fn excuse(_: c_int, _: *mut c_void, _: usize, _: *mut c_void) -> c_int {
    if EXCUSED.take() { abi::CALLBACK_CONTINUES } else { abi::CALLBACK_FAILS }
}

impl Call {
    /// For a call whose largest chunk has `chunk_bytes`. None if the program has a callback for such failures.
    pub fn begin_rescue(&self, chunk_bytes: usize) -> Option<Rescue> {
        let is_set = self.transfer_property(c"filter_cb") == Some(0) && self.set_callback(Some(excuse));
        is_set.then_some(Rescue { chunk_bytes, blanks: Vec::new(), failure: None })
    }

    /// Leaves the program's transfer list as it was.
    pub fn end_rescue(&self, rescue: Rescue) -> Option<String> {
        self.set_callback(None);
        rescue.failure
    }

    fn set_callback(&self, callback: Option<Callback>) -> bool {
        // Sets the program's errors aside.
        self.api();
        let data = std::ptr::null_mut::<c_void>();
        // SAFETY: these are its arguments, and our library is never unloaded.
        unsafe { hdf5!(self.host.library, H5Pset_filter_callback(self.list, callback, data) -> c_int) }.is_ok()
    }
}

impl Rescue {
    /// The result of a filter on a blank; none if `buffer` is not one.
    ///
    /// # Safety
    /// The last three must be a filter's arguments.
    pub(super) unsafe fn pass(
        &mut self,
        (id, decodes): (u32, bool),
        len: usize,
        size: &mut usize,
        buffer: &mut *mut c_void,
    ) -> Option<usize> {
        let position = self.blanks.iter().position(|(address, ..)| *address == *buffer as usize)?;
        if decodes || self.blanks[position].1 != id {
            return Some(len);
        }
        // SAFETY: the caller's promise.
        Some(unsafe { hand_back(&self.blanks.swap_remove(position).2, len, size, buffer) }.unwrap_or(0))
    }

    /// Runs the `real` filter, and stands in if that fails.
    ///
    /// # Safety
    /// As for [`Rescue::pass`].
    pub(super) unsafe fn guard(
        &mut self,
        (id, flags): (u32, u32),
        (len, size, buffer): (usize, &mut usize, &mut *mut c_void),
        real: impl FnOnce(&mut usize, &mut *mut c_void) -> usize,
    ) -> usize {
        // SAFETY: the caller's promise. A filter that fails may have spoilt them.
        let stored = (flags & abi::FILTER_REVERSE != 0).then(|| unsafe { from_raw_parts(buffer.cast(), len) }.to_vec());
        match (real(size, buffer), stored) {
            (0, Some(stored)) => {
                self.failure = Some(format!("filter returned failure during read: {}", id::name(id)));
                // SAFETY: HDF5 frees whatever a filter leaves, even after a failure.
                let blank = unsafe { hand_back(&vec![0; self.chunk_bytes], 0, size, buffer) };
                blank.inspect(|_| self.blanks.push((*buffer as usize, id, stored))).unwrap_or(0)
            }
            (0, None) if flags & abi::FILTER_OPTIONAL == 0 => {
                self.failure = Some(format!("filter returned failure: {}", id::name(id)));
                EXCUSED.set(true);
                0
            }
            (len, _) => len,
        }
    }
}
