//! The parts that a process has only one of: the settings, the pool, the offloads, the report, and the readers of the
//! system's limits.

pub mod disk;
pub mod exit_status;
mod global;
mod helpers;
pub mod proc;
pub mod progress;
pub mod report;
pub mod room;
pub mod settings;
pub mod stderr;
pub mod threads;
mod trace;

pub use global::{LOG_TARGET, OVERRIDES, Runtime};
