//! Links each position to the last position that began with the same bytes, and marks the positions that have such a
//! link.
//!
//! A table entry holds a position's low bits, and sixteen bits of its hash beside the bits of the index. So whether a
//! position has a match is known without looking at the input again, and the loop over the table has no branch.

use crate::cpu::compiled;
use crate::encoder::{MAX_UNIT, Unit};
use crate::hashing::{self, GROUP};
use crate::window::{MAX_MATCH, REACH, RING, Window, zeroed};

pub struct Chains {
    heads: Box<[u32; 1 << 16]>,
    /// For each position, the distance back to the last position with the same index. A stale link only wastes a
    /// comparison.
    links: Box<[u16; RING]>,
    /// A bit for each position, which is set if the position has a match. The first word is repeated after the last.
    marks: Box<[u8; RING / 8 + 8]>,
    /// How many bytes are hashed: 3 to 12, or zero until the table is in use.
    pub key_len: usize,
    linked: usize,
}

const _: () = assert!(REACH + MAX_UNIT + 1024 <= RING);

impl Chains {
    pub fn new() -> Chains {
        Chains { heads: zeroed(), links: zeroed(), marks: zeroed(), key_len: 0, linked: 0 }
    }

    /// Links all that a search of the unit up to `end` may follow. No link leads to before the unit's bounds.
    pub fn extend<const AVX2: bool>(&mut self, unit: &Unit<AVX2>, key_len: usize, end: usize) -> Links<'_> {
        // A small table is quicker to clear and to use, and a large one hides fewer short matches.
        let most = if unit.settings.planes > 1 && unit.settings.level <= 6 { 15 } else { 16 };
        let (bits, end) = (((unit.bounds.len() | 128).ilog2() + 1).min(most), end + MAX_MATCH + 2);
        if std::mem::replace(&mut self.key_len, key_len) != key_len || self.linked < unit.oldest() {
            self.heads[..1 << bits].fill(unit.oldest() as u16 as u32 | 0x5bd1 << 16);
            self.linked = unit.oldest();
        }
        match key_len {
            ..=4 => compiled!(unit.window.cpu, self.link::<AVX2, 1>(unit.window, bits, end)),
            5..=8 => compiled!(unit.window.cpu, self.link::<AVX2, 2>(unit.window, bits, end)),
            _ => compiled!(unit.window.cpu, self.link::<AVX2, 3>(unit.window, bits, end)),
        }
        self.marks.copy_within(..8, RING / 8);
        Links { links: &self.links, marks: &self.marks, key_len }
    }

    /// Links the positions up to `end`. `QUADS` is the key's length in fours.
    #[inline(always)]
    fn link<const AVX2: bool, const QUADS: usize>(&mut self, window: Window<AVX2>, bits: u32, end: usize) {
        let (heads, links, marks) = (&mut *self.heads, self.links.as_chunks_mut().0, self.marks.as_chunks_mut().0);
        let masks = [0, 32, 64].map(|skipped| (u128::MAX >> (128 - 8 * self.key_len) >> skipped) as u32);
        let (mut position, mut hashes, mut found, mut period) = (self.linked, [[0; GROUP]; 2], [0; GROUP], 0);
        while position < end {
            let group = position % RING / GROUP;
            hashing::hash::<AVX2, QUADS>(window, position, masks, bits, &mut hashes);
            for start in (0..GROUP).step_by(16) {
                for i in start..start + 16 {
                    found[i] = std::mem::replace(&mut heads[hashes[0][i] as u16 as usize], hashes[1][i]);
                }
            }
            let mut marked = hashing::compare(window.cpu, &hashes[1], &found, &mut links[group]);
            if period > 0 {
                // The table has missed the positions before these.
                links[group][..period].fill(period as u16);
                marked |= u64::MAX >> (GROUP - std::mem::take(&mut period));
            }
            marks[group] = marked.to_le_bytes();
            position += GROUP;
            // In a long run of one element, the table needs only the last: that would overwrite the others.
            let distance = usize::from(links[group][GROUP - 1]);
            if marked >> 48 == 0xffff && distance <= GROUP {
                let run_end = position + window.common(position, distance, end.saturating_sub(position));
                while position + GROUP + distance + self.key_len <= run_end {
                    let group = position % RING / GROUP;
                    (marks[group], links[group]) = ([u8::MAX; 8], [distance as u16; GROUP]);
                    (position, period) = (position + GROUP, distance);
                }
            }
        }
        self.linked = position;
    }
}

#[derive(Clone, Copy)]
pub struct Links<'a> {
    links: &'a [u16; RING],
    marks: &'a [u8; RING / 8 + 8],
    pub key_len: usize,
}

impl Links<'_> {
    #[inline(always)]
    pub fn link(&self, position: usize) -> usize {
        self.links[position % RING].into()
    }

    /// Returns the first marked position from `position` on. If there is none before `end`, returns some position from
    /// `end` on.
    #[inline(always)]
    pub fn next_mark(&self, mut position: usize, end: usize) -> usize {
        loop {
            let word = self.marks[position % RING / 8..].first_chunk().expect("a word follows");
            let marks = u64::from_le_bytes(*word) >> (position % 8);
            if marks != 0 || position >= end {
                return position + marks.trailing_zeros() as usize;
            }
            std::hint::cold_path();
            position += 56;
        }
    }
}
