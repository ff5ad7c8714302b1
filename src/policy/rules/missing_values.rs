//! Finds the values that a lossy rule must keep: the values to which netCDF's conventions give a meaning.
//!
//! HDF5 knows nothing of the attributes that give such values, and they are written after the dataset is created, too
//! late to become its parameters. So they are read before the first write, and again once the program has written any
//! attribute.

use std::ffi::CStr;

use h5jet_core::codec::fz::{self, Marks, Parameters};
use h5jet_core::codec::id;
use h5jet_guest::in_default_mode;
use h5jet_hdf5::Handle;

use super::{Record, Rules, coordinates};
use crate::policy::hdf5::Metadata;
use crate::runtime::settings;

/// A dataset's marks, as they were at one moment.
pub struct Reading {
    /// The count of attribute writes at that moment.
    pub epoch: u64,
    pub found: Option<(Parameters, Marks)>,
    /// The dataset's name, if anything was found.
    pub name: String,
}

/// Takes note of an attribute that the program has just written.
pub fn note_attribute(rules: &Rules, hdf5: &dyn Metadata, attribute: Handle) {
    rules.note_attribute_written();
    coordinates::note(rules, hdf5, attribute);
}

/// Reads a dataset's marks from its attributes.
pub fn read(rules: &Rules, hdf5: &dyn Metadata, dataset: Handle) -> Reading {
    rules.note_marks_read();
    let epoch = rules.attribute_epoch();
    let found = match hdf5.independent_metadata(dataset) {
        Some(_independent) => find(rules, hdf5, dataset),
        None => None,
    };
    if found.is_some() {
        // The stand-alone plugin cannot see our marks.
        hdf5.use_our_fz();
    }
    let name = if found.is_some() { hdf5.dataset_name(dataset) } else { String::new() };
    Reading { epoch, found, name }
}

/// Finds a dataset's FZ parameters and marks. Returns none unless a rule gave FZ to the dataset, or to the dataset that
/// it is a copy of.
pub fn find(rules: &Rules, hdf5: &dyn Metadata, dataset: Handle) -> Option<(Parameters, Marks)> {
    let first = hdf5.filters(dataset).ok()?.into_iter().find(|first| first.id == id::FZ)?;
    let parameters = fz::Filter::parse(&first.parameters).ok()?.parameters;
    let record = Record::of(rules, hdf5, dataset);
    if record.is_none() && !parameters.keeps_extremes() {
        return None;
    }
    let is_wildcard =
        record.and_then(|record| settings::rules::parse(&record.rule).ok()?.pop()).is_some_and(|it| !it.names_one());
    let numbers = |name: &CStr| {
        let bytes = hdf5.attribute_values(dataset, name).unwrap_or_default();
        let element = parameters.element;
        let numbers = bytes.chunks_exact(element.size()).map(|bytes| element.value(bytes));
        in_default_mode(|| numbers.filter(|number| !number.is_nan()).collect::<Vec<_>>())
    };
    let range = numbers(c"valid_range");
    let marks = Marks {
        values: [numbers(c"_FillValue"), numbers(c"missing_value")].concat(),
        least: numbers(c"valid_min").into_iter().chain(range.first().copied()).collect(),
        most: numbers(c"valid_max").into_iter().chain(range.last().copied()).collect(),
        is_exact: is_wildcard && coordinates::is_declared_as_one(rules, hdf5, dataset),
        may_be_axis: is_wildcard && hdf5.extents(dataset).ok()?.1.iter().filter(|len| **len > 1).count() <= 1,
    };
    Some((parameters, marks))
}
