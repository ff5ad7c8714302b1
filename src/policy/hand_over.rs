//! Makes it safe for HDF5 to read or write a dataset itself, or the sources of a virtual one.
//!
//! A virtual dataset reaches its sources with no callback, and the names in a mapping do not tell which files those
//! are: they pass through prefixes, patterns, links and other virtual datasets. But HDF5 opens a source's file for
//! itself, and keeps it open. So a file that is open only through the program's own handles is no source so far. A read
//! may make it one, and is then repeated once the file's chunks are stored.

use std::sync::Arc;

use h5jet_core::Direction;
use h5jet_core::codec::{FilterSpec, Method, id};
use h5jet_core::engine::{Id, WriteBack};

use h5jet_hdf5::{FileNumber, Handle, Reason, Request};
use tracing::debug;

use super::hooked::{Forwarded, Hooking};
use super::parts::CloseStage;
use super::{Failure, Hdf5, State, close, write_back};
use crate::runtime::LOG_TARGET;

/// Counts and describes a request that is forwarded for `reason`, with its position in its call. The dataset's filters are hooked,
/// if they can be.
pub fn forwarded(
    state: &mut State,
    hdf5: &dyn Hdf5,
    (position, request): (usize, &Request),
    id: Id,
    reason: Reason,
) -> Forwarded {
    let (reason, hooking) = match hooking(state, hdf5, request.dataset(), id, reason) {
        Ok(hooking) => (reason, hooking),
        Err(reason) => (reason, Hooking::Nothing),
    };
    let tally = state.datasets[id].tally.clone();
    hooking.count(&tally, request.direction(), reason);
    Forwarded { position, tally, reason, hooking }
}

/// What the hooks can do for a call that is forwarded for `reason`, or why they can do nothing.
fn hooking(state: &mut State, hdf5: &dyn Hdf5, handle: Handle, id: Id, reason: Reason) -> Result<Hooking, Reason> {
    let may_hook = reason.allows_hooks() && state.session.default_list().is_some();
    let hdf5 = hdf5.parallel().filter(|_| may_hook).ok_or(reason)?;
    let dataset = &mut state.datasets[id];
    let (tally, loss) = (dataset.tally.clone(), dataset.loss().cloned());
    let hooking = dataset.hooking.get_or_insert_with(|| match reason {
        Reason::Virtual => Ok(Hooking::Virtual(Arc::default())),
        _ => state.hooks.hook(hdf5, handle, tally, loss.as_ref()).map(Hooking::Dataset),
    });
    if hooking.is_ok() {
        state.limits.measure_memory(state.hooks.hooks, state.runtime.memory(), state.engine.memory_in_use());
    }
    hooking.clone()
}

/// Gives HDF5 all that it needs for a call that is forwarded for `reason`.
pub fn for_call(
    state: &mut State,
    hdf5: &dyn Hdf5,
    direction: Direction,
    id: Id,
    reason: Reason,
) -> Result<(), Failure> {
    debug!(target: LOG_TARGET, ?direction, id, reason = reason.key(), "forwarding");

    let changes = direction == Direction::Write;
    match reason {
        Reason::EmptySelection => Ok(()),
        Reason::Virtual => {
            if changes {
                stop_rounding(state, hdf5, id);
            }
            every_dataset(state, hdf5, changes)
        }
        Reason::ShortOfMemory => {
            state.engine.shed();
            dataset(state, hdf5, id, changes, WriteBack::All)?;
            state.engine.shed();
            Ok(())
        }
        _ => dataset(state, hdf5, id, changes, write_back_before(changes)),
    }
}

/// How to write back before HDF5 uses a dataset. Here and below, `changes` is whether HDF5 will write. After a read,
/// what we have cached is still good.
fn write_back_before(changes: bool) -> WriteBack {
    if changes { WriteBack::All } else { WriteBack::AllAndKeep }
}

fn dataset(state: &mut State, hdf5: &dyn Hdf5, id: Id, changes: bool, how: WriteBack) -> Result<(), Failure> {
    if state.engine.holds(id) {
        state.datasets[id].thrashing.note_early_store();
    }
    write_back::store(state, hdf5, &[id], how);
    write_back::check_dataset(state, hdf5, id)?;
    let_go(state, hdf5, id, changes);
    Ok(())
}

/// Makes way for a virtual dataset in every file: for a write, which cannot be repeated, and for any doubtful read.
fn every_dataset(state: &mut State, hdf5: &dyn Hdf5, changes: bool) -> Result<(), Failure> {
    state.datasets.has_written_virtually |= changes;
    let ids = state.datasets.in_file(None);

    write_back::note_early_store(state, &ids);
    write_back::store(state, hdf5, &ids, write_back_before(changes));
    write_back::check_file(state, hdf5, None)?;
    for id in ids {
        if changes {
            skip_checked_filter(state, hdf5, id);
        }
        let_go(state, hdf5, id, changes);
    }
    Ok(())
}

/// Drops what HDF5's use of a dataset would outdate. The dataset's chunks must have been stored.
fn let_go(state: &mut State, hdf5: &dyn Hdf5, id: Id, changes: bool) {
    let dataset = &mut state.datasets[id];
    if changes {
        dataset.is_shared = true;
        state.engine.share_with_hdf5(id);
        state.engine.forget(id);
        if let Some(bound) = dataset.accelerated() {
            bound.index.note_other_write(false);
        }
    }
    // HDF5 may now cache chunks, which it stores, reports on and forgets only when the dataset really closes.
    dataset.may_keep = false;
    close::release(state, hdf5, id);
}

/// Keeps a rule's filter exact before HDF5 changes chunks by a route on which we read no marks. FZ could otherwise go by
/// another dataset's marks, and a checked filter would run unchecked.
pub fn stop_rounding(state: &mut State, hdf5: &dyn Hdf5, id: Id) {
    skip_checked_filter(state, hdf5, id);
    let dataset = &state.datasets[id];
    let may_reach_fz = |handle| {
        let _independent = hdf5.independent_metadata(handle);
        let has_fz = |filters: Vec<FilterSpec>| filters.iter().any(|filter| filter.id == id::FZ);
        hdf5.is_virtual(handle) || hdf5.filters(handle).is_ok_and(has_fz)
    };
    let is_unknown = dataset.loss().is_none() || state.needs_marks(id);
    if state.rules.uses_marks()
        && is_unknown
        && dataset.exactness.is_none()
        && dataset.handle().is_some_and(may_reach_fz)
    {
        state.datasets[id].exactness = Some(h5jet_fz_filter::keep_everything());
    }
}

/// Hooks a dataset whose first filter is [checked](Method::Checked). The hook has HDF5 skip that filter.
pub fn skip_checked_filter(state: &mut State, hdf5: &dyn Hdf5, id: Id) {
    let is_checked = state.datasets[id].loss().is_some_and(|loss| matches!(loss.method, Method::Checked(_)));
    if is_checked && let Some(handle) = state.datasets[id].handle() {
        let _ = hooking(state, hdf5, handle, id, Reason::Lossy);
    }
}

/// The files that we have done I/O on, and that a virtual dataset in `home` may have opened.
pub fn source_files(state: &State, hdf5: &dyn Hdf5, home: FileNumber) -> Vec<FileNumber> {
    let is_opened_by_hdf5 = |file: FileNumber| {
        let own = state.files.to(file).filter(|handle| handle.stage == CloseStage::Open).count();
        state
            .datasets
            .any_handle_in(file)
            .is_some_and(|dataset| hdf5.times_open(dataset).is_none_or(|times| times > own))
    };
    let mut files: Vec<_> = state.limits.files().filter(|file| *file == home || is_opened_by_hdf5(*file)).collect();
    files.sort_unstable();
    files
}

/// Whether a virtual dataset may read a file whose chunks are still held, to find out that it is a source.
pub fn may_probe_sources(state: &State, hdf5: &dyn Hdf5) -> bool {
    // The program's callbacks must not see outdated values.
    let has_callbacks = || state.session.default_list() != Some(hdf5.transfer_list()) && hdf5.has_callbacks();
    !state.session.must_close_eagerly() && !state.is_troubled() && !has_callbacks()
}

/// Stores what is held for the files that a virtual dataset is known to read. Returns whether there was anything.
pub fn store_sources(state: &mut State, hdf5: &dyn Hdf5, id: Id) -> Result<bool, Failure> {
    let mut any = false;
    for file in source_files(state, hdf5, state.datasets[id].file()) {
        let (ids, now) = (state.dirty_in(Some(file)), state.datasets.tick());
        any |= !ids.is_empty();
        if let Some(file) = state.limits.file_mut(file) {
            file.read_virtually = now;
        }

        close::store_file_early(state, hdf5, Some(file), WriteBack::AllAndKeep);
        write_back::check_file(state, hdf5, Some(file))?;
    }
    Ok(any)
}
