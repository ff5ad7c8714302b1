//! Containers that are partitioned over the ranks of a job, after HCL's. They hold bytes and words, and know nothing of
//! HDF5, MPI or filters.
//!
//! | Container | Reaches | Through |
//! |---|---|---|
//! | [`Queue`] | The ranks of one node, at any time | A [`Segment`] of shared memory |
//! | [`share`], the queue's remote side | Other nodes, inside a collective call | A [`Link`] |
//! | [`Map`] | Every rank, inside a collective call | A [`Link`] |

mod link;
mod locks;
mod map;
mod queue;
mod remote;
mod segment;
#[cfg(test)]
mod tests;

pub use link::{Broken, Link, Transport};
pub use map::Map;
pub use queue::{MAX_HELPERS, Occupied, Queue};
pub use remote::{Load, LocalTasks, share};
use segment::Segment;
