//! Decides where blocks end.

use std::ops::Range;

use crate::bits::Bits;
use crate::block;
use crate::tokens::{Counts, MAX_BLOCK, SYMBOLS, Tokens};

/// A segment's output so far, and its open block.
pub struct Blocks<'a> {
    pub input: &'a [u8],
    out: Bits<'a>,
    /// Where the open block begins, its symbols, and about how many bits they take.
    start: usize,
    counts: Counts,
    bits: u32,
    /// Whether the stream's last block has been written.
    has_ended: bool,
}

impl<'a> Blocks<'a> {
    /// For the input from `start` on.
    pub fn new(input: &'a [u8], start: usize, out: Bits<'a>) -> Blocks<'a> {
        Blocks { input, out, start, counts: [0; SYMBOLS], bits: 0, has_ended: false }
    }

    /// Ends on a whole byte, so that another segment can follow, and returns the length.
    #[inline(always)]
    pub fn finish(mut self, tokens: &mut Tokens, end: usize) -> usize {
        let last = end == self.input.len();
        if !self.has_ended {
            self.write(tokens, usize::MAX, end, last);
        }
        if !last {
            block::write_stored(&mut self.out, &[], false);
        }
        self.out.put_bytes(&[])
    }

    /// Adds a unit, whose tokens begin at `first`, to the open block; or ends that, if the unit wants its own code.
    #[inline(always)]
    pub fn join(&mut self, tokens: &mut Tokens, first: usize, start: usize) {
        let counts = tokens.count_from(first);
        let joined: Counts = std::array::from_fn(|symbol| self.counts[symbol] + counts[symbol]);
        let alone = block::estimate(&counts);
        let together = if first == 0 { alone } else { block::estimate(&joined) };
        if first < MAX_BLOCK && together <= self.bits + alone {
            (self.counts, self.bits) = (joined, together);
        } else {
            self.write(tokens, first, start, false);
            (self.counts, self.bits) = (counts, alone);
        }
    }

    /// Ends the open block, which has up to `count` tokens, at `end`.
    #[inline(always)]
    fn write(&mut self, tokens: &mut Tokens, count: usize, end: usize, last: bool) {
        let count = count.min(tokens.len);
        if count > 0 {
            block::write(&mut self.out, tokens.first(count), self.counts, &self.input[self.start..end], last);
            tokens.remove_first(count);
        } else if last {
            block::write_run(&mut self.out, 0, last);
        }
        (self.start, self.counts, self.bits) = (end, [0; SYMBOLS], 0);
    }

    /// Stores a unit, all but its `runs`.
    #[inline(always)]
    pub fn store(&mut self, tokens: &mut Tokens, unit: Range<usize>, runs: &[Range<usize>]) {
        self.write(tokens, usize::MAX, unit.start, false);
        for run in runs.iter().chain([&(unit.end..unit.end)]) {
            if run.start > self.start {
                // Noise then takes no more than with zlib, and so fits the place of a chunk that it replaces.
                self.has_ended = run.start == self.input.len();
                block::write_stored(&mut self.out, &self.input[self.start..run.start], self.has_ended);
            }
            if !run.is_empty() {
                block::write_run(&mut self.out, run.len(), false);
            }
            self.start = run.end;
        }
    }
}
