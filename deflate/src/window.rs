//! The recent input, in a ring that any position can index without a bounds check.

use crate::compare::{Row, equal};

/// The furthest that a match can look back.
pub const REACH: usize = 1 << 15;
pub const MAX_MATCH: usize = 258;
pub const RING: usize = 1 << 16;
/// How far past a position its bytes are read.
const AHEAD: usize = 448;

pub struct Ring {
    /// The start of the ring is repeated after its end.
    bytes: Box<[u8; RING + AHEAD]>,
    filled: usize,
}

pub fn zeroed<T: Copy + Default, const N: usize>() -> Box<[T; N]> {
    vec![T::default(); N].into_boxed_slice().try_into().unwrap_or_else(|_| unreachable!("the lengths are equal"))
}

impl Ring {
    pub fn new() -> Ring {
        Ring { bytes: zeroed(), filled: 0 }
    }

    /// Starts over, at a position of a new input. Nothing of an earlier one is left near it, to sway the output.
    pub fn reset(&mut self, position: usize) {
        (1..=80).for_each(|back| self.bytes[position.wrapping_sub(back) % RING] = 0);
        self.filled = position;
    }

    /// Takes in all that positions before `end` may read. Zeros follow the input.
    pub fn advance(&mut self, input: &[u8], end: usize) {
        while self.filled < end + AHEAD {
            let (at, rest) = (self.filled % RING, input.get(self.filled..).unwrap_or_default());
            let rest = if rest.is_empty() { &[0; AHEAD] } else { rest };
            let len = rest.len().min(RING - at).min(end + AHEAD - self.filled);
            self.bytes[at..at + len].copy_from_slice(&rest[..len]);
            self.filled += len;
        }
        self.bytes.copy_within(..AHEAD, RING);
    }

    pub fn window(&self) -> Window<'_> {
        Window(&self.bytes)
    }
}

#[derive(Clone, Copy)]
pub struct Window<'a>(&'a [u8; RING + AHEAD]);

impl<'a> Window<'a> {
    #[inline(always)]
    pub fn array<const N: usize>(&self, position: usize) -> &'a [u8; N] {
        self.0[position % RING..].first_chunk().expect("the ring is followed by its start")
    }

    #[inline(always)]
    pub fn byte(&self, position: usize) -> u8 {
        self.0[position % RING]
    }

    #[inline(always)]
    pub fn word(&self, position: usize) -> u64 {
        u64::from_le_bytes(*self.array(position))
    }

    /// Bit `i` is set if the byte `i` after `position` equals the one `distance` before that.
    #[inline(always)]
    pub fn repeats(&self, position: usize, distance: usize) -> u32 {
        let row = |at: usize| -> Row { *self.array(at) };
        equal(row(position), row(position.wrapping_sub(distance)))
    }

    /// The same for 32 bytes.
    #[inline(always)]
    pub fn repeats_twice(&self, position: usize, distance: usize) -> u32 {
        let rows = |at: usize| self.array::<32>(at).as_chunks().0;
        let (ours, theirs) = (rows(position), rows(position.wrapping_sub(distance)));
        equal(ours[0], theirs[0]) | equal(ours[1], theirs[1]) << 16
    }

    /// How many bytes from `position` on equal those `distance` before, up to `most`.
    #[inline(always)]
    pub fn common(&self, position: usize, distance: usize, most: usize) -> usize {
        let mut len = self.repeats_twice(position, distance).trailing_ones() as usize;
        let mut checked = 32;
        while len == checked && len < most {
            len += self.repeats_twice(position + len, distance).trailing_ones() as usize;
            checked += 32;
        }
        len.min(most)
    }
}

/// Hashes the first bytes of a word.
#[derive(Clone, Copy, PartialEq)]
pub struct Gram {
    /// Shifted, so that the other bytes drop out of the product.
    multiplier: u64,
    shift: u32,
}

impl Gram {
    pub fn new(len: usize, bits: u32) -> Gram {
        Gram { multiplier: 0x9e37_79b9_7f4a_7c15 << (64 - 8 * len), shift: 64 - bits }
    }

    #[inline(always)]
    pub fn hash(self, word: u64) -> usize {
        (word.wrapping_mul(self.multiplier) >> self.shift) as u16 as usize
    }

    pub fn slots(self) -> usize {
        1 << (64 - self.shift)
    }
}
