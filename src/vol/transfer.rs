//! The read and write callbacks. They turn HDF5's arrays into [`Request`]s, and take the steps that the policy asks
//! for.
//!
//! As in `callbacks.rs`, all that is unsafe here rests on HDF5's calling with the arguments that it documents.

#![allow(unsafe_op_in_unsafe_fn, clippy::too_many_arguments)]

use std::sync::Arc;

use h5jet_core::Direction;

use h5jet_core::meter::{Activity, Count, Tally};
use h5jet_hdf5::abi::{self, Hid, Object, Status};
use h5jet_hdf5::{Handle, Request};

use super::callbacks::refresh_marks;
use super::connector::Connector;
use super::hooked;
use crate::policy::collective::Collective;
use crate::policy::hooked::{HookedCall, Hooking};
use crate::policy::shortcut::{self, Shortcut};
use crate::policy::transfer::{self, Few, Forward, Step};
use crate::policy::{Failure, bind, collective_write};

/// The arguments of a read or write of `count` datasets.
struct IoArguments {
    direction: Direction,
    native: abi::Io,
    count: usize,
    datasets: *mut Object,
    /// The memory types, the memory spaces and the file spaces.
    ids: [*mut Hid; 3],
    list: Hid,
    buffers: *mut Object,
    token: abi::Request,
}

impl IoArguments {
    #[inline]
    unsafe fn request(&self, i: usize) -> Request {
        let dataset = Handle::new(*self.datasets.add(i));
        let buffer = *self.buffers.add(i);
        Request::new(self.direction, dataset, self.ids.map(|all| *all.add(i)), buffer.cast())
    }

    unsafe fn requests(&self) -> Few<Request> {
        (0..self.count).map(|i| self.request(i)).collect()
    }

    #[inline]
    unsafe fn forward_all(&self) -> Status {
        let [types, memory, file] = self.ids;
        (self.native)(self.count, self.datasets, types, memory, file, self.list, self.buffers, self.token)
    }

    /// Forwards the requests at these positions on the hooked route.
    #[inline]
    unsafe fn forward_hooked(&self, connector: &'static Connector, call: HookedCall, positions: &[usize]) -> Status {
        let tracer = connector.runtime.meters.tracer;
        hooked::forward(&connector.host, call, (self.list, tracer, Activity::calling(self.direction)), |spaces| {
            self.forward(positions, spaces)
        })
    }

    /// Forwards the requests at these positions, in one call. A lone request may be given other `spaces`.
    #[inline]
    unsafe fn forward(&self, positions: &[usize], spaces: Option<[Hid; 2]>) -> Status {
        if positions.len() == self.count && spaces.is_none() {
            return self.forward_all();
        }
        let pick = |all: *mut Object| positions.iter().map(|i| *all.add(*i)).collect::<Few<_>>();
        let mut ids = self.ids.map(|all| positions.iter().map(|i| *all.add(*i)).collect::<Few<_>>());
        if let Some([memory, file]) = spaces {
            (ids[1][0], ids[2][0]) = (memory, file);
        }
        let (mut datasets, mut buffers) = (pick(self.datasets), pick(self.buffers));
        let (datasets, buffers, ids) =
            (datasets.as_mut_ptr(), buffers.as_mut_ptr(), ids.each_mut().map(|ids| ids.as_mut_ptr()));
        IoArguments { count: positions.len(), datasets, ids, buffers, ..*self }.forward_all()
    }
}

#[inline]
fn timed(tally: Option<Arc<Tally>>, forward: impl FnOnce() -> Status) -> Status {
    match tally {
        Some(tally) => tally.timed(forward),
        None => forward(),
    }
}

/// The read or write callback: for our handles if `IS_OURS`, and otherwise for those opened with the native connector.
pub unsafe fn callback<const WRITES: bool, const IS_OURS: bool>(
    connector: &'static Connector,
    count: usize,
    datasets: *mut Object,
    types: *mut Hid,
    memory: *mut Hid,
    file: *mut Hid,
    list: Hid,
    buffers: *mut Object,
    token: abi::Request,
) -> Status {
    let class = &connector.native.dataset;
    let (direction, native) = if WRITES { (Direction::Write, class.write) } else { (Direction::Read, class.read) };
    let call = IoArguments { direction, native, count, datasets, ids: [types, memory, file], list, buffers, token };
    let outcome = if IS_OURS { through_our_handle(connector, &call) } else { through_native_handle(connector, &call) };
    match outcome {
        Ok(status) => status,
        Err(failure) => connector.fail(failure),
    }
}

unsafe fn through_native_handle(connector: &'static Connector, call: &IoArguments) -> Result<Status, Failure> {
    connector.with(call.list, |state, hdf5| {
        for request in &call.requests() {
            transfer::before_native(state, hdf5, request)?;
        }
        Ok(())
    })?;
    Ok(call.forward_all())
}

#[inline]
unsafe fn through_our_handle(connector: &'static Connector, call: &IoArguments) -> Result<Status, Failure> {
    if call.count == 1 {
        match connector.ask(call.list, |state, hdf5| shortcut::attempt(state, hdf5, &mut call.request(0))).flatten() {
            Some(Shortcut::Done) => return Ok(0),
            Some(Shortcut::Forward(tally)) => {
                if let Some(tally) = &tally {
                    count_bytes(connector, &call.request(0), tally, call.list);
                }
                return Ok(timed(tally, || call.forward_all()));
            }
            Some(Shortcut::Hooked(tally, dataset, reason)) => {
                let hooked = HookedCall::quick(connector.filter_hooks, &dataset, &call.request(0), reason);
                return Ok(timed(tally, || call.forward_hooked(connector, hooked, &[0])));
            }
            None => {}
        }
    }
    take_steps(connector, call)
}

/// Does the call the general way. HDF5 gets the requests that are its own first, in one call. Returns HDF5's status.
unsafe fn take_steps(connector: &'static Connector, call: &IoArguments) -> Result<Status, Failure> {
    // Our work cannot be cancelled, and a thread may have no cancellation point but HDF5's reads and writes.
    h5jet_guest::cancellation_point();
    // Dropping the requests ends every loan, so that nothing touches the program's buffers once we have returned.
    let mut requests = call.requests();
    let list = call.list;
    if connector.runtime.report.has_rows() {
        for request in &requests {
            add_to_report(connector, request.dataset(), list);
        }
    }
    let mut step = connector.with(list, |state, hdf5| transfer::begin(state, hdf5, &mut requests))?;
    loop {
        step = match step {
            Step::Done => return Ok(0),
            Step::ReadMarks(dataset) => {
                refresh_marks(connector, dataset, list)?;
                connector.with(list, |state, hdf5| transfer::begin(state, hdf5, &mut requests))?
            }
            Step::Collective(mut collective) => {
                let Collective { call: hooked, rescue, agreed, tally, .. } = &mut *collective;
                let together = (rescue.as_mut(), agreed.as_mut().map(|agreed| agreed as _));
                let _span = connector.runtime.meters.tracer.span(Activity::Write);
                let status = tally.timed(|| hooked::run(hooked, list, together, || call.forward_all()));
                connector.with(list, |state, hdf5| collective_write::conclude(state, hdf5, *collective, status))?;
                return Ok(status);
            }
            Step::Forward(Forward { parts, probing, then }) => {
                let (tally, positions) = (&parts[0].tally, parts.iter().map(|part| part.position).collect::<Few<_>>());
                for part in parts.iter().filter(|part| part.reason.is_unfiltered()) {
                    count_bytes(connector, &requests[part.position], &part.tally, list);
                }
                let mut status = tally.timed(|| {
                    let forward = || call.forward(&positions, None);
                    if parts.iter().all(|part| matches!(part.hooking, Hooking::Nothing)) {
                        return forward();
                    }
                    match connector
                        .unlocked(list, |hdf5| HookedCall::begin(connector.filter_hooks, hdf5, &mut requests, &parts))
                    {
                        Ok(hooked) => call.forward_hooked(connector, hooked, &positions),
                        Err(_) => forward(),
                    }
                });
                // A read that failed may not have come to every source, so it is repeated too.
                while let Some(id) = probing
                    && connector.with(list, |state, hdf5| transfer::store_sources(state, hdf5, id))?
                {
                    connector.host.clear_errors();
                    status = tally.timed(|| call.forward(&positions, None));
                }
                if status < 0 || then.is_empty() {
                    return Ok(status);
                }
                connector.with(list, |state, hdf5| transfer::run(state, hdf5, &mut requests, then))?
            }
        };
    }
}

/// Counts, for the report, the bytes of a write that is forwarded. The dataset must not be virtual, which the
/// policy does not find out while h5jet is disabled.
#[inline]
unsafe fn count_bytes(connector: &'static Connector, request: &Request, tally: &Tally, list: Hid) {
    if request.is_write() && connector.runtime.report.has_rows() && !connector.runtime.settings.disable {
        let _ = connector.unlocked(list, |hdf5| tally.add(Count::ForwardedBytes, hdf5.request_bytes(request) as usize));
    }
}

/// Gives a dataset its row in the report, at its first read or write.
unsafe fn add_to_report(connector: &'static Connector, dataset: Handle, list: Hid) {
    if connector.ask(list, |state, hdf5| bind::is_unbound(state, hdf5, dataset)) == Some(true)
        && let Ok(Some(subject)) = connector.unlocked(list, |hdf5| bind::subject(connector.rules, hdf5, dataset))
    {
        connector.tell(list, move |state, _| bind::report_as(state, dataset, subject));
    }
}
