//! The callbacks that hide [labels](crate::policy::rules::labels) from the program that is writing. Each changes a name, a
//! position or a count so that native passes over them, and so the results and errors are HDF5's own.
//!
//! As in `callbacks.rs`, all that is unsafe here rests on HDF5's calling with the arguments that it documents.

#![allow(unsafe_op_in_unsafe_fn, clippy::too_many_arguments)]

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::mem::transmute;
use std::ptr::null_mut;

use h5jet_hdf5::abi::{self, Args, Hid, Location, Object, ObjectInfo, Request, Status};
use h5jet_hdf5::{AttributeOrder, Handle, ObjectAt};
use h5jet_loader::hdf5;

use super::connector::Connector;
use crate::policy::rules::labels;

type Name = *const c_char;

/// A name that no attribute has, for a program that asks for a label.
const ABSENT: &CStr = c"h5jet: an attribute that is hidden while a lossy rule writes";

/// The object whose attributes a call is about.
struct Owner {
    connector: &'static Connector,
    handle: Handle,
    location: Location,
    list: Hid,
}

impl Owner {
    /// The owner in a call on attributes, where a location by index names the object and then one of its attributes.
    unsafe fn new(connector: &'static Connector, object: Object, at: &Location, list: Hid) -> Owner {
        let by_name = Location { by: abi::BY_NAME, words: [at.words[0], at.words[3], 0, 0], ..*at };
        let location = if at.by == abi::BY_INDEX { by_name } else { *at };
        Owner { connector, handle: Handle::new(object), location, list }
    }

    unsafe fn at(&self) -> ObjectAt<'_> {
        ObjectAt::new(self.handle, &self.location)
    }

    unsafe fn hidden(&self) -> Option<CString> {
        let Owner { connector, list, .. } = *self;
        if !connector.rules.has_lossy() {
            return None;
        }
        connector.unlocked(list, |call| labels::hidden(connector.rules, call, self.at())).unwrap_or_default()
    }

    /// The name to give native in place of the program's.
    unsafe fn name(&self, name: Name) -> Name {
        let wanted = CStr::from_ptr(name);
        let is_hidden = labels::may_be_named(wanted) && self.hidden().as_deref() == Some(wanted);
        if is_hidden { ABSENT.as_ptr() } else { name }
    }

    /// The position among all attributes of the one that the program counts as at `position`.
    unsafe fn position(&self, order: usize, position: usize) -> usize {
        let Some(hidden) = self.hidden() else { return position };
        let names = self.connector.unlocked(self.list, |call| call.attribute_names(self.at(), AttributeOrder(order)));
        let Ok(Ok(names)) = names else { return position };
        position.saturating_add(names.iter().take(position.saturating_add(1)).any(|name| *name == hidden).into())
    }

    /// The location to give native in place of the program's, which may be an attribute's by index.
    unsafe fn location(&self, mut at: Location) -> Location {
        if at.by == abi::BY_INDEX {
            at.words[2] = self.position(at.words[1], at.words[2]);
        }
        at
    }

    unsafe fn make_way(&self, name: Name) {
        let name = CStr::from_ptr(name);
        if self.connector.rules.has_lossy() && labels::may_be_named(name) {
            let _ = self
                .connector
                .unlocked(self.list, |call| labels::make_way(self.connector.rules, call, self.at(), name));
        }
    }

    /// Forwards an iteration. `words` has the order or the id, the place of the position, the function and its data.
    unsafe fn iterate<Position: Copy + Into<u64> + TryFrom<usize>>(
        &self,
        (order, words): (usize, *mut [usize; 4]),
        skip_label: *const (),
        forward: impl FnOnce() -> Status,
    ) -> Status {
        let Some(hidden) = self.hidden() else { return forward() };
        let [_, place, function, data] = *words;
        let place = place as *mut Position;
        let first = place.as_ref().map_or(0, |first| (*first).into() as usize);
        let set = |position: usize| {
            if let (false, Ok(position)) = (place.is_null(), position.try_into()) {
                place.write(position);
            }
        };
        set(if first == 0 { 0 } else { self.position(order, first) });
        let mut iteration = Iteration { hidden, function, data, seen: 0 };
        ((*words)[2], (*words)[3]) = (skip_label as usize, &raw mut iteration as usize);
        let status = forward();
        set(first + iteration.seen);
        status
    }
}

/// The program's function and data in an iteration, and how many attributes it has been given.
struct Iteration {
    hidden: CString,
    function: usize,
    data: usize,
    seen: usize,
}

impl Iteration {
    unsafe fn shows(&mut self, name: Name) -> bool {
        let shows = *self.hidden != *CStr::from_ptr(name);
        self.seen += usize::from(shows);
        shows
    }
}

unsafe extern "C-unwind" fn skip_label(id: Hid, name: Name, info: *const c_void, own: &mut Iteration) -> Status {
    let function =
        transmute::<usize, unsafe extern "C-unwind" fn(Hid, Name, *const c_void, usize) -> Status>(own.function);
    if own.shows(name) { function(id, name, info, own.data) } else { 0 }
}

unsafe extern "C-unwind" fn skip_label_old(id: Hid, name: Name, own: &mut Iteration) -> Status {
    let function = transmute::<usize, unsafe extern "C-unwind" fn(Hid, Name, usize) -> Status>(own.function);
    if own.shows(name) { function(id, name, own.data) } else { 0 }
}

/// The words of an argument, of which only the operation's own may be touched.
unsafe fn words(args: *mut Args) -> *mut usize {
    (&raw mut (*args).words).cast()
}

pub unsafe fn create(
    connector: &'static Connector,
    object: Object,
    at: *const Location,
    name: Name,
    datatype: Hid,
    space: Hid,
    creation: Hid,
    access: Hid,
    list: Hid,
    request: Request,
) -> Object {
    Owner::new(connector, object, &*at, list).make_way(name);
    (connector.native.attribute.create)(object, at, name, datatype, space, creation, access, list, request)
}

pub unsafe fn open(
    connector: &'static Connector,
    object: Object,
    at: *const Location,
    name: Name,
    access: Hid,
    list: Hid,
    request: Request,
) -> Object {
    let owner = Owner::new(connector, object, &*at, list);
    let name = if name.is_null() { name } else { owner.name(name) };
    (connector.native.attribute.open)(object, &owner.location(*at), name, access, list, request)
}

pub unsafe fn get(
    connector: &'static Connector,
    object: Object,
    args: *mut Args,
    list: Hid,
    request: Request,
) -> Status {
    let (operation, at) = ((*args).operation, words(args).cast::<Location>());
    // These two begin with a location. If it is the object's own, the object is an attribute.
    if matches!(operation, abi::ATTRIBUTE_GET_INFO | abi::ATTRIBUTE_GET_NAME) && (*at).by != abi::BY_SELF {
        let owner = Owner::new(connector, object, &*at, list);
        if operation == abi::ATTRIBUTE_GET_INFO && (*at).by == abi::BY_NAME {
            let name = at.add(1).cast::<Name>();
            *name = owner.name(*name);
        }
        *at = owner.location(*at);
    }
    (connector.native.attribute.get)(object, args, list, request)
}

pub unsafe fn specific(
    connector: &'static Connector,
    object: Object,
    at: *const Location,
    args: *mut Args,
    list: Hid,
    request: Request,
) -> Status {
    let forward = || (connector.native.attribute.specific)(object, at, args, list, request);
    let (owner, words) = (Owner::new(connector, object, &*at, list), words(args));
    let names = words.cast::<Name>();
    match (*args).operation {
        abi::ATTRIBUTE_DELETE | abi::ATTRIBUTE_EXISTS => *names = owner.name(*names),
        abi::ATTRIBUTE_DELETE_BY_INDEX => *words.add(1) = owner.position(*words, *words.add(1)),
        abi::ATTRIBUTE_RENAME => {
            *names = owner.name(*names);
            owner.make_way(*names.add(1));
        }
        abi::ATTRIBUTE_ITERATE => return owner.iterate::<u64>((*words, words.cast()), skip_label as _, forward),
        _ => {}
    }
    forward()
}

pub unsafe fn optional(
    connector: &'static Connector,
    object: Object,
    args: *mut Args,
    list: Hid,
    request: Request,
) -> Status {
    let forward = || (connector.native.attribute.optional)(object, args, list, request);
    if !connector.rules.has_lossy() || (*args).operation != abi::ATTRIBUTE_ITERATE_OLD {
        return forward();
    }
    let words = *words(args) as *mut [usize; 4];
    let kind = connector.unlocked(list, |call| call.kind_of((*words)[0] as Hid)).unwrap_or_default();
    let owner = Owner::new(connector, object, &Location { object_type: kind, ..Location::DATASET }, list);
    owner.iterate::<c_uint>((abi::BY_CREATION_ORDER as usize, words), skip_label_old as _, forward)
}

pub unsafe fn object_get(
    connector: &'static Connector,
    object: Object,
    at: *const Location,
    args: *mut Args,
    list: Hid,
    request: Request,
) -> Status {
    let status = (connector.native.object.get)(object, at, args, list, request);
    if status < 0 || !connector.rules.has_lossy() || (*args).operation != abi::OBJECT_GET_INFO {
        return status;
    }
    let (fields, info) = (*words(args).cast::<c_uint>(), *words(args).add(1) as *mut ObjectInfo);
    if fields & abi::INFO_ATTRIBUTES != 0 && (*info).attributes > 0 {
        (*info).attributes -= u64::from(hides_label(connector, object, &*at, list));
    }
    status
}

/// Whether an object has a hidden label. Its location may be a link's by index. That gives no comment, so such an
/// object is opened.
unsafe fn hides_label(connector: &'static Connector, object: Object, at: &Location, list: Hid) -> bool {
    if at.by != abi::BY_INDEX {
        return Owner::new(connector, object, at, list).hidden().is_some();
    }
    let mut info = ObjectInfo::default();
    let mut args = Args::new(abi::OBJECT_GET_INFO, &[abi::INFO_BASIC as usize, &raw mut info as usize]);
    if (connector.native.object.get)(object, at, &mut args, list, null_mut()) < 0 || info.kind != abi::OBJECT_IS_DATASET
    {
        return false;
    }
    let dataset = (connector.native.object.open)(object, at, &mut 0, list, null_mut());
    if dataset.is_null() {
        return false;
    }
    let hides = Owner::new(connector, dataset, &Location::DATASET, list).hidden().is_some();
    (connector.native.dataset.close)(dataset, list, null_mut());
    hides
}

/// Forwards an `object specific` call. If it is a visit, the program's function is given the counts of [`object_get`].
pub unsafe fn around_visit(
    connector: &'static Connector,
    args: *mut Args,
    list: Hid,
    forward: impl FnOnce() -> Status,
) -> Status {
    type Function = unsafe extern "C-unwind" fn(Hid, Name, &ObjectInfo, usize) -> Status;
    #[derive(Clone, Copy)]
    struct Visit(&'static Connector, Hid, Function, usize);
    unsafe extern "C-unwind" fn visit(id: Hid, name: Name, info: &ObjectInfo, own: &Visit) -> Status {
        let (Visit(connector, list, function, data), mut shown) = (*own, ObjectInfo::default());
        let (library, fields, into) = (connector.host.library, abi::INFO_ATTRIBUTES, &raw mut shown);
        let ask = |_: &_| hdf5!(library, H5Oget_info_by_name3(id, name, into, fields, abi::DEFAULT_LIST) -> c_int);
        let is_known = info.attributes > 0 && connector.unlocked(list, ask).is_ok_and(|asked| asked.is_ok());
        function(id, name, &if is_known { ObjectInfo { attributes: shown.attributes, ..*info } } else { *info }, data)
    }
    let words = words(args);
    let counts =
        || (*args).operation == abi::OBJECT_VISIT && *words.add(1).cast::<c_uint>() & abi::INFO_ATTRIBUTES != 0;
    if !connector.rules.has_lossy() || !counts() {
        return forward();
    }
    let own = Visit(connector, list, transmute::<usize, Function>(*words.add(2)), *words.add(3));
    (*words.add(2), *words.add(3)) = (visit as *const () as usize, &raw const own as usize);
    forward()
}
