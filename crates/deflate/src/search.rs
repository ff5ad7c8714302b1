//! Parses a unit into literals and matches. The search jumps from mark to mark, so a literal costs it nothing, and a
//! match needs no upkeep of tables.

use std::ops::Range;

use crate::chains::Chains;
use crate::cpu::compiled;
use crate::encoder::{MAX_UNIT, Unit};
use crate::matches::Finder;
use crate::parser::{Effort, Method};
use crate::tokens::{Match, Tokens};
use crate::window::{MAX_MATCH, zeroed};

/// The number of parts of a unit that are searched in turns. Each match must be known before the next is looked for, so
/// the processor works on one part while it waits for another.
const LANES: usize = 3;

/// The matches of one part: each match's start within the range, its length and its distance.
type SearchLane = [[u16; 4]; MAX_UNIT / 2];

pub struct Searcher {
    /// Chains on three bytes, as zlib has; on the method's key, if that is longer; and on a long key.
    pub chains: [Chains; 3],
    lanes: Box<[[u16; 4]; LANES * MAX_UNIT / 2]>,
}

impl Searcher {
    pub fn new() -> Searcher {
        Searcher { chains: std::array::from_fn(|_| Chains::new()), lanes: zeroed() }
    }

    /// Parses part of a unit into literals and matches. Returns where the last token ends, which may be past the range.
    pub fn parse<const AVX2: bool>(
        &mut self,
        unit: &Unit<AVX2>,
        range: Range<usize>,
        method: Method,
        tokens: &mut Tokens,
    ) -> usize {
        let (window, [three, longer, long]) = (unit.window, &mut self.chains);
        let (Range { start: offset, end }, limit) = (range, unit.bounds.end);
        let short = if method.key_len == 3 { three } else { longer }.extend(unit, method.key_len, end);
        let mut finder = Finder { window, first: unit.bounds.start, end, method, short, long: short };
        if matches!(method.effort, Effort::Double | Effort::Deep(_)) {
            finder.long = long.extend(unit, [5, 7, 10, 12][method.key_len.min(6) - 3], end);
        }
        let lanes: &mut [SearchLane] = self.lanes.as_chunks_mut().0;
        // Each effort gets a loop of its own.
        macro_rules! by {
            ($find:ident $(, $argument:expr)?) => {
                compiled!(window.cpu, find_all(finder, offset, lanes, #[inline(always)] |at| finder.$find(at $(, $argument)?)))
            };
        }
        let counts = match method.effort {
            Effort::Runs | Effort::Greedy => by!(greedy),
            Effort::Quick => by!(quick),
            Effort::Double => by!(double),
            Effort::Lazy(tries) | Effort::Deep(tries) => by!(lazy, tries),
            Effort::Zlib(level) => by!(as_zlib, level),
        };
        compiled!(window.cpu, {
            let (mut written, mut tokens) = (offset, tokens.end());
            for (lane, count) in lanes.iter().zip(counts) {
                for &[start, len, distance, _] in &lane[..count] {
                    let (mut start, distance) = (offset + usize::from(start), usize::from(distance));
                    let end = limit.min(start + usize::from(len));
                    if start < written || !(start + 3..start + MAX_MATCH - 8).contains(&end) {
                        // The lane before may have reached into this one, or the input may have ended.
                        start = start.max(written);
                        if start + 3 > end {
                            continue;
                        }
                    } else {
                        // The bytes before it may repeat too, if a collision in the table hid their marks.
                        let [ours, theirs] = [8, 8 + distance].map(|back| window.word(start.wrapping_sub(back)));
                        start -= ((ours ^ theirs).leading_zeros() as usize / 8).min(start - written.max(distance));
                    }
                    written = tokens.push_sequence(window, written, Match { start, len: end - start, distance });
                }
            }
            tokens.finish(window, written, end)
        })
    }
}

/// Fills the lanes with matches, and returns how many matches each lane has.
#[inline(always)]
fn find_all<const AVX2: bool>(
    finder: Finder<AVX2>,
    offset: usize,
    lanes: &mut [SearchLane],
    find: impl Fn(usize) -> Match,
) -> [usize; LANES] {
    // Each border between lanes costs a match, which would tell where matches are few.
    let width = (finder.end - offset).div_ceil(if (16..256).contains(&finder.method.byte_worth) { LANES } else { 1 });
    let border = |lane: usize| finder.end.min(offset + lane * width);
    let (ends, lanes): ([usize; LANES], _) = (std::array::from_fn(|lane| border(lane + 1)), &mut lanes[..LANES]);
    let mut positions: [usize; LANES] = std::array::from_fn(|lane| finder.short.next_mark(border(lane), ends[lane]));
    let (mut counts, is_shallow) = ([0; LANES], matches!(finder.method.effort, Effort::Greedy | Effort::Quick));
    macro_rules! step {
        ($($lane:expr),*) => {$(
            let Match { start, mut len, distance } = find(positions[$lane]);
            if len == MAX_MATCH && is_shallow {
                len = finder.prolong(start, distance, ends[$lane]);
            }
            lanes[$lane][counts[$lane] % (MAX_UNIT / 2)] = [(start - offset) as u16, len as u16, distance as u16, 0];
            let next = if len >= 3 {
                counts[$lane] += 1;
                start + len
            } else {
                std::hint::cold_path();
                positions[$lane] + 1
            };
            positions[$lane] = finder.short.next_mark(next, ends[$lane]);
        )*};
    }
    while (0..LANES).all(|lane| positions[lane] < ends[lane]) {
        step!(0, 1, 2);
    }
    for lane in 0..LANES {
        while positions[lane] < ends[lane] {
            step!(lane);
        }
    }
    counts
}
