//! One host's connector, and the way from a callback to its state.
//!
//! The state is never locked while the program's own call is forwarded, and we ask HDF5 for nothing under the lock that
//! would run a Python file object. A signal handler or a driver of the program's own can still call HDF5 from inside
//! one of our callbacks. A notification of such a call is queued, and a call that cannot wait fails.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use h5jet_hdf5::abi::{Class, Hid, Status};
use h5jet_hdf5::{Call, Host};

use super::boundary;
use crate::policy::hooked::HostHooks;
use crate::policy::rules::Rules;
use crate::policy::{Failure, State, close, write_back};
use crate::runtime::{Runtime, stderr, threads};

pub type AtClose = unsafe extern "C" fn(*mut c_void);
/// Work on the state that cannot fail the program's call, and so can wait for the end of an outer callback.
type Notification = Box<dyn FnOnce(&mut State, &Call) + Send>;

/// The most copies of HDF5 that are accelerated in one process. Three in a Python process are common.
pub const MAX_HOSTS: usize = 8;
/// The connector of each host. Callbacks carry no context, so each host gets a slot and its own copy of the callbacks.
pub static SLOTS: [OnceLock<Connector>; MAX_HOSTS] = [const { OnceLock::new() }; MAX_HOSTS];

/// A lock that every thread takes and releases before it locks a state. A fork holds this lock, so that a busy thread
/// cannot keep the fork waiting.
static ENTRY_LOCK: Mutex<()> = Mutex::new(());
/// Whether a fork has ever held [`ENTRY_LOCK`]. Until then, taking that lock would only cost time.
static ENTRY_LOCK_IS_USED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// A bit for each connector whose state this thread has locked, or is about to.
    static INSIDE: Cell<u32> = const { Cell::new(0) };
    /// How many forwarded calls are under way that may close datasets themselves.
    static NESTED: Cell<u32> = const { Cell::new(0) };
}

/// The connector for one copy of HDF5.
pub struct Connector {
    pub host: Host,
    /// The native connector's callbacks.
    pub native: Class,
    pub filter_hooks: HostHooks,
    pub runtime: &'static Runtime,
    pub rules: &'static Rules,
    /// The function that HDF5 is to call when it begins to close.
    pub at_close: AtClose,
    pub class: Class,
    /// The callbacks for handles that are opened through native.
    pub hooks: Class,
    bit: u32,
    /// The policy's state. HDF5 admits one thread at a time, so only a fork or an exit ever waits for this lock, or
    /// makes anyone wait.
    state: Mutex<State>,
    queued: Mutex<Vec<Notification>>,
    has_queued: AtomicBool,
    /// Whether any chunk was unstored when the state was last unlocked, and whether any had failed to be stored.
    is_dirty: AtomicBool,
    is_stuck: AtomicBool,
    /// Whether HDF5 began to close in the middle of one of our callbacks, which will never go on.
    is_cut_off: AtomicBool,
}

/// A connector's state, locked.
pub struct Locked {
    state: Option<MutexGuard<'static, State>>,
    bit: u32,
}

impl Drop for Locked {
    fn drop(&mut self) {
        self.state = None;
        INSIDE.set(INSIDE.get() & !self.bit);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Sets a flag, unless it has that value already. Every call passes here, and a store takes much longer than a load.
fn update(flag: &AtomicBool, value: bool) {
    if flag.load(SeqCst) != value {
        flag.store(value, SeqCst);
    }
}

pub fn all() -> impl Iterator<Item = &'static Connector> {
    SLOTS.iter().filter_map(OnceLock::get)
}

/// Waits until no other thread is using any of these states, and keeps other threads out. Returns none if this thread
/// is using a state itself.
pub fn lock_all(
    connectors: impl Iterator<Item = &'static Connector>,
) -> Option<(Vec<Locked>, MutexGuard<'static, ()>)> {
    if INSIDE.get() != 0 {
        return None;
    }
    ENTRY_LOCK_IS_USED.store(true, SeqCst);
    let entry = lock(&ENTRY_LOCK);
    Some((connectors.map(|connector| connector.lock_after(|| ())).collect(), entry))
}

impl Connector {
    pub fn new(
        host: Host,
        rules: &'static Rules,
        slot: usize,
        [native, class, hooks]: [Class; 3],
        at_close: AtClose,
    ) -> Connector {
        let state = State::new(rules.runtime, rules);
        Connector {
            host,
            native,
            filter_hooks: state.hooks,
            runtime: rules.runtime,
            rules,
            at_close,
            class,
            hooks,
            bit: 1 << slot,
            state: Mutex::new(state),
            queued: Mutex::default(),
            has_queued: false.into(),
            is_dirty: false.into(),
            is_stuck: false.into(),
            is_cut_off: false.into(),
        }
    }

    pub fn class_address(&'static self) -> usize {
        &raw const self.class as usize
    }

    /// Whether this thread is in the middle of using the state.
    pub fn is_reentered(&self) -> bool {
        INSIDE.get() & self.bit != 0
    }

    /// Whether some thread is using the state.
    pub fn is_busy(&self) -> bool {
        matches!(self.state.try_lock(), Err(std::sync::TryLockError::WouldBlock))
    }

    pub fn is_dirty(&self) -> bool {
        self.is_dirty.load(SeqCst)
    }

    pub fn is_stuck(&self) -> bool {
        self.is_stuck.load(SeqCst)
    }

    fn lock_after(&'static self, wait: impl FnOnce()) -> Locked {
        INSIDE.set(INSIDE.get() | self.bit);
        wait();
        Locked { state: Some(lock(&self.state)), bit: self.bit }
    }

    /// Runs `work` with the state locked. Returns none if this thread is using the state already.
    fn locked<T>(&'static self, work: impl FnOnce(&mut State) -> T) -> Option<T> {
        if self.is_reentered() {
            return None;
        }
        let mut locked = self.lock_after(|| {
            if ENTRY_LOCK_IS_USED.load(SeqCst) && INSIDE.get() == self.bit {
                drop(lock(&ENTRY_LOCK));
            }
        });
        let state = locked.state.as_deref_mut()?;
        Some(work(state))
    }

    /// Runs `work` with the state locked, and then any notifications that were queued meanwhile.
    ///
    /// # Safety
    /// As for [`Call::new`].
    pub unsafe fn with<T>(
        &'static self,
        list: Hid,
        work: impl FnOnce(&mut State, &Call) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        threads::note_caller();
        let outcome = self.locked(|state| {
            // SAFETY: the caller's promise.
            let call = unsafe { Call::new(&self.host, list) };
            let outcome = guarded(state, &call, work);
            while self.has_queued.load(SeqCst) {
                self.has_queued.store(false, SeqCst);
                let queued = std::mem::take(&mut *lock(&self.queued));
                for notification in queued {
                    let _ = guarded(state, &call, notification);
                }
            }
            update(&self.is_dirty, state.engine.dirty_bytes() > 0);
            update(&self.is_stuck, !state.engine.stuck().is_empty());
            outcome.flatten()
        });
        outcome.unwrap_or(Err(Failure::Reentered))
    }

    /// Runs `work`, which cannot fail, with the state locked. The result is none after a panic or a re-entry.
    ///
    /// # Safety
    /// As for [`Call::new`].
    #[inline]
    pub unsafe fn ask<T>(&'static self, list: Hid, work: impl FnOnce(&mut State, &Call) -> T) -> Option<T> {
        // SAFETY: the caller's promise.
        unsafe { self.with(list, |state, call| Ok(work(state, call))) }.ok()
    }

    /// Does what [`Connector::ask`] does, for a [`Notification`]. Inside another callback, the notification is queued.
    ///
    /// # Safety
    /// As for [`Call::new`].
    pub unsafe fn tell(&'static self, list: Hid, notification: impl FnOnce(&mut State, &Call) + Send + 'static) {
        if self.is_reentered() {
            lock(&self.queued).push(Box::new(notification));
            self.has_queued.store(true, SeqCst);
            return;
        }
        // SAFETY: the caller's promise.
        unsafe { self.ask(list, notification) };
    }

    /// Runs `work` without the state, so that it may make calls that come back to us.
    ///
    /// # Safety
    /// As for [`Call::new`].
    pub unsafe fn unlocked<T>(&'static self, list: Hid, work: impl FnOnce(&Call) -> T) -> Result<T, Failure> {
        threads::note_caller();
        // SAFETY: the caller's promise.
        Ok(boundary::run(|| work(&unsafe { Call::new(&self.host, list) }))?)
    }

    /// Takes note that HDF5 has been opened, perhaps not for the first time.
    pub fn start(&'static self) {
        boundary::run_quietly(|| self.runtime.helpers.join_ranks(&self.runtime.settings));
        self.locked(|state| state.session.start());
    }

    /// Stores all that is held, as HDF5 is about to close.
    ///
    /// # Safety
    /// As for [`Call::new`].
    pub unsafe fn stop(&'static self) {
        if self.is_reentered() {
            self.is_cut_off.store(true, SeqCst);
            if self.is_dirty() {
                stderr::warn("data written since the last flush was lost: the program ended inside an HDF5 call");
                self.runtime.damaged_files.note_loss(None);
            }
        } else if let Some(list) = self.default_list() {
            // SAFETY: the caller's promise.
            unsafe { self.tell(list, |state, call| close::shut_down(state, call)) };
        }
        self.host.reset();
    }

    /// Whether closes must go straight to native, or HDF5 could never end.
    pub fn is_cut_off(&self) -> bool {
        self.is_cut_off.load(SeqCst)
    }

    /// The transfer list to use when HDF5 gives none. There is one from the first file until HDF5 closes.
    pub fn default_list(&'static self) -> Option<Hid> {
        self.locked(|state| state.session.default_list())?
    }

    /// Whether this thread is inside a call that [`Connector::nest`] has forwarded.
    pub fn is_nested(&self) -> bool {
        NESTED.get() > 0
    }

    /// Forwards a call that may close datasets itself.
    pub fn nest(&self, forward: impl FnOnce() -> Status) -> Status {
        NESTED.set(NESTED.get() + 1);
        scopeguard::defer!(NESTED.set(NESTED.get() - 1));
        forward()
    }

    /// Fails the program's call.
    ///
    /// # Safety
    /// As for [`Host::push_error`].
    pub unsafe fn fail(&'static self, failure: Failure) -> Status {
        // SAFETY: the caller's promise.
        boundary::run_quietly(|| unsafe { self.host.push_error(&failure.to_string()) });
        -1
    }
}

/// Runs `work`. After a panic, what the engine held counts as lost.
fn guarded<T>(state: &mut State, call: &Call, work: impl FnOnce(&mut State, &Call) -> T) -> Result<T, Failure> {
    let outcome = boundary::run(|| {
        state.runtime.logging(|| {
            state.notice_fork();
            work(state, call)
        })
    });
    match outcome {
        Ok(value) => Ok(value),
        Err(panic) => {
            boundary::run_quietly(|| write_back::abandon_engine(state, call, &panic.to_string()));
            Err(panic.into())
        }
    }
}
