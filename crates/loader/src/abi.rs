//! HDF5's C types and constants, from 1.14.0 to 2.x. `tests/sys` checks them against HDF5's own.

use std::ffi::{c_char, c_int, c_uint, c_ulong, c_void};

pub type Hid = i64;
pub type Status = c_int;
/// A connector's pointer to an open object.
pub type Object = *mut c_void;
/// The place for an asynchronous operation's token, which is the last argument of most callbacks.
pub type Request = *mut *mut c_void;

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr, $theirs:ident;)*) => {
        $(pub const $name: $type = $value;)*
        /// Each constant's name in HDF5's headers, and the value that we take it to have.
        pub const CONSTANTS: &[(&str, i64)] = &[$((stringify!($theirs), $name as i64)),*];
    };
}

constants! {
    PLUGIN_TYPE_FILTER: c_int = 0, H5PL_TYPE_FILTER;
    PLUGIN_TYPE_VOL: c_int = 1, H5PL_TYPE_VOL;
    CLASS_VERSION: c_uint = 3, H5VL_VERSION;
    NATIVE_CONNECTOR: c_int = 0, H5_VOL_NATIVE;
    CONNECTOR_LEVEL_CURRENT: c_int = 0, H5VL_GET_CONN_LVL_CURR;
    MAX_RANK: usize = 32, H5S_MAX_RANK;

    DEFAULT_LIST: Hid = 0, H5P_DEFAULT;
    DEFAULT_STACK: Hid = 0, H5E_DEFAULT;
    MAJOR_ERROR: c_int = 0, H5E_MAJOR;
    MINOR_ERROR: c_int = 1, H5E_MINOR;
    WALK_FROM_INNERMOST: c_int = 0, H5E_WALK_UPWARD;

    ID_FILE: c_int = 1, H5I_FILE;
    ID_GROUP: c_int = 2, H5I_GROUP;
    ID_DATATYPE: c_int = 3, H5I_DATATYPE;
    ID_DATASPACE: c_int = 4, H5I_DATASPACE;
    ID_DATASET: c_int = 5, H5I_DATASET;

    SPACE_ALL: Hid = 0, H5S_ALL;
    SPACE_BLOCK: Hid = 1, H5S_BLOCK;
    SPACE_IN_LIST: Hid = 2, H5S_PLIST;
    SELECT_SET: c_int = 0, H5S_SELECT_SET;
    SELECT_POINTS: c_int = 1, H5S_SEL_POINTS;
    SELECT_HYPERSLABS: c_int = 2, H5S_SEL_HYPERSLABS;
    SELECT_ALL: c_int = 3, H5S_SEL_ALL;
    ITERATOR_SHARES_SPACE: c_uint = 2, H5S_SEL_ITER_SHARE_WITH_DATASPACE;

    TYPE_INTEGER: c_int = 0, H5T_INTEGER;
    TYPE_FLOAT: c_int = 1, H5T_FLOAT;
    TYPE_STRING: c_int = 3, H5T_STRING;
    TYPE_OPAQUE: c_int = 5, H5T_OPAQUE;
    TYPE_COMPOUND: c_int = 6, H5T_COMPOUND;
    TYPE_REFERENCE: c_int = 7, H5T_REFERENCE;
    TYPE_ENUM: c_int = 8, H5T_ENUM;
    TYPE_VLEN: c_int = 9, H5T_VLEN;
    TYPE_ARRAY: c_int = 10, H5T_ARRAY;

    LAYOUT_CONTIGUOUS: c_int = 1, H5D_CONTIGUOUS;
    LAYOUT_CHUNKED: c_int = 2, H5D_CHUNKED;
    LAYOUT_VIRTUAL: c_int = 3, H5D_VIRTUAL;
    INDEX_SINGLE: c_int = 1, H5D_CHUNK_IDX_SINGLE;
    INDEX_FIXED_ARRAY: c_int = 3, H5D_CHUNK_IDX_FARRAY;
    UNFILTERED_EDGES: c_uint = 2, H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS;
    ALL_FILTERS: c_int = 0, H5Z_FILTER_ALL;
    FILTER_MANDATORY: c_uint = 0, H5Z_FLAG_MANDATORY;
    FILTER_REVERSE: c_uint = 0x100, H5Z_FLAG_REVERSE;
    FILTER_OPTIONAL: c_uint = 1, H5Z_FLAG_OPTIONAL;
    FILTER_CLASS_WITH_FEATURES: c_int = 3, H5Z_CLASS_T_VERS_3;
    FILTER_THREAD_SAFE: u64 = 1, H5Z_FEAT_FILTER_THREADSAFE;
    FILTER_MAKES_NO_CALLS: u64 = 2, H5Z_FEAT_FILTER_NO_H5_CALLS;
    ALLOCATE_EARLY: c_int = 1, H5D_ALLOC_TIME_EARLY;
    ALLOCATE_LATE: c_int = 2, H5D_ALLOC_TIME_LATE;
    FILL_TIME_NEVER: c_int = 1, H5D_FILL_TIME_NEVER;
    FILL_TIME_IF_SET: c_int = 2, H5D_FILL_TIME_IFSET;
    FILL_UNDEFINED: c_int = 0, H5D_FILL_VALUE_UNDEFINED;
    FILL_CHOSEN: c_int = 2, H5D_FILL_VALUE_USER_DEFINED;
    CHECKSUMS_ON: c_int = 1, H5Z_ENABLE_EDC;

    INTENT_WRITE: c_uint = 1, H5F_ACC_RDWR;
    INTENT_TRUNCATE: c_uint = 2, H5F_ACC_TRUNC;
    INTENT_SWMR_WRITE: c_uint = 0x20, H5F_ACC_SWMR_WRITE;
    INTENT_SWMR_READ: c_uint = 0x40, H5F_ACC_SWMR_READ;
    ALL_FILES: Hid = 0x1f, H5F_OBJ_ALL;
    FILE_IDS: c_uint = 1, H5F_OBJ_FILE;
    DATASET_IDS: c_uint = 2, H5F_OBJ_DATASET;
    GROUP_IDS: c_uint = 4, H5F_OBJ_GROUP;
    ATTRIBUTE_IDS: c_uint = 0x10, H5F_OBJ_ATTR;
    DRIVER_SIEVES: c_uint = 8, H5FD_FEAT_DATA_SIEVE;
    DRIVER_HAS_DESCRIPTOR: c_uint = 0x80, H5FD_FEAT_POSIX_COMPAT_HANDLE;
    DRIVER_MPI: c_uint = 0x100, H5FD_FEAT_HAS_MPI;
    DRIVER_IN_MEMORY: c_uint = 0x400, H5FD_FEAT_ALLOW_FILE_IMAGE;
    INFO_BASIC: c_uint = 1, H5O_INFO_BASIC;
    INFO_ATTRIBUTES: c_uint = 4, H5O_INFO_NUM_ATTRS;

    COPY_FOLLOWS_SOFT_LINKS: c_uint = 2, H5O_COPY_EXPAND_SOFT_LINK_FLAG;
    COPY_FOLLOWS_EXTERNAL_LINKS: c_uint = 4, H5O_COPY_EXPAND_EXT_LINK_FLAG;
    COPY_FOLLOWS_REFERENCES: c_uint = 8, H5O_COPY_EXPAND_REFERENCE_FLAG;
    BY_SELF: c_int = 0, H5VL_OBJECT_BY_SELF;
    BY_NAME: c_int = 1, H5VL_OBJECT_BY_NAME;
    BY_INDEX: c_int = 2, H5VL_OBJECT_BY_IDX;
    BY_TOKEN: c_int = 3, H5VL_OBJECT_BY_TOKEN;

    ATTRIBUTE_GET_INFO: c_int = 1, H5VL_ATTR_GET_INFO;
    ATTRIBUTE_GET_NAME: c_int = 2, H5VL_ATTR_GET_NAME;
    ATTRIBUTE_GET_SPACE: c_int = 3, H5VL_ATTR_GET_SPACE;
    ATTRIBUTE_GET_TYPE: c_int = 5, H5VL_ATTR_GET_TYPE;
    ATTRIBUTE_DELETE: c_int = 0, H5VL_ATTR_DELETE;
    ATTRIBUTE_DELETE_BY_INDEX: c_int = 1, H5VL_ATTR_DELETE_BY_IDX;
    ATTRIBUTE_EXISTS: c_int = 2, H5VL_ATTR_EXISTS;
    ATTRIBUTE_ITERATE: c_int = 3, H5VL_ATTR_ITER;
    ATTRIBUTE_RENAME: c_int = 4, H5VL_ATTR_RENAME;
    BY_CREATION_ORDER: c_int = 1, H5_INDEX_CRT_ORDER;

    DATASET_GET_ACCESS_LIST: c_int = 0, H5VL_DATASET_GET_DAPL;
    DATASET_GET_CREATION_LIST: c_int = 1, H5VL_DATASET_GET_DCPL;
    DATASET_GET_SPACE: c_int = 2, H5VL_DATASET_GET_SPACE;
    DATASET_GET_STORAGE_SIZE: c_int = 4, H5VL_DATASET_GET_STORAGE_SIZE;
    DATASET_GET_TYPE: c_int = 5, H5VL_DATASET_GET_TYPE;
    DATASET_SET_EXTENT: c_int = 0, H5VL_DATASET_SET_EXTENT;
    DATASET_FLUSH: c_int = 1, H5VL_DATASET_FLUSH;
    DATASET_REFRESH: c_int = 2, H5VL_DATASET_REFRESH;
    DATASET_INDEX_TYPE: c_int = 1, H5VL_NATIVE_DATASET_GET_CHUNK_INDEX_TYPE;
    DATASET_CHUNK_SIZE: c_int = 2, H5VL_NATIVE_DATASET_GET_CHUNK_STORAGE_SIZE;
    DATASET_CHUNK_COUNT: c_int = 3, H5VL_NATIVE_DATASET_GET_NUM_CHUNKS;
    DATASET_CHUNK_BY_INDEX: c_int = 4, H5VL_NATIVE_DATASET_GET_CHUNK_INFO_BY_IDX;
    DATASET_CHUNK_BY_ORIGIN: c_int = 5, H5VL_NATIVE_DATASET_GET_CHUNK_INFO_BY_COORD;
    DATASET_CHUNK_READ: c_int = 6, H5VL_NATIVE_DATASET_CHUNK_READ;
    DATASET_CHUNK_WRITE: c_int = 7, H5VL_NATIVE_DATASET_CHUNK_WRITE;
    DATASET_VLEN_SIZE: c_int = 8, H5VL_NATIVE_DATASET_GET_VLEN_BUF_SIZE;
    DATASET_OFFSET: c_int = 9, H5VL_NATIVE_DATASET_GET_OFFSET;
    DATASET_CHUNK_ITERATE: c_int = 10, H5VL_NATIVE_DATASET_CHUNK_ITER;

    FILE_GET_NUMBER: c_int = 3, H5VL_FILE_GET_FILENO;
    FILE_GET_INTENT: c_int = 4, H5VL_FILE_GET_INTENT;
    FILE_GET_NAME: c_int = 5, H5VL_FILE_GET_NAME;
    FILE_GET_OBJECT_COUNT: c_int = 6, H5VL_FILE_GET_OBJ_COUNT;
    FILE_FLUSH: c_int = 0, H5VL_FILE_FLUSH;
    FILE_REOPEN: c_int = 1, H5VL_FILE_REOPEN;
    FILE_IS_ACCESSIBLE: c_int = 2, H5VL_FILE_IS_ACCESSIBLE;
    FILE_DELETE: c_int = 3, H5VL_FILE_DELETE;
    FILE_IS_EQUAL: c_int = 4, H5VL_FILE_IS_EQUAL;
    FILE_IMAGE: c_int = 1, H5VL_NATIVE_FILE_GET_FILE_IMAGE;
    FILE_FREE_SECTIONS: c_int = 2, H5VL_NATIVE_FILE_GET_FREE_SECTIONS;
    FILE_FREE_SPACE: c_int = 3, H5VL_NATIVE_FILE_GET_FREE_SPACE;
    FILE_INFO: c_int = 4, H5VL_NATIVE_FILE_GET_INFO;
    FILE_CACHE_CONFIG: c_int = 5, H5VL_NATIVE_FILE_GET_MDC_CONF;
    FILE_CACHE_HIT_RATE: c_int = 6, H5VL_NATIVE_FILE_GET_MDC_HR;
    FILE_CACHE_SIZE: c_int = 7, H5VL_NATIVE_FILE_GET_MDC_SIZE;
    FILE_SIZE: c_int = 8, H5VL_NATIVE_FILE_GET_SIZE;
    FILE_DRIVER_HANDLE: c_int = 9, H5VL_NATIVE_FILE_GET_VFD_HANDLE;
    FILE_RESET_CACHE_HIT_RATE: c_int = 10, H5VL_NATIVE_FILE_RESET_MDC_HIT_RATE;
    FILE_SET_CACHE_CONFIG: c_int = 11, H5VL_NATIVE_FILE_SET_MDC_CONFIG;
    FILE_READ_RETRIES: c_int = 12, H5VL_NATIVE_FILE_GET_METADATA_READ_RETRY_INFO;
    FILE_PAGE_BUFFER_STATS: c_int = 19, H5VL_NATIVE_FILE_GET_PAGE_BUFFERING_STATS;
    FILE_END_OF_ADDRESSES: c_int = 21, H5VL_NATIVE_FILE_GET_EOA;
    FILE_POST_OPEN: c_int = 28, H5VL_NATIVE_FILE_POST_OPEN;

    GROUP_MOUNT: c_int = 0, H5VL_GROUP_MOUNT;
    GROUP_FLUSH: c_int = 2, H5VL_GROUP_FLUSH;
    GROUP_REFRESH: c_int = 3, H5VL_GROUP_REFRESH;
    LINK_DELETE: c_int = 0, H5VL_LINK_DELETE;
    LINK_EXISTS: c_int = 1, H5VL_LINK_EXISTS;
    LINK_ITERATE: c_int = 2, H5VL_LINK_ITER;

    OBJECT_IS_DATASET: c_int = 1, H5O_TYPE_DATASET;
    OBJECT_GET_NAME: c_int = 1, H5VL_OBJECT_GET_NAME;
    OBJECT_GET_TYPE: c_int = 2, H5VL_OBJECT_GET_TYPE;
    OBJECT_GET_INFO: c_int = 3, H5VL_OBJECT_GET_INFO;
    OBJECT_EXISTS: c_int = 1, H5VL_OBJECT_EXISTS;
    OBJECT_LOOKUP: c_int = 2, H5VL_OBJECT_LOOKUP;
    OBJECT_VISIT: c_int = 3, H5VL_OBJECT_VISIT;
    OBJECT_FLUSH: c_int = 4, H5VL_OBJECT_FLUSH;
    OBJECT_REFRESH: c_int = 5, H5VL_OBJECT_REFRESH;
    OBJECT_GET_COMMENT: c_int = 0, H5VL_NATIVE_OBJECT_GET_COMMENT;
    OBJECT_SET_COMMENT: c_int = 1, H5VL_NATIVE_OBJECT_SET_COMMENT;
    OBJECT_DISABLE_FLUSHES: c_int = 2, H5VL_NATIVE_OBJECT_DISABLE_MDC_FLUSHES;
    OBJECT_FLUSHES_DISABLED: c_int = 4, H5VL_NATIVE_OBJECT_ARE_MDC_FLUSHES_DISABLED;
    OBJECT_NATIVE_INFO: c_int = 5, H5VL_NATIVE_OBJECT_GET_NATIVE_INFO;
}

/// This and the next four are classes of property lists, as `H5Pencode` numbers them. No public header has them.
pub const FILE_ACCESS_LIST: u8 = 4;
pub const CREATION_LIST: u8 = 5;
pub const TRANSFER_LIST: u8 = 7;
pub const ATTRIBUTE_CREATION_LIST: u8 = 14;
pub const ATTRIBUTE_ACCESS_LIST: u8 = 18;
/// `H5VL_NATIVE_ATTR_ITERATE_OLD`, which the headers of a build without deprecated calls lack.
pub const ATTRIBUTE_ITERATE_OLD: c_int = 0;
/// The version of `H5Z_class2_t`, which every HDF5 takes.
pub const FILTER_CLASS: c_int = 1;
/// The kinds of id that keep a file open. Datatypes are left out, as most belong to no file.
pub const IDS_THAT_HOLD_FILES: c_uint = FILE_IDS | DATASET_IDS | GROUP_IDS | ATTRIBUTE_IDS;

/// The shape of every `get`, `specific` and `optional` argument: an operation, then a union of word-sized fields.
#[repr(C)]
pub struct Args {
    pub operation: c_int,
    pub words: [usize; 8],
}

/// `H5VL_loc_params_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Location {
    pub object_type: c_int,
    pub by: c_int,
    pub words: [usize; 4],
}

impl Location {
    /// The location of a dataset itself.
    pub const DATASET: Location = Location { object_type: ID_DATASET, by: BY_SELF, words: [0; 4] };
}

/// `H5O_info2_t`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ObjectInfo {
    pub file: c_ulong,
    pub token: [u8; 16],
    pub kind: c_int,
    pub links: c_uint,
    pub times: [i64; 4],
    pub attributes: u64,
}

/// `H5E_error2_t`.
#[repr(C)]
pub struct ErrorRecord {
    pub ids: [Hid; 3],
    pub line: c_uint,
    pub function: *const c_char,
    pub file: *const c_char,
    pub description: *const c_char,
}

/// The argument of a direct chunk read. HDF5 1.14 has no `size`, and trusts the buffer to be large enough.
#[repr(C)]
pub struct ChunkRead {
    pub origin: *const u64,
    pub mask: u32,
    pub buffer: *mut u8,
    pub size: *mut usize,
}

/// The argument of a direct chunk write. `Size` is `u32` in HDF5 1.14 and `usize` from 2.0, under one class version.
#[repr(C)]
pub struct ChunkWrite<Size> {
    pub origin: *const u64,
    pub mask: u32,
    pub size: Size,
    pub buffer: *const u8,
}

type Name = *const c_char;
type Where = *const Location;
/// A callback that we neither call nor replace.
type UnusedCallback = usize;
/// A `get`, `specific` or `optional` callback.
pub type Operate = unsafe extern "C-unwind" fn(Object, *mut Args, Hid, Request) -> Status;
/// A `get`, `specific` or `optional` callback that also takes a location.
pub type OperateAt = unsafe extern "C-unwind" fn(Object, Where, *mut Args, Hid, Request) -> Status;
pub type Close = unsafe extern "C-unwind" fn(Object, Hid, Request) -> Status;
/// The callback that reads or writes several datasets.
pub type Io =
    unsafe extern "C-unwind" fn(usize, *mut Object, *mut Hid, *mut Hid, *mut Hid, Hid, *mut Object, Request) -> Status;

/// `H5Z_class3_t`. Before HDF5 2.3 the class ends at `function`.
#[repr(C)]
pub struct FilterClass {
    pub version: c_int,
    pub id: c_int,
    pub encodes: c_uint,
    pub decodes: c_uint,
    pub name: *const c_char,
    pub on_create: [usize; 2],
    pub function: usize,
    pub features: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct AttributeClass {
    pub create: unsafe extern "C-unwind" fn(Object, Where, Name, Hid, Hid, Hid, Hid, Hid, Request) -> Object,
    pub open: unsafe extern "C-unwind" fn(Object, Where, Name, Hid, Hid, Request) -> Object,
    pub read: unsafe extern "C-unwind" fn(Object, Hid, Object, Hid, Request) -> Status,
    pub write: unsafe extern "C-unwind" fn(Object, Hid, Object, Hid, Request) -> Status,
    pub get: Operate,
    pub specific: OperateAt,
    pub optional: Operate,
    pub close: Close,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct DatasetClass {
    pub create: unsafe extern "C-unwind" fn(Object, Where, Name, Hid, Hid, Hid, Hid, Hid, Hid, Request) -> Object,
    pub open: unsafe extern "C-unwind" fn(Object, Where, Name, Hid, Hid, Request) -> Object,
    pub read: Io,
    pub write: Io,
    pub get: Operate,
    pub specific: Operate,
    pub optional: Operate,
    pub close: Close,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct FileClass {
    pub create: unsafe extern "C-unwind" fn(Name, c_uint, Hid, Hid, Hid, Request) -> Object,
    pub open: unsafe extern "C-unwind" fn(Name, c_uint, Hid, Hid, Request) -> Object,
    pub get: Operate,
    pub specific: Operate,
    pub optional: Operate,
    pub close: Close,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct GroupClass {
    pub create_open_get: [UnusedCallback; 3],
    pub specific: Operate,
    pub optional_close: [UnusedCallback; 2],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct LinkClass {
    pub create_copy_move_get: [UnusedCallback; 4],
    pub specific: OperateAt,
    pub optional: UnusedCallback,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ObjectClass {
    pub open: unsafe extern "C-unwind" fn(Object, Where, *mut c_int, Hid, Request) -> Object,
    pub copy: unsafe extern "C-unwind" fn(Object, Where, Name, Object, Where, Name, Hid, Hid, Hid, Request) -> Status,
    pub get: OperateAt,
    pub specific: OperateAt,
    pub optional: OperateAt,
}

/// `H5VL_class_t`, version 3.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Class {
    pub version: c_uint,
    pub value: c_int,
    /// The address of the connector's name, which is a C string.
    pub name: usize,
    pub connector_version: c_uint,
    pub capabilities: u64,
    pub initialize: Option<unsafe extern "C" fn(Hid) -> Status>,
    pub terminate: Option<unsafe extern "C" fn() -> Status>,
    pub info_wrap: [UnusedCallback; 11],
    pub attribute: AttributeClass,
    pub dataset: DatasetClass,
    pub datatype: [UnusedCallback; 6],
    pub file: FileClass,
    pub group: GroupClass,
    pub link: LinkClass,
    pub object: ObjectClass,
    pub services: [UnusedCallback; 17],
}

impl Args {
    pub fn new(operation: c_int, words: &[usize]) -> Args {
        let mut args = Args { operation, words: [0; 8] };
        args.words[..words.len()].copy_from_slice(words);
        args
    }
}
