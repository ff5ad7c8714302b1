//! Closing datasets, files and HDF5.
//!
//! Programs often open a dataset, write a frame and close it again. So that held chunks can outlive that, we may report
//! success and keep the native handle, to close it when something depends on that.

use std::path::Path;
use std::sync::Arc;

use tracing::debug;

use super::exit_status::inode;
use super::files::{CloseStage, File};
use super::state::{Failure, State};
use crate::codec::fz::DatasetMarks;
use crate::engine::{Holding, Id, WriteBack};
use crate::host::abi::Hid;
use crate::host::{Call, FileNumber, Handle, Identity, abi};
use crate::log::warn;
use crate::report::Reason;

/// Each kept handle costs HDF5 some tens of kilobytes.
const MAX_KEPT: usize = 128;
/// Fewer are kept for datasets whose chunks are all complete, and only have to be stored.
const MAX_FINISHING: usize = 32;
/// The handles of read-only files have a line of their own, from this turn on. Which of them are kept depends on what has
/// been read ahead, and that must not decide when others are stored.
const READ_ONLY_TURNS: u64 = 1 << 63;

/// What has become of a dataset handle that the program is closing.
pub struct Closing {
    /// If not, it is to be closed now, whatever the outcome.
    pub is_kept: bool,
    pub outcome: Result<(), Failure>,
    /// They must outlive the close, at which HDF5 filters what it has cached.
    _marks: [Option<Arc<DatasetMarks>>; 2],
}

impl Closing {
    pub fn now(outcome: Result<(), Failure>) -> Closing {
        Closing { is_kept: false, outcome, _marks: [None, None] }
    }
}

impl State {
    /// `top_level` is false inside a forwarded call that closes datasets itself, and goes on to rely on that.
    pub fn close_dataset(&mut self, call: &Call, handle: Handle, top_level: bool) -> Closing {
        let Some(&id) = self.by_handle.get(&handle) else { return Closing::now(Ok(())) };
        let dataset = &self.datasets[&id];
        let (last, already_kept, file) = (dataset.handles.len() == 1, dataset.kept.is_some(), dataset.identity.file);
        let _marks = [dataset.marks_in_force().cloned(), dataset.exactness.clone()];
        let can_keep = |state: &State| last && top_level && !state.must_close_eagerly && state.can_linger(file);
        let mut keep = can_keep(self) && self.is_worth_keeping(id) && call.is_linked(handle);
        if last && !(keep && self.holding(id) == Holding::All && !self.is_held_back(id)) {
            self.write_back(call, &[id], WriteBack::All);
        }
        if last && self.is_held_back(id) {
            keep = can_keep(self) && call.is_linked(handle);
            if !keep {
                self.give_up(call, id);
            }
        }
        let is_stuck = last && self.engine.stuck().contains_key(&id);
        let outcome = if is_stuck { self.check_dataset(call, id) } else { self.check_intact(id) };
        if last {
            self.dataset(id).lossy_cache.drop_chunks();
        }
        if last && !keep {
            self.release(call, id);
        }
        self.by_handle.remove(&handle);
        self.dataset(id).handles.retain(|other| *other != handle);
        if keep {
            self.keep(call, id, handle);
        } else {
            self.remove_if_unused(id);
        }
        Closing { is_kept: keep && !already_kept, outcome, _marks }
    }

    /// The same, for a close that arrived inside another call, and has been reported as a success.
    pub fn close_dataset_late(&mut self, call: &Call, handle: Handle) {
        let file = call.file_number(handle, abi::ID_DATASET);
        let closing = self.close_dataset(call, handle, true);
        if !closing.is_kept
            && let (Ok(file), Err(cause)) = (file, close_natively(call, handle))
        {
            self.record_file_loss(file, format!("a dataset could not be closed: {cause}"));
        }
    }

    /// Whether the close of a file handle is still to come. Otherwise a kept dataset would hold the file open for good.
    fn can_linger(&self, number: FileNumber) -> bool {
        !self.shutting_down && self.files.to(number).any(|file| file.stage != CloseStage::Leaving)
    }

    fn is_worth_keeping(&self, id: Id) -> bool {
        let dataset = &self.datasets[&id];
        let evicts = || self.files.to(dataset.identity.file).any(|file| file.evicts);
        // HDF5 may have cached its chunks for a virtual dataset.
        let was_source = || self.disks.get(&dataset.identity.file).is_some_and(|disk| disk.read_virtually > id);
        let gains = dataset.may_keep && dataset.compresses() && self.engine.holds(id);
        gains && self.check_intact(id).is_ok() && !evicts() && !was_source()
    }

    fn keep(&mut self, call: &Call, id: Id, handle: Handle) {
        let is_read_only = self.bound(id).is_some_and(|bound| bound.writable == Err(Reason::ReadOnly));
        let line = if is_read_only { READ_ONLY_TURNS..u64::MAX } else { 0..READ_ONLY_TURNS };
        let turn = line.start + self.next_number();
        let earlier = self.dataset(id).kept.take();
        earlier.map(|(_, turn)| self.kept.remove(&turn));
        self.dataset(id).kept = Some((earlier.map_or(handle, |(kept, _)| kept), turn));
        self.kept.insert(turn, id);
        self.engine.release_claim(id);
        let most =
            |id: Id| if self.engine.is_dirty(id) && !self.engine.has_partial(id) { MAX_FINISHING } else { MAX_KEPT };
        let in_line = self.kept.range(line).map(|(_, id)| *id);
        let oldest = in_line.clone().find(|other| *other != id && !self.is_held_back(*other));
        if let Some(oldest) = oldest.filter(|oldest| in_line.count() > most(*oldest)) {
            self.release(call, oldest);
        }
    }

    /// The settings of the handle's access list last as long as the dataset is open, so it must close on time.
    pub fn never_keep(&mut self, call: &Call, handle: Handle) {
        if let Ok(id) = self.attach(call, handle) {
            self.dataset(id).may_keep = false;
        }
    }

    /// Really closes the kept datasets of one file, or of all, apart from those that have chunks held back.
    pub fn close_kept(&mut self, call: &Call, file: Option<FileNumber>) {
        let within = |id: &Id| file.is_none_or(|file| self.datasets[id].identity.file == file);
        let ids: Vec<Id> = self.kept.values().copied().filter(within).collect();
        // Together, so that their chunks are encoded side by side.
        let closed: Vec<Id> = ids.iter().copied().filter(|id| self.datasets[id].handles.is_empty()).collect();
        self.write_back(call, &closed, WriteBack::All);
        ids.into_iter().for_each(|id| self.release(call, id));
    }

    /// Closes a dataset's kept handle, if it has one and can do without.
    pub fn release(&mut self, call: &Call, id: Id) {
        let Some((handle, turn)) = self.datasets[&id].kept else { return };
        debug!(id, "closing a kept dataset");
        if self.datasets[&id].handles.is_empty() {
            self.write_back(call, &[id], WriteBack::All);
            if self.is_held_back(id) && self.can_linger(self.datasets[&id].identity.file) && call.is_linked(handle) {
                return;
            }
            self.give_up(call, id);
        }
        self.kept.remove(&turn);
        self.dataset(id).kept = None;
        if let Err(cause) = close_natively(call, handle) {
            self.record_loss(call, id, &cause);
        }
        self.remove_if_unused(id);
    }

    fn remove_if_unused(&mut self, id: Id) {
        if self.datasets[&id].handle().is_none() {
            let file = self.datasets[&id].identity.file;
            self.remove(id);
            self.forget_file_if_unused(file);
        }
    }

    /// Fails for as long as the file's stuck chunks might yet be stored, and otherwise once for each handle if any data is
    /// missing. HDF5 then keeps the id, and the file is flushed.
    pub fn before_file_close(&mut self, call: &Call, handle: Handle) -> Result<(), Failure> {
        // A close that failed may have left a shell of a file, so ask HDF5 nothing about a handle that we know.
        let known = self.files.get(handle).map(|file| file.number);
        let Some(number) = known.or_else(|| call.file_number(handle, abi::ID_FILE).ok()) else { return Ok(()) };
        if known.is_none() {
            self.files.insert(handle, File { number, stage: CloseStage::Open, evicts: false, is_new: false });
        }
        let stage = self.files.get(handle).map_or(CloseStage::Open, |file| file.stage);
        self.leave_ranks(call, Some(handle));
        self.store_all(call, Some(number).filter(|_| !self.must_close_eagerly), WriteBack::All);
        let may_recover = !self.stuck_in(Some(number)).is_empty() && !self.is_deleted(number);
        let refusal = match stage {
            CloseStage::Open if !self.shutting_down => self.check_file(call, Some(number)),
            CloseStage::Refused if may_recover => self.check_file(call, Some(number)),
            _ => Ok(()),
        };
        let next = if refusal.is_ok() { CloseStage::Leaving } else { CloseStage::Refused };
        self.files.set_stage(handle, next);
        if refusal.is_ok() {
            self.close_kept(call, Some(number));
            return Ok(());
        }
        if let (CloseStage::Open, Err(failure)) = (stage, self.check_file_stored(call, Some(number))) {
            // Many programs ignore what a close returns.
            warn(failure);
        }
        call.flush_file(handle);
        refusal
    }

    /// For a close that arrived inside another call, and has been refused. The program may never try again.
    pub fn save_file(&mut self, call: &Call, handle: Handle) {
        let file = self.scope(call, handle, abi::ID_FILE);
        self.store_all(call, file, WriteBack::All);
        if call.is_mpi(handle, abi::ID_FILE).is_ok_and(|is_mpi| !is_mpi) {
            call.flush_file(handle);
        }
    }

    fn is_deleted(&self, file: FileNumber) -> bool {
        self.disks.get(&file).is_some_and(|disk| disk.is_deleted())
    }

    /// The ids of the files whose close we refused, and which the program has since deleted or is about to replace. They
    /// are to be closed, since they would hold on to the space and keep HDF5 from creating the file.
    pub fn abandoned_files(&mut self, call: &Call, replaced: Option<&Path>) -> Vec<Hid> {
        let is_replaced = |file| {
            let own = self.disks.get(&file).and_then(|disk| inode(&disk.path()?));
            own.is_some() && own == replaced.and_then(inode)
        };
        let is_abandoned = |file: &File| {
            file.stage == CloseStage::Refused && (self.is_deleted(file.number) || is_replaced(file.number))
        };
        let handles: Vec<_> =
            self.files.all().filter(|(_, file)| is_abandoned(file)).map(|(handle, _)| handle).collect();
        for handle in &handles {
            self.files.set_stage(*handle, CloseStage::Leaving);
        }
        handles.into_iter().filter_map(|handle| call.file_id(handle)).collect()
    }

    pub fn file_closed(&mut self, handle: Handle) {
        if let Some(file) = self.files.remove(handle) {
            self.forget_file_if_unused(file.number);
        }
    }

    fn forget_file_if_unused(&mut self, number: FileNumber) {
        if self.by_identity.range(Identity::within(number)).next().is_none() && self.files.to(number).next().is_none() {
            self.disks.remove(&number);
            self.collectives.forget(number);
            self.losses.retain(|identity, _| identity.file != number);
        }
    }

    /// HDF5 is about to close every id, and will take itself apart as it goes. This is the last moment to store.
    pub fn shut_down(&mut self, call: &Call) {
        self.leave_ranks(call, None);
        self.shutting_down = true;
        self.store_all(call, None, WriteBack::All);
        for id in self.datasets_in(None) {
            self.give_up(call, id);
            self.unbind(id);
        }
        (self.default_list, self.must_close_eagerly) = (None, false);
        // Every loss has been printed, and no caller is left to fail.
        self.losses.clear();
    }
}

fn close_natively(call: &Call, dataset: Handle) -> Result<(), String> {
    call.isolate().map_err(|_| "cannot enter HDF5".into()).and_then(|call| call.close_dataset(dataset))
}
