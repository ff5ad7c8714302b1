//! Filter 32013, in H5Z-ZFP's format: bare ZFP blocks, padded to a whole byte. The header is in the parameters.
//!
//! We walk the blocks ourselves, since `zfp-rs` pads a whole field to eight bytes and wants it aligned.

use std::ops::Range;

use bytemuck::{bytes_of, cast_slice_mut, pod_read_unaligned};

use zfp_rs::codec::block::{decode_block, encode_block};
use zfp_rs::{
    ZfpBitStreamRef, ZfpBitStreamRefMut, ZfpConfig, ZfpDimensionality, ZfpHeaderMask, ZfpMode, ZfpScalar, ZfpScalarType,
};

use super::{CORRUPT, FilterError, NO_MEMORY, NO_ROOM, TOO_LONG, TRUNCATED, in_parts};
use crate::memory::zeros;
use crate::pool::Team;

/// The version of ZFP's coding that `zfp-rs` has.
const CODEC: u32 = 5;
/// The bits in the longest header of a block. ZFP miscounts if it is given fewer bits than that, and `zfp-rs` does not.
const BLOCK_HEADER: u32 = 19;
/// The least bytes in a part of a chunk that is shared among threads.
const PART: usize = 64 << 10;
/// Which value fills each of a block's four places along an axis, by how many values the block has there.
const PADDING: [[usize; 4]; 5] = [[0; 4], [0; 4], [0, 1, 1, 0], [0, 1, 2, 0], [0, 1, 2, 3]];

#[derive(Clone, Debug)]
pub struct Zfp {
    config: ZfpConfig,
    scalar: ZfpScalarType,
    rank: ZfpDimensionality,
    /// The lengths of the axes, the fastest first, and 1 past the rank.
    shape: [usize; 4],
    bytes: usize,
    bound: usize,
}

macro_rules! by_type {
    ($zfp:ident.$method:ident($($argument:expr),*)) => {
        match $zfp.scalar {
            ZfpScalarType::I32 => $zfp.$method::<i32>($($argument),*),
            ZfpScalarType::I64 => $zfp.$method::<i64>($($argument),*),
            ZfpScalarType::F32 => $zfp.$method::<f32>($($argument),*),
            ZfpScalarType::F64 => $zfp.$method::<f64>($($argument),*),
        }
    };
}

impl Zfp {
    /// Parses the filter's parameters. The first holds versions, and the others ZFP's header, which must describe
    /// `bytes`. A big-endian writer's header is swapped, and is not taken.
    pub fn new(parameters: &[u32], bytes: usize) -> Option<Zfp> {
        let (versions, words) = parameters.split_first().filter(|(_, words)| words.len() <= 5)?;
        let mut header = [0u64; 3];
        cast_slice_mut(&mut header)[..words.len()].copy_from_slice(words);
        let header = ZfpBitStreamRef::from_words(&header).read_header(ZfpHeaderMask::FULL).ok()?;
        let (field, config) = (header.metadata?, header.config?);
        // Before version 1.1.0 the filter did not state the coding's.
        let known = versions & 0xfff < 0x110 || versions >> 12 & 0xf <= CODEC;
        let zfp = Zfp::of(config, field.scalar_type, field.dims)?;
        (known && zfp.bytes == bytes && header.bits_read <= 32 * words.len()).then_some(zfp)
    }

    /// Makes the filter for a field. `dims` has the fastest axis first, and is zero past the rank.
    pub fn of(config: ZfpConfig, scalar: ZfpScalarType, dims: [usize; 4]) -> Option<Zfp> {
        let rank = ZfpDimensionality::try_from(dims.iter().filter(|len| **len > 0).count() as u32).ok()?;
        let shape = dims.map(|len| len.max(1));
        let bound = config.maximum_size(scalar, dims)?.checked_add(8)?;
        let bytes = shape.iter().try_fold(scalar.size(), |size, len| size.checked_mul(*len))?;
        let sane = config.mode() != ZfpMode::Expert || config.max_bits() >= BLOCK_HEADER.max(config.min_bits());
        sane.then_some(Zfp { config, scalar, rank, shape, bytes, bound })
    }

    pub fn config(&self) -> &ZfpConfig {
        &self.config
    }

    pub fn scalar(&self) -> ZfpScalarType {
        self.scalar
    }

    /// The lengths of the field's axes, the fastest first.
    pub fn shape(&self) -> &[usize] {
        &self.shape[..self.rank.block_size().ilog2() as usize / 2]
    }

    pub fn raw_bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_lossless(&self) -> bool {
        self.config.mode() == ZfpMode::Reversible
    }

    pub fn bound(&self) -> usize {
        self.bound
    }

    /// Whether the field has a value for which H5Z-ZFP's lossy modes overflow, and `zfp-rs` does not: one that is not
    /// finite, or one so small that its block may be scaled up by more than the type can hold.
    pub fn may_round_otherwise(&self, input: &[u8]) -> bool {
        // Each test is on a value's magnitude, as a whole number. Zero wraps round, and so is not small.
        let single = |bytes: &[u8; 4]| {
            let magnitude = u32::from_ne_bytes(*bytes) & u32::MAX >> 1;
            (magnitude.wrapping_sub(1) < 31 << 23) | (magnitude >= 0xff << 23)
        };
        let double = |bytes: &[u8; 8]| {
            let magnitude = u64::from_ne_bytes(*bytes) & u64::MAX >> 1;
            (magnitude.wrapping_sub(1) < 63 << 52) | (magnitude >= 0x7ff << 52)
        };
        match self.scalar {
            _ if self.is_lossless() => false,
            ZfpScalarType::F32 => input.as_chunks().0.iter().fold(false, |any, value| any | single(value)),
            ZfpScalarType::F64 => input.as_chunks().0.iter().fold(false, |any, value| any | double(value)),
            ZfpScalarType::I32 | ZfpScalarType::I64 => false,
        }
    }

    /// Encodes a field, and returns the length. `output` must be aligned to eight bytes. Blocks are coded apart, so
    /// threads can each code some strips, and the bits are the same.
    pub fn encode(&self, team: Team, input: &[u8], output: &mut [u8]) -> Result<usize, FilterError> {
        let strips = self.strip_count();
        let count = (self.bytes / PART).min(strips).min(if team.threads() > 1 { 2 * team.threads() } else { 1 });
        let output = &mut output[..self.bound / 8 * 8];
        if count < 2 {
            return Ok(self.encode_strips(input, 0..strips, output)?.div_ceil(8) as usize);
        }
        let parts = in_parts(team, 0..count, |part| {
            let own = strips * part / count..strips * (part + 1) / count;
            let mut words = zeros::<u64>(own.len() * self.bound.div_ceil(strips) / 8 + 2).or(Err(NO_MEMORY))?;
            let bits = self.encode_strips(input, own, cast_slice_mut(&mut words))?;
            Ok::<_, FilterError>((words, bits))
        });
        let mut end = 0;
        for part in parts {
            let (words, bits) = part?;
            append_bits(output.as_chunks_mut().0, end, &words[..bits.div_ceil(64) as usize], bits)?;
            end += bits;
        }
        Ok(end.div_ceil(8) as usize)
    }

    /// Encodes some strips, pads them with zeros to a whole word, and returns their length in bits.
    fn encode_strips(&self, input: &[u8], strips: Range<usize>, output: &mut [u8]) -> Result<u64, FilterError> {
        let mut stream = ZfpBitStreamRefMut::from_bytes(output).ok_or(NO_ROOM)?;
        by_type!(self.encode_as(input, strips, &mut stream))?;
        let bits = stream.write_pos();
        stream.flush();
        if stream.overflowed() { Err(NO_ROOM) } else { Ok(bits) }
    }

    pub fn decode(&self, input: &[u8], output: &mut [u8]) -> Result<usize, FilterError> {
        let output = output.get_mut(..self.bytes).ok_or(TOO_LONG)?;

        let mut words = zeros::<u64>(input.len().div_ceil(8)).or(Err(NO_MEMORY))?;
        cast_slice_mut(&mut words)[..input.len()].copy_from_slice(input);
        let mut stream = ZfpBitStreamRef::from_words(&words);
        by_type!(self.decode_as(&mut stream, output))?;
        if stream.read_pos() > 8 * input.len() as u64 { Err(TRUNCATED) } else { Ok(self.bytes) }
    }

    fn encode_as<T: ZfpScalar>(
        &self,
        input: &[u8],
        strips: Range<usize>,
        stream: &mut ZfpBitStreamRefMut,
    ) -> Result<(), FilterError> {
        let (mut block, size) = (vec![[T::default(); 4]; self.rank.block_size() / 4], size_of::<T>());
        self.each_strip(strips, |rows| {
            for x in (0..self.shape[0]).step_by(4) {
                let rows = block.iter_mut().zip(rows).map(|(row, start)| (row, size * (start + x)));
                match self.shape[0] - x {
                    4.. => rows.for_each(|(row, at)| *row = pod_read_unaligned(&input[at..at + 4 * size])),
                    len => rows.for_each(|(row, at)| {
                        *row = PADDING[len].map(|x| pod_read_unaligned(&input[at + size * x..][..size]))
                    }),
                }
                encode_block(stream, &self.config, block.as_flattened(), self.rank).map_err(|_| NO_ROOM)?;
            }
            Ok(())
        })
    }

    fn decode_as<T: ZfpScalar>(&self, stream: &mut ZfpBitStreamRef, output: &mut [u8]) -> Result<(), FilterError> {
        let (mut block, size) = (vec![[T::default(); 4]; self.rank.block_size() / 4], size_of::<T>());
        self.each_strip(0..self.strip_count(), |rows| {
            for x in (0..self.shape[0]).step_by(4) {
                decode_block(stream, &self.config, block.as_flattened_mut(), self.rank).map_err(|_| CORRUPT)?;
                // Backwards, so that a row's own values replace those of the padding that was copied from it.
                let rows = block.iter().zip(rows).rev().map(|(row, start)| (bytes_of(row), size * (start + x)));
                match self.shape[0] - x {
                    4.. => rows.for_each(|(row, at)| output[at..at + 4 * size].copy_from_slice(row)),
                    len => rows.for_each(|(row, at)| output[at..at + len * size].copy_from_slice(&row[..len * size])),
                }
            }
            Ok(())
        })
    }

    /// The number of strips. A strip is a line of blocks along the fastest axis.
    fn strip_count(&self) -> usize {
        self.shape[1..].iter().map(|len| len.div_ceil(4)).product()
    }

    /// Gives `visit` the first element of each row of each of these strips.
    fn each_strip(
        &self,
        strips: Range<usize>,
        mut visit: impl FnMut(&[usize]) -> Result<(), FilterError>,
    ) -> Result<(), FilterError> {
        let ([nx, ny, nz, nw], mut rows) = (self.shape, vec![0; self.rank.block_size() / 4]);
        let along = |block: usize, len: usize| PADDING[(len - 4 * block).min(4)].map(|i| 4 * block + i);
        let (across, deep) = (ny.div_ceil(4), nz.div_ceil(4));
        for strip in strips {
            let (y, z, w) =
                (along(strip % across, ny), along(strip / across % deep, nz), along(strip / across / deep, nw));
            for (number, row) in rows.iter_mut().enumerate() {
                *row = ((w[number / 16] * nz + z[number / 4 % 4]) * ny + y[number % 4]) * nx;
            }
            visit(&rows)?;
        }
        Ok(())
    }
}

/// Puts `bits` from `words` after the first `end` bits of `stream`. Both have zeros after their last bit.
fn append_bits(stream: &mut [[u8; 8]], end: u64, words: &[u64], bits: u64) -> Result<(), FilterError> {
    let shift = (end % 64) as u32;
    let places = stream.get_mut((end / 64) as usize..(end + bits).div_ceil(64) as usize).ok_or(NO_ROOM)?;
    let mut carry = if shift == 0 { 0 } else { u64::from_le_bytes(places[0]) };
    for (place, word) in places.iter_mut().zip(words.iter().chain(&[0])) {
        *place = (carry | word << shift).to_le_bytes();
        carry = word.unbounded_shr(64 - shift);
    }
    Ok(())
}
