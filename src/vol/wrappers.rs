//! The edge for HDF5 1.10 and 1.12, which have no connectors that we can use: wrappers around `H5Dread` and `H5Dwrite`.
//!
//! A wrapper runs before HDF5 has taken its lock, so several threads may be here at once. It makes only public calls,
//! or enters HDF5 first. Our own lock is never held while HDF5 is called.

#![allow(unsafe_op_in_unsafe_fn)]

use std::cell::Cell;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use h5jet_core::Direction;
use h5jet_core::meter::{Activity, Count};
use h5jet_hdf5::abi::{Hid, Object, Status};
use h5jet_hdf5::{Call, Handle, Host, Request, discover_wrapped};
use h5jet_loader::{Library, Version};

use super::{boundary, hooked};
use crate::policy::hooked::{Forwarded, HookedCall, Hooking, HostHooks};
use crate::policy::wrapped::{self, Known, WrappedDatasets};
use crate::runtime::{Runtime, threads};

/// `H5Dread` or `H5Dwrite`: a dataset, a memory type, a memory space, a file space, a transfer list and a buffer.
type Transfer = unsafe extern "C-unwind" fn(Hid, Hid, Hid, Hid, Hid, Object) -> Status;
type Close = unsafe extern "C-unwind" fn() -> Status;

/// Each slot's wrappers for reading, writing and closing HDF5.
const WRAPPERS: [(Transfer, Transfer, Close); 4] = [
    (transfer::<0, false>, transfer::<0, true>, close::<0>),
    (transfer::<1, false>, transfer::<1, true>, close::<1>),
    (transfer::<2, false>, transfer::<2, true>, close::<2>),
    (transfer::<3, false>, transfer::<3, true>, close::<3>),
];
static SLOTS: [OnceLock<Wrapped>; WRAPPERS.len()] = [const { OnceLock::new() }; _];

thread_local! {
    /// Whether this thread has a host's datasets locked, as it may when a signal handler interrupts it.
    static IS_LOCKING: Cell<bool> = const { Cell::new(false) };
}

/// One copy of HDF5 that we wrap.
pub struct Wrapped {
    host: Host,
    pub hooks: HostHooks,
    real: (Transfer, Transfer, Close),
    datasets: Mutex<WrappedDatasets>,
}

pub struct LockedDatasets(Option<MutexGuard<'static, WrappedDatasets>>, bool);

impl Drop for LockedDatasets {
    fn drop(&mut self) {
        self.0 = None;
        IS_LOCKING.set(self.1);
    }
}

pub fn all() -> impl Iterator<Item = &'static Wrapped> {
    SLOTS.iter().filter_map(OnceLock::get)
}

/// Keeps every other thread away from the hosts' datasets. Nothing is locked if this thread is using some itself.
pub fn lock_all() -> Vec<LockedDatasets> {
    let mut locks: Vec<_> = if IS_LOCKING.get() { Vec::new() } else { all().map(Wrapped::lock).collect() };
    locks.reverse();
    locks
}

pub fn is_wrapped(library: &Library) -> bool {
    all().any(|wrapped| std::ptr::eq(wrapped.host.library, library))
}

/// Wraps an HDF5's reads and writes, unless they are wrapped already. The error is what to tell the user.
///
/// # Safety
/// No other thread may be loading or unloading a library.
pub unsafe fn wrap(library: &'static Library, version: Version, runtime: &'static Runtime) -> Result<(), String> {
    if is_wrapped(library) {
        return Ok(());
    }
    let host = discover_wrapped(library, version)?;
    let lacks = |name| format!("{version} lacks {name}");
    let real = (
        library.function("H5Dread").map_err(lacks)?,
        library.function("H5Dwrite").map_err(lacks)?,
        library.function("H5close").map_err(lacks)?,
    );
    let slot = SLOTS.iter().position(|slot| slot.get().is_none());
    let slot =
        slot.ok_or(format!("only {} copies of HDF5 1.10 and 1.12 in one process are accelerated", SLOTS.len()))?;
    SLOTS[slot].get_or_init(|| Wrapped { host, hooks: HostHooks::new(runtime), real, datasets: Mutex::default() });
    let (read, write, close) = WRAPPERS[slot];
    // `H5close` comes first: the others must not be wrapped without it.
    if !library.wrap(&[("H5close", close as usize), ("H5Dread", read as usize), ("H5Dwrite", write as usize)]) {
        return Err(format!("the system does not let us wrap the functions of {version}"));
    }
    if !runtime.settings.compress.is_empty() {
        runtime
            .report
            .warn(&format!("H5JET_COMPRESS rules need HDF5 1.14 or later, and are not applied on {version}."));
    }
    Ok(())
}

unsafe extern "C-unwind" fn close<const SLOT: usize>() -> Status {
    let Some(wrapped) = SLOTS[SLOT].get() else { return -1 };
    let status = (wrapped.real.2)();
    boundary::run_quietly(|| {
        wrapped.with_datasets(WrappedDatasets::clear);
        wrapped.host.reset();
    });
    status
}

unsafe extern "C-unwind" fn transfer<const SLOT: usize, const WRITES: bool>(
    dataset: Hid,
    memory_type: Hid,
    memory_space: Hid,
    file_space: Hid,
    list: Hid,
    buffer: Object,
) -> Status {
    let Some(wrapped) = SLOTS[SLOT].get() else { return -1 };
    let (direction, real) = if WRITES { (Direction::Write, wrapped.real.1) } else { (Direction::Read, wrapped.real.0) };
    let ids = [memory_type, memory_space, file_space];
    // Dropping the request ends its loan, so that nothing touches the program's buffer once we have returned.
    let mut request = Request::new(direction, Handle::new(dataset as Object), ids, buffer.cast());
    wrapped.forward(dataset, &mut request, list, &|spaces| {
        let [memory_space, file_space] = spaces.unwrap_or([memory_space, file_space]);
        real(dataset, memory_type, memory_space, file_space, list, buffer)
    })
}

impl Wrapped {
    fn lock(&'static self) -> LockedDatasets {
        let before = IS_LOCKING.replace(true);
        LockedDatasets(Some(self.datasets.lock().unwrap_or_else(PoisonError::into_inner)), before)
    }

    fn with_datasets<T>(&'static self, work: impl FnOnce(&mut WrappedDatasets) -> T) -> Option<T> {
        if IS_LOCKING.get() { None } else { self.lock().0.as_deref_mut().map(work) }
    }

    /// # Safety
    /// `request` and `list` must be the program's arguments, and `real` its call, with other dataspaces if it is
    /// given any.
    unsafe fn forward(
        &'static self,
        id: Hid,
        request: &mut Request,
        list: Hid,
        real: &dyn Fn(Option<[Hid; 2]>) -> Status,
    ) -> Status {
        let runtime = self.hooks.runtime;
        let began = runtime.report.has_rows().then(std::time::Instant::now);
        let prepared = boundary::run(|| runtime.logging(|| self.prepare(id, request, &Call::new(&self.host, list))));
        let Ok(Some((part, call))) = prepared else { return real(None) };
        let status = match call {
            Some(call) => hooked::forward(
                &self.host,
                call,
                (list, runtime.meters.tracer, Activity::calling(request.direction())),
                real,
            ),
            None => real(None),
        };
        if let Some(began) = began {
            part.tally.add_time(began.elapsed());
        }
        status
    }

    /// Counts a call, and prepares the hooks for it if they can help. Returns none if the call is nothing to us.
    unsafe fn prepare(
        &'static self,
        id: Hid,
        request: &mut Request,
        hdf5: &Call,
    ) -> Option<(Forwarded, Option<HookedCall>)> {
        let part = match self.with_datasets(|datasets| datasets.get(id).cloned())? {
            Some(Known::Settled(part)) => part,
            Some(Known::Foreign) => return None,
            known => self.meet(id, request, hdf5, known.is_none())?,
        };
        let may_cover = request.is_write() && matches!(part.hooking, Hooking::Dataset(_));
        let elements = if may_cover { hdf5.request_elements(request) } else { None };
        part.hooking.count(&part.tally, request.direction(), part.reason);
        if request.is_write() && self.hooks.runtime.report.has_rows() && part.reason.is_unfiltered() {
            part.tally.add(Count::ForwardedBytes, hdf5.request_bytes(request) as usize);
        }
        let call = if part.hooking.is_quick(request.is_write(), elements) {
            let Hooking::Dataset(hooked) = &part.hooking else { return Some((part, None)) };
            Some(HookedCall::quick(self.hooks, hooked, request, part.reason))
        } else {
            self.fit_memory();
            let (requests, parts) = (std::slice::from_mut(request), std::slice::from_ref(&part));
            self.inside(hdf5, || HookedCall::begin(self.hooks, hdf5, requests, parts))
        };
        Some((part, call))
    }

    /// Examines a dataset that is new to us, or has had only one small call.
    unsafe fn meet(&'static self, id: Hid, request: &Request, hdf5: &Call, is_new: bool) -> Option<Forwarded> {
        let runtime = self.hooks.runtime;
        threads::note_caller();
        let known = match hdf5.handle_of(id) {
            // A bad id is not remembered, as HDF5 may yet give it to a dataset.
            None if !hdf5.is_open(id) => return None,
            None => Known::Foreign,
            Some(_) if is_new && wrapped::is_small_and_unchunked(self.hooks, hdf5, request) => Known::Unchunked,
            Some(dataset) => {
                runtime.helpers.join_ranks(&runtime.settings);
                self.fit_memory();
                self.inside(hdf5, || wrapped::examine(self.hooks, hdf5, dataset))?
            }
        };
        let mut ids = self.with_datasets(|datasets| datasets.insert(id, known.clone()))?;
        if !ids.is_empty() {
            ids.retain(|id| !hdf5.is_open(*id));
            self.with_datasets(|datasets| datasets.sweep(&ids));
        }
        if let Known::Settled(part) = known { Some(part) } else { None }
    }

    fn fit_memory(&'static self) {
        self.with_datasets(|datasets| datasets.limits.measure_memory(self.hooks.hooks, self.hooks.runtime.memory(), 0));
    }

    /// Runs `work` with HDF5's lock taken and an API context set up, as HDF5's internal functions need.
    unsafe fn inside<T>(&self, hdf5: &Call, work: impl FnOnce() -> T) -> Option<T> {
        let (mut work, mut result) = (Some(work), None);
        hdf5.silence();
        self.host.library.within(&mut || result = work.take().and_then(|work| boundary::run(work).ok()));
        result
    }
}
