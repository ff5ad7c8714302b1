//! Matches at one fixed distance, which need no search: runs of a byte, fill values, and the bytes that an element
//! shares with the element before.

use std::ops::Range;

use crate::cpu::compiled;
use crate::encoder::{MAX_UNIT, Unit};
use crate::huffman::{BIT, log2};
use crate::tokens::{Match, Tokens};
use crate::window::{MAX_MATCH, Window, zeroed};

/// The longest element that is looked for.
const MAX_PERIOD: usize = 64;
/// The length at which a run pays for ending a stored block and beginning another.
const LONG_RUN: usize = 24;

/// Where each run of a unit begins and ends, from the unit's start.
pub struct Runs {
    edges: Box<[u16; MAX_UNIT + 128]>,
    count: usize,
}

impl Runs {
    pub fn new() -> Runs {
        Runs { edges: zeroed(), count: 0 }
    }

    /// Finds all runs of three or more bytes that repeat the bytes `period` before.
    #[inline(always)]
    fn find<const AVX2: bool>(&mut self, window: Window<AVX2>, range: Range<usize>, period: usize) {
        // The first bytes of all have none before them.
        let skipped = period.saturating_sub(range.start);
        let (len, mut count, mut earlier, mut inside) = (range.len(), 0, 0, 0);
        let mut next = window.repeats_wide(range.start + skipped, period);
        for offset in (skipped..len).step_by(64) {
            let here = std::mem::replace(&mut next, window.repeats_wide(range.start + offset + 64, period));
            let mut starts = here & (here >> 1 | next << 63) & (here >> 2 | next << 62);
            if offset + 66 > len {
                starts &= (1 << (len - offset).saturating_sub(2)) - 1;
            }
            let covered = starts | starts << 1 | starts << 2 | earlier >> 63 | earlier >> 62;
            let mut edges = covered ^ (covered << 1 | inside);
            (earlier, inside) = (starts, covered >> 63);
            let mut at = count;
            count += edges.count_ones() as usize;
            // Writing too many is quicker than finding out.
            while at < count {
                for edge in &mut self.edges[at..at + 8] {
                    *edge = offset as u16 + edges.trailing_zeros() as u16;
                    edges &= edges.wrapping_sub(1);
                }
                at += 8;
            }
        }
        self.edges[count] = len as u16;
        self.count = count.div_ceil(2);
    }

    fn list(&self) -> &[[u16; 2]] {
        &self.edges.as_chunks().0[..self.count]
    }

    /// Drops the runs of a byte whose literals would be cheaper.
    #[inline(always)]
    fn keep_paying<const AVX2: bool>(&mut self, unit: &Unit<AVX2>, range: &Range<usize>) {
        let covered: u32 = self.list().iter().map(|[start, end]| u32::from(end - start)).sum();
        let tokens = range.len() as u32 - covered + self.count as u32;
        // A run costs its symbol, and about four bits for its length and distance.
        let price = log2(tokens) - log2(self.count as u32) + 4 * BIT;
        let (runs, mut kept) = (self.edges.as_chunks_mut().0, 0);
        for i in 0..self.count {
            let [start, end] = runs[i];
            let cost = unit.sample.costs[usize::from(unit.window.byte(range.start + usize::from(start)))];
            runs[kept] = [start, end];
            kept += usize::from(u32::from(end - start) * u32::from(cost) >= price);
        }
        self.count = kept;
    }

    /// Parses part of a unit into literals and runs. Returns where the last token ends, which may be past the range.
    pub fn parse<const AVX2: bool>(
        &mut self,
        unit: &Unit<AVX2>,
        range: Range<usize>,
        period: usize,
        tokens: &mut Tokens,
    ) -> usize {
        let window = unit.window;
        compiled!(window.cpu, {
            self.find(window, range.clone(), period);
            if period == 1 {
                self.keep_paying(unit, &range);
            }
            let (mut written, mut tokens) = (range.start, tokens.end());
            if let Some([start, end]) = self.edges.as_chunks_mut().0[..self.count].last_mut() {
                // A run that goes on is cut where a match would end anyway.
                let (at, len) = (range.start + usize::from(*end), usize::from(*end - *start));
                *end +=
                    window.common(at, period, (len.next_multiple_of(MAX_MATCH) - len).min(unit.bounds.end - at)) as u16;
            }
            for &[start, end] in self.list() {
                let run =
                    Match { start: range.start + usize::from(start), len: usize::from(end - start), distance: period };
                written = tokens.push_sequence(window, written, run);
            }
            tokens.finish(window, written, range.end)
        })
    }

    /// Returns the long runs of a unit that is otherwise noise. Returns none if the long runs are many, or if short
    /// runs would be missed.
    pub fn in_noise<const AVX2: bool>(&mut self, unit: &Unit<AVX2>) -> Option<Vec<Range<usize>>> {
        let Range { start: offset, end } = unit.range;
        compiled!(unit.window.cpu, self.find(unit.window, offset..end, 1));
        let runs = self.list().iter().map(|&[start, end]| offset + usize::from(start)..offset + usize::from(end));
        let missed: usize =
            runs.clone().map(|run| if run.len() >= LONG_RUN { 8 + run.len() / 64 } else { run.len() - 2 }).sum();
        (missed * 128 <= end - offset).then(|| runs.filter(|run| run.len() >= LONG_RUN).collect())
    }
}

/// The distance at which most of a range repeats. A longer distance must do clearly better.
pub fn best_period<const AVX2: bool>(window: Window<AVX2>, range: Range<usize>) -> usize {
    compiled!(window.cpu, {
        let (mut best, mut least) = (1, u32::MAX);
        for period in 1..=MAX_PERIOD.min(range.len() / 8) {
            let mut missed = 0;
            for position in range.clone().step_by((range.len() / 24).max(192) | 1) {
                let same = window.repeats_wide(position, period);
                let starts = same & same >> 1 & same >> 2;
                missed += (starts | starts << 1 | starts << 2).count_zeros();
            }
            if missed + missed / 16 < least {
                (best, least) = (period, missed);
            }
        }
        best
    })
}
