//! Begins and concludes a [collective write](super::collective) under `H5JET_RANKS=all`. Any other call on an MPI file
//! is forwarded like the rest.

use h5jet_core::engine::Id;
use h5jet_hdf5::abi::Status;
use h5jet_hdf5::{Handle, Reason, Request};
use tracing::debug;

use super::collective::{Collective, RankSummary};
use super::hdf5::Parallel;
use super::hooked::{HookedCall, Hooking};
use super::parts::{Binding, Dataset, MpiBinding};
use super::{Failure, Hdf5, State, hand_over};
use crate::runtime::LOG_TARGET;

fn mpi_binding(dataset: &mut Dataset) -> Option<&mut MpiBinding> {
    if let Some(Binding::Mpi(binding)) = &mut dataset.binding { Some(binding) } else { None }
}

/// Begins a collective write with filters, if the ranks are to work together. Returns none for any other write, and
/// does so on every rank alike.
pub fn begin(
    state: &mut State,
    hdf5: &dyn Hdf5,
    requests: &mut [Request],
    ids: &[Id],
) -> Result<Option<Collective>, Failure> {
    let first = ids.iter().position(|id| mpi_binding(&mut state.datasets[*id]).is_some());
    let (Some(first), Some(hdf5)) = (first, hdf5.parallel()) else { return Ok(None) };
    if !state.collectives.is_wanted() || !hdf5.is_collective() {
        return Ok(None);
    }
    let (mut filters, mut lacks_filter, mut chunk_bytes) = (Vec::new(), false, 0);
    let (mut parts, mut datasets) = (Vec::new(), Vec::new());
    for (position, id) in ids.iter().enumerate() {
        let mut reason = Reason::NoFilters;
        if let Some(binding) = mpi_binding(&mut state.datasets[*id]) {
            filters.extend(binding.filters.iter().map(|filter| filter.id));
            lacks_filter |= binding.filters.iter().any(|filter| !filter.is_optional() && !hdf5.has_filter(filter.id));
            (chunk_bytes, reason) = (chunk_bytes.max(binding.chunk_bytes), Reason::Mpi);
        }
        let part = hand_over::forwarded(state, hdf5, (position, &requests[position]), *id, reason);
        if let Hooking::Dataset(_) = part.hooking {
            datasets.push(requests[position].dataset());
        }
        parts.push(part);
    }
    // Filters that we cannot speed up may still have to be rescued.
    let chunk_bytes = hdf5.hook_filters(&filters, state.hooks.hooks).map(|_| chunk_bytes);
    let call = HookedCall::begin(state.hooks, hdf5, requests, &parts);
    debug!(target: LOG_TARGET, datasets = datasets.len(), call.is_known, "sharing a collective write");
    let objection = if lacks_filter {
        Some("a required filter is missing")
    } else {
        requests.iter().find_map(|request| hdf5.objection(request))
    };
    let summary = RankSummary { objection, chunk_bytes };
    let (tally, dataset) = (parts[first].tally.clone(), requests[first].dataset());
    let mut collective = Collective { call, datasets, rescue: None, agreed: None, tally: tally.clone() };
    tally.timed(|| state.collectives.agree(hdf5, &state.files, &state.session, dataset, summary, &mut collective))?;
    Ok(Some(collective))
}

/// Has the ranks agree on the outcome. Fails only if HDF5's call, whose `status` is given, has succeeded.
pub fn conclude(state: &mut State, hdf5: &dyn Parallel, collective: Collective, status: Status) -> Result<(), Failure> {
    let tally = collective.tally.clone();
    let list = state.session.default_list();
    tally.timed(|| state.collectives.agree_on_outcome(hdf5, list, collective, status >= 0))
}

/// Takes note of a read, which may leave chunks in HDF5's cache.
pub fn before_read(state: &mut State, hdf5: &dyn Hdf5, id: Id, handle: Handle) {
    if let Some(binding) = mpi_binding(&mut state.datasets[id])
        && !binding.was_read
    {
        binding.was_read = true;
        state.collectives.note_cached(hdf5, handle);
    }
}
