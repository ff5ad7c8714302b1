//! Holds, copies and filters chunks on every core, for any front end.
//!
//! This crate knows nothing of HDF5 and reads no environment. Its only process-wide state is each thread's codec
//! scratch. A front end gives the crate a [`pool::Pool`], [`meter::Meters`], any [`offload::Offloads`], and an
//! [`engine::Store`].

#![deny(unsafe_code)]
#![warn(clippy::undocumented_unsafe_blocks)]

pub mod codec;
mod direction;
pub mod engine;
pub mod grid;
pub mod memory;
pub mod meter;
pub mod offload;
pub mod pool;
#[cfg(test)]
mod testing;
pub mod transport;

pub use direction::Direction;
