//! Puts in force the [marks](super::rules::missing_values) of a dataset that a rule has made lossy.

use h5jet_core::codec::fz::{DatasetMarks, Marks, Parameters};
use h5jet_core::engine::WriteBack;
use h5jet_guest::in_default_mode;
use h5jet_hdf5::Handle;

use super::parts::MarksState;
use super::rules::missing_values::Reading;
use super::{Hdf5, State, write_back};

/// Whether a dataset that is being closed has been written, and has had an attribute since. Its marks may have come too
/// late.
pub fn need_last_look(state: &mut State, hdf5: &dyn Hdf5, handle: Handle) -> bool {
    if state.session.is_shutting_down() {
        return false;
    }
    let Ok(id) = state.datasets.attach(hdf5, handle) else { return false };
    state.datasets[id].marks_in_force().is_some() && state.needs_marks(id)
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
    if let Some((_, marks)) = &mut found {
        marks.is_exact |= state.datasets[id].is_copy;
    }
    let mut in_force = state.datasets[id].marks_in_force().cloned();
    if let Some((parameters, marks)) = found
        && in_default_mode(|| in_force.as_ref().is_none_or(|known| known.marks != marks))
    {
        // A plan's marks never change, or a chunk's bytes would depend on when a worker reached it.
        write_back::store(state, hdf5, &[id], WriteBack::All);
        if state.is_held_back(id) {
            // The write that follows tries again, and fails if it cannot store these.
            return;
        }
        state.unbind(id);
        state.datasets[id].hooking = None;
        let new = h5jet_fz_filter::keep_marks(&parameters, marks);
        if let Some(earlier) = in_force.replace(new.clone()) {
            new.inherit(&earlier);
            if let Some(notice) = in_default_mode(|| came_too_late(&name, &parameters, &new.marks, &earlier)) {
                state.rules.warn_of_late_mark(&notice);
            }
        }
    }
    state.datasets[id].exactness = None;
    state.datasets[id].marks = Some(MarksState { epoch, in_force });
}

/// What to tell the user, if values that the new marks protect may have been rounded under the earlier ones.
fn came_too_late(name: &str, parameters: &Parameters, marks: &Marks, earlier: &DatasetMarks) -> Option<String> {
    let missed = |mark: &&f64| earlier.has_missed(**mark);
    let value = marks.values.iter().filter(missed).find(|value| !parameters.reserves(**value));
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
