//! The report as JSON and as a table.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Write as _;
use std::io::Write as _;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;

use super::{Direction, ROWS, Subject, Tally};
use crate::config::{ReportTo, Settings};
use crate::log::{printable, warn};

/// How long to wait for a lock. In a forked child its holder may not exist.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Serialize)]
struct Report {
    threads: usize,
    peak_bytes: usize,
    datasets: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    file: String,
    name: String,
    filters: Vec<String>,
    writes: Calls,
    reads: Calls,
    chunks_encoded: u64,
    chunks_decoded: u64,
    raw_bytes: u64,
    stored_bytes: u64,
    forwarded_because: BTreeMap<&'static str, u64>,
}

#[derive(Serialize)]
struct Calls {
    accelerated: u64,
    forwarded: u64,
}

impl Calls {
    fn total(&self) -> u64 {
        self.accelerated + self.forwarded
    }
}

impl Row {
    fn new(subject: &Subject, tally: &Tally) -> Row {
        let calls = |direction: Direction| Calls {
            accelerated: tally.accelerated[direction as usize].get(),
            forwarded: tally.forwarded[direction as usize].get(),
        };
        let reasons = tally.reasons.try_lock_for(PATIENCE);
        Row {
            file: subject.file.clone(),
            name: subject.name.clone(),
            filters: subject.filters.clone(),
            writes: calls(Direction::Write),
            reads: calls(Direction::Read),
            chunks_encoded: tally.chunks_encoded.get(),
            chunks_decoded: tally.chunks_decoded.get(),
            raw_bytes: tally.raw_bytes.get(),
            stored_bytes: tally.stored_bytes.get(),
            forwarded_because: reasons.iter().flat_map(|all| all.iter()).map(|(why, n)| (why.key(), *n)).collect(),
        }
    }
}

impl Report {
    fn now() -> Report {
        let all = ROWS.try_lock_for(PATIENCE);
        let mut rows: Vec<_> = all.iter().flat_map(|all| all.iter()).flat_map(|all| &all.rows).collect();
        rows.sort_by_key(|(_, (place, _))| place);
        let rows = rows.into_iter().map(|(subject, (_, tally))| Row::new(subject, tally));
        Report {
            threads: Settings::get().threads,
            peak_bytes: crate::memory::peak(),
            datasets: rows.filter(|row| row.writes.total() + row.reads.total() > 0).collect(),
        }
    }

    fn table(&self) -> String {
        let titles = ["dataset", "filters", "writes", "reads", "encoded", "decoded", "ratio", "forwarded because"];
        let mut lines = vec![titles.map(String::from)];
        lines.extend(self.datasets.iter().map(|row| {
            let calls = |calls: &Calls| format!("{}/{}", calls.accelerated, calls.total());
            let ratio = row.raw_bytes as f64 / row.stored_bytes as f64;
            let reasons: Vec<_> = row.forwarded_because.iter().map(|(why, n)| format!("{why} ({n})")).collect();
            [
                printable(&format!("{}:{}", row.file, row.name)),
                printable(&row.filters.join("+")),
                calls(&row.writes),
                calls(&row.reads),
                row.chunks_encoded.to_string(),
                row.chunks_decoded.to_string(),
                if ratio.is_finite() { format!("{ratio:.2}") } else { "-".into() },
                reasons.join(", "),
            ]
        }));
        let peak = self.peak_bytes as f64 / f64::from(1 << 20);
        let mut text = format!("h5jet: {} threads, peak {peak:.1} MiB; calls are accelerated/all\n", self.threads);
        let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0).min(80);
        let widths: Vec<_> = (0..titles.len()).map(width).collect();
        for line in &lines {
            let cells: Vec<_> = line.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}")).collect();
            let _ = writeln!(text, "  {}", cells.join("  ").trim_end());
        }
        if self.datasets.iter().all(|row| row.writes.accelerated + row.reads.accelerated == 0) {
            text.push_str("  Nothing was accelerated.\n");
        }
        text
    }
}

/// Writes the report, if one was asked for. A forked child speaks only if it did something, and never over its
/// parent's file.
pub fn emit(forked: bool) {
    let Some(destination) = &Settings::get().report else { return };
    let report = Report::now();
    if forked && report.datasets.is_empty() {
        return;
    }
    match destination {
        ReportTo::Stderr => drop(std::io::stderr().write_all(report.table().as_bytes())),
        ReportTo::File(pattern) => {
            let path = with_process_id(pattern);
            if forked && path == *pattern {
                return;
            }
            let json = serde_json::to_string(&report).map_err(std::io::Error::from);
            if let Err(error) = json.and_then(|json| std::fs::write(&path, json + "\n")) {
                let path = path.display();
                warn(format_args!("cannot write the report to {path}: {error}; set H5JET_REPORT to a writable file"));
            }
        }
    }
}

fn with_process_id(pattern: &Path) -> PathBuf {
    let mut path = Vec::new();
    for &byte in pattern.as_os_str().as_bytes() {
        path.push(byte);
        if path.ends_with(b"%p") {
            path.splice(path.len() - 2.., std::process::id().to_string().into_bytes());
        }
    }
    OsString::from_vec(path).into()
}
