//! Locks and waits that work between processes, any of which may be killed.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use rustix::thread::futex;

/// A robust mutex: the kernel lets go of it when its holder dies. Nobody ever waits for such a lock.
#[repr(transparent)]
pub struct Lock(UnsafeCell<libc::pthread_mutex_t>);

// SAFETY: the mutex is only used through the mutex functions.
unsafe impl Sync for Lock {}

/// The guard of a [`Lock`]. The guard is not `Send`, since only the thread that took a lock can release it.
pub struct LockGuard<'a>(&'a Lock, PhantomData<*const ()>);

impl Lock {
    /// Initialises the lock, and returns whether that worked.
    ///
    /// # Safety
    /// No other thread or process may see the lock yet.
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

    /// Takes the lock without waiting. Returns none if a living thread holds it.
    pub fn take(&self) -> Option<LockGuard<'_>> {
        // SAFETY: the mutex has been prepared, and its memory is never unmapped.
        let status = unsafe {
            match libc::pthread_mutex_trylock(self.0.get()) {
                libc::EOWNERDEAD => libc::pthread_mutex_consistent(self.0.get()),
                status => status,
            }
        };
        (status == 0).then(|| LockGuard(self, PhantomData))
    }

    pub fn is_free(&self) -> bool {
        self.take().is_some()
    }
}

impl Drop for LockGuard<'_> {
    fn drop(&mut self) {
        // SAFETY: this thread holds the mutex.
        unsafe { libc::pthread_mutex_unlock(self.0.0.get()) };
    }
}

/// Sleeps if `word` is still `seen`. The sleep may end for no reason.
pub fn wait(word: &AtomicU32, seen: u32, most: Option<Duration>) {
    let most = most.and_then(|most| futex::Timespec::try_from(most).ok());
    let _ = futex::wait(word, futex::Flags::empty(), seen, most.as_ref());
}

pub fn wake(word: &AtomicU32) {
    let _ = futex::wake(word, futex::Flags::empty(), i32::MAX as u32);
}
