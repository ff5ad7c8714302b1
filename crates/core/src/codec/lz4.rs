//! Filter 32004: LZ4 [blocks]. A block whose stored length is its raw length is not compressed.

#![allow(unsafe_code)]

use std::ffi::c_int;

use super::blocks::{self, Cut};
use super::{CORRUPT, FilterError, NO_ROOM, PART};
use crate::pool::Team;

pub const DEFAULT_BLOCK: usize = 1 << 30;

/// Cuts a chunk into blocks. Readers take the block size from the stream, so a large chunk can have smaller blocks than
/// were asked.
fn cut(len: usize, asked: usize) -> Cut {
    let block = asked.min(if len >= 2 * PART { PART } else { len }).max(1);
    Cut::new(len, block, 0, growth(block))
}

/// The most that LZ4 can add to `len` bytes. With that much to spare LZ4 takes its fast path.
pub fn growth(len: usize) -> usize {
    len / 255 + 16
}

pub fn bound(len: usize, block: usize) -> usize {
    cut(len, block).bound()
}

pub fn encode(team: Team, block: usize, input: &[u8], output: &mut [u8]) -> Result<usize, FilterError> {
    cut(input.len(), block).encode(team, input.len(), (input, output), || {
        |raw, body| match compress(raw, body) {
            Ok(stored) if stored < raw.len() => Ok(stored),
            _ => {
                body[..raw.len()].copy_from_slice(raw);
                Ok(raw.len())
            }
        }
    })
}

pub fn decode(mut input: &[u8], output: &mut [u8]) -> Result<usize, FilterError> {
    let (output, block @ 1..) = blocks::header(&mut input, output)? else { return Err(CORRUPT) };
    for raw in output.chunks_mut(block) {
        match blocks::next(&mut input)? {
            body if body.len() == raw.len() => raw.copy_from_slice(body),
            body if decompress(body, raw)? == raw.len() => {}
            _ => return Err(CORRUPT),
        }
    }
    Ok(output.len())
}

/// Compresses one bare block.
pub fn compress(raw: &[u8], body: &mut [u8]) -> Result<usize, FilterError> {
    // SAFETY: LZ4 stays within the lengths that it is given.
    match unsafe { lz4_sys::LZ4_compress_default(raw.as_ptr().cast(), body.as_mut_ptr().cast(), int(raw), int(body)) } {
        stored @ 1.. => Ok(stored as usize),
        _ => Err(NO_ROOM),
    }
}

pub fn decompress(body: &[u8], raw: &mut [u8]) -> Result<usize, FilterError> {
    // SAFETY: the safe decoder stays within the lengths that it is given.
    unsafe { lz4_sys::LZ4_decompress_safe(body.as_ptr().cast(), raw.as_mut_ptr().cast(), int(body), int(raw)) }
        .try_into()
        .map_err(|_| CORRUPT)
}

fn int(bytes: &[u8]) -> c_int {
    bytes.len().try_into().unwrap_or(c_int::MAX)
}
