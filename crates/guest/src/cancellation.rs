//! `pthread_cancel`, which would otherwise take effect at any system call that we make on the program's thread.

#![allow(unsafe_code)]

use std::ffi::c_int;

const DISABLE: c_int = 1;

// The `libc` crate leaves these out, since they unwind.
unsafe extern "C-unwind" {
    fn pthread_setcancelstate(state: c_int, before: *mut c_int) -> c_int;
    fn pthread_testcancel();
}

/// Runs `work`, which must not unwind. A request to cancel this thread waits until it has returned.
#[inline]
pub fn without_cancellation<T>(work: impl FnOnce() -> T) -> T {
    let mut before = 0;
    // SAFETY: the state is a valid one, and `before` is writable.
    unsafe { pthread_setcancelstate(DISABLE, &mut before) };
    let result = work();
    // SAFETY: as above.
    unsafe { pthread_setcancelstate(before, &mut before) };
    result
}

/// Ends this thread, if the program has asked for that.
///
/// # Safety
/// Every frame between here and the program must allow unwinding, and none may catch it.
pub unsafe fn cancellation_point() {
    // SAFETY: the caller's promise.
    unsafe { pthread_testcancel() }
}
