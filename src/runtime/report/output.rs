//! Sends the report where `H5JET_REPORT` says.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::Report;
use crate::runtime::settings::ReportTo;
use crate::runtime::stderr::{print, warn};

/// Writes the report. A forked child writes one only if it did something, and never over its parent's file. Nor does an
/// idle process replace what another, such as its child, wrote after it `started`.
pub fn emit(report: &Report, destination: &ReportTo, started: SystemTime, forked: bool) {
    if forked && report.datasets.is_empty() {
        return;
    }
    match destination {
        ReportTo::Stderr => {
            print(&report.table(false));
        }
        // Opening the path would truncate whichever file has descriptor 2 by now.
        ReportTo::File(path) if is_stderr(path) => {
            print(&report.json());
        }
        ReportTo::File(pattern) => {
            let path = with_process_id(pattern);
            let written_since = || Some(path.metadata().ok()?.modified().ok()? > started);
            if (forked && path == *pattern) || (report.datasets.is_empty() && written_since() == Some(true)) {
                return;
            }
            if let Err(error) = std::fs::write(&path, report.json()) {
                let path = path.display();
                warn(format_args!("cannot write the report to {path}: {error}; set H5JET_REPORT to a writable file"));
            }
        }
    }
}

fn is_stderr(path: &Path) -> bool {
    ["/dev/stderr", "/dev/fd/2", "/proc/self/fd/2"].iter().any(|name| path == Path::new(name))
}

/// Whether a report that goes to `destination` is written to stderr.
pub fn ends_on_stderr(destination: &ReportTo) -> bool {
    match destination {
        ReportTo::File(path) => is_stderr(path),
        ReportTo::Stderr => true,
    }
}

/// The path with this process's id in place of each `%p`.
pub fn with_process_id(pattern: &Path) -> PathBuf {
    let mut path = Vec::new();
    for &byte in pattern.as_os_str().as_bytes() {
        path.push(byte);
        if path.ends_with(b"%p") {
            path.splice(path.len() - 2.., std::process::id().to_string().into_bytes());
        }
    }
    OsString::from_vec(path).into()
}
