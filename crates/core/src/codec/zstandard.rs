//! Filter 32015: exactly one Zstandard frame, which states its content size. Given several frames, the reference
//! filter returns garbage and no error.

use std::cell::Cell;

use zstd::zstd_safe::{CCtx, DCtx, get_error_name};

use super::{FilterError, NO_MEMORY};
use h5jet_guest::with_scratch;

thread_local! {
    static COMPRESSOR: Cell<Option<CCtx<'static>>> = const { Cell::new(None) };
    static DECOMPRESSOR: Cell<Option<DCtx<'static>>> = const { Cell::new(None) };
}

pub fn encode(level: i32, input: &[u8], output: &mut [u8]) -> Result<usize, FilterError> {
    with_scratch(&COMPRESSOR, |state| {
        *state = state.take().or_else(CCtx::try_create);
        state.as_mut().ok_or(NO_MEMORY)?.compress(output, input, level).map_err(get_error_name)
    })
}

pub fn decode(input: &[u8], output: &mut [u8]) -> Result<usize, FilterError> {
    with_scratch(&DECOMPRESSOR, |state| {
        *state = state.take().or_else(DCtx::try_create);
        state.as_mut().ok_or(NO_MEMORY)?.decompress(output, input).map_err(get_error_name)
    })
}
