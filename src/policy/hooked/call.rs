//! One forwarded read or write, with what the hooks are to expect of it.

use std::sync::{Arc, Mutex};

use h5jet_core::Direction;
use h5jet_core::engine::{DatasetCall, Forecast, Help};
use h5jet_core::grid::{Lent, Source, volume};
use h5jet_core::meter::Tally;
use h5jet_hdf5::{Coming, FileSelection, Reason, Request, Slices, Target, TypeCache};
use smallvec::{SmallVec, smallvec};

use super::dataset::{Hooked, HostHooks};
use super::sources::{SourceWalk, Sources};
use crate::policy::hdf5::Hookable;

/// The most bytes that the list of an irregular selection may take.
const MAX_LISTED: usize = 16 << 20;
/// The bytes that a write must exceed for its chunks to be encoded ahead.
const WORTH_GUESSING: u64 = 8 << 10;

/// What the hooks can do for a dataset.
#[derive(Clone)]
pub enum Hooking {
    Dataset(Hooked),
    Virtual(Arc<Mutex<Sources>>),
    Nothing,
}

/// One dataset's part in a forwarded call.
#[derive(Clone)]
pub struct Forwarded {
    /// The request's position in the program's call.
    pub position: usize,
    pub tally: Arc<Tally>,
    /// Why the call does not take the direct route.
    pub reason: Reason,
    pub hooking: Hooking,
}

/// A dataset whose stored chunks HDF5 may decode.
enum Decoded {
    Dataset {
        /// The dataset's place among the forecast's parts.
        part: usize,
        selection: FileSelection,
        reason: Reason,
        has_begun: bool,
    },
    Sources(Box<SourceWalk>),
}

pub struct HookedCall {
    pub forecast: Forecast,
    pub later: LaterDatasets,
    /// The slices in which a read of a virtual dataset is best forwarded.
    pub slices: Option<Slices>,
    /// Whether the forecast has every chunk that a write will touch.
    pub is_known: bool,
    /// Whether [`HookedCall::conclude`] has anything to do.
    pub needs_conclusion: bool,
}

/// The datasets whose stored chunks have yet to be looked for.
#[derive(Default)]
pub struct LaterDatasets {
    datasets: SmallVec<[Decoded; 1]>,
    /// Whether the call is for several datasets.
    is_multiple: bool,
}

impl Hooking {
    /// Whether a call of so many `elements` can do without [`HookedCall::begin`]. A write can if it is tiny, or covers no
    /// chunk.
    #[inline]
    pub fn is_quick(&self, is_write: bool, elements: Option<u64>) -> bool {
        let is_small = |hooked: &Hooked| {
            let plan = &hooked.dataset.plan;
            let most = (plan.grid.volume() / 2).max(WORTH_GUESSING / plan.element_bytes().max(1));
            elements.or_else(|| volume(&plan.grid.max)).is_some_and(|count| count <= most)
        };
        match self {
            Hooking::Dataset(hooked) => !is_write || hooked.dataset.help != Help::Ahead || is_small(hooked),
            Hooking::Virtual(_) => false,
            Hooking::Nothing => true,
        }
    }

    /// Counts a call. One on a virtual dataset is counted once its sources are known.
    #[inline]
    pub fn count(&self, tally: &Tally, direction: Direction, reason: Reason) {
        match self {
            Hooking::Dataset(hooked) => match hooked.objection() {
                None => tally.hooked(direction, reason.key()),
                Some(objection) => tally.forwarded(direction, objection.key()),
            },
            Hooking::Virtual(_) => {}
            Hooking::Nothing => tally.forwarded(direction, reason.key()),
        }
    }
}

impl LaterDatasets {
    #[inline]
    fn add(&mut self, hooked: &Hooked, part: usize, request: &Request, reason: Reason) {
        if hooked.dataset.help == Help::Ahead && !hooked.dataset.plan.pipeline.costly().is_empty() {
            self.datasets.push(Decoded::Dataset {
                part,
                selection: request.file_selection(),
                reason,
                has_begun: false,
            });
        }
    }

    /// Moves on to a slice of a virtual dataset.
    pub fn begin_slice(&mut self, number: u64) {
        if let [Decoded::Sources(walk)] = &mut self.datasets[..] {
            walk.slice = number;
        }
    }

    /// The stored chunks that the call needs of its next dataset, now that HDF5 is decoding a chunk of the one at the
    /// address `owner`. Any other may have no index to look chunks up in.
    pub fn next(&mut self, hdf5: &dyn Hookable, forecast: &mut Forecast, owner: u64) -> Option<Coming> {
        self.datasets.iter_mut().find_map(|decoded| match decoded {
            Decoded::Dataset { part, selection, reason, has_begun } => {
                let DatasetCall { dataset, source } = &forecast.parts()[*part];
                // A collective read does not tell whose chunk it has.
                let is_due = dataset.address == owner || !self.is_multiple && *reason == Reason::Mpi;
                if !is_due || std::mem::replace(has_begun, true) || !forecast.has_help(&dataset.plan) {
                    return None;
                }
                // With this reason the file is a plain one, and has on disk all that HDF5 has stored.
                hdf5.coming(*selection, dataset, source.is_some(), *reason == Reason::Lossy)
            }
            Decoded::Sources(walk) => walk.next(hdf5, forecast),
        })
    }
}

impl HookedCall {
    /// Prepares a [quick](Hooking::is_quick) call on one dataset.
    #[inline]
    pub fn quick(host: HostHooks, hooked: &Hooked, request: &Request, reason: Reason) -> HookedCall {
        let mut later = LaterDatasets::default();
        later.add(hooked, 0, request, reason);
        let forecast =
            Forecast::new(host.hooks, smallvec![DatasetCall { dataset: hooked.dataset.clone(), source: None }]);
        HookedCall { forecast, later, slices: None, is_known: false, needs_conclusion: false }
    }

    /// Prepares any call, and begins to encode the chunks that it covers. This may open a virtual dataset's sources,
    /// so if it has one, no connector's state may be locked.
    pub fn begin(host: HostHooks, hdf5: &dyn Hookable, requests: &mut [Request], parts: &[Forwarded]) -> HookedCall {
        let (mut calls, mut later, mut is_known) = (SmallVec::new(), LaterDatasets::default(), true);
        later.is_multiple = parts.len() > 1;
        let (mut sources, mut slices) = (Vec::new(), None);
        for Forwarded { position, tally, reason, hooking } in parts {
            let request = &mut requests[*position];
            match hooking {
                Hooking::Dataset(hooked) => {
                    let source = if request.is_write() { lend(host, hdf5, hooked, request) } else { Err(*reason) };
                    // The first write to a dataset that is allocated late also filters every chunk's fill.
                    is_known &= !hooked.allocates_late && matches!(source, Ok(_) | Err(Reason::EmptySelection));
                    later.add(hooked, calls.len(), request, *reason);
                    calls.push(DatasetCall { dataset: hooked.dataset.clone(), source: source.ok() });
                }
                Hooking::Virtual(known) => match SourceWalk::begin(host, hdf5, known, request, tally, &mut sources) {
                    Some(mut walk) => {
                        slices = walk.slices.take().filter(|_| parts.len() == 1);
                        tally.hooked(request.direction(), reason.key());
                        later.datasets.push(Decoded::Sources(Box::new(walk)));
                    }
                    None => tally.forwarded(request.direction(), reason.key()),
                },
                Hooking::Nothing => is_known &= matches!(reason, Reason::NoFilters | Reason::NotChunked),
            }
        }
        let mut forecast = Forecast::new(host.hooks, calls);
        for source in sources {
            forecast.include(source);
        }
        if forecast.parts().iter().any(|part| part.source.is_some()) {
            let is_alone = matches!(parts, [only] if only.reason != Reason::Driver);
            forecast.begin_write(is_alone && !hdf5.has_callbacks());
        }
        HookedCall { forecast, later, slices, is_known, needs_conclusion: true }
    }

    /// Ends the call, once HDF5 has returned. The requests must not have been dropped yet.
    pub fn conclude(mut self, hdf5: &dyn Hookable, has_succeeded: bool) {
        if has_succeeded {
            self.forecast.outlive_write();
        }
        for decoded in self.later.datasets {
            if let Decoded::Sources(walk) = decoded {
                walk.end(hdf5);
            }
        }
    }
}

/// Lends a write's buffer, if we can tell what the write puts in the chunks.
fn lend(host: HostHooks, hdf5: &dyn Hookable, hooked: &Hooked, request: &mut Request) -> Result<Source, Reason> {
    let dataset = &hooked.dataset;
    if dataset.help != Help::Ahead || !dataset.is_sized || !hdf5.writes_plainly() {
        return Err(Reason::Transform);
    }
    // Another handle, or another process, may have changed the extent.
    let (extent, _) = hdf5.extents(request.dataset())?;
    if extent.len() != dataset.plan.grid.chunk.len() {
        return Err(Reason::InvalidCall);
    }
    let target = Target {
        grid: dataset.plan.grid.clone(),
        extent: &extent,
        limit: MAX_LISTED,
        tracer: host.runtime.meters.tracer,
    };
    match hdf5.lend(request, target, &mut TypeCache::default())? {
        Lent::Source(source) => Ok(source),
        Lent::Destination(_) => Err(Reason::InvalidCall),
    }
}
