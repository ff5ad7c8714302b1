//! Describes a dataset, finds its chunks, and reads its values.

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::ptr::{null, null_mut};

use h5jet_core::codec::{FilterSpec, fz};
use h5jet_core::grid::Dims;
use h5jet_loader::abi::{self, DEFAULT_LIST, Hid, MAX_RANK, Status};
use h5jet_loader::datatype::{NumberClass, StandardNumber, standard_number};

use super::{Id, call};
use crate::advise::messages::{Layout, Storage, StoredFilter};

pub struct OpenDataset {
    pub id: Id,
    datatype: Id,
    creation: Id,
    pub layout: Layout,
    /// The kind of number that the elements are, if they are numbers.
    pub number: Option<StandardNumber>,
}

impl OpenDataset {
    pub(super) fn describe(id: Id) -> Result<OpenDataset, String> {
        let (library, mut encoded) = (id.library, [0u8; 32]);
        let mut len = encoded.len();
        // SAFETY: the dataset is open, and the buffer's length is passed with it.
        let (datatype, creation) = unsafe {
            let datatype = id.own(call!(library, H5Dget_type(id.raw) -> Hid)?);
            call!(library, H5Tencode(datatype.raw, encoded.as_mut_ptr(), &raw mut len) -> Status)?;
            (datatype, id.own(call!(library, H5Dget_create_plist(id.raw) -> Hid)?))
        };
        let number = encoded.get(..len).and_then(standard_number);
        let is_float = number.as_ref().is_some_and(|number| number.class == NumberClass::Float);
        let layout = Layout { element: datatype.type_size(), is_float, ..Layout::default() };
        let mut dataset = OpenDataset { id, datatype, creation, layout, number };
        (dataset.layout.extent, dataset.layout.storage) = dataset.extent_and_storage()?;
        Ok(dataset)
    }

    fn extent_and_storage(&self) -> Result<(Vec<u64>, Storage), String> {
        let (library, list) = (self.id.library, self.creation.raw);
        let left_alone = |why: &str| Storage::LeftAlone(why.into());
        let (mut extent, mut chunk) = ([0u64; MAX_RANK], [0u64; MAX_RANK]);
        let (mut allocation, mut options): (c_int, c_uint) = (0, 0);
        // SAFETY: the ids are open, and each array has room for any rank.
        unsafe {
            let layout = call!(library, H5Pget_layout(list) -> c_int)?;
            let is_here = layout == abi::LAYOUT_CONTIGUOUS || layout == abi::LAYOUT_CHUNKED;
            if !is_here || call!(library, H5Pget_external_count(list) -> c_int)? > 0 {
                // Even the extent of a virtual dataset may make HDF5 open other files.
                return Ok((Vec::new(), left_alone("compact, virtual or external")));
            }
            let (space, no_max) = (self.space()?, null_mut::<u64>());
            let rank = call!(library, H5Sget_simple_extent_dims(space.raw, extent.as_mut_ptr(), no_max) -> c_int)?;
            call!(library, H5Pget_alloc_time(list, &raw mut allocation) -> Status)?;
            if layout == abi::LAYOUT_CHUNKED {
                call!(library, H5Pget_chunk(list, rank, chunk.as_mut_ptr()) -> c_int)?;
                call!(library, H5Pget_chunk_opts(list, &raw mut options) -> Status)?;
            }
            let storage = match layout {
                _ if !is_plain(&self.datatype)? => left_alone("of a variable-length or reference type"),
                _ if rank == 0 => left_alone("scalar or null"),
                _ if options & abi::UNFILTERED_EDGES != 0 => left_alone("with unfiltered edge chunks"),
                abi::LAYOUT_CHUNKED => {
                    Storage::Chunked { chunk: chunk[..rank as usize].into(), filters: self.filters()? }
                }
                _ if allocation == abi::ALLOCATE_EARLY => left_alone("contiguous and allocated early"),
                _ => Storage::Contiguous,
            };
            Ok((extent[..rank as usize].into(), storage))
        }
    }

    fn filters(&self) -> Result<Vec<StoredFilter>, String> {
        let (library, list, none) = (self.id.library, self.creation.raw, null_mut::<c_void>());
        let filter = |position: c_int| {
            let mut words = [0u32; FilterSpec::MAX_PARAMETERS];
            let (mut flags, mut len, into) = (0u32, words.len(), words.as_mut_ptr());
            let (to_flags, to_len) = (&raw mut flags, &raw mut len);
            // SAFETY: the array's length is passed with it, and the last two results are optional.
            let id = unsafe {
                call!(library, H5Pget_filter2(list, position, to_flags, to_len, into, 0usize, none, none) -> c_int)
            }?;
            Ok(StoredFilter { id: id as u32, flags, parameters: words[..len.min(words.len())].into() })
        };
        // SAFETY: the list is open.
        (0..unsafe { call!(library, H5Pget_nfilters(list) -> c_int) }?).map(filter).collect()
    }

    fn space(&self) -> Result<Id, String> {
        // SAFETY: the dataset is open.
        Ok(self.id.own(unsafe { call!(self.id.library, H5Dget_space(self.id.raw) -> Hid) }?))
    }

    /// The kind of float that the elements are, if they are floats.
    pub fn float(&self) -> Option<fz::Element> {
        let number = self.number.as_ref().filter(|number| number.class == NumberClass::Float)?;
        Some(fz::Element { is_double: number.bits == 64, is_big_endian: number.is_big_endian })
    }

    /// The bytes that the values take in this file.
    pub fn stored_bytes(&self) -> Result<u64, String> {
        let library = self.id.library;
        // SAFETY: the ids are open.
        unsafe {
            if call!(library, H5Pget_external_count(self.creation.raw) -> c_int)? > 0 {
                return Ok(0);
            }
            // A failure gives zero, and only the error stack tells it from an empty dataset.
            match call!(library, H5Dget_storage_size(self.id.raw) -> i64)? {
                0 => super::cause(library).map_or(Ok(0), Err),
                bytes => Ok(bytes as u64),
            }
        }
    }

    /// The bytes of the fill value, if the program chose one.
    pub fn fill(&self) -> Option<Vec<u8>> {
        let (library, list) = (self.id.library, self.creation.raw);
        let (mut kind, mut fill): (c_int, _) = (0, vec![0u8; self.layout.element]);
        // SAFETY: the ids are open, and the buffer has room for one element.
        unsafe {
            call!(library, H5Pfill_value_defined(list, &raw mut kind) -> Status).ok()?;
            if kind != abi::FILL_CHOSEN {
                return None;
            }
            call!(library, H5Pget_fill_value(list, self.datatype.raw, fill.as_mut_ptr()) -> Status).ok()?;
        }
        Some(fill)
    }

    /// The elements of an attribute, converted to the dataset's own type; none if there is no such attribute.
    pub fn attribute_values(&self, name: &CStr) -> Option<Vec<u8>> {
        self.id.attribute_values(name, &self.datatype)
    }

    /// The stored size of the chunk that begins at `origin`, or none if it was never written.
    pub fn chunk_size(&self, origin: &[u64]) -> Option<u64> {
        assert_eq!(origin.len(), self.layout.extent.len());
        let (library, dataset, mut size) = (self.id.library, self.id.raw, 0u64);
        // SAFETY: the dataset is open, and the origin has its rank.
        unsafe { call!(library, H5Dget_chunk_storage_size(dataset, origin.as_ptr(), &raw mut size) -> Status) }.ok()?;
        Some(size).filter(|size| *size > 0)
    }

    /// The number of chunks that have been written. HDF5 can tell from 1.10.5 on.
    pub fn chunk_count(&self) -> Result<u64, String> {
        let (space, mut count) = (self.space()?, 0u64);
        // SAFETY: the ids are open.
        unsafe { call!(self.id.library, H5Dget_num_chunks(self.id.raw, space.raw, &raw mut count) -> Status) }?;
        Ok(count)
    }

    /// The origin of one of the chunks that have been written. This takes time in proportion to `number`.
    pub fn chunk_origin(&self, number: u64) -> Result<Dims, String> {
        let (library, dataset, space) = (self.id.library, self.id.raw, self.space()?);
        let (mut origin, mut mask, mut address, mut size) = ([0u64; MAX_RANK + 1], 0u32, 0u64, 0u64);
        let (into, mask, address, size) = (origin.as_mut_ptr(), &raw mut mask, &raw mut address, &raw mut size);
        // SAFETY: the ids are open, and the array has room for any rank.
        unsafe { call!(library, H5Dget_chunk_info(dataset, space.raw, number, into, mask, address, size) -> Status) }?;
        Ok(Dims::from_slice(&origin[..self.layout.extent.len()]))
    }

    /// Reads `count` elements along each axis from `origin`, as they are stored, into the first corner of `into`, which
    /// is an array of `shape`.
    pub fn read(&self, origin: &[u64], count: &[u64], shape: &[u64], into: &mut [u8]) -> Result<(), String> {
        let (library, rank, none) = (self.id.library, self.layout.extent.len(), null::<u64>());
        assert!([origin, count, shape].iter().all(|dims| dims.len() == rank));
        assert_eq!(into.len() as u64, self.layout.bytes_of(shape));
        let (file, corner, count, into) = (self.space()?, [0u64; MAX_RANK], count.as_ptr(), into.as_mut_ptr());
        // SAFETY: the ids are open, each array has the dataset's rank, and the buffer has the memory space's size.
        unsafe {
            let memory = self.id.own(call!(library, H5Screate_simple(rank as c_int, shape.as_ptr(), none) -> Hid)?);
            for (space, start) in [(file.raw, origin.as_ptr()), (memory.raw, corner.as_ptr())] {
                call!(library, H5Sselect_hyperslab(space, abi::SELECT_SET, start, none, count, none) -> Status)?;
            }
            let (dataset, datatype) = (self.id.raw, self.datatype.raw);
            call!(library, H5Dread(dataset, datatype, memory.raw, file.raw, DEFAULT_LIST, into) -> Status)?;
        }
        Ok(())
    }
}

/// Whether an element is only its own bytes, with nothing that points elsewhere.
fn is_plain(datatype: &Id) -> Result<bool, String> {
    let (library, id) = (datatype.library, datatype.raw);
    // SAFETY: each accepts any id.
    unsafe {
        match call!(library, H5Tget_class(id) -> c_int)? {
            abi::TYPE_VLEN | abi::TYPE_REFERENCE => Ok(false),
            abi::TYPE_STRING => Ok(call!(library, H5Tis_variable_str(id) -> c_int)? == 0),
            abi::TYPE_ARRAY => is_plain(&datatype.own(call!(library, H5Tget_super(id) -> Hid)?)),
            abi::TYPE_COMPOUND => {
                for member in 0..call!(library, H5Tget_nmembers(id) -> c_int)? {
                    if !is_plain(&datatype.own(call!(library, H5Tget_member_type(id, member as c_uint) -> Hid)?))? {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
            _ => Ok(true),
        }
    }
}
