//! FZ and ZFP on any OpenCL device, with the same bytes as the CPU. Nothing here loads a library until it is called.

#![deny(unsafe_code)]
#![warn(clippy::undocumented_unsafe_blocks)]

mod device;
mod fz;
mod programs;
mod stream;
mod zfp;

pub use device::{Description, Device, devices};
pub use fz::Fz;
pub use programs::Flavour;
pub use stream::{Probe, Stream, Times};
pub use zfp::Zfp;

/// The most bytes that a chunk may take, raw or stored. The kernels count in 32 bits, of bytes or of bits.
pub const MAX_CHUNK_BYTES: usize = 64 << 20;
/// The most bytes that a batch of several chunks may have.
pub const BATCH_BYTES: usize = 32 << 20;

/// Why the device cannot be used.
#[derive(Clone, Debug)]
pub struct Error(pub String);

impl From<opencl3::error_codes::ClError> for Error {
    fn from(error: opencl3::error_codes::ClError) -> Error {
        Error(format!("OpenCL gave {error}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeviceCodec {
    Fz(Fz),
    Zfp(Zfp),
}

/// What is to be done to each chunk of a batch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DeviceJob {
    pub codec: DeviceCodec,
    pub encodes: bool,
}

/// One chunk of a batch.
pub struct Item<'a> {
    pub input: &'a [u8],
    pub output: &'a mut [u8],
    /// The axes that FZ predicts along.
    pub axes: u8,
    /// A bit for each value that FZ is to store as it is, in whole blocks; or empty for none.
    pub exact: &'a [u8],
}

/// For each item, the length of its output; none if the item is left to the CPU.
pub type Lengths = Vec<Option<usize>>;

impl DeviceJob {
    pub fn flavour(&self) -> Flavour {
        match self.codec {
            DeviceCodec::Fz(fz) => Flavour { is_double: fz.is_double, zfp_rank: None },
            DeviceCodec::Zfp(zfp) => Flavour { is_double: zfp.is_double, zfp_rank: Some(zfp.rank) },
        }
    }

    /// The size in bytes of the larger of a chunk's two forms on the device.
    pub fn chunk_bytes(&self) -> usize {
        match self.codec {
            DeviceCodec::Fz(fz) => fz.pitch(),
            DeviceCodec::Zfp(zfp) => zfp.raw_bytes().max(zfp.room()),
        }
    }

    /// Whether the kernels can do this job on chunks of this size.
    pub fn is_possible(&self) -> bool {
        let suits = !matches!(self.codec, DeviceCodec::Zfp(zfp) if !zfp.suits(self.encodes));
        suits && self.chunk_bytes() <= MAX_CHUNK_BYTES
    }
}

fn word_bytes(is_double: bool) -> usize {
    if is_double { 8 } else { 4 }
}
