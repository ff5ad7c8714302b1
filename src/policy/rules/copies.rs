//! Passes a record on to a dataset that is created with a changed dataset's creation list, as `h5repack` makes a copy.

use h5jet_hdf5::abi::{self, Hid};
use h5jet_hdf5::{Creation, Handle, ObjectAt};

use super::{Record, Rules, as_requested};
use crate::policy::hdf5::Metadata;

/// A line that changes with any of the list's filters.
fn filters_line(list: &Creation) -> Option<String> {
    Some(format!("{:?}", list.filters().ok()?))
}

/// Attaches the record to `list`, which HDF5 has just copied from the dataset, if the list shows the rule's filters.
pub fn label(rules: &Rules, hdf5: &dyn Metadata, dataset: Handle, list: Hid) {
    if let Ok(list) = hdf5.borrow_creation(list)
        && list.has_filters()
        && !as_requested::applies(rules, hdf5, dataset)
        && let Some(record) = Record::of(rules, hdf5, dataset)
        && let Some(filters) = filters_line(&list)
    {
        rules.note_label();
        let _ = list.set_label(&format!("{filters}\n{}", record.line()));
    }
}

/// Gives a new dataset the record that came with its creation list, unless the filters have been changed since or a
/// `keep` rule matches the dataset. Returns whether the dataset is such a copy.
pub fn inherit(rules: &Rules, hdf5: &dyn Metadata, dataset: Handle, list: Hid) -> bool {
    let record = || {
        let list = hdf5.borrow_creation(list).ok()?;
        let label = list.label()?;
        let is_same = label.lines().next()? == filters_line(&list)? && !hdf5.is_mpi(dataset, abi::ID_DATASET).ok()?;
        // Any attributes that the copy gets are the program's own.
        let record = Record { label: None, ..Record::parse(&label)? };
        if is_same && Record::of(rules, hdf5, dataset).is_none() { Some(record) } else { None }
    };
    let Some(record) = record() else { return false };
    let name = hdf5.dataset_name(dataset);
    if rules.list().iter().find(|rule| rule.matches(&name)).is_none_or(|rule| rule.filters.is_some()) {
        let _ = hdf5.set_comment(ObjectAt::dataset(dataset), &record.line());
    }
    true
}
