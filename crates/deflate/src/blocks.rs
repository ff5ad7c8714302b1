//! Joins tokens into blocks, for as long as one code suits them.

use std::ops::Range;

use crate::bits::Bits;
use crate::block;
use crate::cpu::{Cpu, compiled};
use crate::tokens::{Counts, MAX_BLOCK, SYMBOLS, Tokens};
use crate::window::MAX_MATCH;

/// The number of tokens that must be waiting before it is asked whether they want a code of their own.
const FEW: usize = 3000;

pub struct Blocks<'a, const AVX2: bool> {
    cpu: Cpu<AVX2>,
    input: &'a [u8],
    out: Bits<'a>,
    /// The tokens of the open block, and after them the tokens that wait.
    pub tokens: &'a mut Tokens,
    /// The open block: its input, how many tokens it has, their symbols, and about how many bits they take.
    range: Range<usize>,
    len: usize,
    counts: Counts,
    bits: u32,
    /// Whether the stream's last block has been written.
    has_ended: bool,
}

impl<'a, const AVX2: bool> Blocks<'a, AVX2> {
    /// Begins the blocks of the input from `start` on.
    pub fn new(cpu: Cpu<AVX2>, input: &'a [u8], start: usize, tokens: &'a mut Tokens, output: &'a mut [u8]) -> Self {
        tokens.len = 0;
        let (out, range) = (Bits::new(output), start..start);
        Blocks { cpu, input, out, tokens, range, len: 0, counts: [0; SYMBOLS], bits: 0, has_ended: false }
    }

    /// Takes note that the tokens now reach `end`. With `is_border`, the next tokens may be of another kind.
    pub fn advance(&mut self, end: usize, is_border: bool) {
        if self.tokens.len < self.len + if is_border { 1 } else { FEW } {
            return;
        }
        let (counts, joined, alone, together) = compiled!(self.cpu, {
            let (counts, mut joined) = (self.tokens.count_from(self.len), self.counts);
            joined.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
            let alone = block::estimate(&counts);
            (counts, joined, alone, if self.len == 0 { alone } else { block::estimate(&joined) })
        });
        if self.len < MAX_BLOCK && together <= self.bits + alone {
            (self.counts, self.bits) = (joined, together);
        } else {
            self.write(false);
            (self.counts, self.bits) = (counts, alone);
        }
        (self.range.end, self.len) = (end, self.tokens.len);
    }

    fn write(&mut self, last: bool) {
        if self.len > 0 {
            let (tokens, bytes) = (self.tokens.first(self.len), &self.input[self.range.clone()]);
            block::write(self.cpu, &mut self.out, tokens, self.counts, bytes, last);
            self.tokens.remove_first(self.len);
        } else if last {
            block::write_run(&mut self.out, 0, last);
        }
        (self.range.start, self.len, self.counts, self.bits) = (self.range.end, 0, [0; SYMBOLS], 0);
    }

    /// Stores a unit, all but its `runs`.
    pub fn store(&mut self, unit: Range<usize>, runs: &[Range<usize>]) {
        self.advance(unit.start, true);
        self.write(false);
        let mut written = unit.start;
        for run in runs.iter().chain([&(unit.end..unit.end)]) {
            if run.start > written {
                // Noise then takes no more than with zlib, and so fits the place of a chunk that it replaces.
                self.has_ended = run.start == self.input.len();
                block::write_stored(&mut self.out, &self.input[written..run.start], self.has_ended);
            }
            let mut left = run.len();
            while left > 0 {
                let len = if left > MAX_MATCH { MAX_MATCH.min(left - 3) } else { left };
                block::write_run(&mut self.out, len, false);
                left -= len;
            }
            written = run.end;
        }
        self.range = unit.end..unit.end;
    }

    pub fn has_written(&self) -> bool {
        self.out.position() > 0
    }

    /// Ends the segment on a whole byte, so that another segment can follow, and returns the length.
    pub fn finish(mut self, end: usize) -> usize {
        let last = end == self.input.len();
        self.advance(end, true);
        if !self.has_ended {
            self.write(last);
        }
        if !last && !self.out.position().is_multiple_of(8) {
            block::write_stored(&mut self.out, &[], false);
        }
        self.out.put_bytes(&[])
    }
}
