//! Counts what happens to each dataset, and tells the user.

mod advice;
pub mod device;
mod output;
mod reason;
pub mod rules;
mod summary;
mod table;
mod tally;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

pub use advice::DISABLED;
pub use output::{emit, ends_on_stderr, with_process_id};
pub use reason::Reason;
pub use summary::Report;
pub use table::size;
pub use tally::{Count, Direction, Tally, total};

use crate::config::Settings;
pub use crate::memory::peak as peak_bytes;

/// Datasets past this many share one row, which bounds the report's memory. Those that could be accelerated are
/// counted apart from the rest, so that thousands of small unfiltered ones cannot crowd them out.
const MAX_ROWS: usize = 4096;
const OTHERS: &str = "(other datasets)";
/// How long to wait for a lock. In a forked child its holder may not exist.
const PATIENCE: Duration = Duration::from_secs(1);

/// What a row of the report is about.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Subject {
    pub file: String,
    pub name: String,
    pub filters: Vec<String>,
    /// The `H5JET_COMPRESS` rule that chose them.
    pub rule: Option<String>,
}

#[derive(Default)]
struct Rows {
    /// Each with its place in the order of first use.
    rows: HashMap<Subject, (usize, Arc<Tally>)>,
    /// How many rows are of datasets without filters, and with.
    counts: [usize; 2],
    notices: Vec<String>,
}

static ROWS: Mutex<Option<Rows>> = Mutex::new(None);
static ASKED: AtomicBool = AtomicBool::new(false);

/// Gives datasets rows from now on, as `H5JET_REPORT` does.
pub fn start() {
    ASKED.store(true, Relaxed);
}

/// Whether datasets get rows. They do not by default, as finding a dataset's name can search its whole file.
pub fn is_started() -> bool {
    ASKED.load(Relaxed) || Settings::get().report.is_some()
}

/// The figures that the report shows for `subject`.
pub fn tally(subject: Subject) -> Arc<Tally> {
    ROWS.lock().get_or_insert_default().tally(subject)
}

/// Records something that concerns no one dataset.
pub fn notice(text: &str) {
    ROWS.lock().get_or_insert_default().notices.push(text.into());
}

/// Starts a forked child's report from nothing.
pub fn reset() {
    tally::reset_totals();
    rules::reset();
    device::reset();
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
                subject = Subject { name: OTHERS.into(), ..Subject::default() };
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
            rows.tally(Subject { name: i.to_string(), ..Subject::default() }).add(Count::RawBytes, 1);
        }
        assert_eq!(rows.rows.len(), MAX_ROWS + 1);
        assert_eq!(rows.rows.values().map(|(_, t)| t.get(Count::RawBytes)).sum::<u64>(), 3 * MAX_ROWS as u64);
    }
}
