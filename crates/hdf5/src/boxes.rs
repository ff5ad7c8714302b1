//! A quick way to read the selection that most calls have: one whole box, and nothing else.
//!
//! Each public call takes HDF5's lock and sets up a context, and needs the error printer switched off around it. Asking
//! about two dataspaces in that way takes longer than all of a small read on stock HDF5. The functions behind those
//! calls do none of that, and cannot fail as they are used here.

use std::mem::MaybeUninit;

use super::Call;
use super::abi::{self, Hid, MAX_RANK};
use super::api::SelectionFunctions;
use h5jet_core::grid::{flatten, volume};

/// Room for a dataspace's extent, and for two corners.
type BoxStorage = [MaybeUninit<[u64; MAX_RANK]>; 3];
const ROOM: BoxStorage = [MaybeUninit::uninit(); 3];

/// A dataspace that has a box selected.
pub struct SelectedBox<'a> {
    pub extent: &'a [u64],
    pub first: &'a [u64],
    pub last: &'a [u64],
    elements: u64,
    /// Whether the selection is of the kind "all", which follows the extent.
    pub is_all: bool,
}

impl Call {
    /// Lends `work` a dataspace's box. Returns none for any other selection, and for an id that is no dataspace.
    #[inline]
    pub(crate) fn selected_box<T>(&self, space: Hid, work: impl FnOnce(SelectedBox) -> Option<T>) -> Option<T> {
        let mut room = ROOM;
        // SAFETY: a call is inside HDF5.
        work(unsafe { self.host.api.selections.as_ref()?.selected(space, &mut room) }?)
    }

    /// The number of elements that a call moves. Returns none if neither of the call's ids is a dataspace.
    #[inline]
    pub(crate) fn count_selected(&self, file: Hid, memory: Hid) -> Option<u64> {
        let space = if file == abi::SPACE_ALL { memory } else { file };
        if self.host.native.is_none() {
            return self.count_by_id(space);
        }
        let functions = self.host.api.selections.as_ref()?;
        // SAFETY: a call is inside HDF5, and the first function accepts any id.
        unsafe {
            let space = (functions.H5I_object_verify)(space, abi::ID_DATASPACE);
            if space.is_null() { None } else { Some((functions.H5S_get_select_npoints)(space)) }
        }
    }

    /// Lends `work` the corners of the box that is selected in the file, and the box's offset in memory. Returns none
    /// unless the box is within `extent` and its elements are adjacent in memory.
    #[inline]
    pub(crate) fn with_box<T>(
        &self,
        memory: Hid,
        file: Hid,
        extent: &[u64],
        work: impl FnOnce([&[u64]; 2], u64) -> Option<T>,
    ) -> Option<T> {
        self.selected_box(file, |in_file| {
            let is_within =
                in_file.last.len() == extent.len() && in_file.last.iter().zip(extent).all(|(x, len)| x < len);
            if !is_within || in_file.is_all && in_file.extent != extent {
                return None;
            }
            let start_of = |SelectedBox { extent, first, last, elements, .. }: SelectedBox| {
                // Positions in the extent must fit in a number.
                volume(extent)?;
                let start = flatten(first, extent);
                (elements == in_file.elements && flatten(last, extent) - start + 1 == elements).then_some(start)
            };
            let start = if memory == abi::SPACE_BLOCK { 0 } else { self.selected_box(memory, start_of)? };
            work([in_file.first, in_file.last], start)
        })
    }
}

impl SelectionFunctions {
    /// The box that the dataspace `id` has selected, with its numbers kept in `room`.
    ///
    /// # Safety
    /// This thread must be inside HDF5.
    #[inline]
    unsafe fn selected<'a>(&self, id: Hid, room: &'a mut BoxStorage) -> Option<SelectedBox<'a>> {
        let [extent, first, last] = room.each_mut().map(|array| array.as_mut_ptr().cast::<u64>());
        // SAFETY: the caller's promise. No dataspace has more dimensions, and HDF5 fills in one number for each.
        unsafe {
            let space = (self.H5I_object_verify)(id, abi::ID_DATASPACE);
            if space.is_null() {
                return None;
            }
            let kind = (self.H5S_get_select_type)(space);
            let elements = (self.H5S_get_select_npoints)(space);
            // The order of several points matters.
            if elements == 0 || kind == abi::SELECT_POINTS && elements > 1 || (self.H5S_select_valid)(space) <= 0 {
                return None;
            }
            let rank = usize::try_from((self.H5S_get_simple_extent_dims)(space, extent, std::ptr::null_mut())).ok()?;
            if rank == 0 && kind != abi::SELECT_ALL || (self.H5S_get_select_bounds)(space, first, last) < 0 {
                return None;
            }
            let [extent, first, last] = [extent, first, last].map(|array| std::slice::from_raw_parts(array, rank));
            let mut lengths = first.iter().zip(last).map(|(first, last)| last.checked_sub(*first)?.checked_add(1));
            let volume = lengths.try_fold(1u64, |volume, len| volume.checked_mul(len?))?;
            (volume == elements).then_some(SelectedBox {
                extent,
                first,
                last,
                elements,
                is_all: kind == abi::SELECT_ALL,
            })
        }
    }
}
