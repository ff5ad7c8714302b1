//! The callbacks other than read and write. Each decodes its arguments, asks the policy, and forwards to native.
//!
//! HDF5 calls each callback on the thread that is inside the library, with the arguments that its connector interface
//! documents. All that is unsafe here rests on that alone: the code passes the arguments on to native, or to a function
//! that asks the same.

#![allow(unsafe_op_in_unsafe_fn, clippy::too_many_arguments)]

use std::ffi::{CStr, OsStr, c_char, c_int, c_uint};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use h5jet_hdf5::abi::{self, Args, Hid, Location, Object, Request, Status};
use h5jet_hdf5::{Handle, ObjectAt};
use h5jet_loader::{Moment, launch, restore_plugin_path};

use super::connector::Connector;
use super::hidden_labels;
use super::operation::{self, Operation};
use crate::policy::close::{self, Closing};
use crate::policy::effect::{ChunkCall, DatasetEffect, Effect};
use crate::policy::rules::create::{self, NewDataset};
use crate::policy::rules::{as_requested, copies, direct, labels, missing_values};
use crate::policy::{Failure, barrier, marks};

pub type Name = *const c_char;
pub type Where = *const Location;

pub unsafe fn attribute_write(
    connector: &'static Connector,
    attribute: Object,
    datatype: Hid,
    values: Object,
    list: Hid,
    request: Request,
) -> Status {
    let status = (connector.native.attribute.write)(attribute, datatype, values, list, request);
    if status >= 0 && connector.rules.uses_marks() {
        let _ = connector
            .unlocked(list, |call| missing_values::note_attribute(connector.rules, call, Handle::new(attribute)));
    }
    status
}

pub unsafe fn dataset_create(
    connector: &'static Connector,
    parent: Object,
    at: Where,
    name: Name,
    link: Hid,
    datatype: Hid,
    space: Hid,
    creation: Hid,
    access: Hid,
    list: Hid,
    request: Request,
) -> Object {
    let create = |creation| {
        (connector.native.dataset.create)(parent, at, name, link, datatype, space, creation, access, list, request)
    };
    let dataset = if connector.rules.list().is_empty() {
        create(creation)
    } else {
        let parent = Handle::new(parent);
        let parent_kind = (*at).object_type;
        let name = if name.is_null() { None } else { Some(CStr::from_ptr(name)) };
        create_by_rule(connector, &NewDataset { parent, parent_kind, name, datatype, space, creation }, list, create)
    };
    if !dataset.is_null() && connector.rules.has_labelled() {
        let handle = Handle::new(dataset);
        if connector.unlocked(list, |call| copies::inherit(connector.rules, call, handle, creation)) == Ok(true) {
            connector.tell(list, move |state, call| marks::note_copy(state, call, handle));
        }
    }
    if !dataset.is_null() && is_own_list(connector, access, list) {
        never_keep(connector, dataset, list);
    }
    dataset
}

pub unsafe fn dataset_open(
    connector: &'static Connector,
    parent: Object,
    at: Where,
    name: Name,
    access: Hid,
    list: Hid,
    request: Request,
) -> Object {
    let own_list = before_open(connector, access, list);
    let dataset = (connector.native.dataset.open)(parent, at, name, access, list, request);
    if own_list && !dataset.is_null() {
        never_keep(connector, dataset, list);
    }
    dataset
}

pub unsafe fn object_open(
    connector: &'static Connector,
    parent: Object,
    at: Where,
    kind: *mut c_int,
    list: Hid,
    request: Request,
) -> Object {
    let own_list = before_open(connector, operation::access_list(at), list);
    let object = (connector.native.object.open)(parent, at, kind, list, request);
    if own_list && !object.is_null() && *kind == abi::ID_DATASET {
        never_keep(connector, object, list);
    }
    object
}

pub unsafe fn dataset_get(
    connector: &'static Connector,
    dataset: Object,
    args: *mut Args,
    list: Hid,
    request: Request,
) -> Status {
    let forward = || (connector.native.dataset.get)(dataset, args, list, request);
    let status = guard(connector, Operation::dataset_get(args), (dataset, abi::ID_DATASET), list, forward);
    if status < 0 || (*args).operation != abi::DATASET_GET_CREATION_LIST {
        return status;
    }
    let dataset = Handle::new(dataset);
    let creation = (*args).words[0] as Hid;
    let shown = connector.unlocked(list, |call| {
        copies::label(connector.rules, call, dataset, creation);
        as_requested::show(connector.rules, call, dataset, creation)
    });
    match shown.flatten() {
        Ok(()) => status,
        Err(failure) => connector.fail(failure),
    }
}

pub unsafe fn dataset_specific(
    connector: &'static Connector,
    dataset: Object,
    args: *mut Args,
    list: Hid,
    request: Request,
) -> Status {
    let handle = Handle::new(dataset);
    if (*args).operation == abi::DATASET_SET_EXTENT
        && connector.rules.has_lossy()
        && connector.ask(list, |state, call| marks::need_first_look(state, call, handle)) == Some(true)
    {
        let _ = refresh_marks(connector, handle, list);
    }
    let forward = || (connector.native.dataset.specific)(dataset, args, list, request);
    guard(connector, Operation::dataset_specific(args), (dataset, abi::ID_DATASET), list, forward)
}

pub unsafe fn dataset_optional(
    connector: &'static Connector,
    dataset: Object,
    args: *mut Args,
    list: Hid,
    request: Request,
) -> Status {
    let forward = || {
        if operation::is_chunk_call(args) {
            match before_chunk_call(connector, Handle::new(dataset), args, list) {
                Ok(true) => return 0,
                Ok(false) => {}
                Err(failure) => return connector.fail(failure),
            }
        }
        (connector.native.dataset.optional)(dataset, args, list, request)
    };
    guard(connector, Operation::dataset_optional(args), (dataset, abi::ID_DATASET), list, forward)
}

pub unsafe fn dataset_close(connector: &'static Connector, dataset: Object, list: Hid, request: Request) -> Status {
    let handle = Handle::new(dataset);
    let close = || (connector.native.dataset.close)(dataset, list, request);
    if connector.is_cut_off() {
        return close();
    }
    if connector.is_reentered() {
        connector.tell(list, move |state, call| close::dataset_late(state, call, handle));
        return 0;
    }
    // A file that is closing its datasets is in no state to open attributes.
    if connector.rules.uses_marks()
        && !connector.is_nested()
        && connector.ask(list, |state, call| marks::need_last_look(state, call, handle)) == Some(true)
    {
        let _ = refresh_marks(connector, handle, list);
    }
    let closing = connector.with(list, |state, call| Ok(close::dataset(state, call, handle, !connector.is_nested())));
    let closing = closing.unwrap_or_else(|panic| Closing::now(Err(panic)));
    let status = if closing.is_kept { 0 } else { close() };
    // The failure will also be that of the file's flush and close.
    match closing.outcome {
        Err(failure) if connector.host.close_may_fail() => connector.fail(failure),
        _ => status,
    }
}

pub unsafe fn file_create(
    connector: &'static Connector,
    name: Name,
    flags: c_uint,
    creation: Hid,
    access: Hid,
    list: Hid,
    request: Request,
) -> Object {
    connector.runtime.report.note_writer();
    let path = Path::new(OsStr::from_bytes(CStr::from_ptr(name).to_bytes()));
    let replaced = if flags & abi::INTENT_TRUNCATE != 0 { Some(path) } else { None };
    for id in connector.ask(list, |state, call| close::abandoned_files(state, call, replaced)).unwrap_or_default() {
        let _ = connector.unlocked(list, |call| call.close_id(id));
    }
    let file = (connector.native.file.create)(name, flags, creation, access, list, request);
    if !file.is_null() {
        connector.runtime.damaged_files.note_creation(path);
    }
    opened(connector, file, Some(access), true, list)
}

pub unsafe fn file_open(
    connector: &'static Connector,
    name: Name,
    flags: c_uint,
    access: Hid,
    list: Hid,
    request: Request,
) -> Object {
    opened(connector, (connector.native.file.open)(name, flags, access, list, request), Some(access), false, list)
}

pub unsafe fn file_specific(
    connector: &'static Connector,
    object: Object,
    args: *mut Args,
    list: Hid,
    request: Request,
) -> Status {
    if connector.host.decline_search(args) {
        return 0;
    }
    let operation = Operation::file_specific(args);
    if let Operation::Plain(Effect::Flush(kind)) = operation
        && !connector.is_reentered()
    {
        connector.ask(list, |state, call| barrier::before_file_flush(state, call, Handle::new(object), kind));
    }
    let forward = || (connector.native.file.specific)(object, args, list, request);
    let status = guard(connector, operation, (object, abi::ID_FILE), list, forward);
    if status >= 0
        && let Some(file) = operation::reopened(args)
    {
        opened(connector, file, None, false, list);
    }
    status
}

pub unsafe fn file_optional(
    connector: &'static Connector,
    file: Object,
    args: *mut Args,
    list: Hid,
    request: Request,
) -> Status {
    let forward = || (connector.native.file.optional)(file, args, list, request);
    guard(connector, Operation::file_optional(args), (file, abi::ID_FILE), list, forward)
}

pub unsafe fn file_close(connector: &'static Connector, file: Object, list: Hid, request: Request) -> Status {
    let handle = Handle::new(file);
    // After a failed close HDF5 keeps the id, so the file must stay open behind it.
    if connector.is_reentered() && !connector.is_cut_off() {
        connector.tell(list, move |state, call| close::save_file(state, call, handle));
        return connector.fail(Failure::Reentered);
    }
    let prepare = || match h5jet_hdf5::is_closing_source() {
        true => Ok(Ok(())),
        false => connector.with(list, |state, call| Ok(close::before_file_close(state, call, handle))),
    };
    let mut prepared = prepare();
    if prepared.is_err() {
        // A panic leaves its losses on record, for a second attempt to find.
        prepared = prepare();
    }
    if let Ok(Err(failure)) = prepared {
        return connector.fail(failure);
    }
    let status = connector.nest(|| (connector.native.file.close)(file, list, request));
    if status >= 0 {
        connector.tell(list, move |state, _| close::file_closed(state, handle));
    }
    status
}

pub unsafe fn group_specific(
    connector: &'static Connector,
    group: Object,
    args: *mut Args,
    list: Hid,
    request: Request,
) -> Status {
    let forward = || (connector.native.group.specific)(group, args, list, request);
    guard(connector, Operation::group_specific(args), (group, abi::ID_GROUP), list, forward)
}

pub unsafe fn link_specific(
    connector: &'static Connector,
    parent: Object,
    at: Where,
    args: *mut Args,
    list: Hid,
    request: Request,
) -> Status {
    let forward = || (connector.native.link.specific)(parent, at, args, list, request);
    guard(connector, Operation::link_specific(at, args), (parent, (*at).object_type), list, forward)
}

pub unsafe fn object_copy(
    connector: &'static Connector,
    from: Object,
    from_at: Where,
    from_name: Name,
    to: Object,
    to_at: Where,
    to_name: Name,
    options: Hid,
    link: Hid,
    list: Hid,
    request: Request,
) -> Status {
    connector.runtime.report.note_copy();
    let copy = connector.native.object.copy;
    let forward = || copy(from, from_at, from_name, to, to_at, to_name, options, link, list, request);
    let parent = Handle::new(from);
    let kind = (*from_at).object_type;
    let find = || connector.unlocked(list, |call| call.copied_file((parent, kind), CStr::from_ptr(from_name), options));
    // Finding the file takes time, and matters only if anything is held.
    let is_empty = connector.ask(list, |state, _| state.engine.is_empty()) == Some(true);
    let source = if is_empty { None } else { find().ok().flatten() };
    guard(connector, Operation::Plain(Effect::Copy(source)), (from, kind), list, || {
        guard(connector, Operation::Plain(Effect::Measure), (to, (*to_at).object_type), list, forward)
    })
}

pub unsafe fn object_specific(
    connector: &'static Connector,
    object: Object,
    at: Where,
    args: *mut Args,
    list: Hid,
    request: Request,
) -> Status {
    let specific = || (connector.native.object.specific)(object, at, args, list, request);
    let forward = || hidden_labels::around_visit(connector, args, list, specific);
    guard(connector, Operation::object_specific(at, args), (object, (*at).object_type), list, forward)
}

pub unsafe fn object_optional(
    connector: &'static Connector,
    object: Object,
    at: Where,
    args: *mut Args,
    list: Hid,
    request: Request,
) -> Status {
    let forward = || (connector.native.object.optional)(object, at, args, list, request);
    if (*args).operation == abi::OBJECT_SET_COMMENT && !connector.runtime.settings.disable {
        return set_comment(connector, ObjectAt::new(Handle::new(object), &*at), list, forward);
    }
    guard(connector, Operation::object_optional(args), (object, (*at).object_type), list, forward)
}

/// Forwards a call, after doing what its effect demands.
unsafe fn guard(
    connector: &'static Connector,
    operation: Operation,
    (object, kind): (Object, c_int),
    list: Hid,
    forward: impl FnOnce() -> Status,
) -> Status {
    if let Operation::Plain(Effect::Harmless) = operation {
        return forward();
    }
    match (prepare(connector, &operation, Handle::new(object), kind, list), operation) {
        (Ok(()), Operation::Plain(Effect::Barrier | Effect::CloseEagerly | Effect::Refresh)) => connector.nest(forward),
        (Ok(()), _) => forward(),
        (Err(failure), Operation::Plain(Effect::Flush(_) | Effect::Dataset(DatasetEffect::Flush))) => {
            // What did get stored is still worth making safe.
            forward();
            connector.fail(failure)
        }
        (Err(failure), _) => connector.fail(failure),
    }
}

/// Lets the rules refuse a call, and then runs the call's barrier.
unsafe fn prepare(
    connector: &'static Connector,
    operation: &Operation,
    object: Handle,
    kind: c_int,
    list: Hid,
) -> Result<(), Failure> {
    let has_point = matches!(operation, Operation::AtPoint(..));
    if has_point && !connector.rules.list().is_empty() {
        connector.unlocked(list, |call| {
            let effect = operation.decode(|| call.extents(object).map(|(extent, _)| extent.len()))?;
            as_requested::check(connector.rules, call, object, &effect)
        })??;
    }
    connector.with(list, |state, call| {
        // Finding the rank would cost a program that we hold nothing for.
        if has_point && state.is_idle() {
            return Ok(());
        }
        let effect = operation.decode(|| state.datasets.rank_of(call, object))?;
        barrier::prepare(state, call, object, kind, &effect)
    })
}

/// Lets the rules do or refuse a direct chunk call, or else guards it. Returns whether the call is done.
unsafe fn before_chunk_call(
    connector: &'static Connector,
    dataset: Handle,
    args: *const Args,
    list: Hid,
) -> Result<bool, Failure> {
    let (chunk_call, is_done) = connector.unlocked(list, |call| -> Result<_, Failure> {
        let chunk_call = operation::chunk_call(call, connector.host.version.major(), dataset, args)?;
        let is_done = direct::handle(connector.rules, call, dataset, &chunk_call)?;
        Ok((chunk_call, is_done))
    })??;
    if !is_done && let ChunkCall::Write(chunk) = chunk_call {
        connector.ask(list, |state, call| barrier::before_direct_write(state, call, dataset, &chunk));
    }
    Ok(is_done)
}

/// Creates a dataset as the rules say. If a rule cannot be applied, the dataset is created as the program asked, with
/// any error that that gives.
unsafe fn create_by_rule(
    connector: &'static Connector,
    new: &NewDataset,
    list: Hid,
    create: impl Fn(Hid) -> Object,
) -> Object {
    let create_with = |creation| {
        let dataset = create(creation);
        if dataset.is_null() { None } else { Some(Handle::new(dataset)) }
    };
    let Ok(Some(attempt)) = connector.unlocked(list, |call| create::attempt(connector.rules, call, new, create_with))
    else {
        return create(new.creation);
    };
    let dataset = match &attempt.created {
        Ok(changed) => changed.object(),
        Err(_) => create(new.creation),
    };
    if !dataset.is_null() {
        let _ = connector.unlocked(list, |_| attempt.report(connector.rules));
    }
    dataset
}

/// Forwards the program's change of a comment, and then puts back any record that was in it.
unsafe fn set_comment(
    connector: &'static Connector,
    object: ObjectAt,
    list: Hid,
    forward: impl FnOnce() -> Status,
) -> Status {
    let record = connector.unlocked(list, |call| as_requested::record_in_comment(call, object));
    let status = forward();
    if status >= 0
        && let Ok(Some(record)) = record
        && let Ok(Err(failed)) = connector.unlocked(list, |call| as_requested::restore_record(call, object, &record))
    {
        return connector.fail(failed.into());
    }
    status
}

/// Reads a dataset's marks again, for the next write or for a last look.
pub unsafe fn refresh_marks(connector: &'static Connector, dataset: Handle, list: Hid) -> Result<(), Failure> {
    let history = connector.ask(list, |state, _| marks::history(state, dataset));
    let reading = connector.unlocked(list, |call| {
        let reading = missing_values::read(connector.rules, call, dataset);
        if let (Some(found), Some(history)) = (&reading.found, history) {
            let _ = labels::update(connector.rules, call, dataset, found, history);
        }
        reading
    })?;
    connector.tell(list, move |state, call| marks::set(state, call, dataset, reading));
    Ok(())
}

unsafe fn is_own_list(connector: &'static Connector, access: Hid, list: Hid) -> bool {
    connector.unlocked(list, |call| call.is_own_access_list(access)) == Ok(true)
}

/// Closes the kept handles if the program brings an access list of its own, and returns whether it does. HDF5 would
/// ignore that list if we still had the dataset open.
unsafe fn before_open(connector: &'static Connector, access: Hid, list: Hid) -> bool {
    let own_list = is_own_list(connector, access, list);
    if own_list {
        connector.tell(list, |state, call| close::release_all(state, call, None));
    }
    own_list
}

unsafe fn never_keep(connector: &'static Connector, dataset: Object, list: Hid) {
    let handle = Handle::new(dataset);
    connector.tell(list, move |state, call| close::never_keep(state, call, handle));
}

/// Takes note of a file that native has opened, and returns it. The first file is when we make ready for this HDF5.
unsafe fn opened(connector: &'static Connector, file: Object, access: Option<Hid>, is_new: bool, list: Hid) -> Object {
    if file.is_null() {
        return file;
    }
    let is_first = !connector.is_reentered() && connector.default_list().is_none();
    let evicts = connector.unlocked(list, |call| {
        if is_first && launch::is_selected() {
            let _ = restore_plugin_path(connector.host.library, Moment::FirstFile);
        }
        if is_first && !connector.runtime.settings.disable {
            if let Err(notice) = call.prove_guards() {
                connector.runtime.report.notice(&notice);
            }
            if call.hook_native(connector.hooks).is_err() {
                connector.runtime.report.notice(
                    "this HDF5 hides its native connector, so do not open one file both with and without h5jet",
                );
            }
        }
        access.is_some_and(|access| call.evicts_on_close(access))
    });
    let handle = Handle::new(file);
    let evicts = evicts == Ok(true);
    connector.tell(list, move |state, call| {
        state.session.note_open(call.transfer_list(), || call.at_close(connector.at_close).is_ok());
        state.file_opened(call, handle, evicts, is_new);
    });
    file
}
