//! What each level asks for. The figures keep the output near zlib's size at that level, on many kinds of data.

use crate::Settings;
use crate::huffman::BIT;
use crate::sample::Literals;

pub struct Effort {
    /// The saving, in thousandths of a unit's size, for which it is worth a search at all.
    pub worthwhile: u32,
    /// The gain from depth, in percent, from which the search is careful; and from which it is thorough.
    pub usually: [usize; 2],
    /// The same for unshuffled data with short matches, where zlib does best.
    pub unshuffled: [usize; 2],
    /// The gain from which it is careful with longer matches there.
    pub unshuffled_long: usize,
    /// The mean length below which those matches count as short.
    pub short: usize,
    /// What the bytes of the shortest match should cost as literals.
    pub key_bits: u32,
    /// Whether to take pains over short matches that a collision hides, or that begin a byte later.
    pub exacting: bool,
    /// How many candidates a thorough search tries.
    pub depth: usize,
}

impl Effort {
    pub fn of(Settings { level, planes }: Settings, literals: &Literals) -> Effort {
        let (worthwhile, usually, unshuffled, short, depth) = match level {
            ..=1 => (15, [60, usize::MAX], [15, usize::MAX], 10, 12),
            2 => (15, [40, usize::MAX], [10, 15], 10, 12),
            3 => (15, [20, usize::MAX], [5, 8], 10, 12),
            4 => (15, [20, usize::MAX], [7, 11], 10, 16),
            5 => (15, [10, 40], [4, 6], 20, 32),
            6 => (10, [5, 30], [3, 3], 300, 160),
            7 => (8, [0, 0], [0, 0], 0, 256),
            8 => (5, [0, 0], [0, 0], 0, 1024),
            9.. => (5, [0, 0], [0, 0], 0, 6000),
        };
        // At level 1 zlib tries so few candidates that it misses most long matches.
        let unshuffled_long = if level <= 1 { usize::MAX } else { unshuffled[0] };
        let effort =
            Effort { worthwhile, usually, unshuffled, unshuffled_long, short, key_bits: 18, exacting: true, depth };
        if planes <= 1 || level > 6 {
            return effort;
        }
        // Giving each plane its own codes puts us ahead of zlib, and some of that lead is traded for time.
        let effort = Effort { worthwhile: 2 * worthwhile, usually: [2 * usually[0], usually[1]], ..effort };
        // But where noisy values are each held for a while, every plane looks alike and has only short matches.
        let held_noise = literals.mean_cost >= 27 * BIT / 4 && literals.share < 136;
        if held_noise { effort } else { Effort { key_bits: 24, exacting: false, ..effort } }
    }
}
