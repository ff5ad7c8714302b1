//! What there is one of in a process: the settings, the pool, the offloads, the report, and what the system says.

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

pub use global::{LOG_TARGET, Runtime};
