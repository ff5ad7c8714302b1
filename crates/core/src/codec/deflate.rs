//! Filter 1: a zlib stream.

use std::cell::Cell;

pub use h5jet_deflate::bound;
use h5jet_deflate::{Encoder, Settings, places};
use libdeflater::{DecompressionError, Decompressor};

use super::{CORRUPT, FilterError, NO_ROOM, TOO_LONG, in_parts};
use crate::pool::Team;
use h5jet_guest::with_scratch;

thread_local! {
    static ENCODER: Cell<Option<Encoder>> = const { Cell::new(None) };
    static DECOMPRESSOR: Cell<Option<Decompressor>> = const { Cell::new(None) };
}

pub fn encode(team: Team, settings: Settings, input: &[u8], output: &mut [u8]) -> Result<usize, FilterError> {
    let output = output.get_mut(..bound(input.len())).ok_or(NO_ROOM)?;
    let parts = in_parts(team, places(input.len(), output).enumerate(), |(segment, place)| {
        with_scratch(&ENCODER, |state| state.get_or_insert_default().segment(input, settings, segment, place))
    });
    Ok(with_scratch(&ENCODER, |state| state.get_or_insert_default().join(input, settings.level, &parts, output)))
}

pub fn decode(input: &[u8], output: &mut [u8]) -> Result<usize, FilterError> {
    with_scratch(&DECOMPRESSOR, |state| state.get_or_insert_with(Decompressor::new).zlib_decompress(input, output))
        .map_err(|error| if error == DecompressionError::InsufficientSpace { TOO_LONG } else { CORRUPT })
}
