//! The figures of one dataset.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::counters::{Count, Counters};
use super::meters::Meters;
use crate::Direction;

/// The most sources of one virtual dataset that are named.
const MAX_SOURCES: usize = 1000;

/// A number of calls for each reason.
pub type Reasons = BTreeMap<&'static str, u64>;

/// What is known of the sources that a virtual dataset has used.
#[derive(Clone, Default)]
pub struct Sources {
    pub names: BTreeSet<String>,
    /// The names of their filters, each once.
    pub filters: Vec<String>,
}

/// One dataset's figures, summed over every handle to it. Each count is added to the [`Meters`] too.
#[derive(Default)]
pub struct Tally {
    meters: Arc<Meters>,
    counters: Counters,
    /// How many calls left the direct route for each reason: those that were forwarded, and those that were hooked.
    reasons: Mutex<[Reasons; 2]>,
    sources: Mutex<Sources>,
    chunk_bytes: AtomicU64,
}

impl Tally {
    pub fn new(meters: Arc<Meters>) -> Arc<Tally> {
        Arc::new(Tally { meters, ..Tally::default() })
    }

    pub fn add(&self, count: Count, amount: usize) {
        self.counters.add(count, amount);
        self.meters.totals.add(count, amount);
    }

    pub fn get(&self, count: Count) -> u64 {
        self.counters.get(count)
    }

    /// The size of a chunk in bytes, or zero if the dataset cannot be accelerated.
    pub fn chunk_bytes(&self) -> u64 {
        self.chunk_bytes.load(Relaxed)
    }

    pub fn set_chunk_bytes(&self, bytes: usize) {
        self.chunk_bytes.store(bytes as u64, Relaxed);
    }

    /// The forwarded calls by reason, and the hooked calls. Returns empty maps after waiting `patience` for the lock,
    /// since in a forked child the lock's holder may not exist.
    pub fn reasons(&self, patience: Duration) -> [Reasons; 2] {
        self.reasons.try_lock_for(patience).map(|reasons| reasons.clone()).unwrap_or_default()
    }

    /// A virtual dataset's sources. `patience` is as for [`Tally::reasons`].
    pub fn sources(&self, patience: Duration) -> Sources {
        self.sources.try_lock_for(patience).map(|sources| sources.clone()).unwrap_or_default()
    }

    /// Takes note of a virtual dataset's source, and of any `filters` that the source is known to have.
    pub fn note_source(&self, name: impl FnOnce() -> String, filters: impl IntoIterator<Item = String>) {
        if !self.meters.is_detailed() {
            return;
        }
        let mut sources = self.sources.lock();
        if sources.names.len() < MAX_SOURCES {
            sources.names.insert(name());
        }
        for filter in filters {
            if !sources.filters.contains(&filter) {
                sources.filters.push(filter);
            }
        }
    }

    #[inline]
    pub fn accelerated(&self, direction: Direction) {
        self.count_call(if direction == Direction::Write { Count::WritesAccelerated } else { Count::ReadsAccelerated });
    }

    #[inline]
    pub fn forwarded(&self, direction: Direction, reason: &'static str) {
        self.count_call(if direction == Direction::Write { Count::WritesForwarded } else { Count::ReadsForwarded });
        if self.meters.is_detailed() {
            *self.reasons.lock()[0].entry(reason).or_default() += 1;
        }
    }

    /// Counts a call that HDF5 does with our filters.
    #[inline]
    pub fn hooked(&self, direction: Direction, reason: &'static str) {
        self.accelerated(direction);
        if self.meters.is_detailed() {
            self.counters.add(if direction == Direction::Write { Count::WritesHooked } else { Count::ReadsHooked }, 1);
            *self.reasons.lock()[1].entry(reason).or_default() += 1;
        }
    }

    #[inline]
    fn count_call(&self, count: Count) {
        self.meters.totals.add(count, 1);
        if self.meters.is_detailed() {
            self.counters.add(count, 1);
        }
    }

    /// Runs `work`, and counts its time as time that the program waited.
    pub fn timed<T>(&self, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        self.add_time(start.elapsed());
        result
    }

    /// Counts time that the program waited.
    pub fn add_time(&self, time: Duration) {
        self.add(Count::NanosecondsWaited, time.as_nanos() as usize);
    }

    pub fn reset(&self) {
        self.counters.reset();
        if let Some(mut reasons) = self.reasons.try_lock() {
            *reasons = Default::default();
        }
    }
}
