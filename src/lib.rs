//! An HDF5 VOL connector that assembles and filters chunks on every core.
//!
//! `docs/architecture.md` describes how the modules fit together.

#![deny(unsafe_code)]
#![warn(clippy::undocumented_unsafe_blocks)]

mod codec;
mod config;
mod engine;
mod grid;
mod host;
mod log;
mod memory;
mod pool;
mod report;
pub mod vol;

pub use host::abi;

#[cfg(test)]
/// Settings for a property test that runs the same cases every time.
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() }
}
