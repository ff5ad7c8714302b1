//! Chooses the match at a position, with more or less effort.

use std::hint::select_unpredictable;

use crate::chains::Links;
use crate::parser::Method;
use crate::tokens::Match;
use crate::window::{MAX_MATCH, REACH, Window};

/// The number of bytes over which candidates are first compared, which needs no loop.
const PREFIX: usize = 32;

/// A match packed into one number, which orders by worth, then by length, by whether the match starts a byte later, and
/// by distance.
type PackedMatch = u64;

#[derive(Clone, Copy)]
pub struct Finder<'a, const AVX2: bool> {
    pub window: Window<'a, AVX2>,
    /// The bounds of the search: no match refers to a position before `first`, or is put off to `end`.
    pub first: usize,
    pub end: usize,
    pub method: Method,
    pub short: Links<'a>,
    /// Chains with a longer key, or the same chains as `short`.
    pub long: Links<'a>,
}

impl<const AVX2: bool> Finder<'_, AVX2> {
    #[inline(always)]
    fn worth(self, len: usize, distance: usize) -> u32 {
        len as u32 * self.method.byte_worth + 16 * (distance as u32).leading_zeros()
    }

    /// Compares and packs the candidate that starts `later` bytes after `position`. `distance` must come from the links
    /// at or before that position, so that it does not lead to before the window.
    #[inline(always)]
    fn candidate(self, position: usize, later: usize, distance: usize) -> PackedMatch {
        let len = self.window.repeats(position + later, distance).trailing_ones() as usize;
        let worth = self.worth(len + later, distance) - later as u32 * self.method.literal_cost;
        let packed = u64::from(worth) << 32 | (len << 24 | later << 20 | distance) as u64;
        select_unpredictable((distance.wrapping_sub(1) < REACH) & (len >= 3), packed, 0)
    }

    #[inline(always)]
    fn unpack(self, position: usize, best: PackedMatch) -> Match {
        self.extend(position + (best >> 20) as usize % 2, (best >> 24) as u8 as usize, best as u16 as usize)
    }

    #[inline(always)]
    fn extend(self, start: usize, len: usize, distance: usize) -> Match {
        let more = if len == PREFIX { self.window.common(start + PREFIX, distance, MAX_MATCH - PREFIX) } else { 0 };
        Match { start, len: len + more, distance }
    }

    /// The best of three candidates: the two nearest on a chain, and the nearest a byte later.
    #[inline(always)]
    fn three(self, chains: Links, position: usize) -> PackedMatch {
        let (nearest, later) = (chains.link(position), self.candidate(position, 1, chains.link(position + 1)));
        let second = nearest + chains.link(position.wrapping_sub(nearest));
        self.candidate(position, 0, nearest).max(self.candidate(position, 0, second)).max(later)
    }

    #[inline(always)]
    pub fn greedy(self, position: usize) -> Match {
        let distance = self.short.link(position);
        self.extend(position, self.window.repeats(position, distance).trailing_ones() as usize, distance)
    }

    #[inline(always)]
    pub fn quick(self, position: usize) -> Match {
        // At the start of a run, the byte before tells this run from others of its value.
        let earlier = self.candidate(position, 0, self.short.link(position - 1));
        self.unpack(position, self.three(self.short, position).max(earlier))
    }

    #[inline(always)]
    pub fn double(self, position: usize) -> Match {
        self.unpack(
            position,
            self.three(self.long, position).max(self.candidate(position, 0, self.short.link(position))),
        )
    }

    /// The total length of a match of the greatest length, and of more such matches that follow before `end` and have
    /// no nearer source.
    #[inline(always)]
    pub fn prolong(self, start: usize, distance: usize, end: usize) -> usize {
        let is_whole = |at: usize, distance: usize| self.window.common(at, distance, MAX_MATCH) == MAX_MATCH;
        let mut at = start + MAX_MATCH;
        while at < end
            && is_whole(at, distance)
            && (self.short.link(at) >= distance || !is_whole(at, self.short.link(at)))
        {
            at += MAX_MATCH;
        }
        at - start
    }

    /// Finds a match, and puts it off for as long as the next byte begins a better match.
    #[inline(always)]
    pub fn lazy(self, position: usize, tries: usize) -> Match {
        let mut best = self.deep(position, tries);
        while (3..MAX_MATCH).contains(&best.len) && best.start + 1 < self.end {
            let next = self.deep(best.start + 1, tries / 2);
            let to_beat = self.worth(best.len, best.distance) + self.method.literal_cost;
            if next.len < 3 || self.worth(next.len + 1, next.distance) <= to_beat {
                break;
            }
            best = next;
        }
        best
    }

    #[inline(always)]
    fn deep(self, position: usize, tries: usize) -> Match {
        let (short, long) = (self.short.link(position), self.long.link(position));
        let mut best = self.unpack(position, self.candidate(position, 0, short).max(self.candidate(position, 0, long)));
        if best.len + 1 < self.long.key_len {
            best = self.follow(self.short, best, tries.min(32));
        }
        if best.len + 1 >= self.long.key_len { self.follow(self.long, best, tries) } else { best }
    }

    /// Follows a chain to find a better match than `best`. A longer match must have the first bytes of `best`, and also
    /// its last bytes and the next byte. The chain of whichever bytes are rarer is followed, which passes over the many
    /// candidates that share only the other bytes.
    #[inline(always)]
    fn follow(self, chains: Links, mut best: Match, tries: usize) -> Match {
        let (start, reach) = (best.start, REACH.min(best.start - self.first));
        let rarer = |len: usize| {
            let end = start + (len + 1).saturating_sub(chains.key_len);
            select_unpredictable(chains.link(start) > chains.link(end), start, end)
        };
        let (mut anchor, mut distance) = (rarer(best.len), 0);
        for _ in 0..tries {
            let step = chains.link(anchor - distance);
            distance += step;
            if step == 0 || distance > reach || best.len == MAX_MATCH {
                break;
            }
            let skipped = (best.len + 1).saturating_sub(PREFIX);
            if self.window.repeats(start + skipped, distance).trailing_ones() as usize > best.len - skipped {
                let len = self.window.common(start, distance, MAX_MATCH);
                if len > best.len && (best.len < 3 || self.worth(len, distance) > self.worth(best.len, best.distance)) {
                    (best, anchor, distance) = (Match { start, len, distance }, rarer(len), 0);
                }
            }
        }
        best
    }

    /// Finds roughly the match that zlib would take at a level from 1 to 9.
    #[inline(always)]
    pub fn as_zlib(self, position: usize, level: u8) -> Match {
        // How many candidates zlib tries (a few less at 9, to be quicker), and the lengths from which it tries a
        // quarter as many, does not look a byte later, and stops.
        let row = usize::from(level.min(9)) - 1;
        let tries = [4, 8, 32, 16, 32, 128, 256, 1024, 3000][row];
        let (good, lazy) = ([4, 4, 4, 4, 8, 8, 8, 32, 32][row], [0, 0, 0, 4, 16, 16, 32, 128, 258][row]);
        let enough = [8, 16, 32, 16, 32, 128, 128, 258, 258][row];
        let (mut best, mut start) = (Match { start: position, len: 2, distance: 0 }, position);
        loop {
            let (reach, mut distance) = (REACH.min(start - self.first), 0);
            for _ in 0..if best.len >= good { tries / 4 } else { tries } {
                let step = self.short.link(start - distance);
                distance += step;
                if step == 0 || distance > reach || best.len >= enough {
                    break;
                }
                let last = start + best.len - 2;
                if (self.window.word(last) ^ self.window.word(last - distance)) << 40 == 0 {
                    let len = self.window.common(start, distance, MAX_MATCH);
                    best = select_unpredictable(len > best.len, Match { start, len, distance }, best);
                }
            }
            best.len -= usize::from(best.len == 3 && best.distance > 4096 && lazy > 0);
            if best.start != start || !(3..lazy).contains(&best.len) || start + 1 >= self.end {
                return best;
            }
            start += 1;
        }
    }
}
