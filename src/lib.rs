//! An HDF5 VOL connector that assembles and filters chunks on every core.
//!
//! Imports point one way: [`vol`] uses `policy`, which uses [`runtime`]. `docs/architecture.md` describes the whole.

#![deny(unsafe_code)]
#![warn(clippy::undocumented_unsafe_blocks)]

mod policy;
#[cfg(test)]
mod policy_tests;
pub mod runtime;
pub mod vol;
