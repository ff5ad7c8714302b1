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

/// One of a tally's figures.
pub enum Figure<'a> {
    Count(Count),
    ChunkBytes,
    /// The calls that were forwarded for this reason.
    Forwarded(&'static str),
    Hooked(&'static str),
    /// The name of a virtual dataset's source. Its value, like that of a source's filter, is 1.
    Source(&'a str),
    SourceFilter(&'a str),
}

/// A function that is told each new value of a tally's figures, on whichever thread changed it.
pub type Observer = Box<dyn Fn(Figure, u64) + Send + Sync>;

/// One dataset's figures, summed over every handle to it. Each count is added to the [`Meters`] too.
#[derive(Default)]
pub struct Tally {
    meters: Arc<Meters>,
    counters: Counters,
    /// How many calls left the direct route for each reason: those that were forwarded, and those that were hooked.
    reasons: Mutex<[Reasons; 2]>,
    sources: Mutex<Sources>,
    chunk_bytes: AtomicU64,
    observer: Option<Observer>,
}

impl Tally {
    pub fn new(meters: Arc<Meters>) -> Arc<Tally> {
        Tally::observed(meters, None)
    }

    pub fn observed(meters: Arc<Meters>, observer: Option<Observer>) -> Arc<Tally> {
        Arc::new(Tally { meters, observer, ..Tally::default() })
    }

    #[inline]
    fn tell(&self, figure: Figure, value: impl FnOnce() -> u64) {
        if let Some(observer) = &self.observer {
            observer(figure, value());
        }
    }

    /// Adds to this dataset's count, and not to the total.
    #[inline]
    fn add_own(&self, count: Count, amount: usize) {
        self.counters.add(count, amount);
        self.tell(Figure::Count(count), || self.get(count));
    }

    /// Counts a call in one of the two lists of reasons.
    fn count_reason(&self, list: usize, reason: &'static str, figure: Figure) {
        let calls = *self.reasons.lock()[list].entry(reason).and_modify(|calls| *calls += 1).or_insert(1);
        self.tell(figure, || calls);
    }

    pub fn add(&self, count: Count, amount: usize) {
        self.add_own(count, amount);
        self.meters.totals.add(count, amount);
    }

    pub fn get(&self, count: Count) -> u64 {
        self.counters.get(count)
    }

    /// The value of each [`Count`], by its number.
    pub fn counts(&self) -> [u64; Count::KINDS] {
        self.counters.all()
    }

    /// The size of a chunk in bytes, or zero if the dataset cannot be accelerated.
    pub fn chunk_bytes(&self) -> u64 {
        self.chunk_bytes.load(Relaxed)
    }

    pub fn set_chunk_bytes(&self, bytes: usize) {
        self.chunk_bytes.store(bytes as u64, Relaxed);
        self.tell(Figure::ChunkBytes, || bytes as u64);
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
            let name = name();
            self.tell(Figure::Source(&name), || 1);
            sources.names.insert(name);
        }
        for filter in filters {
            if !sources.filters.contains(&filter) {
                self.tell(Figure::SourceFilter(&filter), || 1);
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
            self.count_reason(0, reason, Figure::Forwarded(reason));
        }
    }

    /// Counts a call that HDF5 does with our filters.
    #[inline]
    pub fn hooked(&self, direction: Direction, reason: &'static str) {
        self.accelerated(direction);
        if self.meters.is_detailed() {
            self.add_own(if direction == Direction::Write { Count::WritesHooked } else { Count::ReadsHooked }, 1);
            self.count_reason(1, reason, Figure::Hooked(reason));
        }
    }

    #[inline]
    fn count_call(&self, count: Count) {
        self.meters.totals.add(count, 1);
        if self.meters.is_detailed() {
            self.add_own(count, 1);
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
