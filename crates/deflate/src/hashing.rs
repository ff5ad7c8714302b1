//! The work before and after the chains' table, for a group of positions at once.

#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
use std::{arch::x86_64::*, mem::transmute};

use crate::cpu::Cpu;
use crate::window::{REACH, Window};

pub const GROUP: usize = 64;
/// A multiplier for each four bytes of a key.
const MULTIPLIERS: [u32; 3] = [0x9e37_79b1, 0x85eb_ca6b, 0xc2b2_ae35];

type GroupWords = [u32; GROUP];

/// Gives each position from `start` on its index of `bits` bits, and its entry. `masks` pick the bytes of the key.
#[inline(always)]
pub fn hash<const AVX2: bool, const QUADS: usize>(
    window: Window<AVX2>,
    start: usize,
    masks: [u32; 3],
    bits: u32,
    [indices, entries]: &mut [GroupWords; 2],
) {
    let (bytes, start) = (window.array::<{ GROUP + 16 }>(start), u32::from(start as u16));
    #[cfg(target_arch = "x86_64")]
    if AVX2 {
        // SAFETY: the window's `Cpu` is the proof, and a register is any bytes of its size.
        return unsafe {
            let all = |value: u32| transmute::<[u32; 8], __m256i>([value; 8]);
            let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
            let picks = _mm256_add_epi32(_mm256_mullo_epi32(lanes, all(0x0101_0101)), all(0x0302_0100));
            for i in 0..GROUP / 8 {
                let mut hash = all(0);
                for q in 0..QUADS {
                    let row = transmute::<[u8; 16], __m128i>(*bytes[8 * i + 4 * q..].first_chunk().expect("a row"));
                    // A pick with its top bit set gives zero.
                    let picks = _mm256_or_si256(picks, all(!masks[q]));
                    let quads = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(row), picks);
                    hash = _mm256_add_epi32(hash, _mm256_mullo_epi32(quads, all(MULTIPLIERS[q])));
                }
                let positions = _mm256_add_epi32(_mm256_add_epi32(lanes, all(start)), all(8 * i as u32));
                let entry = _mm256_blend_epi16::<0x55>(_mm256_sllv_epi32(hash, all(bits)), positions);
                let both = transmute::<[__m256i; 2], [[u32; 8]; 2]>([_mm256_srlv_epi32(hash, all(32 - bits)), entry]);
                [indices.as_chunks_mut().0[i], entries.as_chunks_mut().0[i]] = both;
            }
        };
    }
    let quad = |at: usize| u32::from_le_bytes(*bytes[at..].first_chunk().expect("a quad"));
    for i in 0..GROUP {
        let terms = (0..QUADS).map(|q| (quad(i + 4 * q) & masks[q]).wrapping_mul(MULTIPLIERS[q]));
        let hash = terms.fold(0, u32::wrapping_add);
        (indices[i], entries[i]) = (hash >> (32 - bits), hash << bits & 0xffff_0000 | (start + i as u32));
    }
}

/// Gives each position its link, from its entry and the entry that it found in the table. Returns a bit for each
/// position that has a match.
#[inline(always)]
pub fn compare<const AVX2: bool>(
    _: Cpu<AVX2>,
    entries: &GroupWords,
    found: &GroupWords,
    links: &mut [u16; GROUP],
) -> u64 {
    (0..GROUP).for_each(|i| links[i] = entries[i].wrapping_sub(found[i]) as u16);
    #[cfg(target_arch = "x86_64")]
    if AVX2 {
        // SAFETY: the `Cpu` is the proof, and a register is any bytes of its size.
        return unsafe {
            let ([entries, found], mut marks) =
                (transmute::<[GroupWords; 2], [[__m256i; 8]; 2]>([*entries, *found]), 0);
            for i in 0..GROUP / 8 {
                let above = _mm256_sub_epi32(_mm256_sub_epi16(entries[i], found[i]), _mm256_set1_epi32(1));
                let is_near = _mm256_cmpeq_epi32(_mm256_srli_epi32::<15>(above), _mm256_setzero_si256());
                marks |= (_mm256_movemask_ps(_mm256_castsi256_ps(is_near)) as u64) << (8 * i);
            }
            marks
        };
    }
    let is_near = |i: usize| ((entries[i] ^ found[i]) >> 16 == 0) & (usize::from(links[i]).wrapping_sub(1) < REACH);
    (0..GROUP).fold(0, |marks, i| marks | u64::from(is_near(i)) << i)
}
