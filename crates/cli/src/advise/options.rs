//! The command line of `h5jet advise`.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::CommandError;

#[derive(clap::Args)]
pub struct Options {
    /// Allow an error of this share of each variable's range, such as 1e-3 [default: lose nothing]
    #[arg(long, value_name = "SHARE", value_parser = share, allow_hyphen_values = true)]
    pub error: Option<f64>,
    /// Keep only this many bits of each mantissa, for an error that is relative to each value
    #[arg(long, value_name = "N", value_parser = bits, allow_hyphen_values = true, conflicts_with = "error")]
    pub bits: Option<u32>,
    /// Also try filters that readers need a plugin for: zstd, bitshuffle, lz4, blosc and fz
    #[arg(long)]
    pub plugins: bool,
    /// Show every dataset, and not only the largest
    #[arg(long)]
    pub all: bool,
    /// Print JSON instead of the table
    #[arg(long)]
    pub json: bool,
    /// Also write a page, with size against error and a slice of each field before and after
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// Read with the HDF5 of this executable, Python or script [default: the Python or h5repack on PATH]
    #[arg(long)]
    pub program: Option<OsString>,
    /// Give up on a file once HDF5 has made no progress for this long
    #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = seconds, allow_hyphen_values = true)]
    pub timeout: u64,
    /// HDF5 or netCDF-4 files, which are only read
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
}

impl Options {
    pub fn is_lossy(&self) -> bool {
        self.error.is_some() || self.bits.is_some()
    }
}

fn share(text: &str) -> Result<f64, CommandError> {
    let share = text.trim().parse().ok().filter(|share| *share > 0.0 && *share < 1.0);
    share.ok_or("give a share of the range that is above 0 and below 1, such as 1e-3 for a thousandth".into())
}

fn bits(text: &str) -> Result<u32, CommandError> {
    let bits = text.trim().parse().ok().filter(|bits| (1..=52).contains(bits));
    bits.ok_or("give a whole number from 1 to 52; 9 bits are about three decimal digits".into())
}

fn seconds(text: &str) -> Result<u64, CommandError> {
    let seconds = text.trim().parse().ok().filter(|seconds| (1..=86_400).contains(seconds));
    seconds.ok_or("give a whole number of seconds from 1 to 86400".into())
}
