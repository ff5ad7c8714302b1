//! Collective writes to MPI files.
//!
//! The program's call always goes to HDF5 as it is, since direct chunk I/O is unsafe there. Only the filters are ours.

mod file_ranks;
mod merge;

use std::sync::Arc;

use tracing::debug;

use super::bind::{Binding, Bound};
use super::io::Part;
use super::state::{Failure, State};
use crate::codec::FilterSpec;
use crate::engine::{DatasetWrite, HookedWrite, Id, Plan};
use crate::grid::{Loan, volume};
use crate::host::abi::Status;
use crate::host::{Call, Handle, Rescue, Swapped, Target, with_hooks};
use crate::report::{Direction, Reason, Tally};
use crate::trace::{Activity, span};
pub use file_ranks::Collectives;
use file_ranks::RankSummary;

/// A dataset with filters on an MPI driver, where only a collective write is ours to speed up.
pub struct Parallel {
    pub bound: Result<Bound, Reason>,
    listed: Vec<FilterSpec>,
    chunk_bytes: usize,
    /// Whether [`Collectives::note_cached`] has been told of it.
    was_read: bool,
}

impl Parallel {
    /// None if it has no filters.
    pub fn new(call: &Call, dataset: Handle, bound: Result<Bound, Reason>) -> Option<Parallel> {
        let creation = call.creation(dataset).ok()?;
        let listed = creation.filters().ok().filter(|listed| !listed.is_empty())?;
        let chunk_bytes = volume(&creation.chunk().ok()?)? as usize * call.datatype(dataset).ok()?.type_size();
        Some(Parallel { bound, listed, chunk_bytes, was_read: false })
    }

    fn plan(&self) -> Result<Arc<Plan>, Reason> {
        self.bound.as_ref().map_err(|reason| *reason).and_then(|bound| bound.writable.map(|()| bound.plan.clone()))
    }

    fn lacks_filter(&self, call: &Call) -> bool {
        self.listed.iter().any(|filter| !filter.is_optional() && !call.has_filter(filter.id))
    }
}

/// A call between its beginning and its conclusion, while HDF5 has it.
pub struct Collective {
    hooked_write: HookedWrite,
    /// The dataset of each of the substitute's shares.
    datasets: Vec<Handle>,
    swapped: Swapped,
    rescue: Option<Rescue>,
    /// The file, if its ranks have agreed on this call and will on its outcome.
    file_ranks: Option<Handle>,
    tally: Arc<Tally>,
    /// They end after the substitute, whose tasks use them.
    _loans: Vec<Loan>,
}

impl Collective {
    pub fn run(&mut self, forward: impl FnOnce() -> Status) -> Status {
        let _span = span(Activity::Write);
        self.tally.timed(|| with_hooks(&mut self.hooked_write, self.rescue.as_mut(), forward))
    }
}

#[allow(unsafe_code)]
impl State {
    /// None unless this is a collective write with filters. That is the same on every rank.
    ///
    /// # Safety
    /// As for [`State::begin_transfer`].
    pub unsafe fn begin_collective(
        &mut self,
        call: &Call,
        parts: &[Part],
        ids: &[Id],
    ) -> Result<Option<Collective>, Failure> {
        let Some(first) = ids.iter().position(|id| self.parallel(*id).is_some()).filter(|_| call.is_collective())
        else {
            return Ok(None);
        };
        let parallels = || ids.iter().filter_map(|id| self.parallel(*id));
        // Filters that we cannot speed up may still have to be rescued.
        let concerned = parallels().filter(|parallel| file_ranks::is_wanted() || parallel.plan().is_ok());
        let swapped = call.swap_filters(concerned.flat_map(|parallel| &parallel.listed).map(|filter| filter.id));
        let (mut shares, mut datasets, mut loans, mut is_known) = (Vec::new(), Vec::new(), Vec::new(), true);
        for (part, id) in parts.iter().zip(ids) {
            let parallel = self.parallel(*id);
            let plan = parallel.map_or(Err(Reason::Mpi), Parallel::plan);
            match plan.and_then(|plan| swapped.as_ref().map(|_| plan).ok_or(Reason::Mpi)) {
                Ok(plan) => {
                    // SAFETY: the caller's promise.
                    let loan = unsafe { lend(call, &plan, part, self.engine.selection_limit()) };
                    // The first write to a dataset that is allocated late also filters every chunk's fill.
                    let is_late = parallel.iter().flat_map(|parallel| &parallel.bound).any(|b| b.allocates_late);
                    is_known &= !is_late && matches!(loan, Ok(_) | Err(Reason::EmptySelection));
                    plan.tally.accelerated(Direction::Write);
                    shares.push(DatasetWrite { plan, transfer: loan.as_deref().ok().cloned() });
                    datasets.push(part.dataset);
                    loans.extend(loan);
                }
                Err(reason) => {
                    is_known &= parallel.is_none();
                    self.datasets[id].tally.forwarded(Direction::Write, reason);
                }
            }
        }
        debug!(datasets = shares.len(), is_known, "standing in for the filters of a collective write");
        let summary = file_ranks::is_wanted().then(|| {
            let objection = |part: &Part| {
                let ids = [part.memory_type, part.memory_space, part.file_space];
                call.objection(part.dataset, ids, part.buffer.is_null())
            };
            let lack =
                parallels().any(|parallel| parallel.lacks_filter(call)).then_some("a required filter is missing");
            let chunk_bytes = swapped.as_ref().and(parallels().map(|parallel| parallel.chunk_bytes).max());
            RankSummary { objection: lack.or_else(|| parts.iter().find_map(objection)), is_known, chunk_bytes }
        });
        let (mut hooked_write, tally) = (self.engine.hooked_write(shares), self.datasets[&ids[first]].tally.clone());
        hooked_write.forecast.begin();
        let (swapped, timed) = (swapped.unwrap_or_default(), tally.clone());
        let mut collective =
            Collective { hooked_write, datasets, swapped, rescue: None, file_ranks: None, tally, _loans: loans };
        if let Some(summary) = summary
            && let Err(failure) = timed.timed(|| self.agree(call, parts[first].dataset, summary, &mut collective))
        {
            call.restore_filters(collective.swapped);
            return Err(failure);
        }
        Ok(Some(collective))
    }

    /// Fails only if HDF5's call, whose `status` is given, has not.
    pub fn conclude_collective(
        &mut self,
        call: &Call,
        mut collective: Collective,
        status: Status,
    ) -> Result<(), Failure> {
        call.restore_filters(std::mem::take(&mut collective.swapped));
        collective.tally.clone().timed(|| self.agree_on_outcome(call, collective, status >= 0))
    }

    pub fn before_read(&mut self, call: &Call, id: Id, handle: Handle) {
        if let Some(Binding::Parallel(parallel)) = &mut self.dataset(id).binding
            && !std::mem::replace(&mut parallel.was_read, true)
        {
            self.collectives.note_cached(call, handle);
        }
    }

    fn parallel(&self, id: Id) -> Option<&Parallel> {
        if let Some(Binding::Parallel(parallel)) = &self.datasets[&id].binding { Some(parallel) } else { None }
    }
}

/// # Safety
/// As for [`State::begin_transfer`].
#[allow(unsafe_code)]
unsafe fn lend(call: &Call, plan: &Plan, part: &Part, limit: usize) -> Result<Loan, Reason> {
    let (extent, _) = call.extents(part.dataset)?;
    let target = Target { grid: &plan.grid, extent: &extent, direction: Direction::Write, limit };
    let (selection, layout) = call.selections(part.memory_space, part.file_space, &target)?;
    let copier = call.copier(part.dataset, part.memory_type, Direction::Write)?;
    // With the program's leave, HDF5 converts and transforms in the buffer itself.
    if part.buffer.is_null() || call.may_modify_buffer() {
        return Err(Reason::InvalidCall);
    }
    // SAFETY: the program lends HDF5 the selected elements for the length of its call.
    Ok(unsafe { Loan::new(plan.grid.clone(), selection, layout, copier, part.buffer) })
}
