//! What must happen before a call other than a read, a write or a close is forwarded.

use h5jet_core::engine::{Id, WriteBack};
use h5jet_core::grid::Dims;
use h5jet_hdf5::{ChunkError, FileNumber, Handle, abi};
use tracing::debug;

use super::effect::{DatasetEffect, DirectChunk, Effect};
use super::{Failure, Hdf5, State, close, hand_over, limits, write_back};
use crate::runtime::LOG_TARGET;

/// Does what `effect` demands of a call on `object`, whose type of id is `kind`. The call must fail if this does.
pub fn prepare(state: &mut State, hdf5: &dyn Hdf5, object: Handle, kind: i32, effect: &Effect) -> Result<(), Failure> {
    if let Effect::CloseEagerly = effect {
        state.session.close_eagerly();
    }
    if state.is_idle() {
        return Ok(());
    }
    debug!(target: LOG_TARGET, ?effect, "barrier");
    match effect {
        Effect::Harmless => Ok(()),
        Effect::Dataset(effect) => before_dataset_call(state, hdf5, object, effect),
        Effect::Flush(kind) => {
            let file = state.scope(hdf5, object, *kind);
            close::store_file(state, hdf5, file, WriteBack::AllAndKeep);
            write_back::check_file(state, hdf5, file)
        }
        Effect::Expose => {
            let file = state.scope(hdf5, object, abi::ID_FILE);
            close::store_file_early(state, hdf5, file, WriteBack::AllAndKeep);
            write_back::check_file(state, hdf5, file)
        }
        Effect::Measure => {
            if state.engine.queued_datasets().next().is_some() {
                let file = state.scope(hdf5, object, kind);
                let ids: Vec<_> = state.engine.queued_datasets().filter(|id| state.datasets.is_in(*id, file)).collect();
                write_back::store(state, hdf5, &ids, WriteBack::Queued);
            }
            Ok(())
        }
        Effect::Unlink { is_path } => {
            if !state.kept.is_empty() {
                let file = if *is_path { None } else { state.scope(hdf5, object, kind) };
                close::release_all(state, hdf5, file);
            }
            Ok(())
        }
        Effect::Copy(source) => {
            let source = if state.session.must_close_eagerly() { None } else { *source };
            close::store_file_early(state, hdf5, source, WriteBack::AllAndKeep);
            write_back::check_file_stored(state, hdf5, source)?;
            write_back::check_file(state, hdf5, source.or_else(|| state.scope(hdf5, object, kind)))
        }
        Effect::Refresh => before_refresh(state, hdf5, object),
        Effect::CloseEagerly | Effect::Barrier => start_afresh(state, hdf5, state.scope(hdf5, object, kind)),
    }
}

/// Compresses the chunks that collective writes left uncompressed, since a close must not move what has been flushed.
/// Every rank must do so, as every rank flushes.
pub fn before_file_flush(state: &mut State, hdf5: &dyn Hdf5, object: Handle, kind: i32) {
    let list = state.session.default_list();
    for (file, failure) in state.collectives.before_flush(hdf5, list, object, kind) {
        write_back::record_file_loss(state, file, failure);
    }
}

/// Stores all that is held for a file, and drops its datasets' plans.
fn start_afresh(state: &mut State, hdf5: &dyn Hdf5, file: Option<FileNumber>) -> Result<(), Failure> {
    close::store_file_early(state, hdf5, file, WriteBack::All);
    for id in state.datasets.in_file(file) {
        state.unbind(id);
    }
    write_back::check_file_stored(state, hdf5, file)
}

fn before_refresh(state: &mut State, hdf5: &dyn Hdf5, handle: Handle) -> Result<(), Failure> {
    // HDF5 refreshes nothing in a file that is open for writing, and opens a virtual dataset's sources in the same way.
    if hdf5.is_writable(handle) == Ok(true) {
        return Ok(());
    }
    let id = state.datasets.attach(hdf5, handle)?;
    if (!state.engine.is_empty() || !state.kept.is_empty()) && hdf5.is_virtual(handle) {
        for file in hand_over::source_files(state, hdf5, state.datasets[id].file()) {
            start_afresh(state, hdf5, Some(file))?;
        }
    }
    close::release(state, hdf5, id);
    state.unbind(id);
    Ok(())
}

fn before_dataset_call(
    state: &mut State,
    hdf5: &dyn Hdf5,
    handle: Handle,
    effect: &DatasetEffect,
) -> Result<(), Failure> {
    let id = state.datasets.attach(hdf5, handle)?;
    if matches!(effect, DatasetEffect::Resize(_) | DatasetEffect::WriteChunk(_)) {
        state.fork.adopt_file_of(id, &state.datasets, &mut state.engine);
    }
    match effect {
        DatasetEffect::Resize(extent) => before_resize(state, hdf5, id, handle, extent),
        DatasetEffect::Flush | DatasetEffect::Inspect => {
            write_back::store(state, hdf5, &[id], WriteBack::AllAndKeep);
            write_back::check_dataset(state, hdf5, id)
        }
        DatasetEffect::ReadChunk(origin) => before_chunk_call(state, hdf5, id, origin, false),
        DatasetEffect::WriteChunk(origin) => before_chunk_call(state, hdf5, id, origin, true),
    }
}

fn before_resize(state: &mut State, hdf5: &dyn Hdf5, id: Id, handle: Handle, extent: &[u64]) -> Result<(), Failure> {
    let is_smaller_than = |old: &[u64]| extent.iter().zip(old).any(|(new, old)| new < old);
    let shrinks = || hdf5.extents(handle).map(|(old, _)| is_smaller_than(&old));
    if state.collectives.is_wanted() && shrinks() != Ok(false) {
        state.collectives.note_cached(hdf5, handle);
    }
    let dataset = &mut state.datasets[id];
    if let Some(bound) = dataset.accelerated() {
        bound.extent = None;
    }
    // When an extent shrinks, HDF5 rewrites the chunks that are cut, through its own cache.
    if (dataset.binding.is_none() || state.rules.uses_marks()) && shrinks() == Ok(true) {
        dataset.is_shared = true;
        hand_over::stop_rounding(state, hdf5, id);
    }
    let Some(bound) = state.datasets[id].accelerated() else { return write_back::check_intact(state, id) };
    if !is_smaller_than(&bound.reach) {
        bound.extend_reach(extent);
        write_back::retry_if_stranded(state, hdf5, id)?;
        return write_back::check_intact(state, id);
    }
    let is_valid = extent.iter().zip(&bound.plan.grid.max).all(|(len, max)| len <= max);
    // HDF5 drops the other chunks from its own cache. Deleting a stored one can corrupt a single-chunk index.
    let counts = bound.plan.grid.counts(extent);
    let survives = |index: &Dims| !is_valid || index.iter().zip(&counts).all(|(i, count)| i < count);
    state.datasets[id].is_shared = true;
    write_back::note_early_store(state, &[id]);
    write_back::store_some(state, hdf5, &[id], WriteBack::All, survives);
    write_back::check_dataset(state, hdf5, id)?;
    state.unbind(id);
    Ok(())
}

fn before_chunk_call(
    state: &mut State,
    hdf5: &dyn Hdf5,
    id: Id,
    origin: &[u64],
    is_write: bool,
) -> Result<(), Failure> {
    let Some(bound) = state.datasets[id].accelerated() else { return write_back::check_intact(state, id) };
    let index = bound.plan.grid.index_of(origin);
    // Even a chunk about to be replaced is stored, for the program's write may fail.
    write_back::drive(state, hdf5, |engine, store| engine.write_back_chunk(store, id, &index));
    write_back::check_dataset(state, hdf5, id)?;
    if is_write && let Some(bound) = state.datasets[id].accelerated() {
        bound.index.note_other_write(true);
        state.engine.forget_chunk(&(id, index));
    }
    Ok(())
}

/// Guards the program's own direct write, after [`prepare`]. HDF5 itself reports anything that is wrong with that
/// write.
pub fn before_direct_write(state: &mut State, hdf5: &dyn Hdf5, handle: Handle, chunk: &DirectChunk) {
    let Some(id) = state.datasets.id_of(handle) else { return };
    limits::before_forwarded_write(state, hdf5, id, || chunk.bytes.len() as u64);
    if let Some(bound) = state.datasets[id].accelerated()
        && bound.writable.is_ok()
        && let Ok((extent, _)) = hdf5.extents(handle)
        && let Some(index) = bound.plan.grid.chunk_at(&chunk.origin, &extent)
        && let Ok(io) = hdf5.isolated()
        && let Err(ChunkError::Lost(cause)) =
            io.make_way(&mut bound.index, handle, &index, chunk.mask, chunk.bytes.len())
    {
        write_back::record_loss(state, hdf5, id, cause);
    }
}
