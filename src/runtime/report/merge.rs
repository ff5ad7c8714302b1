//! Joins the reports of several processes.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::time::Duration;

use super::row::{MAX_ROWS, OTHERS, Row, add};
use super::summary::Report;
use super::{journal, ledger};

/// What rows must share to be joined: their file, name and filters.
type RowKey = (String, String, Vec<String>);

fn key_of(row: &Row) -> RowKey {
    (row.file.clone(), row.name.clone(), row.filters.clone())
}

#[derive(Default)]
struct Merged {
    report: Report,
    places: HashMap<RowKey, usize>,
}

impl Merged {
    /// Adds a report. `join_times` makes one time of the two that a dataset has.
    fn absorb(&mut self, report: Report, join_times: fn(f64, f64) -> f64) {
        let merged = &mut self.report;
        add(&mut merged.threads, report.threads);
        add(&mut merged.peak_bytes, report.peak_bytes);
        add(&mut merged.processes, report.processes);
        merged.seconds_run = merged.seconds_run.into_iter().chain(report.seconds_run).reduce(f64::max);
        merged.notices.extend(report.notices);
        merged.notices.sort();
        merged.notices.dedup();
        match (&mut merged.device, report.device) {
            (Some(sum), Some(device)) => sum.absorb(&device),
            (sum, device) => *sum = sum.take().or(device),
        }
        for rule in report.rules {
            match merged.rules.iter_mut().find(|same| same.rule == rule.rule) {
                Some(same) => same.absorb(rule),
                None => merged.rules.push(rule),
            }
        }
        for row in report.datasets {
            match self.places.entry(key_of(&row)) {
                Entry::Vacant(place) => {
                    place.insert(merged.datasets.len());
                    merged.datasets.push(row);
                }
                Entry::Occupied(place) => {
                    let same = &mut merged.datasets[*place.get()];
                    same.absorb(&row);
                    same.sources.extend(row.sources);
                    same.rule = same.rule.take().or(row.rule);
                    same.chunk_bytes = same.chunk_bytes.max(row.chunk_bytes);
                    same.seconds_waited = join_times(same.seconds_waited, row.seconds_waited);
                }
            }
        }
    }
}

impl Report {
    /// Joins the reports of processes that ran side by side. Counts add up, and a dataset's time is the longest.
    pub fn merge(reports: impl IntoIterator<Item = Report>) -> Report {
        let mut merged = Merged::default();
        for report in reports {
            merged.absorb(report, f64::max);
        }
        merged.report.advised()
    }
}

/// The report of a job, as its processes' journals come in. They may run one after another, so their times add up.
#[derive(Default)]
pub struct JobReport {
    merged: Merged,
    /// How many rows are of datasets without filters, and with.
    counts: [usize; 2],
    /// The journals that their processes may still write to.
    open: Vec<File>,
    /// The threads of a process that did no read or write. Such processes are counted only if there are no others.
    idle_threads: Option<u64>,
}

impl JobReport {
    /// Takes a process's journal, and lets go of those whose processes have ended.
    pub fn follow(&mut self, journal: File) {
        let ended: Vec<_> = self.open.extract_if(.., |journal| ledger::close(journal)).collect();
        for journal in &ended {
            self.absorb(journal::read(journal));
        }
        self.open.push(journal);
    }

    fn absorb(&mut self, mut report: Report) {
        if report.datasets.is_empty() {
            self.idle_threads = Some(report.threads);
            (report.processes, report.threads, report.peak_bytes) = (0, 0, 0);
        }
        for row in report.datasets.iter_mut().filter(|row| !self.merged.places.contains_key(&key_of(row))) {
            let count = &mut self.counts[usize::from(!row.filters.is_empty())];
            *count += 1;
            if *count > MAX_ROWS {
                (row.file, row.name, row.filters, row.rule) = (String::new(), OTHERS.into(), Vec::new(), None);
                row.sources.clear();
            }
        }
        self.merged.absorb(report, |one, other| one + other);
    }

    /// The report of all that the processes have done so far, or none if no HDF5 in the job loaded the connector.
    pub fn finish(mut self, ran: Duration) -> Option<Report> {
        for journal in std::mem::take(&mut self.open) {
            self.absorb(journal::read(&journal));
        }
        let mut report = self.merged.report;
        if report.processes == 0 {
            (report.processes, report.threads) = (1, self.idle_threads?);
        }
        Some(Report { seconds_run: Some(ran.as_micros() as f64 / 1e6), ..report }.advised())
    }
}
