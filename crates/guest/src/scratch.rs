//! A codec's working state, kept for each thread.

use std::cell::Cell;
use std::thread::LocalKey;

/// Lends `work` this thread's codec state. HDF5 closes files at exit after thread-locals are gone, and then the state
/// lasts for one call.
pub fn with_scratch<S, T>(key: &'static LocalKey<Cell<Option<S>>>, work: impl FnOnce(&mut Option<S>) -> T) -> T {
    let mut state = key.try_with(Cell::take).ok().flatten();
    let result = work(&mut state);
    let _ = key.try_with(|cell| cell.set(state));
    result
}
