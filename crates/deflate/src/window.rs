//! The recent input, in a ring that any position can index without a bounds check.

use crate::cpu::Cpu;

/// The furthest that a match can look back.
pub const REACH: usize = 1 << 15;
pub const MAX_MATCH: usize = 258;
pub const RING: usize = 1 << 16;
/// How far past a position its bytes are read.
const AHEAD: usize = 512;
/// How far before the window bytes are read, though no match refers to them.
const BEHIND: usize = 128;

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

    /// Starts on a new input. Nothing of an earlier input is left where it could sway the output.
    pub fn reset(&mut self) {
        self.bytes[RING - BEHIND..RING].fill(0);
        self.filled = 0;
    }

    /// Takes in all that the positions from `start` to `end` may read. Zeros follow the input.
    pub fn advance(&mut self, input: &[u8], start: usize, end: usize) {
        self.filled = self.filled.max(start.saturating_sub(REACH + BEHIND));
        while self.filled < end + AHEAD {
            let (at, rest) = (self.filled % RING, input.get(self.filled..).unwrap_or_default());
            let rest = if rest.is_empty() { &[0; AHEAD] } else { rest };
            let len = rest.len().min(RING - at).min(end + AHEAD - self.filled);
            self.bytes[at..at + len].copy_from_slice(&rest[..len]);
            self.filled += len;
        }
        self.bytes.copy_within(..AHEAD, RING);
    }

    pub fn window<const AVX2: bool>(&self, cpu: Cpu<AVX2>) -> Window<'_, AVX2> {
        Window { bytes: &self.bytes, cpu }
    }
}

#[derive(Clone, Copy)]
pub struct Window<'a, const AVX2: bool> {
    bytes: &'a [u8; RING + AHEAD],
    pub cpu: Cpu<AVX2>,
}

impl<'a, const AVX2: bool> Window<'a, AVX2> {
    #[inline(always)]
    pub fn array<const N: usize>(self, position: usize) -> &'a [u8; N] {
        self.bytes[position % RING..].first_chunk().expect("the ring is followed by its start")
    }

    #[inline(always)]
    pub fn byte(self, position: usize) -> u8 {
        self.bytes[position % RING]
    }

    #[inline(always)]
    pub fn word(self, position: usize) -> u64 {
        u64::from_le_bytes(*self.array(position))
    }

    /// Compares 32 bytes. Bit `i` of the result is set if the byte `i` after `position` equals the byte `distance`
    /// before that.
    #[inline(always)]
    pub fn repeats(self, position: usize, distance: usize) -> u32 {
        self.cpu.equal(self.array(position), self.array(position.wrapping_sub(distance)))
    }

    /// Compares 64 bytes as [`Window::repeats`] does.
    #[inline(always)]
    pub fn repeats_wide(self, position: usize, distance: usize) -> u64 {
        let rows = |at: usize| self.array::<64>(at).as_chunks().0;
        let (ours, theirs) = (rows(position), rows(position.wrapping_sub(distance)));
        u64::from(self.cpu.equal(&ours[0], &theirs[0])) | u64::from(self.cpu.equal(&ours[1], &theirs[1])) << 32
    }

    /// How many bytes from `position` on equal the bytes `distance` before, up to `most`.
    #[inline(always)]
    pub fn common(self, position: usize, distance: usize, most: usize) -> usize {
        let mut len = 0;
        loop {
            let more = self.repeats_wide(position + len, distance).trailing_ones() as usize;
            len += more;
            if more < 64 || len >= most {
                return len.min(most);
            }
        }
    }
}
