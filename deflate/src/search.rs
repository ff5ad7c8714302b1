//! Parses a unit into literals and matches.
//!
//! The parser jumps from mark to mark, so a literal costs it nothing, and a match needs no upkeep of tables. If trials
//! show that depth gains little, it looks at one candidate, or three. Otherwise a second set of chains, on more bytes,
//! leads it to the longer matches.

use std::ops::Range;

use crate::chains::{Chains, Key};
use crate::effort::Effort;
use crate::huffman::BIT;
use crate::matches::Finder;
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

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Manner {
    Greedy,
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
        let mut finder = Finder {
            window,
            first: bounds.start,
            costs: &literals.costs,
            short: self.short.links(),
            long: self.short.links(),
        };
        self.trials.add(&finder, range, effort.exacting);
        let manner = manner(self.trials, unit, effort);
        if manner >= Manner::Careful {
            let long_key = (key + if unit.is_records() { 2 } else { 3 }).min(8);
            self.long.extend::<AVX2>(window, Key::new(long_key, bounds.len(), effort.exacting), bounds.start, &ahead);
            finder.long = self.long.links();
        }
        // Each gets a loop of its own.
        match manner {
            Manner::Greedy => parse(&finder, unit, Manner::Greedy, effort, tokens),
            Manner::Quick => parse(&finder, unit, Manner::Quick, effort, tokens),
            Manner::Careful => parse(&finder, unit, Manner::Careful, effort, tokens),
            Manner::Thorough => parse(&finder, unit, Manner::Thorough, effort, tokens),
        }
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
    let [over_greedy, gain] = trials.gains().map(|gain| gain * own / own.max(usual));
    let [careful, thorough] = match unit.shuffled {
        true => effort.usually,
        // Whole elements repeat. Lengths are then much alike, and it is the distances that decide the size.
        false if (5..effort.short.max(10)).contains(&trials.mean_length()) => [0, 0],
        false if trials.mean_length() < effort.short => effort.unshuffled,
        false => [effort.unshuffled_long, effort.usually[1]],
    };
    // With so few values the trials' short search finds too little.
    let few_values = unit.literals.mean_cost < 3 * BIT && 4 * own > usual && thorough < usize::MAX;
    // A pattern of short runs hides its long repeats from any quicker search.
    let is_hidden = gain >= 200;
    if gain >= thorough || few_values || is_hidden || (trials.are_mostly_long_matches() && 8 * own > usual) || unit.tiny
    {
        Manner::Thorough
    } else if gain >= careful {
        Manner::Careful
    } else if over_greedy >= careful.min(6) || trials.mean_length() >= 5 {
        Manner::Quick
    } else {
        Manner::Greedy
    }
}

#[inline(always)]
fn parse(finder: &Finder, unit: &Unit, manner: Manner, effort: &Effort, tokens: &mut Tokens) -> usize {
    let (Range { start: mut written, end }, limit) = (unit.range.clone(), unit.bounds.end);
    // Regular data uses few lengths and distances, whose codes are then short.
    let code_bits = match manner {
        _ if unit.tiny => i32::MIN,
        Manner::Thorough if !unit.shuffled => 3,
        _ => 6,
    };
    // The second is the distance of a match that ended here only for being too long, or zero.
    let (mut position, mut resumed, mut tokens) = (finder.short.next_mark(written, end), 0, tokens.end());
    while position < end {
        let mut found = match manner {
            Manner::Greedy => finder.greedy(position),
            Manner::Quick => finder.quick(position),
            Manner::Careful => finder.if_it_pays(finder.careful(position, resumed), code_bits),
            Manner::Thorough => finder.if_it_pays(finder.thorough(position, resumed, end, effort.depth), code_bits),
        };
        if effort.exacting && manner != Manner::Greedy {
            found = finder.widen(found, written);
        }
        let len = found.len.min(limit.saturating_sub(found.start));
        (position, resumed) = (position + 1, 0);
        if len >= 3 {
            tokens.push_literals(finder.window, written, found.start);
            tokens.push_match(len, found.distance);
            (written, position) = (found.start + len, found.start + len);
            if len == MAX_MATCH {
                resumed = found.distance;
                continue;
            }
        }
        position = finder.short.next_mark(position, end);
    }
    tokens.push_literals(finder.window, written, written.max(end));
    tokens.keep();
    written.max(end)
}
