//! A stored chunk: its header, its checksum and the Zstandard stage.

use zstd::zstd_safe::{self, CCtx, DCtx};

use crate::body::{self, BodyForm};
use crate::kernels::ScalarKernels;
use crate::predict::ALL_AXES;
use crate::{DAMAGED, FzError, Input, Marks, NO_MEMORY, Parameters, TOO_NEW, VERSION, with_room};

/// The header's length in bytes. A header is the checksum, the version and the flags.
pub const HEADER: usize = 6;
const CHECKSUM: usize = 4;
/// The header's flags, in the bits above the axes.
const PLAIN: u8 = 8;
const ZSTD: u8 = 16;

/// An encoder and decoder of chunks, which keeps Zstandard's contexts from one chunk to the next.
#[derive(Default)]
pub struct Coder {
    compressor: Option<CCtx<'static>>,
    decompressor: Option<DCtx<'static>>,
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only x86-64 has vector kernels"))]
    only_scalar: bool,
}

const NOT_WHOLE: FzError = "the data is not one whole chunk";

/// Calls a function of [`body`] for the element's type, with the best kernels that there are.
macro_rules! dispatch {
    ($coder:expr, $function:ident($parameters:expr, $($argument:expr),*)) => {
        if $parameters.element.is_double {
            dispatch!($coder, $function::<u64>($parameters, $($argument),*))
        } else {
            dispatch!($coder, $function::<u32>($parameters, $($argument),*))
        }
    };
    ($coder:expr, $function:ident::<$word:ty>($($argument:expr),*)) => {
        'done: {
            #[cfg(target_arch = "x86_64")]
            if let Some(avx2) = crate::avx2::Avx2::detect() && !$coder.only_scalar {
                break 'done avx2.run(#[inline(always)] || body::$function::<$word>(avx2, $($argument),*));
            }
            break 'done body::$function::<$word>(ScalarKernels, $($argument),*);
        }
    };
}

/// Returns a chunk's checksum, which covers the parameters too, so that a chunk copied to a dataset with another bound
/// is an error.
fn checksum(parameters: &Parameters, bytes: &[u8]) -> [u8; CHECKSUM] {
    let mut crc = libdeflater::Crc::new();
    crc.update(parameters.fingerprint().as_flattened());
    crc.update(bytes);
    crc.sum().to_le_bytes()
}

/// Fills in the checksum of a chunk, which must be long enough to hold a checksum.
pub(crate) fn seal(parameters: &Parameters, chunk: &mut [u8]) {
    let (place, rest) = chunk.split_at_mut(CHECKSUM);
    place.copy_from_slice(&checksum(parameters, rest));
}

impl Coder {
    /// Makes a coder that uses no vector kernels, and gives the same bytes.
    pub fn scalar() -> Coder {
        Coder { only_scalar: true, ..Coder::default() }
    }

    /// Encodes a chunk into `output`, which must have [`Parameters::most_bytes`]. Returns the stored length.
    pub fn encode(&mut self, parameters: &Parameters, raw: &[u8], output: &mut [u8]) -> Result<usize, FzError> {
        self.encode_with(parameters, &raw.into(), output, |_, _| None)
    }

    /// Readies a chunk to be encoded so that `marks` are kept.
    pub fn protect<'a>(&self, parameters: &Parameters, marks: &Marks, raw: &'a [u8]) -> Result<Input<'a>, FzError> {
        if raw.len() != parameters.raw_bytes() {
            return Err(NOT_WHOLE);
        }
        dispatch!(self, protect(parameters, marks, raw))
    }

    /// Encodes like [`Coder::encode`], but first gives `device` the axes and room for the body. `device` returns the
    /// body's length, or none to decline.
    pub fn encode_with(
        &mut self,
        parameters: &Parameters,
        input: &Input,
        output: &mut [u8],
        device: impl FnOnce(u8, &mut [u8]) -> Option<usize>,
    ) -> Result<usize, FzError> {
        let raw = &input.raw[..];
        if raw.len() != parameters.raw_bytes() {
            return Err(NOT_WHOLE);
        }
        let (header, body) = output[..parameters.most_bytes()].split_at_mut(HEADER);
        let axes = dispatch!(self, choose(parameters, raw));
        let (form, mut len) = match device(axes, body) {
            Some(len) => (BodyForm::Blocks(axes), len),
            None => dispatch!(self, encode(parameters, (axes, input), &mut *body))?,
        };
        let mut flags = if let BodyForm::Blocks(axes) = form { axes } else { PLAIN };
        if parameters.options.zstd > 0 {
            let mut frame = with_room(zstd_safe::compress_bound(len))?;
            self.compressor = self.compressor.take().or_else(CCtx::try_create);
            let compressor = self.compressor.as_mut().ok_or(NO_MEMORY)?;
            compressor.compress(&mut frame, &body[..len], parameters.options.zstd as i32).map_err(|_| NO_MEMORY)?;
            if frame.len() < len {
                body[..frame.len()].copy_from_slice(&frame);
                (len, flags) = (frame.len(), flags | ZSTD);
            }
        }
        header[CHECKSUM..].copy_from_slice(&[VERSION, flags]);
        seal(parameters, &mut output[..HEADER + len]);
        Ok(HEADER + len)
    }

    /// Fills the first [`Parameters::raw_bytes`] of `output`, and returns that length.
    pub fn decode(&mut self, parameters: &Parameters, stored: &[u8], output: &mut [u8]) -> Result<usize, FzError> {
        self.decode_with(parameters, stored, output, |_, _, _| false)
    }

    /// Decodes like [`Coder::decode`], but first gives `device` the axes, a body of blocks and the output. `device`
    /// returns whether it filled the output.
    pub fn decode_with(
        &mut self,
        parameters: &Parameters,
        stored: &[u8],
        output: &mut [u8],
        device: impl FnOnce(u8, &[u8], &mut [u8]) -> bool,
    ) -> Result<usize, FzError> {
        let raw = output.get_mut(..parameters.raw_bytes()).ok_or("the data is longer than a chunk")?;
        let (&[ref sum @ .., version, flags], mut body) = stored.split_first_chunk::<HEADER>().ok_or(DAMAGED)?;
        if version != VERSION {
            return Err(TOO_NEW);
        }
        if *sum != checksum(parameters, &stored[CHECKSUM..]) {
            return Err("the checksum is wrong: the data is damaged, or from a dataset with other parameters");
        }
        let form = match flags & !ZSTD {
            PLAIN => BodyForm::Plain,
            axes @ ..=ALL_AXES => BodyForm::Blocks(axes),
            _ => return Err(DAMAGED),
        };
        let mut unpacked: Vec<u8>;
        if flags & ZSTD != 0 {
            let len = zstd_safe::get_frame_content_size(body).ok().flatten().filter(|len| *len <= raw.len() as u64);
            unpacked = with_room(len.ok_or(DAMAGED)? as usize)?;
            self.decompressor = self.decompressor.take().or_else(DCtx::try_create);
            self.decompressor.as_mut().ok_or(NO_MEMORY)?.decompress(&mut unpacked, body).map_err(|_| DAMAGED)?;
            body = &unpacked;
        }
        if let BodyForm::Blocks(axes) = form
            && device(axes, body, raw)
        {
            return Ok(raw.len());
        }
        dispatch!(self, decode(parameters, (form, body), &mut *raw))?;
        Ok(raw.len())
    }
}
