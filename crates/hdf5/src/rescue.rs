//! Carries a collective write past a damaged chunk, so that the ranks can fail it together afterwards.
//!
//! Left to itself, HDF5 returns on the rank where a filter fails, and the others wait for it for good. Here a chunk that
//! cannot be decoded is given a blank to be updated, and gets its old bytes back when HDF5 brings that blank to be encoded.
//!
//! Nothing safe can stand in for a chunk that cannot be encoded. If it went without the filter, HDF5 would not record that
//! unless its size changed, and would otherwise skip the filter for good.

use std::ffi::c_void;
use std::slice::from_raw_parts;

use super::Call;
use h5jet_core::codec::id;
use h5jet_core::memory::zeros;
use std::ptr::NonNull;

pub struct Rescue {
    chunk_bytes: usize,
    /// The address of each blank, and the filter that failed with what it was given.
    blanks: Vec<(usize, u32, Vec<u8>)>,
    pub failure: Option<String>,
}

impl Call {
    /// For a call whose largest chunk has `chunk_bytes`. None if the program has a callback for such failures.
    pub fn rescue(&self, chunk_bytes: usize) -> Option<Rescue> {
        let is_ours = self.transfer_property(c"filter_cb") == Some(0);
        is_ours.then_some(Rescue { chunk_bytes, blanks: Vec::new(), failure: None })
    }
}

impl Rescue {
    /// The result of a filter on a blank; none if `buffer` is not one.
    ///
    /// # Safety
    /// The last three must be a filter's arguments.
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
        Some(unsafe { hand_back(&self.blanks.swap_remove(position).2, len, size, buffer) }.unwrap_or(0))
    }

    /// Decodes with the `real` filter, and stands in if that fails.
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
        // SAFETY: HDF5 frees whatever a filter leaves, even after a failure.
        let blank = zeros(self.chunk_bytes).ok().and_then(|blank| unsafe { hand_back(&blank, 0, size, buffer) });
        blank.inspect(|_| self.blanks.push((*buffer as usize, id, stored))).unwrap_or(0)
    }
}

/// Puts `output` in a filter's buffer, which is replaced if it is too small, and returns the length.
///
/// # Safety
/// `buffer` must be from `malloc`, with at least `room` bytes.
pub(crate) unsafe fn hand_back(
    output: &[u8],
    room: usize,
    size: &mut usize,
    buffer: &mut *mut c_void,
) -> Option<usize> {
    // SAFETY: the caller's promise.
    unsafe {
        if output.len() > room {
            // HDF5 counts on room for a whole chunk, even if this one turns out short.
            let room = output.len().max(*size);
            let larger = NonNull::new(libc::malloc(room))?;
            libc::free(std::mem::replace(buffer, larger.as_ptr()));
            *size = room;
        }
        buffer.copy_from_nonoverlapping(output.as_ptr().cast(), output.len());
    }
    Some(output.len()).filter(|len| *len > 0)
}
