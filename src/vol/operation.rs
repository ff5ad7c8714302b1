//! Decodes the argument of each `get`, `specific` and `optional` callback. A call that is not listed here is a barrier.
//!
//! Each function must be given the argument of the current callback, of the kind that it is named for.

use std::ffi::{CStr, c_int};

use h5jet_core::grid::Dims;
use h5jet_hdf5::abi::{self, Args, ChunkWrite, Hid, Location, Object};
use h5jet_hdf5::{Call, Handle};

use crate::policy::effect::{ChunkCall, DatasetEffect, DirectChunk, Effect};

/// A call's [`Effect`], which may still point into the program's memory.
pub enum Operation {
    Plain(Effect),
    /// An effect that is to be made from a point that has one number for each of the dataset's dimensions.
    AtPoint(fn(Dims) -> DatasetEffect, *const u64),
}

impl Operation {
    pub unsafe fn dataset_get(args: *const Args) -> Operation {
        // SAFETY: the caller's promise.
        Operation::Plain(match unsafe { (*args).operation } {
            abi::DATASET_GET_ACCESS_LIST | abi::DATASET_GET_CREATION_LIST => Effect::Harmless,
            abi::DATASET_GET_SPACE | abi::DATASET_GET_TYPE => Effect::Harmless,
            _ => Effect::Dataset(DatasetEffect::Inspect),
        })
    }

    pub unsafe fn dataset_specific(args: *const Args) -> Operation {
        // SAFETY: the caller's promise.
        Operation::Plain(unsafe {
            match (*args).operation {
                abi::DATASET_SET_EXTENT => return Operation::AtPoint(DatasetEffect::Resize, (*args).words[0] as _),
                abi::DATASET_FLUSH => Effect::Dataset(DatasetEffect::Flush),
                abi::DATASET_REFRESH => Effect::Refresh,
                _ => Effect::Barrier,
            }
        })
    }

    pub unsafe fn dataset_optional(args: *const Args) -> Operation {
        // SAFETY: the caller's promise. The argument of each operation on one chunk begins with its origin.
        let (operation, origin) = unsafe { ((*args).operation, || *((*args).words[0] as *const *const u64)) };
        Operation::Plain(Effect::Dataset(match operation {
            abi::DATASET_INDEX_TYPE | abi::DATASET_OFFSET | abi::DATASET_VLEN_SIZE => {
                return Operation::Plain(Effect::Harmless);
            }
            abi::DATASET_CHUNK_SIZE | abi::DATASET_CHUNK_READ => {
                return Operation::AtPoint(DatasetEffect::ReadChunk, origin());
            }
            abi::DATASET_CHUNK_WRITE => return Operation::AtPoint(DatasetEffect::WriteChunk, origin()),
            abi::DATASET_CHUNK_COUNT | abi::DATASET_CHUNK_ITERATE => DatasetEffect::Inspect,
            abi::DATASET_CHUNK_BY_INDEX | abi::DATASET_CHUNK_BY_ORIGIN => DatasetEffect::Inspect,
            _ => return Operation::Plain(Effect::Barrier),
        }))
    }

    pub unsafe fn file_specific(args: *const Args) -> Operation {
        // SAFETY: the caller's promise.
        Operation::Plain(unsafe {
            match (*args).operation {
                abi::FILE_FLUSH => Effect::Flush((&raw const (*args).words).cast::<c_int>().read()),
                abi::FILE_REOPEN | abi::FILE_IS_ACCESSIBLE | abi::FILE_DELETE | abi::FILE_IS_EQUAL => Effect::Harmless,
                _ => Effect::Barrier,
            }
        })
    }

    pub unsafe fn file_optional(args: *const Args) -> Operation {
        // SAFETY: the caller's promise.
        Operation::Plain(match unsafe { (*args).operation } {
            abi::FILE_POST_OPEN | abi::FILE_INFO | abi::FILE_PAGE_BUFFER_STATS => Effect::Harmless,
            abi::FILE_CACHE_CONFIG | abi::FILE_SET_CACHE_CONFIG => Effect::Harmless,
            abi::FILE_CACHE_HIT_RATE | abi::FILE_RESET_CACHE_HIT_RATE => Effect::Harmless,
            abi::FILE_CACHE_SIZE | abi::FILE_READ_RETRIES => Effect::Harmless,
            abi::FILE_SIZE | abi::FILE_END_OF_ADDRESSES | abi::FILE_FREE_SPACE | abi::FILE_FREE_SECTIONS => {
                Effect::Measure
            }
            abi::FILE_IMAGE | abi::FILE_DRIVER_HANDLE => Effect::Expose,
            _ => Effect::Barrier,
        })
    }

    pub unsafe fn group_specific(args: *const Args) -> Operation {
        // SAFETY: the caller's promise.
        Operation::Plain(match unsafe { (*args).operation } {
            abi::GROUP_FLUSH => Effect::Flush(abi::ID_GROUP),
            abi::GROUP_REFRESH => Effect::Harmless,
            abi::GROUP_MOUNT => Effect::CloseEagerly,
            _ => Effect::Barrier,
        })
    }

    pub unsafe fn link_specific(location: *const Location, args: *const Args) -> Operation {
        // SAFETY: the caller's promise. A location by name begins with the name.
        Operation::Plain(unsafe {
            let has_slash = || CStr::from_ptr((*location).words[0] as _).to_bytes().contains(&b'/');
            match (*args).operation {
                abi::LINK_EXISTS | abi::LINK_ITERATE => Effect::Harmless,
                abi::LINK_DELETE => Effect::Unlink { is_path: (*location).by != abi::BY_NAME || has_slash() },
                _ => Effect::Barrier,
            }
        })
    }

    pub unsafe fn object_specific(location: *const Location, args: *const Args) -> Operation {
        // SAFETY: the caller's promise.
        Operation::Plain(match unsafe { ((*args).operation, (*location).object_type) } {
            (abi::OBJECT_EXISTS | abi::OBJECT_LOOKUP | abi::OBJECT_VISIT, _) => Effect::Harmless,
            (abi::OBJECT_FLUSH, abi::ID_DATASET) => Effect::Dataset(DatasetEffect::Flush),
            (abi::OBJECT_FLUSH, kind) => Effect::Flush(kind),
            (abi::OBJECT_REFRESH, abi::ID_DATASET) => Effect::Refresh,
            (abi::OBJECT_REFRESH, _) => Effect::Harmless,
            _ => Effect::Barrier,
        })
    }

    pub unsafe fn object_optional(args: *const Args) -> Operation {
        // SAFETY: the caller's promise.
        Operation::Plain(match unsafe { (*args).operation } {
            abi::OBJECT_GET_COMMENT | abi::OBJECT_SET_COMMENT => Effect::Harmless,
            abi::OBJECT_FLUSHES_DISABLED | abi::OBJECT_NATIVE_INFO => Effect::Harmless,
            abi::OBJECT_DISABLE_FLUSHES => Effect::CloseEagerly,
            _ => Effect::Barrier,
        })
    }

    /// Copies what the operation points to. `rank` must give the rank of the call's dataset.
    pub unsafe fn decode<E>(&self, rank: impl FnOnce() -> Result<usize, E>) -> Result<Effect, E> {
        Ok(match self {
            Operation::Plain(effect) => effect.clone(),
            // SAFETY: the caller's promise.
            Operation::AtPoint(effect, point) => Effect::Dataset(effect(unsafe { read_point(*point, rank()?) })),
        })
    }
}

unsafe fn read_point(point: *const u64, rank: usize) -> Dims {
    // SAFETY: the program gives one number for each dimension, and HDF5 has refused a null pointer.
    Dims::from_slice(unsafe { std::slice::from_raw_parts(point, rank) })
}

/// Whether a `dataset optional` call may be a [`ChunkCall`].
pub unsafe fn is_chunk_call(args: *const Args) -> bool {
    // SAFETY: the caller's promise.
    let operation = unsafe { (*args).operation };
    matches!(
        operation,
        abi::DATASET_CHUNK_READ
            | abi::DATASET_CHUNK_WRITE
            | abi::DATASET_CHUNK_BY_INDEX
            | abi::DATASET_CHUNK_BY_ORIGIN
            | abi::DATASET_CHUNK_ITERATE
    )
}

/// Decodes a call for which [`is_chunk_call`] holds. `major` is HDF5's version. The result must not outlive the
/// callback.
pub unsafe fn chunk_call<'a>(
    call: &Call,
    major: u32,
    dataset: Handle,
    args: *const Args,
) -> Result<ChunkCall<'a>, h5jet_hdf5::Failed> {
    // SAFETY: the caller's promise, and the layout is this version's. HDF5 has refused a null buffer.
    unsafe {
        let ChunkWrite { origin, mask, size, buffer } = match (*args).operation {
            abi::DATASET_CHUNK_READ => return Ok(ChunkCall::Read),
            abi::DATASET_CHUNK_WRITE if major == 1 => {
                let ChunkWrite { origin, mask, size, buffer } = ((*args).words[0] as *const ChunkWrite<u32>).read();
                ChunkWrite { origin, mask, size: size as usize, buffer }
            }
            abi::DATASET_CHUNK_WRITE => ((*args).words[0] as *const ChunkWrite<usize>).read(),
            _ => return Ok(ChunkCall::Locate),
        };
        let origin = read_point(origin, call.extents(dataset)?.0.len());
        Ok(ChunkCall::Write(DirectChunk { origin, mask, bytes: std::slice::from_raw_parts(buffer, size) }))
    }
}

/// The new handle, after a `file specific` call that succeeded and was a reopen.
pub unsafe fn reopened(args: *const Args) -> Option<Object> {
    // SAFETY: the caller's promise.
    unsafe { if (*args).operation == abi::FILE_REOPEN { Some(*((*args).words[0] as *const Object)) } else { None } }
}

/// A location's link access list. `H5Oopen` also opens a dataset with this list, if the list is a dataset access list.
pub unsafe fn access_list(location: *const Location) -> Hid {
    // SAFETY: the caller's promise.
    unsafe {
        match (*location).by {
            abi::BY_NAME => (*location).words[1] as Hid,
            abi::BY_INDEX => (*location).words[3] as Hid,
            _ => abi::DEFAULT_LIST,
        }
    }
}
