//! Finds the copies of HDF5 in a process and their functions, and has them load h5jet. Nothing here is linked to
//! libhdf5.

#![warn(clippy::undocumented_unsafe_blocks)]

pub mod abi;
pub mod datatype;
pub mod elf;
pub mod launch;
mod library;
mod module;
mod outside;
mod plugin_path;
pub mod preload;

pub use library::{Library, Version, global_symbol};
pub use module::{Module, return_addresses};
pub use outside::Opener;
pub use plugin_path::{Moment, restore_plugin_path};
