//! Threads and pages.

#![allow(unsafe_code)]

use std::os::unix::thread::JoinHandleExt;
use std::thread::JoinHandle;

/// The stack size of each of our threads in bytes, which is what other people's filters are used to from a main thread.
pub const STACK: usize = 8 << 20;

/// Runs `start` with signals blocked. A new thread inherits the mask, so the program's handlers never run on it.
pub fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    // SAFETY: both sets are plain data, valid when zeroed, and outlive the calls.
    unsafe {
        let (mut blocked, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut blocked);
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL] {
            libc::sigdelset(&mut blocked, fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
        let result = start();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        result
    }
}

/// Whether `thread` is the one that is asking. Unlike `std::thread::current`, this works in a thread's exit handlers.
pub fn is_this_thread(thread: &JoinHandle<()>) -> bool {
    // SAFETY: no preconditions.
    thread.as_pthread_t() == unsafe { libc::pthread_self() }
}

/// A number for the thread that is asking, which no other living thread has. It is never zero.
#[inline]
pub fn thread_number() -> usize {
    // SAFETY: no preconditions.
    unsafe { libc::pthread_self() as usize }
}

pub fn page_size() -> usize {
    // SAFETY: a query with no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}
