//! Keeps our own calls to HDF5 out of the program's error stack.

use super::abi::{DEFAULT_STACK, Hid, Status};
use super::api::Api;

/// A guard that sets the program's errors aside. While it lives, our own errors are recorded but not printed.
pub struct SilencedErrors {
    api: &'static Api,
    /// The program's error stack, if anything was on it.
    errors: Option<Hid>,
    /// How many times the program has paused the error stack. We resume it, since we tell an absent chunk from a fault
    /// by what is on the stack.
    pauses: usize,
    /// The function that sets the printer, if the program uses the version 1 API; then the program's printer and its
    /// data.
    printer: (Option<unsafe extern "C" fn(usize, usize) -> Status>, usize, usize),
}

impl SilencedErrors {
    /// # Safety
    /// As for [`Call::new`](crate::Call::new).
    pub unsafe fn begin(api: &'static Api) -> SilencedErrors {
        let (mut current_api, mut function, mut data) = (1, 0, 0);
        // SAFETY: the caller's promise; each pointer is to a local of the right type.
        unsafe {
            let errors = if (api.H5Eget_num)(DEFAULT_STACK) > 0 { Some((api.H5Eget_current_stack)()) } else { None };
            let (mut pauses, mut is_paused) = (0, false);
            while let Some(pausing) = api.pausing
                && (pausing.is_paused)(DEFAULT_STACK, &mut is_paused) >= 0
                && is_paused
                && (pausing.resume)(DEFAULT_STACK) >= 0
            {
                pauses += 1;
            }
            (api.H5Eauto_is_v2)(DEFAULT_STACK, &mut current_api);
            let old = if current_api == 0 { api.old_printer } else { None };
            match old {
                Some((get, _)) => get(&mut function, &mut data),
                None => (api.H5Eget_auto2)(DEFAULT_STACK, &mut function, &mut data),
            };
            let silenced = SilencedErrors { api, errors, pauses, printer: (old.map(|(_, set)| set), function, data) };
            silenced.print_with(0, 0);
            silenced
        }
    }

    fn print_with(&self, function: usize, data: usize) {
        // SAFETY: the printer is none, or the program's own.
        unsafe {
            match self.printer {
                (_, 0, _) => 0,
                (Some(set), ..) => set(function, data),
                (None, ..) => (self.api.H5Eset_auto2)(DEFAULT_STACK, function, data),
            };
        }
    }
}

impl Drop for SilencedErrors {
    fn drop(&mut self) {
        self.print_with(self.printer.1, self.printer.2);
        // SAFETY: the saved stack is ours, and setting it closes it.
        unsafe {
            if let Some(pausing) = self.api.pausing {
                for _ in 0..self.pauses {
                    (pausing.pause)(DEFAULT_STACK);
                }
            }
            match self.errors {
                Some(errors) => (self.api.H5Eset_current_stack)(errors),
                None => (self.api.H5Eclear2)(DEFAULT_STACK),
            };
        }
    }
}
