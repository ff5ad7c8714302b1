//! Storing held chunks, and telling the program of the chunks that could not be stored.
//!
//! A *stuck* dataset holds chunks whose store failed. Each call that needs them in the file tries again, and fails if
//! that does, so a program that makes room loses nothing. A *loss* is final: the chunks are gone.

use std::path::PathBuf;

use h5jet_core::engine::{Engine, Id, WriteBack};
use h5jet_core::grid::Dims;
use h5jet_core::meter::Activity;
use h5jet_hdf5::{FileNumber, Identity};

use super::parts::Binding;
use super::state::new_engine;
use super::store::ChunkStore;
use super::{Failure, Hdf5, State};
use crate::runtime::progress::ProgressBar;

/// Runs the engine against the program's files, and records any loss.
pub(super) fn drive<T>(state: &mut State, hdf5: &dyn Hdf5, work: impl FnOnce(&mut Engine, &mut ChunkStore) -> T) -> T {
    let mut store = ChunkStore::new(hdf5, &mut state.datasets, state.runtime.meters.tracer);
    let result = work(&mut state.engine, &mut store);
    let by_hdf5 = store.finish();
    if by_hdf5.is_empty() && !state.engine.has_losses() {
        return result;
    }
    let by_us = state.engine.take_losses().into_iter().map(|(id, error)| (id, error.to_string()));
    for (id, cause) in by_us.chain(by_hdf5) {
        record_loss(state, hdf5, id, cause);
    }
    result
}

/// Stores these datasets' chunks. A dataset for which that fails is left stuck.
pub fn store(state: &mut State, hdf5: &dyn Hdf5, ids: &[Id], how: WriteBack) {
    store_some(state, hdf5, ids, how, |_| true);
}

/// Stores only the chunks whose index is `wanted`.
pub fn store_some(state: &mut State, hdf5: &dyn Hdf5, ids: &[Id], how: WriteBack, wanted: impl Fn(&Dims) -> bool) {
    if !ids.iter().any(|id| state.engine.is_dirty(*id)) {
        return;
    }
    let runtime = state.runtime;
    drive(state, hdf5, |engine, store| {
        let _span = runtime.meters.tracer.span(Activity::Settle);
        if runtime.settings.progress {
            store.progress = Some(ProgressBar::new(ids.iter().map(|id| engine.dirty_chunks(*id) as u64).sum()));
        }
        engine.write_back(store, ids, how, wanted);
    });
}

/// Takes note that partial chunks are about to be stored for a call that would not make HDF5 store its own.
pub fn note_early_store(state: &mut State, ids: &[Id]) {
    for &id in ids {
        if state.engine.has_partial(id) {
            state.datasets[id].thrashing.note_early_store();
        }
    }
}

/// Tries again to store what these stuck datasets hold.
pub fn retry(state: &mut State, hdf5: &dyn Hdf5, ids: &[Id]) -> Result<(), Failure> {
    if !ids.is_empty() {
        drive(state, hdf5, |engine, store| engine.retry(store, ids));
    }
    for id in ids {
        check_stored(state, hdf5, *id)?;
    }
    Ok(())
}

/// Tries again if a failed overwrite has left the dataset's chunk index unfit for any other use, and fails if it still
/// is.
pub fn retry_if_stranded(state: &mut State, hdf5: &dyn Hdf5, id: Id) -> Result<(), Failure> {
    let is_stranded =
        |state: &mut State| state.datasets[id].accelerated().is_some_and(|bound| bound.index.is_stranded());
    if !is_stranded(state) {
        return Ok(());
    }
    let retried = retry(state, hdf5, &[id]);
    if is_stranded(state) { retried } else { Ok(()) }
}

/// Drops the chunks that are held back, as the dataset is about to close. That is no loss if the dataset has been
/// deleted.
pub fn give_up(state: &mut State, hdf5: &dyn Hdf5, id: Id) {
    let Some(handle) = state.datasets[id].handle() else { return };
    if !state.is_held_back(id) {
        return;
    }
    if hdf5.is_linked(handle) {
        if let Some(cause) = state.engine.stuck().get(&id) {
            record_loss(state, hdf5, id, cause.to_string());
        } else if let Err(failure) = check_stored(state, hdf5, id) {
            // The parent still has the chunks, so this child must only be kept from using the dataset without them.
            state.losses.forbid(state.datasets[id].identity(), failure);
        }
    }
    discard(state, hdf5, id);
}

/// Drops all of a dataset's chunks, stored or not.
pub fn discard(state: &mut State, hdf5: &dyn Hdf5, id: Id) {
    state.engine.forget(id);
    let dataset = &mut state.datasets[id];
    if let (Some(handle), Some(bound), Ok(io)) = (dataset.handle(), dataset.accelerated(), hdf5.isolated()) {
        io.abandon(&mut bound.index, handle);
    }
}

/// Replaces the engine after a panic. The old engine is not to be trusted, so what it held counts as lost.
pub fn abandon_engine(state: &mut State, hdf5: &dyn Hdf5, cause: &str) {
    state.session.is_self_contained = false;
    let broken = std::mem::replace(&mut state.engine, new_engine(state.runtime));
    for id in state.datasets.in_file(None) {
        if matches!(state.datasets[id].binding.take(), Some(Binding::Accelerate(bound)) if bound.written) {
            record_loss(state, hdf5, id, cause.into());
        }
    }
    drop(broken);
}

/// Records that a dataset has lost data, unless it has a loss already.
pub fn record_loss(state: &mut State, hdf5: &dyn Hdf5, id: Id, cause: String) {
    let dataset = &state.datasets[id];
    if check_intact(state, id).is_ok() {
        let loss = Failure::Lost { dataset: dataset.describe(hdf5), cause };
        let path = path_of(state, dataset.file()).or_else(|| Some(hdf5.file_name(dataset.handle()?).into()));
        state.losses.publish(dataset.identity(), loss, path.as_deref());
    }
}

/// Records a loss that no open dataset is to blame for.
pub fn record_file_loss(state: &mut State, file: FileNumber, failure: Failure) {
    let path = path_of(state, file);
    state.losses.publish(*Identity::within(file).start(), failure, path.as_deref());
}

fn path_of(state: &State, file: FileNumber) -> Option<PathBuf> {
    state.limits.file(file)?.disk.path()
}

/// Fails if the dataset has lost data.
pub fn check_intact(state: &State, id: Id) -> Result<(), Failure> {
    state.losses.check(state.datasets[id].identity())
}

/// Fails if any of the dataset's data is held back.
pub fn check_stored(state: &State, hdf5: &dyn Hdf5, id: Id) -> Result<(), Failure> {
    let describe = || state.datasets[id].describe(hdf5);
    match state.engine.stuck().get(&id) {
        Some(cause) => Err(Failure::NotStored { dataset: describe(), cause: cause.clone() }),
        None if state.engine.inherits(id) => Err(Failure::HeldByParent { dataset: describe() }),
        None => Ok(()),
    }
}

/// Fails if any of the dataset's data is lost or held back.
pub fn check_dataset(state: &State, hdf5: &dyn Hdf5, id: Id) -> Result<(), Failure> {
    check_intact(state, id)?;
    check_stored(state, hdf5, id)
}

/// Fails if any of the file's data is held back.
pub fn check_file_stored(state: &State, hdf5: &dyn Hdf5, file: Option<FileNumber>) -> Result<(), Failure> {
    let suspects = if state.engine.inherits_any() { state.datasets.in_file(file) } else { state.stuck_in(file) };
    for id in suspects {
        check_stored(state, hdf5, id)?;
    }
    Ok(())
}

/// Fails if any of the file's data is lost or held back.
pub fn check_file(state: &State, hdf5: &dyn Hdf5, file: Option<FileNumber>) -> Result<(), Failure> {
    state.losses.check_file(file)?;
    check_file_stored(state, hdf5, file)
}
