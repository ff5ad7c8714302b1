//! Passes a record on to a dataset that is created with a changed one's creation list, as `h5repack` makes a copy.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Record, pretence};
use crate::host::abi::{self, Hid, Location};
use crate::host::{Call, Handle};

static ANY_LABEL: AtomicBool = AtomicBool::new(false);

pub fn are_possible() -> bool {
    ANY_LABEL.load(Relaxed)
}

/// Attaches the record to `list`, which HDF5 has just copied from the dataset, if that shows the rule's filters.
pub fn label(call: &Call, dataset: Handle, list: Hid) -> Option<()> {
    let list =
        call.borrow_creation(list).ok().filter(|list| list.has_filters() && !pretence::applies(call, dataset))?;
    let record = Record::of(call, dataset).filter(|record| record.asked.is_some())?;
    ANY_LABEL.store(true, Relaxed);
    list.set_label(&record.line()).ok()
}

/// Gives a new dataset the record that came with its creation list, unless the filters have been changed since.
pub fn inherit(call: &Call, dataset: Handle, list: Hid) -> Option<()> {
    let record = Record::parse(&call.borrow_creation(list).ok()?.label()?)?;
    let is_same = !call.is_mpi(dataset, abi::ID_DATASET).ok()? && record.describes(call, dataset);
    (is_same && Record::of(call, dataset).is_none()).then_some(())?;
    call.set_comment(dataset, &Location::DATASET, &record.line()).ok()
}
