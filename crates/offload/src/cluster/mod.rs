//! Work that all the ranks of a job do together inside a collective call, over a [`Link`]: a [`Map`] that is
//! partitioned between them, and [`Sharing`], by which idle nodes take the tasks of busy nodes. Both deal in only bytes
//! and words.

mod link;
mod map;
mod remote;
#[cfg(test)]
mod tests;

use h5jet_core::transport::Broken;
pub use link::{Link, Words};
pub use map::Map;
pub use remote::{Load, LocalTasks, Sharing};
