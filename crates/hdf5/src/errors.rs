//! HDF5's error stack.

use std::ffi::{CStr, CString, c_char, c_uint, c_void};

use super::Host;
use super::abi::{self, Args, DEFAULT_STACK, ErrorRecord, Status};
use super::call::{Call, word};
use super::silence::SilencedErrors;

/// What an operation left on the stack.
#[derive(Default)]
pub struct ErrorTrace {
    /// The names of the functions that reported errors, innermost first.
    pub functions: Vec<String>,
    /// The innermost description, which holds any `errno`.
    pub cause: String,
}

impl Call {
    pub(crate) fn clear_errors(&self) {
        // SAFETY: no preconditions.
        unsafe { (self.api().H5Eclear2)(DEFAULT_STACK) };
    }

    /// Reads the error stack, and clears it.
    pub(crate) fn take_errors(&self) -> ErrorTrace {
        unsafe extern "C" fn visit(depth: c_uint, record: *const ErrorRecord, trace: *mut c_void) -> Status {
            // SAFETY: HDF5 passes a record of C strings, and our own pointer.
            unsafe {
                let text = |p: *const c_char| if p.is_null() { "".into() } else { CStr::from_ptr(p).to_string_lossy() };
                let trace = &mut *trace.cast::<ErrorTrace>();
                trace.functions.push(text((*record).function).into());
                if depth == 0 {
                    trace.cause = text((*record).description).replace('\n', "");
                }
            }
            0
        }
        let mut trace = ErrorTrace::default();
        // SAFETY: `visit` uses the pointer only during the walk.
        unsafe { (self.api().H5Ewalk2)(DEFAULT_STACK, abi::WALK_FROM_INNERMOST, visit, word(&mut trace) as _) };
        self.clear_errors();
        trace
    }
}

impl Host {
    /// Answers "no" if this `file specific` call is part of HDF5's search for a connector, and returns whether it was.
    ///
    /// When native fails to open a file, HDF5 asks every connector on the plugin path whether it could. We could not,
    /// and trying would change the program's errors. That search is the one time that the question comes with errors
    /// already on the stack.
    ///
    /// # Safety
    /// `args` must be the argument of the current callback.
    pub unsafe fn decline_search(&self, args: *const Args) -> bool {
        // SAFETY: the caller's promise; the operation's third field points to its answer.
        unsafe {
            let searching = (*args).operation == abi::FILE_IS_ACCESSIBLE && (self.api.H5Eget_num)(DEFAULT_STACK) > 0;
            if searching {
                *((*args).words[2] as *mut bool) = false;
            }
            searching
        }
    }

    /// Drops the errors of a call that is about to be repeated.
    ///
    /// # Safety
    /// As for [`Host::push_error`].
    pub unsafe fn clear_errors(&self) {
        // SAFETY: the caller's promise.
        unsafe { (self.api.H5Eclear2)(DEFAULT_STACK) };
    }

    /// Whether the dataset close under way may report a failure. Only `H5Dclose` discards the id after a failure.
    /// `H5Idec_ref`, which h5py uses, leaves the id pointing to freed memory, and the program crashes soon after.
    pub fn close_may_fail(&self) -> bool {
        unsafe extern "C" {
            /// The start of the function that covers `address`. Unlike `dladdr`, this needs no exported symbol.
            fn _Unwind_FindEnclosingFunction(address: usize) -> usize;
        }
        // SAFETY: it accepts any address.
        let function = |frame: usize| unsafe { _Unwind_FindEnclosingFunction(frame) };
        h5jet_loader::return_addresses().into_iter().any(|frame| function(frame) == self.api.H5Dclose as usize)
    }

    /// Puts `message` on the stack for the program to see.
    ///
    /// # Safety
    /// As for [`Call::new`], and no `Call` may be alive.
    pub unsafe fn push_error(&'static self, message: &str) {
        let api = &self.api;
        let Some(mut session_cache) = self.session_cache.try_lock() else { return };
        let message = CString::new(message.replace('\0', " ")).unwrap_or_default();
        let version = CString::new(env!("CARGO_PKG_VERSION")).unwrap_or_default();
        // SAFETY: the caller's promise; the strings are copied, and the format takes exactly one.
        unsafe {
            let [class, major, minor] = *session_cache.error_ids.get_or_insert_with(|| {
                let _silenced = SilencedErrors::begin(api);
                let class = (api.H5Eregister_class)(c"h5jet".as_ptr(), c"h5jet".as_ptr(), version.as_ptr());
                let major = (api.H5Ecreate_msg)(class, abi::MAJOR_ERROR, c"h5jet connector".as_ptr());
                [class, major, (api.H5Ecreate_msg)(class, abi::MINOR_ERROR, c"Chunk I/O failed".as_ptr())]
            });
            let (source, format) = (c"h5jet".as_ptr(), c"h5jet: %s".as_ptr());
            (api.H5Epush2)(DEFAULT_STACK, source, source, 0, class, major, minor, format, message.as_ptr());
        }
    }
}
