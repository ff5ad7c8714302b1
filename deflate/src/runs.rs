//! Runs of one byte or of one element, which can be found without a search.

use std::ops::Range;

use crate::huffman::BIT;
use crate::sample::Literals;
use crate::tokens::Tokens;
use crate::window::{MAX_MATCH, Window};

/// About what a rare run takes.
const RUN_BITS: u32 = 14;
/// A run of this length pays for ending a stored block and beginning another.
const LONG_RUN: usize = 24;

/// The longest element whose runs are looked for.
const MAX_PERIOD: usize = 16;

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

/// Parses a unit that is one element over and over, as fill values are. Returns where the last token ends, which may be past
/// the unit. Matches stay within `bounds`.
#[inline(always)]
pub fn of_one_element(
    input: &[u8],
    window: Window,
    unit: Range<usize>,
    bounds: &Range<usize>,
    tokens: &mut Tokens,
) -> Option<usize> {
    let bytes = Some(&input[unit.clone()]).filter(|bytes| bytes.len() >= MAX_MATCH)?;
    let period = (1..=MAX_PERIOD).find(|period| window.repeats_twice(unit.start + MAX_PERIOD, *period) == u32::MAX)?;
    if bytes[period..] != bytes[..bytes.len() - period] {
        return None;
    }
    let goes_on = unit.start >= bounds.start + period && input[unit.start - period..unit.start] == bytes[..period];
    let (mut position, mut tokens) = (unit.start + if goes_on { 0 } else { period }, tokens.end());
    tokens.push_literals(window, unit.start, position);
    while position + MAX_MATCH <= unit.end {
        tokens.push_match(MAX_MATCH, period);
        position += MAX_MATCH;
    }
    if position < unit.end {
        let len = window.common(position, period, MAX_MATCH.min(bounds.end - position));
        if len >= 3 {
            tokens.push_match(len, period)
        } else {
            tokens.push_literals(window, position, position + len)
        }
        position += len;
    }
    tokens.keep();
    Some(position)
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
