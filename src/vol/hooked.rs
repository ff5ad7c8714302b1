//! Forwards a read or write on the hooked route, for the connector and for the wrappers.

use h5jet_core::meter::{Activity, Tracer};
use h5jet_hdf5::abi::{Hid, Status};
use h5jet_hdf5::{Call, HookScope, Host, Rescue, SharedWrite, Slices};

use super::boundary;
use crate::policy::hooked::HookedCall;

/// Runs the program's call, during which the hooks go by `call`. A collective write may have a `rescue`, and be
/// `shared` with other ranks.
#[inline]
pub fn run(
    call: &mut HookedCall,
    list: Hid,
    (rescue, shared): (Option<&mut Rescue>, Option<&mut dyn SharedWrite>),
    forward: impl FnOnce() -> Status,
) -> Status {
    let HookedCall { forecast, later, .. } = call;
    let mut next = |hdf5: &Call, forecast: &mut _, owner| later.next(hdf5, forecast, owner);
    let shared = shared.map(|shared| shared as _);
    HookScope { forecast, list, next_dataset: Some(&mut next), rescue, shared }.run(forward)
}

/// Runs the program's call as [`run`] does, and concludes it. `forward` may be given other dataspaces than the
/// program's, for memory and the file, and then may be called several times.
///
/// # Safety
/// As for [`Call::new`].
#[inline]
pub unsafe fn forward(
    host: &'static Host,
    mut call: HookedCall,
    (list, tracer, activity): (Hid, Tracer, Activity),
    forward: impl Fn(Option<[Hid; 2]>) -> Status,
) -> Status {
    let _span = tracer.span(activity);
    let status = match call.slices.take() {
        // SAFETY: the caller's promise.
        Some(slices) => unsafe { forward_slices(host, (&mut call, &slices), list, &forward) },
        None => run(&mut call, list, (None, None), || forward(None)),
    };
    if call.needs_conclusion || call.forecast.has_guesses() {
        // SAFETY: the caller's promise.
        boundary::run_quietly(|| call.conclude(&unsafe { Call::new(host, list) }, status >= 0));
    }
    status
}

/// # Safety
/// As for [`Call::new`].
unsafe fn forward_slices(
    host: &'static Host,
    (call, slices): (&mut HookedCall, &Slices),
    list: Hid,
    forward: &dyn Fn(Option<[Hid; 2]>) -> Status,
) -> Status {
    // SAFETY: the caller's promise.
    let hdf5 = || unsafe { Call::new(host, list) };
    for number in 0..slices.count() {
        let Ok(Ok(spaces)) = boundary::run(|| hdf5().slice_spaces(slices, number)) else { return forward(None) };
        call.later.begin_slice(number);
        let status = run(call, list, (None, None), || forward(Some(spaces.0)));
        boundary::run_quietly(|| hdf5().close_spaces(spaces));
        if status < 0 {
            return status;
        }
    }
    0
}
