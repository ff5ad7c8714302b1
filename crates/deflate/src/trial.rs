//! Parses a slice of a unit by several methods, to find the quickest that reaches zlib's size.

use std::cmp::min_by_key;
use std::ops::Range;

use crate::cpu::compiled;
use crate::encoder::{MAX_UNIT, Unit};
use crate::parser::{Effort, Method, Parser};
use crate::sample::Sample;
use crate::tokens::{DISTANCES, Tokens};
use crate::{block, runs};

/// How many matches a slice should have. Half as many say little of what a shallow search would miss.
const MATCHES: usize = 400;

/// What a method took on the slice.
#[derive(Clone, Copy)]
pub struct TrialResult {
    pub method: Method,
    pub tokens: usize,
    /// The bytes that those tokens cover.
    pub len: usize,
    matches: usize,
    /// The size, in bits for each 4,096 bytes.
    cost: usize,
}

/// What an effort's time is worth, in thousandths of the size. A slower effort must save the difference.
fn price(effort: Effort) -> usize {
    match effort {
        Effort::Runs => 4,
        Effort::Greedy => 6,
        Effort::Quick => 13,
        Effort::Double => 15,
        Effort::Lazy(tries) | Effort::Deep(tries) => 23 + tries.ilog2() as usize / 2,
        Effort::Zlib(level) => 21 + usize::from(level),
    }
}

/// Runs a trial on a unit, and returns the chosen method with what it took. `tokens` is left as it was.
pub fn choose<const AVX2: bool>(
    parser: &mut Parser,
    unit: &Unit<AVX2>,
    has_long_repeats: bool,
    tokens: &mut Tokens,
) -> TrialResult {
    let mut measure = |slice: &Range<usize>, method: Method| {
        let before = tokens.len;
        let len = parser.parse(unit, slice.clone(), method, tokens) - slice.start;
        let counts = compiled!(unit.window.cpu, tokens.count_from(before));
        let cost = 4096 * compiled!(unit.window.cpu, block::cost_as_part(counts)) as usize / len;
        let tokens = std::mem::replace(&mut tokens.len, before) - before;
        TrialResult { method, tokens, len, matches: counts[DISTANCES..].iter().sum::<u32>() as usize, cost }
    };
    let (level, is_shuffled) = (unit.settings.level, unit.settings.planes > 1);
    let period = runs::best_period(unit.window, unit.range.clone());
    let key_len = match period {
        1 => unit.sample.key_len(),
        _ => Sample::of(unit.window, unit.range.clone(), period).key_len(),
    };
    // Unshuffled elements often recur in all but one byte, so there the shortest key comes first.
    let mut method = Method { period, ..Method::new(&unit.sample, if is_shuffled { key_len } else { 3 }) };

    // The end of a unit has the most before it to match. In a short plane that would flatter the searches.
    let most = (unit.plane_len / 8).max(1024).min(unit.range.len());
    let end = unit.range.end - if unit.plane_len <= MAX_UNIT { (unit.range.len() - most) * 3 / 8 } else { 0 };
    let mut slice = end - most.min(2048)..end;
    let [mut runs, mut greedy] = [Effort::Runs, Effort::Greedy].map(|effort| measure(&slice, method.with(effort)));
    let matches = runs.matches.max(greedy.matches).max(1);
    if 3 * matches < 2 * MATCHES && slice.len() < most {
        slice.start = end - most.min(slice.len() * MATCHES / matches);
        [runs, greedy] = [Effort::Runs, Effort::Greedy].map(|effort| measure(&slice, method.with(effort)));
    }
    if period > 1 {
        runs = min_by_key(measure(&slice, Method::RUNS), runs, |outcome| outcome.cost);
    }
    // A slice flatters runs where the symbols between them are cheap. Only shuffle and the low levels leave a margin
    // for that.
    if key_len > 4 && (runs.method.period > 1 || !is_shuffled && level > 4) {
        runs.cost += runs.cost / 32;
    }
    method.byte_worth = (runs.cost.min(greedy.cost) * 3 / 512).max(2) as u32;

    // A code for each plane puts us ahead of zlib, so there a search of ours can stand for most of its levels.
    let is_pattern = 3 * greedy.cost < runs.cost;
    let zlib = Method { key_len: 3, ..method.with(Effort::Zlib(level)) };
    let (yardstick, thousandths) = match level {
        // Not so in a pattern, where it matters most which repeat is found.
        _ if is_pattern => (zlib, 1005),
        1 if is_shuffled => (method.with(Effort::Quick), 1100),
        2 | 4 if is_shuffled => (method.with(Effort::Quick), 1014),
        5 | 6 if is_shuffled => (method.with(Effort::Deep(4)), 1012),
        _ => (zlib, if is_shuffled || key_len > 4 && level <= 4 { 1010 } else { 1005 }),
    };
    let reference = measure(&slice, yardstick);
    let target = (reference.cost * thousandths / 1000).min(greedy.cost * 1025 / 1000);
    if reference.tokens < 600 && reference.cost < 1024 {
        // Nearly all of it repeats, so a thorough search costs little and each choice counts.
        let thorough = measure(&slice, Method::LONGEST.with(Effort::Lazy(4 * Effort::tries(level))));
        let is_telling = level <= 6 && (slice == unit.range || reference.tokens > 150);
        let search = if thorough.cost <= target { thorough } else { reference };
        return if is_telling && runs.cost <= target.min(thorough.cost * thousandths / 1000) { runs } else { search };
    }
    if has_long_repeats || is_pattern {
        // Short repeats can hide a long period from a quick search.
        let lazy = measure(&slice, Method { key_len, ..Method::LONGEST.with(Effort::Lazy(64)) });
        if lazy.cost <= reference.cost.min(runs.cost) * 4 / 5 {
            return lazy;
        }
    }
    let has_enough = 2 * reference.matches >= MATCHES;
    if runs.cost.min(greedy.cost) > target && !is_shuffled && has_enough {
        let longer = measure(&slice, Method { key_len: key_len.max(4), ..method.with(Effort::Greedy) });
        // It has fewer matches to find, and suits the deeper efforts better.
        if longer.cost <= greedy.cost * 103 / 100 {
            (greedy, method.key_len) = (min_by_key(greedy, longer, |outcome| outcome.cost), longer.method.key_len);
        }
    }
    let score = |outcome: &TrialResult| outcome.cost.max(target) * (1000 + price(outcome.method.effort));
    let mut best =
        min_by_key(runs, min_by_key(if has_enough || level <= 4 { greedy } else { runs }, reference, score), score);
    let tuned = [Effort::Quick, Effort::Double, Effort::Deep(4), Effort::Deep(16)].map(|effort| method.with(effort));
    for method in tuned.into_iter().chain([32, 256, 2048].map(|tries| Method::LONGEST.with(Effort::Deep(tries)))) {
        if method.effort == yardstick.effort || score(&best) <= target * (1000 + price(method.effort)) {
            break;
        }
        best = min_by_key(best, measure(&slice, method), score);
    }
    best
}
