//! Filter 2: byte planes. Bytes after the last whole element stay where they are.

use smallvec::SmallVec;

use super::{FilterError, NO_ROOM, PART, TOO_LONG, in_parts};
use crate::pool::Team;

pub fn encode(team: Team, element: usize, input: &[u8], output: &mut [u8]) -> Result<usize, FilterError> {
    let (elements, planes) = whole_elements(element, input, output).ok_or(NO_ROOM)?;
    let count = elements.len() / element;
    let each = if input.len() >= 2 * PART { (PART / element).max(TILE) } else { count }.max(1);
    // A part is some of the elements, and its piece of every plane.
    let mut pieces: Vec<_> = planes.chunks_mut(count.max(1)).map(|plane| plane.chunks_mut(each)).collect();
    let parts =
        elements.chunks(each * element).map(|some| (some, pieces.iter_mut().flat_map(Iterator::next).collect()));
    in_parts(team, parts, |(elements, mut planes): (_, Vec<_>)| {
        let done = vector::split(elements, &mut planes);
        split(elements, &mut planes, done);
    });
    Ok(input.len())
}

pub fn decode(element: usize, input: &[u8], output: &mut [u8]) -> Result<usize, FilterError> {
    let (planes, elements) = whole_elements(element, input, output).ok_or(TOO_LONG)?;
    join_whole(element, planes, elements);
    Ok(input.len())
}

/// Splits one or more whole elements into their byte planes, on this thread.
pub fn split_whole(element: usize, elements: &[u8], planes: &mut [u8]) {
    if element == 1 {
        return planes.copy_from_slice(elements);
    }
    let mut planes: SmallVec<[_; 16]> = planes.chunks_mut(elements.len() / element).collect();
    let done = vector::split(elements, &mut planes);
    split(elements, &mut planes, done);
}

pub fn join_whole(element: usize, planes: &[u8], elements: &mut [u8]) {
    if element == 1 {
        return elements.copy_from_slice(planes);
    }
    let done = vector::join(element, planes, elements);
    join(element, planes, elements, done);
}

/// Copies the bytes that do not move, and returns the rest.
fn whole_elements<'a>(element: usize, input: &'a [u8], output: &'a mut [u8]) -> Option<(&'a [u8], &'a mut [u8])> {
    let moved = if element == 1 { 0 } else { input.len() / element * element };
    let (body, tail) = output.get_mut(..input.len())?.split_at_mut(moved);
    tail.copy_from_slice(&input[moved..]);
    Some((&input[..moved], body))
}

/// How many elements the scalar loops take at a time, so that the elements stay in cache while each plane visits them.
const TILE: usize = 256;

fn split(elements: &[u8], planes: &mut [&mut [u8]], from: usize) {
    let (element, count) = (planes.len(), elements.len() / planes.len());
    for start in (from..count).step_by(TILE) {
        let tile = &elements[start * element..count.min(start + TILE) * element];
        for (byte, plane) in planes.iter_mut().enumerate() {
            plane[start..].iter_mut().zip(tile.chunks_exact(element)).for_each(|(to, from)| *to = from[byte]);
        }
    }
}

fn join(element: usize, planes: &[u8], elements: &mut [u8], from: usize) {
    let count = elements.len() / element;
    for start in (from..count).step_by(TILE) {
        let tile = &mut elements[start * element..count.min(start + TILE) * element];
        for (byte, plane) in planes.chunks_exact(count).enumerate() {
            tile.chunks_exact_mut(element).zip(&plane[start..]).for_each(|(to, from)| to[byte] = *from);
        }
    }
}

/// Shuffles sixteen elements at a time, in the 128-bit registers that every x86-64 and aarch64 CPU has; memory is the
/// limit.
///
/// `N` registers hold a matrix of `16 * N` bytes. Interleaving its two halves rotates each byte's index left by one
/// bit, so four rounds turn `element * N + byte` into `byte * 16 + element`, and log2(`N`) rounds turn it back.
#[allow(unsafe_code)]
mod vector {
    type Register = [u8; 16];

    #[inline(always)]
    fn interleave(a: Register, b: Register) -> [Register; 2] {
        use std::mem::transmute;
        #[cfg(target_arch = "x86_64")]
        // SAFETY: SSE2 is part of x86-64, and a register is any sixteen bytes.
        unsafe {
            use std::arch::x86_64::{__m128i, _mm_unpackhi_epi8, _mm_unpacklo_epi8};
            let [a, b] = transmute::<[Register; 2], [__m128i; 2]>([a, b]);
            transmute([_mm_unpacklo_epi8(a, b), _mm_unpackhi_epi8(a, b)])
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: NEON is part of aarch64, and a register is any sixteen bytes.
        unsafe {
            use std::arch::aarch64::{uint8x16_t, vzip1q_u8, vzip2q_u8};
            let [a, b] = transmute::<[Register; 2], [uint8x16_t; 2]>([a, b]);
            transmute([vzip1q_u8(a, b), vzip2q_u8(a, b)])
        }
    }

    #[inline(always)]
    fn rotate<const N: usize>(mut rows: [Register; N], rounds: u32) -> [Register; N] {
        for _ in 0..rounds {
            let before = rows;
            for i in 0..N / 2 {
                [rows[2 * i], rows[2 * i + 1]] = interleave(before[i], before[i + N / 2]);
            }
        }
        rows
    }

    fn split_by<const N: usize>(elements: &[u8], planes: &mut [&mut [u8]]) -> usize {
        let (groups, mut planes) = (elements.as_chunks::<16>().0.as_chunks::<N>().0, planes.iter_mut());
        let mut planes =
            [(); N].map(|()| &mut planes.next().expect("a plane for each byte").as_chunks_mut().0[..groups.len()]);
        for (group, rows) in groups.iter().enumerate() {
            for (plane, row) in planes.iter_mut().zip(rotate(*rows, 4)) {
                plane[group] = row;
            }
        }
        groups.len() * 16
    }

    fn join_by<const N: usize>(planes: &[u8], elements: &mut [u8]) -> usize {
        let (count, groups) = (planes.len() / N, elements.as_chunks_mut::<16>().0.as_chunks_mut::<N>().0);
        for (group, out) in groups.iter_mut().enumerate() {
            let mut rows = [[0; 16]; N];
            for (byte, row) in rows.iter_mut().enumerate() {
                row.copy_from_slice(&planes[byte * count + group * 16..][..16]);
            }
            *out = rotate(rows, N.ilog2());
        }
        groups.len() * 16
    }

    /// Splits as many elements as it can into `planes`, and returns how many.
    pub fn split(elements: &[u8], planes: &mut [&mut [u8]]) -> usize {
        match planes.len() {
            2 => split_by::<2>(elements, planes),
            4 => split_by::<4>(elements, planes),
            8 => split_by::<8>(elements, planes),
            16 => split_by::<16>(elements, planes),
            _ => 0,
        }
    }

    /// Joins as many elements as it can from `planes`, and returns how many.
    pub fn join(element: usize, planes: &[u8], elements: &mut [u8]) -> usize {
        match element {
            2 => join_by::<2>(planes, elements),
            4 => join_by::<4>(planes, elements),
            8 => join_by::<8>(planes, elements),
            16 => join_by::<16>(planes, elements),
            _ => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(400))]

        #[test]
        fn every_byte_lands_in_its_plane(
            element in prop_oneof![(1..5usize).prop_map(|log| 1 << log), 1..40usize],
            data in prop::collection::vec(any::<u8>(), 0..3000),
        ) {
            let (count, mut expected) = (data.len() / element, data.clone());
            for i in 0..count * element {
                expected[i % element * count + i / element] = data[i];
            }
            let (mut planes, mut back) = (vec![0; data.len()], vec![0; data.len()]);
            encode(Team::ALONE, element, &data, &mut planes).unwrap();
            decode(element, &planes, &mut back).unwrap();
            prop_assert_eq!(planes, expected);
            prop_assert_eq!(back, data);
        }
    }
}
