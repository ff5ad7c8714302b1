//! The process's pool, and what happens to it at a fork.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use crate::codec::{device, ranks};
use crate::config;
use crate::pool::{Panic, Pool};

static POOL: OnceLock<Arc<Pool>> = OnceLock::new();
static GENERATION: AtomicU32 = AtomicU32::new(0);

/// It has no threads until it has work.
pub fn pool() -> &'static Arc<Pool> {
    POOL.get_or_init(|| {
        watch();
        Pool::new(config::threads())
    })
}

/// How many forks lie between the process that loaded us and this one.
pub fn generation() -> u32 {
    GENERATION.load(SeqCst)
}

fn pools() -> impl Iterator<Item = &'static Arc<Pool>> {
    [pool(), ranks::carriers()].into_iter().chain(device::carriers())
}

fn watch() {
    extern "C" fn before() {
        let _ = Panic::catch(|| pools().for_each(|pool| pool.stop()));
    }
    extern "C" fn in_parent() {
        let _ = Panic::catch(|| pools().for_each(|pool| pool.resume(true)));
    }
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, SeqCst);
        let _ = Panic::catch(|| {
            device::note_fork();
            ranks::note_fork();
            pools().for_each(|pool| pool.resume(false));
            crate::report::reset();
            crate::trace::restart_in_child();
        });
    }
    // SAFETY: the handlers do not unwind, and our library is never unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}
