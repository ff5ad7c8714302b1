//! Parses a unit into literals and matches.
//!
//! The parser jumps from mark to mark, so a literal costs it nothing, and a match needs no upkeep of tables. If trials
//! show that depth gains little, it looks at three candidates. Otherwise a second set of chains, on more bytes, leads it
//! to the longer matches.

use std::ops::Range;

use crate::chains::{Chains, Key};
use crate::effort::Effort;
use crate::huffman::BIT;
use crate::matches::{Finder, Match};
use crate::sample::Literals;
use crate::tokens::Tokens;
use crate::trial::Trials;
use crate::window::{MAX_MATCH, Window};

/// A shorter input is too little for trials, and may get the fixed code, in which every match pays.
pub const TINY: usize = 2048;

/// A unit, and what is known of it.
pub struct Unit<'a> {
    pub range: Range<usize>,
    /// What matches may refer to and cover.
    pub bounds: Range<usize>,
    pub literals: &'a Literals,
    pub shuffled: bool,
    /// Whether the whole input is [`TINY`].
    pub tiny: bool,
    /// Tokens for each 256 bytes of the segment so far.
    pub usual_density: usize,
}

#[derive(PartialEq)]
enum Manner {
    Quick,
    Careful,
    Thorough,
}

pub struct Searcher {
    short: Chains,
    long: Chains,
    trials: Trials,
}

impl Searcher {
    pub fn new() -> Searcher {
        Searcher { short: Chains::new(), long: Chains::new(), trials: Trials::default() }
    }

    pub fn reset(&mut self) {
        (self.short.key, self.long.key, self.trials) = (None, None, Trials::default());
    }

    /// Returns where the last token ends, which may be past the unit.
    #[inline(always)]
    pub fn parse<const AVX2: bool>(
        &mut self,
        window: Window,
        unit: &Unit,
        effort: &Effort,
        tokens: &mut Tokens,
    ) -> usize {
        let Unit { range, bounds, literals, .. } = unit;
        let (key, ahead) = (self.short_key(unit, effort), range.start..range.end + MAX_MATCH + 2);
        self.short.extend::<AVX2>(window, Key::new(key, bounds.len(), effort.exacting), bounds.start, &ahead);
        let finder = Finder {
            window,
            first: bounds.start,
            costs: &literals.costs,
            short: self.short.links(),
            long: self.short.links(),
        };
        self.trials.add(&finder, range, effort.exacting);
        let manner = manner(self.trials, unit, effort);
        if manner == Manner::Quick {
            return parse(
                &finder,
                unit,
                effort,
                tokens,
                #[inline(always)]
                |position, _| finder.quick(position),
            );
        }

        let long_key = (key + if unit.is_records() { 2 } else { 3 }).min(8);
        self.long.extend::<AVX2>(window, Key::new(long_key, bounds.len(), effort.exacting), bounds.start, &ahead);
        let finder = Finder { long: self.long.links(), ..finder };
        if manner == Manner::Careful {
            return parse(
                &finder,
                unit,
                effort,
                tokens,
                #[inline(always)]
                |position, resumed| finder.if_it_pays(finder.careful(position, resumed), 6),
            );
        }
        // Regular data uses few lengths and distances, whose codes are then short.
        let code_bits = if unit.tiny {
            i32::MIN
        } else if unit.shuffled {
            6
        } else {
            3
        };
        parse(
            &finder,
            unit,
            effort,
            tokens,
            #[inline(always)]
            |position, resumed| {
                finder.if_it_pays(finder.thorough(position, resumed, range.end, effort.depth), code_bits)
            },
        )
    }

    /// The least length to look for. A change means linking the whole window again, so a near miss is let stand.
    fn short_key(&self, unit: &Unit, effort: &Effort) -> usize {
        let quarters = if unit.is_records() { 0 } else { 4 * effort.key_bits * BIT / unit.literals.mean_cost.max(1) };
        let quarters = (quarters as usize).clamp(4 * 3, 4 * 6);
        self.short.key.map(|key| key.len).filter(|len| (4 * len).abs_diff(quarters) < 4).unwrap_or((quarters + 2) / 4)
    }
}

impl Unit<'_> {
    fn is_records(&self) -> bool {
        self.literals.periodic && !self.shuffled
    }
}

/// A unit that is far smaller than the others when compressed matters that much less.
fn manner(trials: Trials, unit: &Unit, effort: &Effort) -> Manner {
    let (own, usual) = (trials.density(), unit.usual_density);
    let gain = trials.gain() * own / own.max(usual);
    let [careful, thorough] = match unit.is_records() {
        true if trials.mean_length() < effort.short => effort.in_records,
        true => [effort.in_records[0], effort.usually[1]],
        false => effort.usually,
    };
    // With so few values the trials' short search finds too little.
    let few_values = unit.literals.mean_cost < 3 * BIT && 4 * own > usual && thorough < usize::MAX;
    if gain >= thorough || few_values || (trials.are_mostly_long_matches() && 8 * own > usual) || unit.tiny {
        Manner::Thorough
    } else if gain >= careful {
        Manner::Careful
    } else {
        Manner::Quick
    }
}

/// `choose` is given a position, and the distance of a match that ended there only for being too long, or zero.
#[inline(always)]
fn parse(
    finder: &Finder,
    unit: &Unit,
    effort: &Effort,
    tokens: &mut Tokens,
    choose: impl Fn(usize, usize) -> Match,
) -> usize {
    let (Range { start: mut written, end }, limit) = (unit.range.clone(), unit.bounds.end);
    let (mut position, mut resumed) = (finder.short.next_mark(written, end), 0);
    tokens.locally(
        #[inline(always)]
        |tokens| {
            while position < end {
                let found = choose(position, std::mem::take(&mut resumed));
                let Match { start, len, distance } = if effort.exacting { finder.widen(found, written) } else { found };
                let len = len.min(limit.saturating_sub(start));
                position += 1;
                if len >= 3 {
                    tokens.push_literals(finder.window, written, start);
                    tokens.push_match(len, distance);
                    (written, position) = (start + len, start + len);
                    if len == MAX_MATCH {
                        resumed = distance;
                        continue;
                    }
                }
                position = finder.short.next_mark(position, end);
            }
            tokens.push_literals(finder.window, written, written.max(end));
        },
    );
    written.max(end)
}
