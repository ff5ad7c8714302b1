//! Keeps a lossy filter from losing more than it would on stock HDF5.
//!
//! We write such a dataset only in whole chunks, and keep those that HDF5's cache would be [holding](Recent). Before any
//! other use of it, they are written through HDF5, which leaves its cache as it would have been. The dataset is then
//! HDF5's until it is closed, since our direct I/O would push chunks out of that cache early.

use super::state::State;
use crate::engine::{Id, Recent, Settle};
use crate::host::{Call, Handle};

pub enum Custody {
    Ours(Recent),
    /// HDF5's cache may hold values that have not been through the filters.
    Hdf5,
}

impl Default for Custody {
    fn default() -> Custody {
        Custody::Ours(Recent::default())
    }
}

impl Custody {
    pub fn holds_chunks(&self) -> bool {
        matches!(self, Custody::Ours(recent) if !recent.is_empty())
    }

    /// For when the chunks must not be written again.
    pub fn drop_chunks(&mut self) {
        if self.holds_chunks() {
            *self = Custody::default();
        }
    }
}

impl State {
    /// Prepares for HDF5 to use a dataset, lossy or not, through its own cache. `changes` is whether it will write.
    pub fn yield_custody(&mut self, call: &Call, id: Id, changes: bool) {
        let dataset = self.dataset(id);
        if !changes && !dataset.custody.holds_chunks() {
            return;
        }
        let Custody::Ours(recent) = std::mem::replace(&mut dataset.custody, Custody::Hdf5) else { return };
        let (Some(handle), Some(list), false) = (dataset.handle(), self.default_list, recent.is_empty()) else {
            return;
        };
        self.dataset(id).may_keep = false;
        recent.chunks().for_each(|(index, _)| self.engine.forget_chunk(&(id, index.clone())));
        self.settle(call, &[id], Settle::All);
        self.engine.forget(id);
        if let Err(cause) = call.write_through_cache(handle, list, recent.chunk(), recent.chunks()) {
            self.record_loss(call, id, &cause);
        }
    }

    /// When an extent shrinks, HDF5 rewrites the chunks that are cut.
    pub fn before_resize(&mut self, call: &Call, id: Id, handle: Handle, new: impl FnOnce(usize) -> crate::grid::Dims) {
        let may_be_lossy =
            self.datasets[&id].binding.is_none() || self.bound(id).is_some_and(|bound| bound.loses_each_pass());
        if may_be_lossy
            && let Ok((extent, _)) = call.extents(handle)
            && new(extent.len()).iter().zip(&extent).any(|(new, old)| new < old)
        {
            self.yield_custody(call, id, true);
        }
    }
}
