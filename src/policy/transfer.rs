//! A read or write of one dataset or several, as a series of [`Step`]s. The state is unlocked between steps, which is
//! when the callback forwards what is HDF5's to do.

use h5jet_core::Direction;
use h5jet_core::engine::{Error, Id, WriteBack};
use h5jet_core::grid::{Lent, Source};
use h5jet_core::meter::Activity;
use h5jet_hdf5::{Handle, Reason, Request};
use smallvec::SmallVec;
use tracing::debug;

use super::collective::Collective;
pub use super::hand_over::store_sources;
use super::hooked::Forwarded;
use super::parts::Binding;
use super::route::{self, Accepted, Route};
use super::{Failure, Hdf5, State, bind, collective_write, hand_over, limits, write_back};
use crate::runtime::LOG_TARGET;
use crate::runtime::progress::ProgressBar;

/// A list that nearly always has one item.
pub type Few<T> = SmallVec<[T; 1]>;

/// What the callback is to do next.
pub enum Step {
    Done,
    /// Nothing has been done: this dataset's marks are to be read, and the call begun again.
    ReadMarks(Handle),
    /// The whole call is to be forwarded through this, and then concluded.
    Collective(Box<Collective>),
    Forward(Forward),
}

/// Requests for HDF5 to do, in one call.
pub struct Forward {
    /// The requests. The first one's dataset is charged the time.
    pub parts: Few<Forwarded>,
    /// A virtual dataset that is being read. The read is to be repeated while [`store_sources`] finds anything.
    pub probing: Option<Id>,
    /// The requests to [`run`] once HDF5 has succeeded.
    pub then: Few<Ours>,
}

/// A request that we will do ourselves.
pub struct Ours {
    position: usize,
    id: Id,
    accepted: Accepted,
}

/// Routes each request, and does them all if none is HDF5's.
pub fn begin(state: &mut State, hdf5: &dyn Hdf5, requests: &mut [Request]) -> Result<Step, Failure> {
    let ids = requests.iter().map(|request| attach_and_bind(state, hdf5, request)).collect::<Result<Few<_>, _>>()?;
    if requests.first().is_some_and(Request::is_write) {
        if let Some(unread) = ids.iter().position(|id| state.needs_marks(*id)) {
            return Ok(Step::ReadMarks(requests[unread].dataset()));
        }
        if let Some(collective) = collective_write::begin(state, hdf5, requests, &ids)? {
            return Ok(Step::Collective(Box::new(collective)));
        }
    }
    let routes: Few<_> =
        requests.iter_mut().zip(ids).map(|(request, id)| (id, route::choose(state, hdf5, id, request))).collect();
    let must_stay_whole = must_stay_whole(state, &routes);
    let (mut ours, mut parts, mut probing) = (Few::new(), Few::new(), None);
    for (position, (id, route)) in routes.into_iter().enumerate() {
        let reason = match route {
            Route::Direct(_) if must_stay_whole => Reason::OtherDataset,
            Route::Direct(accepted) => {
                ours.push(Ours { position, id, accepted });
                continue;
            }
            Route::Forward(reason) => reason,
        };
        let request = &mut requests[position];
        request.end_loan();
        // A write to a virtual dataset has everything stored.
        if request.is_write() && reason != Reason::Virtual {
            limits::before_forwarded_write(state, hdf5, id, || hdf5.request_bytes(request));
        }
        if reason == Reason::Virtual && !request.is_write() && hand_over::may_probe_sources(state, hdf5) {
            store_sources(state, hdf5, id)?;
            probing = Some(id);
        } else {
            hand_over::for_call(state, hdf5, request.direction(), id, reason)?;
        }
        parts.push(hand_over::forwarded(state, hdf5, (position, request), id, reason));
    }
    if parts.is_empty() {
        run(state, hdf5, requests, ours)
    } else {
        Ok(Step::Forward(Forward { parts, probing, then: ours }))
    }
}

/// Has the engine do requests, in order. A request that the engine cannot finish is HDF5's to do before the rest.
pub fn run(state: &mut State, hdf5: &dyn Hdf5, requests: &mut [Request], ours: Few<Ours>) -> Result<Step, Failure> {
    let mut rest = ours.into_iter();
    while let Some(Ours { position, id, accepted: Accepted { extent, lent } }) = rest.next() {
        let direction = requests[position].direction();
        let bound = state.datasets[id].accelerated().ok_or(Failure::ClosedDuringCall)?;
        let is_first_write = direction == Direction::Write && !std::mem::replace(&mut bound.written, true);
        let must_store_now = is_first_write && bound.allocates_late;
        let tally = bound.plan.tally.clone();
        let bytes = lent.elements().saturating_mul(bound.plan.element_bytes());

        debug!(target: LOG_TARGET, ?direction, id, elements = lent.elements(), chunks = lent.chunk_count(), "accelerating");
        let outcome = tally.timed(|| match &lent {
            Lent::Source(source) => write(state, hdf5, id, source, bytes),
            Lent::Destination(destination) => {
                let _span = state.runtime.meters.tracer.span(Activity::Read);
                write_back::drive(state, hdf5, |engine, store| engine.read(store, id, destination, &extent))
            }
        });
        requests[position].end_loan();
        if let Err(error @ (Error::NeedsHdf5 | Error::Memory(_))) = &outcome {
            let reason = if *error == Error::NeedsHdf5 { Reason::UnusualChunk } else { Reason::ShortOfMemory };
            // Doing again what was done so far changes nothing.
            hand_over::for_call(state, hdf5, direction, id, reason)?;
            let part = hand_over::forwarded(state, hdf5, (position, &requests[position]), id, reason);
            return Ok(Step::Forward(Forward { parts: [part].into(), probing: None, then: rest.collect() }));
        }
        if must_store_now {
            write_back::store(state, hdf5, &[id], WriteBack::AllAndKeep);
        }
        state.datasets[id].thrashing.note_accelerated();
        tally.accelerated(direction);
        write_back::check_intact(state, id)?;
        if direction == Direction::Write {
            write_back::check_stored(state, hdf5, id)?;
        }
        outcome.map_err(|cause| Failure::Transfer { dataset: state.datasets[id].describe(hdf5), cause })?;
    }
    Ok(Step::Done)
}

fn write(state: &mut State, hdf5: &dyn Hdf5, id: Id, source: &Source, bytes: u64) -> Result<(), Error> {
    state.datasets.note_dirty(id);
    let holding = limits::holding_for(state, hdf5, id, bytes);
    let runtime = state.runtime;
    let _span = runtime.meters.tracer.span(Activity::Write);
    write_back::drive(state, hdf5, |engine, store| {
        if runtime.settings.progress {
            store.progress = Some(ProgressBar::new(source.chunk_count()));
        }
        engine.write(store, id, source, holding)
    })
}

/// Makes way for a read or write through a handle that was opened with the native connector.
pub fn before_native(state: &mut State, hdf5: &dyn Hdf5, request: &Request) -> Result<(), Failure> {
    let id = state.datasets.attach(hdf5, request.dataset())?;
    let is_virtual = !state.engine.is_empty() && hdf5.is_virtual(request.dataset());
    if request.is_write() {
        state.fork.adopt_file_of(id, &state.datasets, &mut state.engine);
        if !is_virtual {
            limits::before_forwarded_write(state, hdf5, id, || hdf5.request_bytes(request));
        }
        hand_over::stop_rounding(state, hdf5, id);
    }

    let reason = if is_virtual { Reason::Virtual } else { Reason::OpenNatively };
    state.datasets[id].tally.forwarded(request.direction(), reason.key());
    hand_over::for_call(state, hdf5, request.direction(), id, reason)
}

/// Finds a request's dataset, and makes it bound and fit for I/O.
fn attach_and_bind(state: &mut State, hdf5: &dyn Hdf5, request: &Request) -> Result<Id, Failure> {
    let handle = request.dataset();
    let id = state.datasets.attach(hdf5, handle)?;
    let is_reopened = std::mem::take(&mut state.datasets[id].is_reopened);
    if let Some(bound) = state.datasets[id].binding.as_ref().and_then(Binding::bound)
        && !bound.filters.still_hold(hdf5, is_reopened)
    {
        write_back::store(state, hdf5, &[id], WriteBack::All);
        state.unbind(id);
    }
    let is_first = state.datasets[id].binding.is_none();
    bind::bind(state, hdf5, id, handle);
    if is_reopened && state.datasets[id].accelerated().is_some() {
        // HDF5 would read the dataset's chunks afresh, and so see what another process has written.
        let stamp = limits::file_room(state, hdf5, id).disk.stamp();
        if std::mem::replace(&mut state.datasets[id].stamp, stamp) != stamp || stamp.is_none() {
            state.engine.forget_clean(id);
        }
    }
    let is_unresolved = matches!(state.datasets[id].binding, Some(Binding::Unchunked(_)));
    let may_matter = !is_first || !state.engine.is_empty() || state.rules.uses_marks();
    if is_unresolved && (may_matter || hdf5.may_be_large_and_virtual(request)) {
        bind::resolve_layout(state, hdf5, id, handle);
    }
    if request.is_write() {
        state.fork.adopt_file_of(id, &state.datasets, &mut state.engine);
        // On stock HDF5 an earlier write would have failed, and the program would have gone no further.
        write_back::retry(state, hdf5, &state.stuck_in(Some(state.datasets[id].file())))?;
    } else {
        collective_write::before_read(state, hdf5, id, handle);
        let _ = write_back::retry_if_stranded(state, hdf5, id);
    }
    write_back::check_intact(state, id)?;
    Ok(id)
}

/// Whether HDF5 must see all of a call on several datasets: to refuse it, or to keep overlapping parts in order.
fn must_stay_whole(state: &State, routes: &[(Id, Route)]) -> bool {
    let is_also_direct =
        |dataset: Id| routes.iter().any(|(id, route)| *id == dataset && matches!(route, Route::Direct(_)));
    routes.iter().any(|(id, route)| {
        let is_in_other_file = state.datasets[*id].file() != state.datasets[routes[0].0].file();
        is_in_other_file || matches!(route, Route::Forward(reason) if *reason == Reason::Virtual || is_also_direct(*id))
    })
}
