//! Searches a few of a unit's matches both quickly and deeply, to see what depth would gain.

use std::ops::Range;

use crate::matches::{Finder, Match};

const MATCHES: usize = 16;
const DEPTH: usize = 12;

#[derive(Clone, Copy, Default)]
pub struct Trials {
    matches: usize,
    /// Bytes: in the quick matches, in the literals before them, and added by the deep search.
    matched: usize,
    literals: usize,
    gained: usize,
    /// What the quick search added to the nearest match.
    gained_quickly: usize,
}

impl Trials {
    /// Adds a unit's trials. Earlier ones fade, but one unit's alone would be too few.
    #[inline(always)]
    pub fn add(&mut self, finder: &Finder, unit: &Range<usize>, exacting: bool) {
        for sum in
            [&mut self.matches, &mut self.matched, &mut self.literals, &mut self.gained, &mut self.gained_quickly]
        {
            *sum = *sum * 3 / 4;
        }
        for place in unit.clone().step_by((unit.len() / MATCHES) | 63) {
            // The first match only finds a place where the parser too would begin one.
            let first = finder.short.next_mark(place, unit.end);
            let after = if first < unit.end { finder.quick(first).end().max(first + 1) } else { break };
            let position = finder.short.next_mark(after.min(unit.end), unit.end);
            let quick = if position < unit.end { finder.quick(position) } else { break };
            let mut longest = finder.deepen(quick, DEPTH).len;
            if exacting {
                let other_start = if quick.start == position { position + 1 } else { position };
                longest = longest.max(finder.deepen(Match { start: other_start, len: 0, distance: 0 }, DEPTH).len);
            }
            // Times four, so that fading loses little to rounding.
            self.matches += 4;
            self.matched += 4 * quick.len;
            self.literals += 4 * (quick.start - after);
            self.gained += 4 * (longest - quick.len);
            self.gained_quickly += 4 * quick.len.saturating_sub(finder.greedy(position).len);
        }
    }

    fn covered(self) -> usize {
        (self.matched + self.literals).max(1)
    }

    /// Tokens for each 256 bytes, which stands for the compressed size.
    pub fn density(self) -> usize {
        (256 * (self.literals + 2 * self.matches) / self.covered()).max(1)
    }

    /// Over a greedy search and over a quick one, in percent of the bytes covered.
    pub fn gains(self) -> [usize; 2] {
        [self.gained + self.gained_quickly, self.gained].map(|bytes| 100 * bytes / self.covered())
    }

    /// That of the deep search's matches.
    pub fn mean_length(self) -> usize {
        (self.matched + self.gained) / self.matches.max(1)
    }

    /// Then there are few matches to choose, and each choice counts.
    pub fn are_mostly_long_matches(self) -> bool {
        self.matched > 24 * self.matches && self.matched > self.literals
    }
}
