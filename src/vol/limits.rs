//! Near a limit on disk or memory we hold no more than HDF5 would, so that a write fails where it would have.

use super::disk::Disk;
use super::state::State;
use crate::config::{self, Settings};
use crate::engine::{Holding, Id, Plan, WriteBack};
use crate::host::{Call, Medium, abi};
use crate::room;

/// The limits are looked at again after this many bytes have been written, or 16 times as many read, or 16 calls.
const INTERVAL: u64 = 64 << 10;
/// Memory for the codecs' state, and for the program to go on.
const MEMORY_MARGIN: u64 = 32 << 20;

/// A write of more than this is large.
const LARGE: u64 = 16 << 20;

pub struct Limits {
    memory: room::Memory,
    /// The bytes that our buffers could take, when we last looked.
    available: u64,
    unchecked: u64,
    small_writes: u8,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits { memory: room::Memory::default(), available: u64::MAX, unchecked: INTERVAL, small_writes: 0 }
    }
}

impl Limits {
    /// Counts a small write that HDF5 does itself, and says whether it is time to look at the disk again.
    pub fn is_disk_due(&mut self) -> bool {
        self.small_writes = (self.small_writes + 1) % 16;
        self.small_writes == 0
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
        let weight = if is_write { bytes } else { bytes / 16 };
        self.limits.unchecked = self.limits.unchecked.saturating_add(weight.max(INTERVAL / 16));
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
        if self.engine.dirty_bytes() > 0 {
            self.watch_disk(call, id, bytes());
        }
    }

    fn watch_disk(&mut self, call: &Call, id: Id, bytes: u64) {
        let (needed, handle) = (bytes.saturating_add(self.engine.dirty_bytes() as u64), self.datasets[&id].handle());
        // Asking any other kind of file could run the program's code.
        let plain = || handle.filter(|handle| call.file_access(*handle).is_ok());
        let size = || call.file_size(call.file_of(plain()?, abi::ID_DATASET).ok()?).ok();
        let disk = self.disk(call, id);
        let is_short = disk.room(|| size().unwrap_or(0)) < needed;
        let was_short = std::mem::replace(&mut disk.is_short, is_short);
        if is_short {
            // Any of the files may be on that disk.
            let ids = if was_short { self.engine.queued_datasets().collect() } else { self.dirty_in(None) };
            self.write_back(call, &ids, if was_short { WriteBack::Queued } else { WriteBack::All });
        }
    }

    /// The budget is at most an eighth of the memory that is left. It moves by halves, so that it seldom does.
    pub fn fit_budget(&mut self, call: &Call) {
        let ceiling = 1u64 << (self.limits.available / 8).max(1).ilog2();
        if self.engine.set_memory((config::memory() as u64).min(ceiling) as usize) && self.engine.dirty_bytes() > 0 {
            self.drive(call, |engine, store| engine.fit(store));
        }
    }

    pub fn has_memory_for(&self, plan: &Plan) -> bool {
        self.limits.available.saturating_sub(MEMORY_MARGIN) >= plan.working_bytes() as u64
    }

    /// The same as [`State::holding`], for a write of `bytes`. A file's first large write is often its only one. A copy would
    /// then cost memory, and buy no time.
    pub fn holding_for(&mut self, call: &Call, id: Id, bytes: u64) -> Holding {
        let is_first_large = bytes > LARGE && !std::mem::replace(&mut self.disk(call, id).has_had_large_write, true);
        match self.holding(id) {
            Holding::All if is_first_large => Holding::Unfinished,
            holding => holding,
        }
    }

    /// How much of what is written to the dataset may wait in memory.
    pub fn holding(&self, id: Id) -> Holding {
        let dataset = &self.datasets[&id];
        if self.disks.get(&dataset.identity.file).is_some_and(|disk| disk.is_short) {
            Holding::AsHdf5
        } else if !Settings::get().write_behind {
            Holding::Partial
        } else if dataset.compresses() {
            Holding::All
        } else {
            Holding::Unfinished
        }
    }
}
