//! An HDF5 VOL connector that assembles and filters chunks on every core.
//!
//! `docs/architecture.md` describes how the modules fit together.

#![deny(unsafe_code)]
#![warn(clippy::undocumented_unsafe_blocks)]

#[doc(hidden)]
pub mod cluster;
mod codec;
pub mod config;

mod engine;

mod grid;
pub mod host;
pub mod log;
mod memory;
mod pool;
pub mod report;
mod room;
mod threads;
mod trace;
pub mod vol;

pub use codec::device::examine as examine_device;
pub use codec::ranks::help as help_other_ranks;
#[doc(hidden)]
pub use codec::trial;

#[cfg(test)]
/// Settings for a property test that runs the same cases every time.
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() }
}
