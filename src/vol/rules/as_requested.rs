//! While there are rules and a file is writable, a changed dataset appears to be as the program asked for it.

use super::Record;
use crate::grid::Dims;
use crate::host::abi::{self, Hid, Location, Status};
use crate::host::{Call, Handle};
use crate::vol::state::Failure;

pub fn applies(call: &Call, dataset: Handle) -> bool {
    !super::rules().is_empty()
        && call.is_writable(dataset).unwrap_or(true)
        && call.is_mpi(dataset, abi::ID_DATASET).is_ok_and(|is_mpi| !is_mpi)
}

impl Record {
    /// The record of a dataset for which we pretend.
    fn in_force(call: &Call, dataset: Handle) -> Option<Record> {
        applies(call, dataset).then(|| Record::of(call, dataset))?
    }

    pub(super) fn explain(&self, call: &Call, dataset: Handle, trouble: &str) -> Failure {
        let (name, rule) = (call.dataset_name(dataset), &self.rule);
        format!(
            "dataset {name}, which the H5JET_COMPRESS rule {rule} changed: {trouble}; to spare it, put {name}=keep first"
        )
    }
}

/// Makes `list`, which HDF5 has just copied from the dataset, say what the program asked for.
pub fn show_asked(call: &Call, dataset: Handle, list: Hid) -> Result<(), Failure> {
    let Some(record) = Record::in_force(call, dataset) else { return Ok(()) };
    let shown = call.borrow_creation(list).and_then(|list| {
        list.set_filters(record.asked.as_deref().unwrap_or_default())?;
        if record.asked.is_some() { Ok(()) } else { list.set_chunk(None) }
    });
    shown.map_err(|failed| record.explain(call, dataset, &failed.to_string()))
}

/// HDF5 would have refused it for the contiguous dataset that the program asked for. `new` takes the rank.
pub fn refuse_resize(call: &Call, dataset: Handle, new: impl FnOnce(usize) -> Dims) -> Result<(), Failure> {
    let is_changed = || call.extents(dataset).is_ok_and(|(extent, _)| new(extent.len()) != extent);
    match Record::in_force(call, dataset) {
        Some(Record { asked: None, .. }) if is_changed() => Err("dataset has contiguous storage".into()),
        _ => Ok(()),
    }
}

/// Runs the program's own change of a comment, and puts our line back after it. `enter` lends a [`Call`].
pub fn keeping_record(
    (object, at): (Handle, &Location),
    enter: impl Fn(&mut dyn FnMut(&Call)),
    forward: impl FnOnce() -> Status,
) -> Status {
    let mut record = None;
    enter(&mut |call| record = Record::parse(&call.comment(object, at)));
    let mut status = forward();
    if let (Some(record), 0..) = (record, status) {
        enter(&mut |call| {
            let theirs = call.comment(object, at);
            let comment = format!("{}\n{}", theirs.replace(&record.line(), "").trim_end(), record.line());
            status = call.set_comment(object, at, comment.trim_start_matches('\n')).map_or(-1, |()| status);
        });
    }
    status
}
