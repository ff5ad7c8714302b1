//! Counts what happened to each dataset, for `H5JET_REPORT`.

mod output;
mod reason;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

pub use output::emit;
pub use reason::Reason;

/// Datasets past this many share one row, which bounds the report's memory. Those that could be accelerated are
/// counted apart from the rest, so that thousands of small unfiltered ones cannot crowd them out.
const MAX_ROWS: usize = 4096;
const OTHERS: &str = "(other datasets)";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    Write,
    Read,
}

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: usize) {
        self.0.fetch_add(amount as u64, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// One dataset's figures, summed over every handle to it.
#[derive(Default)]
pub struct Tally {
    /// Indexed by [`Direction`].
    accelerated: [Counter; 2],
    forwarded: [Counter; 2],
    reasons: Mutex<BTreeMap<Reason, u64>>,
    pub chunks_encoded: Counter,
    pub chunks_decoded: Counter,
    /// The chunks that we stored, before and after their filters.
    pub raw_bytes: Counter,
    pub stored_bytes: Counter,
}

impl Tally {
    pub fn accelerated(&self, direction: Direction) {
        self.accelerated[direction as usize].add(1);
    }

    pub fn forwarded(&self, direction: Direction, reason: Reason) {
        self.forwarded[direction as usize].add(1);
        *self.reasons.lock().entry(reason).or_default() += 1;
    }

    fn reset(&self) {
        let others = [&self.chunks_encoded, &self.chunks_decoded, &self.raw_bytes, &self.stored_bytes];
        for counter in self.accelerated.iter().chain(&self.forwarded).chain(others) {
            counter.0.store(0, Relaxed);
        }
        if let Some(mut reasons) = self.reasons.try_lock() {
            reasons.clear();
        }
    }
}

/// What a row of the report is about.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Subject {
    pub file: String,
    pub name: String,
    pub filters: Vec<String>,
}

#[derive(Default)]
struct Rows {
    /// Each with its place in the order of first use.
    rows: HashMap<Subject, (usize, Arc<Tally>)>,
    /// How many rows are of datasets without filters, and with.
    counts: [usize; 2],
}

static ROWS: Mutex<Option<Rows>> = Mutex::new(None);

/// The figures that the report shows for `subject`.
pub fn tally(subject: Subject) -> Arc<Tally> {
    ROWS.lock().get_or_insert_default().tally(subject)
}

/// Starts a forked child's report from nothing.
pub fn reset() {
    if let Some(rows) = ROWS.try_lock() {
        rows.iter().flat_map(|all| all.rows.values()).for_each(|(_, tally)| tally.reset());
    }
}

impl Rows {
    fn tally(&mut self, mut subject: Subject) -> Arc<Tally> {
        if !self.rows.contains_key(&subject) {
            let count = &mut self.counts[usize::from(!subject.filters.is_empty())];
            *count += 1;
            if *count > MAX_ROWS {
                subject = Subject { file: String::new(), name: OTHERS.into(), filters: Vec::new() };
            }
        }
        let place = self.rows.len();
        self.rows.entry(subject).or_insert_with(|| (place, Arc::default())).1.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_are_bounded_and_still_add_up() {
        let mut rows = Rows::default();
        for i in 0..3 * MAX_ROWS {
            rows.tally(Subject { file: "f".into(), name: i.to_string(), filters: Vec::new() }).raw_bytes.add(1);
        }
        assert_eq!(rows.rows.len(), MAX_ROWS + 1);
        assert_eq!(rows.rows.values().map(|(_, t)| t.raw_bytes.get()).sum::<u64>(), 3 * MAX_ROWS as u64);
    }
}
