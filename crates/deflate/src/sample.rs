//! Judges a unit from a small part of it.

use std::ops::Range;

use crate::cpu::compiled;
use crate::encoder::Unit;
use crate::huffman::{BIT, log2};
use crate::window::{REACH, Window, zeroed};

/// Statistics of the bytes that are not deep in a run, since only such bytes may become literals.
pub struct Sample {
    /// The cost of each byte value, in parts of a bit. The mean has the same unit.
    pub costs: [u16; 256],
    pub mean_cost: u32,
    /// The share of the unit's bytes that are not deep in a run, out of 256.
    pub share: u32,
    /// Whether every value is about as common, so that a code would save under a percent.
    pub flat: bool,
}

impl Sample {
    pub fn of<const AVX2: bool>(window: Window<AVX2>, unit: Range<usize>, period: usize) -> Sample {
        compiled!(window.cpu, {
            let (mut counts, mut seen) = ([0u32; 256], 0);
            for position in unit.clone().step_by((unit.len() / 72).max(30) | 1) {
                let same = window.repeats(position.wrapping_sub(2), period);
                let counted = !(same & same >> 1 & same >> 2);
                for (i, byte) in window.array::<16>(position).iter().enumerate().filter(|_| counted as u16 != 0) {
                    counts[usize::from(*byte)] += counted >> i & 1;
                }
                seen += 16;
            }
            let (all, mut costs, mut total, mut pairs, mut used) = (counts.iter().sum(), [0; 256], 0, 0, 0u32);
            for (cost, count) in costs.iter_mut().zip(counts) {
                let bits = (log2(all) - log2(count)).max(BIT);
                *cost = bits as u16;
                (total, pairs, used) = (total + count * bits, pairs + count * count, used + u32::from(count > 0));
            }
            let flat = all >= 1024 && u64::from(pairs - all) * 256 * 100 < u64::from(all * (all - 1)) * 108;
            // A small sample looks more skewed than its source, by about this much.
            let bias = used.saturating_sub(1) * BIT * 18 / 25;
            Sample { flat, costs, mean_cost: ((total + bias) / all.max(1)).max(BIT), share: 256 * all / seen }
        })
    }

    /// The length at which literals cost as much as a distant match, which is about 22 bits.
    pub fn key_len(&self) -> usize {
        (((22 * BIT + self.mean_cost / 2) / self.mean_cost) as usize).clamp(3, 8)
    }
}

/// The distance between remembered positions. As many positions in a row are looked up, so a repeat is seen at any
/// distance. The stride shares no factor with common element sizes.
const STRIDE: usize = 11;
/// The distance between rows of lookups.
const SPACING: usize = 17 * STRIDE;
const SLOT_BITS: u32 = 13;

/// Estimates how much of a unit repeats, other than in runs, at a fraction of the cost of a search.
pub struct RepeatEstimator {
    /// Each entry is a position plus other bits of its bytes' hash. Two entries then differ by their distance, or by
    /// far more.
    table: Box<[u32; 1 << SLOT_BITS]>,
    /// How many bytes are hashed, or zero until the table is in use.
    pub key_len: usize,
    remembered: usize,
}

impl RepeatEstimator {
    pub fn new() -> RepeatEstimator {
        RepeatEstimator { table: zeroed(), key_len: 0, remembered: 0 }
    }

    /// The share of positions, in thousandths, whose `key_len` bytes are in the window but not `period` before.
    pub fn repeats<const AVX2: bool>(&mut self, unit: &Unit<AVX2>, key_len: usize, period: usize) -> usize {
        if std::mem::replace(&mut self.key_len, key_len) != key_len || self.remembered < unit.oldest() {
            self.table.fill(1 << 31);
            self.remembered = unit.oldest();
        }
        // The other bytes drop out of the product.
        let (window, multiplier) = (unit.window, 0x9e37_79b9_7f4a_7c15 << (64 - 8 * key_len));
        compiled!(window.cpu, {
            let (table, mut next, mut hits) = (&mut *self.table, self.remembered, 0);
            while next + SPACING <= unit.range.end {
                let bytes = window.array::<{ SPACING + 8 }>(next);
                let hash = |at: usize| {
                    let hash = u64::from_le_bytes(*bytes[at..].first_chunk().expect("a word")).wrapping_mul(multiplier);
                    let tag = (hash << SLOT_BITS >> 32) as u32;
                    ((hash >> (64 - SLOT_BITS)) as usize, tag.wrapping_add((next + at) as u32))
                };
                (0..SPACING / STRIDE).map(|i| hash(i * STRIDE)).for_each(|(slot, entry)| table[slot] = entry);
                let (row, mut found) = (SPACING + 1 - STRIDE, 0);
                if next + row >= unit.range.start {
                    for (slot, entry) in (row..row + STRIDE).rev().map(hash) {
                        found = 2 * found + u32::from(entry.wrapping_sub(table[slot]) <= REACH as u32);
                    }
                    let same = window.repeats(next + row, period);
                    hits += (found & !(same & same >> 1 & same >> 2 & same >> (key_len - 1))).count_ones() as usize;
                }
                next += SPACING;
            }
            self.remembered = next;
            hits * SPACING * 1000 / unit.range.len()
        })
    }
}

/// Whether two places near the end of a unit both repeat long stretches from further back than `period`. Short repeats
/// can hide such stretches from a quick search, and from the trial that chose that search.
pub fn has_long_repeats<const AVX2: bool>(unit: &Unit<AVX2>, period: usize) -> bool {
    const STRIDE: usize = 89;
    let (window, mut table, mut next) = (unit.window, [0u16; 2048], unit.oldest());
    let slot = |at: usize| {
        let words = window.word(at) ^ window.word(at + 32).rotate_left(21) ^ window.word(at + 64).rotate_left(43);
        (words.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 53) as usize
    };
    let mut is_repeat = |end: usize| {
        compiled!(window.cpu, {
            while next + 4 * STRIDE < end {
                table[slot(next)] = next as u16;
                next += STRIDE;
            }
            for at in next..next + STRIDE {
                let distance = usize::from((at as u16).wrapping_sub(table[slot(at)]));
                if (1..=REACH.min(at - unit.oldest())).contains(&distance) && window.common(at, distance, 128) == 128 {
                    return window.common(at, period, 128) < 128;
                }
            }
            false
        })
    };
    is_repeat(unit.range.end - unit.range.len() / 10) && is_repeat(unit.range.end)
}
