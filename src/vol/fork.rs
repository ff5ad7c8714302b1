//! The process's pool, and what happens at a fork.
//!
//! We store all that is held before a fork, so that the child finds it where HDF5 would have put it. That means entering
//! HDF5, which is safe only while no other thread is inside. Failing that, the child *inherits* the chunks: it can read
//! them, and takes them over if it writes to their file. Its other calls that need them fail.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use super::connector::{self, Connector, Locked};
use super::state::State;
use crate::codec::{device, ranks};
use crate::config;
use crate::engine::{Id, WriteBack};
use crate::host::{Call, global_symbol};
use crate::pool::Pool;
use crate::threads::{self, Other};
use h5jet_guest::Panic;

/// How long a fork waits for other threads to leave HDF5, after the call of ours that is under way.
const PATIENCE: Duration = Duration::from_millis(250);

static POOL: OnceLock<Arc<Pool>> = OnceLock::new();
static GENERATION: AtomicU32 = AtomicU32::new(0);
/// Held through each fork. It has the time at which the last one's wait ran out.
static FORKING: Mutex<Option<Instant>> = Mutex::new(None);

/// The locks that the forking thread holds across the fork, so that the child finds none held by a thread that it lacks.
type Locks = (Option<(Vec<Locked>, MutexGuard<'static, ()>)>, MutexGuard<'static, Option<Instant>>);

thread_local! {
    static HELD: Cell<Option<ManuallyDrop<Locks>>> = const { Cell::new(None) };
}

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
    [pool(), ranks::offload_pool()].into_iter().chain(device::offload_pool())
}

fn watch() {
    extern "C" fn before() {
        let _ = Panic::catch(|| {
            let mut gave_up = FORKING.lock().unwrap_or_else(PoisonError::into_inner);
            // A pool of workers forks many times in a row, and should not wait in vain each time.
            let patience =
                if gave_up.is_some_and(|at| at.elapsed() < 4 * PATIENCE) { Duration::ZERO } else { PATIENCE };
            let stored = super::connectors().filter(|connector| !store_held(connector, patience)).count() == 0;
            *gave_up = (!stored).then(Instant::now);
            HELD.set(Some(ManuallyDrop::new((connector::lock_all(super::connectors()), gave_up))));
        });
        let _ = Panic::catch(|| pools().for_each(|pool| pool.stop()));
    }
    extern "C" fn in_parent() {
        let _ = Panic::catch(|| pools().for_each(|pool| pool.resume(true)));
        drop(HELD.take().map(ManuallyDrop::into_inner));
    }
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, SeqCst);
        let _ = Panic::catch(|| {
            device::note_fork();
            ranks::note_fork();
            pools().for_each(|pool| pool.resume(false));
            super::exit_status::reset();
            crate::log::release_stderr();
            crate::report::reset();
            crate::trace::restart_in_child();
        });
        drop(HELD.take().map(ManuallyDrop::into_inner));
    }
    // SAFETY: the handlers do not unwind, and our library is never unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}

/// Stores what a connector holds. False if no moment came at which that was safe.
fn store_held(connector: &'static Connector, patience: Duration) -> bool {
    let library = connector.host.library;
    let store = || {
        let Some(list) = connector.default_list() else { return };
        // SAFETY: each caller below has shown that no other thread is inside HDF5.
        unsafe { library.within(&mut || connector.tell(list, |state, call| state.store_before_fork(call))) };
    };
    let (began, mut deadline) = (Instant::now(), None);
    while !connector.is_reentered() && (connector.is_busy() || connector.is_dirty()) {
        // This waits for the end of another thread's call, in which it may be asleep and yet inside HDF5.
        drop(connector::lock_all([connector].into_iter()));
        if library
            .if_free(store)
            .unwrap_or_else(|| (is_alone(began.elapsed()) && !connector.is_busy()).then(store).is_some())
        {
            return true;
        }
        if Instant::now() >= *deadline.get_or_insert(Instant::now() + patience) {
            return false;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    true
}

/// Whether this thread can enter an HDF5 that has no lock. A Python thread that is asleep cannot go on without the
/// interpreter's lock, and one that is in HDF5 without that lock is not asleep. One that has never used HDF5,
/// and has not begun to while we `waited` with that lock, is busy with something else.
fn is_alone(waited: Duration) -> bool {
    let ask_python = |name| {
        // SAFETY: both take nothing and return a flag, on any thread and at any time.
        global_symbol(name)
            .is_some_and(|at| unsafe { std::mem::transmute::<usize, extern "C" fn() -> c_int>(at)() != 0 })
    };
    let holds_python = || ask_python("Py_IsInitialized") && ask_python("PyGILState_Check");
    let is_outside = |other: &Other| other.is_asleep || !other.may_use_hdf5 && waited >= PATIENCE / 5;
    threads::others().is_some_and(|others| others.is_empty() || holds_python() && others.iter().all(is_outside))
}

impl State {
    fn store_before_fork(&mut self, call: &Call) {
        self.store_all(call, None, WriteBack::AllAndKeep);
    }

    /// In a child's first call, sets aside what the parent was still holding.
    pub fn notice_fork(&mut self) {
        if std::mem::replace(&mut self.generation, generation()) != generation() {
            self.engine.disown();
            self.collectives.disown();
        }
    }

    /// A forked child that writes to a file has taken over from its parent, and with it the chunks held at the fork.
    pub fn adopt(&mut self, writing: Id) {
        if self.engine.inherits_any() {
            self.datasets_in(Some(self.datasets[&writing].identity.file))
                .into_iter()
                .for_each(|id| self.engine.adopt(id));
        }
    }
}
