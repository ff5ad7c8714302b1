//! Finds the HDF5 that is loading us, and its native connector.
//!
//! We are not linked to libhdf5: Python wheels each carry a private copy, and a process may hold several. Only functions
//! are looked up. A data symbol found through the library can be stale, if the executable has a relocated copy of it.

use std::ffi::{CStr, CString, c_int, c_uint, c_void};
use std::ptr::{null, null_mut};

use super::Host;
use super::abi::{self, Class, Hid, Status};
use super::api::Api;

/// A loaded library or the executable. It is never closed, so its functions stay put.
pub struct Library(*mut c_void);

impl Library {
    pub fn containing(address: usize) -> Library {
        // SAFETY: `dladdr` accepts any address, and gives a name that is valid while the library is loaded.
        unsafe {
            let mut found: libc::Dl_info = std::mem::zeroed();
            let named = libc::dladdr(address as *const c_void, &mut found) != 0 && !found.dli_fname.is_null();
            let library =
                if named { libc::dlopen(found.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD) } else { null_mut() };
            Library(if library.is_null() { libc::dlopen(null(), libc::RTLD_LAZY) } else { library })
        }
    }

    /// A number that is the same for everything that uses one copy of HDF5, and zero if there is none to be found.
    pub fn identity(&self) -> usize {
        self.address("H5get_libversion")
    }

    fn address(&self, name: &str) -> usize {
        // SAFETY: the handle is open, and the name ends in NUL.
        CString::new(name).map_or(0, |name| unsafe { libc::dlsym(self.0, name.as_ptr()) } as usize)
    }

    /// # Safety
    /// `F` must be the function's pointer type.
    pub(super) unsafe fn function<F>(&self, name: &'static str) -> Result<F, &'static str> {
        const { assert!(size_of::<F>() == size_of::<usize>()) };
        // SAFETY: the caller's promise.
        Some(self.address(name)).filter(|at| *at != 0).map(|at| unsafe { std::mem::transmute_copy(&at) }).ok_or(name)
    }

    fn version(&self) -> Result<[c_uint; 3], &'static str> {
        let [mut major, mut minor, mut release] = [0; 3];
        // SAFETY: the signature has never changed.
        unsafe {
            let get: unsafe extern "C" fn(*mut c_uint, *mut c_uint, *mut c_uint) -> Status =
                self.function("H5get_libversion")?;
            get(&mut major, &mut minor, &mut release);
        }
        Ok([major, minor, release])
    }

    fn native_class(&self) -> Result<*const u8, &'static str> {
        type Find = unsafe extern "C" fn(c_int) -> Hid;
        type Introspect = unsafe extern "C" fn(*mut c_void, Hid, c_int, *mut *const u8) -> Status;
        type Close = unsafe extern "C" fn(Hid) -> Status;
        let mut class = null();
        // SAFETY: the signatures are the same in every HDF5 with connectors. Native ignores the object.
        unsafe {
            let id = self.function::<Find>("H5VLget_connector_id_by_value")?(abi::NATIVE_CONNECTOR);
            let introspect: Introspect = self.function("H5VLintrospect_get_conn_cls")?;
            introspect(std::ptr::dangling_mut(), id, abi::CONNECTOR_LEVEL_CURRENT, &mut class);
            self.function::<Close>("H5VLclose")?(id);
        }
        if class.is_null() { Err("the native connector") } else { Ok(class) }
    }

    /// Runs `work` and puts back the error stack, which public calls clear. HDF5 loads us after a failed open, and h5py
    /// then chooses its exception from that stack.
    fn keeping_errors<T>(&self, work: impl FnOnce() -> T) -> T {
        // SAFETY: the signatures have never changed.
        unsafe {
            let save = self.function::<unsafe extern "C" fn() -> Hid>("H5Eget_current_stack");
            let restore = self.function::<unsafe extern "C" fn(Hid) -> Status>("H5Eset_current_stack");
            let Ok((save, restore)) = save.and_then(|save| Ok((save, restore?))) else { return work() };
            let (errors, result) = (save(), work());
            restore(errors);
            result
        }
    }
}

/// An HDF5 that we cannot speed up.
pub struct Unsupported {
    /// What to tell the user.
    pub message: String,
    native: *const u8,
}

pub fn discover(library: &Library) -> Result<Host, Unsupported> {
    let (version, native) =
        library.keeping_errors(|| Ok((library.version()?, library.native_class()?))).map_err(|missing: &str| {
            Unsupported {
                message: format!(
                    "cannot find {missing} in the program that loaded the connector, so no file can be opened; \
                 link a static HDF5 with -rdynamic, or unset HDF5_VOL_CONNECTOR"
                ),
                native: null(),
            }
        })?;
    let [major, minor, release] = version;
    let decline = |why: &str| Unsupported {
        message: format!("HDF5 {major}.{minor}.{release} {why}, so the program runs as it would without the connector"),
        native,
    };
    // SAFETY: every version of the class begins with its version.
    let known = unsafe { native.cast::<c_uint>().read() } == abi::CLASS_VERSION;
    if !(known && matches!((major, minor), (1, 14) | (2, _))) {
        return Err(decline("is not supported (1.14.0 to 2.x are)"));
    }
    let api = Api::find(library, major).map_err(|missing| decline(&format!("does not export {missing}")))?;
    // SAFETY: this version has our layout, and native fills in every callback that `Class` gives a function type.
    Ok(Host::new(api, unsafe { native.cast::<Class>().read() }, major))
}

impl Unsupported {
    /// Makes a supported host run as native.
    pub fn instead_of(host: Host, message: String) -> Unsupported {
        Unsupported { message, native: std::ptr::from_ref(Box::leak(Box::new(host.native))).cast() }
    }

    /// The address of a class that is native in all but name, or that has no callbacks if native was not found. Refusing
    /// to load is no option: HDF5 2.x then crashes.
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
