//! Collective writes to MPI files, under `H5JET_RANKS=all`.
//!
//! The program's call always goes to HDF5 as it is, since direct chunk I/O is unsafe there. Only the filters are ours.

mod call;
mod file_ranks;
mod merge;
mod messages;

pub use call::Collective;
pub use file_ranks::{Collectives, RankSummary};
