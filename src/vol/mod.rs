//! The connector's edge: native's class table, with the callbacks replaced that bear on chunks.
//!
//! All that arrives from C is decoded here into owned values and safe loans for the policy, and no panic gets past
//! here. There are no wrapper objects, so other connectors can stack above this one, but none below.

#![allow(unsafe_code)]

pub mod api;
mod boundary;
mod callbacks;
mod class;
mod connector;
mod fork;
mod hidden_labels;
mod hooked;
mod loading;
mod operation;
mod transfer;
mod wrappers;

pub use loading::{is_zarr, load, redirect, register, unload, wrap_loaded};
