//! One filter, with its parameters.

use h5jet_deflate::Settings;

use super::bitshuffle::{Bitshuffle, BlockCodec};
use super::blosc::Blosc;

use super::foreign::Foreign;
use super::zfp::Zfp;
use super::{Error, blosc, deflate, fletcher32, fz, id, lz4, lzf, shuffle, zstandard};
use crate::memory::Buffer;
use crate::pool::Team;

#[derive(Clone, Debug)]
pub enum Filter {
    Deflate {
        level: u8,
        /// The element size of a shuffle just before this filter, or 1.
        planes: usize,
    },
    /// Deflate that is encoded by HDF5's own function, and decoded by ours.
    HostDeflate(Foreign),
    Shuffle {
        element: usize,
    },
    Fletcher32,
    Lz4 {
        block: usize,
    },
    Zstd {
        level: i32,
    },
    Lzf,
    Bitshuffle(Bitshuffle),
    Blosc(Blosc),
    Zfp(Zfp),
    Fz(fz::Filter),
    Foreign(Foreign),
    #[cfg(test)]
    Panics,
}

impl Filter {
    /// Our version of a dataset's filter, if we know both the filter and its parameters. `input` is the length of the
    /// filter's input, if that is the same for every chunk.
    pub fn new(id: u32, parameters: &[u32], input: Option<usize>) -> Option<Filter> {
        Some(match (id, parameters) {
            (id::DEFLATE, &[level @ 0..=9]) => Filter::Deflate { level: level as u8, planes: 1 },
            (id::SHUFFLE, &[element @ 1..=u32::MAX]) => Filter::Shuffle { element: element as usize },
            (id::FLETCHER32, _) => Filter::Fletcher32,
            // The reference filters ignore further parameters, and areaDetector gives LZ4 two.
            (id::LZ4, [] | [0, ..]) => Filter::Lz4 { block: lz4::DEFAULT_BLOCK },
            (id::LZ4, &[block, ..]) => Filter::Lz4 { block: block as usize },
            (id::ZSTD, []) => Filter::Zstd { level: zstd::DEFAULT_COMPRESSION_LEVEL },
            (id::ZSTD, &[level, ..]) => Filter::Zstd { level: level as i32 },
            (id::LZF, _) => Filter::Lzf,
            (id::BITSHUFFLE, _) => Filter::Bitshuffle(Bitshuffle::new(parameters)?),
            (id::BLOSC, _) => Filter::Blosc(Blosc::new(parameters)?),
            (id::ZFP, _) => Filter::Zfp(Zfp::new(parameters, input?)?),
            (id::FZ, _) => {
                Filter::Fz(fz::Filter::parse(parameters).ok().filter(|fz| input == Some(fz.parameters.raw_bytes()))?)
            }
            _ => return None,
        })
    }

    pub(super) fn name(&self) -> String {
        id::name(match self {
            Filter::Deflate { .. } | Filter::HostDeflate(_) => id::DEFLATE,
            Filter::Shuffle { .. } => id::SHUFFLE,
            Filter::Fletcher32 => id::FLETCHER32,
            Filter::Lz4 { .. } => id::LZ4,
            Filter::Zstd { .. } => id::ZSTD,
            Filter::Lzf => id::LZF,
            Filter::Bitshuffle(_) => id::BITSHUFFLE,
            Filter::Blosc(_) => id::BLOSC,
            Filter::Zfp(_) => id::ZFP,
            Filter::Fz(_) => id::FZ,
            Filter::Foreign(foreign) => foreign.id,
            #[cfg(test)]
            Filter::Panics => 0,
        })
    }

    /// Whether the filter only moves its input's bits about.
    pub fn permutes(&self) -> bool {
        matches!(self, Filter::Shuffle { .. } | Filter::Bitshuffle(Bitshuffle { codec: None, .. }))
    }

    /// Whether the filter compresses. A filter that does not is cheap, and gives the same bytes as the reference
    /// filter.
    pub fn compresses(&self) -> bool {
        !self.permutes() && !matches!(self, Filter::Fletcher32)
    }

    /// Whether the filter compresses, and we have a function of our own for it in either direction.
    pub fn is_own_compressor(&self) -> bool {
        self.compresses() && !matches!(self, Filter::Foreign(_))
    }

    /// Whether the filter takes no more than a few times as long as a copy.
    pub(super) fn is_quick(&self) -> bool {
        let has_lz4 =
            matches!(self, Filter::Lz4 { .. } | Filter::Bitshuffle(Bitshuffle { codec: Some(BlockCodec::Lz4), .. }));
        has_lz4 || matches!(self, Filter::Fz(_)) || !self.compresses()
    }

    pub(super) fn is_lossless(&self) -> bool {
        match self {
            Filter::Zfp(zfp) => zfp.is_lossless(),
            Filter::Fz(_) => false,
            Filter::Foreign(foreign) => foreign.lossless,
            _ => true,
        }
    }

    /// Whether the reference filter might give other values for this input than we would.
    pub fn may_round_otherwise(&self, input: &[u8]) -> bool {
        matches!(self, Filter::Zfp(zfp) if zfp.may_round_otherwise(input))
    }

    /// Whether some input may make the filter fail.
    pub(super) fn may_decline(&self) -> bool {
        matches!(self, Filter::Lzf | Filter::Bitshuffle(_) | Filter::Blosc(_) | Filter::Foreign(_))
    }

    /// The most that `len` bytes can become. For other people's filters the bound is an estimate, which `encode` does
    /// not rest on.
    pub fn bound(&self, len: usize) -> usize {
        match self {
            Filter::Deflate { .. } | Filter::HostDeflate(_) => deflate::bound(len),
            Filter::Shuffle { .. } | Filter::Lzf => len,
            Filter::Blosc(_) => len + blosc::OVERRUN,
            Filter::Fletcher32 => len + fletcher32::LEN,
            Filter::Lz4 { block } => lz4::bound(len, *block),
            Filter::Zstd { .. } => zstd::zstd_safe::compress_bound(len),
            Filter::Bitshuffle(bitshuffle) => bitshuffle.bound(len),
            Filter::Zfp(zfp) => zfp.bound(),
            Filter::Fz(fz) => fz.parameters.most_bytes(),
            Filter::Foreign(_) => len + len / 64 + 1024,
            #[cfg(test)]
            Filter::Panics => len,
        }
    }

    /// Encodes `input`. [`Error::NeedsHdf5`] asks for the call to be made again `in_host`: on the thread that is inside
    /// HDF5.
    pub(super) fn encode(&self, team: Team, input: &[u8], into: &mut Buffer, in_host: bool) -> Result<(), Error> {
        into.make_room(self.bound(input.len()))?;
        if let Filter::HostDeflate(foreign) | Filter::Foreign(foreign) = self {
            return foreign.function.encode(input, into, in_host);
        }
        let len = self.encode_into(team, input, into.space())?;
        into.set_len(len);
        Ok(())
    }

    /// Encodes on the CPU with a filter of our own, and returns the length. `output` must have room for the bound.
    pub fn encode_into(&self, team: Team, input: &[u8], output: &mut [u8]) -> Result<usize, Error> {
        match self {
            &Filter::Deflate { level, planes } => deflate::encode(team, Settings { level, planes }, input, output),
            Filter::Shuffle { element } => shuffle::encode(team, *element, input, output),
            Filter::Fletcher32 => fletcher32::encode(input, output),
            Filter::Lz4 { block } => lz4::encode(team, *block, input, output),
            Filter::Zstd { level } => zstandard::encode(*level, input, output),
            Filter::Lzf => lzf::encode(input, output),
            Filter::Bitshuffle(bitshuffle) => bitshuffle.encode(team, input, output),
            Filter::Blosc(blosc) => blosc.encode(input, output),
            Filter::Zfp(zfp) => zfp.encode(team, input, output),
            Filter::Fz(fz) => fz.encode(input, output, |_| None),
            Filter::HostDeflate(_) | Filter::Foreign(_) => return Err(Error::NeedsHdf5),
            #[cfg(test)]
            Filter::Panics => panic!("a bug in a filter"),
        }
        .map_err(|cause| Error::Encode(self.name(), cause.into()))
    }

    pub(super) fn decode(&self, input: &[u8], output: &mut [u8]) -> Result<usize, Error> {
        match self {
            Filter::Deflate { .. } | Filter::HostDeflate(_) => deflate::decode(input, output),
            Filter::Shuffle { element } => shuffle::decode(*element, input, output),
            Filter::Fletcher32 => fletcher32::decode(input, output),
            Filter::Lz4 { .. } => lz4::decode(input, output),
            Filter::Zstd { .. } => zstandard::decode(input, output),
            Filter::Lzf => lzf::decode(input, output),
            Filter::Bitshuffle(bitshuffle) => bitshuffle.decode(input, output),
            Filter::Blosc(_) if blosc::is_snappy(input) => return Err(Error::NeedsHdf5),
            Filter::Blosc(_) => blosc::decode(input, output),
            Filter::Zfp(zfp) => zfp.decode(input, output),
            Filter::Fz(fz) => fz.decode(input, output, |_| None),
            Filter::Foreign(foreign) => return foreign.function.decode(input, output),
            #[cfg(test)]
            Filter::Panics => panic!("a bug in a filter"),
        }
        .map_err(|cause| Error::Decode(self.name(), cause.into()))
    }
}
