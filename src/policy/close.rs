//! Closing datasets, files and HDF5.
//!
//! Programs often open a dataset, write a frame and close it again. So that held chunks can outlive that, we may report
//! success and keep the native handle, to close it when something depends on that.

use std::path::Path;
use std::sync::Arc;

use h5jet_core::codec::fz::DatasetMarks;
use h5jet_core::engine::{Holding, Id, WriteBack};
use h5jet_hdf5::abi::{self, Hid};
use h5jet_hdf5::{FileNumber, Handle, Reason};
use tracing::debug;

use super::hooked::Hooking;
use super::parts::{CloseStage, File};
use super::{Failure, Hdf5, State, limits, write_back};
use crate::runtime::LOG_TARGET;
use crate::runtime::exit_status::inode;
use crate::runtime::stderr::warn;

/// The most handles that are kept in one queue. Each kept handle costs HDF5 some tens of kilobytes.
const MAX_KEPT: usize = 128;
/// The lower limit that applies if the oldest dataset's chunks are all complete, and only have to be stored.
const MAX_FINISHING: usize = 32;

/// What has become of a dataset handle that the program is closing.
pub struct Closing {
    /// Whether we keep the handle. If not, the handle is to be closed now, whatever the outcome.
    pub is_kept: bool,
    pub outcome: Result<(), Failure>,
    /// The dataset's marks and hooks, which must outlive the close, at which HDF5 filters what it has cached.
    _marks: [Option<Arc<DatasetMarks>>; 2],
    _hooking: Option<Hooking>,
}

impl Closing {
    pub fn now(outcome: Result<(), Failure>) -> Closing {
        Closing { is_kept: false, outcome, _marks: [None, None], _hooking: None }
    }
}

/// Decides what becomes of a dataset handle that the program is closing. `is_top_level` is false inside a forwarded
/// call that closes datasets itself, and goes on to rely on that.
pub fn dataset(state: &mut State, hdf5: &dyn Hdf5, handle: Handle, is_top_level: bool) -> Closing {
    let Some(id) = state.datasets.id_of(handle) else { return Closing::now(Ok(())) };
    let dataset = &state.datasets[id];
    let marks = [dataset.loss().map(|loss| loss.marks.clone()), dataset.exactness.clone()];
    let hooking = dataset.hooking.clone().and_then(Result::ok);
    let is_last = dataset.handles().len() == 1;
    let was_kept = dataset.kept.handle().is_some();
    let stays_open = is_last && store_or_stay_open(state, hdf5, id, handle, is_top_level);
    let outcome = if is_last && state.engine.stuck().contains_key(&id) {
        write_back::check_dataset(state, hdf5, id)
    } else {
        write_back::check_intact(state, id)
    };
    if is_last && !stays_open {
        release(state, hdf5, id);
    }
    state.datasets.detach(handle);
    if stays_open {
        keep(state, hdf5, id, handle);
    } else {
        remove_if_unused(state, id);
    }
    Closing { is_kept: stays_open && !was_kept, outcome, _marks: marks, _hooking: hooking }
}

/// Deals with a dataset's chunks as its last handle is closed. Returns whether the dataset is to stay open.
fn store_or_stay_open(state: &mut State, hdf5: &dyn Hdf5, id: Id, handle: Handle, is_top_level: bool) -> bool {
    let may_stay = is_top_level && !state.session.must_close_eagerly() && can_linger(state, state.datasets[id].file());
    let gains = may_stay && is_worth_keeping(state, id) && hdf5.is_linked(handle);
    if gains && limits::holding(state, id) == Holding::All && !state.is_held_back(id) {
        return true;
    }
    write_back::store(state, hdf5, &[id], WriteBack::All);
    if !state.is_held_back(id) {
        return gains;
    }
    if may_stay && hdf5.is_linked(handle) {
        return true;
    }
    write_back::give_up(state, hdf5, id);
    false
}

/// Closes a dataset whose close arrived inside another call, and has been reported as a success.
pub fn dataset_late(state: &mut State, hdf5: &dyn Hdf5, handle: Handle) {
    let file = hdf5.file_number(handle, abi::ID_DATASET);
    let closing = dataset(state, hdf5, handle, true);
    if !closing.is_kept
        && let (Ok(file), Err(cause)) = (file, close_natively(hdf5, handle))
    {
        write_back::record_file_loss(state, file, Failure::NotClosed(cause));
    }
}

/// Whether the close of a file handle is still to come. Otherwise a kept dataset would hold the file open for good.
fn can_linger(state: &State, file: FileNumber) -> bool {
    !state.session.is_shutting_down() && state.files.to(file).any(|handle| handle.stage != CloseStage::Leaving)
}

fn is_worth_keeping(state: &State, id: Id) -> bool {
    let dataset = &state.datasets[id];
    let evicts = || state.files.to(dataset.file()).any(|file| file.evicts);
    // HDF5 may have cached the dataset's chunks for a virtual one.
    let was_source = || state.limits.file(dataset.file()).is_some_and(|file| file.read_virtually > id);
    let gains = dataset.may_keep && dataset.compresses() && state.engine.holds(id);
    gains && write_back::check_intact(state, id).is_ok() && !evicts() && !was_source()
}

/// Keeps a dataset open, and closes the dataset that has been kept longest if there are now too many.
fn keep(state: &mut State, hdf5: &dyn Hdf5, id: Id, handle: Handle) {
    let dataset = &mut state.datasets[id];
    let is_read_only = dataset.accelerated().is_some_and(|bound| bound.writable == Err(Reason::ReadOnly));
    state.kept.keep(id, &mut dataset.kept, handle, is_read_only);
    state.engine.release_claim(id);
    let Some(oldest) = state.kept.queue(is_read_only).find(|other| *other != id && !state.is_held_back(*other)) else {
        return;
    };
    let is_finishing = state.engine.is_dirty(oldest) && !state.engine.has_partial(oldest);
    if state.kept.queue(is_read_only).count() > if is_finishing { MAX_FINISHING } else { MAX_KEPT } {
        release(state, hdf5, oldest);
    }
}

/// Has a dataset close on time, since the settings of the handle's access list last for as long as it is open.
pub fn never_keep(state: &mut State, hdf5: &dyn Hdf5, handle: Handle) {
    if let Ok(id) = state.datasets.attach(hdf5, handle) {
        state.datasets[id].may_keep = false;
    }
}

/// Really closes a file's kept datasets, apart from those that have chunks held back.
pub fn release_all(state: &mut State, hdf5: &dyn Hdf5, file: Option<FileNumber>) {
    let ids: Vec<Id> = state.kept.all().filter(|id| state.datasets.is_in(*id, file)).collect();
    // The datasets are stored together, so that their chunks are encoded side by side.
    let closed: Vec<Id> = ids.iter().copied().filter(|id| state.datasets[*id].handles().is_empty()).collect();
    write_back::store(state, hdf5, &closed, WriteBack::All);
    for id in ids {
        release(state, hdf5, id);
    }
}

/// Closes a dataset's kept handle, if it has one and can do without.
pub fn release(state: &mut State, hdf5: &dyn Hdf5, id: Id) {
    let Some(handle) = state.datasets[id].kept.handle() else { return };
    debug!(target: LOG_TARGET, id, "closing a kept dataset");
    if state.datasets[id].handles().is_empty() {
        write_back::store(state, hdf5, &[id], WriteBack::All);
        if state.is_held_back(id) && can_linger(state, state.datasets[id].file()) && hdf5.is_linked(handle) {
            return;
        }
        write_back::give_up(state, hdf5, id);
    }
    state.kept.take(&mut state.datasets[id].kept);
    if let Err(cause) = close_natively(hdf5, handle) {
        write_back::record_loss(state, hdf5, id, cause);
    }
    remove_if_unused(state, id);
}

fn close_natively(hdf5: &dyn Hdf5, dataset: Handle) -> Result<(), String> {
    hdf5.isolated().map_err(|_| "cannot enter HDF5")?.close(dataset)
}

fn remove_if_unused(state: &mut State, id: Id) {
    if let Some(dataset) = state.datasets.remove_if_unused(id) {
        state.engine.close(id);
        forget_file_if_unused(state, dataset.file());
    }
}

/// Leaves nothing for HDF5's own flush to miss. That flush passes over datasets without ids, so kept datasets are
/// closed.
pub fn store_file(state: &mut State, hdf5: &dyn Hdf5, file: Option<FileNumber>, how: WriteBack) {
    let ids = state.dirty_in(file);
    write_back::store(state, hdf5, &ids, how);
    release_all(state, hdf5, file);
}

/// Does what [`store_file`] does, for a call that would not make HDF5 store its own chunks.
pub fn store_file_early(state: &mut State, hdf5: &dyn Hdf5, file: Option<FileNumber>, how: WriteBack) {
    let ids = state.dirty_in(file);
    write_back::note_early_store(state, &ids);
    write_back::store(state, hdf5, &ids, how);
    release_all(state, hdf5, file);
}

/// Stores a file's chunks before its handle is closed. Fails for as long as the file's stuck chunks might yet be
/// stored, and otherwise once for each handle if any data is missing. HDF5 then keeps the id, and the file is flushed.
pub fn before_file_close(state: &mut State, hdf5: &dyn Hdf5, handle: Handle) -> Result<(), Failure> {
    // A close that failed may have left a shell of a file, so ask HDF5 nothing about a handle that we know.
    if state.files.get(handle).is_none() {
        state.file_opened(hdf5, handle, false, false);
    }
    let Some(&File { number, stage, .. }) = state.files.get(handle) else { return Ok(()) };
    leave_ranks(state, hdf5, Some(handle));
    let scope = if state.session.must_close_eagerly() { None } else { Some(number) };
    store_file(state, hdf5, scope, WriteBack::All);
    let may_refuse = match stage {
        CloseStage::Open => !state.session.is_shutting_down(),
        CloseStage::Refused => !state.stuck_in(Some(number)).is_empty() && !is_deleted(state, number),
        CloseStage::Leaving => false,
    };
    if may_refuse && let Err(refusal) = write_back::check_file(state, hdf5, Some(number)) {
        state.files.set_stage(handle, CloseStage::Refused);
        if stage == CloseStage::Open
            && let Err(failure) = write_back::check_file_stored(state, hdf5, Some(number))
        {
            // Many programs ignore what a close returns.
            warn(failure);
        }
        hdf5.flush_file(handle);
        return Err(refusal);
    }
    state.files.set_stage(handle, CloseStage::Leaving);
    release_all(state, hdf5, Some(number));
    Ok(())
}

/// Stores and flushes a file whose close arrived inside another call, and has been refused. The program may never try
/// again.
pub fn save_file(state: &mut State, hdf5: &dyn Hdf5, handle: Handle) {
    let file = state.scope(hdf5, handle, abi::ID_FILE);
    store_file(state, hdf5, file, WriteBack::All);
    if hdf5.is_mpi(handle, abi::ID_FILE) == Ok(false) {
        hdf5.flush_file(handle);
    }
}

fn is_deleted(state: &State, file: FileNumber) -> bool {
    state.limits.file(file).is_some_and(|file| file.disk.is_deleted())
}

/// The ids of the files whose close we refused, and which the program has since deleted or is about to replace. These
/// files are to be closed, since they would hold on to the space and keep HDF5 from creating the file.
pub fn abandoned_files(state: &mut State, hdf5: &dyn Hdf5, replaced: Option<&Path>) -> Vec<Hid> {
    let is_replaced = |file| {
        let own = state.limits.file(file).and_then(|file| inode(&file.disk.path()?));
        own.is_some() && own == replaced.and_then(inode)
    };
    let is_abandoned =
        |file: &File| file.stage == CloseStage::Refused && (is_deleted(state, file.number) || is_replaced(file.number));
    let handles: Vec<_> = state.files.all().filter(|(_, file)| is_abandoned(file)).map(|(handle, _)| handle).collect();
    for handle in &handles {
        state.files.set_stage(*handle, CloseStage::Leaving);
    }
    handles.into_iter().filter_map(|handle| hdf5.file_id(handle)).collect()
}

pub fn file_closed(state: &mut State, handle: Handle) {
    if let Some(file) = state.files.remove(handle) {
        forget_file_if_unused(state, file.number);
    }
}

fn forget_file_if_unused(state: &mut State, file: FileNumber) {
    if state.datasets.any_handle_in(file).is_none() && state.files.to(file).next().is_none() {
        state.limits.forget_file(file);
        state.collectives.forget_file(file);
        state.losses.forget_file(file);
    }
}

/// Lets go of the ranks of one file handle, or of all. Every rank must do so.
fn leave_ranks(state: &mut State, hdf5: &dyn Hdf5, only: Option<Handle>) {
    for (file, failure) in state.collectives.leave(hdf5, state.session.default_list(), only) {
        write_back::record_file_loss(state, file, failure);
    }
}

/// Stores everything. HDF5 is about to close every id and take itself apart, so this is the last moment.
pub fn shut_down(state: &mut State, hdf5: &dyn Hdf5) {
    leave_ranks(state, hdf5, None);
    state.session.begin_shutdown();
    store_file(state, hdf5, None, WriteBack::All);
    for id in state.datasets.in_file(None) {
        write_back::give_up(state, hdf5, id);
        state.unbind(id);
    }
    state.session.end_shutdown();
    // Every loss has been printed, and no caller is left to fail.
    state.losses.clear();
}
