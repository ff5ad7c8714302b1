//! Forwards a read or write on the hooked route, for the connector and for the wrappers.

use h5jet_core::meter::{Activity, Tracer};
use h5jet_hdf5::abi::{Hid, Status};
use h5jet_hdf5::{Call, HookScope, Host, Rescue, SharedWrite};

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
    let mut next = |hdf5: &Call, forecast: &mut _| later.next(hdf5, forecast);
    let shared = shared.map(|shared| shared as _);
    HookScope { forecast, list, next_dataset: Some(&mut next), rescue, shared }.run(forward)
}

/// Runs the program's call as [`run`] does, and concludes it.
///
/// # Safety
/// As for [`Call::new`].
#[inline]
pub unsafe fn forward(
    host: &'static Host,
    mut call: HookedCall,
    (list, tracer, activity): (Hid, Tracer, Activity),
    forward: impl FnOnce() -> Status,
) -> Status {
    let _span = tracer.span(activity);
    let status = run(&mut call, list, (None, None), forward);
    if call.needs_conclusion || call.forecast.has_guesses() {
        // SAFETY: the caller's promise.
        boundary::run_quietly(|| call.conclude(&unsafe { Call::new(host, list) }, status >= 0));
    }
    status
}
