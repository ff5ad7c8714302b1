//! The kernel launches for FZ's bodies. The CPU chooses the axes, and sees to the header, the checksum and Zstandard.

use crate::stream::{GROUP, Stream, launch};
use crate::{Error, Item, Lengths, word_bytes};

const BLOCK: usize = 2048;

/// The parameters that the FZ kernels need.
#[derive(Clone, Copy, Debug)]
pub struct Fz {
    pub is_double: bool,
    /// The number of values in a chunk.
    pub len: usize,
    /// The distances from a value to its neighbours along the second and third axes from the end; zero for no such
    /// axis.
    pub strides: [usize; 2],
    /// The bound, the step, its reciprocal, and the two reserved values.
    pub grid: [f64; 5],
}

impl PartialEq for Fz {
    fn eq(&self, other: &Fz) -> bool {
        let key = |fz: &Fz| (fz.is_double, fz.len, fz.strides, fz.grid.map(f64::to_bits));
        key(self) == key(other)
    }
}

impl Fz {
    fn blocks(&self) -> usize {
        self.len.div_ceil(BLOCK)
    }

    fn raw_bytes(&self) -> usize {
        self.len * word_bytes(self.is_double)
    }

    /// The bytes of a chunk in whole blocks.
    pub(crate) fn pitch(&self) -> usize {
        self.blocks() * BLOCK * word_bytes(self.is_double)
    }

    pub(crate) fn encode(&self, stream: &mut Stream, items: &mut [Item]) -> Result<Lengths, Error> {
        let Fz { len, strides: [row, plane], grid: [bound, step, inverse, fill, sentinel], .. } = *self;
        let count = items.len();
        let (blocks, room, width) = (self.blocks(), self.raw_bytes(), self.blocks() * GROUP);
        let axes = stream.upload(&items.iter().map(|item| item.axes).collect::<Vec<_>>())?;
        let raw = stream.send(self.pitch(), items)?;
        let codes = stream.allocate(count * self.pitch())?;
        let bodies = stream.allocate(count * room)?;
        let escaped = stream.zeros(count * width)?;
        for (number, item) in items.iter().enumerate().filter(|(_, item)| item.exact.len() == width) {
            stream.write(escaped, number * width, item.exact)?;
        }
        let mut table = || stream.allocate(8 * count * blocks);
        let (lasts, inherited, places, totals) = (table()?, table()?, table()?, table()?);
        launch!(stream, fz_quantise[width, count](
            raw, codes, escaped, lasts, len, bound, step, inverse, fill, sentinel
        ))?;
        launch!(stream, fz_inherit[blocks, count](lasts, inherited, blocks))?;
        for writing in [0, 1] {
            launch!(stream, fz_pack[width, count](
                raw, codes, escaped, inherited, axes, len, row, plane, places, totals, bodies, room, writing
            ))?;
            if writing == 0 {
                launch!(stream, scan[GROUP, count](places, blocks, totals))?;
            }
        }
        let fitting = |total: u64| (total as usize).checked_add(2 * blocks).filter(|len| *len <= room);
        let lengths = stream.download(totals, count)?.into_iter().map(fitting).collect();
        stream.collect(bodies, room, items, lengths)
    }

    /// Where each of a body's blocks starts and ends, given that the body starts at `base`. Returns none if the body's
    /// table is not sound.
    fn bounds(&self, item: &Item, base: usize) -> Option<Vec<[u32; 2]>> {
        let table = item.input.get(..2 * self.blocks())?;
        let mut end = base + 2 * self.blocks();
        let mut bounds = Vec::with_capacity(self.blocks());
        for len in table.as_chunks().0 {
            let start = end;
            end += usize::from(u16::from_le_bytes(*len));
            bounds.push([start as u32, end as u32]);
        }
        let has_axes = self.strides.iter().zip([2, 4]).all(|(stride, axis)| *stride > 0 || item.axes & axis == 0);
        (has_axes && end == base + item.input.len() && item.input.len() <= self.pitch()).then_some(bounds)
    }

    pub(crate) fn decode(&self, stream: &mut Stream, items: &mut [Item]) -> Result<Lengths, Error> {
        let Fz { len, grid: [_, step, ..], .. } = *self;
        let count = items.len();
        let (blocks, pitch, width) = (self.blocks(), self.pitch(), self.blocks() * GROUP);
        let found: Vec<_> = items.iter().enumerate().map(|(number, item)| self.bounds(item, number * pitch)).collect();
        let bounds: Vec<_> =
            found.iter().flat_map(|found| found.clone().unwrap_or_else(|| vec![[0; 2]; blocks])).collect();
        let axes = stream.upload(&items.iter().map(|item| item.axes).collect::<Vec<_>>())?;
        let bounds = stream.upload(&bounds)?;
        let bodies = stream.send(pitch, items)?;
        let codes = stream.allocate(count * pitch)?;
        let raw = stream.allocate(count * pitch)?;
        let escaped = stream.allocate(count * width)?;
        let band_sums = stream.allocate(count * pitch / MIN_DEPTH)?;
        let sums = stream.allocate(8 * count * blocks)?;
        let totals = stream.allocate(8 * count)?;
        let declined = stream.zeros(4 * count)?;
        launch!(stream, fz_unpack[width, count](bodies, bounds, axes, len, codes, sums, escaped, raw, declined))?;
        launch!(stream, scan[GROUP, count](sums, blocks, totals))?;
        launch!(stream, fz_carry[width, count](codes, sums))?;
        for (stride, axis) in self.strides.into_iter().zip([2, 4]) {
            if stride > 0 && items.iter().any(|item| usize::from(item.axes) & axis != 0) {
                // An item goes down its band, and over the bands above, so the two are made equal.
                let depth = len.div_ceil(stride).isqrt().max(MIN_DEPTH);
                let bands = len.div_ceil(stride * depth);
                for writing in usize::from(bands == 1)..2 {
                    launch!(stream, fz_columns[bands * stride, count](
                        codes, axes, axis, len, blocks * BLOCK, stride, depth, band_sums, bands, writing
                    ))?;
                }
            }
        }
        launch!(stream, fz_rebuild[width, count](codes, escaped, raw, step))?;
        let verdicts = stream.download::<u32>(declined, count)?.into_iter().zip(found);
        let lengths = verdicts.map(|(declined, found)| (declined == 0 && found.is_some()).then_some(self.raw_bytes()));
        stream.collect(raw, pitch, items, lengths.collect())
    }
}

/// The fewest rows in a band.
const MIN_DEPTH: usize = 16;
