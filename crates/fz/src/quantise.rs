//! Turns values into codes, and back. Every guarantee of the format is decided here.

use crate::Parameters;
use crate::word::{ROUNDER, Word};

/// The step between codes, as a multiple of the bound. The step is under two to leave room for rounding to the float's
/// own precision.
const STEP: f64 = 2.0 - 1.0 / 64.0;

#[derive(Clone, Copy)]
pub struct Quantiser {
    bound: f64,
    step: f64,
    inverse: f64,
    /// The fill value and the sentinel, which must neither change nor appear.
    reserved: [f64; 2],
}

impl Quantiser {
    pub fn new<W: Word>(parameters: &Parameters) -> Quantiser {
        let bound = parameters.options.bound;
        let step = (bound * STEP).min(f64::MAX);
        let reserved = [parameters.fill, parameters.options.sentinel].map(|value| W::load(W::store(value)));
        Quantiser { bound, step, inverse: 1.0 / step, reserved }
    }

    /// The bound, the step, its reciprocal, and the two reserved values.
    pub fn constants(&self) -> [f64; 5] {
        [self.bound, self.step, self.inverse, self.reserved[0], self.reserved[1]]
    }

    /// Returns a value's code, or [`Word::ESCAPE`] if the value must be stored as it is. NaN fails every comparison,
    /// and so escapes.
    #[inline(always)]
    pub fn code<W: Word>(&self, bytes: W::Bytes) -> W {
        let value = W::load(bytes);
        let rounded = value * self.inverse + ROUNDER;
        let code = rounded - ROUNDER;
        let rebuilt = W::load(W::store(code * self.step));
        // The difference may be rounded, so it must be strictly less.
        let is_close = (code.abs() < W::LIMIT) & ((value - rebuilt).abs() < self.bound);
        let is_stable = rebuilt * self.inverse + ROUNDER == rounded;
        let [fill, sentinel] = self.reserved;
        let is_ordinary = (value != fill) & (value != sentinel) & (rebuilt != fill) & (rebuilt != sentinel);
        let code = W::truncate(rounded.to_bits().wrapping_sub(ROUNDER.to_bits()));
        if is_close & is_stable & is_ordinary { code } else { W::ESCAPE }
    }

    /// Gives a block its codes without checking each, and returns whether the codes are right. They are right if every
    /// value is near enough to zero that rounding fits in the step's margin, and no value shares a code with a reserved
    /// value.
    #[inline(always)]
    pub fn code_unchecked<W: Word>(&self, values: &[W::Bytes], codes: &mut [W]) -> bool {
        let unchecked =
            |value: f64| W::truncate((value * self.inverse + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()));
        let reach = self.bound * W::SAFE_REACH;
        let [fill, sentinel] =
            self.reserved.map(|value| if value.abs() < 2.0 * reach { unchecked(value) } else { W::ESCAPE });
        let (mut largest, mut clashes) = (W::ZERO, W::ZERO);
        for (code, value) in codes.iter_mut().zip(values) {
            *code = unchecked(W::load(*value));
            largest = largest.max(W::magnitude(*value));
            clashes = clashes | W::from(u8::from((*code == fill) | (*code == sentinel)));
        }
        let is_moderate = (W::SAFE_BOUND..1.0 / W::SAFE_BOUND).contains(&self.bound);
        is_moderate && largest < W::magnitude(W::store(reach)) && clashes == W::ZERO
    }

    #[inline(always)]
    pub fn rebuild<W: Word>(&self, code: W) -> W::Bytes {
        W::store(code.value() * self.step)
    }

    /// Returns what a value decodes to once it has been encoded.
    #[inline(always)]
    pub fn round_trip<W: Word>(&self, bytes: W::Bytes) -> W::Bytes {
        let code: W = self.code(bytes);
        if code == W::ESCAPE { bytes } else { self.rebuild(code) }
    }
}
