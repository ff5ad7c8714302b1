//! The filters that are registered with HDF5.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::null;

use super::Call;
use super::abi::{self, FilterClass};
use super::foreign::Function;
use super::hook_slots::real_function;

/// A copy of a filter's class. The program can register another under the same id at any time.
pub struct Registered {
    pub function: Function,
    /// The filter's name, in lower case.
    pub name: String,
    pub encodes: bool,
    /// Whether the filter says that it is thread-safe, and calls HDF5 only for memory and errors.
    pub declares_safety: bool,
}

impl Call {
    /// Whether a filter is available. HDF5 loads the filter from the plugin path if need be.
    pub fn has_filter(&self, id: u32) -> bool {
        // SAFETY: no preconditions.
        unsafe { (self.api().H5Zfilter_avail)(id as c_int) > 0 }
    }

    /// A filter's class in HDF5's table. Returns none if the filter is not registered, if this HDF5 hides the internal
    /// function that finds the class, or if the class has a layout that we do not know.
    pub(crate) fn filter_class(&self, id: u32) -> Option<*const FilterClass> {
        let find = self.api().H5Z_find?;
        if !self.has_filter(id) {
            return None;
        }
        let mut stored = null();
        // SAFETY: until about 1.14.5 it took the id and returned the class. Since then it takes a flag, the id and a
        // place for the class. These arguments suit both, given that the filter is there and the flag is not looked at.
        unsafe {
            let returned = find(id as c_int, id as c_int, &mut stored);
            let class = if stored.is_null() { returned as *const FilterClass } else { stored };
            // The new form returns an `int`, which is no address.
            let is_address = !stored.is_null() || !matches!(returned as u32, 0 | u32::MAX);
            let is_known = || (abi::FILTER_CLASS..=abi::FILTER_CLASS_WITH_FEATURES).contains(&(*class).version);
            (is_address && (*class).id == id as c_int && is_known()).then_some(class)
        }
    }

    /// The address of a registered filter's function, or none if this HDF5 does not show it.
    pub fn filter_function(&self, id: u32) -> Option<usize> {
        // SAFETY: the class is in HDF5's table.
        self.filter_class(id).map(|class| real_function(unsafe { (*class).function }))
    }

    /// Has HDF5 use this library's copy of the FZ filter, in place of any other such as the stand-alone plugin's.
    pub fn use_our_fz(&self) {
        if self.filter_function(h5jet_core::codec::id::FZ) != Some(h5jet_fz_filter::function_address()) {
            let _ = h5jet_fz_filter::register(self.host.library);
        }
    }

    /// The name of a registered filter, in lower case; none if this HDF5 does not show it.
    pub fn filter_name(&self, id: u32) -> Option<String> {
        self.registered_filter(id).map(|found| found.name)
    }

    pub(crate) fn registered_filter(&self, id: u32) -> Option<Registered> {
        let class = self.filter_class(id)?;
        let text = |name: *const c_char| {
            // SAFETY: a name must last as long as its filter is registered.
            (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_string_lossy().to_ascii_lowercase())
        };
        // SAFETY: the class is in HDF5's table, and has its last field if its version says so.
        unsafe {
            let features = if (*class).version >= abi::FILTER_CLASS_WITH_FEATURES { (*class).features } else { 0 };
            Some(Registered {
                function: std::mem::transmute::<usize, Option<Function>>(real_function((*class).function))?,
                name: text((*class).name).unwrap_or_default(),
                encodes: (*class).encodes != 0,
                declares_safety: features & abi::FILTER_THREAD_SAFE != 0 && features & abi::FILTER_MAKES_NO_CALLS != 0,
            })
        }
    }
}
