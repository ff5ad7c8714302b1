//! Rounds floats so that their low bits are zeros, which any lossless filter then removes. Readers need no filter for
//! it. Marks and extremes are kept [as FZ keeps them](crate::marks).

use bytemuck::{cast_slice, cast_slice_mut};
use h5jet_guest::in_default_mode;

use crate::float::Float;
use crate::marks::{inner_ends, is_ordered};
use crate::word::{Word, swap};
use crate::{Element, Marks};

/// The number of values that are rounded before the marks are seen to.
const GROUP: usize = 512;

/// How much of each value is kept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Precision {
    /// A bound on the error, which is finite and above zero. Values become multiples of the largest power of two that is
    /// at most twice the bound.
    Absolute(f64),
    /// The number of bits after the leading one.
    Bits(u32),
    /// The number of significant decimal digits.
    Digits(u32),
}

impl Precision {
    /// The number of bits that are kept after the leading one, or none for an absolute bound.
    pub fn bits(self) -> Option<u32> {
        match self {
            Precision::Absolute(_) => None,
            Precision::Bits(bits) => Some(bits),
            // Half a unit of the last digit is the smallest share of a value whose digits are all nines.
            Precision::Digits(digits) => Some((f64::from(digits) * std::f64::consts::LOG2_10).ceil() as u32),
        }
    }

    /// The largest error, as a share of the value; none for an absolute bound.
    pub fn relative_bound(self) -> Option<f64> {
        self.bits().map(|bits| 0.5f64.powi(bits as i32 + 1))
    }
}

/// The rounding of one dataset's chunks.
#[derive(Clone, Debug)]
pub struct Rounding {
    precision: Precision,
    element: Element,
    marks: Marks,
}

/// Runs a generic method for the element's type, with the widest vectors that there are.
macro_rules! dispatch {
    ($rounding:ident.$method:ident($($argument:expr),*)) => {
        in_default_mode(|| widest(#[inline(always)] || match $rounding.element.is_double {
            true => $rounding.$method::<u64>($($argument),*),
            false => $rounding.$method::<u32>($($argument),*),
        }))
    };
}

#[inline(always)]
fn widest<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = crate::avx2::Avx2::detect() {
        return avx2.run(work);
    }
    work()
}

impl Rounding {
    /// `fill` is the dataset's fill value, if it was given one and `marks` lack it. Each mark must be of the element's type.
    pub fn new(precision: Precision, element: Element, fill: Option<f64>, mut marks: Marks) -> Rounding {
        marks.values.extend(fill.filter(|fill| !fill.is_nan()));
        Rounding { precision, element, marks }
    }

    /// Rounds a whole chunk. Returns the range strictly inside which values may have changed, if there is one.
    pub fn apply(&self, raw: &mut [u8]) -> Option<[f64; 2]> {
        self.apply_in_parts(raw, |raw, round| round(raw))
    }

    /// Rounds as [`Rounding::apply`] does. `share` is to cut the chunk between elements, and give each part to the
    /// function.
    pub fn apply_in_parts(
        &self,
        raw: &mut [u8],
        share: impl FnOnce(&mut [u8], &(dyn Fn(&mut [u8]) + Sync)),
    ) -> Option<[f64; 2]> {
        if self.marks.is_exact {
            return None;
        }
        dispatch!(self.change_order(raw));
        let span = dispatch!(self.span(raw));
        if let Some(span) = span {
            share(raw, &|part| dispatch!(self.round_within(part, span)));
        }
        dispatch!(self.change_order(raw));
        span
    }

    /// Makes big-endian values little-endian, or changes them back.
    #[inline(always)]
    fn change_order<W: Word>(&self, raw: &mut [u8]) {
        if self.element.is_big_endian {
            swap::<W>(cast_slice_mut(raw));
        }
    }

    #[inline(always)]
    fn span<W: Word>(&self, raw: &[u8]) -> Option<[f64; 2]> {
        let values = cast_slice(raw);
        if self.marks.may_be_axis && is_ordered::<W>(values) {
            return None;
        }
        let [low, high] = inner_ends::<W>(values, &self.marks.values);
        (low < high).then_some([low, high])
    }

    #[inline(always)]
    fn round_within<W: Word>(&self, raw: &mut [u8], span: [f64; 2]) {
        let (values, span) = (cast_slice_mut::<_, W::Bytes>(raw), span.map(W::Float::narrow));
        match (self.precision, self.precision.bits()) {
            (Precision::Absolute(bound), _) => {
                let adder = W::Float::adder_for(bound);
                self.round_each(values, span, |value| value.to_multiple(adder));
            }
            (_, Some(bits)) if bits < W::Float::FRACTION => {
                self.round_each(values, span, |value| value.to_fewer_bits(bits));
            }
            _ => {}
        }
    }

    /// Rounds the values that lie strictly inside the span, and none past it. So nothing overflows, and no NaN or
    /// infinity is touched. A value that stays keeps its very bits, such as the sign of a zero.
    #[inline(always)]
    fn round_each<F: Float<Bytes: Copy>>(&self, values: &mut [F::Bytes], [low, high]: [F; 2], round: impl Fn(F) -> F) {
        let Marks { values: reserved, least, most, .. } = &self.marks;
        let mut olds = [F::default(); GROUP];
        for group in values.chunks_mut(GROUP) {
            for (bytes, old) in group.iter_mut().zip(&mut olds) {
                *old = F::read(*bytes);
                let rounded = round(*old);
                let raised = if rounded < low { low } else { rounded };
                let new = if raised > high { high } else { raised };
                *bytes = if (low < *old) & (*old < high) & (new != *old) { new } else { *old }.bytes();
            }
            for mark in reserved.iter().copied().map(F::narrow) {
                undo_if(&olds, group, |old, new| (old == mark) | (new == mark));
            }
            for limit in least.iter().copied().map(F::narrow) {
                undo_if(&olds, group, |old, new| (old < limit) != (new < limit));
            }
            for limit in most.iter().copied().map(F::narrow) {
                undo_if(&olds, group, |old, new| (old > limit) != (new > limit));
            }
        }
    }
}

#[inline(always)]
fn undo_if<F: Float<Bytes: Copy>>(olds: &[F], news: &mut [F::Bytes], is_wrong: impl Fn(F, F) -> bool) {
    for (old, bytes) in olds.iter().zip(news) {
        let new = F::read(*bytes);
        *bytes = if is_wrong(*old, new) { *old } else { new }.bytes();
    }
}
