//! The class tables that HDF5 calls through. Each entry finds its host's connector, and runs a callback.

#![allow(unsafe_op_in_unsafe_fn)]

use std::ffi::{c_int, c_uint, c_void};

use h5jet_hdf5::abi::{Args, Class, Hid, Object, Request, Status};

use super::callbacks::{self, Name, Where};
use super::connector::{AtClose, Connector, SLOTS};
use super::{boundary, hidden_labels, transfer};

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

fn connector_in(slot: usize) -> &'static Connector {
    SLOTS[slot].get().expect("a slot is filled before HDF5 has its class")
}

/// Native's class with a slot's callbacks: one class for our handles, and one for native's own. Native's introspection
/// stays, or dimension scales would change format.
pub fn classes(native: Class, slot: usize) -> [Class; 2] {
    for_each_slot!(classes_for)[slot](native)
}

/// The function that tells a slot's connector that HDF5 is about to close.
pub fn at_close(slot: usize) -> AtClose {
    unsafe extern "C" fn closing<const SLOT: usize>(_: *mut c_void) {
        boundary::run_quietly(|| connector_in(SLOT).stop());
    }
    for_each_slot!(closing)[slot]
}

/// Makes the C function that runs `$callback` with the connector in `SLOT`.
macro_rules! entry {
    ($callback:path, ($($argument:ident: $type:ty),*) -> $result:ty) => {{
        unsafe extern "C-unwind" fn entry<const SLOT: usize>($($argument: $type),*) -> $result {
            $callback(connector_in(SLOT), $($argument),*)
        }
        entry::<SLOT>
    }};
    ($callback:path, operation) => {
        entry!($callback, (object: Object, args: *mut Args, list: Hid, request: Request) -> Status)
    };
    ($callback:path, operation at) => {
        entry!($callback, (object: Object, at: Where, args: *mut Args, list: Hid, request: Request) -> Status)
    };
    ($callback:path, close) => {
        entry!($callback, (object: Object, list: Hid, request: Request) -> Status)
    };
    ($callback:path, transfer) => {
        entry!($callback, (
            count: usize, datasets: *mut Object, types: *mut Hid, memory: *mut Hid, file: *mut Hid, list: Hid,
            buffers: *mut Object, request: Request
        ) -> Status)
    };
}

fn classes_for<const SLOT: usize>(native: Class) -> [Class; 2] {
    unsafe extern "C" fn initialize<const SLOT: usize>(_: Hid) -> Status {
        boundary::run_quietly(|| connector_in(SLOT).start());
        0
    }
    // Native's `terminate` would make HDF5 forget the real native connector.
    let mut class = Class { initialize: Some(initialize::<SLOT>), terminate: None, ..native };
    class.attribute.write = entry!(callbacks::attribute_write, (
        attribute: Object, datatype: Hid, values: Object, list: Hid, request: Request
    ) -> Status);
    class.dataset.open = entry!(callbacks::dataset_open, (
        parent: Object, at: Where, name: Name, access: Hid, list: Hid, request: Request
    ) -> Object);
    class.dataset.get = entry!(callbacks::dataset_get, operation);
    class.dataset.specific = entry!(callbacks::dataset_specific, operation);
    class.dataset.optional = entry!(callbacks::dataset_optional, operation);
    class.dataset.close = entry!(callbacks::dataset_close, close);
    class.file.specific = entry!(callbacks::file_specific, operation);
    class.file.optional = entry!(callbacks::file_optional, operation);
    class.file.close = entry!(callbacks::file_close, close);
    class.group.specific = entry!(callbacks::group_specific, operation);
    class.link.specific = entry!(callbacks::link_specific, operation at);
    class.object.open = entry!(callbacks::object_open, (
        parent: Object, at: Where, kind: *mut c_int, list: Hid, request: Request
    ) -> Object);
    class.object.copy = entry!(callbacks::object_copy, (
        from: Object, from_at: Where, from_name: Name, to: Object, to_at: Where, to_name: Name, options: Hid, link: Hid,
        list: Hid, request: Request
    ) -> Status);
    class.object.specific = entry!(callbacks::object_specific, operation at);
    class.object.optional = entry!(callbacks::object_optional, operation at);

    // Native's handles get no rules and no acceleration, but must make way for what we hold as ours do.
    let mut hooks = class;
    hooks.dataset.read = entry!(transfer::callback::<false, false>, transfer);
    hooks.dataset.write = entry!(transfer::callback::<true, false>, transfer);

    class.dataset.read = entry!(transfer::callback::<false, true>, transfer);
    class.dataset.write = entry!(transfer::callback::<true, true>, transfer);
    class.dataset.create = entry!(callbacks::dataset_create, (
        parent: Object, at: Where, name: Name, link: Hid, datatype: Hid, space: Hid, creation: Hid, access: Hid,
        list: Hid, request: Request
    ) -> Object);
    class.attribute.create = entry!(hidden_labels::create, (
        object: Object, at: Where, name: Name, datatype: Hid, space: Hid, creation: Hid, access: Hid, list: Hid,
        request: Request
    ) -> Object);
    class.attribute.open = entry!(hidden_labels::open, (
        object: Object, at: Where, name: Name, access: Hid, list: Hid, request: Request
    ) -> Object);
    class.attribute.get = entry!(hidden_labels::get, operation);
    class.attribute.specific = entry!(hidden_labels::specific, operation at);
    class.attribute.optional = entry!(hidden_labels::optional, operation);
    class.object.get = entry!(hidden_labels::object_get, operation at);
    class.file.create = entry!(callbacks::file_create, (
        name: Name, flags: c_uint, creation: Hid, access: Hid, list: Hid, request: Request
    ) -> Object);
    class.file.open = entry!(callbacks::file_open, (
        name: Name, flags: c_uint, access: Hid, list: Hid, request: Request
    ) -> Object);
    [class, hooks]
}
