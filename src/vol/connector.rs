//! One host's connector, and the boundary between HDF5 and our state: no panic or lock crosses it.
//!
//! The state is never locked while the program's own call is forwarded, and we ask HDF5 for nothing under the lock that
//! would run a Python file object. A signal handler or a driver of the program's own can still call HDF5 from inside one of
//! our callbacks. News of such a call is queued, and a call that cannot wait fails.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::state::{Failure, State};
use crate::host::abi::{Class, Hid, Status};
use crate::host::{Call, Host};
use h5jet_guest::Panic;

pub type AtClose = unsafe extern "C" fn(*mut c_void);
type News = Box<dyn FnOnce(&mut State, &Call) + Send>;

pub const REENTERED: &str =
    "HDF5 was called from inside another HDF5 call, as by a signal handler; try again afterwards";

/// Every thread passes this on its way to a state. A fork holds it, so that a busy thread cannot keep the fork waiting.
static GATE: Mutex<()> = Mutex::new(());
/// Whether the gate has ever been held. Until then, passing it would only cost time.
static GATE_IS_USED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// A bit for each connector whose state this thread has locked, or is about to.
    static INSIDE: Cell<u32> = const { Cell::new(0) };
    /// How many forwarded calls are under way that may close datasets themselves.
    static NESTED: Cell<u32> = const { Cell::new(0) };
}

pub struct Connector {
    pub host: Host,
    pub class: Class,
    /// The callbacks for handles that are opened through native.
    pub hooks: Class,
    bit: u32,
    /// HDF5 admits one thread at a time, so only a fork or an exit ever waits for this, or makes anyone wait.
    state: Mutex<State>,
    queued: Mutex<Vec<News>>,
    has_queued: AtomicBool,
    /// Whether any chunk was unstored when the state was last unlocked, and whether any had failed to be stored.
    is_dirty: AtomicBool,
    is_stuck: AtomicBool,
    /// HDF5 began to close in the middle of one of our callbacks, which will never go on.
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

/// Every call passes here, and a store takes much longer than a load.
fn update(flag: &AtomicBool, value: bool) {
    if flag.load(SeqCst) != value {
        flag.store(value, SeqCst);
    }
}

/// Waits until no other thread is using any of these states, and keeps them all out.
pub fn lock_all(
    connectors: impl Iterator<Item = &'static Connector>,
) -> Option<(Vec<Locked>, MutexGuard<'static, ()>)> {
    (INSIDE.get() == 0).then(|| {
        GATE_IS_USED.store(true, SeqCst);
        let gate = lock(&GATE);
        (connectors.map(|connector| connector.lock_after(|| ())).collect(), gate)
    })
}

impl Connector {
    pub fn new(host: Host, slot: usize, [class, hooks]: [Class; 2], at_close: AtClose) -> Connector {
        Connector {
            host,
            class,
            hooks,
            bit: 1 << slot,
            state: Mutex::new(State::new(at_close)),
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

    /// None if this thread is using the state already.
    fn locked<T>(&'static self, work: impl FnOnce(&mut State) -> T) -> Option<T> {
        let pass_gate = || drop((GATE_IS_USED.load(SeqCst) && INSIDE.get() == self.bit).then(|| lock(&GATE)));
        let mut locked = (!self.is_reentered()).then(|| self.lock_after(pass_gate))?;
        locked.state.as_deref_mut().map(work)
    }

    /// # Safety
    /// As for [`Call::new`].
    pub unsafe fn with<T>(
        &'static self,
        list: Hid,
        work: impl FnOnce(&mut State, &Call) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        crate::threads::note_caller();
        let outcome = self.locked(|state| {
            // SAFETY: the caller's promise.
            let call = unsafe { Call::new(&self.host, list) };
            let outcome = guarded(state, &call, work);
            while self.has_queued.load(SeqCst) {
                self.has_queued.store(false, SeqCst);
                let queued = std::mem::take(&mut *lock(&self.queued));
                queued.into_iter().for_each(|news| drop(guarded(state, &call, news)));
            }
            update(&self.is_dirty, state.engine.dirty_bytes() > 0);
            update(&self.is_stuck, !state.engine.stuck().is_empty());
            outcome.flatten()
        });
        outcome.unwrap_or_else(|| Err(REENTERED.into()))
    }

    /// Like [`Connector::with`], for news that cannot fail the program's call, and can wait for the end of an outer one.
    ///
    /// # Safety
    /// As for [`Call::new`].
    pub unsafe fn tell(&'static self, list: Hid, news: impl FnOnce(&mut State, &Call) + Send + 'static) {
        if self.is_reentered() {
            lock(&self.queued).push(Box::new(news));
            return self.has_queued.store(true, SeqCst);
        }
        // SAFETY: the caller's promise.
        let _ = unsafe {
            self.with(list, |state, call| {
                news(state, call);
                Ok(())
            })
        };
    }

    /// Runs `work` without the state, so that it may make calls that come back to us.
    ///
    /// # Safety
    /// As for [`Call::new`].
    pub unsafe fn unlocked<T>(
        &'static self,
        list: Hid,
        work: impl FnOnce(&Call) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        crate::threads::note_caller();
        // SAFETY: the caller's promise.
        Panic::catch(|| work(&unsafe { Call::new(&self.host, list) })).unwrap_or_else(|panic| Err(panic.to_string()))
    }

    /// The same, if there are `H5JET_COMPRESS` rules.
    ///
    /// # Safety
    /// As for [`Call::new`].
    pub unsafe fn with_rules<T: Default>(
        &'static self,
        list: Hid,
        work: impl FnOnce(&Call) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        // SAFETY: the caller's promise.
        if super::rules::rules().is_empty() { Ok(T::default()) } else { unsafe { self.unlocked(list, work) } }
    }

    /// HDF5 has been opened, perhaps not for the first time.
    pub fn start(&'static self) {
        let _ = Panic::catch(crate::codec::ranks::start);
        self.locked(|state| state.shutting_down = false);
    }

    /// HDF5 is about to close.
    ///
    /// # Safety
    /// As for [`Call::new`].
    pub unsafe fn stop(&'static self) {
        if self.is_reentered() {
            self.is_cut_off.store(true, SeqCst);
            if self.is_dirty() {
                crate::log::warn("data written since the last flush was lost: the program ended inside an HDF5 call");
                super::exit_status::note_loss(None);
            }
        } else if let Some(list) = self.default_list() {
            // SAFETY: the caller's promise.
            unsafe { self.tell(list, |state, call| state.shut_down(call)) };
        }
        self.host.reset();
    }

    /// Whether closes must go straight to native, or HDF5 could never end.
    pub fn is_cut_off(&self) -> bool {
        self.is_cut_off.load(SeqCst)
    }

    /// The transfer list to use when HDF5 gives none. There is one from the first file until HDF5 closes.
    pub fn default_list(&'static self) -> Option<Hid> {
        self.locked(|state| state.default_list)?
    }

    pub fn is_nested(&self) -> bool {
        NESTED.get() > 0
    }

    pub fn nest(&self, forward: impl FnOnce() -> Status) -> Status {
        NESTED.set(NESTED.get() + 1);
        let status = forward();
        NESTED.set(NESTED.get() - 1);
        status
    }

    /// Fails the program's call.
    ///
    /// # Safety
    /// As for [`Host::push_error`].
    pub unsafe fn fail(&'static self, failure: &str) -> Status {
        // SAFETY: the caller's promise.
        let _ = Panic::catch(|| unsafe { self.host.push_error(failure) });
        -1
    }
}

/// Runs `work`, and turns a panic into a failure.
fn guarded<T>(state: &mut State, call: &Call, work: impl FnOnce(&mut State, &Call) -> T) -> Result<T, Failure> {
    let outcome = Panic::catch(|| {
        crate::log::scoped(|| {
            state.notice_fork();
            work(state, call)
        })
    });
    outcome.map_err(|panic| {
        let _ = Panic::catch(|| state.abandon(call, &panic.to_string()));
        panic.to_string()
    })
}
