//! The counters of one dataset, and their totals for the process.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;

use super::Reason;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    Write,
    Read,
}

#[derive(Clone, Copy)]
pub enum Count {
    WritesAccelerated,
    WritesForwarded,
    ReadsAccelerated,
    ReadsForwarded,
    ChunksEncoded,
    ChunksDecoded,
    /// Those of either kind that a device did.
    ChunksOnDevice,
    /// Encoded chunks whose slow filter another rank ran, and those among them that went by message.
    ChunksByOtherRanks,
    ChunksByOtherNodes,
    /// Partly written chunks that were stored early, for want of memory.
    ChunksEvicted,
    /// The chunks that we stored, before their filters.
    RawBytes,
    StoredBytes,
    /// The chunks that we decoded, before that.
    FetchedBytes,
    NanosecondsWaited,
}

type Counters = [AtomicU64; Count::NanosecondsWaited as usize + 1];

static TOTALS: Counters = [const { AtomicU64::new(0) }; _];

/// The sum over every dataset, whether or not it has a row in the report.
pub fn total(count: Count) -> u64 {
    TOTALS[count as usize].load(Relaxed)
}

pub(super) fn reset_totals() {
    zero(&TOTALS);
}

fn zero(counters: &Counters) {
    counters.iter().for_each(|counter| counter.store(0, Relaxed));
}

/// One dataset's figures, summed over every handle to it.
#[derive(Default)]
pub struct Tally {
    counters: Counters,
    pub(super) reasons: Mutex<BTreeMap<Reason, u64>>,
    /// Zero unless the dataset can be accelerated.
    pub(super) chunk_bytes: AtomicU64,
}

impl Tally {
    pub fn add(&self, count: Count, amount: usize) {
        for counters in [&self.counters, &TOTALS] {
            counters[count as usize].fetch_add(amount as u64, Relaxed);
        }
    }

    pub fn get(&self, count: Count) -> u64 {
        self.counters[count as usize].load(Relaxed)
    }

    pub fn set_chunk_bytes(&self, bytes: usize) {
        self.chunk_bytes.store(bytes as u64, Relaxed);
    }

    pub fn accelerated(&self, direction: Direction) {
        self.count_call(if direction == Direction::Write { Count::WritesAccelerated } else { Count::ReadsAccelerated });
    }

    pub fn forwarded(&self, direction: Direction, reason: Reason) {
        self.count_call(if direction == Direction::Write { Count::WritesForwarded } else { Count::ReadsForwarded });
        if super::is_started() {
            *self.reasons.lock().entry(reason).or_default() += 1;
        }
    }

    /// Without a report nobody reads a dataset's own count, and the smallest calls would notice its cost.
    fn count_call(&self, count: Count) {
        if super::is_started() {
            self.add(count, 1);
        } else {
            TOTALS[count as usize].fetch_add(1, Relaxed);
        }
    }

    /// Runs `work`, for which the program is waiting.
    pub fn timed<T>(&self, work: impl FnOnce() -> T) -> T {
        let (start, result) = (Instant::now(), work());
        self.add(Count::NanosecondsWaited, start.elapsed().as_nanos() as usize);
        result
    }

    pub(super) fn reset(&self) {
        zero(&self.counters);
        if let Some(mut reasons) = self.reasons.try_lock() {
            reasons.clear();
        }
    }
}
