//! What is counted.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Clone, Copy)]
pub enum Count {
    WritesAccelerated,
    WritesForwarded,
    ReadsAccelerated,
    ReadsForwarded,
    /// The accelerated writes and reads that took the hooked route.
    WritesHooked,
    ReadsHooked,
    ChunksEncoded,
    ChunksDecoded,
    /// Chunks that a device encoded or decoded.
    ChunksOnDevice,
    /// Encoded chunks whose slow filter another rank ran.
    ChunksByOtherRanks,
    /// The chunks among `ChunksByOtherRanks` that went by message.
    ChunksByOtherNodes,
    /// Partly written chunks that were stored early, for want of memory.
    ChunksEvicted,
    /// The bytes of the chunks that we stored, before their filters.
    RawBytes,
    StoredBytes,
    /// The stored bytes of the chunks that we decoded.
    FetchedBytes,
    /// The bytes of the writes that HDF5 did without us, as they were in the program's memory.
    ForwardedBytes,
    NanosecondsWaited,
}

impl Count {
    /// How many kinds of count there are.
    pub const KINDS: usize = Count::NanosecondsWaited as usize + 1;
}

/// A number for each [`Count`].
#[derive(Default)]
pub(super) struct Counters([AtomicU64; Count::KINDS]);

impl Counters {
    #[inline]
    pub fn add(&self, count: Count, amount: usize) {
        self.0[count as usize].fetch_add(amount as u64, Relaxed);
    }

    pub fn get(&self, count: Count) -> u64 {
        self.0[count as usize].load(Relaxed)
    }

    pub fn all(&self) -> [u64; Count::KINDS] {
        self.0.each_ref().map(|counter| counter.load(Relaxed))
    }

    pub fn reset(&self) {
        for counter in &self.0 {
            counter.store(0, Relaxed);
        }
    }
}
