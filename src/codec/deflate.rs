//! Filter 1: a zlib stream.

use std::cell::Cell;

use libdeflater::{CompressionLvl, Compressor, DecompressionError, Decompressor};

use super::{CORRUPT, Flaw, NO_ROOM, TOO_LONG, with_state};

thread_local! {
    static COMPRESSOR: Cell<Option<(u8, Compressor)>> = const { Cell::new(None) };
    static DECOMPRESSOR: Cell<Option<Decompressor>> = const { Cell::new(None) };
}

/// libdeflate at worst stores blocks of 5,000 bytes, with five bytes of header each.
pub fn bound(len: usize) -> usize {
    len + len / 1000 + 32
}

pub fn encode(level: u8, input: &[u8], output: &mut [u8]) -> Result<usize, Flaw> {
    with_state(&COMPRESSOR, |state| {
        state.take_if(|(made_for, _)| *made_for != level);
        let effort = CompressionLvl::new(level.into()).map_err(|_| "the level is not valid")?;
        let (_, compressor) = state.get_or_insert_with(|| (level, Compressor::new(effort)));
        compressor.zlib_compress(input, output).map_err(|_| NO_ROOM)
    })
}

pub fn decode(input: &[u8], output: &mut [u8]) -> Result<usize, Flaw> {
    with_state(&DECOMPRESSOR, |state| state.get_or_insert_with(Decompressor::new).zlib_decompress(input, output))
        .map_err(|error| if error == DecompressionError::InsufficientSpace { TOO_LONG } else { CORRUPT })
}
