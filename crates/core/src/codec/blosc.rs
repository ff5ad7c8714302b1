//! Filter 32001: a Blosc 1 buffer. The filter declines what would grow.
//!
//! The reference filter picks its codec in a global. The context functions keep nothing between calls.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};

use blosc_src::{blosc_compress_ctx, blosc_decompress_ctx};

use super::{CORRUPT, FilterError, INCOMPRESSIBLE, TOO_LONG, TRUNCATED};

/// The length of a buffer's header: two versions, flags and the element size; then the raw, block and stored sizes,
/// each a little-endian u32.
const HEADER: usize = 16;
/// The spare bytes that an output needs. Blosc's LZ4 can write a few bytes past the room that it is given, on data that
/// barely shrinks.
pub const OVERRUN: usize = 32;
/// The codecs' names, by their numbers in the parameters. Snappy would need the C++ library, which a program may not
/// have.
const CODECS: [Option<&CStr>; 6] = [Some(c"blosclz"), Some(c"lz4"), Some(c"lz4hc"), None, Some(c"zlib"), Some(c"zstd")];

#[derive(Clone, Debug)]
pub struct Blosc {
    element: usize,
    level: c_int,
    shuffle: c_int,
    codec: &'static CStr,
}

impl Blosc {
    /// Parses the filter's parameters: two versions, the element and chunk sizes, and optionally the level, shuffle and
    /// codec.
    pub fn new(parameters: &[u32]) -> Option<Blosc> {
        let [_, _, element @ 1..=255, _, options @ ..] = parameters else { return None };
        let option = |at: usize, default, most| Some(*options.get(at).unwrap_or(&default)).filter(|n| *n <= most);
        let (level, shuffle) = (option(0, 5, 9)? as c_int, option(1, 1, 2)? as c_int);
        Some(Blosc { element: *element as usize, level, shuffle, codec: CODECS[option(2, 0, 5)? as usize]? })
    }

    pub fn encode(&self, input: &[u8], output: &mut [u8]) -> Result<usize, FilterError> {
        let (len, codec) = (input.len(), self.codec.as_ptr());
        let (from, to) = (input.as_ptr().cast(), output[..len + OVERRUN].as_mut_ptr().cast());
        // SAFETY: both buffers have that length. Blosc picks the block size, and starts no thread.
        match unsafe { blosc_compress_ctx(self.level, self.shuffle, self.element, len, from, to, len, codec, 0, 1) } {
            stored @ 1.. => Ok(stored as usize),
            _ => Err(INCOMPRESSIBLE),
        }
    }
}

/// Whether a buffer was compressed by Snappy. A buffer names its own codec, which need not be the dataset's.
pub fn is_snappy(input: &[u8]) -> bool {
    input.get(2).is_some_and(|flags| flags >> 5 == 2)
}

pub fn decode(input: &[u8], output: &mut [u8]) -> Result<usize, FilterError> {
    let fields = input.first_chunk::<HEADER>().ok_or(TRUNCATED)?.as_chunks::<4>().0;
    let [len, stored] = [1, 3].map(|field| u32::from_le_bytes(fields[field]) as usize);
    if !(HEADER..=input.len().min(i32::MAX as usize)).contains(&stored) {
        return Err(CORRUPT);
    }
    if len > output.len().min(i32::MAX as usize) {
        return Err(TOO_LONG);
    }
    // SAFETY: Blosc keeps within `len`, and within the stored size that the header states.
    let found = unsafe { blosc_decompress_ctx(input.as_ptr().cast(), output.as_mut_ptr().cast(), len, 1) };
    if usize::try_from(found) == Ok(len) { Ok(len) } else { Err(CORRUPT) }
}
