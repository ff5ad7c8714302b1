//! Chooses the route of one dataset's read or write. The first check that objects gives the reason in the report.

use std::sync::Arc;

use h5jet_core::engine::{Id, Plan, Store};
use h5jet_core::grid::{Dims, Lent};
use h5jet_hdf5::abi::Hid;
use h5jet_hdf5::{Reason, Request, Target};

use super::parts::{Binding, Bound};
use super::{Hdf5, State, limits, write_back};

pub enum Route {
    /// The engine does the call.
    Direct(Accepted),
    /// HDF5 does the call.
    Forward(Reason),
}

/// A call that we have interpreted, with the loan of its buffer.
pub struct Accepted {
    pub extent: Dims,
    pub lent: Lent,
}

type Verdict = Result<(), Reason>;

/// The checks on the call itself. The checks from `limits_leave_room` on may store chunks or ask the file.
const CALL_CHECKS: [fn(&mut Candidate, &Accepted) -> Verdict; 4] =
    [transfer_list_is_plain, is_not_thrashing, limits_leave_room, only_chunk_is_not_overwritten];

/// A call on a dataset whose chunk I/O we can do.
struct Candidate<'a> {
    state: &'a mut State,
    hdf5: &'a dyn Hdf5,
    id: Id,
    plan: Arc<Plan>,
    is_write: bool,
    /// Whether chunks are held that cannot be stored, so that HDF5 could not do the call in any case.
    is_held_back: bool,
}

impl Candidate<'_> {
    fn bound(&mut self) -> &mut Bound {
        self.state.datasets[self.id].accelerated().expect("no check unbinds a dataset")
    }
}

/// Chooses the route of a request. The dataset must be bound.
pub fn choose(state: &mut State, hdf5: &dyn Hdf5, id: Id, request: &mut Request) -> Route {
    match run_checks(state, hdf5, id, request) {
        Ok(accepted) => Route::Direct(accepted),
        Err(reason) => Route::Forward(reason),
    }
}

fn run_checks(state: &mut State, hdf5: &dyn Hdf5, id: Id, request: &mut Request) -> Result<Accepted, Reason> {
    let plan = match state.datasets[id].binding.as_ref().ok_or(Reason::QueryFailed)? {
        Binding::Accelerate(bound) => bound.plan.clone(),
        Binding::Mpi(_) => return Err(Reason::Mpi),
        Binding::Forward(reason) | Binding::Unchunked(reason) => return Err(*reason),
    };
    let is_held_back = state.is_held_back(id);
    let limit = state.engine.selection_limit();
    let tracer = state.runtime.meters.tracer;
    let mut call = Candidate { state, hdf5, id, plan, is_write: request.is_write(), is_held_back };
    if call.is_write {
        call.bound().writable?;
    }
    let extent = call.bound().current_extent(hdf5, request.dataset())?;
    let grid = call.plan.grid.clone();
    let lent = hdf5.lend(request, Target { grid, extent: &extent, limit, tracer }, &mut call.bound().types)?;
    let accepted = Accepted { extent, lent };
    for check in CALL_CHECKS {
        check(&mut call, &accepted)?;
    }
    Ok(accepted)
}

/// Checks that the program's transfer list asks for nothing that direct chunk I/O would skip.
#[inline]
pub fn check_transfer_list(
    default: Option<Hid>,
    hdf5: &(impl Hdf5 + ?Sized),
    plan: &Plan,
    is_write: bool,
    converts: bool,
) -> Verdict {
    if default == Some(hdf5.transfer_list()) {
        return Ok(());
    }
    hdf5.check_transfer_list(!is_write && plan.pipeline.may_verify(), converts)
}

fn object_if(condition: bool, reason: Reason) -> Verdict {
    if condition { Err(reason) } else { Ok(()) }
}

fn transfer_list_is_plain(call: &mut Candidate, accepted: &Accepted) -> Verdict {
    check_transfer_list(
        call.state.session.default_list(),
        call.hdf5,
        &call.plan,
        call.is_write,
        accepted.lent.converts(),
    )
}

/// Objects to a small call on a dataset that is thrashing. Between forwarded calls, each small call of ours would
/// recompress chunks that HDF5 alone keeps cached.
fn is_not_thrashing(call: &mut Candidate, Accepted { lent, .. }: &Accepted) -> Verdict {
    if !call.state.datasets[call.id].thrashing.is_thrashing() || call.is_held_back {
        return Ok(());
    }
    let fits_hdf5s_cache = lent.chunk_count() <= call.plan.native_chunks() as u64;
    object_if(fits_hdf5s_cache && lent.elements() / lent.chunk_count() < call.plan.grid.volume(), Reason::Alternating)
}

fn limits_leave_room(call: &mut Candidate, accepted: &Accepted) -> Verdict {
    let bytes = accepted.lent.elements().saturating_mul(call.plan.element_bytes());
    limits::before_transfer(call.state, call.hdf5, call.id, bytes, call.is_write);
    object_if(!call.is_held_back && !call.state.limits.has_memory_for(&call.plan), Reason::ShortOfMemory)
}

/// Objects to overwriting the only chunk that an index can have. The guards for an overwrite need a second chunk to
/// look up, which some indices have no room for.
fn only_chunk_is_not_overwritten(call: &mut Candidate, accepted: &Accepted) -> Verdict {
    if !call.is_write || call.bound().index.can_overwrite() || call.state.engine.is_dirty(call.id) {
        return Ok(());
    }
    let id = call.id;
    let only = Dims::from_elem(0, accepted.extent.len());
    let needs_guards = call.plan.pipeline.may_skip()
        || write_back::drive(call.state, call.hdf5, |_, store| store.size(id, &only)) != Ok(None);
    object_if(needs_guards, Reason::OnlyChunk)
}
