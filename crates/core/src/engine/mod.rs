//! Holds chunks between a program's calls and the file.
//!
//! A chunk is in one of these states:
//!
//! | State | Where | Leaves by |
//! |---|---|---|
//! | absent | only in the [`Store`], if anywhere | a read or write |
//! | clean | `cache`, decoded or being decoded | eviction, or a write |
//! | partial | `partials`, newer than the store | completion, eviction or a barrier, to queued |
//! | queued | `write_queue`, encoded or being encoded | being stored, or a write |
//! | parked | `write_queue`, since a store for its dataset failed | a [`Engine::write_back`] that succeeds |
//!
//! A queued chunk may have a clean copy too. Which chunks are stored by the end of a call, and in what order, follows
//! from the calls and the budget alone, never from timing or the thread count; that makes files reproducible.

mod ahead;
mod budget;
mod bytes;
mod cache;

mod error;

mod history;
mod hooked;
mod inherit;
mod partial;
mod plan;
mod read;
mod state;
mod store;
mod tasks;
#[cfg(test)]
mod tests;
mod unchanged;
mod write;
mod write_back;
mod write_queue;

use bytes::{ChunkBytes, Inherited};

pub use error::Error;
pub use hooked::{
    Answer, DatasetCall, FilterCall, Forecast, Help, HookedDataset, Hooks, HooksGuard, ReadStored, Registration,
    StoredChunk,
};
pub use plan::{Fill, NativeCache, Plan};
use state::DatasetState;
pub use state::Engine;
pub use store::{Id, Store};
use store::{Key, keys_of};
pub use write::Holding;
pub use write_back::WriteBack;
