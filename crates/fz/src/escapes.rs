//! The *escapes*: the values of a block that are stored as they are.
//!
//! One plane marks where runs of escapes begin and end. Another marks the escapes that differ from the escape before,
//! and only their values are listed. So a mask of fill values costs little more than its outline.

use std::ops::Range;

use crate::kernels::{Kernels, Plane};
use crate::planes::{PlaneScratch, Writer, take_sparse};
use crate::word::Word;
use crate::{BLOCK, DAMAGED, FzError, take};

fn set_bits(plane: &Plane) -> impl Iterator<Item = usize> {
    plane.as_chunks().0.iter().enumerate().flat_map(|(i, bits)| {
        let remaining = |bits: u64| (bits != 0).then_some(bits);
        let sets =
            std::iter::successors(remaining(u64::from_le_bytes(*bits)), move |bits| remaining(bits & (bits - 1)));
        sets.map(move |bits| 64 * i + bits.trailing_zeros() as usize)
    })
}

fn runs(edges: &Plane) -> impl Iterator<Item = Range<usize>> {
    let mut edges = set_bits(edges);
    std::iter::from_fn(move || Some(edges.next()?..edges.next().unwrap_or(BLOCK)))
}

/// Writes the escapes, and gives each the code before it. `before` is the last code of the previous block.
#[inline(always)]
pub fn put<W: Word>(
    kernels: impl Kernels,
    (values, codes): (&[W::Bytes], &mut [W]),
    before: W,
    writer: &mut Writer,
    work: &mut PlaneScratch,
) {
    work.lane[codes.len()..].fill(0);
    for (flag, code) in work.lane.iter_mut().zip(&*codes) {
        *flag = u8::from(*code == W::ESCAPE);
    }
    kernels.split(&work.lane, &mut work.planes[..1]);
    let ([edges, changes, ..], mut carry, mut latest) = (&mut work.planes, 0, None);
    for bytes in edges.as_chunks_mut().0 {
        let bits = u64::from_le_bytes(*bytes);
        (*bytes, carry) = ((bits ^ (bits << 1 | carry)).to_le_bytes(), bits >> 63);
    }
    changes.fill(0);
    for run in runs(edges) {
        let code = run.start.checked_sub(1).map_or(before, |previous| codes[previous]);
        codes[run.clone()].fill(code);
        for i in run {
            if latest != Some(values[i]) {
                (latest, changes[i / 8]) = (Some(values[i]), changes[i / 8] | 1 << (i % 8));
            }
        }
    }
    writer.put_sparse(kernels, edges, false);
    writer.put_sparse(kernels, changes, false);
    set_bits(changes).for_each(|i| writer.put(bytemuck::bytes_of(&values[i])));
}

/// Puts the escapes in their places among a block's decoded values.
#[inline(always)]
pub fn restore<W: Word>(
    kernels: impl Kernels,
    input: &mut &[u8],
    values: &mut [W::Bytes],
    work: &mut PlaneScratch,
) -> Result<(), FzError> {
    let [edges, changes, ..] = &mut work.planes;
    take_sparse(kernels, input, edges)?;
    take_sparse(kernels, input, changes)?;
    let (mut changes, mut latest) = (set_bits(changes).peekable(), None);
    for Range { mut start, end } in runs(edges) {
        while start < end {
            if changes.next_if_eq(&start).is_some() {
                latest = Some(bytemuck::pod_read_unaligned(take(input, size_of::<W>())?));
            }
            let stop = changes.peek().map_or(end, |change| end.min(*change));
            values.get_mut(start..stop).ok_or(DAMAGED)?.fill(latest.ok_or(DAMAGED)?);
            start = stop;
        }
    }
    if changes.peek().is_none() { Ok(()) } else { Err(DAMAGED) }
}
