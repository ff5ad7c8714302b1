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
/// How many tokens a block may have before it takes its last tokens.
pub const MAX_BLOCK: usize = 48 << 10;
const CAPACITY: usize = MAX_BLOCK + 3 * (crate::encoder::MAX_UNIT + MAX_MATCH);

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

#[derive(Clone, Copy)]
pub struct Match {
    pub start: usize,
    /// The match's length, which is below 3 if there is no match.
    pub len: usize,
    pub distance: usize,
}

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

    pub fn append<T: Copy + Into<u32>>(&mut self, tokens: &[T]) {
        self.all[self.len..][..tokens.len()].iter_mut().zip(tokens).for_each(|(to, from)| *to = (*from).into());
        self.len += tokens.len();
    }

    /// The distance of the last token, if that ends a match.
    pub fn last_distance(&self) -> Option<usize> {
        let token = *self.first(self.len).last()? as usize;
        let (symbol, extra) = ((token % SLOTS).checked_sub(DISTANCES)?, token >> 16);
        Some(1 + extra + if symbol < 4 { symbol } else { (2 + symbol % 2) << (symbol / 2 - 1) })
    }

    #[inline(always)]
    pub fn end(&mut self) -> Appender<'_> {
        Appender { all: &mut self.all, len: self.len, kept: &mut self.len }
    }

    /// Counts the symbols from `start` on.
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

/// A cursor that appends tokens, with a length of its own that the compiler can keep in a register.
pub struct Appender<'a> {
    all: &'a mut [u32; CAPACITY],
    len: usize,
    kept: &'a mut usize,
}

impl Drop for Appender<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        *self.kept = self.len;
    }
}

impl Appender<'_> {
    /// Pushes any literals from `written` to `end`, and returns where the last token ends.
    #[inline(always)]
    pub fn finish<const AVX2: bool>(mut self, window: Window<AVX2>, written: usize, end: usize) -> usize {
        self.push_literals(window, written, written.max(end));
        written.max(end)
    }

    #[inline(always)]
    fn push_literals<const AVX2: bool>(&mut self, window: Window<AVX2>, start: usize, end: usize) {
        // Copying too much is quicker than finding out.
        for done in (0..end - start).step_by(16) {
            *self.all[self.len + done..].first_chunk_mut().expect("room") = widened(window.array(start + done));
        }
        self.len += end - start;
    }

    /// Pushes the literals from `written` to `start`, and a match of three bytes or more. Returns where the last token
    /// ends.
    #[inline(always)]
    pub fn push_sequence<const AVX2: bool>(&mut self, window: Window<AVX2>, written: usize, found: Match) -> usize {
        let (Match { start, len, distance }, literals) = (found, found.start - written);
        if literals < 16 && len <= MAX_MATCH {
            let place: &mut [u32; 18] = self.all[self.len..].first_chunk_mut().expect("room");
            place[..16].copy_from_slice(&widened(window.array(written)));
            place[literals..][..2].copy_from_slice(&of_match(len, distance));
            self.len += literals + 2;
            return start + len;
        }
        self.push_literals(window, written, start);
        start + self.push_repeat(len, distance)
    }

    /// Covers `len` bytes with matches, but for one or two that are left over. Returns how many bytes are covered.
    #[inline(always)]
    pub fn push_repeat(&mut self, len: usize, distance: usize) -> usize {
        let mut left = len;
        while left >= 3 {
            self.all[self.len..][..2].copy_from_slice(&of_match(left.min(MAX_MATCH), distance));
            self.len += 2;
            left -= left.min(MAX_MATCH);
        }
        len - left
    }
}

#[inline(always)]
fn widened(bytes: &[u8; 16]) -> [u32; 16] {
    let mut tokens = [0; 16];
    (0..16).for_each(|i| tokens[i] = u32::from(bytes[i]));
    tokens
}

#[inline(always)]
fn of_match(len: usize, distance: usize) -> [u32; 2] {
    let above = distance as u32 - 1;
    let extra = (above | 2).ilog2() - 1;
    [LENGTHS[len % SLOTS], (DISTANCES as u32 + 2 * extra + (above >> extra)) | (above & !(!0 << extra)) << 16]
}
