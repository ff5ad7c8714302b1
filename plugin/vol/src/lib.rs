//! The symbols that HDF5 looks for in a plugin.

use std::arch::naked_asm;
use std::ffi::{c_int, c_void};

#[unsafe(no_mangle)]
pub extern "C" fn H5PLget_plugin_type() -> c_int {
    h5jet::abi::PLUGIN_TYPE_VOL
}

/// Returns the connector's class. The return address tells which copy of HDF5 is asking.
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub extern "C" fn H5PLget_plugin_info() -> *const c_void {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("mov rdi, [rsp]", "jmp {}", sym class_for);
    #[cfg(target_arch = "aarch64")]
    naked_asm!("mov x0, x30", "b {}", sym class_for);
}

extern "C" fn class_for(caller: *const c_void) -> *const c_void {
    h5jet::vol::load(caller as usize)
}

/// Library destructors run after `atexit` handlers, so every HDF5 has closed its files by then.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = {
    extern "C" fn at_exit() {
        h5jet::vol::unload();
    }
    at_exit
};
