//! Decides whether someone else's filter function may run on our threads, and readies it for that.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use h5jet_core::codec::{FilterSpec, Foreign, id};

use super::foreign::FilterRunner;
use super::{Call, Reason};

/// Filters whose source we have read: they keep nothing between calls, and call HDF5 only for memory and errors. Each
/// entry has the filter's id, a word from its name, and whether it is lossless.
const VETTED: [(u32, &str, bool); 7] = [
    (id::SZIP, "szip", true),
    // It drops only bits that are no part of a value.
    (id::NBIT, "nbit", true),
    (id::SCALEOFFSET, "scaleoffset", false),
    (id::BZIP2, "bzip2", true),
    (id::FCIDECOMP, "jpeg-ls", false),
    (id::SZ3, "sz3", false),
    (id::SPERR, "sperr", false),
];

/// Filters that keep their settings in globals, or ask HDF5 to swap bytes.
const KNOWN_UNSAFE: [u32; 4] = [id::BLOSC, id::ZFP, id::SZ, id::BLOSC2];

/// A filter function that is in use on our threads. The program can replace it at any time.
pub struct BorrowedFilter {
    id: u32,
    address: usize,
    calls_hdf5: &'static AtomicBool,
}

impl Call {
    /// Readies the function that is registered for `spec` to run on our threads, or says why it may not.
    /// `is_vouched_for` is the user's word that the function is re-entrant.
    ///
    /// Returns the stage for a pipeline, and what [`Call::is_still_usable`] needs to check the function later.
    pub fn borrow_filter(
        &self,
        spec: &FilterSpec,
        chunk_bytes: usize,
        is_vouched_for: bool,
    ) -> Result<(Foreign, BorrowedFilter), Reason> {
        let id = spec.id;
        let found = self.registered_filter(id).ok_or(Reason::SerialFilter)?;
        let vetted = VETTED.iter().find(|(known, word, _)| *known == id && found.name.contains(word));
        let is_trusted = id == id::DEFLATE || vetted.is_some() || found.declares_safety;
        if !is_trusted && !is_vouched_for {
            return Err(if KNOWN_UNSAFE.contains(&id) { Reason::SerialFilter } else { Reason::UnknownFilter });
        }
        let address = found.function as usize;
        // With a level that we accept, HDF5's deflate can only fail for want of memory, so it can do without shims.
        if !self.patch_imports(address, id::is_built_in(id)) && id != id::DEFLATE {
            return Err(Reason::SerialFilter);
        }
        let (calls_hdf5, is_new) = calls_hdf5_flag(address);
        // The function's library is patched and stays loaded, and we, its authors or the user have vouched for it.
        let runner = FilterRunner { function: found.function, spec: spec.clone(), calls_hdf5 };
        if is_new && !is_trusted && found.encodes {
            runner.trial_run(chunk_bytes);
        }
        if calls_hdf5.load(Relaxed) {
            return Err(Reason::SerialFilter);
        }
        let lossless = vetted.is_some_and(|(.., lossless)| *lossless);
        let foreign = Foreign { id, lossless, is_vetted: vetted.is_some(), function: Arc::new(runner) };
        Ok((foreign, BorrowedFilter { id, address, calls_hdf5 }))
    }

    /// Whether a borrowed function is still the registered one, and has not been found to call HDF5.
    pub fn is_still_usable(&self, &BorrowedFilter { id, address, calls_hdf5 }: &BorrowedFilter) -> bool {
        !calls_hdf5.load(Relaxed) && (id::is_built_in(id) || self.filter_function(id) == Some(address))
    }
}

/// The flag that says whether the function at `address` has ever called HDF5, and whether the function is new to us.
fn calls_hdf5_flag(address: usize) -> (&'static AtomicBool, bool) {
    static FLAGS: Mutex<BTreeMap<usize, &AtomicBool>> = Mutex::new(BTreeMap::new());
    let mut flags = FLAGS.lock().unwrap_or_else(PoisonError::into_inner);
    let is_new = !flags.contains_key(&address);
    (flags.entry(address).or_insert_with(|| Box::leak(Box::default())), is_new)
}
