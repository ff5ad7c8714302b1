//! Filter 40123. The codec has a crate of its own, and must be kept from the program's floating-point mode.

use std::cell::Cell;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use h5jet_fz_codec::Coder;
pub use h5jet_fz_codec::{Element, Marks, Options, Parameters};
use h5jet_gpu::{Fz, Item};

use super::device::{self, Codec, Job};
use super::{Flaw, with_state};
use crate::float_mode::in_default_mode;

thread_local! {
    static CODER: Cell<Option<Coder>> = const { Cell::new(None) };
}

/// The keepers of the open datasets, each with its filter's parameters. HDF5 tells a filter nothing else of a dataset.
static OPEN_MARKS: Mutex<Vec<(Vec<u32>, Weak<DatasetMarks>)>> = Mutex::new(Vec::new());

/// The marks of one dataset, and what has been encoded under them.
#[derive(Debug)]
pub struct DatasetMarks {
    pub marks: Marks,
    span: Mutex<[f64; 2]>,
}

impl DatasetMarks {
    /// While it lives, HDF5's own calls of the filter keep these marks too, in every dataset with these parameters.
    pub fn new(parameters: &Parameters, marks: Marks) -> Arc<DatasetMarks> {
        DatasetMarks::listed(parameters.words(), marks)
    }

    /// While it lives, those calls round nothing in any dataset that a rule has changed.
    pub fn of_everything() -> Arc<DatasetMarks> {
        DatasetMarks::listed(Vec::new(), Marks::EVERYTHING)
    }

    fn unlisted(marks: Marks) -> Arc<DatasetMarks> {
        Arc::new(DatasetMarks { marks, span: Mutex::new([f64::INFINITY, f64::NEG_INFINITY]) })
    }

    fn listed(words: Vec<u32>, marks: Marks) -> Arc<DatasetMarks> {
        let known = DatasetMarks::unlisted(marks);
        let mut all = OPEN_MARKS.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|(_, known)| known.strong_count() > 0);
        all.push((words, Arc::downgrade(&known)));
        known
    }

    /// Whether a mark that it did not know of may have been spoilt.
    pub fn has_missed(&self, mark: f64) -> bool {
        let [low, high] = *self.span.lock().unwrap_or_else(PoisonError::into_inner);
        in_default_mode(|| low < mark && mark < high && self.marks.all().all(|known| known != mark))
    }

    pub fn has_rounded(&self) -> bool {
        let [low, high] = *self.span.lock().unwrap_or_else(PoisonError::into_inner);
        in_default_mode(|| low < high)
    }

    /// Carries on from an earlier keeper of the dataset.
    pub fn inherit(&self, earlier: &DatasetMarks) {
        self.widen(*earlier.span.lock().unwrap_or_else(PoisonError::into_inner));
    }

    fn widen(&self, [low, high]: [f64; 2]) {
        let mut span = self.span.lock().unwrap_or_else(PoisonError::into_inner);
        *span = [span[0].min(low), span[1].max(high)];
    }
}

/// The filter of one dataset.
#[derive(Clone, Debug)]
pub struct Filter {
    pub parameters: Parameters,
    pub marks_in_force: Vec<Arc<DatasetMarks>>,
}

impl Filter {
    /// For a call from HDF5, which may be for any open dataset with these parameters. If a rule made them and no marks are
    /// known, as in a program without the connector, any value could be one.
    pub fn for_any(parameters: Parameters) -> Filter {
        let living = |words: &[u32]| -> Vec<_> {
            let all = OPEN_MARKS.lock().unwrap_or_else(PoisonError::into_inner);
            all.iter().filter(|(known, _)| known == words).filter_map(|(_, known)| known.upgrade()).collect()
        };
        let mut marks_in_force = living(&parameters.words());
        if !marks_in_force.is_empty() {
            marks_in_force.extend(living(&[]));
        } else if parameters.keeps_extremes() {
            marks_in_force.push(DatasetMarks::unlisted(Marks::EVERYTHING));
        }
        Filter { parameters, marks_in_force }
    }

    pub fn encode(&self, raw: &[u8], output: &mut [u8]) -> Result<usize, Flaw> {
        let Filter { parameters, marks_in_force } = self;
        with_coder(|coder| {
            let mut marks = Marks::default();
            marks_in_force.iter().for_each(|known| marks.absorb(&known.marks));
            let is_marked = parameters.keeps_extremes() || !marks_in_force.is_empty();
            let input = if is_marked { coder.protect(parameters, &marks, raw)? } else { raw.into() };
            input.span.inspect(|span| marks_in_force.iter().for_each(|known| known.widen(*span)));
            let on_device = |axes, output: &mut [u8]| {
                device::offload(|| job(parameters, true), Item { input: &input.raw, output, axes, exact: &input.exact })
            };
            coder.encode_with(parameters, &input, output, on_device)
        })
    }
}

fn with_coder<T>(work: impl FnOnce(&mut Coder) -> T) -> T {
    in_default_mode(|| with_state(&CODER, |coder| work(coder.get_or_insert_default())))
}

pub fn parse(words: &[u32]) -> Result<Parameters, Flaw> {
    in_default_mode(|| Parameters::parse(words))
}

/// None if no device can do it.
pub fn job(parameters: &Parameters, encodes: bool) -> Option<Job> {
    let Parameters { element: Element { is_double, is_big_endian: false }, len, strides, .. } = *parameters else {
        return None;
    };
    Some(Job { codec: Codec::Fz(Fz { is_double, len, strides, grid: in_default_mode(|| parameters.grid()) }), encodes })
}

pub fn decode(parameters: &Parameters, input: &[u8], output: &mut [u8]) -> Result<usize, Flaw> {
    let on_device = |axes, input: &[u8], output: &mut [u8]| {
        device::offload(|| job(parameters, false), Item { input, output, axes, exact: &[] }).is_some()
    };
    with_coder(|coder| coder.decode_with(parameters, input, output, on_device))
}
