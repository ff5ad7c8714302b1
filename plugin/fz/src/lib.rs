//! The symbols that HDF5 looks for in a plugin.

use std::ffi::{c_int, c_void};

#[unsafe(no_mangle)]
pub extern "C" fn H5PLget_plugin_type() -> c_int {
    h5jet_loader::abi::PLUGIN_TYPE_FILTER
}

#[unsafe(no_mangle)]
pub extern "C" fn H5PLget_plugin_info() -> *const c_void {
    h5jet_fz_filter::class()
}
