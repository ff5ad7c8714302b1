//! `h5jet_write_parallel`: a write that holds nothing past its end, and so can serve a file that was not opened through
//! us.

use std::sync::Arc;

use h5jet_core::engine::WriteBack;
use h5jet_core::pool::Pool;
use h5jet_hdf5::Handle;

use super::{Failure, Hdf5, State, close, write_back};

/// Prepares for the write, which runs on `pool`.
pub fn begin(state: &mut State, pool: Arc<Pool>) {
    state.session.is_self_contained = true;
    state.engine.set_pool(pool);
}

/// Stores what the write left. We hear no more of a handle that `is_native`, so such a handle is forgotten.
pub fn conclude(state: &mut State, hdf5: &dyn Hdf5, handle: Handle, is_native: bool) -> Result<(), Failure> {
    state.session.is_self_contained = false;
    let id = state.datasets.id_of(handle);
    write_back::store(state, hdf5, id.as_slice(), WriteBack::All);
    state.engine.set_pool(state.runtime.pool.clone());
    let Some(id) = id else { return Ok(()) };
    let stored = write_back::check_dataset(state, hdf5, id);
    if is_native {
        // The write fails if its chunks are stuck, so they were never acknowledged.
        if state.datasets[id].handles() == [handle] && state.datasets[id].kept.handle().is_none() {
            write_back::discard(state, hdf5, id);
        }
        close::dataset(state, hdf5, handle, false);
    }
    stored
}
