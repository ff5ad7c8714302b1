//! Has the hooks answer for a dataset's filters.

use std::sync::Arc;

use h5jet_core::codec::{Loss, MAX_CHUNK_BYTES, id};
use h5jet_core::engine::{Fill, Help, HookedDataset, Hooks, NativeCache, Plan, Registration};
use h5jet_core::meter::Tally;
use h5jet_hdf5::{ChunkCache, Chunking, Handle, Reason};

use crate::policy::Hdf5;
use crate::policy::filters::{self, Filters};
use crate::policy::hdf5::Hookable;
use crate::runtime::Runtime;
use crate::runtime::report::Subject;

/// The largest chunk cache that any HDF5 has by default. Only a larger cache outweighs a budget that the user chose.
const DEFAULT_CACHE: usize = 8 << 20;

/// One host's filter hooks.
#[derive(Clone, Copy)]
pub struct HostHooks {
    pub runtime: &'static Runtime,
    pub hooks: &'static Hooks,
}

/// A dataset that the hooks answer for.
#[derive(Clone)]
pub struct Hooked {
    pub dataset: Arc<Registration>,
    /// Why one of the filters cannot run on the workers.
    objection: Option<Reason>,
    /// Whether HDF5 allocates all of the extent when the first chunk is stored.
    pub allocates_late: bool,
}

impl Hooked {
    /// Why a call gains nothing from the hooks, if it does not.
    #[inline]
    pub fn objection(&self) -> Option<Reason> {
        self.objection.filter(|_| self.dataset.help == Help::Timing)
    }
}

/// What the report calls a dataset that no rule has changed.
pub fn subject(hdf5: &dyn Hdf5, dataset: Handle) -> Subject {
    let filters = hdf5.filters(dataset).unwrap_or_default().iter().map(|filter| id::name(filter.id)).collect();
    Subject { file: hdf5.file_name(dataset), name: hdf5.dataset_name(dataset), filters, rule: None }
}

/// HDF5's chunk cache for a dataset, as the engine knows it.
pub fn native_cache(runtime: &Runtime, cache: ChunkCache) -> NativeCache {
    NativeCache {
        bytes: if cache.slots == 0 { 0 } else { cache.bytes },
        slots: cache.slots,
        claimable: cache.bytes > DEFAULT_CACHE || runtime.chosen_memory().is_none(),
    }
}

impl HostHooks {
    /// Makes the hooks of a new host, which last for good.
    pub fn new(runtime: &'static Runtime) -> HostHooks {
        HostHooks { runtime, hooks: Box::leak(Box::new(Hooks::new(runtime.pool.clone(), runtime.meters.clone()))) }
    }

    /// Hooks a chunked dataset's filters, or says why they cannot be hooked. `loss` is what a rule allows.
    pub fn hook(
        self,
        hdf5: &dyn Hookable,
        dataset: Handle,
        tally: Arc<Tally>,
        loss: Option<&Loss>,
    ) -> Result<Hooked, Reason> {
        let _independent = hdf5.independent_metadata(dataset).ok_or(Reason::QueryFailed)?;
        let Chunking { grid, chunk_bytes, allows_direct, is_plain, filters: specs, fill, allocates_late, .. } =
            hdf5.chunking(dataset)?;
        let Filters { pipeline, objection, .. } =
            filters::choose(hdf5, &self.runtime.settings, &specs, chunk_bytes, loss, true)?;
        if pipeline.capacity() > 2 * MAX_CHUNK_BYTES {
            return Err(Reason::ChunkTooLarge);
        }
        if pipeline.has_fz() {
            // The stand-alone plugin tells its errors to the library that calls it, which a hook would hide.
            hdf5.use_our_fz();
        }
        let ids: Vec<_> = specs.iter().map(|spec| spec.id).collect();
        let functions = hdf5.hook_filters(&ids, self.hooks).ok_or(Reason::SerialFilter)?;
        hdf5.ready_driver(dataset);
        // Such chunks have no mask to show that they are raw, and other people's decoders may crash on them.
        let has_raw_chunks = allows_direct == Err(Reason::UnfilteredEdges) && pipeline.has_foreign();
        let objection = objection.or(has_raw_chunks.then_some(Reason::UnfilteredEdges));
        let help = match objection {
            None => Help::Ahead,
            Some(_) if pipeline.stages().iter().any(|stage| stage.filter.is_own_compressor()) => Help::OnTheSpot,
            Some(_) => Help::Timing,
        };
        let cache = native_cache(self.runtime, hdf5.chunk_cache(dataset)?);
        let plan = Plan::new(grid, pipeline, fill.unwrap_or(Fill::Never), cache, tally, self.runtime.helpers.offloads);
        let address = hdf5.header_address(dataset).unwrap_or(0);
        let dataset = HookedDataset { plan: Arc::new(plan), address, functions, is_sized: is_plain, help };
        Ok(Hooked { dataset: Arc::new(self.hooks.register(dataset)), objection, allocates_late })
    }
}
