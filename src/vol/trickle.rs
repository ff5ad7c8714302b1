//! Spots a program that goes through a chunk a few elements at a time. Each such call costs us some microseconds more than
//! it costs HDF5 with the chunk in its cache, which is more than filtering those elements does.

use crate::grid::Dims;

/// The most bytes in such a call.
pub const DROP_BYTES: u64 = 128;
/// How many make a trickle.
const STEADY: u32 = 1024;
/// What a move to another chunk undoes. Calls that wander may overflow HDF5's cache, and then ours is far faster.
const MOVE: u32 = 32;

#[derive(Default)]
pub struct Trickle {
    count: u32,
    chunk: Dims,
    /// The engine has given up its chunks for it, and has not run since.
    pub is_handed_over: bool,
}

impl Trickle {
    pub fn is_steady(&self) -> bool {
        self.count >= STEADY
    }

    /// Takes a call's chunk, if the call is small enough and has only one.
    pub fn note(&mut self, chunk: Option<Dims>) {
        match chunk {
            Some(chunk) if chunk == self.chunk => self.count = self.count.saturating_add(1),
            Some(chunk) => (self.count, self.chunk) = (self.count.saturating_sub(MOVE), chunk),
            None => self.count = 0,
        }
    }
}
