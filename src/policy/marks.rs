//! Puts in force the [marks](super::rules::missing_values) of a dataset that a rule has made lossy.

use h5jet_core::codec::fz::DatasetMarks;
use h5jet_core::codec::{FilterSpec, id};
use h5jet_core::engine::WriteBack;
use h5jet_guest::in_default_mode;
use h5jet_hdf5::Handle;

use super::parts::{Dataset, MarksState};
use super::rules::labels::History;
use super::rules::missing_values::{Lossy, Reading};
use super::{Hdf5, State, hand_over, write_back};

/// Whether a dataset that is being closed has been written, and has had an attribute since. Its marks may have come too
/// late.
pub fn need_last_look(state: &mut State, hdf5: &dyn Hdf5, handle: Handle) -> bool {
    if state.session.is_shutting_down() {
        return false;
    }
    let Ok(id) = state.datasets.attach(hdf5, handle) else { return false };
    state.datasets[id].loss().is_some() && state.needs_marks(id)
}

/// Whether a dataset that is being resized may have a checked filter, and its marks have not been read. HDF5 filters the
/// chunks that it cuts.
pub fn need_first_look(state: &mut State, hdf5: &dyn Hdf5, handle: Handle) -> bool {
    let Ok(id) = state.datasets.attach(hdf5, handle) else { return false };
    let _independent = hdf5.independent_metadata(handle);
    let is_checkable = |filters: Vec<FilterSpec>| filters.first().is_some_and(|it| matches!(it.id, id::ZFP | id::SZ3));
    match &state.datasets[id] {
        Dataset { marks: Some(marks), .. } if marks.epoch > 0 => false,
        Dataset { marks: None, binding: Some(_), .. } => false,
        _ => hdf5.filters(handle).is_ok_and(is_checkable),
    }
}

/// What has been done to a dataset since it was opened, as far as its labels depend on that.
pub fn history(state: &State, handle: Handle) -> History {
    match state.datasets.id_of(handle).map(|id| &state.datasets[id]) {
        Some(dataset) if dataset.is_copy => History::Copied,
        Some(dataset) if dataset.loss().is_some() => History::Written,
        _ => History::Unwritten,
    }
}

/// Keeps a copy's values exact. The values have been rounded already or were to be exact, and the copy's attributes
/// come after them.
pub fn note_copy(state: &mut State, hdf5: &dyn Hdf5, handle: Handle) {
    if let Ok(id) = state.datasets.attach(hdf5, handle) {
        state.datasets[id].is_copy = true;
    }
}

/// Puts a reading of a dataset's marks in force. If the marks have changed, the held chunks are stored first.
pub fn set(state: &mut State, hdf5: &dyn Hdf5, handle: Handle, Reading { epoch, mut found, name }: Reading) {
    let Some(id) = state.datasets.id_of(handle) else { return };
    if let Some(Lossy { marks, .. }) = &mut found {
        marks.is_exact |= state.datasets[id].is_copy;
    }
    let mut in_force = state.datasets[id].loss().cloned();
    if let Some(found) = found
        && in_default_mode(|| in_force.as_ref().is_none_or(|known| known.marks.marks != found.marks))
    {
        // A plan's marks never change, or a chunk's bytes would depend on when a worker reached it.
        write_back::store(state, hdf5, &[id], WriteBack::All);
        if state.is_held_back(id) {
            // The write that follows tries again, and fails if it cannot store these.
            return;
        }
        state.unbind(id);
        state.datasets[id].hooking = None;
        let new = found.put_in_force();
        if let Some(earlier) = in_force.replace(new.clone()) {
            new.marks.inherit(&earlier.marks);
            if let Some(notice) = in_default_mode(|| came_too_late(&name, &found, &earlier.marks)) {
                state.rules.warn_of_late_mark(&notice);
            }
        }
    }
    state.datasets[id].exactness = None;
    state.datasets[id].marks = Some(MarksState { epoch, in_force });
    if state.datasets[id].is_shared {
        hand_over::skip_checked_filter(state, hdf5, id);
    }
}

/// What to tell the user, if values that the new marks protect may have been rounded under the earlier ones.
fn came_too_late(name: &str, Lossy { marks, fz, .. }: &Lossy, earlier: &DatasetMarks) -> Option<String> {
    let missed = |mark: &&f64| earlier.has_missed(**mark);
    let value = marks.values.iter().filter(missed).find(|value| !fz.is_some_and(|fz| fz.reserves(**value)));
    let (news, remedy) = match (marks.least.iter().chain(&marks.most).find(missed), value) {
        _ if marks.is_exact && !earlier.marks.is_exact && earlier.has_rounded() => {
            ("made a coordinate".into(), "".into())
        }
        (Some(limit), _) => (format!("given the valid limit {limit:?}"), String::new()),
        (_, Some(mark)) => (format!("given the mark {mark:?}"), format!("add ,sentinel={mark:?} to the rule, or ")),
        _ => return None,
    };
    Some(format!("{name} was {news} only after an H5JET_COMPRESS rule had rounded it; {remedy}put {name}=keep first"))
}
