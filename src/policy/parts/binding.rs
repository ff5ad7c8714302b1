//! What was decided about a dataset at its first read or write.

use std::sync::Arc;

use h5jet_core::codec::FilterSpec;
use h5jet_core::engine::Plan;
use h5jet_core::grid::Dims;
use h5jet_hdf5::{ChunkIndex, Failed, Handle, Reason, TypeCache};

use crate::policy::Hdf5;
use crate::policy::filters::RegisteredFilters;

pub enum Binding {
    /// We do the dataset's chunk I/O.
    Accelerate(Box<Bound>),
    Mpi(Box<MpiBinding>),
    Forward(Reason),
    /// The dataset is not chunked, and we have had no need to ask whether it is virtual.
    Unchunked(Reason),
}

/// A dataset whose filters we can run.
pub struct Bound {
    pub plan: Arc<Plan>,
    pub index: ChunkIndex,
    pub writable: Result<(), Reason>,
    pub filters: RegisteredFilters,
    pub types: TypeCache,
    /// The dataset's extent, unless it may have changed. Every change passes through a barrier.
    pub extent: Option<Dims>,
    /// The extent within which we may hold chunks. Anything smaller is a shrink.
    pub reach: Dims,
    /// Whether the engine has been given any data.
    pub written: bool,
    /// Whether HDF5 allocates all of the extent when the first chunk is stored, which then cannot wait for it to grow.
    pub allocates_late: bool,
}

/// A dataset with filters on an MPI driver, with what the ranks need to know of it.
pub struct MpiBinding {
    pub filters: Vec<FilterSpec>,
    pub chunk_bytes: usize,
    /// Whether this rank has read the dataset, and so may have its chunks in HDF5's cache.
    pub was_read: bool,
}

impl Binding {
    /// The plan and filters, if the dataset takes the direct route.
    pub fn bound(&self) -> Option<&Bound> {
        if let Binding::Accelerate(bound) = self { Some(bound) } else { None }
    }
}

impl Bound {
    pub fn current_extent(&mut self, hdf5: &dyn Hdf5, dataset: Handle) -> Result<Dims, Failed> {
        if let Some(extent) = &self.extent {
            return Ok(Dims::from_slice(extent));
        }
        let (extent, _) = hdf5.extents(dataset)?;
        self.extend_reach(&extent);
        Ok(self.extent.insert(extent).clone())
    }

    pub fn extend_reach(&mut self, extent: &[u64]) {
        for (reach, len) in self.reach.iter_mut().zip(extent) {
            *reach = (*reach).max(*len);
        }
    }
}
