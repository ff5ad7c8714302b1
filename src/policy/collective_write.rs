//! Begins and concludes a [collective write](super::collective). Its datasets have been bound as any others are.

use h5jet_core::Direction;
use h5jet_core::engine::{DatasetWrite, Id};
use h5jet_core::grid::{Lent, Source};
use h5jet_core::meter::Tracer;
use h5jet_hdf5::abi::Status;
use h5jet_hdf5::{Handle, Reason, Request, Target};
use tracing::debug;

use super::collective::{Collective, RankSummary};
use super::hdf5::Parallel;
use super::parts::{Binding, Bound, Dataset, MpiBinding};
use super::{Failure, Hdf5, State};
use crate::runtime::LOG_TARGET;

fn mpi_binding(dataset: &mut Dataset) -> Option<&mut MpiBinding> {
    if let Some(Binding::Mpi(binding)) = &mut dataset.binding { Some(binding) } else { None }
}

/// Begins a collective write with filters. Returns none for any other write, and does so on every rank alike.
pub fn begin(
    state: &mut State,
    hdf5: &dyn Hdf5,
    requests: &mut [Request],
    ids: &[Id],
) -> Result<Option<Collective>, Failure> {
    let first = ids.iter().position(|id| mpi_binding(&mut state.datasets[*id]).is_some());
    let (Some(first), Some(hdf5)) = (first, hdf5.parallel()) else { return Ok(None) };
    if !hdf5.is_collective() {
        return Ok(None);
    }
    let must_agree = state.collectives.is_wanted();
    let (mut filters, mut lacks_filter, mut chunk_bytes) = (Vec::new(), false, 0);
    for id in ids {
        let Some(binding) = mpi_binding(&mut state.datasets[*id]) else { continue };
        // Filters that we cannot speed up may still have to be rescued.
        if must_agree || binding.for_writing().is_ok() {
            filters.extend(binding.filters.iter().map(|filter| filter.id));
        }
        lacks_filter |=
            must_agree && binding.filters.iter().any(|filter| !filter.is_optional() && !hdf5.has_filter(filter.id));
        chunk_bytes = chunk_bytes.max(binding.chunk_bytes);
    }
    let swapped = hdf5.swap_filters(&filters);
    let limit = state.engine.selection_limit();
    let tracer = state.runtime.meters.tracer;
    let (mut writes, mut datasets, mut is_known) = (Vec::new(), Vec::new(), true);
    for (request, id) in requests.iter_mut().zip(ids) {
        let binding = mpi_binding(&mut state.datasets[*id]);
        let has_filters = binding.is_some();
        let bound = binding.ok_or(Reason::Mpi).and_then(MpiBinding::for_writing);
        match bound.and_then(|bound| if swapped.is_some() { Ok(bound) } else { Err(Reason::Mpi) }) {
            Ok(bound) => {
                let source = lend(hdf5, bound, request, limit, tracer);
                // The first write to a dataset that is allocated late also filters every chunk's fill.
                is_known &= !bound.allocates_late && matches!(source, Ok(_) | Err(Reason::EmptySelection));
                bound.plan.tally.accelerated(Direction::Write);
                writes.push(DatasetWrite { plan: bound.plan.clone(), source: source.ok() });
                datasets.push(request.dataset());
            }
            Err(reason) => {
                is_known &= !has_filters;
                state.datasets[*id].tally.forwarded(Direction::Write, reason.key());
            }
        }
    }
    debug!(target: LOG_TARGET, datasets = writes.len(), is_known, "standing in for the filters of a collective write");
    let chunk_bytes = swapped.is_some().then_some(chunk_bytes);
    let mut write = state.engine.hooked_write(writes);
    let tally = state.datasets[ids[first]].tally.clone();
    write.forecast.begin();
    let swapped = swapped.unwrap_or_default();
    let mut collective =
        Collective { write, datasets, swapped, rescue: None, agreed_file: None, tally: tally.clone(), tracer };
    if must_agree {
        let objection = if lacks_filter {
            Some("a required filter is missing")
        } else {
            requests.iter().find_map(|request| hdf5.objection(request))
        };
        let summary = RankSummary { objection, is_known, chunk_bytes };
        let dataset = requests[first].dataset();
        let agree = || state.collectives.agree(hdf5, &state.files, &state.session, dataset, summary, &mut collective);
        if let Err(failure) = tally.timed(agree) {
            hdf5.restore_filters(collective.swapped);
            return Err(failure);
        }
    }
    Ok(Some(collective))
}

fn lend(
    hdf5: &dyn Parallel,
    bound: &mut Bound,
    request: &mut Request,
    limit: usize,
    tracer: Tracer,
) -> Result<Source, Reason> {
    // Each handle to a dataset in an MPI file has its own binding, so the extent may have changed through another.
    let (extent, _) = hdf5.extents(request.dataset())?;
    match hdf5.lend(
        request,
        Target { grid: bound.plan.grid.clone(), extent: &extent, limit, tracer },
        &mut bound.types,
    )? {
        // With the program's leave, HDF5 converts and transforms in the buffer itself.
        Lent::Source(source) if !hdf5.may_modify_buffer() => Ok(source),
        _ => Err(Reason::InvalidCall),
    }
}

/// Restores the filters, and has the ranks agree on the outcome. Fails only if HDF5's call, whose `status` is given,
/// has succeeded.
pub fn conclude(
    state: &mut State,
    hdf5: &dyn Parallel,
    mut collective: Collective,
    status: Status,
) -> Result<(), Failure> {
    hdf5.restore_filters(std::mem::take(&mut collective.swapped));
    let tally = collective.tally.clone();
    let list = state.session.default_list();
    tally.timed(|| state.collectives.agree_on_outcome(hdf5, &mut state.engine, list, collective, status >= 0))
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
