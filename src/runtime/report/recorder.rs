//! Collects this process's figures as it runs.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use h5jet_core::meter::{Meters, Tally};
use parking_lot::Mutex;

use super::journal::Journal;
use super::row::{Figures, LOCK_TIMEOUT, MAX_ROWS, OTHERS, Row, Subject};
use super::rules::{RuleOutcome, RuleRow};
use super::summary::Report;
use crate::runtime::settings::rules::Rule;
use crate::runtime::stderr;

const COPIED: &str = "Rules do not change datasets that are copied whole, as h5repack copies them if it is given no \
                      filter: run it with `-f SHUF -f GZIP=4`.";

pub struct Recorder {
    meters: Arc<Meters>,
    rows: Mutex<Rows>,
    notices: Mutex<Vec<String>>,
    /// A row for each rule, in their order.
    rules: Mutex<Vec<RuleRow>>,
    /// Whether the process has created a file or a dataset. A process that only reads has no use for rules.
    has_written: AtomicBool,
    /// The copy of the figures that the job's report is made from, if the process is part of a job.
    pub journal: Option<&'static Journal>,
}

#[derive(Default)]
struct Rows {
    /// Each row's place in the order of first use, and its tally.
    rows: HashMap<Subject, (usize, Arc<Tally>)>,
    /// How many rows are of datasets without filters, and with.
    counts: [usize; 2],
}

impl Recorder {
    pub fn new(meters: Arc<Meters>, rules: &[Rule], journal: Option<&'static Journal>) -> Recorder {
        let blank = |rule: &Rule| RuleRow { rule: rule.text.clone(), lossy: rule.is_lossy(), ..RuleRow::default() };
        let rules = Mutex::new(rules.iter().map(blank).collect());
        Recorder {
            meters,
            rows: Mutex::default(),
            notices: Mutex::default(),
            rules,
            has_written: false.into(),
            journal,
        }
    }

    /// Lets the job know of this process and its rules, even if it goes on to do nothing.
    pub fn join_job(&self) {
        if let Some(journal) = self.journal {
            journal.join();
            for row in copy_of(&self.rules) {
                journal.note_rule(&row);
            }
        }
    }

    /// Whether datasets get rows. They do not by default, as finding a dataset's name can search its whole file.
    #[inline]
    pub fn has_rows(&self) -> bool {
        self.meters.is_detailed()
    }

    /// The figures that the report shows for `subject`.
    pub fn tally(&self, subject: Subject) -> Arc<Tally> {
        self.rows.lock().tally(subject, &self.meters, self.journal)
    }

    /// Records a notice that concerns no one dataset, unless it has been recorded already.
    pub fn notice(&self, text: &str) {
        let mut notices = self.notices.lock();
        if !notices.iter().any(|known| known == text) {
            notices.push(text.into());
            if let Some(journal) = self.journal {
                journal.note_notice(text);
            }
        }
    }

    /// Records a notice, and prints it on stderr too.
    pub fn warn(&self, text: &str) {
        stderr::warn(text);
        self.notice(text);
    }

    /// Counts what the rule at this position did with a dataset. Returns how often the rule has now had this outcome.
    pub fn count_rule(&self, rule: usize, outcome: RuleOutcome) -> u64 {
        let Some(mut rows) = self.rules.try_lock_for(LOCK_TIMEOUT) else { return 0 };
        let times = rows[rule].count(outcome);
        if let Some(journal) = self.journal {
            journal.note_rule(&rows[rule]);
        }
        times
    }

    /// Takes note that the process has created a file or a dataset.
    pub fn note_writer(&self) {
        self.has_written.store(true, Relaxed);
    }

    /// Takes note that the process has called `H5Ocopy`, which no rule reaches.
    pub fn note_copy(&self) {
        if self.rules.try_lock_for(LOCK_TIMEOUT).is_some_and(|rules| !rules.is_empty()) {
            self.notice(COPIED);
        }
    }

    /// Says on stderr which rules had no effect, and whether copies may be why.
    pub fn warn_of_idle_rules(&self) {
        let idle: Vec<_> = copy_of(&self.rules).into_iter().filter(RuleRow::is_idle).collect();
        if self.has_written.load(Relaxed) && !idle.is_empty() {
            for row in idle {
                stderr::warn(row.remark());
            }
            if copy_of(&self.notices).iter().any(|notice| notice == COPIED) {
                stderr::warn(COPIED);
            }
        }
    }

    /// Starts a forked child's figures from nothing.
    pub fn reset(&self) {
        self.meters.reset_totals();
        if let Some(journal) = self.journal {
            journal.restart_in_child();
        }
        if let Some(mut rules) = self.rules.try_lock() {
            for row in rules.iter_mut() {
                row.changed = 0;
                row.left_alone.clear();
            }
        }
        if let Some(rows) = self.rows.try_lock() {
            for (_, tally) in rows.rows.values() {
                tally.reset();
            }
        }
    }

    /// The report so far, without the threads, the device or any advice.
    pub fn snapshot(&self) -> Report {
        let all = self.rows.try_lock_for(LOCK_TIMEOUT);
        let mut rows: Vec<_> = all.iter().flat_map(|all| &all.rows).collect();
        rows.sort_by_key(|(_, (place, _))| place);
        let rows = rows.into_iter().filter_map(|(subject, (_, tally))| Row::new(subject.clone(), Figures::of(tally)));
        Report {
            peak_bytes: self.meters.peak_bytes() as u64,
            processes: 1,
            datasets: rows.collect(),
            notices: copy_of(&self.notices),
            rules: copy_of(&self.rules),
            ..Report::default()
        }
    }
}

fn copy_of<T: Clone>(list: &Mutex<Vec<T>>) -> Vec<T> {
    list.try_lock_for(LOCK_TIMEOUT).map(|list| list.clone()).unwrap_or_default()
}

impl Rows {
    fn tally(&mut self, mut subject: Subject, meters: &Arc<Meters>, journal: Option<&'static Journal>) -> Arc<Tally> {
        if !self.rows.contains_key(&subject) {
            let count = &mut self.counts[usize::from(!subject.filters.is_empty())];
            *count += 1;
            if *count > MAX_ROWS {
                subject = Subject { name: OTHERS.into(), ..Subject::default() };
            }
        }
        let place = self.rows.len();
        let new = |subject: &Subject| {
            (place, Tally::observed(meters.clone(), journal.map(|journal| journal.observer(place, subject.clone()))))
        };
        self.rows.entry(subject).or_insert_with_key(new).1.clone()
    }
}

#[cfg(test)]
mod tests {
    use h5jet_core::meter::Count;

    use super::*;

    #[test]
    fn rows_are_bounded_and_still_add_up() {
        let mut rows = Rows::default();
        for i in 0..3 * MAX_ROWS {
            rows.tally(Subject { name: i.to_string(), ..Subject::default() }, &Arc::default(), None)
                .add(Count::RawBytes, 1);
        }
        assert_eq!(rows.rows.len(), MAX_ROWS + 1);
        assert_eq!(rows.rows.values().map(|(_, t)| t.get(Count::RawBytes)).sum::<u64>(), 3 * MAX_ROWS as u64);
    }
}
