//! Closing datasets, files and HDF5.
//!
//! Programs often open a dataset, write a frame and close it again. So that held chunks can outlive that, we may report
//! success and keep the native handle, to close it when something depends on that.

use tracing::debug;

use super::state::{Failure, File, State};
use crate::config::Settings;
use crate::engine::{Id, Settle};
use crate::host::{Call, FileNumber, Handle, Identity, abi};

/// Each kept handle costs HDF5 some tens of kilobytes.
const MAX_KEPT: usize = 128;
/// Fewer are kept for datasets whose chunks are all complete, and only have to be stored.
const MAX_FINISHING: usize = 32;

#[derive(Debug, PartialEq)]
pub enum Closing {
    Kept,
    Now,
}

impl State {
    /// After a failure the handle is to be closed all the same. `top_level` is false inside a forwarded call that
    /// closes datasets itself, and goes on to rely on that.
    pub fn close_dataset(&mut self, call: &Call, handle: Handle, top_level: bool) -> Result<Closing, Failure> {
        let Some(&id) = self.by_handle.get(&handle) else { return Ok(Closing::Now) };
        self.adopt_if_orphaned(call);
        let keepable = top_level && self.can_keep(call, id, handle);
        let dataset = &self.datasets[&id];
        let (last, already_kept) = (dataset.handles.len() == 1, dataset.kept.is_some());
        if last && !(keepable && Settings::get().write_behind) {
            self.settle(call, &[id], Settle::All);
        }
        let intact = self.check_dataset(id);
        let keep = last && keepable && intact.is_ok();
        if last {
            self.dataset(id).custody.drop_chunks();
        }
        if last && !keep {
            self.release(call, id);
        }
        self.by_handle.remove(&handle);
        self.dataset(id).handles.retain(|other| *other != handle);
        if keep {
            let turn = self.next_number();
            let earlier = self.dataset(id).kept.take();
            earlier.map(|(_, turn)| self.kept.remove(&turn));
            self.dataset(id).kept = Some((earlier.map_or(handle, |(kept, _)| kept), turn));
            self.kept.insert(turn, id);
            self.engine.release_claim(id);
            let most =
                |id: Id| if self.engine.owes(id) && !self.engine.has_partial(id) { MAX_FINISHING } else { MAX_KEPT };
            if let Some((_, &oldest)) = self.kept.first_key_value().filter(|(_, id)| self.kept.len() > most(**id)) {
                self.release(call, oldest);
            }
        }
        self.remove_if_unused(id);
        intact.map(|()| if keep && !already_kept { Closing::Kept } else { Closing::Now })
    }

    fn can_keep(&self, call: &Call, id: Id, handle: Handle) -> bool {
        let dataset = &self.datasets[&id];
        // Otherwise nothing would prompt us to close it, and it would hold the file open.
        let file_stays = || self.files.values().any(|file| file.number == dataset.identity.file && !file.closing);
        let allowed = dataset.may_keep && !self.entangled && !self.shutting_down;
        allowed && self.engine.holds(id) && file_stays() && call.is_linked(handle)
    }

    /// The settings of the handle's access list last as long as the dataset is open, so it must close on time.
    pub fn never_keep(&mut self, call: &Call, handle: Handle) -> Result<(), Failure> {
        self.attach(call, handle).map(|id| self.dataset(id).may_keep = false)
    }

    /// Really closes the kept datasets of one file, or of all.
    pub fn close_kept(&mut self, call: &Call, file: Option<FileNumber>) {
        self.adopt_if_orphaned(call);
        let within = |id: &Id| file.is_none_or(|file| self.datasets[id].identity.file == file);
        let ids: Vec<Id> = self.kept.values().copied().filter(within).collect();
        // Together, so that their chunks are encoded side by side.
        let closed: Vec<Id> = ids.iter().copied().filter(|id| self.datasets[id].handles.is_empty()).collect();
        self.settle(call, &closed, Settle::All);
        ids.into_iter().for_each(|id| self.release(call, id));
    }

    /// Closes a dataset's kept handle, if it has one.
    fn release(&mut self, call: &Call, id: Id) {
        let Some((handle, turn)) = self.datasets[&id].kept else { return };
        debug!(id, "closing a kept dataset");
        if self.datasets[&id].handles.is_empty() {
            self.settle(call, &[id], Settle::All);
        }
        self.kept.remove(&turn);
        self.dataset(id).kept = None;
        let closed = call.isolate().map_err(|_| "cannot enter HDF5".into()).and_then(|call| call.close_dataset(handle));
        if let Err(cause) = closed {
            self.record_loss(call, id, &cause);
        }
        self.remove_if_unused(id);
    }

    fn remove_if_unused(&mut self, id: Id) {
        // A forked child may open the dataset again, and must still see what it inherited.
        if self.datasets[&id].handle().is_none() && !self.engine.inherits(id) {
            let file = self.datasets[&id].identity.file;
            self.remove(id);
            self.forget_file_if_unused(file);
        }
    }

    /// Returns a loss that the program has not been told of by a close of this handle. The file is then flushed.
    pub fn before_file_close(&mut self, call: &Call, handle: Handle) -> Option<Failure> {
        // A close that failed may have left a shell of a file, so ask HDF5 nothing about a handle that we know.
        let known = self.files.get(&handle).map(|file| (file.number, file.told));
        let (number, told) = known.or_else(|| Some((call.file_number(handle, abi::ID_FILE).ok()?, false)))?;
        self.files.insert(handle, File { number, closing: true, told });
        self.disband(call, Some(handle));
        self.store_all(call, Some(number).filter(|_| !self.entangled), Settle::All);
        let loss = self.check_file(Some(number)).err().filter(|_| !told)?;
        self.files.insert(handle, File { number, closing: true, told: true });
        call.flush_file(handle);
        Some(loss)
    }

    pub fn file_closed(&mut self, handle: Handle) {
        if let Some(file) = self.files.remove(&handle) {
            self.forget_file_if_unused(file.number);
        }
    }

    fn forget_file_if_unused(&mut self, number: FileNumber) {
        let unused = || {
            self.files.values().all(|file| file.number != number)
                && self.by_identity.range(Identity::within(number)).next().is_none()
        };
        if (!self.losses.is_empty() || self.parties.knows(number)) && unused() {
            self.parties.forget(number);
            self.losses.retain(|identity, _| identity.file != number);
        }
    }

    /// HDF5 is about to close every id, and will take itself apart as it goes. This is the last moment to store.
    pub fn shut_down(&mut self, call: &Call) {
        self.disband(call, None);
        self.reset(call);
        (self.shutting_down, self.default_list, self.entangled) = (true, None, false);
        // Every loss has been printed, and no caller is left to fail.
        self.losses.clear();
    }
}
