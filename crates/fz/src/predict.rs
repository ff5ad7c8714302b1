//! Lorenzo prediction, as one difference after another along each chosen axis.
//!
//! A difference is taken at a fixed distance in the flat chunk, so a row's first value is predicted from the row
//! before.

use crate::quantise::Quantiser;
use crate::word::{Word, swap};
use crate::{BLOCK, DAMAGED, FzError, Parameters, with_room};

/// A bit for each of the last three axes, with the last axis lowest.
pub type Axes = u8;
pub const ALL_AXES: Axes = 7;

/// The latest values along an axis, in a ring.
struct AxisHistory<W> {
    values: Vec<W>,
    oldest: usize,
}

impl<W: Word> AxisHistory<W> {
    /// Calls `step` with each of `codes` and the slot of the value one stride before it.
    #[inline(always)]
    fn advance(&mut self, mut codes: &mut [W], step: impl Fn(&mut W, &mut W)) {
        while !codes.is_empty() {
            let earlier = &mut self.values[self.oldest..];
            let (run, rest) = codes.split_at_mut(earlier.len().min(codes.len()));
            self.oldest = if run.len() == earlier.len() { 0 } else { self.oldest + run.len() };
            for (code, earlier) in run.iter_mut().zip(earlier) {
                step(code, earlier);
            }
            codes = rest;
        }
    }
}

/// The state of the prediction within one chunk, whose blocks must be given in order.
pub struct Predictor<W> {
    /// The latest value, if the last axis is chosen.
    latest: Option<W>,
    outer: Vec<AxisHistory<W>>,
}

impl<W: Word> Predictor<W> {
    pub fn new(parameters: &Parameters, axes: Axes) -> Result<Predictor<W>, FzError> {
        let history = |(_, &stride): (usize, &usize)| {
            if stride == 0 {
                return Err(DAMAGED);
            }
            let mut values = with_room(stride)?;
            values.resize(stride, W::ZERO);
            Ok(AxisHistory { values, oldest: 0 })
        };
        let outer = parameters.strides.iter().enumerate().filter(|(axis, _)| axes & 2 << axis != 0).map(history);
        Ok(Predictor { latest: (axes & 1 != 0).then_some(W::ZERO), outer: outer.collect::<Result<_, _>>()? })
    }

    /// Fills the start of `residuals`, zigzagged. `codes` is spoilt.
    #[inline(always)]
    pub fn subtract(&mut self, codes: &mut [W], residuals: &mut [W]) {
        for history in &mut self.outer {
            history.advance(codes, |code, earlier| *code = code.minus(std::mem::replace(earlier, *code)));
        }
        if let Some(latest) = &mut self.latest {
            residuals[0] = codes[0].minus(std::mem::replace(latest, codes[codes.len() - 1])).zigzag();
            for ((residual, code), earlier) in residuals[1..].iter_mut().zip(&codes[1..]).zip(&*codes) {
                *residual = code.minus(*earlier).zigzag();
            }
        } else {
            for (residual, code) in residuals.iter_mut().zip(codes) {
                *residual = code.zigzag();
            }
        }
    }

    /// Turns zigzagged residuals into codes.
    #[inline(always)]
    pub fn add(&mut self, words: &mut [W]) {
        for word in words.iter_mut() {
            *word = word.unzigzag();
        }
        if let Some(latest) = &mut self.latest {
            let mut sum = *latest;
            for word in words.iter_mut() {
                sum = sum.plus(*word);
                *word = sum;
            }
            *latest = sum;
        }
        for history in &mut self.outer {
            history.advance(words, |word, earlier| {
                *word = word.plus(*earlier);
                *earlier = *word;
            });
        }
    }
}

/// The number of values in a sample: two bytes of each plane.
const RUN: usize = 16;

/// Returns the axes that leave the fewest bytes that are not zero in the planes of a sample.
#[inline(always)]
pub fn choose<W: Word>(parameters: &Parameters, quantiser: &Quantiser, values: &[W::Bytes]) -> Axes {
    let ([row, plane], mut costs) = (parameters.strides, [0; ALL_AXES as usize + 1]);
    for sample in 1..=(values.len() / BLOCK).clamp(8, 128) as u32 {
        // Steps of the golden ratio fall in with no row length.
        let end = 1 + ((u64::from(sample.wrapping_mul(0x9e37_79b9)) * values.len() as u64) >> 32) as usize;
        let (mut rows, mut escaped) = ([[W::ZERO; RUN + 1]; 4], [false; RUN + 1]);
        for (codes, back) in rows.iter_mut().zip([0, row, plane, row + plane]) {
            let (end, mut run) = (end.saturating_sub(back), [W::store(0.0); RUN + 1]);
            let len = end.min(RUN + 1);
            run[RUN + 1 - len..].copy_from_slice(&values[end - len..end]);
            if parameters.element.is_big_endian {
                swap::<W>(&mut run);
            }
            for i in 0..=RUN {
                codes[i] = quantiser.code(run[i]);
            }
            // Before the chunk, the codes are zero even if zero is reserved.
            codes[..RUN + 1 - len].fill(W::ZERO);
            for i in 0..=RUN {
                escaped[i] |= codes[i] == W::ESCAPE;
            }
        }
        let [here, above, behind, corner] = rows;
        let less = |a: [W; RUN + 1], b: [W; RUN + 1]| std::array::from_fn(|i| a[i].minus(b[i]));
        let outer = [here, less(here, above), less(here, behind), less(less(here, above), less(behind, corner))];
        for (costs, words) in costs.as_chunks_mut::<2>().0.iter_mut().zip(outer) {
            for group in [1..RUN / 2 + 1, RUN / 2 + 1..RUN + 1] {
                let (mut without_last, mut with_last) = (W::ZERO, W::ZERO);
                for i in group {
                    // An escape repeats the code before it, which costs nothing along the last axis, and some
                    // elsewhere.
                    let is_known = !(escaped[i] | escaped[i - 1]);
                    without_last = without_last | if is_known { words[i].zigzag() } else { W::from(0xf) };
                    with_last = with_last | if is_known { words[i].minus(words[i - 1]).zigzag() } else { W::ZERO };
                }
                costs[0] += without_last.widen().count_ones();
                costs[1] += with_last.widen().count_ones();
            }
        }
    }
    let present = 1 | Axes::from(row > 0) << 1 | Axes::from(plane > 0) << 2;
    // A tie goes to the earlier, in case the sample has missed all the detail.
    let candidates = [3, 1, 7, 5, 2, 6, 4, 0].into_iter().filter(|axes| axes & !present == 0);
    candidates.min_by_key(|axes| costs[*axes as usize]).unwrap_or(1)
}
