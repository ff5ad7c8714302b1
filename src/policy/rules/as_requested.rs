//! While there are rules and a file is writable, a changed dataset appears to be as the program asked for it.

use h5jet_hdf5::abi::{self, Hid};
use h5jet_hdf5::{Creation, Failed, Handle, ObjectAt};

use super::{Record, Rules};
use crate::policy::Failure;
use crate::policy::effect::{DatasetEffect, Effect};
use crate::policy::hdf5::Metadata;

/// Whether the dataset, if a rule has changed it, is to appear as requested.
pub(super) fn applies(rules: &Rules, hdf5: &dyn Metadata, dataset: Handle) -> bool {
    !rules.list().is_empty()
        && hdf5.is_writable(dataset) != Ok(false)
        && hdf5.is_mpi(dataset, abi::ID_DATASET) == Ok(false)
}

/// The record of a changed dataset that is to appear as it was asked for.
fn record_to_show(rules: &Rules, hdf5: &dyn Metadata, dataset: Handle) -> Option<Record> {
    if applies(rules, hdf5, dataset) { Record::of(rules, hdf5, dataset) } else { None }
}

/// Makes `list`, which HDF5 has just copied from the dataset, say what the program asked for.
pub fn show(rules: &Rules, hdf5: &dyn Metadata, dataset: Handle, list: Hid) -> Result<(), Failure> {
    let Some(record) = record_to_show(rules, hdf5, dataset) else { return Ok(()) };
    let show = |list: &Creation| -> Result<(), Failed> {
        list.set_filters(record.asked.as_deref().unwrap_or_default())?;
        if record.asked.is_none() {
            list.set_chunk(None)?;
        }
        Ok(())
    };
    let shown = match hdf5.borrow_creation(list) {
        Ok(list) => show(&list),
        Err(failed) => Err(failed),
    };
    shown.map_err(|failed| record.explain(hdf5, dataset, failed.into()))
}

/// Refuses a call that HDF5 would have refused on the dataset that the program asked for. This is the rules' part of a
/// barrier, and is given the same [`Effect`].
pub fn check(rules: &Rules, hdf5: &dyn Metadata, dataset: Handle, effect: &Effect) -> Result<(), Failure> {
    if let Effect::Dataset(DatasetEffect::Resize(new)) = effect
        && let Some(Record { asked: None, .. }) = record_to_show(rules, hdf5, dataset)
        && hdf5.extents(dataset).is_ok_and(|(extent, _)| extent != *new)
    {
        return Err(Failure::Contiguous);
    }
    Ok(())
}

/// The record in an object's comment, which the program is about to replace.
pub fn record_in_comment(hdf5: &dyn Metadata, object: ObjectAt) -> Option<Record> {
    Record::parse(&hdf5.comment(object))
}

/// Puts the record back, as the last line of the comment that the program has set.
pub fn restore_record(hdf5: &dyn Metadata, object: ObjectAt, record: &Record) -> Result<(), Failed> {
    let comment = format!("{}\n{}", hdf5.comment(object).replace(&record.line(), "").trim_end(), record.line());
    hdf5.set_comment(object, comment.trim_start_matches('\n'))
}
