//! Tries direct chunk I/O, and its guards, on an in-memory file. An HDF5 newer than any tested must pass before it is
//! trusted.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr::null;

use super::abi::{self, DEFAULT_LIST, Hid, SPACE_ALL, Status};
use super::{Call, ChunkIndex, ChunkToStore, Handle};
use h5jet_core::codec::id;
use h5jet_core::grid::{Dims, Grid};
use h5jet_loader::hdf5;

type Outcome = Result<(), &'static str>;

/// The extent of the scratch dataset, which has four chunks of three elements of two bytes. Its filter is shuffle, so
/// that a mask leaves a chunk's size the same.
const EXTENT: u64 = 12;
const CHUNK: u64 = 3;
const RAW: [u8; 6] = [1, 2, 3, 4, 5, 6];
const SHUFFLED: [u8; 6] = [1, 3, 5, 2, 4, 6];

impl Call {
    /// Checks that direct chunk I/O and its guards work on this HDF5. Only an HDF5 newer than any tested is tried, and
    /// only once. The error is a notice for the user.
    ///
    /// The test's calls go to native, and must not come back to us.
    pub fn prove_guards(&self) -> Result<(), String> {
        let prove = || {
            let outcome = self.with_scratch_dataset(|dataset, datatype| self.exercise(dataset, datatype));
            outcome.map_err(|cause| {
                format!("{} is left to itself, as it failed our test of it: {cause}", self.host.version)
            })
        };
        self.host.guards_hold.get_or_init(prove).clone()
    }

    /// Lends `work` the ids of a new dataset in memory and of its datatype.
    fn with_scratch_dataset(&self, work: impl FnOnce(Hid, Hid) -> Outcome) -> Outcome {
        let (library, api) = (self.host.library, self.api());
        let own = |id| self.own(id).or(Err("an id is not valid"));
        // SAFETY: each has the types that HDF5 declares, and each array has one element.
        library.with_list(abi::FILE_ACCESS_LIST, |access| unsafe {
            let native = own((api.H5VLget_connector_id_by_value)(abi::NATIVE_CONNECTOR))?;
            hdf5!(library, H5Pset_vol(access, native.id, null::<c_void>()) -> Status)?;
            hdf5!(library, H5Pset_fapl_core(access, 1usize << 16, false) -> Status)?;
            let (name, flags): (_, c_uint) = (c"h5jet: a test in memory".as_ptr(), abi::INTENT_TRUNCATE);
            let file = own(hdf5!(library, H5Fcreate(name, flags, DEFAULT_LIST, access) -> Hid)?)?;
            let datatype = own(hdf5!(library, H5Tcreate(abi::TYPE_OPAQUE, 2usize) -> Hid)?)?;
            let space = own((api.H5Screate_simple)(1, &EXTENT, null()))?;
            library.with_list(abi::CREATION_LIST, |creation| {
                (api.H5Pset_chunk)(creation, 1, &CHUNK);
                (api.H5Pset_filter)(creation, id::SHUFFLE as c_int, abi::FILTER_OPTIONAL, 0, null());
                let dataset =
                    hdf5!(library, H5Dcreate_anon(file.id, datatype.id, space.id, creation, DEFAULT_LIST) -> Hid)?;
                work(own(dataset)?.id, datatype.id)
            })
        })
    }

    /// Overwrites a chunk with one mask after another, and checks what HDF5 reads each time.
    fn exercise(&self, id: Hid, datatype: Hid) -> Outcome {
        let require = |holds: bool, otherwise| if holds { Ok(()) } else { Err(otherwise) };
        let library = self.host.library;
        let function = self.filter_function(id::SHUFFLE);
        require(function.is_none_or(|at| library.module.has_code_at(at)), "its table of filters has another layout")?;
        // SAFETY: the dataset is native's, and open until we return.
        let dataset = unsafe { Handle::new((self.api().H5VLobject)(id)) };
        let grid = Grid { chunk: Dims::from_slice(&[CHUNK]), max: Dims::from_slice(&[EXTENT]) };
        let mut index = ChunkIndex::new(self.index_kind(dataset).ok_or("it gives no chunk index")?, grid, true);
        for (mask, bytes) in [(1, RAW), (0, SHUFFLED), (1, RAW)] {
            let call = self.isolate().or(Err("it gives no API context"))?;
            let mut stored = [0; RAW.len()];
            require(matches!(index.size(&call, dataset, &[2]), Ok(None)), "an absent chunk is not seen as such")?;
            let chunk = ChunkToStore { index: &[1], mask, bytes: &bytes, extent: &[EXTENT], previous: None };
            let written = index.write(&call, dataset, chunk);
            let is_stored = written.is_ok()
                && matches!(index.size(&call, dataset, &[1]), Ok(Some(len)) if len == bytes.len())
                && index.read(&call, dataset, &[1], &mut stored).is_ok_and(|found| (found, stored) == (mask, bytes));
            require(is_stored, "a chunk is not stored as it was given")?;
            drop(call);
            let mut all = [[9u8; RAW.len()]; 4];
            // SAFETY: the buffer holds the whole dataset.
            unsafe {
                hdf5!(library, H5Dread(id, datatype, SPACE_ALL, SPACE_ALL, DEFAULT_LIST, all.as_mut_ptr()) -> Status)
            }?;
            require(all == [[0; 6], RAW, [0; 6], [0; 6]], "it reads other values than were stored")?;
        }
        Ok(())
    }
}
