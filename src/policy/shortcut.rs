//! The short way for calls that lie within one chunk which is here already, and for calls that are plainly HDF5's.
//!
//! HDF5 serves a small call in about half a microsecond, less than [the general way](super::transfer) takes to prepare.
//! The short way only copies or counts. It changes nothing about which chunks are dirty or what has been decided, and
//! leaves every doubt to the general way.

use std::sync::Arc;

use h5jet_core::Direction;
use h5jet_core::engine::Id;
use h5jet_core::meter::{Activity, Tally};
use h5jet_hdf5::{BoxLoan, Reason, Request};

use super::hooked::{Hooked, Hooking};
use super::parts::{Binding, Bound};
use super::{Hdf5, State, limits, route};
use crate::runtime::Runtime;

/// Reading the clock takes longer than copying this many elements, so such calls are timed only for a report.
const FEW: u64 = 1024;

pub enum Shortcut {
    Done,
    /// Nothing is left but to forward the call, and to give this tally its time.
    Forward(Option<Arc<Tally>>),
    /// The same, on the hooked route.
    Hooked(Option<Arc<Tally>>, Hooked, Reason),
}

/// Tries the short way. Returns none if the call must go the general way.
#[inline]
pub fn attempt(state: &mut State, hdf5: &impl Hdf5, request: &mut Request) -> Option<Shortcut> {
    let id = state.datasets.id_of(request.dataset())?;
    let is_write = request.is_write();
    let dataset = &state.datasets[id];
    if state.is_troubled() || dataset.is_reopened || is_write && dataset.marks.is_some() && state.needs_marks(id) {
        return None;
    }
    let reason = match dataset.binding.as_ref()? {
        Binding::Accelerate(_) => return within_chunk(state, hdf5, id, request),
        Binding::Forward(reason) => *reason,
        Binding::Mpi(binding) if binding.was_read && !is_write => Reason::Mpi,
        Binding::Mpi(_) | Binding::Unchunked(_) => return None,
    };
    // The general way has seen to the first such call.
    let (reason, hooking) = match &dataset.hooking {
        _ if !reason.allows_hooks() => (reason, &Hooking::Nothing),
        Some(Ok(hooking)) => (reason, hooking),
        Some(Err(reason)) => (*reason, &Hooking::Nothing),
        None => return None,
    };
    let is_handed_over = !dataset.may_keep && dataset.kept.handle().is_none() && (dataset.is_shared || !is_write);
    let elements = hdf5.request_elements(request);
    if !hooking.is_quick(is_write, elements) {
        return None;
    }
    let is_small = elements.is_some_and(|count| count <= FEW);
    if !is_handed_over || is_write && state.engine.dirty_bytes() > 0 && (!is_small || state.limits.count_small_write())
    {
        return None;
    }
    hooking.count(&dataset.tally, request.direction(), reason);
    let tally = (!is_small || state.runtime.report.has_rows()).then(|| dataset.tally.clone());
    Some(match hooking {
        Hooking::Dataset(hooked) => Shortcut::Hooked(tally, hooked.clone(), reason),
        _ => Shortcut::Forward(tally),
    })
}

/// Does a call that lies within one chunk, if that chunk is here or is known to be absent.
#[inline]
fn within_chunk(state: &mut State, hdf5: &impl Hdf5, id: Id, request: &mut Request) -> Option<Shortcut> {
    let (direction, is_write) = (request.direction(), request.is_write());
    let absorbs = is_write && limits::holding(state, id).absorbs();
    let State { engine, runtime, session, datasets, .. } = state;
    let dataset = &mut datasets[id];
    let Some(Binding::Accelerate(bound)) = &mut dataset.binding else { return None };
    if dataset.thrashing.is_thrashing() || !bound.filters.still_hold(hdf5, false) {
        return None;
    }
    let mut loan = hdf5.locate_box(request, &bound.plan.grid, bound.extent.as_ref()?)?;
    let is_timed = loan.piece().elements > FEW || runtime.report.has_rows();
    let choose_copier = |bound: &mut Bound, loan: &mut BoxLoan| {
        hdf5.choose_copier(loan, &mut bound.types).ok()?;
        route::check_transfer_list(session.default_list(), hdf5, &bound.plan, is_write, loan.converts()).ok()
    };
    let meter = CopyMeter { tally: is_timed.then_some(&dataset.tally), runtime };
    if is_write {
        if !engine.stays_held(id, loan.piece(), &bound.plan, absorbs) {
            return None;
        }
        choose_copier(bound, &mut loan)?;
        let chunk = engine.write_held(id, loan.piece())?;
        meter.measure(Activity::Write, || loan.gather(chunk));
    } else if let Some(chunk) = engine.hit(id, &loan.piece().index) {
        choose_copier(bound, &mut loan)?;
        meter.measure(Activity::Read, || loan.scatter(chunk));
    } else if let Some(element) = engine.fill_of_hole(id, &loan.piece().index) {
        choose_copier(bound, &mut loan)?;
        meter.measure(Activity::Read, || loan.fill(element));
    } else if bound.writable == Err(Reason::ReadOnly) && dataset.kept.handle().is_none() && engine.is_likely_absent(id)
    {
        dataset.may_keep = false;
        dataset.tally.forwarded(Direction::Read, Reason::Sparse.key());
        return Some(Shortcut::Forward(meter.tally.cloned()));
    } else {
        return None;
    }
    dataset.tally.accelerated(direction);
    dataset.thrashing.note_accelerated();
    Some(Shortcut::Done)
}

/// Traces a copy, and times it if there is a tally.
struct CopyMeter<'a> {
    tally: Option<&'a Arc<Tally>>,
    runtime: &'a Runtime,
}

impl CopyMeter<'_> {
    #[inline]
    fn measure(&self, activity: Activity, copy: impl FnOnce()) {
        let _span = self.runtime.meters.tracer.span(activity);
        match self.tally {
            Some(tally) => tally.timed(copy),
            None => copy(),
        }
    }
}
