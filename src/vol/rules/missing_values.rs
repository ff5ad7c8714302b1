//! Finds the values that a lossy rule must keep: those to which netCDF's conventions give a meaning.
//!
//! HDF5 knows nothing of these attributes, and they are written after the dataset is created, too late to become its
//! parameters. So they are read before the first write, and again once the program has written any attribute.

use std::ffi::CStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use super::{Record, coordinates};
use crate::codec::FilterSpec;
use crate::codec::fz::{self, DatasetMarks, Marks, Parameters};
use crate::config::rules;
use crate::engine::{Id, WriteBack};
use crate::host::{Call, Handle};
use crate::vol::state::State;
use h5jet_guest::in_default_mode;

/// Whether any dataset's marks have been read.
static IN_USE: AtomicBool = AtomicBool::new(false);
/// How many attributes the program has written, from one.
static EPOCH: AtomicU64 = AtomicU64::new(1);

/// What is known of the marks of a dataset whose first filter is FZ.
#[derive(Default)]
pub struct MarksState {
    /// The [`EPOCH`] at which they were read.
    epoch: u64,
    /// None unless a rule gave it the filter.
    pub marks_in_force: Option<Arc<DatasetMarks>>,
}

pub struct Reading {
    epoch: u64,
    found: Option<(Parameters, Marks)>,
    name: String,
}

pub fn are_in_use() -> bool {
    IN_USE.load(SeqCst) || super::rules().iter().any(rules::Rule::is_lossy)
}

/// Takes in an attribute that the program has just written.
pub fn note_attribute(call: &Call, attribute: Handle) {
    EPOCH.fetch_add(1, SeqCst);
    coordinates::note(call, attribute);
}

/// It reads the file, which may run the program's code, so the state must not be locked.
pub fn read(call: &Call, dataset: Handle) -> Reading {
    IN_USE.store(true, SeqCst);
    let (epoch, found) =
        (EPOCH.load(SeqCst), call.independent_metadata(dataset).and_then(|_independent| find(call, dataset)));
    if found.is_some() {
        // The stand-alone plugin cannot see our keepers.
        call.use_our_fz();
    }
    Reading { epoch, name: found.as_ref().map(|_| call.dataset_name(dataset)).unwrap_or_default(), found }
}

/// None unless a rule gave FZ to the dataset, or to the one that it is a copy of.
pub fn find(call: &Call, dataset: Handle) -> Option<(Parameters, Marks)> {
    let first =
        call.creation(dataset).ok()?.filters().ok()?.into_iter().find(|first| first.id == crate::codec::id::FZ)?;
    let (parameters, record) = (fz::Filter::parse(&first.parameters).ok()?.parameters, Record::of(call, dataset));
    if record.is_none() && !parameters.keeps_extremes() {
        return None;
    }
    let is_wildcard =
        record.and_then(|record| rules::parse(&record.rule).ok()?.pop()).is_some_and(|it| !it.names_one());
    let numbers = |name: &CStr| {
        let (bytes, element) = (call.attribute_values(dataset, name).unwrap_or_default(), parameters.element);
        let numbers = bytes.chunks_exact(element.size()).map(|bytes| element.value(bytes));
        in_default_mode(|| numbers.filter(|number| !number.is_nan()).collect::<Vec<_>>())
    };
    let range = numbers(c"valid_range");
    let marks = Marks {
        values: [numbers(c"_FillValue"), numbers(c"missing_value")].concat(),
        least: numbers(c"valid_min").into_iter().chain(range.first().copied()).collect(),
        most: numbers(c"valid_max").into_iter().chain(range.last().copied()).collect(),
        is_exact: is_wildcard && coordinates::is_declared_as_one(call, dataset),
        may_be_axis: is_wildcard && call.extents(dataset).ok()?.1.iter().filter(|len| **len > 1).count() <= 1,
    };
    Some((parameters, marks))
}

impl State {
    /// Whether a dataset has FZ, and an attribute has been written since its marks were read.
    pub fn needs_marks(&self, id: Id) -> bool {
        self.datasets[&id].marks.as_ref().is_some_and(|marks| marks.epoch != EPOCH.load(SeqCst))
    }

    /// The same, for one that has been written and is being closed. Its marks may have come too late.
    pub fn needs_last_marks(&mut self, call: &Call, handle: Handle) -> bool {
        let has_marks = |state: &State, id| state.datasets[&id].marks_in_force().is_some();
        !self.shutting_down && self.attach(call, handle).is_ok_and(|id| has_marks(self, id) && self.needs_marks(id))
    }

    /// For before HDF5 changes chunks by a route on which we read no marks. It could otherwise go by another dataset's.
    pub fn stop_rounding(&mut self, call: &Call, id: Id) {
        let dataset = &self.datasets[&id];
        let may_reach_fz = |handle| {
            let _independent = call.independent_metadata(handle);
            let has_fz = |listed: Vec<FilterSpec>| listed.iter().any(|filter| filter.id == crate::codec::id::FZ);
            call.creation(handle).is_ok_and(|list| list.is_virtual() || list.filters().is_ok_and(has_fz))
        };
        let is_unknown = dataset.marks_in_force().is_none() || self.needs_marks(id);
        if are_in_use() && is_unknown && dataset.exactness.is_none() && dataset.handle().is_some_and(may_reach_fz) {
            self.dataset(id).exactness = Some(h5jet_fz_filter::keep_everything());
        }
    }

    /// A copy's values have been rounded already or were to be exact, and its attributes come after them.
    pub fn note_copy(&mut self, call: &Call, handle: Handle) {
        if let Ok(id) = self.attach(call, handle) {
            self.dataset(id).is_copy = true;
        }
    }

    pub fn set_marks(&mut self, call: &Call, handle: Handle, Reading { epoch, mut found, name }: Reading) {
        let Some(&id) = self.by_handle.get(&handle) else { return };
        found.iter_mut().for_each(|(_, marks)| marks.is_exact |= self.datasets[&id].is_copy);
        let mut marks_in_force = self.datasets[&id].marks_in_force().cloned();
        let is_new =
            |marks: &Marks| in_default_mode(|| marks_in_force.as_ref().is_none_or(|known| known.marks != *marks));
        if let Some((parameters, marks)) = found.filter(|(_, marks)| is_new(marks)) {
            // A plan's marks never change, or a chunk's bytes would depend on when a worker reached it.
            self.write_back(call, &[id], WriteBack::All);
            if self.is_held_back(id) {
                // The write that follows tries again, and fails if it cannot store these.
                return;
            }
            self.unbind(id);
            let new = h5jet_fz_filter::keep_marks(&parameters, marks);
            if let Some(earlier) = marks_in_force.replace(new.clone()) {
                new.inherit(&earlier);
                in_default_mode(|| warn_of_late(&name, &parameters, &new.marks, &earlier));
            }
        }
        self.dataset(id).exactness = None;
        self.dataset(id).marks = Some(MarksState { epoch, marks_in_force });
    }
}

fn warn_of_late(name: &str, parameters: &Parameters, marks: &Marks, earlier: &DatasetMarks) {
    /// After this many, the user knows.
    const MAX_WARNINGS: u64 = 16;
    static TOLD: AtomicU64 = AtomicU64::new(0);
    let missed = |mark: &&f64| earlier.has_missed(**mark);
    let value = marks.values.iter().filter(missed).find(|value| !parameters.reserves(**value));
    let (news, remedy) = match (marks.least.iter().chain(&marks.most).find(missed), value) {
        _ if marks.is_exact && !earlier.marks.is_exact && earlier.has_rounded() => {
            ("made a coordinate".into(), "".into())
        }
        (Some(limit), _) => (format!("given the valid limit {limit:?}"), String::new()),
        (_, Some(mark)) => (format!("given the mark {mark:?}"), format!("add ,sentinel={mark:?} to the rule, or ")),
        _ => return,
    };
    if TOLD.fetch_add(1, SeqCst) < MAX_WARNINGS {
        let notice = format!(
            "{name} was {news} only after an H5JET_COMPRESS rule had rounded it; {remedy}put {name}=keep first"
        );
        crate::log::warn(&notice);
        crate::report::notice(&notice);
    }
}
