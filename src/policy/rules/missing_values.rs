//! Finds the values that a lossy rule must keep: the values to which netCDF's conventions give a meaning.
//!
//! HDF5 knows nothing of the attributes that give such values, and they are written after the dataset is created, too
//! late to become its parameters. So they are read before the first write, and again once the program has written any
//! attribute.

use std::ffi::CStr;

use h5jet_core::codec::fz::{self, DatasetMarks, Element, Marks, Parameters};
use h5jet_core::codec::{Loss, Method, id};
use h5jet_guest::in_default_mode;
use h5jet_hdf5::Handle;

use super::{Record, Rules, coordinates};
use crate::policy::hdf5::Metadata;
use crate::runtime::settings::rules::LossyStep;

/// How a rule has made a dataset lossy, and what it must keep.
pub struct Lossy {
    pub method: Method,
    pub element: Element,
    pub fz: Option<Parameters>,
    pub marks: Marks,
}

impl Lossy {
    /// Makes what a pipeline needs. While the result lives, HDF5's own calls of FZ keep the marks too.
    pub fn put_in_force(&self) -> Loss {
        let marks = match &self.fz {
            Some(parameters) => h5jet_fz_filter::keep_marks(parameters, self.marks.clone()),
            None => DatasetMarks::new(self.marks.clone()),
        };
        Loss { method: self.method, element: self.element, marks }
    }
}

/// A dataset's marks, as they were at one moment.
pub struct Reading {
    /// The count of attribute writes at that moment.
    pub epoch: u64,
    pub found: Option<Lossy>,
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
    if found.as_ref().is_some_and(|found| found.fz.is_some()) {
        // The stand-alone plugin cannot see our marks.
        hdf5.use_our_fz();
    }
    let name = if found.is_some() { hdf5.dataset_name(dataset) } else { String::new() };
    Reading { epoch, found, name }
}

/// Finds how a dataset is lossy. Returns none unless a rule made it so, or the dataset that it is a copy of.
pub fn find(rules: &Rules, hdf5: &dyn Metadata, dataset: Handle) -> Option<Lossy> {
    let filters = hdf5.filters(dataset).ok()?;
    let fz = filters.iter().find(|filter| filter.id == id::FZ);
    let fz = fz.and_then(|filter| Some(fz::Filter::parse(&filter.parameters).ok()?.parameters));
    let record = Record::of(rules, hdf5, dataset);
    let rule = record.as_ref().and_then(Record::parsed_rule);
    let step = match fz {
        Some(fz) if record.is_some() || fz.keeps_extremes() => {
            LossyStep { method: Method::Fz(fz.grid()[0]), sentinel: None }
        }
        _ => rule.as_ref()?.lossy.clone()?,
    };
    if matches!(step.method, Method::Round(_)) && !is_still_wanted(rules, &hdf5.dataset_name(dataset), &step) {
        return None;
    }
    let (element, fill) = hdf5.float_and_fill(dataset)?;
    let is_wildcard = rule.is_some_and(|rule| !rule.names_one());
    let numbers = |name: &CStr| {
        let bytes = hdf5.attribute_values(dataset, name).unwrap_or_default();
        let numbers = bytes.chunks_exact(element.size()).map(|bytes| element.value(bytes));
        in_default_mode(|| numbers.filter(|number| !number.is_nan()).collect::<Vec<_>>())
    };
    let declared = declared_marks(numbers);
    let narrow = |value: f64| if element.is_double { value } else { in_default_mode(|| f64::from(value as f32)) };
    // FZ has these two among its parameters.
    let reserved = [fill, step.sentinel.map(narrow)].into_iter().flatten().filter(|it| fz.is_none() && !it.is_nan());
    let marks = Marks {
        values: reserved.chain(declared.values).collect(),
        is_exact: is_wildcard && coordinates::is_declared_as_one(rules, hdf5, dataset),
        may_be_axis: is_wildcard && hdf5.extents(dataset).ok()?.1.iter().filter(|len| **len > 1).count() <= 1,
        ..declared
    };
    Some(Lossy { method: step.method, element, fz, marks })
}

/// The marks that a dataset's attributes give. `numbers` gives an attribute's values, without any NaN.
pub fn declared_marks(numbers: impl Fn(&CStr) -> Vec<f64>) -> Marks {
    let range = numbers(c"valid_range");
    Marks {
        values: [numbers(c"_FillValue"), numbers(c"missing_value")].concat(),
        least: numbers(c"valid_min").into_iter().chain(range.first().copied()).collect(),
        most: numbers(c"valid_max").into_iter().chain(range.last().copied()).collect(),
        ..Marks::default()
    }
}

/// Whether this run's rules would round a dataset as it has been rounded. No filter says that it is to be, so a run that
/// does not ask for it stores exact values.
fn is_still_wanted(rules: &Rules, path: &str, step: &LossyStep) -> bool {
    let mut matching = rules.list().iter().filter(|rule| rule.matches(path)).take_while(|rule| rule.filters.is_some());
    matching.any(|rule| rule.lossy.as_ref().is_some_and(|own| own.method == step.method))
}
