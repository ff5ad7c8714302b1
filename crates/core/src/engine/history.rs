//! A bounded memory of chunks that have left: for each, a number that says when.
//!
//! The history keeps hashes in place of keys, and forgets the older half when it is full. A wrong answer costs only
//! time.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Key;

/// A history remembers between this many chunks and twice as many.
const HALF: usize = 1 << 15;

#[derive(Default)]
pub struct ChunkHistory {
    newer: FxHashMap<u64, u64>,
    older: FxHashMap<u64, u64>,
}

impl ChunkHistory {
    pub fn note(&mut self, key: &Key, time: u64) {
        if self.newer.len() >= HALF {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.insert(FxBuildHasher.hash_one(key), time);
    }

    /// Returns a chunk's time, and forgets the chunk.
    pub fn take(&mut self, key: &Key) -> Option<u64> {
        let hash = FxBuildHasher.hash_one(key);
        self.newer.remove(&hash).max(self.older.remove(&hash))
    }
}
