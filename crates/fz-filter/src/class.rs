//! The filter's class and callbacks. The callbacks keep to calls that HDF5 1.10 has, and each finds the HDF5 that is
//! calling it, as there may be several.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_int, c_uint, c_void};
use std::ptr::{from_mut, null_mut};
use std::sync::{Mutex, OnceLock};

use h5jet_fz_codec::{Element, FILTER_ID, Filter, Options, Parameters};
use h5jet_guest::{Panic, in_default_mode};
use h5jet_loader::abi::{self, FilterClass, Hid, MAX_RANK, Status};
use h5jet_loader::datatype::{NumberClass, standard_number};
use h5jet_loader::{Library, Module, hdf5};

use crate::open_marks::filter_for;

type Outcome<T = ()> = Result<T, &'static str>;

/// The filter's id, in the type that HDF5 takes.
pub const ID: c_int = FILTER_ID as c_int;

/// Returns the address of the filter's `H5Z_class2_t`.
pub fn class() -> *const c_void {
    static CLASS: OnceLock<usize> = OnceLock::new();
    let new = || FilterClass {
        version: abi::FILTER_CLASS,
        id: ID,
        encodes: 1,
        decodes: 1,
        name: c"h5jet fz".as_ptr(),
        // HDF5 would silently skip an optional filter that cannot apply, so all checks are in the second callback.
        on_create: [0, set_local as *const () as usize],
        function: filter as *const () as usize,
        features: 0,
    };
    *CLASS.get_or_init(|| Box::into_raw(Box::new(new())) as usize) as *const c_void
}

/// Has an HDF5 use this copy of the filter, until that HDF5 is closed.
pub fn register(library: &Library) -> Outcome {
    // SAFETY: the class and our library last for ever.
    unsafe { hdf5!(library, H5Zregister(class()) -> Status) }.map(drop)
}

/// Makes FZ the first filter of a creation list.
pub fn set_on_list(library: &Library, list: Hid, options: &Options) -> Outcome {
    register(library)?;
    let words = options.words();
    // SAFETY: HDF5 checks the list, and the array's length is passed with it.
    unsafe {
        hdf5!(library, H5Pget_layout(list) -> c_int).map_err(|_| "the id is not that of a dataset creation list")?;
        if hdf5!(library, H5Pget_nfilters(list) -> c_int)? > 0 {
            return Err(NOT_FIRST);
        }
        hdf5!(library, H5Pset_filter(list, ID, abi::FILTER_MANDATORY, words.len(), words.as_ptr()) -> Status).map(drop)
    }
}

/// The address by which this copy of the filter is told from another library's.
pub fn function_address() -> usize {
    filter as *const () as usize
}

const NOT_FIRST: &str = "it must be the first filter, and appear once: put no shuffle or checksum before it";

/// Runs the body of either callback, and stops any panic. A failure goes on the error stack of the HDF5 that called.
fn guarded<T>(work: impl FnOnce() -> Outcome<T>) -> Option<T> {
    let outcome = Panic::catch(|| in_default_mode(work).map_err(String::from));
    let cause = match outcome {
        Ok(Ok(value)) => return Some(value),
        Ok(Err(cause)) => cause,
        Err(panic) => panic.to_string(),
    };
    let _ = Panic::catch(|| push_error(caller()?, &cause));
    None
}

fn caller() -> Outcome<&'static Library> {
    Module::caller().and_then(Library::containing).ok_or("cannot tell which HDF5 is calling")
}

fn push_error(host: &'static Library, cause: &str) -> Outcome {
    type Text = *const c_char;
    type Push = unsafe extern "C" fn(Hid, Text, Text, c_uint, Hid, Hid, Hid, Text, ...) -> Status;
    /// An error class and two messages for each host. They stay open, since closing them would clear the error stack.
    static IDS: Mutex<BTreeMap<usize, [Hid; 3]>> = Mutex::new(BTreeMap::new());
    let mut known = IDS.try_lock().map_err(|_| "another thread is reporting")?;
    let ids = known.entry(std::ptr::from_ref(host) as usize).or_default();
    let name = c"h5jet".as_ptr();
    let [cause, version] = [cause, env!("CARGO_PKG_VERSION")].map(|text| CString::new(text).unwrap_or_default());
    // SAFETY: HDF5 is calling us; the strings are copied, and the format takes exactly one.
    unsafe {
        // The ids end when HDF5 is closed.
        if !ids.iter().all(|id| hdf5!(host, H5Iis_valid(*id) -> c_int) == Ok(1)) {
            let class = hdf5!(host, H5Eregister_class(name, name, version.as_ptr()) -> Hid)?;
            let major = hdf5!(host, H5Ecreate_msg(class, abi::MAJOR_ERROR, c"FZ filter".as_ptr()) -> Hid)?;
            *ids = [class, major, hdf5!(host, H5Ecreate_msg(class, abi::MINOR_ERROR, c"Failed".as_ptr()) -> Hid)?];
        }
        let push = host.function::<Push>("H5Epush2")?;
        let [class, major, minor] = *ids;
        push(abi::DEFAULT_STACK, name, name, 0, class, major, minor, c"h5jet: fz: %s".as_ptr(), cause.as_ptr());
    }
    Ok(())
}

/// The `set_local` callback, which adds the dataset's type, chunk shape and fill value to the user's parameters.
unsafe extern "C" fn set_local(list: Hid, datatype: Hid, _: Hid) -> Status {
    // SAFETY: HDF5 gives a creation list and a type. Each buffer's length is passed with it, or is the type's.
    let done = guarded(|| unsafe {
        let host = caller()?;
        let filter = |position: c_int, words: &mut [u32]| {
            let (mut flags, mut len, into): (c_uint, _, _) = (0, words.len(), words.as_mut_ptr());
            let (to_flags, to_len, nothing) = (from_mut(&mut flags), from_mut(&mut len), null_mut::<c_void>());
            hdf5!(host, H5Pget_filter2(list, position, to_flags, to_len, into, 0usize, nothing, nothing) -> c_int)
                .map(|id| (id, flags, len.min(words.len())))
        };
        for position in 0..hdf5!(host, H5Pget_nfilters(list) -> c_int)? {
            if (filter(position, &mut [0])?.0 == ID) != (position == 0) {
                return Err(NOT_FIRST);
            }
        }
        let (mut words, mut message, mut shape, mut fill) = ([0; 16], [0u8; 32], [0u64; MAX_RANK], [0u8; 8]);
        let (_, flags, count) = filter(0, &mut words)?;
        let options = Options::parse(&words[..count])?;

        let mut len = message.len();
        hdf5!(host, H5Tencode(datatype, message.as_mut_ptr(), from_mut(&mut len)) -> Status)?;
        let number = message.get(..len).and_then(standard_number).filter(|number| number.class == NumberClass::Float);
        let number = number.ok_or("the dataset must be of 32- or 64-bit IEEE floats")?;
        let element = Element { is_double: number.bits == 64, is_big_endian: number.is_big_endian };

        let rank = hdf5!(host, H5Pget_chunk(list, MAX_RANK as c_int, shape.as_mut_ptr()) -> c_int)? as usize;
        let mut fill_kind: c_int = 0;
        hdf5!(host, H5Pfill_value_defined(list, from_mut(&mut fill_kind)) -> Status)?;
        // The default, zero, is kept anyway, and is no mark that other values must avoid.
        let fill = match fill_kind {
            abi::FILL_CHOSEN => {
                hdf5!(host, H5Pget_fill_value(list, datatype, fill.as_mut_ptr()) -> Status)?;
                Some(element.value(&fill[..element.size()]))
            }
            _ => None,
        };
        let words = Parameters::new(options, element, &shape[..rank], fill)?.words();
        hdf5!(host, H5Pmodify_filter(list, ID, flags, words.len(), words.as_ptr()) -> Status)
    });
    done.unwrap_or(-1)
}

/// The filter function. It replaces HDF5's buffer, which is from `malloc`, and returns the length of the result. On a
/// failure it returns zero, and leaves the buffer alone.
unsafe extern "C" fn filter(
    flags: c_uint,
    count: usize,
    words: *const c_uint,
    len: usize,
    room: *mut usize,
    buffer: *mut *mut u8,
) -> usize {
    // SAFETY: HDF5 gives that many parameters, and a buffer with that many bytes. The new one is zeroed.
    let done = guarded(|| unsafe {
        let fz = Filter::parse(if count == 0 { &[] } else { std::slice::from_raw_parts(words, count) })?;
        let decodes = flags & abi::FILTER_REVERSE != 0;
        let size = if decodes { fz.parameters.raw_bytes() } else { fz.parameters.most_bytes() };
        let new = libc::calloc(size, 1).cast::<u8>();
        if new.is_null() {
            return Err("there is not enough memory");
        }
        let input = if len == 0 { &[] } else { std::slice::from_raw_parts(*buffer, len) };
        let output = std::slice::from_raw_parts_mut(new, size);
        let outcome = if decodes {
            fz.decode(input, output, |_| None)
        } else {
            filter_for(fz.parameters).encode(input, output, |_| None)
        };
        if outcome.is_ok() {
            *room = size;
            let old = buffer.replace(new);
            libc::free(old.cast());
        } else {
            libc::free(new.cast());
        }
        outcome
    });
    done.unwrap_or(0)
}
