//! The figures that every dataset and every engine of a front end add to.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::counters::{Count, Counters};
use super::tracer::Tracer;

#[derive(Default)]
pub struct Meters {
    pub tracer: Tracer,
    pub(super) totals: Counters,
    bytes_in_use: AtomicUsize,
    peak_bytes: AtomicUsize,
    is_detailed: AtomicBool,
}

impl Meters {
    pub fn new(tracer: Tracer) -> Meters {
        Meters { tracer, ..Meters::default() }
    }

    /// The sum of a count over every dataset.
    pub fn total(&self, count: Count) -> u64 {
        self.totals.get(count)
    }

    /// Starts the totals from nothing, and the peak from what is in use now.
    pub fn reset_totals(&self) {
        self.totals.reset();
        self.peak_bytes.store(self.bytes_in_use.load(Relaxed), Relaxed);
    }

    /// The most bytes that all buffers, idle ones included, have taken at once.
    pub fn peak_bytes(&self) -> usize {
        self.peak_bytes.load(Relaxed)
    }

    /// Has each dataset count its own calls from now on. The smallest calls notice the cost, so this counting is off by
    /// default.
    pub fn start_detail(&self) {
        self.is_detailed.store(true, Relaxed);
    }

    #[inline]
    pub fn is_detailed(&self) -> bool {
        self.is_detailed.load(Relaxed)
    }

    pub(crate) fn note_allocated(&self, bytes: usize) {
        self.peak_bytes.fetch_max(self.bytes_in_use.fetch_add(bytes, Relaxed) + bytes, Relaxed);
    }

    pub(crate) fn note_freed(&self, bytes: usize) {
        self.bytes_in_use.fetch_sub(bytes, Relaxed);
    }
}
