//! Links each position to the last one that began with the same bytes, and marks those for which there is one.
//!
//! A table entry holds a position's low bits and sixteen bits of its hash beside those of the index. So whether a
//! position has a match is known without looking at the input again, and the loop over the table has no branch.

use std::ops::Range;

use crate::encoder::MAX_UNIT;
use crate::window::{REACH, RING, Window, zeroed};

/// The positions that are linked at a time.
pub const GROUP: usize = 64;
const MULTIPLIERS: [u32; 2] = [0x9e37_79b1, 0x85eb_ca6b];

type Group = [u32; GROUP];

#[derive(Clone, Copy, PartialEq)]
pub struct Key {
    /// How many bytes are hashed: 3 to 8.
    pub len: usize,
    bits: u32,
}

impl Key {
    /// A short input gets a small table, which is quicker to clear.
    pub fn new(len: usize, input_len: usize, exacting: bool) -> Key {
        Key { len, bits: ((input_len | 128).ilog2() + 1).min(if exacting { 16 } else { 15 }) }
    }

    /// For each half of eight bytes.
    fn masks(self) -> [u32; 2] {
        let mask = u64::MAX >> (64 - 8 * self.len);
        [mask as u32, (mask >> 32) as u32]
    }
}

pub struct Chains {
    heads: Box<[u32; 1 << 16]>,
    /// By position, the distance back to the last with the same index. A stale one only wastes a comparison.
    links: Box<[u16; RING]>,
    /// By position, one bit.
    marks: Box<[u64; RING / GROUP]>,
    pub key: Option<Key>,
    linked: usize,
}

const _: () = assert!(REACH + MAX_UNIT + 2 * GROUP <= RING);

impl Chains {
    pub fn new() -> Chains {
        Chains { heads: zeroed(), links: zeroed(), marks: zeroed(), key: None, linked: 0 }
    }

    /// Links the unit, and whatever is not yet linked of the window before it. No link leads to before `first`, which is
    /// a multiple of 64.
    #[inline(always)]
    pub fn extend<const AVX2: bool>(&mut self, window: Window, key: Key, first: usize, unit: &Range<usize>) {
        let oldest = unit.start.saturating_sub(REACH).max(first) / GROUP * GROUP;
        if self.key.replace(key) != Some(key) {
            self.heads[..1 << key.bits].fill(oldest as u16 as u32 | 0x5bd1 << 16);
            self.linked = oldest;
        }
        self.linked = self.linked.max(oldest);
        let (mut indices, mut entries, mut found) = ([0; GROUP], [0; GROUP], [0; GROUP]);
        let resumed = self.linked;
        while self.linked <= unit.end {
            let (position, heads) = (self.linked, &mut *self.heads);
            let group = position % RING / GROUP;
            self.linked += GROUP;
            // Inside a run each position links to the one before. The table would take long to say so, one entry at a time.
            if position > resumed && [0, 32, 40].iter().all(|at| window.repeats_twice(position + at, 1) == u32::MAX) {
                heads[indices[GROUP - 1] as u16 as usize] =
                    entries[GROUP - 1] & 0xffff_0000 | (self.linked - 1) as u16 as u32;
                (self.marks[group], self.links.as_chunks_mut().0[group]) = (u64::MAX, [1; GROUP]);
                continue;
            }
            kernels::hash::<AVX2>(window.array(position), position as u16, key, &mut indices, &mut entries);
            for start in (0..GROUP).step_by(16) {
                for i in start..start + 16 {
                    found[i] = std::mem::replace(&mut heads[indices[i] as u16 as usize], entries[i]);
                }
            }
            self.marks[group] = kernels::compare::<AVX2>(&entries, &found, &mut self.links.as_chunks_mut().0[group]);
        }
    }

    pub fn links(&self) -> Links<'_> {
        Links { links: &self.links, marks: &self.marks, key_len: self.key.map_or(0, |key| key.len) }
    }
}

#[derive(Clone, Copy)]
pub struct Links<'a> {
    links: &'a [u16; RING],
    marks: &'a [u64; RING / GROUP],
    pub key_len: usize,
}

impl Links<'_> {
    #[inline(always)]
    pub fn link(&self, position: usize) -> usize {
        self.links[position % RING].into()
    }

    /// The first marked position from this one on; or, if there is none before `end`, any from there on.
    #[inline(always)]
    pub fn next_mark(&self, mut position: usize, end: usize) -> usize {
        let mut marks = self.marks[position % RING / GROUP] >> (position % GROUP);
        while marks == 0 && position < end {
            position = (position + 1).next_multiple_of(GROUP);
            marks = self.marks[position % RING / GROUP];
        }
        position + marks.trailing_zeros() as usize
    }
}

#[allow(unsafe_code)]
mod kernels {
    use super::{GROUP, Group, Key, MULTIPLIERS, REACH};

    /// Gives each position of a group its index in the table, and its entry.
    #[inline(always)]
    pub fn hash<const AVX2: bool>(
        bytes: &[u8; GROUP + 8],
        start: u16,
        key: Key,
        indices: &mut Group,
        entries: &mut Group,
    ) {
        #[cfg(target_arch = "x86_64")]
        if AVX2 {
            // SAFETY: the parameter is true only where the CPU has been asked.
            return unsafe { avx2::hash(bytes, start, key, indices, entries) };
        }
        let quad = |at: usize| u32::from_le_bytes(*bytes[at..].first_chunk().expect("within the bytes"));
        for i in 0..GROUP {
            let half = |half: usize| (quad(i + 4 * half) & key.masks()[half]).wrapping_mul(MULTIPLIERS[half]);
            let hash = half(0).wrapping_add(half(1));
            indices[i] = hash >> (32 - key.bits);
            entries[i] = hash << key.bits & 0xffff_0000 | (u32::from(start) + i as u32);
        }
    }

    /// Gives each position its link, and returns the marks.
    #[inline(always)]
    pub fn compare<const AVX2: bool>(entries: &Group, found: &Group, links: &mut [u16; GROUP]) -> u64 {
        #[cfg(target_arch = "x86_64")]
        if AVX2 {
            // SAFETY: as above.
            return unsafe { avx2::compare(entries, found, links) };
        }
        (0..GROUP).fold(0, |marks, i| {
            links[i] = entries[i].wrapping_sub(found[i]) as u16;
            let same = (entries[i] ^ found[i]) >> 16 == 0;
            marks | u64::from(same & (usize::from(links[i]).wrapping_sub(1) < REACH)) << i
        })
    }

    #[cfg(target_arch = "x86_64")]
    mod avx2 {
        use std::arch::x86_64::*;
        use std::mem::transmute;

        use super::{GROUP, Group, Key, MULTIPLIERS};

        #[inline]
        #[target_feature(enable = "avx2")]
        pub fn hash(bytes: &[u8; GROUP + 8], start: u16, key: Key, indices: &mut Group, entries: &mut Group) {
            let (lanes, all) =
                (_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), |value: u32| _mm256_set1_epi32(value as i32));
            let picks = |from: u32| _mm256_add_epi32(_mm256_mullo_epi32(lanes, all(0x0101_0101)), all(from));
            let (down, up) = (all(32 - key.bits), all(key.bits));
            for (i, (indices, entries)) in
                indices.as_chunks_mut().0.iter_mut().zip(entries.as_chunks_mut().0).enumerate()
            {
                let row: [u8; 16] = *bytes[8 * i..].first_chunk().expect("within the bytes");
                // SAFETY: a register is any bytes of its size.
                let row = _mm256_broadcastsi128_si256(unsafe { transmute::<[u8; 16], __m128i>(row) });
                let half = |half: usize| {
                    let quads = _mm256_shuffle_epi8(row, picks([0x0302_0100, 0x0706_0504][half]));
                    _mm256_mullo_epi32(_mm256_and_si256(quads, all(key.masks()[half])), all(MULTIPLIERS[half]))
                };
                let hash = if key.len > 4 { _mm256_add_epi32(half(0), half(1)) } else { half(0) };
                let positions = _mm256_add_epi32(lanes, all(u32::from(start) + 8 * i as u32));
                let both =
                    [_mm256_srlv_epi32(hash, down), _mm256_blend_epi16::<0x55>(_mm256_sllv_epi32(hash, up), positions)];
                // SAFETY: as above.
                [*indices, *entries] = unsafe { transmute::<[__m256i; 2], [[u32; 8]; 2]>(both) };
            }
        }

        #[inline]
        #[target_feature(enable = "avx2")]
        pub fn compare(entries: &Group, found: &Group, links: &mut [u16; GROUP]) -> u64 {
            // SAFETY: a register is any bytes of its size.
            let [entries, found] = unsafe { transmute::<[Group; 2], [[__m256i; 8]; 2]>([*entries, *found]) };
            let mut marks = 0;
            for (i, links) in links.as_chunks_mut().0.iter_mut().enumerate() {
                let pair = [2 * i, 2 * i + 1].map(|j| _mm256_sub_epi16(entries[j], found[j]));
                for (j, difference) in pair.into_iter().enumerate() {
                    let beyond = _mm256_srli_epi32::<15>(_mm256_sub_epi32(difference, _mm256_set1_epi32(1)));
                    let near = _mm256_castsi256_ps(_mm256_cmpeq_epi32(beyond, _mm256_setzero_si256()));
                    marks |= (_mm256_movemask_ps(near) as u64) << (16 * i + 8 * j);
                }
                let [first, second] = pair.map(|difference| _mm256_and_si256(difference, _mm256_set1_epi32(0xffff)));
                let packed = _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packus_epi32(first, second));
                // SAFETY: as above.
                *links = unsafe { transmute::<__m256i, [u16; 16]>(packed) };
            }
            marks
        }
    }
}
