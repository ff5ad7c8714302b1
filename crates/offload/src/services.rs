//! What an offload needs from its front end.

use std::sync::Arc;

use h5jet_core::pool::Pool;

#[derive(Clone)]
pub struct Services {
    /// The CPU's pool. An offload's own pool takes the same options.
    pub pool: Arc<Pool>,
    /// Tells the user that the offload has been given up, and why.
    pub warn: Arc<dyn Fn(&str) + Send + Sync>,
    /// Called before the offload starts threads that never end.
    pub expect_endless_threads: fn(),
}

/// Where a process stands among the ranks of its job on this node.
pub struct Place {
    /// A name that is common to the ranks that are to help each other, and that no other process has.
    pub name: String,
    pub rank: usize,
    pub ranks: usize,
}
