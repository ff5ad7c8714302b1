//! FZ for one dataset. Unlike the rest of the crate, this module may be called in any floating-point mode.

use std::cell::Cell;
use std::sync::{Arc, Mutex, PoisonError};

use h5jet_guest::{in_default_mode, with_scratch};

use crate::FzError;
use crate::chunk::Coder;
use crate::marks::Marks;
use crate::parameters::Parameters;

thread_local! {
    static CODER: Cell<Option<Coder>> = const { Cell::new(None) };
}

/// The marks of one dataset, and the range of the values that have been rounded under them.
#[derive(Debug)]
pub struct DatasetMarks {
    pub marks: Marks,
    span: Mutex<[f64; 2]>,
}

impl DatasetMarks {
    pub fn new(marks: Marks) -> Arc<DatasetMarks> {
        Arc::new(DatasetMarks { marks, span: Mutex::new([f64::INFINITY, f64::NEG_INFINITY]) })
    }

    /// Whether a mark that is not among the dataset's marks may have been spoilt.
    pub fn has_missed(&self, mark: f64) -> bool {
        let [low, high] = *self.span.lock().unwrap_or_else(PoisonError::into_inner);
        in_default_mode(|| low < mark && mark < high && self.marks.all().all(|known| known != mark))
    }

    /// Whether any range of values has been rounded under these marks.
    pub fn has_rounded(&self) -> bool {
        let [low, high] = *self.span.lock().unwrap_or_else(PoisonError::into_inner);
        in_default_mode(|| low < high)
    }

    /// Carries on from the dataset's earlier marks.
    pub fn inherit(&self, earlier: &DatasetMarks) {
        self.widen(*earlier.span.lock().unwrap_or_else(PoisonError::into_inner));
    }

    /// Takes note that values strictly inside this range may have changed.
    pub fn widen(&self, [low, high]: [f64; 2]) {
        let mut span = self.span.lock().unwrap_or_else(PoisonError::into_inner);
        *span = [span[0].min(low), span[1].max(high)];
    }
}

/// The part of the work on a chunk that a device can do: between raw values and the blocks of the chunk's body.
pub struct Body<'a> {
    pub input: &'a [u8],
    pub output: &'a mut [u8],
    /// The axes that values are predicted along.
    pub axes: u8,
    /// A bit for each value that is to be stored as it is, in whole blocks; or empty for none.
    pub exact: &'a [u8],
}

/// The filter of one dataset.
#[derive(Clone, Debug)]
pub struct Filter {
    pub parameters: Parameters,
    pub marks_in_force: Vec<Arc<DatasetMarks>>,
}

impl Filter {
    /// The filter with the parameters that a dataset lists, and no marks.
    pub fn parse(words: &[u32]) -> Result<Filter, FzError> {
        Ok(Filter { parameters: in_default_mode(|| Parameters::parse(words))?, marks_in_force: Vec::new() })
    }

    /// Encodes a chunk, and returns the stored length. `elsewhere` may encode the body, and then returns the body's
    /// length.
    pub fn encode(
        &self,
        raw: &[u8],
        output: &mut [u8],
        elsewhere: impl Fn(Body) -> Option<usize>,
    ) -> Result<usize, FzError> {
        let Filter { parameters, marks_in_force } = self;
        with_coder(|coder| {
            let mut marks = Marks::default();
            for known in marks_in_force {
                marks.absorb(&known.marks);
            }
            let is_marked = parameters.keeps_extremes() || !marks_in_force.is_empty();
            let input = if is_marked { coder.protect(parameters, &marks, raw)? } else { raw.into() };
            if let Some(span) = input.span {
                for known in marks_in_force {
                    known.widen(span);
                }
            }
            let body =
                |axes, output: &mut [u8]| elsewhere(Body { input: &input.raw, output, axes, exact: &input.exact });
            coder.encode_with(parameters, &input, output, body)
        })
    }

    /// Decodes a chunk, and returns the raw length. `elsewhere` may decode the body, and then returns a length.
    pub fn decode(
        &self,
        stored: &[u8],
        output: &mut [u8],
        elsewhere: impl Fn(Body) -> Option<usize>,
    ) -> Result<usize, FzError> {
        let body =
            |axes, input: &[u8], output: &mut [u8]| elsewhere(Body { input, output, axes, exact: &[] }).is_some();
        with_coder(|coder| coder.decode_with(&self.parameters, stored, output, body))
    }
}

fn with_coder<T>(work: impl FnOnce(&mut Coder) -> T) -> T {
    in_default_mode(|| with_scratch(&CODER, |coder| work(coder.get_or_insert_default())))
}
