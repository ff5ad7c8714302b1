//! The environment, as the process would see it without us.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

pub const CONNECTOR_VARIABLE: &CStr = c"HDF5_VOL_CONNECTOR";

pub type Getenv = unsafe extern "C" fn(*const c_char) -> *mut c_char;

static NEXT_GETENV: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

unsafe extern "C" {
    static mut environ: *const *mut c_char;
}

/// Looks up the `getenv` that ours hides. [`get`] cannot do this on first use: `dlsym` allocates, and allocators call
/// `getenv` as they start.
pub fn find_next_getenv() {
    // SAFETY: the name ends in NUL.
    NEXT_GETENV.store(unsafe { libc::dlsym(libc::RTLD_NEXT, c"getenv".as_ptr()) }, Relaxed);
}

/// The value of a variable, or null if it is unset.
pub fn get(name: &CStr) -> *mut c_char {
    // SAFETY: the pointer is null, or that of a `getenv`.
    match unsafe { std::mem::transmute::<*mut c_void, Option<Getenv>>(NEXT_GETENV.load(Relaxed)) } {
        // SAFETY: the name ends in NUL.
        Some(next) => unsafe { next(name.as_ptr()) },
        None => search(name.to_bytes()),
    }
}

/// Finds a variable in `environ`. This function calls nothing, since a sanitizer's `strlen` or `memcmp` may not be
/// ready this early.
fn search(name: &[u8]) -> *mut c_char {
    // SAFETY: the list is null or ends in a null. Each entry is read no further than its first difference from the
    // name, which has no NUL.
    unsafe {
        let mut entry = environ;
        while !name.is_empty() && !entry.is_null() && !(*entry).is_null() {
            let text = (*entry).cast::<u8>();
            if name.iter().chain(b"=").enumerate().all(|(i, byte)| *text.add(i) == *byte) {
                return text.add(name.len() + 1).cast();
            }
            entry = entry.add(1);
        }
    }
    null_mut()
}

/// Whether the user has neither chosen a connector nor switched h5jet off.
pub fn allows_h5jet() -> bool {
    // SAFETY: a variable's value is a C string, and is used at once.
    let value = |name| unsafe { get(name).as_ref().map_or(&[][..], |text| CStr::from_ptr(text).to_bytes()) };
    let is_on = |word: &[u8]| ["1", "on", "true", "yes"].iter().any(|on| word.eq_ignore_ascii_case(on.as_bytes()));
    value(CONNECTOR_VARIABLE).is_empty() && !is_on(value(c"H5JET_DISABLE").trim_ascii())
}
