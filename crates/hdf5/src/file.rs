//! Questions about files.

use std::ffi::{c_int, c_uint, c_ulong};
use std::os::fd::RawFd;
use std::ptr::null_mut;

use super::Reason;
use super::call::word;
use super::{Call, Failed, Handle, abi, ok};

/// HDF5's number for an open file, which is the same for every handle to that file and is never reused.
pub type FileNumber = c_ulong;

/// Where a driver keeps a file's bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Medium {
    /// A file descriptor, which is HDF5's, and open for as long as the file is.
    Descriptor(RawFd),
    Memory,
    Unknown,
}

impl Call {
    /// The file of an object whose type of id is `kind`. The handle is valid for as long as the object is open.
    pub fn file_of(&self, object: Handle, kind: c_int) -> Result<Handle, Failed> {
        if self.host.native.is_none() {
            return self.header(object).map(|header| Handle(header.file as usize)).ok_or(Failed);
        }
        let mut file = null_mut();
        // SAFETY: the handle is open, and of this type.
        ok(unsafe { (self.api().H5VL_native_get_file_struct)(object.object(), kind, &mut file) })?;
        if file.is_null() { Err(Failed) } else { Ok(Handle(file as usize)) }
    }

    pub(crate) fn file_get<T: Default>(&self, file: Handle, operation: c_int) -> Result<T, Failed> {
        let mut value = T::default();
        // SAFETY: both operations that use this store one `T`.
        unsafe { self.operate(self.native().file.get, file.object(), operation, &[word(&mut value)]) }?;
        Ok(value)
    }

    /// The number of the file that holds an object whose type of id is `kind`.
    pub fn file_number(&self, object: Handle, kind: c_int) -> Result<FileNumber, Failed> {
        self.file_get(self.file_of(object, kind)?, abi::FILE_GET_NUMBER)
    }

    pub(crate) fn driver_has(&self, file: Handle, feature: c_uint) -> bool {
        // SAFETY: the file is open.
        unsafe { (self.api().H5F_has_feature)(file.object(), feature) }
    }

    /// Whether an object's file is open on an MPI driver. The query is not collective.
    pub fn is_mpi(&self, object: Handle, kind: c_int) -> Result<bool, Failed> {
        Ok(self.driver_has(self.file_of(object, kind)?, abi::DRIVER_MPI))
    }

    /// How many times a dataset's file is open: once for each handle, external link and virtual dataset that has it.
    /// Returns none if this HDF5 cannot tell.
    pub fn times_open(&self, dataset: Handle) -> Option<usize> {
        let count = self.api().H5F_get_nrefs?;
        let file = self.file_of(dataset, abi::ID_DATASET).ok()?;
        // SAFETY: the file is open.
        Some(unsafe { count(file.object()) } as usize)
    }

    /// Whether a dataset's file is open for writing.
    pub fn is_writable(&self, dataset: Handle) -> Result<bool, Failed> {
        let intent: c_uint = self.file_get(self.file_of(dataset, abi::ID_DATASET)?, abi::FILE_GET_INTENT)?;
        Ok(intent & abi::INTENT_WRITE != 0)
    }

    /// Checks that direct chunk I/O is safe on a dataset's file. The outer error rules out reads and writes, and the
    /// inner error only writes.
    pub fn file_access(&self, dataset: Handle) -> Result<Result<(), Reason>, Reason> {
        let file = self.file_of(dataset, abi::ID_DATASET)?;
        if !self.host.guards_hold() {
            return Err(Reason::UntestedHdf5);
        }
        // On an MPI file a direct write hangs, or stores garbage.
        if self.driver_has(file, abi::DRIVER_MPI) {
            return Err(Reason::Mpi);
        }
        // HDF5's own serial drivers all sieve. Others, like h5py's for file objects, may run the program's code.
        if !self.driver_has(file, abi::DRIVER_SIEVES) {
            return Err(Reason::Driver);
        }
        let intent: c_uint = self.file_get(file, abi::FILE_GET_INTENT)?;
        if intent & (abi::INTENT_SWMR_READ | abi::INTENT_SWMR_WRITE) != 0 {
            return Err(Reason::Swmr);
        }
        // A direct write does not check the intent, and the file's close fails instead.
        Ok(match intent & abi::INTENT_WRITE {
            0 => Err(Reason::ReadOnly),
            _ if self.has_page_buffer(file) => Err(Reason::PageBuffer),
            _ => Ok(()),
        })
    }

    fn has_page_buffer(&self, file: Handle) -> bool {
        let mut counts = [[0 as c_uint; 2]; 5];
        let mut places = counts.each_mut().map(word);
        let (optional, operation) = (self.native().file.optional, abi::FILE_PAGE_BUFFER_STATS);
        // SAFETY: the operation takes five arrays of two, and fails if there is no page buffer.
        unsafe { self.operate(optional, file.object(), operation, &[word(&mut places)]) }.is_ok()
    }

    /// The name by which a dataset's file was opened, or an empty string if HDF5 cannot give it.
    pub fn file_name(&self, dataset: Handle) -> String {
        if self.host.native.is_none() {
            return self.name_by_id(dataset, true);
        }
        read_name(|buffer, len| {
            let words = [abi::ID_DATASET as usize, buffer.len(), word(buffer), word(len)];
            // SAFETY: these are the fields of the operation's argument, the first on a little-endian machine.
            unsafe { self.operate(self.native().file.get, dataset.object(), abi::FILE_GET_NAME, &words) }.map(drop)
        })
    }

    /// Flushes a file and ignores any failure, to save what can be saved of a file that has already lost data.
    pub fn flush_file(&self, file: Handle) {
        // SAFETY: the file is open; the word holds its type, and zero for a local flush.
        let _ =
            unsafe { self.operate(self.native().file.specific, file.object(), abi::FILE_FLUSH, &[abi::ID_FILE as _]) };
    }

    /// Where the file's driver keeps its bytes.
    pub fn medium(&self, file: Handle) -> Medium {
        if self.driver_has(file, abi::DRIVER_IN_MEMORY) {
            return Medium::Memory;
        }
        let mut place = std::ptr::null::<RawFd>();
        let mut argument = [abi::DEFAULT_LIST as usize, word(&mut place)];
        let (optional, operation) = (self.native().file.optional, abi::FILE_DRIVER_HANDLE);
        // SAFETY: these are the fields of the operation's argument. A driver with this feature gives a descriptor's
        // address.
        unsafe {
            let is_given = self.driver_has(file, abi::DRIVER_HAS_DESCRIPTOR)
                && self.operate(optional, file.object(), operation, &[word(&mut argument)]).is_ok();
            match place.as_ref() {
                Some(descriptor) if is_given => Medium::Descriptor(*descriptor),
                _ => Medium::Unknown,
            }
        }
    }

    /// Whether a file access list has HDF5 forget an object's metadata when it is closed.
    pub fn evicts_on_close(&self, access: abi::Hid) -> bool {
        let mut evicts = false;
        // SAFETY: it accepts any id, and stores one flag.
        unsafe { (self.api().H5Pget_evict_on_close)(access, &mut evicts) };
        evicts
    }

    /// The program's id for a file handle, or none if the program has no such id open.
    pub fn file_id(&self, file: Handle) -> Option<abi::Hid> {
        let api = self.api();
        // SAFETY: the buffer's length is passed with it, and the ids are open.
        unsafe {
            let mut ids = vec![0; (api.H5Fget_obj_count)(abi::ALL_FILES, abi::FILE_IDS).max(0) as usize];
            let found = (api.H5Fget_obj_ids)(abi::ALL_FILES, abi::FILE_IDS, ids.len(), ids.as_mut_ptr());
            ids.into_iter().take(found.max(0) as usize).find(|id| (api.H5VLobject)(*id) == file.object())
        }
    }

    /// Closes one of the program's ids. The close comes back to our callbacks.
    pub fn close_id(&self, id: abi::Hid) -> Result<(), Failed> {
        // SAFETY: it accepts any id.
        ok(unsafe { (self.api().H5Idec_ref)(id) }).map(drop)
    }
}

/// Calls `get`, which fills a buffer and gives the full length, until the name fits. Bytes that are not UTF-8 are
/// escaped.
pub(crate) fn read_name(mut get: impl FnMut(&mut [u8], &mut usize) -> Result<(), Failed>) -> String {
    let (mut buffer, mut len) = (Vec::new(), 255);
    while len >= buffer.len() {
        buffer = vec![0; len + 1];
        if get(&mut buffer, &mut len).is_err() {
            return String::new();
        }
    }
    escaped(&buffer[..len])
}

/// `bytes` as text, with `\xNN` for each byte that is not UTF-8.
pub fn escaped(bytes: &[u8]) -> String {
    let mut name = String::new();
    for chunk in bytes.utf8_chunks() {
        name.push_str(chunk.valid());
        name.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    name
}
