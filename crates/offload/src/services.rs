//! What an offload needs from its front end.

use std::sync::Arc;

use h5jet_core::pool::Pool;

#[derive(Clone)]
pub struct Services {
    /// The CPU's pool. An offload's own pool takes the same options.
    pub pool: Arc<Pool>,
    /// Tells the user that the offload has been given up, and why.
    pub warn: Arc<dyn Fn(&str) + Send + Sync>,
    /// Is called before threads are started that never end.
    pub expect_endless_threads: fn(),
}

/// Where a process stands among the ranks of its job on this node.
pub struct Place {
    /// The same for the ranks that are to help each other, and for no other process.
    pub name: String,
    pub rank: usize,
    pub ranks: usize,
}
