//! Filter 32000: a bare LZF stream. The filter declines what would grow.

#![allow(unsafe_code)]

use super::{CORRUPT, FilterError, INCOMPRESSIBLE};

pub fn encode(input: &[u8], output: &mut [u8]) -> Result<usize, FilterError> {
    // The encoder looks at the first two bytes before it looks at the length.
    if input.len() < 2 {
        return Err(INCOMPRESSIBLE);
    }
    let output = output.get_mut(..input.len()).ok_or(INCOMPRESSIBLE)?;
    // SAFETY: the input has two bytes or more, so the encoder stays within the lengths that it is given.
    match unsafe { lzf_sys::lzf_compress(input.as_ptr().cast(), int(input), output.as_mut_ptr().cast(), int(output)) } {
        0 => Err(INCOMPRESSIBLE),
        len => Ok(len as usize),
    }
}

pub fn decode(input: &[u8], output: &mut [u8]) -> Result<usize, FilterError> {
    if input.is_empty() {
        return Err(CORRUPT);
    }
    // SAFETY: the decoder is built to check its input, of which it needs one byte.
    match unsafe { lzf_sys::lzf_decompress(input.as_ptr().cast(), int(input), output.as_mut_ptr().cast(), int(output)) }
    {
        0 => Err(CORRUPT),
        len => Ok(len as usize),
    }
}

fn int(bytes: &[u8]) -> u32 {
    bytes.len().try_into().unwrap_or(u32::MAX)
}
