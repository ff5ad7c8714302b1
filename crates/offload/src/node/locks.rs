//! Locks and waits that work between processes, any of which may be killed.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use rustix::thread::futex;

/// A robust mutex: the kernel lets go of it when its holder dies. Nobody ever waits for one.
#[repr(transparent)]
pub struct Lock(UnsafeCell<libc::pthread_mutex_t>);

// SAFETY: it is only used through the mutex functions.
unsafe impl Sync for Lock {}

/// Only the thread that took a lock can release it.
pub struct Held<'a>(&'a Lock, PhantomData<*const ()>);

impl Lock {
    /// # Safety
    /// Nobody else may see it yet.
    pub unsafe fn prepare(&self) -> bool {
        // SAFETY: the attributes are initialised before they are used.
        unsafe {
            let mut attributes = std::mem::zeroed();
            libc::pthread_mutexattr_init(&mut attributes) == 0
                && libc::pthread_mutexattr_setpshared(&mut attributes, libc::PTHREAD_PROCESS_SHARED) == 0
                && libc::pthread_mutexattr_setrobust(&mut attributes, libc::PTHREAD_MUTEX_ROBUST) == 0
                && libc::pthread_mutex_init(self.0.get(), &attributes) == 0
        }
    }

    pub fn take(&self) -> Option<Held<'_>> {
        // SAFETY: it has been prepared, and its memory is never unmapped.
        let status = unsafe {
            match libc::pthread_mutex_trylock(self.0.get()) {
                libc::EOWNERDEAD => libc::pthread_mutex_consistent(self.0.get()),
                status => status,
            }
        };
        (status == 0).then(|| Held(self, PhantomData))
    }

    pub fn is_free(&self) -> bool {
        self.take().is_some()
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        // SAFETY: this thread holds it.
        unsafe { libc::pthread_mutex_unlock(self.0.0.get()) };
    }
}

/// Sleeps if `word` is still `seen`. It may return for no reason.
pub fn wait(word: &AtomicU32, seen: u32, most: Option<Duration>) {
    let most = most.and_then(|most| futex::Timespec::try_from(most).ok());
    let _ = futex::wait(word, futex::Flags::empty(), seen, most.as_ref());
}

pub fn wake(word: &AtomicU32) {
    let _ = futex::wake(word, futex::Flags::empty(), i32::MAX as u32);
}
