//! The functions that HDF5 calls.
//!
//! HDF5 calls each on the thread that is inside the library, with the arguments that its connector interface documents.
//! All that is unsafe here rests on that alone: it passes them on to native, or to a function that asks the same.

#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]

use std::ffi::{CStr, OsStr, c_char, c_int, c_uint, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::slice::from_raw_parts;

use super::close::Closing;
use super::connector::{AtClose, Connector, REENTERED};
use super::io::{Few, Part, Step};
use super::rules::entry::{create_by_rule, direct_by_rule, refresh_marks};
use super::rules::{self, NewDataset};
use super::shortcut::Shortcut;
use crate::config::Settings;
use crate::host::abi::{self, Args, Class, Hid, Location, Object, Request, Status};
use crate::host::{DatasetEffect, Effect, Handle, Moment};
use crate::report::{self, Direction};

/// Three copies of HDF5 in a Python process are common.
pub const SLOTS: usize = 8;

type Name = *const c_char;
type Where = *const Location;

macro_rules! for_each_slot {
    ($function:ident) => {
        [
            $function::<0>,
            $function::<1>,
            $function::<2>,
            $function::<3>,
            $function::<4>,
            $function::<5>,
            $function::<6>,
            $function::<7>,
        ]
    };
}

fn connector(slot: usize) -> &'static Connector {
    super::SLOTS[slot].get().expect("a slot is filled before HDF5 has its class")
}

/// Native's class with a slot's callbacks, for our handles and for native's own. Native's introspection stays, or
/// dimension scales would change format.
pub fn classes(native: Class, slot: usize) -> [Class; 2] {
    let ours = for_each_slot!(replace_for)[slot](native);
    // Native's handles get no rules and no acceleration, but must make way for what we hold as ours do.
    let mut hooks = ours;
    (hooks.file.create, hooks.file.open) = (native.file.create, native.file.open);
    hooks.dataset.create = native.dataset.create;
    [hooks.dataset.read, hooks.dataset.write] = for_each_slot!(native_transfers)[slot]();
    [ours, hooks]
}

fn native_transfers<const SLOT: usize>() -> [abi::Io; 2] {
    unsafe extern "C" fn shim<const SLOT: usize, const WRITES: bool>(
        count: usize,
        datasets: *mut Object,
        types: *mut Hid,
        memory: *mut Hid,
        file: *mut Hid,
        list: Hid,
        buffers: *mut Object,
        request: Request,
    ) -> Status {
        let (c, direction) = (connector(SLOT), if WRITES { Direction::Write } else { Direction::Read });
        let native = if WRITES { c.host.native.dataset.write } else { c.host.native.dataset.read };
        let parts = parts(count, (datasets, buffers), [types, memory, file]);
        match c
            .with(list, |state, call| parts.iter().try_for_each(|it| state.before_native_transfer(call, direction, it)))
        {
            Ok(()) => native(count, datasets, types, memory, file, list, buffers, request),
            Err(failure) => c.fail(&failure),
        }
    }
    [shim::<SLOT, false>, shim::<SLOT, true>]
}

pub fn at_close(slot: usize) -> AtClose {
    unsafe extern "C" fn closing<const SLOT: usize>(_: *mut c_void) {
        connector(SLOT).stop();
    }
    for_each_slot!(closing)[slot]
}

/// Defines each callback as a plain function of a connector, and `replace_for`, which puts in the class a C function that
/// calls it with a slot's connector.
macro_rules! callbacks {
    ($(fn $name:ident for $group:ident.$field:ident($c:ident, $($argument:ident: $type:ty),*) -> $result:ty $body:block)*) => {
        $(#[allow(clippy::too_many_arguments)]
        unsafe fn $name($c: &'static Connector, $($argument: $type),*) -> $result $body)*

        fn replace_for<const SLOT: usize>(mut class: Class) -> Class {
            unsafe extern "C" fn initialize<const SLOT: usize>(_: Hid) -> Status {
                connector(SLOT).start();
                0
            }
            // Native's `terminate` would make HDF5 forget the real native connector.
            class.terminate = None;
            class.initialize = Some(initialize::<SLOT>);
            $(class.$group.$field = {
                unsafe extern "C" fn shim<const SLOT: usize>($($argument: $type),*) -> $result {
                    $name(connector(SLOT), $($argument),*)
                }
                shim::<SLOT>
            };)*
            class
        }
    };
}

callbacks! {
    fn attribute_write for attribute.write(c, attribute: Object, datatype: Hid, values: Object, list: Hid, request: Request) -> Status {
        let status = (c.host.native.attribute.write)(attribute, datatype, values, list, request);
        if status >= 0 && rules::missing_values::are_in_use() {
            let _ = c.unlocked(list, |call| {
                rules::missing_values::note_attribute(call, Handle::new(attribute));
                Ok(())
            });
        }
        status
    }

    fn dataset_create for dataset.create(
        c, parent: Object, at: Where, name: Name, link: Hid, datatype: Hid, space: Hid, creation: Hid, access: Hid,
        list: Hid, request: Request
    ) -> Object {
        let create = |creation| {
            (c.host.native.dataset.create)(parent, at, name, link, datatype, space, creation, access, list, request)
        };
        let dataset = if rules::rules().is_empty() {
            create(creation)
        } else {
            let (parent, parent_kind) = (Handle::new(parent), (*at).object_type);
            let name = (!name.is_null()).then(|| CStr::from_ptr(name));
            create_by_rule(c, &NewDataset { parent, parent_kind, name, datatype, space, creation }, list, create)
        };
        if !dataset.is_null() && rules::copies::are_possible() {
            let handle = Handle::new(dataset);
            if c.unlocked(list, |call| Ok(rules::copies::inherit(call, handle, creation))) == Ok(true) {
                c.tell(list, move |state, call| state.note_copy(call, handle));
            }
        }
        if !dataset.is_null() && is_own_list(c, access, list) {
            pin(c, dataset, list);
        }
        dataset
    }

    fn dataset_open for dataset.open(c, parent: Object, at: Where, name: Name, access: Hid, list: Hid, request: Request) -> Object {
        let own_list = before_open(c, access, list);
        let dataset = (c.host.native.dataset.open)(parent, at, name, access, list, request);
        if own_list && !dataset.is_null() {
            pin(c, dataset, list);
        }
        dataset
    }

    fn object_open for object.open(c, parent: Object, at: Where, kind: *mut c_int, list: Hid, request: Request) -> Object {
        let own_list = before_open(c, crate::host::access_list(at), list);
        let object = (c.host.native.object.open)(parent, at, kind, list, request);
        if own_list && !object.is_null() && *kind == abi::ID_DATASET {
            pin(c, object, list);
        }
        object
    }

    fn dataset_read for dataset.read(
        c, count: usize, datasets: *mut Object, types: *mut Hid, memory: *mut Hid, file: *mut Hid, list: Hid,
        buffers: *mut Object, request: Request
    ) -> Status {
        transfer(c, Direction::Read, count, (datasets, buffers), [types, memory, file], list, request)
    }

    fn dataset_write for dataset.write(
        c, count: usize, datasets: *mut Object, types: *mut Hid, memory: *mut Hid, file: *mut Hid, list: Hid,
        buffers: *mut Object, request: Request
    ) -> Status {
        transfer(c, Direction::Write, count, (datasets, buffers), [types, memory, file], list, request)
    }

    fn dataset_get for dataset.get(c, dataset: Object, args: *mut Args, list: Hid, request: Request) -> Status {
        let forward = || (c.host.native.dataset.get)(dataset, args, list, request);
        let status = guard(c, Effect::dataset_get(args), (dataset, abi::ID_DATASET), list, forward);
        if status < 0 || (*args).operation != abi::DATASET_GET_CREATION_LIST {
            return status;
        }
        let (dataset, creation) = (Handle::new(dataset), (*args).words[0] as Hid);
        let shown = c.unlocked(list, |call| {
            rules::copies::label(call, dataset, creation);
            rules::show_asked(call, dataset, creation)
        });
        shown.map_or_else(|failure| c.fail(&failure), |()| status)
    }

    fn dataset_specific for dataset.specific(c, dataset: Object, args: *mut Args, list: Hid, request: Request) -> Status {
        if let Effect::Dataset(DatasetEffect::Resize(extent)) = Effect::dataset_specific(args) {
            let new = |rank| from_raw_parts(extent, rank).into();
            if let Err(failure) = c.with_rules(list, |call| rules::refuse_resize(call, Handle::new(dataset), new)) {
                return c.fail(&failure);
            }
        }
        let forward = || (c.host.native.dataset.specific)(dataset, args, list, request);
        guard(c, Effect::dataset_specific(args), (dataset, abi::ID_DATASET), list, forward)
    }

    fn dataset_optional for dataset.optional(c, dataset: Object, args: *mut Args, list: Hid, request: Request) -> Status {
        let forward = || match direct_by_rule(c, Handle::new(dataset), args, list) {
            Ok(true) => 0,
            Ok(false) => {
                if let Some(chunk) = c.host.direct_chunk(args) {
                    let _ = c.with(list, |state, call| Ok(state.make_way(call, Handle::new(dataset), &chunk)));
                }
                (c.host.native.dataset.optional)(dataset, args, list, request)
            }
            Err(failure) => c.fail(&failure),
        };
        guard(c, Effect::dataset_optional(args), (dataset, abi::ID_DATASET), list, forward)
    }

    fn dataset_close for dataset.close(c, dataset: Object, list: Hid, request: Request) -> Status {
        let (handle, close) = (Handle::new(dataset), || (c.host.native.dataset.close)(dataset, list, request));
        if c.is_cut_off() {
            return close();
        }
        if c.is_reentered() {
            c.tell(list, move |state, call| state.close_dataset_late(call, handle));
            return 0;
        }
        // A file that is closing its datasets is in no state to open attributes.
        if rules::missing_values::are_in_use()
            && !c.is_nested()
            && c.with(list, |state, call| Ok(state.needs_last_marks(call, handle))) == Ok(true)
        {
            let _ = refresh_marks(c, handle, list);
        }
        let closing = c.with(list, |state, call| Ok(state.close_dataset(call, handle, !c.is_nested())));
        let closing = closing.unwrap_or_else(|panic| Closing::now(Err(panic)));
        let status = if closing.is_kept { 0 } else { close() };
        // The failure will also be that of the file's flush and close.
        closing.outcome.err().filter(|_| c.host.close_may_fail()).map_or(status, |failure| c.fail(&failure))
    }

    fn file_create for file.create(c, name: Name, flags: c_uint, creation: Hid, access: Hid, list: Hid, request: Request) -> Object {
        report::rules::note_writer();
        let path = Path::new(OsStr::from_bytes(CStr::from_ptr(name).to_bytes()));
        let replaced = Some(path).filter(|_| flags & abi::INTENT_TRUNCATE != 0);
        for id in c.with(list, |state, call| Ok(state.abandoned_files(call, replaced))).unwrap_or_default() {
            let _ = c.unlocked(list, |call| call.close_id(id).map_err(|failed| failed.to_string()));
        }
        let file = (c.host.native.file.create)(name, flags, creation, access, list, request);
        if !file.is_null() {
            super::exit_status::note_creation(path);
        }
        opened(c, file, Some(access), true, list)
    }

    fn file_open for file.open(c, name: Name, flags: c_uint, access: Hid, list: Hid, request: Request) -> Object {
        opened(c, (c.host.native.file.open)(name, flags, access, list, request), Some(access), false, list)
    }

    fn file_specific for file.specific(c, object: Object, args: *mut Args, list: Hid, request: Request) -> Status {
        if c.host.decline_search(args) {
            return 0;
        }
        let effect = Effect::file_specific(args);
        if let Effect::Flush(kind) = effect {
            let object = Handle::new(object);
            if !c.is_reentered() {
                c.tell(list, move |state, call| state.before_file_flush(call, object, kind));
            }
        }
        let forward = || (c.host.native.file.specific)(object, args, list, request);
        let status = guard(c, effect, (object, abi::ID_FILE), list, forward);
        if status >= 0 && let Some(file) = crate::host::reopened(args) {
            opened(c, file, None, false, list);
        }
        status
    }

    fn file_optional for file.optional(c, file: Object, args: *mut Args, list: Hid, request: Request) -> Status {
        let forward = || (c.host.native.file.optional)(file, args, list, request);
        guard(c, Effect::file_optional(args), (file, abi::ID_FILE), list, forward)
    }

    fn file_close for file.close(c, file: Object, list: Hid, request: Request) -> Status {
        let handle = Handle::new(file);
        // After a failed close HDF5 keeps the id, so the file must stay open behind it.
        if c.is_reentered() && !c.is_cut_off() {
            c.tell(list, move |state, call| state.save_file(call, handle));
            return c.fail(REENTERED);
        }
        let prepare = || c.with(list, |state, call| Ok(state.before_file_close(call, handle)));
        // A panic leaves its losses on record, for a second attempt to find.
        if let Ok(Err(failure)) = prepare().or_else(|_| prepare()) {
            return c.fail(&failure);
        }
        let status = c.nest(|| (c.host.native.file.close)(file, list, request));
        if status >= 0 {
            c.tell(list, move |state, _| state.file_closed(handle));
        }
        status
    }

    fn group_specific for group.specific(c, group: Object, args: *mut Args, list: Hid, request: Request) -> Status {
        let forward = || (c.host.native.group.specific)(group, args, list, request);
        guard(c, Effect::group_specific(args), (group, abi::ID_GROUP), list, forward)
    }

    fn link_specific for link.specific(c, parent: Object, at: Where, args: *mut Args, list: Hid, request: Request) -> Status {
        let forward = || (c.host.native.link.specific)(parent, at, args, list, request);
        guard(c, Effect::link_specific(at, args), (parent, (*at).object_type), list, forward)
    }

    fn object_copy for object.copy(
        c, from: Object, from_at: Where, from_name: Name, to: Object, to_at: Where, to_name: Name, options: Hid,
        link: Hid, list: Hid, request: Request
    ) -> Status {
        let copy = c.host.native.object.copy;
        let forward = || copy(from, from_at, from_name, to, to_at, to_name, options, link, list, request);
        let (parent, kind) = (Handle::new(from), (*from_at).object_type);
        let find = || c.unlocked(list, |call| Ok(call.copied_file((parent, kind), CStr::from_ptr(from_name), options)));
        // Finding the file takes time, and matters only if anything is held.
        let is_empty = c.with(list, |state, _| Ok(state.engine.is_empty())) == Ok(true);
        let source = if is_empty { None } else { find().ok().flatten() };
        guard(c, Effect::Copy(source), (from, kind), list, || guard(c, Effect::Measure, (to, (*to_at).object_type), list, forward))
    }

    fn object_specific for object.specific(c, object: Object, at: Where, args: *mut Args, list: Hid, request: Request) -> Status {
        let forward = || (c.host.native.object.specific)(object, at, args, list, request);
        guard(c, Effect::object_specific(at, args), (object, (*at).object_type), list, forward)
    }

    fn object_optional for object.optional(c, object: Object, at: Where, args: *mut Args, list: Hid, request: Request) -> Status {
        let forward = || (c.host.native.object.optional)(object, at, args, list, request);
        if (*args).operation == abi::OBJECT_SET_COMMENT && !Settings::get().disable {
            let enter = |work: &mut dyn FnMut(&_)| drop(c.unlocked(list, |call| { work(call); Ok(()) }));
            return rules::keeping_record((Handle::new(object), &*at), enter, forward);
        }
        guard(c, Effect::object_optional(args), (object, (*at).object_type), list, forward)
    }
}

/// Forwards a call, after doing what its effect demands.
unsafe fn guard(
    c: &'static Connector,
    effect: Effect,
    (object, kind): (Object, c_int),
    list: Hid,
    forward: impl FnOnce() -> Status,
) -> Status {
    if let Effect::Harmless = effect {
        return forward();
    }
    match (c.with(list, |state, call| state.prepare(call, (Handle::new(object), kind), effect)), effect) {
        (Ok(()), Effect::Barrier | Effect::CloseEagerly | Effect::Refresh) => c.nest(forward),
        (Ok(()), _) => forward(),
        (Err(failure), Effect::Flush(_) | Effect::Dataset(DatasetEffect::Flush)) => {
            // What did get stored is still worth making safe.
            forward();
            c.fail(&failure)
        }
        (Err(failure), _) => c.fail(&failure),
    }
}

unsafe fn is_own_list(c: &'static Connector, access: Hid, list: Hid) -> bool {
    c.unlocked(list, |call| Ok(call.is_own_access_list(access))) == Ok(true)
}

/// Whether the program brings an access list of its own. It would be ignored if we still had the dataset open.
unsafe fn before_open(c: &'static Connector, access: Hid, list: Hid) -> bool {
    let own_list = is_own_list(c, access, list);
    if own_list {
        c.tell(list, |state, call| state.close_kept(call, None));
    }
    own_list
}

unsafe fn pin(c: &'static Connector, dataset: Object, list: Hid) {
    let handle = Handle::new(dataset);
    c.tell(list, move |state, call| state.never_keep(call, handle));
}

unsafe fn opened(c: &'static Connector, file: Object, access: Option<Hid>, is_new: bool, list: Hid) -> Object {
    if file.is_null() {
        return file;
    }
    let is_first = !c.is_reentered() && c.default_list().is_none();
    if is_first {
        super::restore_plugin_path(c.host.library, Moment::FirstFile);
    }
    let evicts = c.unlocked(list, |call| {
        if is_first && !Settings::get().disable {
            call.prove_guards();
            call.hook_native(c.hooks);
        }
        Ok(access.is_some_and(|access| call.evicts_on_close(access)))
    });
    let (handle, evicts) = (Handle::new(file), evicts == Ok(true));
    c.tell(list, move |state, call| state.file_opened(call, handle, evicts, is_new));
    file
}

unsafe fn part(i: usize, (datasets, buffers): (*mut Object, *mut Object), ids: [*mut Hid; 3]) -> Part {
    let [memory_type, memory_space, file_space] = ids.map(|all| *all.add(i));
    Part { dataset: Handle::new(*datasets.add(i)), memory_type, memory_space, file_space, buffer: *buffers.add(i) as _ }
}

unsafe fn parts(count: usize, objects: (*mut Object, *mut Object), ids: [*mut Hid; 3]) -> Few<Part> {
    (0..count).map(|i| part(i, objects, ids)).collect()
}

/// A read or write of one dataset or several. HDF5 gets the parts that are its own first, in one call.
pub unsafe fn transfer(
    c: &'static Connector,
    direction: Direction,
    count: usize,
    (datasets, buffers): (*mut Object, *mut Object),
    ids: [*mut Hid; 3],
    list: Hid,
    request: Request,
) -> Status {
    let native = if direction == Direction::Write { c.host.native.dataset.write } else { c.host.native.dataset.read };
    let forward = |which: &[usize]| {
        let pick = |all: *mut Object| which.iter().map(|i| *all.add(*i)).collect::<Few<_>>();
        let [mut types, mut memory, mut file] = ids.map(|all| which.iter().map(|i| *all.add(*i)).collect::<Few<_>>());
        let (mut datasets, mut buffers) = (pick(datasets), pick(buffers));
        let [types, memory, file] = [types.as_mut_ptr(), memory.as_mut_ptr(), file.as_mut_ptr()];
        native(which.len(), datasets.as_mut_ptr(), types, memory, file, list, buffers.as_mut_ptr(), request)
    };
    if count == 1 {
        let part = part(0, (datasets, buffers), ids);
        match c.with(list, |state, call| Ok(state.shortcut(call, direction, &part))) {
            Ok(Some(Shortcut::Done)) => return 0,
            Ok(Some(Shortcut::Forward(tally))) => {
                let forward = || native(1, datasets, ids[0], ids[1], ids[2], list, buffers, request);
                return tally.map_or_else(forward, |tally| tally.timed(forward));
            }
            _ => {}
        }
    }
    let parts = parts(count, (datasets, buffers), ids);
    for handle in parts.iter().map(|part| part.dataset).filter(|_| report::is_started()) {
        if c.with(list, |state, call| Ok(state.is_unbound(call, handle))) == Ok(true)
            && let Ok(Some(subject)) = c.unlocked(list, |call| Ok(super::bind::subject(call, handle)))
        {
            c.tell(list, move |state, _| state.report_as(handle, subject));
        }
    }
    let begin = || c.with(list, |state, call| state.begin_transfer(call, direction, &parts));
    let mut step = begin();
    loop {
        match step {
            Err(failure) => return c.fail(&failure),
            Ok(Step { unmarked: Some(dataset), .. }) => step = refresh_marks(c, dataset, list).and_then(|()| begin()),
            Ok(Step { forward: which, collective: Some(mut collective), .. }) => {
                let status = collective.run(|| forward(&which));
                let concluded = c.with(list, |state, call| state.conclude_collective(call, *collective, status));
                return concluded.map_or_else(|failure| c.fail(&failure), |()| status);
            }
            Ok(Step { forward: which, then, tally, probing, .. }) => {
                let run = || tally.as_ref().map_or(0, |tally| tally.timed(|| forward(&which)));
                let mut status = run();
                // A read that failed may not have come to every source.
                while let Some(id) = probing {
                    match c.with(list, |state, call| state.store_sources(call, id)) {
                        Ok(true) => c.host.clear_errors(),
                        Ok(false) => break,
                        Err(failure) => return c.fail(&failure),
                    }
                    status = run();
                }
                if status < 0 || then.is_empty() {
                    return status;
                }
                step = c.with(list, |state, call| state.run_transfer(call, direction, then));
            }
        }
    }
}
