//! Cuts a read of a virtual dataset into slices that HDF5 can copy by rows.
//!
//! If a source fills `[:, k]` of the virtual dataset, its selection in memory has an axis of length one where its own has
//! none. HDF5 takes those for different shapes, and pairs the elements one by one, which takes several times as long as
//! decoding them. So each `k` is read by a call of its own, in which memory is described without that axis.

use std::ffi::c_int;
use std::ptr::null;

use h5jet_core::grid::{Dims, flatten, unflatten, volume};

use super::abi::{self, Hid};
use super::{Call, Failed, Request, ok};

/// A box of a dataset, which fills a buffer and is read one index of some axes at a time.
pub struct Slices {
    pub extent: Dims,
    pub first: Dims,
    pub lengths: Dims,
    /// The axes that are cut, in order. The last axis is not among them.
    pub axes: Vec<usize>,
}

/// The ids of a slice's dataspaces, in memory and in the file. They must be given to [`Call::close_spaces`].
pub struct SliceSpaces(pub [Hid; 2]);

impl Slices {
    fn cut_lengths(&self) -> Dims {
        self.axes.iter().map(|axis| self.lengths[*axis]).collect()
    }

    pub fn count(&self) -> u64 {
        self.cut_lengths().iter().product()
    }

    /// The number of the slice that has an element with the given `index` along each axis that is cut.
    pub fn number(&self, index: impl Fn(usize) -> u64) -> u64 {
        let within: Dims = self.axes.iter().map(|axis| index(*axis).saturating_sub(self.first[*axis])).collect();
        flatten(&within, &self.cut_lengths())
    }

    /// The extent, start and lengths of a slice in memory and in the file. In memory each axis that is cut has been
    /// merged with the next.
    fn boxes(&self, number: u64) -> [[Dims; 3]; 2] {
        let (mut start, mut lengths) = (Dims::from_elem(0, self.lengths.len()), self.lengths.clone());
        for (axis, index) in self.axes.iter().zip(unflatten(number, &self.cut_lengths())) {
            (start[*axis], lengths[*axis]) = (index, 1);
        }
        let in_file =
            [self.extent.clone(), self.first.iter().zip(&start).map(|(a, b)| a + b).collect(), lengths.clone()];
        let mut extent = self.lengths.clone();
        for &axis in self.axes.iter().rev() {
            let index = start.remove(axis);
            start[axis] += index * extent[axis + 1];
            extent[axis + 1] *= extent[axis];
            extent.remove(axis);
            lengths.remove(axis);
        }
        [[extent, start, lengths], in_file]
    }
}

impl Call {
    /// Whether a read of a box with these `lengths` may be cut into slices. Its elements must fill the buffer in order,
    /// and nobody may be able to tell: neither a callback, nor a thread that writes between two slices.
    pub fn may_slice(&self, request: &Request, lengths: &[u64]) -> bool {
        let (Some(internals), Some(header)) = (&self.host.api.internals, self.header(request.dataset)) else {
            return false;
        };
        let space = if request.memory_space == abi::SPACE_ALL { request.file_space } else { request.memory_space };
        // SAFETY: the file is open, and the others accept any id.
        unsafe {
            let is_ordered = |space| {
                let api = self.api();
                space == abi::SPACE_ALL
                    || (api.H5Sselect_valid)(space) > 0
                        && matches!((api.H5Sget_select_type)(space), abi::SELECT_ALL | abi::SELECT_HYPERSLABS)
            };
            let is_whole = || {
                let elements = self.extents_of(space).ok().and_then(|(extent, _)| volume(&extent));
                elements == volume(lengths) && elements == self.selected_count(space)
            };
            (internals.H5F_get_intent)(header.file) & abi::INTENT_WRITE == 0
                && !self.has_callbacks()
                && is_ordered(request.file_space)
                && is_ordered(space)
                && (request.file_space == abi::SPACE_ALL
                    || self.has_offset(request.file_space, lengths.len()) == Ok(false))
                && (space == abi::SPACE_ALL || is_whole())
        }
    }

    /// Makes the dataspaces of one slice.
    pub fn slice_spaces(&self, slices: &Slices, number: u64) -> Result<SliceSpaces, Failed> {
        let api = self.api();
        // SAFETY: the three lists have the rank that is passed.
        let [memory, file] = slices.boxes(number).map(|[extent, start, lengths]| unsafe {
            let space = self.own((api.H5Screate_simple)(extent.len() as c_int, extent.as_ptr(), null()))?;
            ok((api.H5Sselect_hyperslab)(space.id, abi::SELECT_SET, start.as_ptr(), null(), lengths.as_ptr(), null()))?;
            Ok(space)
        });
        Ok(SliceSpaces([memory?, file?].map(|space| std::mem::ManuallyDrop::new(space).id)))
    }

    pub fn close_spaces(&self, SliceSpaces(ids): SliceSpaces) {
        for id in ids {
            let _ = self.close_id(id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_element_of_every_slice_goes_where_the_whole_read_would_put_it() {
        let dims = Dims::from_slice;
        for axes in [vec![1], vec![3], vec![1, 2], vec![1, 3]] {
            let slices =
                Slices { extent: dims(&[9; 5]), first: dims(&[1, 2, 0, 3, 1]), lengths: dims(&[2, 3, 4, 2, 5]), axes };
            let mut seen = 0;
            for [memory, file] in (0..slices.count()).map(|number| slices.boxes(number)) {
                let point = |[_, start, lengths]: &[Dims; 3], n| -> Dims {
                    unflatten(n, lengths).iter().zip(start).map(|(a, b)| a + b).collect()
                };
                for n in 0..volume(&file[2]).unwrap() {
                    let within: Dims = point(&file, n).iter().zip(&slices.first).map(|(a, b)| a - b).collect();
                    assert_eq!(flatten(&point(&memory, n), &memory[0]), flatten(&within, &slices.lengths));
                    seen += 1;
                }
            }
            assert_eq!(seen, 240);
        }
    }
}
