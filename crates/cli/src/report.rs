//! `h5jet report`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use h5jet::runtime::report::Report;

use crate::CommandError;

const MAX_BYTES: u64 = 64 << 20;

/// Merges the reports in these files, reading one at a time. Fails at the first file that is not a report.
pub fn merged(paths: &[PathBuf]) -> Result<Report, CommandError> {
    let mut failure = None;
    let report = Report::merge(paths.iter().map_while(|path| match read(path) {
        Ok(report) => Some(report),
        Err(why) => {
            failure = Some(why);
            None
        }
    }));
    match failure {
        Some(why) => Err(why),
        None => Ok(report),
    }
}

pub fn read(path: &Path) -> Result<Report, CommandError> {
    let name = path.display();
    let mut json = Vec::new();
    let opened = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut json));
    let len = opened.map_err(|error| format!("cannot read {name}: {error}"))?;
    if len as u64 > MAX_BYTES {
        return Err(format!("{name} is over {} MiB, so it is not a report", MAX_BYTES >> 20));
    }
    let parsed = serde_json::from_slice(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&json));
    parsed.map_err(|error| format!("{name} is not a report ({error}); make one with `h5jet run --report=FILE`"))
}
