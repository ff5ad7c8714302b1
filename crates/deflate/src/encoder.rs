//! Encodes a segment unit by unit.

use std::ops::Range;

use crate::blocks::Blocks;
use crate::cpu::Cpu;
use crate::hashing::GROUP;
use crate::parser::{MethodChoice, Parser};
use crate::sample::Sample;
use crate::tokens::Tokens;
use crate::window::{MAX_MATCH, REACH, Ring, Window};
use crate::{SegmentBody, Settings};

/// The most bytes in a unit, which is how often zlib can change its code.
pub const MAX_UNIT: usize = 16 << 10;
/// The fewest bytes in a plane that is coded apart. A shorter plane cannot pay for a code of its own.
pub const MIN_PLANE: usize = 512;
/// The number of tokens below which a segment may not pay for a code of its own.
const LIGHT: usize = 8 << 10;

/// A zlib encoder. An encoder has about 2 MiB of tables, so keep one for each thread.
pub struct Encoder {
    ring: Ring,
    parser: Parser,
    pub(crate) tokens: Tokens,
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    portable: bool,
}

/// Up to [`MAX_UNIT`] bytes of one plane, and what is known of them.
pub struct Unit<'a, const AVX2: bool> {
    pub window: Window<'a, AVX2>,
    pub range: Range<usize>,
    /// The positions that matches may refer to and cover.
    pub bounds: Range<usize>,
    pub sample: Sample,
    /// How much of the unit's plane is in this segment.
    pub plane_len: usize,
    pub settings: Settings,
}

impl<const AVX2: bool> Unit<'_, AVX2> {
    /// The start of the group that holds the first position that a match may refer to.
    pub fn oldest(&self) -> usize {
        self.range.start.saturating_sub(REACH).max(self.bounds.start) / GROUP * GROUP
    }
}

impl Default for Encoder {
    fn default() -> Encoder {
        Encoder { ring: Ring::new(), parser: Parser::new(), tokens: Tokens::new(), portable: false }
    }
}

impl Encoder {
    /// Makes an encoder that uses only the instructions that every CPU has, for tests to compare with.
    pub fn portable() -> Encoder {
        Encoder { portable: true, ..Encoder::default() }
    }

    pub(crate) fn encode(
        &mut self,
        input: &[u8],
        range: Range<usize>,
        settings: Settings,
        output: &mut [u8],
    ) -> SegmentBody {
        #[cfg(target_arch = "x86_64")]
        if let Some(cpu) = Cpu::detect()
            && !self.portable
        {
            return self.encode_on(cpu, input, range, settings, output);
        }
        self.encode_on(Cpu::PORTABLE, input, range, settings, output)
    }

    fn encode_on<const AVX2: bool>(
        &mut self,
        cpu: Cpu<AVX2>,
        input: &[u8],
        range: Range<usize>,
        settings: Settings,
        output: &mut [u8],
    ) -> SegmentBody {
        let mut blocks = Blocks::new(cpu, input, range.start, &mut self.tokens, output);
        if settings.level == 0 {
            blocks.store(range.clone(), &[]);
            return SegmentBody::Written(blocks.finish(range.end));
        }
        self.ring.reset();
        let plane_len = input.len() / settings.planes.max(1);
        let plane = if plane_len >= MIN_PLANE { plane_len } else { input.len() };
        let (mut position, mut plane_end, mut first, mut choice) = (range.start, 0, 0, MethodChoice::NONE);
        while position < range.end {
            if position >= plane_end {
                (plane_end, choice) = ((position + 1).next_multiple_of(plane).min(range.end), MethodChoice::NONE);
                if plane > 4 * REACH || position == range.start {
                    // A long plane gains too little from the end of the one before to link that.
                    let reach = if plane > 4 * REACH { REACH.min(position % plane) } else { REACH };
                    first = position.saturating_sub(reach) / GROUP * GROUP;
                    self.parser.reset();
                }
            }
            // Each plane is cut into equal units.
            let left = plane_end - position;
            let unit = position..position + left.div_ceil(left.div_ceil(MAX_UNIT));
            position = match take_repeat(&input[..range.end], unit.clone(), settings.level, blocks.tokens) {
                Some(end) => end,
                None => {
                    self.ring.advance(input, unit.start, unit.end);
                    let (window, plane_len) = (self.ring.window(cpu), plane_len.min(range.len()));
                    let sample = Sample::of(window, unit.clone(), 1);
                    let unit = Unit { window, range: unit, bounds: first..range.end, sample, plane_len, settings };
                    self.parser.take(&unit, &mut choice, &mut blocks)
                }
            };
            blocks.advance(position, position >= plane_end);
        }
        if range.len() < input.len() && !blocks.has_written() && blocks.tokens.len < LIGHT {
            return SegmentBody::Light(blocks.tokens.first(blocks.tokens.len).to_vec());
        }
        SegmentBody::Written(blocks.finish(range.end))
    }
}

/// Takes a unit that is one element over and over, as fill values are, or that the last match goes on through. Returns
/// where the last token ends, which may be past the unit, or two bytes short of its end.
fn take_repeat(input: &[u8], unit: Range<usize>, level: u8, tokens: &mut Tokens) -> Option<usize> {
    let head: &[u8; 64] = input[unit.clone()].first_chunk()?;
    let period = (1..=16).find(|period| head[*period..][..48] == head[..48]);
    let repeats =
        |at: Range<usize>, back: usize| at.start >= back && input[at.start - back..at.end - back] == input[at];
    // A search may find nearer sources than a distant one, and each has fewer extra bits.
    let last = tokens.last_distance().filter(|last| period.is_none() && (level <= 4 || *last <= 512));
    let guesses = [(period, 0), (period, period.unwrap_or(0)), (last, 0)];
    let mut guesses = guesses.into_iter().filter_map(|(distance, literals)| Some((distance?, unit.start + literals)));
    let (distance, start) = guesses.find(|(distance, start)| repeats(*start..unit.end, *distance))?;
    let whole = input.len().min(start + (unit.end - start).next_multiple_of(MAX_MATCH));
    let end = if repeats(unit.end..whole, distance) { whole } else { unit.end };
    tokens.append(&input[unit.start..start]);
    Some(start + tokens.end().push_repeat(end - start, distance))
}
