//! Judges a unit from a small part of it.

use std::ops::Range;

use crate::huffman::{BIT, log2};
use crate::window::{Gram, REACH, Window, zeroed};

/// One position in this many is remembered, and this many in a row are looked up, so any long repeat is seen. It shares
/// no factor with common element sizes.
const STRIDE: usize = 7;
/// The distance between rows of lookups.
const SPACING: usize = 64;
/// About what a match at a long distance takes.
const MATCH_BITS: u32 = 20;

/// The bytes that differ from the one before, since runs take care of the others.
pub struct Literals {
    /// In parts of a bit, as is the mean.
    pub costs: [u16; 256],
    pub mean_cost: u32,
    /// Their share of all bytes, out of 256.
    pub share: u32,
    pub periodic: bool,
    /// Whether every value is about as common, so that a code would save under half a percent.
    pub flat: bool,
}

impl Literals {
    #[inline(always)]
    pub fn of(window: Window, unit: Range<usize>) -> Literals {
        let (mut counts, mut seen) = ([0u32; 256], 0);
        for position in unit.clone().step_by((unit.len() / 100).max(30) | 1) {
            let changes = !window.repeats(position, 1);
            window
                .array::<16>(position)
                .iter()
                .enumerate()
                .for_each(|(i, byte)| counts[usize::from(*byte)] += changes >> i & 1);
            seen += 16;
        }
        let all: u32 = counts.iter().sum();
        let costs = counts.map(|count| (log2(all) - log2(count)) as u16);
        let total: u32 = counts.iter().zip(costs).map(|(count, cost)| count * u32::from(cost)).sum();
        let pairs: u32 = counts.iter().map(|count| count * count.saturating_sub(1)).sum();
        let flat = all >= 1024 && u64::from(pairs) * 256 * 100 < u64::from(all) * u64::from(all - 1) * 105;
        // A small sample looks more skewed than its source, by about this much.
        let bias = counts.iter().map(|count| u32::from(*count > 0)).sum::<u32>().saturating_sub(1) * BIT * 18 / 25;
        Literals {
            flat,
            costs,
            mean_cost: (total + bias) / all.max(1),
            share: 256 * all / seen,
            periodic: !flat && is_periodic(window, &unit),
        }
    }

    /// The length at which a match begins to pay.
    pub fn paying_length(&self) -> usize {
        (MATCH_BITS * BIT).div_ceil(self.mean_cost.max(1)).max(3) as usize
    }
}

/// Whether short repeats come at one small distance, as in records. Those cost so few bits that they always pay.
#[inline(always)]
pub fn is_periodic(window: Window, unit: &Range<usize>) -> bool {
    let mut hits = [0u8; 64];
    for position in unit.clone().step_by((unit.len() / 32).max(unit.len().min(1024) / 8) | 15) {
        for offset in [0, 1, 2, 3, 4, 5, 6, 7] {
            let at = position + offset;
            // Each lane tries another distance.
            let (earlier, [a, b, c]) = (window.array::<66>(at.wrapping_sub(65)), *window.array(at));
            if a != b || b != c {
                for (i, hit) in hits.iter_mut().enumerate() {
                    *hit =
                        hit.saturating_add(u8::from((earlier[i] == a) & (earlier[i + 1] == b) & (earlier[i + 2] == c)));
                }
            }
        }
    }
    let (most, all) = hits.iter().fold((0, 0), |(most, all), hit| (most.max(*hit), all + u32::from(*hit)));
    u32::from(most) > 2 * all / 64 + 3
}

/// Estimates what a search for matches would save.
pub struct Scout {
    /// The low bits of a position, by the hash of its bytes.
    table: Box<[u16; 1 << 14]>,
    gram: Option<Gram>,
    remembered: usize,
}

impl Scout {
    pub fn new() -> Scout {
        Scout { table: zeroed(), gram: None, remembered: 0 }
    }

    pub fn reset(&mut self) {
        self.gram = None;
    }

    /// Whether matches other than runs would save more than `enough` bits. The window begins at `first`.
    #[inline(always)]
    pub fn finds(
        &mut self,
        window: Window,
        first: usize,
        unit: Range<usize>,
        literals: &Literals,
        enough: u32,
    ) -> bool {
        let len = literals.paying_length().min(8);
        let gram = Gram::new(len, ((unit.end - first) | 256).ilog2().min(14));
        let oldest = unit.start.saturating_sub(REACH).max(first);
        if self.gram.replace(gram) != Some(gram) {
            self.table[..gram.slots()].fill(oldest as u16);
            self.remembered = oldest;
        }
        let (table, mask, mut saved) = (&mut *self.table, u64::MAX >> (64 - 8 * len), 0);
        let mut next = self.remembered.max(oldest);
        for row in unit.clone().step_by(SPACING) {
            while next < row {
                table[gram.hash(window.word(next)) % (1 << 14)] = next as u16;
                next += STRIDE;
            }
            for position in row..row + STRIDE {
                let word = window.word(position);
                let source = table[gram.hash(word) % (1 << 14)];
                if (word ^ window.word(source.into())) & mask == 0 {
                    let distance = (position as u16).wrapping_sub(source).into();
                    saved += saving(window, position, distance, len, literals) * SPACING as u32;
                }
            }
            if saved > enough * BIT {
                break;
            }
        }
        self.remembered = next;
        saved > enough * BIT
    }
}

/// What the repeat around `position` saves, divided among the positions at which its `gram` bytes could have been seen.
#[inline(always)]
fn saving(window: Window, position: usize, distance: usize, gram: usize, literals: &Literals) -> u32 {
    if distance.wrapping_sub(1) >= REACH {
        return 0;
    }
    let before = (window.repeats(position.wrapping_sub(16), distance) << 16).leading_ones().min(8) as usize;
    let start = position.wrapping_sub(before);
    let (len, in_run) = (window.repeats(start, distance).trailing_ones() as usize, window.repeats(start, 1));
    // From its fourth byte on, a run is found anyway.
    let free = in_run & in_run << 1 & in_run << 2;
    let bytes = window.array::<16>(start).iter().enumerate().take(len);
    let cost: u32 = bytes
        .map(|(i, byte)| u32::from(literals.costs[usize::from(*byte)]) * (!(free | free >> 1 | free >> 2) >> i & 1))
        .sum();
    // Among costly bytes, matches that pay are all alike, so their codes are short.
    let code_bits = if gram == 3 { 6 } else { 10 };
    cost.saturating_sub((code_bits + distance.ilog2()) * BIT) / (len + 1 - gram) as u32
}
