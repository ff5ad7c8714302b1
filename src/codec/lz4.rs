//! Filter 32004. Big-endian throughout: the raw size (u64) and the block size (u32), then for each block its stored
//! length (u32) and an LZ4 block. A block whose stored length is its raw length is not compressed.

#![allow(unsafe_code)]

use std::ffi::c_int;

use super::{CORRUPT, Flaw, NO_ROOM, PART, TOO_LONG, TRUNCATED, in_parts};
use crate::pool::Team;

pub const DEFAULT_BLOCK: usize = 1 << 30;
const HEADER: usize = 12;

/// The block size that we use. Readers take it from the stream, so a large chunk can have smaller blocks than were asked.
fn block_size(len: usize, asked: usize) -> usize {
    asked.min(if len >= 2 * PART { PART } else { len }).max(1)
}

/// The whole blocks that make a part, in bytes; and the room for them. The last terms let each block be compressed in
/// place with LZ4's own worst case to spare, which is its fast path.
fn part_size(len: usize, block: usize) -> (usize, usize) {
    let part = if len >= 2 * PART { PART / block * block } else { len.max(1) };
    (part, part + 4 * part.div_ceil(block) + block / 255 + 16)
}

pub fn bound(len: usize, block: usize) -> usize {
    let (part, room) = part_size(len, block_size(len, block));
    HEADER + len + len.div_ceil(part) * (room - part)
}

pub fn encode(team: Team, block: usize, input: &[u8], output: &mut [u8]) -> Result<usize, Flaw> {
    let output = output.get_mut(..bound(input.len(), block)).ok_or(NO_ROOM)?;
    let block = block_size(input.len(), block);
    let (part, room) = part_size(input.len(), block);
    output[..8].copy_from_slice(&(input.len() as u64).to_be_bytes());
    output[8..HEADER].copy_from_slice(&(block as u32).to_be_bytes());
    let parts = input.chunks(part).zip(output[HEADER..].chunks_mut(room));
    let mut end = HEADER;
    for (number, len) in in_parts(team, parts, |(raw, place)| encode_blocks(block, raw, place)).into_iter().enumerate()
    {
        if number > 0 {
            output.copy_within(HEADER + number * room..HEADER + number * room + len, end);
        }
        end += len;
    }
    Ok(end)
}

fn encode_blocks(block: usize, input: &[u8], output: &mut [u8]) -> usize {
    let mut end = 0;
    for raw in input.chunks(block) {
        let (length, body) = output[end..].split_at_mut(4);
        // SAFETY: LZ4 stays within the lengths that it is given.
        let packed = unsafe {
            lz4_sys::LZ4_compress_default(raw.as_ptr().cast(), body.as_mut_ptr().cast(), int(raw), int(body))
        };
        let mut stored = packed.max(0) as usize;
        if stored == 0 || stored >= raw.len() {
            stored = raw.len();
            body[..stored].copy_from_slice(raw);
        }
        length.copy_from_slice(&(stored as u32).to_be_bytes());
        end += 4 + stored;
    }
    end
}

pub fn decode(mut input: &[u8], output: &mut [u8]) -> Result<usize, Flaw> {
    let len = u64::from_be_bytes(next(&mut input)?);
    let block = u32::from_be_bytes(next(&mut input)?) as usize;
    let output = usize::try_from(len).ok().and_then(|len| output.get_mut(..len)).ok_or(TOO_LONG)?;
    if block == 0 {
        return Err(CORRUPT);
    }
    for raw in output.chunks_mut(block) {
        let stored = u32::from_be_bytes(next(&mut input)?) as usize;
        let body = input.split_off(..stored).ok_or(TRUNCATED)?;
        if stored == raw.len() {
            raw.copy_from_slice(body);
            continue;
        }
        // SAFETY: the safe decoder stays within the lengths that it is given.
        let found =
            unsafe { lz4_sys::LZ4_decompress_safe(body.as_ptr().cast(), raw.as_mut_ptr().cast(), int(body), int(raw)) };
        if usize::try_from(found) != Ok(raw.len()) {
            return Err(CORRUPT);
        }
    }
    Ok(output.len())
}

fn next<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], Flaw> {
    let (field, rest) = input.split_first_chunk().ok_or(TRUNCATED)?;
    *input = rest;
    Ok(*field)
}

fn int(bytes: &[u8]) -> c_int {
    bytes.len().try_into().unwrap_or(c_int::MAX)
}
