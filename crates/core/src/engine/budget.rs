//! How a host's memory is shared out, in eighths.
//!
//! Partial chunks may take five and queued chunks four, but together only six. Clean chunks get what both leave of
//! seven, so reading never forces a store. The last eighth, and whatever else is free, is scratch space for running
//! tasks.

pub struct Budget {
    eighth: usize,
    /// The bytes of written chunks that HDF5's own caches would hold by now. Partial chunks get this much, if it is
    /// more than their five eighths.
    pub claimed: usize,
}

impl Budget {
    pub fn new(total: usize) -> Budget {
        Budget { eighth: total / 8, claimed: 0 }
    }

    /// Sets the total, and returns whether the budget has changed.
    pub fn set_total(&mut self, total: usize) -> bool {
        std::mem::replace(&mut self.eighth, total / 8) != self.eighth
    }

    pub fn total(&self) -> usize {
        8 * self.eighth
    }

    pub fn eighth(&self) -> usize {
        self.eighth
    }

    /// The most bytes that the buffers may take.
    pub fn limit(&self) -> usize {
        self.partial() + 3 * self.eighth
    }

    /// The room for partial chunks.
    pub fn partial(&self) -> usize {
        self.claimed.max(5 * self.eighth)
    }

    /// The room for queued chunks, beside `partial` bytes of partial chunks.
    pub fn queued(&self, partial: usize) -> usize {
        (self.partial() + self.eighth).saturating_sub(partial).min(4 * self.eighth)
    }

    /// The room for clean chunks, beside `dirty` bytes of dirty chunks.
    pub fn clean(&self, dirty: usize) -> usize {
        (self.partial() + 2 * self.eighth).saturating_sub(dirty)
    }

    /// The bytes of idle buffers that are kept for reuse when a dataset is closed.
    pub fn idle(&self) -> usize {
        self.eighth.min(32 << 20)
    }
}
