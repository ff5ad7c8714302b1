//! The marks of the datasets that are open. HDF5 tells a filter only its parameters, so the parameters must stand for
//! the dataset.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use h5jet_fz_codec::{DatasetMarks, Filter, Marks, Parameters};

/// The marks in force, each with its filter's parameters. Marks with no parameters apply to every dataset that has an
/// entry.
static OPEN: Mutex<Vec<(Vec<u32>, Weak<DatasetMarks>)>> = Mutex::new(Vec::new());

/// Makes HDF5's own calls of the filter keep these marks, in every dataset with these parameters, while the result
/// lives.
pub fn keep_marks(parameters: &Parameters, marks: Marks) -> Arc<DatasetMarks> {
    publish(parameters.words(), marks)
}

/// Makes HDF5's own calls of the filter round nothing in any dataset that a rule has changed, while the result lives.
pub fn keep_everything() -> Arc<DatasetMarks> {
    publish(Vec::new(), Marks::EVERYTHING)
}

fn publish(words: Vec<u32>, marks: Marks) -> Arc<DatasetMarks> {
    let marks = DatasetMarks::new(marks);
    let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
    open.retain(|(_, known)| known.strong_count() > 0);
    open.push((words, Arc::downgrade(&marks)));
    marks
}

/// The filter for a call from HDF5, which may be for any open dataset with these parameters. If a rule made the
/// parameters and no marks are known, as in a program without the connector, any value could be a mark.
pub(crate) fn filter_for(parameters: Parameters) -> Filter {
    let living = |words: &[u32]| -> Vec<_> {
        let open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        open.iter().filter(|(known, _)| known == words).filter_map(|(_, marks)| marks.upgrade()).collect()
    };
    let mut marks_in_force = living(&parameters.words());
    if !marks_in_force.is_empty() {
        marks_in_force.extend(living(&[]));
    } else if parameters.keeps_extremes() {
        marks_in_force.push(DatasetMarks::new(Marks::EVERYTHING));
    }
    Filter { parameters, marks_in_force }
}
