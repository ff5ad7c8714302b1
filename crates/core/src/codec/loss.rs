//! What a lossy rule has a pipeline do beside its filters: round each chunk first, or check the result of a lossy
//! filter that knows nothing of marks.

use std::sync::Arc;

use super::fz::{DatasetMarks, Element};
use super::round::{Precision, Rounding};
use super::{Context, Error, PART, Stage, in_parts};
use crate::memory::{Buffer, zeros};

/// How a rule loses precision.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    /// Values are rounded before the first filter.
    Round(Precision),
    /// The first filter is FZ, with this bound. It keeps marks by itself.
    Fz(f64),
    /// The first filter is someone else's, with this bound. A chunk skips the filter unless it comes back within the
    /// bound and with its marks.
    Checked(f64),
}

/// The loss that a rule allows in one dataset.
#[derive(Clone, Debug)]
pub struct Loss {
    pub method: Method,
    pub element: Element,
    pub marks: Arc<DatasetMarks>,
}

impl Loss {
    /// Encodes a raw chunk with the first stage. Returns false if the chunk is to skip that stage.
    pub(super) fn apply(
        &self,
        context: Context,
        stage: &Stage,
        raw: &mut [u8],
        output: &mut Buffer,
    ) -> Result<bool, Error> {
        match self.method {
            Method::Round(precision) => self.round(context, precision, raw),
            Method::Checked(bound) => return self.encode_checked(context, (stage, bound), raw, output),
            Method::Fz(_) => {}
        }
        stage.apply(context, raw, output)
    }

    fn round(&self, context: Context, precision: Precision, raw: &mut [u8]) {
        let rounding = Rounding::new(precision, self.element, None, self.marks.marks.clone());
        let share = |raw: &mut [u8], round: &(dyn Fn(&mut [u8]) + Sync)| {
            let part = if raw.len() < 2 * PART { raw.len() } else { PART };
            in_parts(context.team, raw.chunks_mut(part), round);
        };
        if let Some(span) = rounding.apply_in_parts(raw, share) {
            self.marks.widen(span);
        }
    }

    fn encode_checked(
        &self,
        context: Context,
        (stage, bound): (&Stage, f64),
        raw: &[u8],
        output: &mut Buffer,
    ) -> Result<bool, Error> {
        let marks = &self.marks.marks;
        // These filters change nearly every value, and mishandle those that are not finite.
        let Some(extremes @ [low, .., high]) = marks.extremes_if_none(self.element, raw) else { return Ok(false) };
        // HDF5 keeps a chunk's old mask unless its size changes, so a chunk that has been through the filter must be smaller.
        if stage.filter.may_round_otherwise(raw) || !stage.apply(context, raw, output)? || output.len() >= raw.len() {
            return Ok(false);
        }
        let mut decoded = zeros(raw.len())?;
        let is_sound = stage.filter.decode(output, &mut decoded).is_ok_and(|len| len == raw.len())
            && marks.allow_all(self.element, [raw, &decoded], bound, extremes);
        if is_sound {
            self.marks.widen([low - bound, high + bound]);
        }
        Ok(is_sound)
    }
}
