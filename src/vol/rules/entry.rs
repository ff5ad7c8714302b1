//! The parts of callbacks that rules take over. Each must be given its callback's own arguments.

#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]

use super::NewDataset;
use crate::host::Handle;
use crate::host::abi::{Args, Hid, Object};
use crate::vol::connector::Connector;
use crate::vol::state::Failure;
use h5jet_guest::Panic;

/// If a rule cannot be applied, the dataset is created as the program asked, with any error that that gives.
pub unsafe fn create_by_rule(
    c: &'static Connector,
    new: &NewDataset,
    list: Hid,
    create: impl Fn(Hid) -> Object,
) -> Object {
    let attempt = c.with_rules(list, |call| {
        Ok(super::attempt(call, new, |list| {
            Some(create(list)).filter(|new| !new.is_null()).map(|new| Handle::new(new))
        }))
    });
    let attempt = attempt.ok().flatten();
    let changed = attempt.as_ref().and_then(|attempt| attempt.created.as_ref().ok());
    let dataset = changed.map_or_else(|| create(new.creation), |dataset| dataset.object());
    if let Some(attempt) = attempt.filter(|_| !dataset.is_null()) {
        let _ = Panic::catch(|| attempt.report());
    }
    dataset
}

/// Does or refuses a direct chunk call on a dataset that a rule has changed. Returns whether the call is done.
pub unsafe fn direct_by_rule(
    c: &'static Connector,
    dataset: Handle,
    args: *const Args,
    list: Hid,
) -> Result<bool, Failure> {
    c.unlocked(list, |call| super::direct::handle(call, dataset, (*args).operation, c.host.direct_chunk(args)))
}

/// Reads a dataset's marks again, for the next write or for a last look.
pub unsafe fn refresh_marks(c: &'static Connector, dataset: Handle, list: Hid) -> Result<(), Failure> {
    let reading = c.unlocked(list, |call| Ok(super::missing_values::read(call, dataset)))?;
    c.tell(list, move |state, call| state.set_marks(call, dataset, reading));
    Ok(())
}
