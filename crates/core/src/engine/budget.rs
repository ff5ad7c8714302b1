//! How a host's memory is shared out, in eighths.
//!
//! Partial chunks may take five and queued chunks four, but together only six. Clean chunks get what those leave of seven,
//! so reading never forces a store. The last eighth, and whatever else is free, is scratch space for running tasks.

pub struct Budget {
    eighth: usize,
    /// The written chunks that HDF5's own caches would hold by now. If that is more, partial chunks get it.
    pub claimed: usize,
}

impl Budget {
    pub fn new(total: usize) -> Budget {
        Budget { eighth: total / 8, claimed: 0 }
    }

    /// Says whether that is a change.
    pub fn set_total(&mut self, total: usize) -> bool {
        std::mem::replace(&mut self.eighth, total / 8) != self.eighth
    }

    pub fn total(&self) -> usize {
        8 * self.eighth
    }

    pub fn eighth(&self) -> usize {
        self.eighth
    }

    pub fn limit(&self) -> usize {
        self.partial() + 3 * self.eighth
    }

    pub fn partial(&self) -> usize {
        self.claimed.max(5 * self.eighth)
    }

    pub fn queued(&self, partial: usize) -> usize {
        (self.partial() + self.eighth).saturating_sub(partial).min(4 * self.eighth)
    }

    pub fn clean(&self, dirty: usize) -> usize {
        (self.partial() + 2 * self.eighth).saturating_sub(dirty)
    }

    /// What is kept for reuse when a dataset is closed.
    pub fn idle(&self) -> usize {
        self.eighth.min(32 << 20)
    }
}
