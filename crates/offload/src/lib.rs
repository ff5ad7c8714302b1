//! Helpers beyond the CPU's threads. The device and the node's ranks each implement [`h5jet_core::offload::Offload`],
//! and each has a Cargo feature.

#![deny(unsafe_code)]
#![warn(clippy::undocumented_unsafe_blocks)]

pub mod cluster;
#[cfg(feature = "device")]
pub mod device;
#[cfg(feature = "ranks")]
pub mod node;
mod services;
pub mod task;

pub use services::{Place, Services};
