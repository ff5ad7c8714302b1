//! The copy of HDF5 that loaded us, and all that we ask of it.

#![allow(unsafe_code)]

pub use h5jet_loader::abi;
mod api;
mod attribute;
mod boxes;
mod call;
mod chunks;
mod creation;
mod dataset;
mod discover;
mod errors;
mod file;
mod filter_hooks;
mod filters;

mod import_shims;
mod imports;
mod label;

mod mpi;
mod native_class;
mod operation;

mod parallel;

mod proof;
mod rescue;
mod rewrite;
mod space;
mod types;

use std::collections::HashMap;
use std::ffi::c_uint;
use std::sync::OnceLock;

use parking_lot::Mutex;

use crate::grid::{Conversion, Number};
use abi::{Class, Hid, Object};
use api::Api;
pub use api::NEEDED;
pub(crate) use call::{Call, Isolated};
pub(crate) use chunks::{ChunkError, ChunkIndex};
pub(crate) use creation::{StorageLayout, TypeFacts};
pub(crate) use dataset::{Creation, Identity};
pub use discover::RELINK;
pub(crate) use discover::{Unsupported, discover};
pub(crate) use file::{FileNumber, Medium};
pub(crate) use filter_hooks::{Swapped, with_hooks};
pub(crate) use filters::Registered;
pub use h5jet_loader::{Library, Module, Moment, Opener, Version, global_symbol, preload};
pub use mpi::Mpi;
pub(crate) use operation::{DatasetEffect, DirectChunk, Effect, access_list, reopened};

pub(crate) use parallel::Token;

pub(crate) use rescue::Rescue;
pub(crate) use space::Target;
pub(crate) use types::Pairing;

pub(crate) struct Host {
    pub library: &'static Library,
    api: Api,
    /// The native connector's callbacks.
    pub native: Class,
    major: c_uint,
    /// Whether direct chunk I/O is known to be safe. For an HDF5 newer than any tested, it is unset until the proof.
    guards_hold: OnceLock<bool>,
    session_cache: Mutex<SessionCache>,
}

/// What holds until HDF5 is closed.
#[derive(Default)]
struct SessionCache {
    /// Our error class, and its major and minor message.
    error_ids: Option<[Hid; 3]>,
    /// By the types, and the address of HDF5's function for them.
    conversions: HashMap<(TypePair, usize), Option<Conversion>>,
}

/// The source and the target, each with whether it is an enumeration.
type TypePair = [(Number, bool); 2];

impl Host {
    fn new(library: &'static Library, api: Api, native: Class, version: Version) -> Host {
        let guards_hold = if version.is_tested() { true.into() } else { OnceLock::new() };
        Host { library, api, native, major: version.0[0], guards_hold, session_cache: Mutex::default() }
    }

    fn guards_hold(&self) -> bool {
        self.guards_hold.get() == Some(&true)
    }

    /// HDF5 is being closed or opened again, which ends every id.
    pub fn reset(&self) {
        if let Some(mut session_cache) = self.session_cache.try_lock() {
            *session_cache = SessionCache::default();
        }
    }
}

/// One of native's open objects. Each open gives another, and addresses are reused after a close.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Handle(usize);

impl Handle {
    /// A bound for ranges of handles.
    pub const LOWEST: Handle = Handle(0);

    /// # Safety
    /// `object` must be native's, and the handle must not be used in a [`Call`] once it is closed.
    pub unsafe fn new(object: Object) -> Handle {
        Handle(object as usize)
    }

    pub fn object(self) -> Object {
        self.0 as Object
    }
}

/// A query of HDF5 failed.
#[derive(Debug, thiserror::Error)]
#[error("an HDF5 query failed")]
pub(crate) struct Failed;

impl From<Failed> for crate::report::Reason {
    fn from(Failed: Failed) -> Self {
        Self::QueryFailed
    }
}

/// HDF5 signals failure with a negative number.
fn ok<T: Default + PartialOrd>(result: T) -> Result<T, Failed> {
    if result < T::default() { Err(Failed) } else { Ok(result) }
}
