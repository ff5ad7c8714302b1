//! Runs of one byte, which can be found without a search.

use std::ops::Range;

use crate::huffman::BIT;
use crate::sample::Literals;
use crate::tokens::Tokens;
use crate::window::{MAX_MATCH, Window};

/// About what a rare run takes.
const RUN_BITS: u32 = 14;
/// A run of this length pays for ending a stored block and beginning another.
const LONG_RUN: usize = 24;

/// The next three or more bytes that repeat the one before them. They begin before `end`, and stop by `limit`.
#[inline(always)]
fn next(window: Window, position: usize, end: usize, limit: usize) -> Option<Range<usize>> {
    // The first byte of all has none before it.
    let mut position = position.max(1);
    while position < end {
        let row = |row: usize| u64::from(window.repeats(position + 16 * row, 1)) << (16 * row);
        let repeats = row(0) | row(1) | row(2) | row(3);
        let starts = repeats & repeats >> 1 & repeats >> 2;
        if starts != 0 {
            let start =
                Some(position + starts.trailing_zeros() as usize).filter(|start| *start < end && start + 3 <= limit)?;
            return Some(start..start + window.common(start, 1, MAX_MATCH.min(limit - start)));
        }
        position += 62;
    }
    None
}

/// Parses a unit into literals and runs. Returns where the last token ends, which may be past the unit but not past
/// `limit`, and how many literals there were; or none, if there are more than `most`.
#[inline(always)]
pub fn parse(
    window: Window,
    unit: Range<usize>,
    limit: usize,
    literals: &Literals,
    most: usize,
    tokens: &mut Tokens,
) -> Option<(usize, usize)> {
    let (mut written, mut position, mut count, mut tokens) = (unit.start, unit.start, 0, tokens.end());
    while let Some(run) = next(window, position, unit.end, limit).filter(|_| count + position - written <= most) {
        let cost = u32::from(literals.costs[usize::from(window.byte(run.start))]).max(BIT);
        if run.len() as u32 * cost >= RUN_BITS * BIT {
            tokens.push_literals(window, written, run.start);
            tokens.push_match(run.len(), 1);
            (count, written) = (count + run.start - written, run.end);
        }
        position = run.end;
    }
    let end = written.max(unit.end);
    count = Some(count + end - written).filter(|count| *count <= most)?;
    tokens.push_literals(window, written, end);
    tokens.keep();
    Some((end, count))
}

/// The long runs of a unit that is otherwise noise; none if they are many, or if short ones would be missed.
#[inline(always)]
pub fn in_noise(window: Window, unit: Range<usize>) -> Option<Vec<Range<usize>>> {
    let (mut long, mut position, mut missed) = (Vec::new(), unit.start, 0);
    while let Some(run) = next(window, position, unit.end, unit.end) {
        position = run.end;
        missed += if run.len() >= LONG_RUN { 8 } else { run.len() };
        if missed * 256 > unit.len() {
            return None;
        }
        long.extend(Some(run).filter(|run| run.len() >= LONG_RUN));
    }
    Some(long)
}
