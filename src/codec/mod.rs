//! The filters that we run ourselves, in the formats of their reference implementations.

mod deflate;
mod fletcher32;
mod lz4;
mod pipeline;
mod shuffle;
mod zstandard;

use std::cell::Cell;
use std::thread::LocalKey;

use h5jet_deflate::Settings;

use crate::pool::Team;
use crate::trace::{Activity, span};
pub use pipeline::Pipeline;

/// A chunk of twice this many bytes or more is filtered in parts of about this size, side by side.
const PART: usize = 1 << 20;

const DEFLATE: u32 = 1;
const SHUFFLE: u32 = 2;
const FLETCHER32: u32 = 3;
const LZ4: u32 = 32004;
const ZSTD: u32 = 32015;

/// What a filter found wrong.
type Flaw = &'static str;
const TOO_LONG: Flaw = "the data is longer than a chunk";
const TRUNCATED: Flaw = "the data is cut short";
const CORRUPT: Flaw = "the data is damaged or cut short";
const NO_ROOM: Flaw = "the output does not fit its bound";

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("filter returned failure during read: {0}: {1}")]
    Decode(String, Flaw),
    #[error("filter returned failure: {0}: {1}")]
    Encode(String, Flaw),
    #[error("chunk size is incorrect after being unfiltered: {found} bytes instead of {expected}")]
    Size { found: usize, expected: usize },
}

/// The report's name for a filter, ours or not.
pub fn filter_name(id: u32) -> String {
    let known = match id {
        DEFLATE => "deflate",
        SHUFFLE => "shuffle",
        FLETCHER32 => "fletcher32",
        4 => "szip",
        5 => "nbit",
        6 => "scaleoffset",
        307 => "bzip2",
        32000 => "lzf",
        32001 => "blosc",
        LZ4 => "lz4",
        32008 => "bitshuffle",
        32013 => "zfp",
        ZSTD => "zstd",
        32024 => "sz3",
        32026 => "blosc2",
        _ => return id.to_string(),
    };
    known.into()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Filter {
    Deflate {
        level: u8,
        /// The element size of a shuffle just before it, or 1.
        planes: usize,
    },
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
    #[cfg(test)]
    Panics,
}

impl Filter {
    /// Our version of a dataset's filter, if we know both it and its parameters.
    pub fn new(id: u32, parameters: &[u32]) -> Option<Filter> {
        Some(match (id, parameters) {
            (DEFLATE, &[level @ 0..=9]) => Filter::Deflate { level: level as u8, planes: 1 },
            (SHUFFLE, &[element @ 1..=u32::MAX]) => Filter::Shuffle { element: element as usize },
            (FLETCHER32, _) => Filter::Fletcher32,
            (LZ4, [] | [0]) => Filter::Lz4 { block: lz4::DEFAULT_BLOCK },
            (LZ4, &[block]) => Filter::Lz4 { block: block as usize },
            (ZSTD, []) => Filter::Zstd { level: zstd::DEFAULT_COMPRESSION_LEVEL },
            (ZSTD, &[level]) => Filter::Zstd { level: level as i32 },
            _ => return None,
        })
    }

    fn name(self) -> String {
        filter_name(match self {
            Filter::Deflate { .. } => DEFLATE,
            Filter::Shuffle { .. } => SHUFFLE,
            Filter::Fletcher32 => FLETCHER32,
            Filter::Lz4 { .. } => LZ4,
            Filter::Zstd { .. } => ZSTD,
            #[cfg(test)]
            Filter::Panics => 0,
        })
    }

    fn compresses(self) -> bool {
        !matches!(self, Filter::Shuffle { .. } | Filter::Fletcher32)
    }

    /// The most that `len` bytes can become.
    fn bound(self, len: usize) -> usize {
        match self {
            Filter::Deflate { .. } => deflate::bound(len),
            Filter::Shuffle { .. } => len,
            Filter::Fletcher32 => len + fletcher32::LEN,
            Filter::Lz4 { block } => lz4::bound(len, block),
            Filter::Zstd { .. } => zstd::zstd_safe::compress_bound(len),
            #[cfg(test)]
            Filter::Panics => len,
        }
    }

    fn encode(self, team: Team, input: &[u8], output: &mut [u8]) -> Result<usize, Error> {
        match self {
            Filter::Deflate { level, planes } => deflate::encode(team, Settings { level, planes }, input, output),
            Filter::Shuffle { element } => shuffle::encode(team, element, input, output),
            Filter::Fletcher32 => fletcher32::encode(input, output),
            Filter::Lz4 { block } => lz4::encode(team, block, input, output),
            Filter::Zstd { level } => zstandard::encode(level, input, output),
            #[cfg(test)]
            Filter::Panics => panic!("a bug in a filter"),
        }
        .map_err(|flaw| Error::Encode(self.name(), flaw))
    }

    fn decode(self, input: &[u8], output: &mut [u8]) -> Result<usize, Error> {
        match self {
            Filter::Deflate { .. } => deflate::decode(input, output),
            Filter::Shuffle { element } => shuffle::decode(element, input, output),
            Filter::Fletcher32 => fletcher32::decode(input, output),
            Filter::Lz4 { .. } => lz4::decode(input, output),
            Filter::Zstd { .. } => zstandard::decode(input, output),
            #[cfg(test)]
            Filter::Panics => panic!("a bug in a filter"),
        }
        .map_err(|flaw| Error::Decode(self.name(), flaw))
    }
}

/// Shares out the parts of a chunk. The trace already covers a lone one.
fn in_parts<I: Send, T: Send>(team: Team, parts: impl Iterator<Item = I>, work: impl Fn(I) -> T + Sync) -> Vec<T> {
    let several = parts.size_hint().1 != Some(1);
    team.map(parts, |part| {
        let _span = several.then(|| span(Activity::Filter));
        work(part)
    })
}

/// Lends `work` this thread's codec state. HDF5 closes files at exit after thread-locals are gone, and then the state
/// lasts for one call.
fn with_state<S, T>(key: &'static LocalKey<Cell<Option<S>>>, work: impl FnOnce(&mut Option<S>) -> T) -> T {
    let mut state = key.try_with(Cell::take).ok().flatten();
    let result = work(&mut state);
    let _ = key.try_with(|cell| cell.set(state));
    result
}
