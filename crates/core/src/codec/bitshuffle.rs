//! Filter 32008: bit planes, a block at a time.
//!
//! A block has a multiple of eight elements, and a row for each bit of an element, lowest first. Up to seven elements
//! are left over, and follow the last block as they are. With a codec the chunk has the framing of [`blocks`].

use super::blocks::{self, Cut};
use super::{CORRUPT, FilterError, NO_MEMORY, PART, TOO_LONG, TRUNCATED, in_parts, lz4, shuffle, zstandard};
use crate::memory::zeros;
use crate::pool::Team;

const RAGGED: FilterError = "the data is not a whole number of elements";

#[derive(Clone, Copy, Debug)]
pub enum BlockCodec {
    Lz4,
    Zstd { level: i32 },
}

#[derive(Clone, Debug)]
pub struct Bitshuffle {
    element: usize,
    /// The block size in bytes.
    block: usize,
    pub codec: Option<BlockCodec>,
}

/// A block's size in bytes, from its size in elements or zero for the default, which is part of the format.
fn block_bytes(element: usize, elements: usize) -> Option<usize> {
    let elements = if elements == 0 { (8192 / element / 8 * 8).max(128) } else { elements };
    elements.checked_mul(element).filter(|bytes| elements.is_multiple_of(8) && *bytes <= i32::MAX as usize)
}

impl Bitshuffle {
    /// Parses the filter's parameters: two versions, the element size, and optionally the block size, codec and level.
    pub fn new(parameters: &[u32]) -> Option<Bitshuffle> {
        let [_, _, element @ 1..=u32::MAX, options @ ..] = parameters else { return None };
        let element = *element as usize;
        let option = |at: usize| options.get(at).copied().unwrap_or(0);
        let codec = match option(1) {
            0 => None,
            2 => Some(BlockCodec::Lz4),
            3 => Some(BlockCodec::Zstd { level: option(2) as i32 }),
            _ => return None,
        };
        Some(Bitshuffle { element, block: block_bytes(element, option(0) as usize)?, codec })
    }

    /// How many of `len` bytes are in blocks.
    fn shuffled(&self, len: usize) -> usize {
        len - len % (8 * self.element)
    }

    fn cut(&self, len: usize, codec: BlockCodec) -> Cut {
        let block = self.block.min(len);
        let growth = match codec {
            BlockCodec::Lz4 => lz4::growth(block),
            BlockCodec::Zstd { .. } => block / 256 + 64,
        };
        Cut::new(self.shuffled(len), self.block, growth, 0)
    }

    pub fn bound(&self, len: usize) -> usize {
        self.codec.map_or(len, |codec| self.cut(len, codec).bound() + len - self.shuffled(len))
    }

    pub fn encode(&self, team: Team, input: &[u8], output: &mut [u8]) -> Result<usize, FilterError> {
        if !input.len().is_multiple_of(self.element) {
            return Err(RAGGED);
        }
        let (body, rest) = input.split_at(self.shuffled(input.len()));
        let scratch = || zeros::<u8>(self.block.min(body.len())).or(Err(NO_MEMORY));
        let end = if let Some(codec) = self.codec {
            self.cut(input.len(), codec).encode(team, input.len(), (body, output), || {
                let mut pair = scratch().and_then(|planes| Ok((planes, scratch()?)));
                move |raw, stored| {
                    let (planes, rows) = pair.as_mut().map_err(|cause| *cause)?;
                    let rows = &mut rows[..raw.len()];
                    split(self.element, raw, &mut planes[..raw.len()], rows);
                    match codec {
                        BlockCodec::Lz4 => lz4::compress(rows, stored),
                        BlockCodec::Zstd { level } => zstandard::encode(level, rows, stored),
                    }
                }
            })?
        } else {
            let part = if body.len() >= 2 * PART { (PART / self.block).max(1) * self.block } else { body.len().max(1) };
            let parts = in_parts(team, body.chunks(part).zip(output[..body.len()].chunks_mut(part)), |(from, to)| {
                let mut planes = scratch()?;
                for (raw, rows) in from.chunks(self.block).zip(to.chunks_mut(self.block)) {
                    split(self.element, raw, &mut planes[..raw.len()], rows);
                }
                Ok(())
            });
            parts.into_iter().collect::<Result<(), FilterError>>()?;
            body.len()
        };
        output[end..end + rest.len()].copy_from_slice(rest);
        Ok(end + rest.len())
    }

    pub fn decode(&self, mut input: &[u8], output: &mut [u8]) -> Result<usize, FilterError> {
        let (output, block) = if self.codec.is_some() {
            let (output, stated) = blocks::header(&mut input, output)?;
            (output, block_bytes(self.element, stated / self.element).ok_or(CORRUPT)?)
        } else {
            (output.get_mut(..input.len()).ok_or(TOO_LONG)?, self.block)
        };
        let len = output.len();
        if !len.is_multiple_of(self.element) {
            return Err(RAGGED);
        }
        let (body, rest) = output.split_at_mut(self.shuffled(len));
        let mut planes = zeros::<u8>(block.min(body.len())).or(Err(NO_MEMORY))?;
        for raw in body.chunks_mut(block) {
            // The rows are put where the elements will be.
            let found = match self.codec {
                Some(BlockCodec::Lz4) => lz4::decompress(blocks::next(&mut input)?, raw)?,
                Some(BlockCodec::Zstd { .. }) => zstandard::decode(blocks::next(&mut input)?, raw)?,
                None => {
                    raw.copy_from_slice(input.split_off(..raw.len()).ok_or(TRUNCATED)?);
                    raw.len()
                }
            };
            if found != raw.len() {
                return Err(CORRUPT);
            }
            join(self.element, raw, &mut planes[..found]);
        }
        rest.copy_from_slice(input.get(..rest.len()).ok_or(TRUNCATED)?);
        Ok(len)
    }
}

/// Splits a block into its rows of bits. Once each eight bytes of a byte plane are transposed as a matrix of bits, the
/// plane's rows are its own byte planes.
fn split(element: usize, raw: &[u8], planes: &mut [u8], rows: &mut [u8]) {
    shuffle::split_whole(element, raw, planes);
    transpose(planes);
    let len = raw.len() / element;
    for (plane, rows) in planes.chunks(len).zip(rows.chunks_mut(len)) {
        shuffle::split_whole(8, plane, rows);
    }
}

fn join(element: usize, block: &mut [u8], planes: &mut [u8]) {
    let len = block.len() / element;
    for (rows, plane) in block.chunks(len).zip(planes.chunks_mut(len)) {
        shuffle::join_whole(8, rows, plane);
    }
    transpose(planes);
    shuffle::join_whole(element, planes, block);
}

#[allow(unsafe_code)]
fn transpose(bytes: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn wide(bytes: &mut [u8]) {
            swap_corners(bytes);
        }
        // SAFETY: the CPU has just said that it can.
        return unsafe { wide(bytes) };
    }
    swap_corners(bytes);
}

/// Swaps the off-diagonal quarters of every square of two, four and eight bits a side. The compiler vectorises the
/// loop.
#[inline(always)]
fn swap_corners(bytes: &mut [u8]) {
    for matrix in bytes.as_chunks_mut().0 {
        let mut bits = u64::from_le_bytes(*matrix);
        for (distance, corners) in [(7, 0x00aa_00aa_00aa_00aa), (14, 0x0000_cccc_0000_cccc), (28, 0xf0f0_f0f0)] {
            let differing = (bits ^ (bits >> distance)) & corners;
            bits ^= differing | (differing << distance);
        }
        *matrix = bits.to_le_bytes();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(300))]

        #[test]
        fn every_bit_lands_in_its_row(
            element in prop_oneof![(0..5usize).prop_map(|log| 1 << log), 1..20usize],
            mut raw in prop::collection::vec(any::<u8>(), 160..4000),
        ) {
            raw.truncate(raw.len() / (8 * element) * 8 * element);
            let (bits, mut expected) = (8 * element, vec![0u8; raw.len()]);
            for from in 0..8 * raw.len() {
                let to = from % bits * (raw.len() / element) + from / bits;
                expected[to / 8] |= (raw[from / 8] >> (from % 8) & 1) << (to % 8);
            }
            let [mut planes, mut rows, mut wide, mut narrow] = [(); 4].map(|()| raw.clone());
            split(element, &raw, &mut planes, &mut rows);
            prop_assert_eq!(&rows, &expected);
            join(element, &mut rows, &mut planes);
            prop_assert_eq!(rows, raw);
            transpose(&mut wide);
            swap_corners(&mut narrow);
            prop_assert_eq!(wide, narrow);
        }
    }
}
