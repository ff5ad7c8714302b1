//! The other ranks of this node, which help at any time through a [`Queue`] in shared memory.

mod locks;
mod queue;
mod ranks;
mod segment;
#[cfg(test)]
mod tests;

pub use queue::Queue;
pub use ranks::{NodeRanks, help};
use segment::Segment;
