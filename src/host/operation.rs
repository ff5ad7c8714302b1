//! What each of the program's calls means for the chunks that we hold. A call that is not listed is a barrier.

use std::ffi::{CStr, c_int};

use super::abi::{self, Args, ChunkWrite, Hid, Location, Object};
use super::{FileNumber, Host};
use crate::grid::Dims;

#[derive(Clone, Copy, Debug)]
pub enum Effect {
    Harmless,
    /// A call on a dataset, which concerns only that dataset.
    Dataset(DatasetEffect),
    /// Flushes the file of an object of this type.
    Flush(c_int),
    /// Exposes the file's bytes.
    Expose,
    /// Reports the size of the file, or takes room in it, and so comes after what HDF5 would have stored by now.
    Measure,
    /// Removes a link, which must free a dataset that the program has closed. A path may lead into another file.
    Unlink {
        is_path: bool,
    },
    /// Copies from this file, or from any.
    Copy(Option<FileNumber>),
    /// Has HDF5 close a dataset and read it afresh, if its file is read-only.
    Refresh,
    /// Makes the moment at which a dataset closes matter from now on.
    CloseEagerly,
    /// May do anything to the object's file.
    Barrier,
}

/// The pointers are to as many numbers as the dataset has dimensions.
#[derive(Clone, Copy, Debug)]
pub enum DatasetEffect {
    Resize(*const u64),
    Flush,
    /// Tells about its stored chunks.
    Inspect,
    ReadChunk(*const u64),
    WriteChunk(*const u64),
}

/// Each function takes the argument of the callback that it is named for, which must be valid.
impl Effect {
    pub unsafe fn dataset_get(args: *const Args) -> Effect {
        // SAFETY: the caller's promise.
        match unsafe { (*args).operation } {
            abi::DATASET_GET_ACCESS_LIST | abi::DATASET_GET_CREATION_LIST => Effect::Harmless,
            abi::DATASET_GET_SPACE | abi::DATASET_GET_TYPE => Effect::Harmless,
            _ => Effect::Dataset(DatasetEffect::Inspect),
        }
    }

    pub unsafe fn dataset_specific(args: *const Args) -> Effect {
        // SAFETY: the caller's promise.
        unsafe {
            match (*args).operation {
                abi::DATASET_SET_EXTENT => Effect::Dataset(DatasetEffect::Resize((*args).words[0] as _)),
                abi::DATASET_FLUSH => Effect::Dataset(DatasetEffect::Flush),
                abi::DATASET_REFRESH => Effect::Refresh,
                _ => Effect::Barrier,
            }
        }
    }

    pub unsafe fn dataset_optional(args: *const Args) -> Effect {
        // SAFETY: the caller's promise. The argument of each operation on one chunk begins with its origin.
        let (operation, origin) = unsafe { ((*args).operation, || *((*args).words[0] as *const *const u64)) };
        Effect::Dataset(match operation {
            abi::DATASET_INDEX_TYPE | abi::DATASET_OFFSET | abi::DATASET_VLEN_SIZE => return Effect::Harmless,
            abi::DATASET_CHUNK_SIZE | abi::DATASET_CHUNK_READ => DatasetEffect::ReadChunk(origin()),
            abi::DATASET_CHUNK_WRITE => DatasetEffect::WriteChunk(origin()),
            abi::DATASET_CHUNK_COUNT | abi::DATASET_CHUNK_ITERATE => DatasetEffect::Inspect,
            abi::DATASET_CHUNK_BY_INDEX | abi::DATASET_CHUNK_BY_ORIGIN => DatasetEffect::Inspect,
            _ => return Effect::Barrier,
        })
    }

    pub unsafe fn file_specific(args: *const Args) -> Effect {
        // SAFETY: the caller's promise.
        unsafe {
            match (*args).operation {
                abi::FILE_FLUSH => Effect::Flush((&raw const (*args).words).cast::<c_int>().read()),
                abi::FILE_REOPEN | abi::FILE_IS_ACCESSIBLE | abi::FILE_DELETE | abi::FILE_IS_EQUAL => Effect::Harmless,
                _ => Effect::Barrier,
            }
        }
    }

    pub unsafe fn file_optional(args: *const Args) -> Effect {
        // SAFETY: the caller's promise.
        match unsafe { (*args).operation } {
            abi::FILE_POST_OPEN | abi::FILE_INFO | abi::FILE_PAGE_BUFFER_STATS => Effect::Harmless,
            abi::FILE_CACHE_CONFIG | abi::FILE_SET_CACHE_CONFIG => Effect::Harmless,
            abi::FILE_CACHE_HIT_RATE | abi::FILE_RESET_CACHE_HIT_RATE => Effect::Harmless,
            abi::FILE_CACHE_SIZE | abi::FILE_READ_RETRIES => Effect::Harmless,
            abi::FILE_SIZE | abi::FILE_END_OF_ADDRESSES | abi::FILE_FREE_SPACE | abi::FILE_FREE_SECTIONS => {
                Effect::Measure
            }
            abi::FILE_IMAGE | abi::FILE_DRIVER_HANDLE => Effect::Expose,
            _ => Effect::Barrier,
        }
    }

    pub unsafe fn group_specific(args: *const Args) -> Effect {
        // SAFETY: the caller's promise.
        match unsafe { (*args).operation } {
            abi::GROUP_FLUSH => Effect::Flush(abi::ID_GROUP),
            abi::GROUP_REFRESH => Effect::Harmless,
            abi::GROUP_MOUNT => Effect::CloseEagerly,
            _ => Effect::Barrier,
        }
    }

    pub unsafe fn link_specific(location: *const Location, args: *const Args) -> Effect {
        // SAFETY: the caller's promise. A location by name begins with the name.
        unsafe {
            let has_slash = || CStr::from_ptr((*location).words[0] as _).to_bytes().contains(&b'/');
            match (*args).operation {
                abi::LINK_EXISTS | abi::LINK_ITERATE => Effect::Harmless,
                abi::LINK_DELETE => Effect::Unlink { is_path: (*location).by != abi::BY_NAME || has_slash() },
                _ => Effect::Barrier,
            }
        }
    }

    pub unsafe fn object_specific(location: *const Location, args: *const Args) -> Effect {
        // SAFETY: the caller's promise.
        match unsafe { ((*args).operation, (*location).object_type) } {
            (abi::OBJECT_EXISTS | abi::OBJECT_LOOKUP | abi::OBJECT_VISIT, _) => Effect::Harmless,
            (abi::OBJECT_FLUSH, abi::ID_DATASET) => Effect::Dataset(DatasetEffect::Flush),
            (abi::OBJECT_FLUSH, kind) => Effect::Flush(kind),
            (abi::OBJECT_REFRESH, abi::ID_DATASET) => Effect::Refresh,
            (abi::OBJECT_REFRESH, _) => Effect::Harmless,
            _ => Effect::Barrier,
        }
    }

    pub unsafe fn object_optional(args: *const Args) -> Effect {
        // SAFETY: the caller's promise.
        match unsafe { (*args).operation } {
            abi::OBJECT_GET_COMMENT | abi::OBJECT_SET_COMMENT => Effect::Harmless,
            abi::OBJECT_FLUSHES_DISABLED | abi::OBJECT_NATIVE_INFO => Effect::Harmless,
            abi::OBJECT_DISABLE_FLUSHES => Effect::CloseEagerly,
            _ => Effect::Barrier,
        }
    }
}

/// A chunk that the program writes directly.
pub struct DirectChunk<'a> {
    origin: *const u64,
    pub mask: u32,
    pub bytes: &'a [u8],
}

impl DirectChunk<'_> {
    /// `rank` is the dataset's.
    pub fn origin(&self, rank: usize) -> Dims {
        // SAFETY: the program gives one number for each dimension.
        Dims::from_slice(unsafe { std::slice::from_raw_parts(self.origin, rank) })
    }
}

impl Host {
    /// The chunk, if this `dataset optional` call is a direct write. It lasts for the callback.
    pub unsafe fn direct_chunk<'a>(&self, args: *const Args) -> Option<DirectChunk<'a>> {
        // SAFETY: the caller's promise, and the layout is this version's. HDF5 has refused a null buffer.
        unsafe {
            let argument = ((*args).operation == abi::DATASET_CHUNK_WRITE).then(|| (*args).words[0])?;
            let ChunkWrite { origin, mask, size, buffer } = if self.major == 1 {
                let ChunkWrite { origin, mask, size, buffer } = (argument as *const ChunkWrite<u32>).read();
                ChunkWrite { origin, mask, size: size as usize, buffer }
            } else {
                (argument as *const ChunkWrite<usize>).read()
            };
            Some(DirectChunk { origin, mask, bytes: std::slice::from_raw_parts(buffer, size) })
        }
    }
}

/// The new handle, after a `file specific` call that succeeded and was a reopen.
pub(crate) unsafe fn reopened(args: *const Args) -> Option<Object> {
    // SAFETY: the caller's promise.
    unsafe { ((*args).operation == abi::FILE_REOPEN).then(|| *((*args).words[0] as *const Object)) }
}

/// The link access list. `H5Oopen` uses it as a dataset's access list, if it is one.
pub(crate) unsafe fn access_list(location: *const Location) -> Hid {
    // SAFETY: the caller's promise.
    unsafe {
        match (*location).by {
            abi::BY_NAME => (*location).words[1] as Hid,
            abi::BY_INDEX => (*location).words[3] as Hid,
            _ => abi::DEFAULT_LIST,
        }
    }
}
