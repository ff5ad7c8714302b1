//! Reads numbers, and tells data from the values that stand for none.

use std::ffi::CStr;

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
            meaning.numbers(&bytes).filter(|number| !number.is_nan()).collect()
        };
        let range = numbers(c"valid_range");
        let marks = Marks {
            values: [numbers(c"_FillValue"), numbers(c"missing_value")].concat(),
            least: numbers(c"valid_min").into_iter().chain(range.first().copied()).collect(),
            most: numbers(c"valid_max").into_iter().chain(range.last().copied()).collect(),
            ..Marks::default()
        };
        (meaning.fill, meaning.marks) = (dataset.fill().and_then(|bytes| meaning.numbers(&bytes).next()), marks);
        Some(meaning)
    }

    /// The numbers in an array of the dataset's elements.
    pub fn numbers(&self, bytes: &[u8]) -> impl Iterator<Item = f64> {
        bytes.chunks_exact(usize::from(self.number.bits / 8)).map(|element| self.value(element))
    }

    #[inline]
    pub fn value(&self, element: &[u8]) -> f64 {
        let StandardNumber { class, bits, is_big_endian } = *self.number;
        let add = |word: u64, byte: &u8| word << 8 | u64::from(*byte);
        let word = || if is_big_endian { element.iter().fold(0, add) } else { element.iter().rfold(0, add) };
        match (class, element.try_into()) {
            // The commonest case is worth a way without a loop.
            (NumberClass::Float, Ok(four)) if !is_big_endian => f32::from_le_bytes(four).into(),
            (NumberClass::Float, _) => Element { is_double: bits == 64, is_big_endian }.value(element),
            (NumberClass::Unsigned, _) => word() as f64,
            (NumberClass::Signed, _) => ((word() << (64 - bits)) as i64 >> (64 - bits)) as f64,
        }
    }

    /// Whether a value is finite, is no mark, and is within the valid range.
    #[inline]
    pub fn is_data(&self, value: f64) -> bool {
        value.is_finite()
            && self.fill != Some(value)
            && !self.marks.values.contains(&value)
            && self.marks.least.iter().all(|least| value >= *least)
            && self.marks.most.iter().all(|most| value <= *most)
    }
}
