//! `h5jet report`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use h5jet::runtime::report::Report;

use crate::Failure;

const MAX_BYTES: u64 = 64 << 20;

pub fn merged(paths: &[PathBuf]) -> Result<Report, Failure> {
    let mut failure = None;
    let report = Report::merge(paths.iter().map_while(|path| read(path).map_err(|why| failure = Some(why)).ok()));
    failure.map_or(Ok(report), Err)
}

pub fn read(path: &Path) -> Result<Report, Failure> {
    let (name, mut json) = (path.display(), Vec::new());
    let opened = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut json));
    let parsed = match opened.map_err(|error| format!("cannot read {name}: {error}"))? as u64 {
        ..=MAX_BYTES => serde_json::from_slice(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&json)),
        _ => return Err(format!("{name} is over {} MiB, so it is not a report", MAX_BYTES >> 20)),
    };
    parsed.map_err(|error| format!("{name} is not a report ({error}); make one with `h5jet run --report=FILE`"))
}
