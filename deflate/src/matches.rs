//! Chooses the match at a position, with more or less effort.

use std::hint::select_unpredictable;

use crate::chains::Links;
use crate::huffman::BIT;
use crate::window::{MAX_MATCH, REACH, Window};

/// Candidates are compared over this many bytes, which needs no loop.
const GLANCE: usize = 32;

#[derive(Clone, Copy)]
pub struct Match {
    pub start: usize,
    /// Below 3 if there is none.
    pub len: usize,
    pub distance: usize,
}

/// A byte of length is worth eight doublings of the distance.
#[inline(always)]
fn worth(len: usize, distance: usize) -> usize {
    8 * len + (distance as u32 | 1).leading_zeros() as usize
}

impl Match {
    pub fn end(self) -> usize {
        self.start + self.len
    }

    #[inline(always)]
    fn worth(self) -> usize {
        if self.len < 3 { 0 } else { worth(self.len, self.distance) }
    }
}

/// A match in one number, ordered by worth: then its length, its distance, and whether it starts a byte later.
type Glance = u64;

#[derive(Clone, Copy)]
pub struct Finder<'a> {
    pub window: Window<'a>,
    /// Where the window begins.
    pub first: usize,
    pub costs: &'a [u16; 256],
    pub short: Links<'a>,
    /// It may be the same as `short`.
    pub long: Links<'a>,
}

impl Finder<'_> {
    /// `distance` must come from the links at that same position, so that it does not lead to before the window.
    #[inline(always)]
    fn glance(&self, position: usize, later: usize, distance: usize) -> Glance {
        let start = position + later;
        let len = self.window.repeats_twice(start, distance).trailing_ones();
        let packed = ((worth(len as usize, distance) - 2 * later) as u64) << 32
            | u64::from(len) << 24
            | (distance << 1 | later) as u64;
        select_unpredictable((distance.wrapping_sub(1) < REACH) & (len >= 3), packed, 0)
    }

    #[inline(always)]
    fn measure(&self, position: usize, best: Glance) -> Match {
        let (start, mut len, distance) =
            (position + best as usize % 2, (best >> 24) as u8 as usize, best as usize % (1 << 24) / 2);
        if len == GLANCE {
            len += self.window.common(start + GLANCE, distance, MAX_MATCH - GLANCE);
        }
        Match { start, len, distance }
    }

    /// The better of the two nearest on a chain.
    #[inline(always)]
    fn two(&self, chains: Links, position: usize) -> Glance {
        let nearest = chains.link(position);
        self.glance(position, 0, nearest).max(self.glance(position, 0, nearest + chains.link(position - nearest)))
    }

    #[inline(always)]
    pub fn greedy(&self, position: usize) -> Match {
        let distance = self.short.link(position);
        let most = select_unpredictable(distance.wrapping_sub(1) < REACH, MAX_MATCH, 0);
        Match { start: position, len: self.window.common(position, distance, most), distance }
    }

    #[inline(always)]
    pub fn quick(&self, position: usize) -> Match {
        self.measure(
            position,
            self.two(self.short, position).max(self.glance(position, 1, self.short.link(position + 1))),
        )
    }

    #[inline(always)]
    fn either(&self, position: usize, later: usize) -> Glance {
        let start = position + later;
        self.glance(position, later, self.short.link(start)).max(self.glance(position, later, self.long.link(start)))
    }

    #[inline(always)]
    pub fn careful(&self, position: usize, resumed: usize) -> Match {
        let here = self.two(self.long, position).max(self.glance(position, 0, self.short.link(position)));
        let best = self.resume(position, resumed, self.measure(position, here.max(self.either(position, 1))));
        if best.len >= (self.long.key_len + 2).min(8) { self.deepen(best, 8) } else { best }
    }

    /// It starts before `end`.
    #[inline(always)]
    pub fn thorough(&self, position: usize, resumed: usize, end: usize, depth: usize) -> Match {
        let mut best = self.resume(position, resumed, self.search(position, depth));
        while best.len < MAX_MATCH && best.start + 1 < end {
            let next = self.search(best.start + 1, if best.len >= depth / 8 + 8 { depth / 4 + 4 } else { depth });
            if next.worth() <= best.worth() + 2 {
                break;
            }
            best = next;
        }
        best
    }

    #[inline(always)]
    fn search(&self, position: usize, depth: usize) -> Match {
        let mut best = self.measure(position, self.either(position, 0));
        if best.len + 1 < self.long.key_len {
            best = self.follow(self.short, best, (depth / 16).clamp(4, 16));
        }
        self.deepen(best, depth)
    }

    /// Takes in the byte before a match, if that repeats too. A collision in the table may have hidden its mark.
    #[inline(always)]
    pub fn widen(&self, found @ Match { start, len, distance }: Match, written: usize) -> Match {
        let [ours, theirs] = [1, 1 + distance].map(|back| self.window.byte(start.wrapping_sub(back)));
        let fits = (start > written) & (start > self.first + distance) & (3..MAX_MATCH).contains(&len);
        select_unpredictable(
            fits & (ours == theirs),
            Match { start: start.wrapping_sub(1), len: len + 1, distance },
            found,
        )
    }

    /// Drops a short match that would take more bits than its bytes do as literals. Its two codes take `code_bits`.
    #[inline(always)]
    pub fn if_it_pays(&self, found: Match, code_bits: i32) -> Match {
        let [a, b, c, d] = self.window.array::<4>(found.start).map(|byte| u32::from(self.costs[usize::from(byte)]));
        let bytes = a + b + c + select_unpredictable(found.len > 3, d, 0);
        let pays = (found.len > 4) | (bytes >= (found.distance | 1).ilog2().saturating_add_signed(code_bits) * BIT);
        Match { len: select_unpredictable(pays, found.len, 0), ..found }
    }

    #[inline(always)]
    fn resume(&self, start: usize, distance: usize, other: Match) -> Match {
        if distance == 0 {
            return other;
        }
        let resumed = Match { start, len: self.window.common(start, distance, MAX_MATCH), distance };
        if resumed.worth() >= other.worth() { resumed } else { other }
    }

    #[inline(always)]
    pub fn deepen(&self, best: Match, depth: usize) -> Match {
        self.follow(self.long, best, depth)
    }

    /// A longer match must have the bytes at this one's end and the next, so it is their chain that is followed. That
    /// passes over the many candidates that share only its start.
    #[inline(always)]
    fn follow(&self, chains: Links, mut best: Match, depth: usize) -> Match {
        let (start, key, mut distance) = (best.start, chains.key_len, 0);
        let reach = REACH.min(start - self.first);
        for _ in 0..depth {
            let step = chains.link(start + (best.len + 1).saturating_sub(key) - distance);
            distance += step;
            if step == 0 || distance > reach || best.len == MAX_MATCH {
                break;
            }
            let end = start + best.len;
            if self.window.repeats(end.wrapping_sub(15), distance) | 0xffff >> (best.len + 1).min(16) != 0xffff {
                continue;
            }
            let other = Match { start, len: self.window.common(start, distance, MAX_MATCH), distance };
            if other.len > best.len && other.worth() > best.worth() {
                (best, distance) = (other, 0);
            }
        }
        best
    }
}
