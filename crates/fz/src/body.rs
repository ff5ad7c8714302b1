//! A chunk's values as blocks, after a table of their lengths. Each block passes through every step while it is in the
//! nearest cache.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::kernels::Kernels;
pub use crate::marks::protect;
use crate::planes::{PlaneScratch, Writer, take_planes};
use crate::predict::{self, Axes, Predictor};
use crate::quantise::Quantiser;
use crate::word::{Word, swap};
use crate::{BLOCK, DAMAGED, FzError, Input, Parameters, escapes, take};

/// The flag of a block with escapes, which is in its first byte beside its width.
const HAS_ESCAPES: u8 = 0x80;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BodyForm {
    Blocks(Axes),
    /// The values that blocks would have decoded to, little-endian.
    Plain,
}

#[repr(align(64))]
struct AlignedBlock<W>([W; BLOCK]);

#[inline(always)]
pub fn choose<W: Word>(_: impl Kernels, parameters: &Parameters, raw: &[u8]) -> Axes {
    predict::choose::<W>(parameters, &Quantiser::new::<W>(parameters), cast_slice(raw))
}

/// Encodes a chunk's body into `output`, which is as long as the chunk. Returns the body's form and length.
#[inline(always)]
pub fn encode<W: Word>(
    kernels: impl Kernels,
    parameters: &Parameters,
    (axes, input): (Axes, &Input),
    output: &mut [u8],
) -> Result<(BodyForm, usize), FzError> {
    let quantiser = Quantiser::new::<W>(parameters);
    let raw = &input.raw[..];
    let predictor = Predictor::<W>::new(parameters, axes)?;
    if let Some(len) = encode_blocks(kernels, parameters, (quantiser, predictor), input, output) {
        return Ok((BodyForm::Blocks(axes), len));
    }
    output.copy_from_slice(raw);
    let values = cast_slice_mut(output);
    if parameters.element.is_big_endian {
        swap::<W>(values);
    }
    for (position, value) in values.iter_mut().enumerate() {
        *value = if input.is_exact(position) { *value } else { quantiser.round_trip::<W>(*value) };
    }
    Ok((BodyForm::Plain, raw.len()))
}

/// Encodes a chunk as blocks, and returns their length. Returns none if the blocks do not fit `output`.
#[inline(always)]
fn encode_blocks<W: Word, K: Kernels>(
    kernels: K,
    parameters: &Parameters,
    (quantiser, mut predictor): (Quantiser, Predictor<W>),
    input: &Input,
    output: &mut [u8],
) -> Option<usize> {
    let (values, mut exact) = (cast_slice::<_, W::Bytes>(&input.raw), input.exact.chunks(BLOCK / 8));
    let (mut codes, mut residuals) = (AlignedBlock([W::ZERO; _]), AlignedBlock([W::ZERO; _]));
    let (mut work, mut planes, mut escaped, mut swapped) =
        (PlaneScratch::new(), Writer::new(), Writer::new(), Vec::new());
    let (mut end, mut latest, mut is_unchecked) = (2 * values.len().div_ceil(BLOCK), W::ZERO, false);
    for (number, mut block) in values.chunks(BLOCK).enumerate() {
        if parameters.element.is_big_endian {
            block.clone_into(&mut swapped);
            swap::<W>(&mut swapped);
            block = &swapped;
        }
        let (codes, mut has_escapes) = (&mut codes.0[..block.len()], false);
        // A block that needs checks is usually followed by more.
        is_unchecked =
            K::TRIES_UNCHECKED && (is_unchecked || number % 8 == 0) && quantiser.code_unchecked(block, codes);
        if !is_unchecked {
            for (code, value) in codes.iter_mut().zip(block) {
                *code = quantiser.code(*value);
            }
            for code in &*codes {
                has_escapes |= *code == W::ESCAPE;
            }
        }
        for (bits, codes) in
            exact.next().unwrap_or_default().iter().zip(codes.chunks_mut(8)).filter(|(bits, _)| **bits != 0)
        {
            has_escapes = true;
            for (bit, code) in codes.iter_mut().enumerate() {
                *code = if bits >> bit & 1 != 0 { W::ESCAPE } else { *code };
            }
        }
        if has_escapes {
            escapes::put(kernels, (block, codes), latest, &mut escaped, &mut work);
        }
        latest = codes[block.len() - 1];
        predictor.subtract(codes, &mut residuals.0);
        residuals.0[block.len()..].fill(W::ZERO);
        let mut bits = W::ZERO;
        for residual in &residuals.0 {
            bits = bits | *residual;
        }
        if bits != W::ZERO || has_escapes {
            let width = (u64::BITS - bits.widen().leading_zeros()) as u8;
            planes.put(&[width | if has_escapes { HAS_ESCAPES } else { 0 }]);
            planes.put_planes(kernels, &residuals.0, width.into(), &mut work);
        }
        let start = end;
        for part in [planes.finish(), escaped.finish()] {
            output.get_mut(end..end + part.len())?.copy_from_slice(part);
            end += part.len();
        }
        output[2 * number..][..2].copy_from_slice(&((end - start) as u16).to_le_bytes());
    }
    Some(end)
}

/// Decodes a chunk's body into `raw`, which has the chunk's length.
#[inline(always)]
pub fn decode<W: Word>(
    kernels: impl Kernels,
    parameters: &Parameters,
    (form, mut input): (BodyForm, &[u8]),
    raw: &mut [u8],
) -> Result<(), FzError> {
    if let BodyForm::Blocks(axes) = form {
        let quantiser = Quantiser::new::<W>(parameters);
        let mut predictor = Predictor::<W>::new(parameters, axes)?;
        let (mut words, mut work) = (AlignedBlock([W::ZERO; _]), PlaneScratch::new());
        let lengths = take(&mut input, 2 * parameters.len.div_ceil(BLOCK))?.as_chunks().0;
        for (len, values) in lengths.iter().zip(cast_slice_mut::<_, W::Bytes>(raw).chunks_mut(BLOCK)) {
            let mut block = take(&mut input, u16::from_le_bytes(*len).into())?;
            let first = block.split_off_first().copied();
            match first {
                Some(first) => {
                    take_planes(kernels, &mut block, &mut words.0, (first & !HAS_ESCAPES).into(), &mut work)?
                }
                None => words.0.fill(W::ZERO),
            }
            predictor.add(&mut words.0[..values.len()]);
            for (value, code) in values.iter_mut().zip(&words.0) {
                *value = quantiser.rebuild(*code);
            }
            if first.is_some_and(|first| first & HAS_ESCAPES != 0) {
                escapes::restore::<W>(kernels, &mut block, values, &mut work)?;
            }
            if !block.is_empty() {
                return Err(DAMAGED);
            }
        }
    } else {
        raw.copy_from_slice(take(&mut input, raw.len())?);
    }
    if parameters.element.is_big_endian {
        swap::<W>(cast_slice_mut(raw));
    }
    if input.is_empty() { Ok(()) } else { Err(DAMAGED) }
}
