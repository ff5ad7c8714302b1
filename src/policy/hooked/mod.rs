//! The hooked route: the call is forwarded, and our filter hooks answer HDF5. The connector and the wrappers share it.
//!
//! Nothing here holds the program's data, or needs a connector's state.

mod call;
mod dataset;
mod sources;

pub use call::{Forwarded, HookedCall, Hooking};
pub use dataset::{Hooked, HostHooks, native_cache, subject};
