//! What to do about each of the program's calls. The policy sees owned values and safe loans, and asks HDF5 only
//! through [`Hdf5`].
//!
//! [`State`] is made of [`parts`], each of which keeps its own invariant. The other modules are steps that span parts,
//! and each uses only the steps below it:
//!
//! | Step | Does |
//! |---|---|
//! | [`transfer`], [`shortcut`], [`barrier`], [`whole_write`] | One kind of call, from start to end |
//! | [`collective_write`], [`route`], [`marks`] | Decide how a read or write goes |
//! | [`bind`], [`hand_over`] | Take a dataset on, or give it to HDF5 |
//! | [`close`], [`limits`] | End handles, and keep within disk and memory |
//! | [`write_back`] | Store held chunks, and tell of those that could not be |
//! | [`hooked`] | Prepare the filter hooks for a forwarded call |
//!
//! [`wrapped`] is all the policy for HDF5 1.10 and 1.12, and uses only [`hooked`].

#![forbid(unsafe_code)]

pub mod barrier;
pub mod bind;
pub mod close;
pub mod collective;
pub mod collective_write;
pub mod effect;
mod failure;
mod filters;
mod hand_over;
pub mod hdf5;
pub mod hooked;
mod limits;
pub mod marks;
pub mod parts;
mod route;
pub mod rules;
pub mod shortcut;
mod state;
mod store;
pub mod transfer;
pub mod whole_write;
pub mod wrapped;
pub mod write_back;

pub use failure::Failure;
pub use hdf5::Hdf5;
pub use state::State;
