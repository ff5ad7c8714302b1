//! The symbols that HDF5 looks for in a plugin, those that the preloaded library looks for, and the C API.

mod api;

use std::arch::naked_asm;
use std::ffi::{c_int, c_void};

use h5jet_loader::abi;

/// Defines a function that passes its return address to `$answer`, to tell which library is asking.
macro_rules! by_caller {
    ($name:ident -> $result:ty = $answer:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub extern "C" fn $name() -> $result {
            #[cfg(target_arch = "x86_64")]
            naked_asm!("mov rdi, [rsp]", "jmp {}", sym $answer);
            #[cfg(target_arch = "aarch64")]
            naked_asm!("mov x0, x30", "b {}", sym $answer);
        }
    };
}

by_caller!(H5PLget_plugin_type -> c_int = type_for);
by_caller!(H5PLget_plugin_info -> *const c_void = class_for);

extern "C" fn type_for(caller: usize) -> c_int {
    if h5jet::vol::is_zarr(caller) { abi::PLUGIN_TYPE_FILTER } else { abi::PLUGIN_TYPE_VOL }
}

extern "C" fn class_for(caller: usize) -> *const c_void {
    if h5jet::vol::is_zarr(caller) {
        return (&raw const INERT_FILTER).cast();
    }
    // SAFETY: `caller` is the entry point's return address.
    unsafe { h5jet::vol::load(caller) }
}

/// Registers the connector with the HDF5 whose code is at `caller`, for the preloaded library.
///
/// # Safety
/// As for [`h5jet::vol::register`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn h5jet_vol_register(caller: usize) -> bool {
    // SAFETY: the caller's promise.
    unsafe { h5jet::vol::register(caller) }
}

/// Makes a library that holds an HDF5 call `getenv` in place of libc's, for the preloaded library.
///
/// # Safety
/// As for [`h5jet::vol::redirect`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn h5jet_vol_redirect(library: usize, getenv: usize) {
    // SAFETY: the caller's promise.
    unsafe { h5jet::vol::redirect(library, getenv) }
}

/// Wraps each HDF5 1.10 and 1.12 that is loaded, for the preloaded library.
///
/// # Safety
/// As for [`h5jet::vol::wrap_loaded`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn h5jet_vol_wrap_loaded() {
    // SAFETY: the caller's promise.
    unsafe { h5jet::vol::wrap_loaded() }
}

/// An `H5Z_class2_t` with no name or functions, for netCDF's Zarr code. Such a filter has no Zarr codec, so netCDF
/// drops it when the search for plugins ends.
#[repr(C)]
struct InertFilterClass {
    version: c_int,
    id: c_int,
    rest: [usize; 5],
}

/// The filter that netCDF's Zarr code gets in place of the connector. Its id is from the range for testing, which no
/// file should use.
static INERT_FILTER: InertFilterClass = InertFilterClass { version: 1, id: 459, rest: [0; 5] };

/// The library's destructor. Destructors run after `atexit` handlers, so every HDF5 has closed its files by then.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = {
    extern "C" fn at_exit() {
        h5jet::vol::unload();
    }
    at_exit
};
