//! The figures of one dataset.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::counters::{Count, Counters};
use super::meters::Meters;
use crate::Direction;

/// One dataset's figures, summed over every handle to it. Each count is added to the [`Meters`] too.
#[derive(Default)]
pub struct Tally {
    meters: Arc<Meters>,
    counters: Counters,
    /// How many calls were forwarded for each reason.
    reasons: Mutex<BTreeMap<&'static str, u64>>,
    chunk_bytes: AtomicU64,
}

impl Tally {
    pub fn new(meters: Arc<Meters>) -> Arc<Tally> {
        Arc::new(Tally { meters, counters: Counters::default(), reasons: Mutex::default(), chunk_bytes: 0.into() })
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

    /// The forwarded calls by reason. Returns an empty map after waiting `patience` for the lock, since in a forked
    /// child the lock's holder may not exist.
    pub fn reasons(&self, patience: Duration) -> BTreeMap<&'static str, u64> {
        self.reasons.try_lock_for(patience).map(|reasons| reasons.clone()).unwrap_or_default()
    }

    #[inline]
    pub fn accelerated(&self, direction: Direction) {
        self.count_call(if direction == Direction::Write { Count::WritesAccelerated } else { Count::ReadsAccelerated });
    }

    #[inline]
    pub fn forwarded(&self, direction: Direction, reason: &'static str) {
        self.count_call(if direction == Direction::Write { Count::WritesForwarded } else { Count::ReadsForwarded });
        if self.meters.is_detailed() {
            *self.reasons.lock().entry(reason).or_default() += 1;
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
        self.add(Count::NanosecondsWaited, start.elapsed().as_nanos() as usize);
        result
    }

    pub fn reset(&self) {
        self.counters.reset();
        if let Some(mut reasons) = self.reasons.try_lock() {
            reasons.clear();
        }
    }
}
