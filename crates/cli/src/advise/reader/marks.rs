//! Reads numbers, and tells data from the values that stand for none.

use std::ffi::CStr;

use h5jet::decisions::declared_marks;
use h5jet_core::codec::fz::{Element, Marks};
use h5jet_loader::datatype::{NumberClass, StandardNumber};

use super::hdf5::OpenDataset;

/// What a dataset declares about its numbers.
pub struct Meaning<'a> {
    number: &'a StandardNumber,
    pub fill: Option<f64>,
    pub marks: Marks,
}

impl Meaning<'_> {
    /// Reads the fill value and the attributes of netCDF's conventions. Returns none unless the elements are numbers.
    pub fn of(dataset: &OpenDataset) -> Option<Meaning<'_>> {
        let mut meaning = Meaning { number: dataset.number.as_ref()?, fill: None, marks: Marks::default() };
        let numbers = |name: &CStr| -> Vec<f64> {
            let bytes = dataset.attribute_values(name).unwrap_or_default();
            meaning.numbers(&bytes).into_iter().filter(|number| !number.is_nan()).collect()
        };
        let marks = declared_marks(numbers);
        (meaning.fill, meaning.marks) = (dataset.fill().and_then(|bytes| meaning.numbers(&bytes).pop()), marks);
        Some(meaning)
    }

    /// The numbers in an array of the dataset's elements.
    pub fn numbers(&self, bytes: &[u8]) -> Vec<f64> {
        match *self.number {
            // The commonest types are worth loops that can be vectorised.
            StandardNumber { class: NumberClass::Float, bits: 32, is_big_endian: false } => {
                bytes.as_chunks().0.iter().map(|four| f32::from_le_bytes(*four).into()).collect()
            }
            StandardNumber { class: NumberClass::Float, bits: 64, is_big_endian: false } => {
                bytes.as_chunks().0.iter().map(|eight| f64::from_le_bytes(*eight)).collect()
            }
            StandardNumber { bits, .. } => bytes.chunks_exact((bits / 8).into()).map(|one| self.value(one)).collect(),
        }
    }

    /// Keeps the numbers that are data: those that are finite, are no mark, and are within the valid range.
    pub fn data(&self, mut numbers: Vec<f64>) -> Vec<f64> {
        let Marks { values, least, most, .. } = &self.marks;
        let low = least.iter().copied().fold(f64::MIN, f64::max);
        let high = most.iter().copied().fold(f64::MAX, f64::min);
        numbers.retain(|value| (low..=high).contains(value));
        for mark in values.iter().chain(&self.fill) {
            if numbers.contains(mark) {
                numbers.retain(|value| value != mark);
            }
        }
        numbers
    }

    pub fn value(&self, element: &[u8]) -> f64 {
        let StandardNumber { class, bits, is_big_endian } = *self.number;
        let add = |word: u64, byte: &u8| word << 8 | u64::from(*byte);
        let word = || if is_big_endian { element.iter().fold(0, add) } else { element.iter().rfold(0, add) };
        match class {
            NumberClass::Float => Element { is_double: bits == 64, is_big_endian }.value(element),
            NumberClass::Unsigned => word() as f64,
            NumberClass::Signed => ((word() << (64 - bits)) as i64 >> (64 - bits)) as f64,
        }
    }
}
