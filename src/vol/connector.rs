//! One host's connector, and the boundary between HDF5 and our state: no panic or lock crosses it.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};

use super::state::{Failure, State};
use crate::host::abi::{Class, Hid, Status};
use crate::host::{Call, Host};
use crate::pool::Panic;

pub type AtClose = unsafe extern "C" fn(*mut c_void);

pub struct Connector {
    pub host: Host,
    pub class: Class,
    /// HDF5 admits one thread at a time, so nobody ever waits for this. It is never held while the program's own call
    /// is forwarded, since some come back into our callbacks.
    state: Mutex<State>,
    /// How many forwarded calls are under way that may close datasets themselves.
    nested: AtomicU32,
    warned: AtomicBool,
    close_failed: AtomicBool,
}

impl Connector {
    pub fn new(host: Host, class: Class, at_close: AtClose) -> Connector {
        Connector {
            host,
            class,
            state: Mutex::new(State::new(at_close)),
            nested: 0.into(),
            warned: false.into(),
            close_failed: false.into(),
        }
    }

    pub fn class_address(&'static self) -> usize {
        &raw const self.class as usize
    }

    /// # Safety
    /// As for [`Call::new`].
    pub unsafe fn with<T>(
        &'static self,
        list: Hid,
        work: impl FnOnce(&mut State, &Call) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut state = self.lock()?;
        // SAFETY: the caller's promise.
        let call = unsafe { Call::new(&self.host, list) };
        let outcome = Panic::catch(|| {
            crate::log::scoped(|| {
                state.catch_up();
                work(&mut state, &call)
            })
        });
        outcome.unwrap_or_else(|panic| {
            let _ = Panic::catch(|| state.abandon(&call, &panic.to_string()));
            Err(panic.to_string())
        })
    }

    /// Like [`Connector::with`], for news that cannot fail the program's call.
    ///
    /// # Safety
    /// As for [`Call::new`].
    pub unsafe fn tell(&'static self, list: Hid, work: impl FnOnce(&mut State, &Call)) {
        // SAFETY: the caller's promise.
        let _ = unsafe {
            self.with(list, |state, call| {
                work(state, call);
                Ok(())
            })
        };
    }

    /// Runs `work` if there are `H5JET_COMPRESS` rules. It has no use of the state, so it may call native.
    ///
    /// # Safety
    /// As for [`Call::new`].
    pub unsafe fn with_rules<T: Default>(
        &'static self,
        list: Hid,
        work: impl FnOnce(&Call) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        if super::compress::rules().is_empty() {
            return Ok(T::default());
        }
        // SAFETY: the caller's promise.
        Panic::catch(|| work(&unsafe { Call::new(&self.host, list) })).unwrap_or_else(|panic| Err(panic.to_string()))
    }

    /// HDF5 has been opened, perhaps not for the first time.
    pub fn start(&self) {
        let _ = Panic::catch(crate::codec::ranks::start);
        if let Some(mut state) = self.state.try_lock() {
            state.shutting_down = false;
        }
    }

    /// The transfer list to use when HDF5 gives none.
    pub fn default_list(&self) -> Option<Hid> {
        self.lock().ok()?.default_list
    }

    /// Only a fork, a signal handler or an exit in the middle of a call can find it locked.
    fn lock(&self) -> Result<MutexGuard<'_, State>, Failure> {
        const INTERRUPTED: &str = "an HDF5 call was interrupted and never finished, so data written since the last flush \
                                   may be lost; do not call HDF5 or exit from a signal handler, or another thread";
        self.state.try_lock().ok_or_else(|| {
            if !self.warned.swap(true, Relaxed) {
                crate::log::warn(INTERRUPTED);
            }
            INTERRUPTED.into()
        })
    }

    /// For a file close that we could not prepare. One must fail, and the next succeed, or HDF5 could never end.
    pub fn is_first_broken_close(&self) -> bool {
        !self.close_failed.fetch_not(Relaxed)
    }

    pub fn is_nested(&self) -> bool {
        self.nested.load(Relaxed) > 0
    }

    pub fn nest(&self, forward: impl FnOnce() -> Status) -> Status {
        self.nested.fetch_add(1, Relaxed);
        let status = forward();
        self.nested.fetch_sub(1, Relaxed);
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
