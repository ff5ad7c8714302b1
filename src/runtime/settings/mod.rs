//! The `H5JET_*` settings, and the defaults that the machine and the job give.

pub mod cpus;
mod job;
pub mod place;
pub mod rules;
mod value;
mod variables;

pub use value::Parsed;
use value::switch;
pub use variables::{Deflate, DeviceChoice, Ranks, ReportTo, Settings, compress, device, ranks, size, thread_count};
