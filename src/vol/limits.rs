//! Near a limit on disk or memory we hold no more than HDF5 would, so that a write fails where it would have.

use super::disk::Disk;
use super::state::State;
use crate::config::{self, Settings};
use crate::engine::{Holding, Id, Plan, Settle};
use crate::host::{Call, Medium, abi};
use crate::room;

/// The limits are looked at again after this many bytes have been read or written. Each call counts for a sixteenth.
const INTERVAL: u64 = 64 << 10;
/// Memory for the codecs' state, and for the program to go on.
const MEMORY_MARGIN: u64 = 32 << 20;

pub struct Limits {
    memory: room::Memory,
    /// The bytes that our buffers could take, when we last looked.
    available: u64,
    unchecked: u64,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits { memory: room::Memory::default(), available: u64::MAX, unchecked: INTERVAL }
    }
}

impl State {
    /// The dataset's file. The dataset must have a handle.
    pub fn disk(&mut self, call: &Call, id: Id) -> &mut Disk {
        let dataset = &self.datasets[&id];
        self.disks.entry(dataset.identity.file).or_insert_with(|| {
            self.limits.unchecked = INTERVAL;
            let file = dataset.handle().and_then(|handle| call.file_of(handle, abi::ID_DATASET).ok());
            let name = || dataset.handle().map(|handle| call.file_name(handle)).unwrap_or_default();
            Disk::new(file.map_or(Medium::Unknown, |file| call.medium(file)), name)
        })
    }

    /// Comes before an accelerated transfer of `bytes`, and makes what is held fit the limits.
    pub fn watch_limits(&mut self, call: &Call, id: Id, bytes: u64, is_write: bool) {
        let was_short = self.disk(call, id).is_short;
        self.limits.unchecked = self.limits.unchecked.saturating_add(bytes.max(INTERVAL / 16));
        let is_due = was_short || self.limits.unchecked >= INTERVAL;
        if is_due {
            self.limits.unchecked = 0;
            self.limits.available = self.limits.memory.available(|| self.engine.memory_in_use());
        }
        self.fit_budget(call);
        if is_due && is_write {
            self.watch_disk(call, id, bytes);
        }
    }

    /// Comes before a write that HDF5 does itself, which must not take the space that held chunks need.
    pub fn before_forwarded_write(&mut self, call: &Call, id: Id, bytes: impl FnOnce() -> u64) {
        if self.engine.owed_bytes() > 0 {
            self.watch_disk(call, id, bytes());
        }
    }

    fn watch_disk(&mut self, call: &Call, id: Id, bytes: u64) {
        let (needed, handle) = (bytes.saturating_add(self.engine.owed_bytes() as u64), self.datasets[&id].handle());
        // Asking any other kind of file could run the program's code.
        let plain = || handle.filter(|handle| call.file_access(*handle).is_ok());
        let size = || call.file_size(call.file_of(plain()?, abi::ID_DATASET).ok()?).ok();
        let disk = self.disk(call, id);
        let is_short = disk.room(|| size().unwrap_or(0)) < needed;
        let was_short = std::mem::replace(&mut disk.is_short, is_short);
        if is_short {
            // Any of the files may be on that disk.
            self.settle(call, &self.datasets_in(None), if was_short { Settle::Queued } else { Settle::All });
        }
    }

    /// The budget is at most an eighth of the memory that is left. It moves by halves, so that it seldom does.
    pub fn fit_budget(&mut self, call: &Call) {
        let ceiling = 1u64 << (self.limits.available / 8).max(1).ilog2();
        if self.engine.set_memory((config::memory() as u64).min(ceiling) as usize) && self.engine.owed_bytes() > 0 {
            self.drive(call, |engine, store| engine.fit(store));
        }
    }

    pub fn has_memory_for(&self, plan: &Plan) -> bool {
        self.limits.available.saturating_sub(MEMORY_MARGIN) >= plan.working_bytes() as u64
    }

    /// How much of what is written to the dataset may wait in memory.
    pub fn holding(&self, id: Id) -> Holding {
        let dataset = &self.datasets[&id];
        if self.disks.get(&dataset.identity.file).is_some_and(|disk| disk.is_short) {
            Holding::AsHdf5
        } else if Settings::get().write_behind && dataset.compresses() {
            Holding::All
        } else {
            Holding::Partial
        }
    }
}
