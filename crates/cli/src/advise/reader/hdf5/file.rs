//! Opens a file, and finds the objects in it.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null;

use h5jet_loader::abi::{self, DEFAULT_LIST, Hid, Status};

use super::{Id, OpenDataset, call};
use crate::advise::messages::Storage;
use crate::launch;

const READ_ONLY: c_uint = 0;
const HARD_LINK: c_int = 0;
const BY_NAME: c_int = 0;
const IN_STORED_ORDER: c_int = 2;
/// The size of the smallest default chunk cache.
const CHUNK_CACHE_BYTES: u64 = 1 << 20;
/// The most that the metadata cache grows to by default, and in a reader. HDF5 counts the bytes that an entry has in
/// the file, and an object's header takes over ten times as many in memory.
const DEFAULT_METADATA_BYTES: usize = 32 << 20;
const METADATA_BYTES: usize = 12 << 20;

pub struct File(Id);

pub enum Object {
    Dataset(Box<OpenDataset>),
    /// A group or a named datatype.
    Other(Id),
}

/// The start of both `H5L_info1_t` and `H5L_info2_t`.
#[repr(C)]
struct LinkInfo {
    kind: c_int,
    has_order: c_uint,
    order: i64,
    character_set: c_int,
    /// The object's address, with which native's token begins too.
    address: u64,
}

/// `H5AC_cache_config_t`, with more room than its last fields need.
#[repr(C)]
struct CacheConfig {
    version: c_int,
    switches_and_trace_name: [u8; 1030],
    initial_size: usize,
    least_clean: f64,
    max_size: usize,
    rest: [u64; 64],
}

/// Takes the path of a hard link and its object's address, and returns whether to go on.
type Visitor<'a> = &'a mut dyn FnMut(&[u8], u64) -> bool;

impl File {
    /// Loads an HDF5, and opens a file with it for reading.
    pub fn open(library: &Path, path: &Path) -> Result<File, String> {
        let c_string = |path: &Path| CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string());
        // Some filter plugins are not linked to HDF5, and expect its symbols to be global.
        // SAFETY: the name ends in NUL. A failure is met again, and explained, by `launch::open`.
        unsafe { libc::dlopen(c_string(library)?.as_ptr(), libc::RTLD_LAZY | libc::RTLD_GLOBAL) };
        let library = launch::open(library, c"H5open")
            .map_err(|error| format!("cannot be read, since HDF5 does not load: {error}"))?;
        let (name, nothing) = (c_string(path)?, null::<c_void>());
        // SAFETY: the arguments have HDF5's types, and the name ends in NUL.
        let opened = unsafe {
            call!(library, H5open() -> Status)?;
            call!(library, H5Eset_auto2(abi::DEFAULT_STACK, nothing, nothing) -> Status)?;
            call!(library, H5Fopen(name.as_ptr(), READ_ONLY, DEFAULT_LIST) -> Hid)
        };
        let explain = |cause: String| {
            let is_in_use = cause.contains("lock") && !cause.contains("block") || cause.contains("open for write");
            let guess = if is_in_use { "is being written, or was never closed" } else { "is damaged or too new" };
            format!("{guess}; HDF5 cannot open it: {cause}")
        };
        let file = File(Id::new(library, opened.map_err(explain)?));
        // Without the limit, a file is still read rightly.
        let _ = file.limit_metadata_cache();
        Ok(file)
    }

    fn limit_metadata_cache(&self) -> Result<(), String> {
        // SAFETY: zeros are valid in every field, and the record is at least as large as HDF5's. It is changed only if
        // the field that we take for the limit has the limit's default.
        unsafe {
            let mut config = CacheConfig { version: 1, ..std::mem::zeroed() };
            call!(self.0.library, H5Fget_mdc_config(self.0.raw, &raw mut config) -> Status)?;
            if config.max_size == DEFAULT_METADATA_BYTES {
                config.max_size = METADATA_BYTES;
                call!(self.0.library, H5Fset_mdc_config(self.0.raw, &raw mut config) -> Status)?;
            }
        }
        Ok(())
    }

    /// Whether HDF5 has a filter, or finds it on the plugin path.
    pub fn has_filter(&self, id: u32) -> bool {
        // SAFETY: it accepts any id.
        unsafe { call!(self.0.library, H5Zfilter_avail(id as c_int) -> c_int) }.is_ok_and(|found| found > 0)
    }

    /// Shows `visitor` each hard link. HDF5 enters each group once, and follows no other kind of link.
    pub fn visit_links(&self, mut visitor: Visitor) -> Result<(), String> {
        unsafe extern "C" fn visit(_: Hid, name: *const c_char, link: *const LinkInfo, to: *mut Visitor) -> Status {
            // SAFETY: HDF5 passes a name that ends in NUL, a record of at least this size, and our own pointer.
            unsafe {
                Status::from((*link).kind == HARD_LINK && !(*to)(CStr::from_ptr(name).to_bytes(), (*link).address))
            }
        }
        let (Id { library, raw: file, .. }, visit, visitor) = (&self.0, visit as *const c_void, &raw mut visitor);
        // SAFETY: both functions have this signature, and `visit` uses its pointer only during the call.
        let visited = unsafe {
            if library.exported("H5Lvisit2").is_some() {
                call!(library, H5Lvisit2(*file, BY_NAME, IN_STORED_ORDER, visit, visitor) -> Status)
            } else {
                call!(library, H5Lvisit(*file, BY_NAME, IN_STORED_ORDER, visit, visitor) -> Status)
            }
        };
        visited.map(drop)
    }

    pub fn object(&self, path: &[u8]) -> Result<Object, String> {
        let (library, path) = (self.0.library, CString::new(path).map_err(|error| error.to_string())?);
        // SAFETY: the file is open, and the path ends in NUL.
        let object = self.0.own(unsafe { call!(library, H5Oopen(self.0.raw, path.as_ptr(), DEFAULT_LIST) -> Hid) }?);
        if library.is_id_of(object.raw, abi::ID_DATASET) {
            Ok(Object::Dataset(Box::new(OpenDataset::describe(object)?)))
        } else {
            Ok(Object::Other(object))
        }
    }

    /// Opens a dataset to read parts of its chunks. A large chunk is cached if it is filtered, so that its parts cost
    /// one decoding, and otherwise is not, so that a part costs no more than its own bytes.
    pub fn dataset_to_read(&self, path: &[u8]) -> Result<OpenDataset, String> {
        let Object::Dataset(first) = self.object(path)? else { return Err("it is no longer a dataset".into()) };
        let Storage::Chunked { chunk, .. } = &first.layout.storage else { return Ok(*first) };
        if first.layout.bytes_of(chunk) <= CHUNK_CACHE_BYTES {
            return Ok(*first);
        }
        let (slots, bytes) = (1usize, if first.layout.filters().is_empty() { 0 } else { usize::MAX / 2 });
        // All the handles of a dataset share the cache of the first.
        drop(first);
        let (library, path) = (self.0.library, CString::new(path).map_err(|error| error.to_string())?);
        let class = library.exported("H5P_CLS_DATASET_ACCESS_ID_g").ok_or("this HDF5 has no access lists")?;
        // SAFETY: the symbol is an id, of which this executable has no copy, and the arguments have HDF5's types.
        let dataset = unsafe {
            let access = self.0.own(call!(library, H5Pcreate(*(class as *const Hid)) -> Hid)?);
            call!(library, H5Pset_chunk_cache(access.raw, slots, bytes, 0f64) -> Status)?;
            call!(library, H5Dopen2(self.0.raw, path.as_ptr(), access.raw) -> Hid)?
        };
        OpenDataset::describe(self.0.own(dataset))
    }
}
