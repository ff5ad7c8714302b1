//! Carries a collective write past a damaged chunk, so that the ranks can fail it together afterwards.
//!
//! Left to itself, HDF5 returns on the rank where a filter fails, and the others wait for it for good. Here a chunk
//! that cannot be decoded is replaced by a *blank* of zeros for HDF5 to update, and gets its old bytes back when HDF5
//! brings that blank to be encoded.
//!
//! Nothing can safely replace a chunk that cannot be encoded. If the chunk went without the filter, HDF5 would not
//! record that unless its size changed, and would otherwise skip the filter for good.

use std::ffi::c_void;
use std::ptr::NonNull;

use rustix::mm::{Advice, madvise};
use std::slice::from_raw_parts;

use super::Call;
use h5jet_core::codec::id;
use h5jet_core::memory::zeros;

/// The damaged chunks that one collective write has met.
pub struct Rescue {
    chunk_bytes: usize,
    /// For each blank: its address, the id of the filter that failed, and the bytes that the filter was given.
    blanks: Vec<(usize, u32, Vec<u8>)>,
    /// The message for the last chunk that could not be decoded.
    pub failure: Option<String>,
}

impl Call {
    /// Prepares to carry a collective write past damaged chunks, the largest of which may have `chunk_bytes`. Returns
    /// none if the program has its own callback for a filter's failures.
    pub fn rescue(&self, chunk_bytes: usize) -> Option<Rescue> {
        let is_ours = self.transfer_property(c"filter_cb") == Some(0);
        is_ours.then_some(Rescue { chunk_bytes, blanks: Vec::new(), failure: None })
    }
}

impl Rescue {
    /// Answers a filter call on a blank, and returns the filter's result. Returns none if `buffer` is not a blank.
    ///
    /// # Safety
    /// `len`, `size` and `buffer` must be a filter's arguments.
    pub(crate) unsafe fn pass(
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
        Some(unsafe { put_output(&self.blanks.swap_remove(position).2, len, size, buffer) }.unwrap_or(0))
    }

    /// Decodes with the `real` filter, and gives HDF5 a blank if that fails.
    ///
    /// # Safety
    /// As for [`Rescue::pass`].
    pub(crate) unsafe fn decode(
        &mut self,
        id: u32,
        (len, size, buffer): (usize, &mut usize, &mut *mut c_void),
        real: impl FnOnce(&mut usize, &mut *mut c_void) -> usize,
    ) -> usize {
        let Ok(mut stored) = zeros(len) else { return real(size, buffer) };
        // SAFETY: the caller's promise. A filter that fails may spoil its input.
        stored.copy_from_slice(unsafe { from_raw_parts(buffer.cast(), len) });
        if let decoded @ 1.. = real(size, buffer) {
            return decoded;
        }
        self.failure = Some(format!("filter returned failure during read: {}", id::name(id)));
        let Ok(blank) = zeros(self.chunk_bytes) else { return 0 };
        // SAFETY: HDF5 frees whatever a filter leaves, even after a failure.
        let Some(blank_len) = (unsafe { put_output(&blank, 0, size, buffer) }) else { return 0 };
        self.blanks.push((*buffer as usize, id, stored));
        blank_len
    }
}

/// Puts `output` in a filter's buffer, which is enlarged if need be, and returns the length. Returns none if
/// `output` is empty or memory is short.
///
/// # Safety
/// `buffer` must be from `malloc`, with at least `room` bytes.
pub(crate) unsafe fn put_output(
    output: &[u8],
    room: usize,
    size: &mut usize,
    buffer: &mut *mut c_void,
) -> Option<usize> {
    // SAFETY: the caller's promise.
    unsafe {
        if output.len() > room {
            // HDF5 counts on room for a whole chunk, even if this one turns out short.
            let larger = output.len().max(*size);
            *buffer = NonNull::new(libc::realloc(*buffer, larger))?.as_ptr();
            *size = larger;
            populate(buffer.byte_add(room), output.len() - room);
        }
        buffer.copy_from_nonoverlapping(output.as_ptr().cast(), output.len());
    }
    if output.is_empty() { None } else { Some(output.len()) }
}

/// Has the system map a range's pages at once, which takes half as long as a fault for each. A failure does no harm.
///
/// # Safety
/// The range must be writable.
unsafe fn populate(start: *mut c_void, len: usize) {
    const WORTHWHILE: usize = 128 << 10;
    if len >= WORTHWHILE {
        let skipped = start.align_offset(rustix::param::page_size());
        // SAFETY: the caller's promise. No byte changes.
        let _ = unsafe { madvise(start.byte_add(skipped), len - skipped, Advice::LinuxPopulateWrite) };
    }
}
