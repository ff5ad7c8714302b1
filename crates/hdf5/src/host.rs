//! One copy of HDF5 that we serve.

use std::collections::HashMap;
use std::sync::OnceLock;

use h5jet_core::grid::{Conversion, Number};
use h5jet_loader::{Library, Version};
use parking_lot::Mutex;

use super::abi::{Class, Hid};
use super::api::Api;

/// A supported copy of HDF5, with its functions and what we have learnt about it.
pub struct Host {
    pub library: &'static Library,
    pub(crate) api: Api,
    /// The native connector's callbacks; none for an HDF5 that we [wrap](Version::is_wrapped).
    pub native: Option<Class>,
    pub version: Version,
    /// Whether direct chunk I/O is known to be safe. For an HDF5 newer than any tested, this is unset until
    /// [`Call::prove_guards`](crate::Call::prove_guards) has run.
    pub(crate) guards_hold: OnceLock<Result<(), String>>,
    pub(crate) session_cache: Mutex<SessionCache>,
}

/// What stays valid until HDF5 is closed.
#[derive(Default)]
pub(crate) struct SessionCache {
    /// Our error class, and its major and minor message.
    pub(crate) error_ids: Option<[Hid; 3]>,
    /// Our equivalents of HDF5's conversions, by the pair of types and the address of HDF5's function for that pair.
    pub(crate) conversions: HashMap<(TypePair, usize), Option<Conversion>>,
}

/// The source and the target type of a conversion, each with whether it is an enumeration.
pub(crate) type TypePair = [(Number, bool); 2];

impl Host {
    pub(crate) fn new(library: &'static Library, api: Api, native: Option<Class>, version: Version) -> Host {
        let guards_hold = if version.is_tested() { Ok(()).into() } else { OnceLock::new() };
        Host { library, api, native, version, guards_hold, session_cache: Mutex::default() }
    }

    /// Whether our functions may stand in this HDF5's table of filters.
    pub(crate) fn takes_hooks(&self) -> bool {
        self.guards_hold() && self.api.H5Z_find.is_some()
    }

    /// The address of the header of the object that HDF5 is working on, or zero if this HDF5 does not show it.
    ///
    /// # Safety
    /// HDF5 must be calling a filter on this thread, in a call that the program made on it.
    pub(crate) unsafe fn current_owner(&self) -> u64 {
        // SAFETY: the caller's promise.
        self.api.internals.as_ref().map_or(0, |internals| unsafe { (internals.H5CX_get_tag)() })
    }

    pub(crate) fn guards_hold(&self) -> bool {
        matches!(self.guards_hold.get(), Some(Ok(())))
    }

    /// Forgets what was cached, as HDF5 is being closed or opened again, which ends every id.
    pub fn reset(&self) {
        if let Some(mut session_cache) = self.session_cache.try_lock() {
            *session_cache = SessionCache::default();
        }
    }
}
