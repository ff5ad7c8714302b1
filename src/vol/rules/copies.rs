//! Passes a record on to a dataset that is created with a changed one's creation list, as `h5repack` makes a copy.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Record, as_requested};
use crate::host::abi::{self, Hid, Location};
use crate::host::{Call, Creation, Handle};

static ANY_LABEL: AtomicBool = AtomicBool::new(false);

pub fn are_possible() -> bool {
    ANY_LABEL.load(Relaxed)
}

/// A line that changes with any of the list's filters.
fn filters_line(list: &Creation) -> Option<String> {
    Some(format!("{:?}", list.filters().ok()?))
}

/// Attaches the record to `list`, which HDF5 has just copied from the dataset, if that shows the rule's filters.
pub fn label(call: &Call, dataset: Handle, list: Hid) -> Option<()> {
    let list =
        call.borrow_creation(list).ok().filter(|list| list.has_filters() && !as_requested::applies(call, dataset))?;
    let record = Record::of(call, dataset)?;
    ANY_LABEL.store(true, Relaxed);
    list.set_label(&format!("{}\n{}", filters_line(&list)?, record.line())).ok()
}

/// Gives a new dataset the record that came with its creation list, unless the filters have been changed since or a rule
/// keeps it. Returns whether it is such a copy.
pub fn inherit(call: &Call, dataset: Handle, list: Hid) -> bool {
    let record = || {
        let list = call.borrow_creation(list).ok()?;
        let label = list.label()?;
        let is_same = label.lines().next()? == filters_line(&list)? && !call.is_mpi(dataset, abi::ID_DATASET).ok()?;
        Record::parse(&label).filter(|_| is_same && Record::of(call, dataset).is_none())
    };
    let Some(record) = record() else { return false };
    let name = call.dataset_name(dataset);
    if super::rules().iter().find(|rule| rule.matches(&name)).is_none_or(|rule| rule.filters.is_some()) {
        let _ = call.set_comment(dataset, &Location::DATASET, &record.line());
    }
    true
}
