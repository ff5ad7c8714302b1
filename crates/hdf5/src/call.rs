//! The right to call HDF5, which only the thread inside one of our callbacks has.

use std::cell::OnceCell;
use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::null_mut;

use super::abi::{self, Args, Hid, Object, Operate};
use super::api::{Api, Contexts};
use super::silence::SilencedErrors;
use super::{Failed, Host, ok};

/// The right to call HDF5 during one callback. A `Call` is neither `Send` nor `Sync`, which keeps workers out: on their
/// threads native callbacks crash, and public calls deadlock.
///
/// From a `Call`'s first use until it is dropped, the program's error stack is set aside and errors are not printed.
pub struct Call {
    pub(crate) host: &'static Host,
    /// The transfer list of the program's call.
    pub(crate) list: Hid,
    silenced: OnceCell<SilencedErrors>,
    on_this_thread: PhantomData<*const ()>,
}

impl Call {
    /// # Safety
    /// HDF5 must have called us on this thread, or the program must be calling a wrapper. `list` must be a transfer
    /// list.
    pub unsafe fn new(host: &'static Host, list: Hid) -> Call {
        Call { host, list, silenced: OnceCell::new(), on_this_thread: PhantomData }
    }

    /// The host's functions. The first use sets the program's errors aside.
    pub(crate) fn api(&self) -> &'static Api {
        // SAFETY: we are inside a callback.
        self.silenced.get_or_init(|| unsafe { SilencedErrors::begin(&self.host.api) });
        &self.host.api
    }

    /// Sets the program's errors aside now, for calls to HDF5 that are not made through this.
    pub fn silence(&self) {
        self.api();
    }

    /// The native connector's callbacks. The first use sets the program's errors aside.
    pub(crate) fn native(&self) -> &'static abi::Class {
        self.api();
        self.host.native.as_ref().expect("a wrapped HDF5 is asked only by id")
    }

    /// Runs one of native's operations, and returns the argument as the operation left it.
    ///
    /// # Safety
    /// `object` and `words` must be what the operation expects.
    pub(crate) unsafe fn operate(
        &self,
        callback: Operate,
        object: Object,
        operation: c_int,
        words: &[usize],
    ) -> Result<Args, Failed> {
        let mut args = Args::new(operation, words);
        // SAFETY: the caller's promise.
        ok(unsafe { callback(object, &mut args, self.list, null_mut()) }).map(|_| args)
    }

    /// Takes charge of closing an id that HDF5 has just returned. Fails if the id is negative.
    pub(crate) fn own(&self, id: Hid) -> Result<Owned<'_>, Failed> {
        ok(id).map(|id| Owned { id, call: self })
    }

    /// The transfer property list of the program's call.
    pub fn transfer_list(&self) -> Hid {
        self.list
    }

    /// Asks HDF5 to run `callback` when the library begins to close, while all of it still works.
    pub fn at_close(&self, callback: unsafe extern "C" fn(*mut c_void)) -> Result<(), Failed> {
        // SAFETY: our library is never unloaded.
        ok(unsafe { (self.api().H5atclose)(callback, null_mut()) }).map(drop)
    }

    /// Enters a fresh API context. HDF5 caches a call's settings in its context, so work on other datasets and files
    /// would otherwise leak into the program's call.
    pub fn isolate(&self) -> Result<Isolated<'_>, Failed> {
        let mut context = null_mut();
        // SAFETY: `Isolated` leaves the context again.
        ok(unsafe {
            match self.api().contexts {
                Contexts::Stacked(enter, _) => enter(),
                Contexts::Owned(enter, _) => enter(&mut context),
            }
        })?;
        Ok(Isolated { call: self, context })
    }
}

/// An address, as a word of an [`Args`].
pub(crate) fn word<T: ?Sized>(place: &mut T) -> usize {
    std::ptr::from_mut(place).cast::<u8>() as usize
}

/// A [`Call`] in an API context of its own.
pub struct Isolated<'c> {
    call: &'c Call,
    context: Object,
}

impl<'c> Deref for Isolated<'c> {
    type Target = Call;

    fn deref(&self) -> &Call {
        self.call
    }
}

impl Drop for Isolated<'_> {
    fn drop(&mut self) {
        // SAFETY: this is the context that `isolate` entered.
        unsafe {
            match self.call.api().contexts {
                Contexts::Stacked(_, leave) => leave(),
                Contexts::Owned(_, leave) => leave(self.context),
            };
        }
    }
}

/// An id that is closed when dropped. No such id outlives its call, since the program could see it and close it.
pub struct Owned<'c> {
    pub(crate) id: Hid,
    pub(crate) call: &'c Call,
}

impl Drop for Owned<'_> {
    fn drop(&mut self) {
        // SAFETY: the id is ours.
        unsafe { (self.call.api().H5Idec_ref)(self.id) };
    }
}
