//! Import shims: functions that take the place of HDF5's among a filter's imports.
//!
//! Each shim passes its call on untouched, unless this thread is running a filter for us. Then the shim never enters
//! HDF5: it gives memory, notes an error message, or marks the filter as one that needs HDF5's own thread.
//!
//! One signature serves for all. On x86-64 and aarch64 Linux, whole numbers and floats are passed apart, in order,
//! whether or not a function is variadic, and spare arguments do no harm. So a shim takes more of each than HDF5 ever
//! needs.

use std::ffi::c_char;
use std::sync::{Mutex, OnceLock, PoisonError};

use super::foreign::{self, ErrorMessage, ShimMode};

/// What a shim does in place of calling HDF5.
#[derive(Clone, Copy, PartialEq)]
enum Service {
    Allocate,
    Resize,
    Free,
    /// The shim keeps the message of `H5Epush1`, which is its sixth argument.
    Message,
    /// The shim formats and keeps the message of `H5Epush2`, whose eighth argument is a format.
    Format,
    /// The shim succeeds, and does nothing.
    Ignore,
    /// The shim fails, as only HDF5 can answer the call.
    None,
}

impl Service {
    fn of(name: &str) -> Service {
        match name {
            "H5allocate_memory" => Service::Allocate,
            "H5resize_memory" => Service::Resize,
            "H5free_memory" => Service::Free,
            "H5Epush1" => Service::Message,
            "H5Epush2" => Service::Format,
            "H5open" | "H5check_version" => Service::Ignore,
            _ if name.starts_with("H5E") => Service::Ignore,
            _ => Service::None,
        }
    }
}

/// For each shim, by number: the address of the function that it replaces, and what it does instead.
static ROLES: [OnceLock<(usize, Service)>; 512] = [const { OnceLock::new() }; 512];

/// The address of the shim for the function at `original`, or none if all shims are in use.
pub fn shim_for(name: &str, original: usize) -> Option<usize> {
    static ASSIGNING: Mutex<()> = Mutex::new(());
    let _lock = ASSIGNING.lock().unwrap_or_else(PoisonError::into_inner);
    let role = (original, Service::of(name));
    for (number, entry) in ROLES.iter().enumerate() {
        // This claims the shim if it is free.
        if *entry.get_or_init(|| role) == role {
            return Some(SHIMS.as_flattened().as_flattened()[number] as usize);
        }
    }
    None
}

macro_rules! eight {
    ($inner:ident, $base:expr) => {
        [
            $inner!($base * 8),
            $inner!($base * 8 + 1),
            $inner!($base * 8 + 2),
            $inner!($base * 8 + 3),
            $inner!($base * 8 + 4),
            $inner!($base * 8 + 5),
            $inner!($base * 8 + 6),
            $inner!($base * 8 + 7),
        ]
    };
}
macro_rules! one {
    ($number:expr) => {
        numbered::<{ $number }> as Shim
    };
}
macro_rules! row {
    ($base:expr) => {
        eight!(one, $base)
    };
}
macro_rules! square {
    ($base:expr) => {
        eight!(row, $base)
    };
}
#[allow(clippy::erasing_op, clippy::identity_op)]
static SHIMS: [[[Shim; 8]; 8]; 8] = eight!(square, 0);

macro_rules! define {
    ($($fixed:ident)*; $($more:ident)*; $($float:ident)*) => {
        type Shim = unsafe extern "C-unwind" fn($($fixed: usize,)* $($more: usize,)* $($float: f64,)* f64) -> usize;

        /// Shim number `N`. The number takes the last register for floats, so that the shim is little more than a jump.
        unsafe extern "C-unwind" fn numbered<const N: u64>(
            $($fixed: usize,)* $($more: usize,)* $($float: f64,)* _: f64
        ) -> usize {
            // SAFETY: the same call.
            unsafe { act($($fixed,)* $($more,)* $($float,)* f64::from_bits(N)) }
        }

        /// The body of every shim. HDF5 may leave by an exception or a `longjmp` from one of the program's callbacks,
        /// so this function owns nothing.
        #[inline(never)]
        unsafe extern "C-unwind" fn act($($fixed: usize,)* $($more: usize,)* $($float: f64,)* number: f64) -> usize {
            let Some(&(original, service)) = ROLES[number.to_bits() as usize].get() else { return usize::MAX };
            let mode = foreign::mode();
            if mode != ShimMode::Pass && service == Service::None {
                foreign::note_hdf5_call();
            }
            // SAFETY: the arguments are those that the caller meant for the original.
            unsafe {
                if mode != ShimMode::Serve {
                    type Original = unsafe extern "C-unwind" fn(usize, ...) -> usize;
                    return std::mem::transmute::<usize, Original>(original)($($fixed,)* $($more,)* $($float),*);
                }
                serve(service, [$($fixed),*], |text, len, format| {
                    libc::snprintf(text, len, format, $($more,)* $($float),*);
                })
            }
        }
    };
}
define!(a b c d e f g h; i j k l m n o p q r s t; f0 f1 f2 f3 f4 f5 f6);

/// Answers a filter's call without entering HDF5.
///
/// # Safety
/// `words` must be the first arguments of the function that has this service, and `print` must format the others.
unsafe fn serve(service: Service, words: [usize; 8], print: impl Fn(*mut c_char, usize, *const c_char)) -> usize {
    let mut message: ErrorMessage = [0; _];
    let (text, len) = (message.as_mut_ptr().cast(), message.len());
    // SAFETY: the caller's promise. HDF5's own allocator is the C library's.
    unsafe {
        match (service, words) {
            (Service::Allocate, [0, ..]) | (Service::Resize, [0, 0, ..]) | (Service::Ignore, _) => return 0,
            (Service::Allocate, [size, clear, ..]) if clear as u8 != 0 => return libc::calloc(1, size) as usize,
            (Service::Allocate, [size, ..]) => return libc::malloc(size) as usize,
            (Service::Free, [memory, ..]) | (Service::Resize, [memory, 0, ..]) => libc::free(memory as _),
            (Service::Resize, [memory, size, ..]) => return libc::realloc(memory as _, size) as usize,
            (Service::Message, [.., said @ 1..=usize::MAX, _, _]) => {
                libc::snprintf(text, len, c"%s".as_ptr(), said);
                foreign::note_error_message(message);
            }
            (Service::Format, [.., format @ 1..=usize::MAX]) => {
                print(text, len, format as _);
                foreign::note_error_message(message);
            }
            // HDF5's usual sign of failure. Whatever the filter makes of it is thrown away.
            (Service::None | Service::Message | Service::Format, _) => return usize::MAX,
        }
    }
    0
}
