//! Collective writes to MPI files.
//!
//! The program's call always goes to HDF5 as it is, since direct chunk I/O is unsafe there. Only the filters are ours.

mod merge;
mod party;

use std::sync::Arc;

use tracing::debug;

use super::bind::Binding;
use super::io::Part;
use super::state::{Failure, State};
use crate::config;
use crate::engine::{Id, Plan, Share, Substitute};
use crate::grid::Loan;
use crate::host::abi::Status;
use crate::host::{Call, Handle, Swapped, Target, substituting};
use crate::report::{Direction, Reason, Tally};
use crate::trace::{Activity, span};
pub use party::Parties;

/// A call between its beginning and its conclusion, while HDF5 has it.
pub struct Collective {
    substitute: Substitute,
    /// The dataset of each of the substitute's shares.
    datasets: Vec<Handle>,
    swapped: Swapped,
    /// The file, if its ranks have agreed on this call and will on its outcome.
    party: Option<Handle>,
    tally: Arc<Tally>,
    /// They end after the substitute, whose tasks use them.
    _loans: Vec<Loan>,
}

impl Collective {
    pub fn run(&mut self, forward: impl FnOnce() -> Status) -> Status {
        let _span = span(Activity::Write);
        self.tally.timed(|| substituting(&mut self.substitute, forward))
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
        let is_parallel = |id: &Id| matches!(self.datasets[id].binding, Some(Binding::Parallel(_)));
        let Some(first) = ids.iter().position(is_parallel).filter(|_| call.is_collective()) else { return Ok(None) };
        let plans: Vec<_> = ids.iter().map(|id| self.parallel_plan(*id)).collect();
        let stages = plans.iter().flatten().flat_map(|plan| plan.pipeline.stages());
        let swapped = call.swap_filters(stages.map(|stage| stage.recipe.id));
        // Whether we know of every chunk that this rank will touch.
        let (mut shares, mut datasets, mut loans, mut is_known) = (Vec::new(), Vec::new(), Vec::new(), true);
        for ((part, id), plan) in parts.iter().zip(ids).zip(plans) {
            match plan.and_then(|plan| swapped.as_ref().map(|_| plan).ok_or(Reason::Mpi)) {
                Ok(plan) => {
                    // SAFETY: the caller's promise.
                    let loan = unsafe { lend(call, &plan, part) };
                    // The first write to a dataset that is allocated late also filters every chunk's fill.
                    let is_late =
                        matches!(&self.datasets[id].binding, Some(Binding::Parallel(Ok(b))) if b.allocates_late);
                    is_known &= !is_late && matches!(loan, Ok(_) | Err(Reason::EmptySelection));
                    plan.tally.accelerated(Direction::Write);
                    shares.push(Share { plan, transfer: loan.as_deref().ok().cloned() });
                    datasets.push(part.dataset);
                    loans.extend(loan);
                }
                Err(reason) => {
                    is_known &= !matches!(self.datasets[id].binding, Some(Binding::Parallel(_)));
                    self.datasets[id].tally.forwarded(Direction::Write, reason);
                }
            }
        }
        debug!(datasets = shares.len(), is_known, "standing in for the filters of a collective write");
        let (mut substitute, tally) = (self.engine.substitute(shares), self.datasets[&ids[first]].tally.clone());
        substitute.forecast.begin();
        let swapped = swapped.unwrap_or_default();
        let mut collective =
            Collective { substitute, datasets, swapped, party: None, tally: tally.clone(), _loans: loans };
        match tally.timed(|| self.agree(call, parts, parts[first].dataset, is_known, &mut collective)) {
            Ok(()) => Ok(Some(collective)),
            Err(failure) => {
                call.restore_filters(collective.swapped);
                Err(failure)
            }
        }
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

    fn parallel_plan(&self, id: Id) -> Result<Arc<Plan>, Reason> {
        match &self.datasets[&id].binding {
            Some(Binding::Parallel(Ok(bound))) => bound.writable.map(|()| bound.plan.clone()),
            Some(Binding::Parallel(Err(reason)) | Binding::Forward(reason) | Binding::Unchunked(reason)) => {
                Err(*reason)
            }
            // HDF5 refuses datasets of two files.
            Some(Binding::Accelerate(_)) | None => Err(Reason::InvalidCall),
        }
    }
}

/// # Safety
/// As for [`State::begin_transfer`].
#[allow(unsafe_code)]
unsafe fn lend(call: &Call, plan: &Plan, part: &Part) -> Result<Loan, Reason> {
    let ((extent, _), limit) = (call.extents(part.dataset)?, (config::memory() / 8).max(1 << 20));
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
