//! Keeps a lossy filter from losing more than it would on stock HDF5.
//!
//! We write such a dataset only in whole chunks, and keep the chunks that HDF5's cache would be [holding](CacheMirror).
//! Before any other use of the dataset, those chunks are written through HDF5, which leaves its cache as it would have
//! been. The dataset is then HDF5's until it is closed, since our direct I/O would push chunks out of that cache early.

use h5jet_core::engine::CacheMirror;

/// Who has the chunks of a dataset that HDF5's cache would hold.
pub enum LossyCache {
    Mirrored(CacheMirror),
    /// HDF5's cache may hold values that have not been through the filters.
    InHdf5,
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

    #[inline]
    pub fn is_in_hdf5(&self) -> bool {
        matches!(self, LossyCache::InHdf5)
    }

    /// Drops the mirrored chunks, when they must not be written again.
    pub fn drop_chunks(&mut self) {
        if self.holds_chunks() {
            *self = LossyCache::default();
        }
    }
}
