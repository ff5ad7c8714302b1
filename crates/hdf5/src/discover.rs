//! Finds out whether we can serve an HDF5, and finds its native connector.

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::ptr::null;

use h5jet_loader::Version;

use super::abi::{self, Class, Hid, Status};
use super::api::Api;
use super::{Host, Library};

/// What to tell the user of a static HDF5 whose functions cannot be found.
pub const RELINK: &str = "do not strip the program, or link it with -rdynamic";

/// The address of the native connector's class. The error names what is missing.
fn native_class(library: &Library) -> Result<*const u8, &'static str> {
    type Find = unsafe extern "C" fn(c_int) -> Hid;
    type Introspect = unsafe extern "C" fn(*mut c_void, Hid, c_int, *mut *const u8) -> Status;
    type Close = unsafe extern "C" fn(Hid) -> Status;
    let mut class = null();
    // SAFETY: the signatures are the same in every HDF5 with connectors. Native ignores the object.
    unsafe {
        let id = library.function::<Find>("H5VLget_connector_id_by_value")?(abi::NATIVE_CONNECTOR);
        let introspect: Introspect = library.function("H5VLintrospect_get_conn_cls")?;
        introspect(std::ptr::dangling_mut(), id, abi::CONNECTOR_LEVEL_CURRENT, &mut class);
        library.function::<Close>("H5VLclose")?(id);
    }
    if class.is_null() { Err("the native connector") } else { Ok(class) }
}

/// An HDF5 that we cannot speed up.
pub struct Unsupported {
    /// What to tell the user.
    pub message: String,
    /// The native connector's class, or null if it was not found.
    native: *const u8,
}

/// Checks a library's version and looks up its functions, to make a [`Host`] of it.
pub fn discover(library: &'static Library) -> Result<Host, Unsupported> {
    let (version, native) = library.keeping_errors(|| (library.version(), native_class(library)));
    let too_old = version.ok().and_then(|version| Some(format!("{version} {}", version.objection()?)));
    // A linker that drops unused functions still keeps the class itself.
    let Some(native) = native.ok().or_else(|| Some(library.address("H5VL_native_cls_g")? as *const u8)) else {
        let message = too_old.unwrap_or(format!(
            "the program has HDF5 linked in but no symbols, so it can open no file with h5jet selected; {RELINK}, or \
             unset HDF5_VOL_CONNECTOR"
        ));
        return Err(Unsupported { message, native: null() });
    };
    let decline = |message: String| Unsupported { message, native };
    let lacks = |missing: &str| decline(format!("the program's HDF5 lacks {missing}; if it is static, {RELINK}"));
    let version = version.map_err(|_| lacks("H5get_libversion"))?;
    // SAFETY: every version of the class begins with its version.
    let known = unsafe { native.cast::<c_uint>().read() } == abi::CLASS_VERSION;
    if let Some(objection) = version.objection().or((!known).then_some("has a connector interface that we do not know"))
    {
        return Err(decline(format!("{version} {objection}")));
    }
    let api = Api::find(library, version).map_err(lacks)?;
    // SAFETY: this version has our layout, and native fills in every callback that `Class` gives a function type.
    Ok(Host::new(library, api, Some(unsafe { native.cast::<Class>().read() }), version))
}

/// Looks up the functions of an HDF5 that we [wrap](Version::is_wrapped), without calling any. The error is what to
/// tell the user.
pub fn discover_wrapped(library: &'static Library, version: Version) -> Result<Host, String> {
    // Such a build puts a header before each block, so a hook could not free or replace a chunk's buffer.
    if library.exported("H5MM_sanity_check_all").is_some() {
        return Err(format!("{version} was built to check its memory"));
    }
    let api = Api::find(library, version).map_err(|missing| format!("{version} lacks {missing}"))?;
    if api.H5Z_find.is_none() || api.internals.is_none() {
        return Err(format!("{version} hides its filters"));
    }
    Ok(Host::new(library, api, None, version))
}

impl Unsupported {
    /// Makes a supported host run as native.
    pub fn instead_of(host: Host, message: String) -> Unsupported {
        let native = host.native.map_or(null(), |class| std::ptr::from_ref(Box::leak(Box::new(class))).cast());
        Unsupported { message, native }
    }

    /// Whether the native connector was found, so that the program can still open files.
    pub fn runs_as_native(&self) -> bool {
        !self.native.is_null()
    }

    /// The address of a class that is native in all but name, or that has no callbacks if native was not found.
    /// Refusing to load is no option: HDF5 2.x then crashes.
    pub fn class(&self, name: &'static CStr, value: c_int) -> usize {
        const PAGE: usize = 4096;
        /// HDF5 1.12's; later ones are larger.
        const SMALLEST: usize = 616;
        let words = Box::leak(Box::new([0usize; 256]));
        let class = words.as_mut_ptr().cast::<c_uint>();
        // SAFETY: the copy is of the class and, as its size is unknown, of what follows on its last known page. The
        // fields written lie at the start of every version.
        unsafe {
            class.write(abi::CLASS_VERSION);
            if !self.native.is_null() {
                let version = self.native.cast::<c_uint>().read();
                let least = if version < abi::CLASS_VERSION { SMALLEST } else { size_of::<Class>() };
                let readable = (self.native as usize + least).next_multiple_of(PAGE) - self.native as usize;
                self.native.copy_to(class.cast(), readable.min(size_of_val(words)));
                // Native's `terminate` would make HDF5 forget the real native connector.
                class.cast::<usize>().add(if version < abi::CLASS_VERSION { 4 } else { 5 }).write(0);
            }
            class.add(1).cast::<c_int>().write(value);
            class.cast::<usize>().add(1).write(name.as_ptr() as usize);
        }
        class as usize
    }
}
