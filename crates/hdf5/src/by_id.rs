//! HDF5 1.10 and 1.12, which we reach through their public calls. There a dataset's [`Handle`] is its id.

use std::ffi::{c_char, c_int};

use h5jet_loader::{Opener, hdf5};

use super::abi::{self, Hid, Object};
use super::file::read_name;
use super::{Call, Failed, Handle, ok};

impl Call {
    /// The handle for the id of an open dataset, or none if that dataset is not native's.
    pub fn handle_of(&self, dataset: Hid) -> Option<Handle> {
        let api = self.api();
        // SAFETY: each accepts any id.
        unsafe {
            if self.host.native.is_some() {
                let is_native = self.host.library.opener(dataset).is_ok_and(|opener| opener != Opener::Other);
                return is_native.then(|| Handle((api.H5VLobject)(dataset) as usize)).filter(|handle| handle.0 != 0);
            }
            let is_native = || self.host.version.0[1] == 10 || self.host.library.opener(dataset) == Ok(Opener::Native);
            ((api.H5Iget_type)(dataset) == abi::ID_DATASET && (api.H5Iis_valid)(dataset) > 0 && is_native())
                .then_some(Handle(dataset as usize))
        }
    }

    /// Whether the program still has an id open.
    pub fn is_open(&self, id: Hid) -> bool {
        // SAFETY: it accepts any id.
        unsafe { (self.api().H5Iis_valid)(id) > 0 }
    }

    /// Native's object for a dataset. This thread must be inside HDF5.
    pub(crate) fn native_object(&self, dataset: Handle) -> Option<Object> {
        // SAFETY: the handle is an open id, where either function is used.
        let object = unsafe {
            match self.host.version.0 {
                _ if self.host.native.is_some() => dataset.object(),
                [_, 10, _] => (self.api().H5I_object)(dataset.0 as Hid),
                _ => (self.api().H5VLobject)(dataset.0 as Hid),
            }
        };
        (!object.is_null()).then_some(object)
    }

    /// Does what one of native's `dataset get` operations does, and returns the new id.
    pub(crate) fn get_by_id(&self, dataset: Handle, operation: c_int) -> Hid {
        let api = self.api();
        let get = match operation {
            abi::DATASET_GET_ACCESS_LIST => api.H5Dget_access_plist,
            abi::DATASET_GET_CREATION_LIST => api.H5Dget_create_plist,
            abi::DATASET_GET_SPACE => api.H5Dget_space,
            abi::DATASET_GET_TYPE => api.H5Dget_type,
            _ => return -1,
        };
        // SAFETY: each accepts any id.
        unsafe { get(dataset.0 as Hid) }
    }

    /// The kind of a dataset's chunk index. Fails if the dataset is not chunked.
    pub(crate) fn index_kind_by_id(&self, dataset: Handle) -> Result<c_int, Failed> {
        let mut kind: c_int = 0;
        // SAFETY: it accepts any id, and stores one enum.
        ok(unsafe { (self.api().H5Dget_chunk_index_type)(dataset.0 as Hid, &mut kind) }).map(|_| kind)
    }

    /// The name of a dataset, or of its file.
    pub(crate) fn name_by_id(&self, dataset: Handle, of_file: bool) -> String {
        let (library, id) = (self.host.library, dataset.0 as Hid);
        self.silence();
        read_name(|buffer, len| {
            let (room, text) = (buffer.len(), buffer.as_mut_ptr().cast::<c_char>());
            // SAFETY: the buffer's length is passed with it.
            let found = unsafe {
                if of_file {
                    hdf5!(library, H5Fget_name(id, text, room) -> isize)
                } else {
                    hdf5!(library, H5Iget_name(id, text, room) -> isize)
                }
            };
            *len = found.or(Err(Failed))? as usize;
            Ok(())
        })
    }

    /// The number of elements that are selected, or none if `space` is no dataspace. This prints no error.
    #[inline]
    pub(crate) fn count_by_id(&self, space: Hid) -> Option<u64> {
        let api = &self.host.api;
        // SAFETY: each accepts any id.
        unsafe {
            let is_space = (api.H5Iget_type)(space) == abi::ID_DATASPACE && (api.H5Iis_valid)(space) > 0;
            if is_space { (api.H5Sget_select_npoints)(space).try_into().ok() } else { None }
        }
    }
}
