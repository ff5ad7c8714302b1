//! Near a limit on disk or memory we hold no more than HDF5 would, so that a write fails where it would have.

use h5jet_core::engine::{Holding, Id, WriteBack};
use h5jet_hdf5::{Medium, abi};

use super::parts::FileRoom;
use super::{Hdf5, State, write_back};
use crate::runtime::disk::Disk;

/// The size in bytes above which a write is large.
const LARGE: u64 = 16 << 20;

/// The entry for a dataset's file. The dataset must have a handle.
pub fn file_room<'s>(state: &'s mut State, hdf5: &dyn Hdf5, id: Id) -> &'s mut FileRoom {
    let dataset = &state.datasets[id];
    state.limits.add_file(dataset.file(), || {
        let file = dataset.handle().and_then(|handle| hdf5.file_of(handle, abi::ID_DATASET).ok());
        let name = || dataset.handle().map(|handle| hdf5.file_name(handle)).unwrap_or_default();
        Disk::new(file.map_or(Medium::Unknown, |file| hdf5.medium(file)), name)
    })
}

/// Makes what is held fit the limits, before an accelerated transfer of `bytes`.
pub fn before_transfer(state: &mut State, hdf5: &dyn Hdf5, id: Id, bytes: u64, is_write: bool) {
    let was_short = file_room(state, hdf5, id).is_short;
    let is_due = state.limits.count_transfer(bytes, is_write) || was_short;
    if is_due {
        state.limits.measure_memory(state.hooks.hooks, state.runtime.memory(), state.engine.memory_in_use());
    }
    let has_shrunk = state.engine.set_memory(state.runtime.memory().min(state.limits.budget_ceiling()));
    if has_shrunk && state.engine.dirty_bytes() > 0 {
        write_back::drive(state, hdf5, |engine, store| engine.fit(store));
    }
    if is_due && is_write {
        watch_disk(state, hdf5, id, bytes);
    }
}

/// Keeps a write that HDF5 does itself from taking the space that held chunks need.
pub fn before_forwarded_write(state: &mut State, hdf5: &dyn Hdf5, id: Id, bytes: impl FnOnce() -> u64) {
    if state.engine.dirty_bytes() > 0 {
        watch_disk(state, hdf5, id, bytes());
    }
}

/// Stores what is held, if that and `bytes` more might not fit.
fn watch_disk(state: &mut State, hdf5: &dyn Hdf5, id: Id, bytes: u64) {
    let needed = bytes.saturating_add(state.engine.dirty_bytes() as u64);
    let handle = state.datasets[id].handle();
    // Asking any other kind of file could run the program's code.
    let plain = || handle.filter(|handle| hdf5.file_access(*handle).is_ok());
    let size = || hdf5.file_size(hdf5.file_of(plain()?, abi::ID_DATASET).ok()?).ok();
    let file = file_room(state, hdf5, id);
    let is_short = file.disk.room(|| size().unwrap_or(0)) < needed;
    let was_short = std::mem::replace(&mut file.is_short, is_short);
    if is_short {
        // Any of the files may be on that disk.
        let ids = if was_short { state.engine.queued_datasets().collect() } else { state.dirty_in(None) };
        write_back::store(state, hdf5, &ids, if was_short { WriteBack::Queued } else { WriteBack::All });
    }
}

/// How much of a write of `bytes` may wait in memory. A file's first large write is often its only one. A copy would
/// then cost memory, and buy no time.
pub fn holding_for(state: &mut State, hdf5: &dyn Hdf5, id: Id, bytes: u64) -> Holding {
    let is_first_large = bytes > LARGE && !std::mem::replace(&mut file_room(state, hdf5, id).has_had_large_write, true);
    match holding(state, id) {
        Holding::All if is_first_large => Holding::Unfinished,
        holding => holding,
    }
}

/// How much of what is written to the dataset may wait in memory.
#[inline]
pub fn holding(state: &State, id: Id) -> Holding {
    let dataset = &state.datasets[id];
    if state.limits.file(dataset.file()).is_some_and(|file| file.is_short) {
        Holding::AsHdf5
    } else if !state.runtime.settings.write_behind {
        Holding::Partial
    } else if dataset.compresses() {
        Holding::All
    } else {
        Holding::Unfinished
    }
}
