//! Takes a segment unit by unit, and chooses how to parse each.

use std::ops::Range;

use crate::bits::Bits;
use crate::blocks::Blocks;
use crate::chains::GROUP;
use crate::effort::Effort;
use crate::huffman::BIT;
use crate::sample::{Literals, Scout};
use crate::search::{Searcher, TINY, Unit};
use crate::tokens::Tokens;
use crate::window::{REACH, Ring};
use crate::{Settings, block, runs};

/// zlib can change its code this often.
pub const MAX_UNIT: usize = 16 << 10;
/// A shorter plane cannot pay for a code of its own.
pub const MIN_PLANE: usize = 512;

/// It has about 1 MiB of tables, so keep one for each thread.
pub struct Encoder {
    ring: Ring,
    scout: Scout,
    searcher: Searcher,
    tokens: Tokens,
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    portable: bool,
}

/// What earlier units of a segment mean for the next.
struct History {
    first: usize,
    /// All tokens so far, and those of them that were left unsearched for being so few.
    weight: usize,
    slack: usize,
    /// Where the last stored unit ended, and how far back matches may reach.
    noise_end: usize,
    floor: usize,
}

impl Default for Encoder {
    fn default() -> Encoder {
        Encoder {
            ring: Ring::new(),
            scout: Scout::new(),
            searcher: Searcher::new(),
            tokens: Tokens::new(),
            portable: false,
        }
    }
}

/// Where the unit at `position` ends, if nothing ends it sooner. Each plane is cut into equal units.
fn unit_end(position: usize, len: usize, planes: usize) -> usize {
    let plane = Some(len / planes.max(1)).filter(|plane| *plane >= MIN_PLANE).unwrap_or(len);
    let (unit, within) = (plane.div_ceil(plane.div_ceil(MAX_UNIT)), position % plane);
    position - within + (within + 1).next_multiple_of(unit).min(plane)
}

impl Encoder {
    /// One that uses only the instructions that every CPU has, for tests to compare with.
    pub fn portable() -> Encoder {
        Encoder { portable: true, ..Encoder::default() }
    }

    /// Writes the blocks for a range of `input`, ending on a whole byte, and returns their length.
    #[allow(unsafe_code)]
    pub(crate) fn encode(&mut self, input: &[u8], range: Range<usize>, settings: Settings, output: &mut [u8]) -> usize {
        #[cfg(target_arch = "x86_64")]
        {
            #[target_feature(enable = "avx2,bmi1,bmi2,lzcnt,popcnt")]
            fn with_avx2(
                encoder: &mut Encoder,
                input: &[u8],
                range: Range<usize>,
                settings: Settings,
                output: &mut [u8],
            ) -> usize {
                encoder.encode_with::<true>(input, range, settings, output)
            }
            use std::is_x86_feature_detected as has;
            if !self.portable && has!("avx2") && has!("bmi1") && has!("bmi2") && has!("lzcnt") && has!("popcnt") {
                // SAFETY: the CPU has those features.
                return unsafe { with_avx2(self, input, range, settings, output) };
            }
        }
        self.encode_with::<false>(input, range, settings, output)
    }

    /// All that is hot is inlined into this, so that it can be compiled once more with wider instructions.
    #[inline(always)]
    fn encode_with<const AVX2: bool>(
        &mut self,
        input: &[u8],
        range: Range<usize>,
        settings: Settings,
        output: &mut [u8],
    ) -> usize {
        let (mut out, last) = (Bits::new(output), range.end == input.len());
        if settings.level == 0 || range.is_empty() {
            block::write_stored(&mut out, &input[range], last);
            return out.put_bytes(&[]);
        }
        let bounds = range.start.saturating_sub(REACH)..range.end;
        self.ring.reset(bounds.start);
        self.scout.reset();
        self.searcher.reset();
        self.tokens.len = 0;
        let mut blocks = Blocks::new(input, range.start, out);
        let mut history =
            History { first: range.start, weight: 0, slack: 0, noise_end: usize::MAX, floor: bounds.start };
        let mut position = range.start;
        while position < range.end {
            let unit = position..unit_end(position, input.len(), settings.planes).min(range.end);
            self.ring.advance(input, unit.end);
            position = self.take::<AVX2>(&mut blocks, &mut history, bounds.clone(), unit, settings);
        }
        blocks.finish(&mut self.tokens, range.end)
    }

    /// Deals with a unit, and returns where its last token ends.
    #[inline(always)]
    fn take<const AVX2: bool>(
        &mut self,
        blocks: &mut Blocks,
        history: &mut History,
        bounds: Range<usize>,
        unit: Range<usize>,
        settings: Settings,
    ) -> usize {
        let (window, tokens) = (self.ring.window(), &mut self.tokens);
        let before = tokens.len;
        if let Some(end) = runs::of_one_element(blocks.input, window, unit.clone(), &bounds, tokens) {
            history.weight += tokens.len - before;
            blocks.join(tokens, before, unit.start);
            return end;
        }
        let literals = Literals::of(window, unit.clone());
        let effort = Effort::of(settings, &literals);
        // The scout sees too little of long runs, or of a few cheap symbols, to be trusted there.
        let varied = literals.share >= 128 && literals.paying_length() <= 8;
        let enough = unit.len() as u32 * (literals.mean_cost * literals.share / 256) / BIT * effort.worthwhile / 1000;
        let repeats =
            varied && (literals.periodic || self.scout.finds(window, bounds.start, unit.clone(), &literals, enough));
        if !repeats
            && literals.flat
            && let Some(long) = runs::in_noise(window, unit.clone())
        {
            blocks.store(tokens, unit.clone(), &long);
            (history.weight, history.noise_end) = (history.weight + unit.len(), unit.end);
            return unit.end;
        }
        // So few literals cannot matter to the size of the whole.
        let most = if varied {
            usize::MAX
        } else {
            1 + (history.weight / 50).saturating_sub(history.slack).min(history.weight / 600)
        };
        let by_runs =
            if repeats { None } else { runs::parse(window, unit.clone(), bounds.end, &literals, most, tokens) };
        let end = match by_runs {
            Some((end, count)) => {
                history.slack += if varied { 0 } else { count };
                end
            }
            None => {
                if history.noise_end == unit.start && literals.mean_cost < 6 * BIT {
                    // It would find nothing in the noise before it, so that need not be linked.
                    history.floor = unit.start - unit.start % GROUP;
                    self.searcher.reset();
                }
                let usual_density = 256 * history.weight / (unit.start - history.first).max(1);
                let unit = Unit {
                    range: unit.clone(),
                    bounds: history.floor..bounds.end,
                    tiny: blocks.input.len() < TINY,
                    literals: &literals,
                    shuffled: settings.planes > 1,
                    usual_density,
                };
                self.searcher.parse::<AVX2>(window, &unit, &effort, tokens)
            }
        };
        history.weight += tokens.len - before;
        blocks.join(tokens, before, unit.start);
        end
    }
}
