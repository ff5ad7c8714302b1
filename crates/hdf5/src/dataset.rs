//! Questions about datasets and their property lists.

use std::ffi::{CStr, c_int, c_uint};
use std::ptr::null_mut;

use super::Reason;
use super::abi::{self, Args, Hid, Location, MAX_RANK, ObjectInfo};
use super::call::{Owned, word};
use super::file::read_name;
use super::{Call, Failed, FileNumber, Handle, Isolated, ok};
use h5jet_core::codec::fz::Element;
use h5jet_core::codec::{FilterSpec, chunk_bytes};
use h5jet_core::engine::Fill;
use h5jet_core::grid::{Dims, Grid};

/// A dataset's file and object token, which are the same for every handle to it. A token is reused once its dataset is
/// deleted and no handle is left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity {
    pub file: FileNumber,
    token: [u8; 16],
}

impl Identity {
    pub fn new(file: FileNumber, token: [u8; 16]) -> Identity {
        Identity { file, token }
    }

    /// Every identity in a file.
    pub fn within(file: FileNumber) -> std::ops::RangeInclusive<Identity> {
        Identity { file, token: [0; 16] }..=Identity { file, token: [0xff; 16] }
    }
}

/// How a dataset with filters is stored.
pub struct Chunking {
    pub grid: Grid,
    pub extent: Dims,
    /// The size of a chunk. With a variable-length or reference type it is an upper bound.
    pub chunk_bytes: usize,
    /// Whether the dataset's layout and type allow direct chunk I/O.
    pub allows_direct: Result<(), Reason>,
    /// Whether an element is only its own bytes.
    pub is_plain: bool,
    /// The filters as they are after their `set_local`. There is at least one.
    pub filters: Vec<FilterSpec>,
    /// What unwritten elements read as, or an error if the fill value is undefined.
    pub fill: Result<Fill, Reason>,
    /// Whether HDF5 allocates all of the extent when the first chunk is stored.
    pub allocates_late: bool,
}

/// The settings of HDF5's own chunk cache for a dataset, as `H5Pget_chunk_cache` gives them.
#[derive(Clone, Copy, Default)]
pub struct ChunkCache {
    pub slots: usize,
    pub bytes: usize,
}

/// A dataset's creation property list.
pub struct Creation<'c>(pub(crate) Owned<'c>);

impl Call {
    fn object_get(&self, object: Handle, kind: c_int, operation: c_int, words: &[usize]) -> Result<(), Failed> {
        let location = Location { object_type: kind, ..Location::DATASET };
        let mut args = Args::new(operation, words);
        // SAFETY: the object is open, and our callers pass what their operations expect.
        ok(unsafe { (self.native().object.get)(object.object(), &location, &mut args, self.list, null_mut()) })
            .map(drop)
    }

    /// The basic fields of a dataset's `H5O_info2_t`.
    pub(crate) fn info(&self, dataset: Handle) -> Result<ObjectInfo, Failed> {
        let mut info = ObjectInfo::default();
        self.object_get(dataset, abi::ID_DATASET, abi::OBJECT_GET_INFO, &[abi::INFO_BASIC as usize, word(&mut info)])?;
        Ok(info)
    }

    /// Identifies the dataset that a handle refers to. On an MPI driver, or a driver that is not HDF5's own, each
    /// handle gets an identity of its own.
    pub fn identity(&self, dataset: Handle) -> Result<Identity, Failed> {
        let file = self.file_of(dataset, abi::ID_DATASET)?;
        if self.driver_has(file, abi::DRIVER_MPI) || !self.driver_has(file, abi::DRIVER_SIEVES) {
            // Reading the header can be collective, or run the program's code. We hold nothing for such a file.
            let token = (dataset.0 as u128).to_ne_bytes();
            return Ok(Identity { file: self.file_number(file, abi::ID_FILE)?, token });
        }
        self.info(dataset).map(|info| Identity { file: info.file, token: info.token })
    }

    /// The one file that `H5Ocopy` will read, with these `options`. Returns none if the copy may read any file.
    ///
    /// This method follows the name, which may run the program's code, so the state must not be locked.
    pub fn copied_file(&self, (parent, kind): (Handle, c_int), name: &CStr, options: Hid) -> Option<FileNumber> {
        let (mut flags, mut info): (c_uint, _) = (0, ObjectInfo::default());
        let follows = abi::COPY_FOLLOWS_SOFT_LINKS | abi::COPY_FOLLOWS_EXTERNAL_LINKS | abi::COPY_FOLLOWS_REFERENCES;
        // SAFETY: the property is one unsigned number.
        ok(unsafe { (self.api().H5Pget)(options, c"copy object".as_ptr(), word(&mut flags) as _) }).ok()?;
        if flags & follows != 0 || self.is_mpi(parent, kind).ok()? {
            return None;
        }
        let location = Location { object_type: kind, by: abi::BY_NAME, words: [name.as_ptr() as usize, 0, 0, 0] };
        let mut args = Args::new(abi::OBJECT_GET_INFO, &[abi::INFO_BASIC as usize, word(&mut info)]);
        // SAFETY: the parent is open, and these are the fields of the operation's argument.
        ok(unsafe { (self.native().object.get)(parent.object(), &location, &mut args, self.list, null_mut()) }).ok()?;
        Some(info.file)
    }

    /// Whether the dataset has the virtual layout. On an MPI file, this rank asks by itself.
    pub fn is_virtual(&self, dataset: Handle) -> bool {
        let _independent = self.independent_metadata(dataset);
        self.index_kind(dataset).is_none() && self.creation(dataset).is_ok_and(|list| list.is_virtual())
    }

    /// Whether any hard link leads to the dataset, so that it will outlast its handles. A failed query counts as no.
    pub fn is_linked(&self, dataset: Handle) -> bool {
        self.info(dataset).is_ok_and(|info| info.links > 0)
    }

    /// A dataset's path, or "(no name)". Finding the path can search the whole file, so this is only for reports and
    /// errors.
    pub fn dataset_name(&self, dataset: Handle) -> String {
        let name = if self.host.native.is_none() {
            self.name_by_id(dataset, false)
        } else {
            self.object_name(dataset, abi::ID_DATASET)
        };
        if name.is_empty() { "(no name)".into() } else { name }
    }

    /// An object's path, or an empty string if it has none.
    pub(crate) fn object_name(&self, object: Handle, kind: c_int) -> String {
        read_name(|buffer, len| {
            self.object_get(object, kind, abi::OBJECT_GET_NAME, &[buffer.len(), word(buffer), word(len)])
        })
    }

    pub(crate) fn dataset_get(&self, dataset: Handle, operation: c_int) -> Result<Owned<'_>, Failed> {
        if self.host.native.is_none() {
            return self.own(self.get_by_id(dataset, operation));
        }
        // SAFETY: the dataset is open, and each operation that uses this returns a new id.
        let args = unsafe { self.operate(self.native().dataset.get, dataset.object(), operation, &[]) }?;
        self.own(args.words[0] as Hid)
    }

    /// Whether a dataset has storage of its own, which a virtual one has not.
    pub fn has_storage(&self, dataset: Handle) -> bool {
        let mut size = 0u64;
        // SAFETY: the dataset is open, and the operation stores one size.
        unsafe {
            match &self.host.native {
                Some(_) => drop(self.operate(
                    self.native().dataset.get,
                    dataset.object(),
                    abi::DATASET_GET_STORAGE_SIZE,
                    &[word(&mut size)],
                )),
                None => size = (self.api().H5Dget_storage_size)(dataset.0 as Hid),
            }
        }
        size > 0
    }

    /// A dataset's current extent and its maximum extent.
    pub fn extents(&self, dataset: Handle) -> Result<(Dims, Dims), Failed> {
        self.extents_of(self.dataset_get(dataset, abi::DATASET_GET_SPACE)?.id)
    }

    /// A copy of a dataset's creation list.
    pub fn creation(&self, dataset: Handle) -> Result<Creation<'_>, Failed> {
        self.dataset_get(dataset, abi::DATASET_GET_CREATION_LIST).map(Creation)
    }

    /// A dataset's filters, in the order in which they encode.
    pub fn filters(&self, dataset: Handle) -> Result<Vec<FilterSpec>, Failed> {
        self.creation(dataset)?.filters()
    }

    /// The kind of a dataset's floats, and the fill value if the program chose one. Returns none for any other type.
    pub fn float_and_fill(&self, dataset: Handle) -> Option<(Element, Option<f64>)> {
        let (datatype, list) = (self.datatype(dataset).ok()?, self.creation(dataset).ok()?);
        let element = self.type_facts(datatype.id).ok()?.float?;
        if list.get(self.api().H5Pfill_value_defined).ok()? != abi::FILL_CHOSEN {
            return Some((element, None));
        }
        let mut bytes = [0u8; 8];
        // SAFETY: the buffer has room for either kind of float.
        ok(unsafe { (self.api().H5Pget_fill_value)(list.0.id, datatype.id, bytes.as_mut_ptr().cast()) }).ok()?;
        Some((element, Some(h5jet_guest::in_default_mode(|| element.value(&bytes[..element.size()])))))
    }

    /// Describes a chunked dataset, or says why it has no filters that we could run.
    pub fn chunking(&self, dataset: Handle) -> Result<Chunking, Reason> {
        let creation = self.creation(dataset)?;
        let filters = creation.filters()?;
        if filters.is_empty() {
            return Err(Reason::NoFilters);
        }
        let datatype = self.datatype(dataset)?;
        let is_plain = datatype.is_plain_type()?;
        let allows_direct = match (creation.filters_edges()?, is_plain) {
            (false, _) => Err(Reason::UnfilteredEdges),
            (_, false) => Err(Reason::VariableLength),
            _ => Ok(()),
        };
        let (extent, max) = self.extents(dataset)?;
        let chunk = creation.chunk()?;
        // The type is given as it is in memory. In the file, a pointer to a string takes twice as much.
        let element_bytes = datatype.type_size() * if is_plain { 1 } else { 2 };
        let chunk_bytes = chunk_bytes(&chunk, element_bytes).ok_or(Reason::ChunkTooLarge)?;
        if chunk_bytes == 0 || chunk.len() != extent.len() || chunk.is_empty() {
            return Err(Reason::UnusualChunk);
        }
        let fill = if is_plain { creation.fill(&datatype) } else { Err(Reason::VariableLength) };
        let allocates_late = creation.allocates_late()?;
        Ok(Chunking {
            grid: Grid { chunk, max },
            extent,
            chunk_bytes,
            allows_direct,
            is_plain,
            filters,
            fill,
            allocates_late,
        })
    }

    /// The shape of a chunked dataset's chunks, and the size of an element, whatever its filters and type.
    pub fn chunk_shape(&self, dataset: Handle) -> Result<(Dims, usize), Failed> {
        Ok((self.creation(dataset)?.chunk()?, self.datatype(dataset)?.type_size()))
    }

    /// Whether HDF5 would put a chunk through every one of the dataset's filters, and not skip one or fail.
    pub fn all_filters_encode(&self, dataset: Handle) -> bool {
        let (Ok(creation), Ok(datatype)) = (self.creation(dataset), self.datatype(dataset)) else { return false };
        let mut skipped = 0;
        // SAFETY: both ids are open.
        unsafe { (self.api().H5Z_can_apply)(creation.0.id, datatype.id, &mut skipped) >= 0 && skipped == 0 }
    }

    /// The settings of HDF5's own chunk cache for a dataset.
    pub fn chunk_cache(&self, dataset: Handle) -> Result<ChunkCache, Failed> {
        let list = self.dataset_get(dataset, abi::DATASET_GET_ACCESS_LIST)?;
        let (mut cache, mut preemption) = (ChunkCache::default(), 0.0);
        // SAFETY: each pointer is to a local of the right type.
        ok(unsafe { (self.api().H5Pget_chunk_cache)(list.id, &mut cache.slots, &mut cache.bytes, &mut preemption) })?;
        Ok(cache)
    }

    /// Whether `list` is a dataset access list that the program made. HDF5's defaults are not valid ids to programs.
    pub fn is_own_access_list(&self, list: Hid) -> bool {
        // SAFETY: both accept any id.
        unsafe { (self.api().H5Iis_valid)(list) > 0 && (self.api().H5Pexist)(list, c"rdcc_nslots".as_ptr()) > 0 }
    }

    /// The first word of a property of the transfer list: an enum, or the function of a callback.
    pub(crate) fn transfer_property(&self, name: &CStr) -> Option<usize> {
        let mut value = [0usize; 8];
        // SAFETY: the properties that we ask for are at most two words, and own nothing.
        ok(unsafe { (self.api().H5Pget)(self.list, name.as_ptr(), value.as_mut_ptr().cast()) }).ok()?;
        Some(value[0])
    }

    /// Whether a write's values reach the chunks as they are in the program's buffer, apart from their type, and HDF5
    /// leaves that buffer alone.
    pub fn writes_plainly(&self) -> bool {
        self.list == abi::DEFAULT_LIST
            || !self.has_transform() && self.transfer_property(c"modify_write_buf").is_none_or(|value| value == 0)
    }

    fn has_transform(&self) -> bool {
        // SAFETY: with no buffer it gives a length, or fails if there is no transform.
        unsafe { (self.api().H5Pget_data_transform)(self.list, null_mut(), 0) >= 0 }
    }

    /// Whether the transfer list may have HDF5 call the program, about a failed filter or a value that does not
    /// convert.
    pub fn has_callbacks(&self) -> bool {
        self.list != abi::DEFAULT_LIST
            && [c"filter_cb", c"type_conv_cb"].into_iter().any(|name| self.transfer_property(name) != Some(0))
    }

    /// Checks that the transfer list asks for nothing that direct chunk I/O would skip. `verifies` is whether the call
    /// may verify checksums, and `converts` whether it converts elements to another type.
    pub fn check_transfer_list(&self, verifies: bool, converts: bool) -> Result<(), Reason> {
        let is_set = |name| self.transfer_property(name).is_some_and(|value| value != 0);
        if self.has_transform() {
            Err(Reason::Transform)
        } else if is_set(c"filter_cb") {
            Err(Reason::FilterCallback)
        } else if converts && is_set(c"type_conv_cb") {
            Err(Reason::ConversionCallback)
        } else if verifies && self.transfer_property(c"err_detect") != Some(abi::CHECKSUMS_ON as usize) {
            Err(Reason::ChecksumsOff)
        } else if is_set(c"io_xfer_mode") {
            // Collective I/O on a serial file.
            Err(Reason::InvalidCall)
        } else {
            Ok(())
        }
    }
}

impl Isolated<'_> {
    /// Closes a handle that the program has let go of. The error is HDF5's cause.
    pub fn close_dataset(&self, dataset: Handle) -> Result<(), String> {
        self.clear_errors();
        // SAFETY: the dataset is open, and our caller forgets it.
        let closed = ok(unsafe { (self.native().dataset.close)(dataset.object(), self.list, null_mut()) });
        closed.map(drop).map_err(|Failed| self.take_errors().cause)
    }
}

impl Creation<'_> {
    pub(crate) fn get<T: Default>(
        &self,
        getter: unsafe extern "C" fn(Hid, *mut T) -> abi::Status,
    ) -> Result<T, Failed> {
        let mut value = T::default();
        // SAFETY: the list is open, and the getter stores one `T`.
        ok(unsafe { getter(self.0.id, &mut value) })?;
        Ok(value)
    }

    pub fn is_virtual(&self) -> bool {
        // SAFETY: the list is open.
        unsafe { (self.0.call.api().H5Pget_layout)(self.0.id) == abi::LAYOUT_VIRTUAL }
    }

    /// The shape of a chunk.
    pub fn chunk(&self) -> Result<Dims, Failed> {
        let mut dims = [0; MAX_RANK];
        // SAFETY: the array's length is passed with it.
        let rank = ok(unsafe { (self.0.call.api().H5Pget_chunk)(self.0.id, MAX_RANK as c_int, dims.as_mut_ptr()) })?;
        dims.get(..rank as usize).map(Dims::from_slice).ok_or(Failed)
    }

    pub fn allocates_late(&self) -> Result<bool, Failed> {
        Ok(self.get(self.0.call.api().H5Pget_alloc_time)? == abi::ALLOCATE_LATE)
    }

    pub fn allocates_early(&self) -> Result<bool, Failed> {
        Ok(self.get(self.0.call.api().H5Pget_alloc_time)? == abi::ALLOCATE_EARLY)
    }

    /// Whether the chunks that stick out of the extent are filtered like the rest.
    pub fn filters_edges(&self) -> Result<bool, Failed> {
        Ok(self.get(self.0.call.api().H5Pget_chunk_opts)? & abi::UNFILTERED_EDGES == 0)
    }

    pub fn filters(&self) -> Result<Vec<FilterSpec>, Failed> {
        let api = self.0.call.api();
        let filter = |position: c_int| {
            let mut values = [0; FilterSpec::MAX_PARAMETERS];
            let (mut flags, mut len, into) = (0, values.len(), values.as_mut_ptr());
            // SAFETY: the array's length is passed with it, and the other results are optional.
            let id = ok(unsafe {
                (api.H5Pget_filter2)(self.0.id, position as _, &mut flags, &mut len, into, 0, null_mut(), null_mut())
            })?;
            let mut parameters = values[..len.min(values.len())].to_vec();
            parameters.resize(len, 0);
            Ok(FilterSpec { id: id as u32, flags, parameters })
        };
        // SAFETY: the list is open.
        (0..ok(unsafe { (api.H5Pget_nfilters)(self.0.id) })?).map(filter).collect()
    }

    /// The fill value, in the dataset's own type.
    fn fill(&self, datatype: &Owned) -> Result<Fill, Reason> {
        let api = self.0.call.api();
        if self.get(api.H5Pget_fill_time)? == abi::FILL_TIME_NEVER {
            return Ok(Fill::Never);
        }
        if self.get(api.H5Pfill_value_defined)? == abi::FILL_UNDEFINED {
            return Err(Reason::UndefinedFill);
        }
        let mut value = vec![0u8; datatype.type_size()];
        // SAFETY: the buffer has the type's size.
        ok(unsafe { (api.H5Pget_fill_value)(self.0.id, datatype.id, value.as_mut_ptr().cast()) })?;
        Ok(Fill::Value(value))
    }
}
