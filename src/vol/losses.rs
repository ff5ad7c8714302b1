//! Data that is not in its file, though the program was told that it had been written.
//!
//! A *stuck* dataset holds chunks whose store failed. Each call that needs them in the file tries again, and fails if that
//! does, so a program that makes room loses nothing. A *loss* is final: the chunks are gone.

use std::path::PathBuf;

use super::exit_status;
use super::state::{Failure, State};
use crate::engine::Id;
use crate::host::{Call, FileNumber, Identity};
use crate::log::warn;

impl State {
    /// Whether any of a dataset's data is held that cannot be stored now.
    pub fn is_held_back(&self, id: Id) -> bool {
        self.engine.stuck().contains_key(&id) || self.engine.inherits(id)
    }

    /// Whether any dataset's data is held back or lost.
    #[inline]
    pub fn is_troubled(&self) -> bool {
        !self.losses.is_empty() || !self.engine.stuck().is_empty() || self.engine.inherits_any()
    }

    /// The stuck datasets of one file, or of all.
    pub fn stuck_in(&self, file: Option<FileNumber>) -> Vec<Id> {
        let within = |id: &Id| file.is_none_or(|file| self.datasets[id].identity.file == file);
        self.engine.stuck().keys().copied().filter(within).collect()
    }

    /// Tries again to store what these stuck datasets hold.
    pub fn retry(&mut self, call: &Call, ids: &[Id]) -> Result<(), Failure> {
        if !ids.is_empty() {
            self.drive(call, |engine, store| engine.retry(store, ids));
        }
        ids.iter().try_for_each(|id| self.check_stored(call, *id))
    }

    /// The same, if a failed overwrite has left the dataset's chunk index unfit for any other use.
    pub fn retry_if_stranded(&mut self, call: &Call, id: Id) -> Result<(), Failure> {
        let is_stranded = |state: &mut State| state.bound(id).is_some_and(|bound| bound.index.is_stranded());
        let retried = if is_stranded(self) { self.retry(call, &[id]) } else { Ok(()) };
        if is_stranded(self) { retried } else { Ok(()) }
    }

    /// Drops the chunks that are held back, as the dataset is about to close. That is no loss if it has been deleted.
    pub fn give_up(&mut self, call: &Call, id: Id) {
        let (dataset, cause) = (&self.datasets[&id], self.engine.stuck().get(&id).map(ToString::to_string));
        let Some(handle) = dataset.handle().filter(|_| self.is_held_back(id)) else { return };
        match cause {
            _ if !call.is_linked(handle) => {}
            Some(cause) => self.record_loss(call, id, &cause),
            // The parent still has the chunks, so this child must only be kept from using the dataset without them.
            None => {
                drop(self.check_stored(call, id).map_err(|loss| self.losses.insert(self.datasets[&id].identity, loss)))
            }
        }
        self.discard(call, id);
    }

    /// Drops all of a dataset's chunks, stored or not.
    pub fn discard(&mut self, call: &Call, id: Id) {
        self.engine.forget(id);
        if let (Some(handle), Some(bound), Ok(call)) = (self.datasets[&id].handle(), self.bound(id), call.isolate()) {
            bound.index.abandon(&call, handle);
        }
    }

    pub fn record_loss(&mut self, call: &Call, id: Id, cause: &str) {
        let dataset = &self.datasets[&id];
        if !self.losses.contains_key(&dataset.identity) {
            let loss = format!("data written to {} was lost: {cause}", dataset.describe(call));
            let name = dataset.handle().map(|handle| call.file_name(handle).into());
            self.publish(dataset.identity, loss, name);
        }
    }

    /// For a failure that no open dataset is to blame for.
    pub fn record_file_loss(&mut self, file: FileNumber, failure: Failure) {
        self.publish(*Identity::within(file).start(), failure, None);
    }

    fn publish(&mut self, identity: Identity, loss: Failure, file_name: Option<PathBuf>) {
        warn(&loss);
        let path = self.disks.get(&identity.file).and_then(|disk| disk.path()).or(file_name);
        exit_status::note_loss(path.as_deref());
        self.losses.entry(identity).or_insert(loss);
    }

    /// Fails if the dataset has lost data.
    pub fn check_intact(&self, id: Id) -> Result<(), Failure> {
        self.losses.get(&self.datasets[&id].identity).cloned().map_or(Ok(()), Err)
    }

    /// Fails if any of its data is held back.
    pub fn check_stored(&self, call: &Call, id: Id) -> Result<(), Failure> {
        let name = || self.datasets[&id].describe(call);
        match self.engine.stuck().get(&id) {
            Some(cause) => Err(format!("cannot store data written to {}: {cause}", name())),
            None if self.engine.inherits(id) => Err(format!(
                "this call needs data that {} had not stored when the process forked; flush before forking",
                name()
            )),
            None => Ok(()),
        }
    }

    /// Fails for either.
    pub fn check_dataset(&self, call: &Call, id: Id) -> Result<(), Failure> {
        self.check_intact(id).and_then(|()| self.check_stored(call, id))
    }

    /// Fails if any data of one file, or of all, is held back.
    pub fn check_file_stored(&self, call: &Call, file: Option<FileNumber>) -> Result<(), Failure> {
        let suspects = if self.engine.inherits_any() { self.datasets_in(file) } else { self.stuck_in(file) };
        suspects.into_iter().try_for_each(|id| self.check_stored(call, id))
    }

    /// The same, or if any was lost.
    pub fn check_file(&self, call: &Call, file: Option<FileNumber>) -> Result<(), Failure> {
        let first = file.map_or(self.losses.iter().next(), |file| self.losses.range(Identity::within(file)).next());
        first.map_or_else(|| self.check_file_stored(call, file), |(_, loss)| Err(loss.clone()))
    }
}
