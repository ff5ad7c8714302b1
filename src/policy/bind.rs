//! Decides, at a dataset's first read or write, whether we can do its chunk I/O.

use std::ffi::c_int;
use std::sync::Arc;

use h5jet_core::codec::{MAX_CHUNK_BYTES, id};
use h5jet_core::engine::{Id, NativeCache, Plan};
use h5jet_core::grid::volume;
use h5jet_hdf5::{ChunkIndex, Chunking, Handle, Reason, TypeCache};

use super::filters::{self, Filters};
use super::hdf5::Metadata;
use super::parts::{Binding, Bound, MpiBinding};
use super::rules::{Record, Rules};
use super::{Hdf5, State, hooked};
use crate::runtime::report::Subject;

/// What the report calls a dataset. This reads the file, so the state must not be locked.
pub fn subject(rules: &Rules, hdf5: &dyn Metadata, dataset: Handle) -> Option<Subject> {
    let _independent = hdf5.independent_metadata(dataset)?;

    let rule = Record::of(rules, hdf5, dataset).map(|record| record.rule);
    Some(Subject { rule, ..hooked::subject(hdf5, dataset) })
}

/// Whether a handle's dataset has yet to be bound, and so to get its row in the report.
pub fn is_unbound(state: &mut State, hdf5: &dyn Hdf5, handle: Handle) -> bool {
    state.datasets.attach(hdf5, handle).is_ok_and(|id| state.datasets[id].binding.is_none())
}

/// Counts a handle's dataset in the report's row for `subject` from now on.
pub fn report_as(state: &mut State, handle: Handle, subject: Subject) {
    if let Some(id) = state.datasets.id_of(handle) {
        state.datasets[id].tally = state.runtime.report.tally(subject);
    }
}

/// Binds a dataset, unless it is bound already.
pub fn bind(state: &mut State, hdf5: &dyn Hdf5, id: Id, handle: Handle) {
    if state.datasets[id].binding.is_some() {
        return;
    }
    let _independent = hdf5.independent_metadata(handle);
    let binding = choose(state, hdf5, id, handle);
    let first_filter = match (binding.bound(), &binding) {
        (Some(bound), _) => Some(bound.plan.pipeline.stages()[0].spec.id),
        (_, Binding::Unchunked(_) | Binding::Forward(Reason::NoFilters | Reason::Disabled)) => None,
        _ => hdf5.filters(handle).ok().and_then(|all| Some(all.first()?.id)),
    };
    if let Binding::Accelerate(bound) = &binding {
        state.engine.open(id, bound.plan.clone());
        if state.datasets[id].is_shared || state.datasets.has_written_virtually && bound.writable.is_ok() {
            state.engine.share_with_hdf5(id);
        }
    }
    if first_filter.is_some_and(|first| state.rules.rounds() || matches!(first, id::FZ | id::ZFP | id::SZ3)) {
        state.datasets[id].marks.get_or_insert_default();
    }
    state.datasets[id].binding = Some(binding);
    if state.runtime.report.has_rows() {
        resolve_layout(state, hdf5, id, handle);
    }
}

/// Finds out whether an unchunked dataset is virtual. That takes longer than a small read does.
pub fn resolve_layout(state: &mut State, hdf5: &dyn Hdf5, id: Id, handle: Handle) {
    if let Some(binding) = &mut state.datasets[id].binding
        && let Binding::Unchunked(reason) = *binding
    {
        let is_virtual = reason != Reason::Disabled && hdf5.is_virtual(handle);
        *binding = Binding::Forward(if is_virtual { Reason::Virtual } else { reason });
    }
}

fn choose(state: &mut State, hdf5: &dyn Hdf5, id: Id, handle: Handle) -> Binding {
    let access = if state.runtime.settings.disable {
        Err(Reason::Disabled)
    } else if !state.session.may_hold_chunks() {
        Err(Reason::ShuttingDown)
    } else {
        hdf5.file_access(handle)
    };
    let Some(index_kind) = hdf5.index_kind(handle) else {
        return Binding::Unchunked(access.err().filter(|reason| !reason.allows_hooks()).unwrap_or(Reason::NotChunked));
    };
    if access == Err(Reason::Mpi) {
        return bind_mpi(hdf5, handle).unwrap_or(Binding::Forward(Reason::Mpi));
    }
    match access.and_then(|writable| plan(state, hdf5, id, handle, index_kind, writable)) {
        Ok(bound) => Binding::Accelerate(Box::new(bound)),
        Err(reason) => Binding::Forward(reason),
    }
}

/// Makes the binding of a dataset on an MPI driver. Returns none for a dataset without filters.
fn bind_mpi(hdf5: &dyn Hdf5, dataset: Handle) -> Option<Binding> {
    let filters = hdf5.filters(dataset).ok().filter(|filters| !filters.is_empty())?;
    let (chunk, element_bytes) = hdf5.parallel()?.chunk_shape(dataset).ok()?;
    let chunk_bytes = volume(&chunk)? as usize * element_bytes;
    Some(Binding::Mpi(Box::new(MpiBinding { filters, chunk_bytes, was_read: false })))
}

/// Makes the plan for a chunked dataset. `writable` is whether the file allows direct writes.
fn plan(
    state: &mut State,
    hdf5: &dyn Hdf5,
    id: Id,
    handle: Handle,
    index_kind: c_int,
    mut writable: Result<(), Reason>,
) -> Result<Bound, Reason> {
    let Chunking { grid, extent, chunk_bytes, allows_direct, filters: specs, fill, allocates_late, .. } =
        hdf5.chunking(handle)?;
    allows_direct?;
    let loss = state.datasets[id].loss();
    let may_encode = writable != Err(Reason::ReadOnly);
    let Filters { pipeline, objection, registered } =
        filters::choose(hdf5, &state.runtime.settings, &specs, chunk_bytes, loss, may_encode)?;
    if let Some(objection) = objection {
        return Err(objection);
    }
    // Each pass through such a filter loses more, and what HDF5's cache holds decides how many passes a chunk makes. Even a
    // read changes that.
    if may_encode && pipeline.loses_each_pass() {
        return Err(if writable.is_ok() { Reason::Lossy } else { Reason::PageBuffer });
    }
    if pipeline.capacity() > 2 * MAX_CHUNK_BYTES {
        return Err(Reason::ChunkTooLarge);
    }
    let fill = fill?;
    let cache = native_cache(state, hdf5, id, handle)?;
    let index = ChunkIndex::new(index_kind, grid.clone(), may_encode);
    let always_encode = specs.iter().all(|spec| spec.id <= id::FLETCHER32);
    if writable.is_ok() && !always_encode && !hdf5.all_filters_encode(handle) {
        writable = Err(Reason::MissingFilter);
    }
    let tally = state.datasets[id].tally.clone();
    Ok(Bound {
        plan: Arc::new(Plan::new(grid, pipeline, fill, cache, tally, state.runtime.helpers.offloads)),
        index,
        writable,
        filters: registered,
        types: TypeCache::default(),
        extent: Some(extent.clone()),
        reach: extent,
        written: false,
        allocates_late,
    })
}

/// HDF5's chunk cache for a dataset. Asking is slow, and without an access list of its own the dataset has its file's.
fn native_cache(state: &mut State, hdf5: &dyn Hdf5, id: Id, handle: Handle) -> Result<NativeCache, Reason> {
    let dataset = &state.datasets[id];
    let file = dataset.may_keep.then_some(dataset.file());
    let cache = match state.files.default_cache {
        Some((known, cache)) if Some(known) == file => cache,
        _ => hdf5.chunk_cache(handle)?,
    };
    state.files.default_cache = file.map(|file| (file, cache));
    Ok(hooked::native_cache(state.runtime, cache))
}
