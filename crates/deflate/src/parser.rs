//! Turns each unit into tokens by the method that the last trial chose, and decides when another trial is due.

use std::ops::Range;

use crate::blocks::Blocks;
use crate::encoder::{MAX_UNIT, Unit};
use crate::runs::Runs;
use crate::sample::{self, RepeatEstimator, Sample};
use crate::search::Searcher;
use crate::tokens::Tokens;
use crate::trial;

/// The shortest plane that gets a trial. A trial would cost a shorter plane more than it saved.
const LEAST_TRIED: usize = 6000;

/// The efforts, quickest first. A number is how many candidates are tried on a chain, or zlib's level.
#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    Runs,
    Greedy,
    Quick,
    Double,
    Lazy(usize),
    /// A search like `Lazy`, with a second set of chains as `Double` has.
    Deep(usize),
    Zlib(u8),
}

impl Effort {
    /// How many candidates usually reach a level's size.
    pub fn tries(level: u8) -> usize {
        if level <= 4 {
            4
        } else if level <= 6 {
            16
        } else {
            256
        }
    }
}

#[derive(Clone, Copy)]
pub struct Method {
    pub effort: Effort,
    /// The distance of runs, and the least length that a search looks for.
    pub period: usize,
    pub key_len: usize,
    /// What a byte more of a match saves, and what a literal costs, in sixteenths of a bit.
    pub byte_worth: u32,
    pub literal_cost: u32,
}

impl Method {
    pub const RUNS: Method = Method { effort: Effort::Runs, period: 1, key_len: 3, byte_worth: 64, literal_cost: 0 };
    /// The method whose search takes the longest match however far it is, as zlib does.
    pub const LONGEST: Method = Method { byte_worth: 1 << 10, literal_cost: 1 << 11, ..Method::RUNS };

    pub fn new(sample: &Sample, key_len: usize) -> Method {
        Method { key_len, literal_cost: sample.mean_cost * 3 / 32, ..Method::RUNS }
    }

    pub fn with(self, effort: Effort) -> Method {
        Method { effort, ..self }
    }
}

/// How a plane is being parsed, and what the plane looked like when that method was chosen.
pub struct MethodChoice {
    method: Method,
    /// The tokens since the trial, and how many tokens the trial is trusted for.
    age: usize,
    life: usize,
    key_len: usize,
    /// The repeat estimator's figure at the trial, and lately.
    repeats: usize,
    recent_repeats: Option<usize>,
    /// Tokens for each 1,024 bytes: the most that the trial leads one to expect, and the figure of the last unit.
    most_density: usize,
    density: usize,
    has_long_repeats: bool,
}

impl MethodChoice {
    pub const NONE: MethodChoice = MethodChoice {
        method: Method::RUNS,
        age: 0,
        life: 0,
        key_len: 0,
        repeats: 0,
        recent_repeats: None,
        most_density: 1024,
        density: 1024,
        has_long_repeats: false,
    };
}

pub struct Parser {
    runs: Runs,
    estimator: RepeatEstimator,
    searcher: Searcher,
}

impl Parser {
    pub fn new() -> Parser {
        Parser { runs: Runs::new(), estimator: RepeatEstimator::new(), searcher: Searcher::new() }
    }

    /// Forgets all the input that the parser has seen.
    pub fn reset(&mut self) {
        self.estimator.key_len = 0;
        for chains in &mut self.searcher.chains {
            chains.key_len = 0;
        }
    }

    /// Parses part of a unit by this method. Returns where the last token ends, which may be past the range.
    pub fn parse<const AVX2: bool>(
        &mut self,
        unit: &Unit<AVX2>,
        range: Range<usize>,
        method: Method,
        tokens: &mut Tokens,
    ) -> usize {
        match method.effort {
            Effort::Runs => self.runs.parse(unit, range, method.period, tokens),
            _ => self.searcher.parse(unit, range, method, tokens),
        }
    }

    /// Deals with a whole unit, and returns where the next unit begins.
    pub fn take<const AVX2: bool>(
        &mut self,
        unit: &Unit<AVX2>,
        choice: &mut MethodChoice,
        blocks: &mut Blocks<AVX2>,
    ) -> usize {
        let (sample, level, key_len) = (&unit.sample, unit.settings.level, unit.sample.key_len());
        let least_len = if unit.settings.planes > 1 { key_len } else { 3 };
        if unit.plane_len < LEAST_TRIED {
            // Distances are short, so shorter matches pay.
            let effort = if level == 1 { Effort::Quick } else { Effort::Lazy(Effort::tries(level)) };
            let method = Method::new(sample, (least_len * 3 / 4).max(3)).with(effort);
            return self.parse(unit, unit.range.clone(), method, blocks.tokens);
        }
        let has_changed = key_len.abs_diff(choice.key_len) > 1 && 3 * choice.age >= choice.life;
        let mut is_due = choice.age >= choice.life || has_changed;
        let mut repeats = 1000;
        // The estimator sees too little between long runs, and among a few cheap symbols everything repeats.
        if choice.method.effort == Effort::Runs && sample.share >= 64 && choice.repeats < 300 {
            let seen = self.estimator.repeats(unit, least_len, choice.method.period);
            repeats = (seen + 2 * choice.recent_repeats.unwrap_or(seen)) / 3;
            choice.recent_repeats = Some(repeats);
            is_due = repeats > choice.repeats * 3 / 2 + 24 || is_due && repeats > 50;
        }
        let has_long_repeats =
            repeats >= 300 && choice.density > 32 && sample::has_long_repeats(unit, choice.method.period);
        is_due |= has_long_repeats && (!choice.has_long_repeats || choice.age > 2 * MAX_UNIT);
        let (before, may_try) = (blocks.tokens.len, unit.range.len() >= 256);
        loop {
            if is_due && may_try {
                let trial::TrialResult { method, tokens, len, .. } =
                    trial::choose(self, unit, has_long_repeats, blocks.tokens);
                let life = tokens.clamp(100, 3000) * trust(unit);
                let most_density = 2048 * tokens / len + 24;
                *choice = MethodChoice {
                    method,
                    life,
                    key_len,
                    repeats,
                    most_density,
                    has_long_repeats,
                    ..MethodChoice::NONE
                };
            }
            let is_noise = sample.flat && choice.method.effort == Effort::Runs && choice.method.period == 1;
            if is_noise
                && choice.most_density >= 1024
                && let Some(long) = self.runs.in_noise(unit)
            {
                blocks.store(unit.range.clone(), &long);
                (choice.age, choice.density) = (choice.age + unit.range.len(), 1024);
                return unit.range.end;
            }
            let end = self.parse(unit, unit.range.clone(), choice.method, blocks.tokens);
            choice.density = 1024 * (blocks.tokens.len - before) / (end - unit.range.start);
            if choice.density <= choice.most_density || is_due || !may_try {
                choice.age += blocks.tokens.len - before;
                choice.most_density = choice.most_density.max(choice.density);
                return end;
            }
            // The method has done much worse than at its trial, so the unit gets another.
            (blocks.tokens.len, is_due) = (before, true);
        }
    }
}

/// For how many times its own tokens a trial on this unit is trusted.
fn trust<const AVX2: bool>(unit: &Unit<AVX2>) -> usize {
    // Without shuffle there is no margin, and at first there is little to match, which favours quick methods.
    let is_early = unit.range.start < unit.bounds.start + MAX_UNIT;
    match (unit.settings.level, unit.settings.planes) {
        (7.., _) | (5 | 6, ..=1) => 32,
        (_, ..=1) if is_early => 80,
        _ => 200,
    }
}
