//! What was last seen of the limits on memory and disk, and when to look again.

use h5jet_core::engine::{Hooks, Plan};
use h5jet_hdf5::FileNumber;
use rustc_hash::FxHashMap;

use crate::runtime::disk::Disk;
use crate::runtime::room;

/// The limits are looked at again after this many bytes have been written, or 16 times as many read, or 16 calls.
const INTERVAL: u64 = 64 << 10;
/// Memory for the codecs' state, and for the program to go on.
const MEMORY_MARGIN: u64 = 32 << 20;

pub struct Limits {
    memory: room::MemoryRoom,
    /// The bytes that our buffers could take, when we last looked.
    available: u64,
    /// The traffic since we last looked.
    unchecked: u64,
    small_writes: u8,
    files: FxHashMap<FileNumber, FileRoom>,
}

/// A file that we have done I/O on.
pub struct FileRoom {
    pub disk: Disk,
    /// Whether, when we last looked, what we held might not have fitted.
    pub is_short: bool,
    pub has_had_large_write: bool,
    /// The [tick](super::Registry::tick) at which a virtual dataset may last have read the file.
    pub read_virtually: u64,
}

impl Default for Limits {
    fn default() -> Limits {
        let (memory, files) = (room::MemoryRoom::default(), FxHashMap::default());
        Limits { memory, available: u64::MAX, unchecked: INTERVAL, small_writes: 0, files }
    }
}

impl Limits {
    #[inline]
    pub fn file(&self, file: FileNumber) -> Option<&FileRoom> {
        self.files.get(&file)
    }

    pub fn file_mut(&mut self, file: FileNumber) -> Option<&mut FileRoom> {
        self.files.get_mut(&file)
    }

    /// A file's entry. A new entry makes a look at the limits due.
    pub fn add_file(&mut self, file: FileNumber, disk: impl FnOnce() -> Disk) -> &mut FileRoom {
        self.files.entry(file).or_insert_with(|| {
            self.unchecked = INTERVAL;
            FileRoom { disk: disk(), is_short: false, has_had_large_write: false, read_virtually: 0 }
        })
    }

    pub fn files(&self) -> impl Iterator<Item = FileNumber> {
        self.files.keys().copied()
    }

    pub fn forget_file(&mut self, file: FileNumber) {
        self.files.remove(&file);
    }

    /// Counts an accelerated transfer, and returns whether it is time to look at the limits again.
    pub fn count_transfer(&mut self, bytes: u64, is_write: bool) -> bool {
        let weight = if is_write { bytes } else { bytes / 16 };
        self.unchecked = self.unchecked.saturating_add(weight.max(INTERVAL / 16));
        let is_due = self.unchecked >= INTERVAL;
        if is_due {
            self.unchecked = 0;
        }
        is_due
    }

    /// Counts a small write that HDF5 does itself, and returns whether it is time to look at the disk again.
    pub fn count_small_write(&mut self) -> bool {
        self.small_writes = (self.small_writes + 1) % 16;
        self.small_writes == 0
    }

    /// Looks at the limits on memory. The hooks get what those and the engine, which has `engine_bytes`, leave of a
    /// `budget`.
    pub fn measure_memory(&mut self, hooks: &Hooks, budget: usize, engine_bytes: usize) {
        self.available = self.memory.available(|| engine_bytes + hooks.memory_in_use());
        let room = (budget.min(self.budget_ceiling()) / 8 * 7).saturating_sub(engine_bytes);
        hooks.set_memory(room, self.available.saturating_sub(MEMORY_MARGIN) as usize);
    }

    /// The largest safe budget: at most an eighth of the memory that is left. The ceiling is a power of two, so that it
    /// seldom changes.
    pub fn budget_ceiling(&self) -> usize {
        1 << (self.available / 8).max(1).ilog2()
    }

    pub fn has_memory_for(&self, plan: &Plan) -> bool {
        self.available.saturating_sub(MEMORY_MARGIN) >= plan.working_bytes() as u64
    }
}
