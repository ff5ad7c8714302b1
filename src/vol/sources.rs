//! Virtual datasets, which reach their sources with no callback.
//!
//! The names in a mapping do not tell which files those are: they pass through prefixes, patterns, links and other virtual
//! datasets. But HDF5 opens a source's file for itself, and keeps it open. So a file that is open only through the
//! program's own handles is no source so far. A read may make it one, and is then repeated once the file's chunks are stored.

use super::files::CloseStage;
use super::state::{Failure, State};
use crate::engine::{Id, WriteBack};
use crate::host::{Call, FileNumber, Identity};

impl State {
    /// The files that we have done I/O on, and that a virtual dataset in `home` may have opened.
    pub fn source_files(&self, call: &Call, home: FileNumber) -> Vec<FileNumber> {
        let is_shared = |file: FileNumber| {
            let own = self.files.to(file).filter(|handle| handle.stage == CloseStage::Open).count();
            let dataset = self.by_identity.range(Identity::within(file)).find_map(|(_, id)| self.datasets[id].handle());
            dataset.is_some_and(|dataset| call.times_open(dataset).is_none_or(|times| times > own))
        };
        let mut files: Vec<_> = self.disks.keys().copied().filter(|file| *file == home || is_shared(*file)).collect();
        files.sort_unstable();
        files
    }

    /// Whether a virtual dataset may read a file whose chunks are still held, to find out that it is a source.
    pub fn may_probe_sources(&self, call: &Call) -> bool {
        // The program's callbacks must not see outdated values.
        !self.must_close_eagerly
            && !self.is_troubled()
            && (self.default_list == Some(call.transfer_list()) || !call.has_callbacks())
    }

    /// Stores what is held for the files that a virtual dataset is known to read. Returns whether there was anything.
    pub fn store_sources(&mut self, call: &Call, id: Id) -> Result<bool, Failure> {
        let mut any = false;
        for file in self.source_files(call, self.datasets[&id].identity.file) {
            let (ids, now) = (self.dirty_in(Some(file)), self.next_number());
            any |= !ids.is_empty();
            self.disks.entry(file).and_modify(|disk| disk.read_virtually = now);
            ids.iter().try_for_each(|id| self.yield_lossy_cache(call, *id, false))?;
            self.store_early(call, Some(file), WriteBack::AllAndKeep);
            self.check_file(call, Some(file))?;
        }
        Ok(any)
    }

    /// Makes way for a virtual dataset in every file: for a write, which cannot be repeated, and for any doubtful read.
    pub fn yield_all(&mut self, call: &Call, changes: bool) -> Result<(), Failure> {
        self.has_written_virtually |= changes;
        let ids = self.datasets_in(None);
        ids.iter().try_for_each(|id| self.yield_lossy_cache(call, *id, changes))?;
        self.interrupt(&ids);
        self.write_back(call, &ids, if changes { WriteBack::All } else { WriteBack::AllAndKeep });
        self.check_file(call, None)?;
        ids.into_iter().for_each(|id| self.leave_to_hdf5(call, id, changes));
        Ok(())
    }
}
