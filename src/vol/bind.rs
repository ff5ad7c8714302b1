//! Decides, on a dataset's first read or write, whether we can do its chunk I/O.

use std::sync::Arc;

use super::collective::Parallel;
use super::filters::Filters;
use super::rules::Record;
use super::state::State;
use crate::codec;
use crate::config::{self, Settings};
use crate::engine::{Fill, Id, NativeCache, Plan};
use crate::grid::{Copier, Dims, Grid, volume};
use crate::host::abi::Hid;
use crate::host::{Call, ChunkIndex, Handle, Pairing};
use crate::report::{self, Direction, Reason, Subject};

/// Larger chunks are left to HDF5. LZ4 and Zstandard's reference filters stop at twice this.
pub const MAX_CHUNK_BYTES: u64 = 1 << 30;
/// The largest chunk cache that any HDF5 has by default. Only a larger one outweighs a budget that the user chose.
const DEFAULT_CACHE: usize = 8 << 20;

pub enum Binding {
    Accelerate(Box<Bound>),
    Parallel(Box<Parallel>),
    Forward(Reason),
    /// Not accelerated, and we have had no need to ask whether it is virtual.
    Unchunked(Reason),
}

impl Binding {
    pub fn bound(&self) -> Option<&Bound> {
        match self {
            Binding::Accelerate(bound) => Some(bound),
            Binding::Parallel(parallel) => parallel.bound.as_ref().ok(),
            Binding::Forward(_) | Binding::Unchunked(_) => None,
        }
    }
}

pub struct Bound {
    pub plan: Arc<Plan>,
    pub index: ChunkIndex,
    pub writable: Result<(), Reason>,
    pub filters: Filters,
    /// The dataset's extent, unless it may have changed. Every change passes through a barrier.
    pub extent: Option<Dims>,
    /// The last predefined type that the program gave.
    last_type: Option<(Hid, Pairing)>,
    /// The extent within which we may hold chunks. Anything smaller is a shrink.
    pub reach: Dims,
    /// Whether the engine has been given any data.
    pub written: bool,
    /// HDF5 allocates all of the extent when the first chunk is stored, so that cannot wait for the extent to grow.
    pub allocates_late: bool,
}

impl Bound {
    pub fn loses_each_pass(&self) -> bool {
        self.plan.pipeline.loses_each_pass()
    }

    pub fn current_extent(&mut self, call: &Call, dataset: Handle) -> Result<Dims, Reason> {
        if let Some(extent) = &self.extent {
            return Ok(Dims::from_slice(extent));
        }
        let (extent, _) = call.extents(dataset)?;
        self.extend_reach(&extent);
        Ok(self.extent.insert(extent).clone())
    }

    /// How elements pass between the dataset and the program's `memory` type.
    pub fn copier(
        &mut self,
        call: &Call,
        dataset: Handle,
        memory: Hid,
        direction: Direction,
    ) -> Result<Copier, Reason> {
        let pairing = match self.last_type {
            Some((last, pairing)) if last == memory => pairing,
            _ => {
                let pairing = call.pairing(dataset, memory)?;
                self.last_type = call.is_predefined(memory).then_some((memory, pairing));
                pairing
            }
        };
        call.copier_for(pairing, dataset, memory, direction)
    }

    pub fn extend_reach(&mut self, extent: &[u64]) {
        self.reach.iter_mut().zip(extent).for_each(|(reach, len)| *reach = (*reach).max(*len));
    }
}

/// What the report calls a dataset. It reads the file, which may run the program's code, so the state must not be locked.
pub fn subject(call: &Call, dataset: Handle) -> Option<Subject> {
    let _independent = call.independent_metadata(dataset)?;
    let filters = call.creation(dataset).and_then(|creation| creation.filters()).unwrap_or_default();
    let filters = filters.into_iter().map(|filter| codec::id::name(filter.id)).collect();
    let rule = Record::of(call, dataset).map(|record| record.rule);
    Some(Subject { file: call.file_name(dataset), name: call.dataset_name(dataset), filters, rule })
}

impl State {
    /// Whether a handle's dataset has yet to be bound, and so to get its row in the report.
    pub fn is_unbound(&mut self, call: &Call, handle: Handle) -> bool {
        self.attach(call, handle).is_ok_and(|id| self.datasets[&id].binding.is_none())
    }

    pub fn report_as(&mut self, handle: Handle, subject: Subject) {
        if let Some(&id) = self.by_handle.get(&handle) {
            self.dataset(id).tally = report::tally(subject);
        }
    }

    pub fn bind(&mut self, call: &Call, id: Id, handle: Handle) {
        if self.datasets[&id].binding.is_some() {
            return;
        }
        let _independent = call.independent_metadata(handle);
        let access = match Settings::get().disable {
            true => Err(Reason::Disabled),
            false if self.default_list.is_none() && !self.self_contained => Err(Reason::ShuttingDown),
            false => call.file_access(handle),
        };
        let binding = match call.index_kind(handle) {
            None => Binding::Unchunked(access.err().unwrap_or(Reason::NotChunked)),
            Some(kind) if access == Err(Reason::Mpi) => {
                let parallel = Parallel::new(call, handle, self.plan(call, id, handle, kind, Ok(())));
                parallel.map_or(Binding::Forward(Reason::Mpi), |parallel| Binding::Parallel(Box::new(parallel)))
            }
            Some(kind) => match access.and_then(|writable| self.plan(call, id, handle, kind, writable)) {
                Ok(bound) => {
                    self.engine.open(id, bound.plan.clone());
                    if self.datasets[&id].is_shared || self.has_written_virtually && bound.writable.is_ok() {
                        self.engine.share_with_hdf5(id);
                    }
                    Binding::Accelerate(Box::new(bound))
                }
                Err(reason) => Binding::Forward(reason),
            },
        };
        let first_filter = match (binding.bound(), &binding) {
            (Some(bound), _) => Some(bound.plan.pipeline.stages()[0].spec.id),
            (_, Binding::Unchunked(_) | Binding::Forward(Reason::NoFilters | Reason::Disabled)) => None,
            _ => call.creation(handle).and_then(|list| list.filters()).ok().and_then(|all| Some(all.first()?.id)),
        };
        if first_filter == Some(codec::id::FZ) {
            self.dataset(id).marks.get_or_insert_default();
        }
        self.dataset(id).binding = Some(binding);
        if report::is_started() {
            self.resolve_layout(call, id, handle);
        }
    }

    /// Finds out whether an unchunked dataset is virtual. That takes longer than a small read does.
    pub fn resolve_layout(&mut self, call: &Call, id: Id, handle: Handle) {
        if let Some(binding) = &mut self.dataset(id).binding
            && let Binding::Unchunked(reason) = *binding
        {
            let _independent = call.independent_metadata(handle);
            let is_virtual = reason != Reason::Disabled && call.creation(handle).is_ok_and(|list| list.is_virtual());
            *binding = Binding::Forward(if is_virtual { Reason::Virtual } else { reason });
        }
    }

    /// HDF5's chunk cache for a dataset. Asking is slow, and without a list of its own it is the file's.
    fn native_cache(&mut self, call: &Call, id: Id, handle: Handle) -> Result<NativeCache, Reason> {
        let file = Some(&self.datasets[&id]).filter(|dataset| dataset.may_keep).map(|dataset| dataset.identity.file);
        let cache @ (slots, bytes, preemption) = match self.file_cache {
            Some((known, cache)) if Some(known) == file => cache,
            _ => call.chunk_cache(handle)?,
        };
        self.file_cache = file.map(|file| (file, cache));
        let claimable = bytes > DEFAULT_CACHE || config::chosen_memory().is_none();
        Ok(NativeCache { bytes: if slots == 0 { 0 } else { bytes }, slots, preemption, claimable })
    }

    pub fn bound(&mut self, id: Id) -> Option<&mut Bound> {
        if let Some(Binding::Accelerate(bound)) = &mut self.dataset(id).binding { Some(bound) } else { None }
    }

    fn plan(
        &mut self,
        call: &Call,
        id: Id,
        handle: Handle,
        kind: i32,
        writable: Result<(), Reason>,
    ) -> Result<Bound, Reason> {
        let creation = call.creation(handle)?;
        let listed = creation.filters()?;
        if listed.is_empty() {
            return Err(Reason::NoFilters);
        }
        if !creation.filters_edges()? {
            return Err(Reason::UnfilteredEdges);
        }
        let datatype = call.datatype(handle)?;
        if !datatype.is_plain_type()? {
            return Err(Reason::VariableLength);
        }
        let ((extent, max), chunk) = (call.extents(handle)?, creation.chunk()?);
        let bytes = volume(&chunk).and_then(|elements| elements.checked_mul(datatype.type_size() as u64));
        let bytes = bytes.filter(|bytes| *bytes <= MAX_CHUNK_BYTES).ok_or(Reason::ChunkTooLarge)? as usize;
        if bytes == 0 || chunk.len() != extent.len() || chunk.is_empty() {
            return Err(Reason::UnusualChunk);
        }
        let (filters, pipeline) = Filters::bind(call, &listed, bytes, self.datasets[&id].marks_in_force())?;
        if pipeline.capacity() as u64 > 2 * MAX_CHUNK_BYTES {
            return Err(Reason::ChunkTooLarge);
        }
        let (grid, fill) = (Grid { chunk, max }, creation.fill(&datatype)?.map_or(Fill::Never, Fill::Value));
        let index = ChunkIndex::new(kind, grid.clone(), writable != Err(Reason::ReadOnly));
        let (cache, tally) = (self.native_cache(call, id, handle)?, &self.datasets[&id].tally);
        let (plan, allocates_late) =
            (Arc::new(Plan::new(grid, pipeline, fill, cache, tally.clone())), creation.allocates_late()?);
        let is_plain = listed.iter().all(|filter| filter.id <= codec::id::FLETCHER32);
        let encodes = || is_plain || creation.all_filters_encode(&datatype);
        let writable = writable.and_then(|()| if encodes() { Ok(()) } else { Err(Reason::MissingFilter) });
        let (extent, reach) = (Some(extent.clone()), extent);
        Ok(Bound { plan, index, writable, filters, extent, last_type: None, reach, written: false, allocates_late })
    }
}
