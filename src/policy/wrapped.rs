//! The datasets of HDF5 1.10 and 1.12, whose reads and writes come to us through wrappers. Every call is forwarded, on
//! the [hooked route](super::hooked) if it can be.
//!
//! We hear of no close. A dataset is known by its id, which HDF5 does not use again, and closed ids are swept up.

use std::sync::Arc;

use h5jet_core::meter::Tally;
use h5jet_hdf5::abi::Hid;
use h5jet_hdf5::{Handle, Reason, Request};
use rustc_hash::FxHashMap;

use super::hdf5::Hookable;
use super::hooked::{self, Forwarded, Hooking, HostHooks};
use super::parts::Limits;

/// What we know of one id.
#[derive(Clone)]
pub enum Known {
    Settled(Forwarded),
    /// The dataset is not chunked, and has had one small call.
    Unchunked,
    /// The id is not that of one of native's datasets.
    Foreign,
}

#[derive(Default)]
pub struct WrappedDatasets {
    by_id: FxHashMap<Hid, Known>,
    /// How many ids there may be before the closed ones are swept up.
    sweep_at: usize,
    pub limits: Limits,
}

impl WrappedDatasets {
    #[inline]
    pub fn get(&self, id: Hid) -> Option<&Known> {
        self.by_id.get(&id)
    }

    /// Remembers an id. Returns all the ids, if it is time to find out which have been closed.
    pub fn insert(&mut self, id: Hid, known: Known) -> Vec<Hid> {
        self.by_id.insert(id, known);
        if self.by_id.len() > self.sweep_at { self.by_id.keys().copied().collect() } else { Vec::new() }
    }

    pub fn sweep(&mut self, closed: &[Hid]) {
        for id in closed {
            self.by_id.remove(id);
        }
        self.sweep_at = 2 * self.by_id.len() + 8;
    }

    /// Forgets every id, as HDF5 has been closed and will use them again.
    pub fn clear(&mut self) {
        self.by_id.clear();
    }
}

/// Whether a dataset's first call can be forwarded with no more questions, which would take longer than the call.
pub fn is_small_and_unchunked(host: HostHooks, hdf5: &dyn Hookable, request: &Request) -> bool {
    !host.runtime.report.has_rows()
        && hdf5.index_kind(request.dataset()).is_none()
        && !hdf5.may_be_large_and_virtual(request)
}

/// Finds out what the hooks can do for a dataset. This thread must be inside HDF5.
pub fn examine(host: HostHooks, hdf5: &dyn Hookable, dataset: Handle) -> Known {
    let runtime = host.runtime;
    let Some(_independent) = hdf5.independent_metadata(dataset) else { return Known::Foreign };
    let tally = match runtime.report.has_rows() {
        true => runtime.report.tally(hooked::subject(hdf5, dataset)),
        false => Tally::new(runtime.meters.clone()),
    };
    let (reason, hooking) = match hdf5.index_kind(dataset) {
        None if hdf5.is_virtual(dataset) => (Reason::Virtual, Hooking::Virtual(Arc::default())),
        None => (Reason::NotChunked, Hooking::Nothing),
        Some(_) => match host.hook(hdf5, dataset, tally.clone(), None) {
            Ok(hooked) => (Reason::OldHdf5, Hooking::Dataset(hooked)),
            Err(reason) => (reason, Hooking::Nothing),
        },
    };
    Known::Settled(Forwarded { position: 0, tally, reason, hooking })
}
