//! Keeps a lossy filter from losing more than it would on stock HDF5.
//!
//! We write such a dataset only in whole chunks, and keep those that HDF5's cache would be [holding](CacheMirror). Before any
//! other use of it, they are written through HDF5, which leaves its cache as it would have been. The dataset is then
//! HDF5's until it is closed, since our direct I/O would push chunks out of that cache early.

use std::collections::BTreeSet;

use super::rules::missing_values;
use super::state::{Failure, State};
use crate::engine::{CacheMirror, Id, WriteBack};
use crate::grid::Dims;
use crate::host::{Call, Handle};

pub enum LossyCache {
    Mirrored(CacheMirror),
    /// HDF5's cache may hold values that have not been through the filters.
    Hdf5,
}

impl Default for LossyCache {
    fn default() -> LossyCache {
        LossyCache::Mirrored(CacheMirror::default())
    }
}

impl LossyCache {
    pub fn holds_chunks(&self) -> bool {
        matches!(self, LossyCache::Mirrored(mirror) if !mirror.is_empty())
    }

    /// For when the chunks must not be written again.
    pub fn drop_chunks(&mut self) {
        if self.holds_chunks() {
            *self = LossyCache::default();
        }
    }
}

impl State {
    /// Prepares for HDF5 to use a dataset, lossy or not, through its own cache. `changes` is whether it will write.
    pub fn yield_lossy_cache(&mut self, call: &Call, id: Id, changes: bool) -> Result<(), Failure> {
        let LossyCache::Mirrored(mirror) = &self.datasets[&id].lossy_cache else { return Ok(()) };
        let indices: BTreeSet<Dims> = mirror.chunks().map(|(index, _)| index.clone()).collect();
        if !indices.is_empty() {
            self.write_back_if(call, &[id], WriteBack::All, |index| !indices.contains(index));
            self.check_stored(call, id)?;
        } else if !changes {
            return Ok(());
        }
        let dataset = self.dataset(id);
        if let LossyCache::Mirrored(mirror) = std::mem::replace(&mut dataset.lossy_cache, LossyCache::Hdf5)
            && let (Some(handle), Some(list), false) = (dataset.handle(), self.default_list, indices.is_empty())
        {
            self.leave_to_hdf5(call, id, true);
            self.engine.release_claim(id);
            if let Err(cause) = call.write_through_cache(handle, list, mirror.chunk(), mirror.chunks()) {
                self.record_loss(call, id, &cause);
            }
        }
        Ok(())
    }

    /// When an extent shrinks, HDF5 rewrites the chunks that are cut.
    pub fn before_resize(
        &mut self,
        call: &Call,
        id: Id,
        handle: Handle,
        new: impl FnOnce(usize) -> Dims,
    ) -> Result<(), Failure> {
        let may_be_lossy =
            self.datasets[&id].binding.is_none() || self.bound(id).is_some_and(|bound| bound.loses_each_pass());
        let shrinks = |(old, _): (Dims, Dims)| new(old.len()).iter().zip(&old).any(|(new, old)| new < old);
        if !((may_be_lossy || missing_values::are_in_use()) && call.extents(handle).is_ok_and(shrinks)) {
            return Ok(());
        }
        self.dataset(id).is_shared = true;
        self.stop_rounding(call, id);
        if may_be_lossy { self.yield_lossy_cache(call, id, true) } else { Ok(()) }
    }
}
