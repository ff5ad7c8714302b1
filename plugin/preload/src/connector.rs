//! Loads `libh5jet_vol.so`, and calls its entry points for this library. If the connector cannot be loaded, the
//! functions here do nothing.

use std::ffi::{CStr, c_void};
use std::mem::{transmute, zeroed};
use std::ptr::NonNull;

use h5jet_guest::without_cancellation;

use crate::environment::Getenv;

/// The connector's path from this library's folder: in an installation, and in a build.
const PLACES: [&[u8]; 2] = [b"../hdf5/plugin/libh5jet_vol.so", b"libh5jet_vol.so"];

/// Registers the connector with the HDF5 whose code is at `caller`. Returns whether there is such an HDF5, and it now
/// has the connector.
pub fn register(caller: usize) -> bool {
    let Some(at) = function(c"h5jet_vol_register") else { return false };
    // SAFETY: the function has this signature in every release.
    unsafe { transmute::<NonNull<c_void>, unsafe extern "C" fn(usize) -> bool>(at)(caller) }
}

/// Makes the library at `address` call `getenv`, if it holds an HDF5.
pub fn redirect(address: usize, getenv: Getenv) {
    if let Some(at) = function(c"h5jet_vol_redirect") {
        // SAFETY: the function has this signature in every release, and the library is still being loaded.
        unsafe { transmute::<NonNull<c_void>, unsafe extern "C" fn(usize, Getenv)>(at)(address, getenv) }
    }
}

/// Has the connector wrap each HDF5 1.10 and 1.12 that the program is linked to.
pub fn wrap_loaded() {
    if let Some(at) = function(c"h5jet_vol_wrap_loaded") {
        // SAFETY: the function has this signature, and the program has not begun.
        unsafe { transmute::<NonNull<c_void>, unsafe extern "C" fn()>(at)() }
    }
}

fn function(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: the handle is never closed, and the name ends in NUL.
    NonNull::new(unsafe { libc::dlsym(handle()?.as_ptr(), name.as_ptr()) })
}

/// Loads the connector, and returns its `dlopen` handle. A copy that the program has loaded comes first, so that the
/// program's calls to the C API and HDF5 share one copy.
pub fn handle() -> Option<NonNull<c_void>> {
    open(c"libh5jet_vol.so", libc::RTLD_NOLOAD).or_else(|| PLACES.into_iter().find_map(open_near))
}

fn open(name: &CStr, flags: i32) -> Option<NonNull<c_void>> {
    // SAFETY: the name ends in NUL.
    NonNull::new(unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | flags) })
}

fn open_near(place: &[u8]) -> Option<NonNull<c_void>> {
    // SAFETY: zeros are a valid `Dl_info`. The name that it is given lasts as long as this library.
    let own = unsafe {
        let mut found: libc::Dl_info = zeroed();
        libc::dladdr(open_near as *const c_void, &mut found);
        CStr::from_ptr(found.dli_fname.as_ref()?).to_bytes()
    };
    let folder = own.get(..own.iter().rposition(|byte| *byte == b'/')? + 1)?;
    let mut path = [0; libc::PATH_MAX as usize];
    for (to, from) in path.iter_mut().zip(folder.iter().chain(place)) {
        *to = *from;
    }
    // Reading the file could otherwise end a cancelled thread while HDF5 is half started.
    open(CStr::from_bytes_until_nul(&path).ok().filter(|path| without_cancellation(|| is_whole(path)))?, 0)
}

/// Whether a library's file is whole, judging by its table of sections, which comes last. The dynamic linker dies of
/// SIGBUS on a file that was cut short.
fn is_whole(path: &CStr) -> bool {
    // SAFETY: any bytes are a valid header, and its size is passed with it. The descriptor is ours.
    unsafe {
        let file = libc::open(path.as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC);
        if file < 0 {
            return false;
        }
        let mut header: libc::Elf64_Ehdr = zeroed();
        let has_header = libc::read(file, (&raw mut header).cast(), size_of_val(&header)) > 0;
        let size = libc::lseek(file, 0, libc::SEEK_END);
        libc::close(file);
        let end = header.e_shoff.saturating_add(u64::from(header.e_shnum) * u64::from(header.e_shentsize));
        has_header && u64::try_from(size).is_ok_and(|size| end <= size)
    }
}
