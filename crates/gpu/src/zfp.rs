//! The kernel launches for ZFP.

use crate::stream::{Argument, GROUP, Stream, launch};
use crate::{Error, Item, Lengths, word_bytes};

/// The lowest least exponent that the kernels take. A lower value means the reversible mode.
const LEAST_EXPONENT: i32 = -1074;

/// The parameters that the ZFP kernels need.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Zfp {
    pub is_double: bool,
    pub rank: usize,
    /// The field's extents, the fastest first; 1 past the rank.
    pub shape: [usize; 3],
    /// The fewest and the most bits in a block.
    pub bits: [u32; 2],
    pub precision: u32,
    pub least_exponent: i32,
}

impl Zfp {
    fn blocks(&self) -> usize {
        self.shape.iter().map(|len| len.div_ceil(4)).product()
    }

    fn header_bits(&self) -> u32 {
        if self.is_double { 12 } else { 9 }
    }

    fn is_fixed_rate(&self) -> bool {
        self.bits[0] == self.bits[1]
    }

    pub(crate) fn suits(&self, encodes: bool) -> bool {
        let is_sane = self.bits[1] >= self.header_bits().max(self.bits[0]);
        is_sane
            && (1..=3).contains(&self.rank)
            && self.least_exponent >= LEAST_EXPONENT
            && (encodes || self.is_fixed_rate())
    }

    pub(crate) fn raw_bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * word_bytes(self.is_double)
    }

    /// The most bytes that a compressed chunk takes, rounded up to whole words, and two more words for the decoder to
    /// load.
    pub(crate) fn room(&self) -> usize {
        let size = 1 << (2 * self.rank);
        let planes = (self.precision as usize).min(8 * word_bytes(self.is_double));
        let most =
            (self.header_bits() as usize + size * (planes + 1)).min(self.bits[1] as usize).max(self.bits[0] as usize);
        4 * (self.blocks() * most).div_ceil(32) + 8
    }

    fn fixed_bytes(&self) -> usize {
        (self.blocks() * self.bits[1] as usize).div_ceil(8)
    }

    /// The kernels' arguments for the shape, the limits and the least exponent.
    fn arguments(&self) -> ([u32; 4], [u32; 4], Argument) {
        let [x, y, z] = self.shape.map(|len| len as u32);
        let [fewest, most] = self.bits;
        ([x, y, z, 0], [fewest, most, self.precision, 0], Argument::Number(self.least_exponent.cast_unsigned()))
    }

    pub(crate) fn encode(&self, stream: &mut Stream, items: &mut [Item]) -> Result<Lengths, Error> {
        let (shape, limits, exponent) = self.arguments();
        let count = items.len();
        let (blocks, groups, room) = (self.blocks(), self.blocks().div_ceil(GROUP), self.room());
        let raw = stream.send(self.raw_bytes(), items)?;
        let streams = stream.zeros(count * room)?;
        let lengths = stream.allocate(4 * count * groups * GROUP)?;
        let places = stream.allocate(8 * count * groups)?;
        let totals = stream.allocate(8 * count)?;
        let declined = stream.zeros(4 * count)?;
        for writing in usize::from(self.is_fixed_rate())..2 {
            launch!(stream, zfp_encode[blocks, count](
                raw, shape, blocks, limits, exponent, lengths, places, streams, room / 4, declined, writing
            ))?;
            if writing == 0 {
                launch!(stream, scan[GROUP, count](places, groups, totals))?;
            }
        }
        let bytes = if self.is_fixed_rate() {
            vec![self.fixed_bytes(); count]
        } else {
            stream.download::<u64>(totals, count)?.iter().map(|bits| bits.div_ceil(8) as usize).collect()
        };
        let verdicts = stream.download::<u32>(declined, count)?.into_iter().zip(bytes);
        stream.collect(streams, room, items, verdicts.map(|(declined, len)| (declined == 0).then_some(len)).collect())
    }

    pub(crate) fn decode(&self, stream: &mut Stream, items: &mut [Item]) -> Result<Lengths, Error> {
        let (shape, limits, exponent) = self.arguments();
        let (count, blocks) = (items.len(), self.blocks());
        let streams = stream.send(self.room(), items)?;
        let raw = stream.allocate(count * self.raw_bytes())?;
        let declined = stream.zeros(4 * count)?;
        launch!(stream, zfp_decode[blocks, count](
            streams, self.room() / 4, shape, blocks, limits, exponent, raw, declined
        ))?;
        let verdicts = stream.download::<u32>(declined, count)?.into_iter().zip(&*items);
        let is_done = |(declined, item): (u32, &Item)| declined == 0 && item.input.len() >= self.fixed_bytes();
        let lengths = verdicts.map(|verdict| is_done(verdict).then_some(self.raw_bytes())).collect();
        stream.collect(raw, self.raw_bytes(), items, lengths)
    }
}
