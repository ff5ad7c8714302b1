//! The framing that the LZ4 and bitshuffle filters share. A chunk is big-endian throughout, and has the raw size (u64)
//! and the block size (u32), then for each block its stored length (u32) and its bytes.

use super::{FilterError, PART, TOO_LONG, TRUNCATED, in_parts};
use crate::pool::Team;

const HEADER: usize = 12;
const LENGTH: usize = 4;

/// How an input is cut into blocks, and the blocks are grouped into parts that are encoded side by side.
pub struct Cut {
    len: usize,
    block: usize,
    part: usize,
    /// The most that a part can become, with `growth` to spare for the block being encoded.
    room: usize,
}

impl Cut {
    /// Cuts `len` bytes into blocks. A block may be stored at up to `kept` bytes over its length, and needs `growth`
    /// while it is encoded.
    pub fn new(len: usize, block: usize, kept: usize, growth: usize) -> Cut {
        let part = if len >= 2 * PART { (PART / block).max(1) * block } else { len }.min(len).max(1);
        Cut { len, block, part, room: part + (LENGTH + kept) * part.div_ceil(block) + growth }
    }

    pub fn bound(&self) -> usize {
        HEADER + self.len + self.len.div_ceil(self.part) * (self.room - self.part)
    }

    /// Writes the header and the blocks, and returns their length. `stated` is the raw size for the header. `codec`
    /// makes the encoder for one part's blocks.
    pub fn encode<C: FnMut(&[u8], &mut [u8]) -> Result<usize, FilterError>>(
        &self,
        team: Team,
        stated: usize,
        (input, output): (&[u8], &mut [u8]),
        codec: impl Fn() -> C + Sync,
    ) -> Result<usize, FilterError> {
        output[..8].copy_from_slice(&(stated as u64).to_be_bytes());
        output[8..HEADER].copy_from_slice(&(self.block as u32).to_be_bytes());
        let parts = input.chunks(self.part).zip(output[HEADER..self.bound()].chunks_mut(self.room));
        let lengths = in_parts(team, parts, |(part, place)| {
            let mut codec = codec();
            let mut end = 0;
            for raw in part.chunks(self.block) {
                let (length, body) = place[end..].split_at_mut(LENGTH);
                let stored = codec(raw, body)?;
                length.copy_from_slice(&(stored as u32).to_be_bytes());
                end += LENGTH + stored;
            }
            Ok::<_, FilterError>(end)
        });
        let mut end = HEADER;
        for (number, len) in lengths.into_iter().enumerate() {
            let (start, len) = (HEADER + number * self.room, len?);
            if start != end {
                output.copy_within(start..start + len, end);
            }
            end += len;
        }
        Ok(end)
    }
}

/// Takes the header off `input`. Returns the part of `output` that the data will fill, and the block size.
pub fn header<'a>(input: &mut &[u8], output: &'a mut [u8]) -> Result<(&'a mut [u8], usize), FilterError> {
    let len = u64::from_be_bytes(field(input)?);
    let block = u32::from_be_bytes(field(input)?);
    Ok((usize::try_from(len).ok().and_then(|len| output.get_mut(..len)).ok_or(TOO_LONG)?, block as usize))
}

/// Takes one block off `input`.
pub fn next<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], FilterError> {
    let stored = u32::from_be_bytes(field(input)?) as usize;
    input.split_off(..stored).ok_or(TRUNCATED)
}

fn field<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], FilterError> {
    let (field, rest) = input.split_first_chunk().ok_or(TRUNCATED)?;
    *input = rest;
    Ok(*field)
}
