//! The hooked route: HDF5 keeps the chunks, and we answer each time that it calls a filter.
//!
//! An answer is a function of the filter's input and parameters alone. Where we can tell which chunks are coming, they
//! are filtered ahead on the pool. Such a *guess* is used only if HDF5 brings the very bytes that it was made from, so
//! a wrong one costs only time. Any other chunk is filtered on the spot, or left to the real filter.

mod answer;
mod dataset;
mod forecast;
mod guesses;
mod hooks;
#[cfg(test)]
mod tests;

pub use answer::Answer;
pub use dataset::{FilterCall, Help, HookedDataset};
pub use forecast::{DatasetCall, Forecast, ReadStored, StoredChunk};
pub use hooks::{Hooks, HooksGuard, Registration};
