//! What a block will say, before it has a code.
//!
//! A token is a symbol in its low half and that symbol's extra bits in its high half. A match is two tokens, and
//! distances follow literals and lengths in one alphabet, so that counting and writing tokens needs no branch.

use crate::window::{MAX_MATCH, Window, zeroed};

pub const END_OF_BLOCK: usize = 256;
pub const DISTANCES: usize = 288;
pub const SYMBOLS: usize = DISTANCES + 30;
/// A power of two above every symbol.
pub const SLOTS: usize = 512;
/// The tokens that a block may have before its last unit.
pub const MAX_BLOCK: usize = 48 << 10;
const CAPACITY: usize = MAX_BLOCK + 2 * (crate::encoder::MAX_UNIT + MAX_MATCH);

pub const EXTRA_BITS: [u8; SYMBOLS] = {
    let (mut bits, mut symbol) = ([0; SYMBOLS], 0);
    while symbol < SYMBOLS {
        bits[symbol] = match symbol {
            265..285 => (symbol - 261) / 4,
            292.. => (symbol - DISTANCES) / 2 - 1,
            _ => 0,
        } as u8;
        symbol += 1;
    }
    bits
};

/// The token for each length.
pub const LENGTHS: [u32; SLOTS] = {
    let (mut tokens, mut len) = ([0; SLOTS], 3);
    while len < MAX_MATCH {
        let above = len as u32 - 3;
        let extra = (above | 4).ilog2() - 2;
        tokens[len] = (257 + 4 * extra + (above >> extra)) | (above % (1 << extra)) << 16;
        len += 1;
    }
    tokens[MAX_MATCH] = 285;
    tokens
};

pub type Counts = [u32; SYMBOLS];

pub struct Tokens {
    all: Box<[u32; CAPACITY]>,
    pub len: usize,
}

impl Tokens {
    pub fn new() -> Tokens {
        Tokens { all: zeroed(), len: 0 }
    }

    pub fn first(&self, len: usize) -> &[u32] {
        &self.all[..len]
    }

    pub fn remove_first(&mut self, len: usize) {
        self.all.copy_within(len..self.len, 0);
        self.len -= len;
    }

    #[inline(always)]
    pub fn end(&mut self) -> End<'_> {
        End { all: &mut self.all, len: self.len, kept: &mut self.len }
    }

    /// Counts the symbols of one unit, which begins at `start`.
    #[inline(always)]
    pub fn count_from(&self, start: usize) -> Counts {
        // Neighbours use different tables, so that equal ones need not wait for each other.
        let mut tables = [[0u16; SLOTS]; 4];
        let (groups, rest) = self.all[start..self.len].as_chunks::<4>();
        for group in groups {
            tables.iter_mut().zip(group).for_each(|(table, token)| table[*token as usize % SLOTS] += 1);
        }
        rest.iter().for_each(|token| tables[0][*token as usize % SLOTS] += 1);
        std::array::from_fn(|symbol| tables.iter().map(|table| u32::from(table[symbol])).sum())
    }
}

/// Appends tokens, with a length of its own that the compiler can keep in a register.
pub struct End<'a> {
    all: &'a mut [u32; CAPACITY],
    len: usize,
    kept: &'a mut usize,
}

impl End<'_> {
    /// Without this, the new tokens are discarded.
    #[inline(always)]
    pub fn keep(self) {
        *self.kept = self.len;
    }

    #[inline(always)]
    pub fn push_literals(&mut self, window: Window, start: usize, end: usize) {
        // Most stretches are short, and copying too much is quicker than finding out.
        let mut done = 0;
        loop {
            let (bytes, mut tokens) = (*window.array::<16>(start + done), [0; 16]);
            (0..16).for_each(|i| tokens[i] = u32::from(bytes[i]));
            self.all[self.len + done..][..16].copy_from_slice(&tokens);
            done += 16;
            if done >= end - start {
                break;
            }
        }
        self.len += end - start;
    }

    #[inline(always)]
    pub fn push_match(&mut self, len: usize, distance: usize) {
        let above = distance as u32 - 1;
        let extra = (above | 2).ilog2() - 1;
        let distance = (DISTANCES as u32 + 2 * extra + (above >> extra)) | (above & !(!0 << extra)) << 16;
        self.all[self.len..][..2].copy_from_slice(&[LENGTHS[len % SLOTS], distance]);
        self.len += 2;
    }
}
