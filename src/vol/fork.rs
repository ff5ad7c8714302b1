//! The fork handlers.
//!
//! We store all that is held before a fork, so that the child finds it where HDF5 would have put it. That means
//! entering HDF5, which is safe only while no other thread is inside. Failing that, the child inherits the chunks
//! (`policy/parts/fork.rs`).

use std::cell::Cell;
use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use h5jet_core::engine::{HooksGuard, WriteBack};
use h5jet_loader::global_symbol;

use super::boundary;
use super::connector::{self, Connector, Locked};
use super::wrappers::{self, LockedDatasets};
use crate::policy::close;
use crate::runtime::Runtime;
use crate::runtime::threads::{self, OtherThread};

/// How long a fork waits for other threads to leave HDF5, after the call of ours that is under way.
const TIMEOUT: Duration = Duration::from_millis(250);

/// A lock that is held through each fork. Its value is the time at which the last fork's wait ran out.
static FORKING: Mutex<Option<Instant>> = Mutex::new(None);

/// The locks that the forking thread holds across the fork, so that the child finds none held by a thread that it
/// lacks.
type Locks = (
    Vec<HooksGuard<'static>>,
    Vec<LockedDatasets>,
    Option<(Vec<Locked>, MutexGuard<'static, ()>)>,
    MutexGuard<'static, Option<Instant>>,
);

thread_local! {
    static HELD: Cell<Option<ManuallyDrop<Locks>>> = const { Cell::new(None) };
}

/// Installs the handlers. Call this once.
pub fn watch() {
    extern "C" fn before() {
        boundary::run_quietly(store_and_lock);
        boundary::run_quietly(|| Runtime::global().before_fork());
    }
    extern "C" fn in_parent() {
        boundary::run_quietly(|| Runtime::global().after_fork_in_parent());
        drop(HELD.take().map(ManuallyDrop::into_inner));
    }
    extern "C" fn in_child() {
        boundary::run_quietly(|| Runtime::global().after_fork_in_child());
        drop(HELD.take().map(ManuallyDrop::into_inner));
    }
    // SAFETY: the handlers do not unwind, and our library is never unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}

fn store_and_lock() {
    let mut gave_up = FORKING.lock().unwrap_or_else(PoisonError::into_inner);
    // A pool of workers forks many times in a row, and should not wait in vain each time.
    let timeout = if gave_up.is_some_and(|at| at.elapsed() < 4 * TIMEOUT) { Duration::ZERO } else { TIMEOUT };
    let mut is_all_stored = true;
    for connector in connector::all() {
        is_all_stored &= store_held(connector, timeout);
    }
    *gave_up = if is_all_stored { None } else { Some(Instant::now()) };
    let (states, datasets) = (connector::lock_all(connector::all()), wrappers::lock_all());
    let hosts =
        connector::all().map(|connector| connector.filter_hooks).chain(wrappers::all().map(|wrapped| wrapped.hooks));
    let hooks = hosts.filter_map(|host| host.hooks.lock()).collect();
    HELD.set(Some(ManuallyDrop::new((hooks, datasets, states, gave_up))));
}

/// Stores what a connector holds. Returns false if no moment came at which that was safe.
fn store_held(connector: &'static Connector, timeout: Duration) -> bool {
    let library = connector.host.library;
    let store = || {
        let Some(list) = connector.default_list() else { return };
        // SAFETY: each caller below has shown that no other thread is inside HDF5.
        unsafe {
            library.within(&mut || {
                connector.tell(list, |state, call| close::store_file(state, call, None, WriteBack::AllAndKeep))
            })
        };
    };
    let (began, mut deadline) = (Instant::now(), None);
    while !connector.is_reentered() && (connector.is_busy() || connector.is_dirty()) {
        // This waits for the end of another thread's call, in which it may be asleep and yet inside HDF5.
        drop(connector::lock_all([connector].into_iter()));
        match library.if_free(store) {
            Some(true) => return true,
            None if is_alone(began.elapsed()) && !connector.is_busy() => {
                store();
                return true;
            }
            _ => {}
        }
        if Instant::now() >= *deadline.get_or_insert(Instant::now() + timeout) {
            return false;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    true
}

/// Whether this thread can enter an HDF5 that has no lock. A Python thread that is asleep cannot go on without the
/// interpreter's lock, and a thread that is in HDF5 without that lock is not asleep. A thread that has never used HDF5,
/// and has not begun to while we `waited` with that lock, is busy with something else.
fn is_alone(waited: Duration) -> bool {
    let ask_python = |name| {
        // SAFETY: both take nothing and return a flag, on any thread and at any time.
        global_symbol(name)
            .is_some_and(|at| unsafe { std::mem::transmute::<usize, extern "C" fn() -> c_int>(at)() != 0 })
    };
    let holds_python = || ask_python("Py_IsInitialized") && ask_python("PyGILState_Check");
    let is_outside = |other: &OtherThread| other.is_asleep || !other.may_use_hdf5 && waited >= TIMEOUT / 5;
    threads::others().is_some_and(|others| others.is_empty() || holds_python() && others.iter().all(is_outside))
}
