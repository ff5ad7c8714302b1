//! What each level asks for. The figures keep the output within 3% of zlib's at that level, on many kinds of data.

pub struct Effort {
    /// The saving, in thousandths of a unit's size, for which it is worth a search at all.
    pub worthwhile: u32,
    /// The gain from depth, in percent, from which the search is careful; and from which it is thorough.
    pub usually: [usize; 2],
    /// The same for unshuffled records with short matches, where zlib does best.
    pub in_records: [usize; 2],
    /// The mean length below which those matches count as short.
    pub short: usize,
    /// How many candidates a thorough search tries.
    pub depth: usize,
}

impl Effort {
    pub fn of(level: u8) -> Effort {
        let (worthwhile, usually, in_records, short, depth) = match level {
            ..=1 => (15, [60, usize::MAX], [15, 30], 10, 12),
            2 => (15, [40, usize::MAX], [10, 15], 10, 12),
            3 => (15, [20, usize::MAX], [5, 8], 10, 12),
            4 => (15, [20, usize::MAX], [7, 11], 10, 12),
            5 => (15, [10, 40], [4, 6], 20, 32),
            6 => (10, [5, 30], [3, 3], 300, 160),
            7 => (8, [0, 0], [0, 0], 0, 256),
            8 => (5, [0, 0], [0, 0], 0, 1024),
            9.. => (5, [0, 0], [0, 0], 0, 6000),
        };
        Effort { worthwhile, usually, in_records, short, depth }
    }
}
