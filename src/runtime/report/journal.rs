//! A process's figures, kept where its job can read them.
//!
//! A worker that ends by `_exit` or a signal runs nothing of ours on its way out. So each figure is copied to a
//! [ledger](super::ledger) as it changes, and the job has had that since the process began its work.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::File;
use std::sync::{Arc, OnceLock};

use h5jet_core::meter::{Figure, Meters, Observer};
use h5jet_core::pool::Pool;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::device::DeviceRow;
use super::job;
use super::ledger::{self, Ledger};
use super::row::{Figures, LOCK_TIMEOUT, Row, Subject};
use super::rules::RuleRow;
use super::summary::Report;
use crate::runtime::settings::{ReportTo, Settings};
use crate::runtime::stderr::warn;

const INCOMPLETE: &str = "The figures of some process are incomplete: they did not fit, or could not be read.";

/// What a number in a journal stands for.
#[derive(PartialEq, Eq, Hash, Deserialize, Serialize)]
enum Key {
    /// The number is 1 if a key has found no room.
    Overflowed,
    Threads,
    PeakBytes,
    Notice(String),
    /// The device's row, as JSON.
    Device(String),
    /// The datasets that a rule changed.
    Rule {
        text: String,
        is_lossy: bool,
    },
    LeftAlone {
        rule: String,
        why: String,
    },
    /// A row's place and subject, which come before its figures.
    Row(usize, Box<Subject>),
    Figure(usize, RowFigure),
}

/// A [`Figure`] that can be stored.
#[derive(PartialEq, Eq, Hash, Deserialize, Serialize)]
enum RowFigure {
    Count(usize),
    ChunkBytes,
    Forwarded(Cow<'static, str>),
    Hooked(Cow<'static, str>),
    Source(String),
    SourceFilter(String),
}

impl From<Figure<'_>> for RowFigure {
    fn from(figure: Figure) -> RowFigure {
        match figure {
            Figure::Count(count) => RowFigure::Count(count as usize),
            Figure::ChunkBytes => RowFigure::ChunkBytes,
            Figure::Forwarded(reason) => RowFigure::Forwarded(reason.into()),
            Figure::Hooked(reason) => RowFigure::Hooked(reason.into()),
            Figure::Source(name) => RowFigure::Source(name.into()),
            Figure::SourceFilter(name) => RowFigure::SourceFilter(name.into()),
        }
    }
}

pub struct Journal {
    jobs: Vec<String>,
    destination: ReportTo,
    meters: Arc<Meters>,
    pool: Arc<Pool>,
    first: Generation,
}

/// One process's part in its jobs. A forked child starts the next generation, since a thread that it lacks may hold
/// this one's locks.
#[derive(Default)]
struct Generation {
    /// None if no job could be reached.
    membership: OnceLock<Option<Membership>>,
    next: OnceLock<Box<Generation>>,
}

struct Membership {
    ledger: Mutex<Ledger<Key>>,
    /// Whether a job that has the ledger sends its report where this process would.
    is_reported: bool,
}

impl Journal {
    /// The journal of a process with these settings, or none if it is part of no job.
    pub fn new(settings: &Settings, meters: &Arc<Meters>, pool: &Arc<Pool>) -> Option<Journal> {
        let destination = settings.report.clone().filter(|_| !settings.jobs.is_empty())?;
        let (jobs, first) = (settings.jobs.clone(), Generation::default());
        Some(Journal { jobs, destination, meters: meters.clone(), pool: pool.clone(), first })
    }

    fn generation(&self) -> &Generation {
        let mut generation = &self.first;
        while let Some(next) = generation.next.get() {
            generation = next;
        }
        generation
    }

    /// Leaves the ledger to the parent. The child makes its own once it has something to record.
    pub(super) fn restart_in_child(&self) {
        let _ = self.generation().next.set(Box::default());
    }

    /// Gives this process's ledger to its jobs, unless that has been done.
    pub(super) fn join(&self) {
        self.update(|_| true);
    }

    fn new_membership(&self) -> Option<Membership> {
        let (mut ledger, file) = Ledger::new().ok()?;
        ledger.set(Key::Overflowed, 0);
        ledger.set(Key::Threads, self.pool.threads() as u64);
        let joined: Vec<_> = self.jobs.iter().filter(|name| job::join(name, &file).is_ok()).collect();
        let is_reported = joined.iter().any(|name| job::reports_to(name, &self.destination));
        (!joined.is_empty()).then(|| Membership { ledger: Mutex::new(ledger), is_reported })
    }

    /// Whether a job's report stands for this process's own. An idle process has nothing to add to that report, even
    /// if it could not reach the job.
    pub fn is_reported(&self, is_idle: bool) -> bool {
        match self.generation().membership.get() {
            Some(Some(membership)) if membership.is_reported => true,
            _ => is_idle && self.jobs.iter().any(|name| job::reports_to(name, &self.destination)),
        }
    }

    /// Where a process that could not join its job is to write, so as not to replace the job's report. Tells the user.
    pub fn destination_beside_job(&self) -> Option<ReportTo> {
        let ReportTo::File(path) = &self.destination else { return None };
        if !self.jobs.iter().any(|name| job::reports_to(name, &self.destination))
            || !path.is_file()
            || path.is_symlink()
        {
            return None;
        }
        let own = path.with_added_extension(std::process::id().to_string());
        warn(format_args!("this process is not in its job's report, and has its own in {}", own.display()));
        Some(ReportTo::File(own))
    }

    /// Runs `change`, which says whether it found room, and brings the process's own figures up to date.
    fn update(&self, change: impl FnOnce(&mut Ledger<Key>) -> bool) {
        let Some(membership) = self.generation().membership.get_or_init(|| self.new_membership()) else { return };
        let Some(mut ledger) = membership.ledger.try_lock_for(LOCK_TIMEOUT) else { return };
        ledger.set(Key::Threads, self.pool.threads() as u64);
        ledger.set(Key::PeakBytes, self.meters.peak_bytes() as u64);
        if !change(&mut ledger) {
            ledger.raise(&Key::Overflowed, 1);
        }
    }

    /// The observer for the tally of the row at this place.
    pub(super) fn observer(&'static self, place: usize, subject: Subject) -> Observer {
        Box::new(move |figure, value| {
            let key = Key::Figure(place, figure.into());
            self.update(|ledger| {
                ledger.raise(&key, value)
                    || ledger.set(Key::Row(place, Box::new(subject.clone())), 0) && ledger.set(key, value)
            });
        })
    }

    pub(super) fn note_notice(&self, text: &str) {
        self.update(|ledger| ledger.set(Key::Notice(text.into()), 0));
    }

    pub(super) fn note_rule(&self, row: &RuleRow) {
        let key = |why: &String| Key::LeftAlone { rule: row.rule.clone(), why: why.clone() };
        self.update(|ledger| {
            ledger.set(Key::Rule { text: row.rule.clone(), is_lossy: row.lossy }, row.changed)
                && row.left_alone.iter().all(|(why, count)| ledger.set(key(why), *count))
        });
    }

    /// Records what the device has done. Call this once, as the process exits.
    pub fn note_device(&self, row: &DeviceRow) {
        self.update(|ledger| serde_json::to_string(row).is_ok_and(|json| ledger.set(Key::Device(json), 0)));
    }
}

/// The report of the process whose journal this is, without advice.
pub(super) fn read(file: &File) -> Report {
    let mut report = Report { processes: 1, ..Report::default() };
    let mut rows = BTreeMap::<usize, (Subject, Figures)>::new();
    for (key, value) in ledger::read(file).unwrap_or(vec![(Key::Overflowed, 1)]) {
        match key {
            Key::Overflowed => report.notices.extend((value > 0).then(|| INCOMPLETE.into())),
            Key::Threads => report.threads = value,
            Key::PeakBytes => report.peak_bytes = value,
            Key::Notice(text) => report.notices.push(text),
            Key::Device(json) => report.device = serde_json::from_str(&json).ok(),
            Key::Rule { text, is_lossy } => {
                report.rules.push(RuleRow { rule: text, lossy: is_lossy, changed: value, ..RuleRow::default() });
            }
            Key::LeftAlone { rule, why } => {
                if let Some(row) = report.rules.iter_mut().find(|row| row.rule == rule) {
                    row.left_alone.insert(why, value);
                }
            }
            Key::Row(place, subject) => rows.entry(place).or_default().0 = *subject,
            Key::Figure(place, figure) => fill_in(&mut rows.entry(place).or_default().1, figure, value),
        }
    }
    report.datasets = rows.into_values().filter_map(|(subject, figures)| Row::new(subject, figures)).collect();
    report
}

fn fill_in(figures: &mut Figures, figure: RowFigure, value: u64) {
    match figure {
        RowFigure::Count(number) => {
            if let Some(count) = figures.counts.get_mut(number) {
                *count = value;
            }
        }
        RowFigure::ChunkBytes => figures.chunk_bytes = value,
        RowFigure::Forwarded(reason) => _ = figures.forwarded_because.insert(reason.into(), value),
        RowFigure::Hooked(reason) => _ = figures.hooked_because.insert(reason.into(), value),
        RowFigure::Source(name) => _ = figures.sources.names.insert(name),
        RowFigure::SourceFilter(name) => figures.sources.filters.push(name),
    }
}
