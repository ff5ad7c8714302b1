//! Filter hooks: functions of ours that take the place of registered filters' functions in HDF5's table.
//!
//! A hook stays until HDF5 is closed or the program registers the filter again. It does exactly one stage, and passes on
//! to the real filter whatever it is unsure of, and every chunk of a dataset that is not on the hooked route.

use std::cell::Cell;
use std::ffi::{c_uint, c_void};
use std::slice::from_raw_parts;

use h5jet_core::Direction;
use h5jet_core::engine::{Answer, FilterCall, Forecast, Hooks};
use h5jet_guest::{Panic, without_cancellation};

use super::abi::{self, Hid};
use super::coming::Coming;
use super::driver_reads::FetchedChunks;
use super::foreign::Function;
use super::hook_slots::{self, Slot};
use super::rescue::put_output;
use super::{Call, Failed, Host, Rescue};

/// `H5Z_FLAG_SKIP_EDC`, which only a filter with a checksum cares about.
const SKIPS_CHECKSUMS: c_uint = 0x200;

/// The hook for each slot.
const HOOKS: [Function; hook_slots::COUNT] = {
    macro_rules! hooks {
        ($($slot:literal)*) => { [$(filter::<$slot>,)* $(filter::<{ $slot + 32 }>,)*] };
    }
    hooks!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31)
};

/// The other ranks' part in a collective write.
pub trait SharedWrite {
    /// Answers the other ranks, between two chunks.
    fn serve(&mut self, forecast: &mut Forecast);
    /// Helps the other ranks until all have come to the collective that HDF5 is about to make.
    fn wait_for_all(&mut self, forecast: &mut Forecast);
}

/// Gives the stored chunks that a call needs of its next dataset, if any can be found while HDF5 is decoding a chunk of
/// the dataset at this address.
pub type NextDataset<'a> = &'a mut dyn FnMut(&Call, &mut Forecast, u64) -> Option<Coming>;

/// What the hooks work with during one forwarded read or write.
pub struct HookScope<'a> {
    pub forecast: &'a mut Forecast,
    /// The program's transfer list.
    pub list: Hid,
    /// It is first asked when HDF5 first decodes, so a call that HDF5's cache serves costs nothing.
    pub next_dataset: Option<NextDataset<'a>>,
    pub rescue: Option<&'a mut Rescue>,
    pub shared: Option<&'a mut dyn SharedWrite>,
}

struct Active<'a> {
    scope: HookScope<'a>,
    coming: Option<Coming>,
    /// The address of the dataset for which no more was coming.
    exhausted: Option<u64>,
    fetched: &'a FetchedChunks,
}

thread_local! {
    /// The innermost forwarded call on this thread. It is taken out while in use.
    static CURRENT: Cell<*mut c_void> = const { Cell::new(std::ptr::null_mut()) };
}

impl HookScope<'_> {
    /// Runs the program's call.
    #[inline]
    pub fn run<T>(self, forward: impl FnOnce() -> T) -> T {
        FetchedChunks::during(|fetched| {
            let HookScope { forecast, list, next_dataset, rescue, shared } = self;
            let (next_dataset, shared) = (next_dataset.map(|next| next as _), shared.map(|shared| shared as _));
            let scope = HookScope { forecast, list, next_dataset, rescue, shared };
            let mut active = Active { scope, coming: None, exhausted: None, fetched };
            let before = CURRENT.replace((&raw mut active).cast());
            scopeguard::defer!(CURRENT.set(before));
            forward()
        })
    }
}

/// Lends `work` the forwarded call that this thread is in, if there is one and it is not in use.
fn with_active<T>(work: impl FnOnce(Option<&mut Active>) -> T) -> T {
    let current = CURRENT.replace(std::ptr::null_mut());
    scopeguard::defer!(CURRENT.set(current));
    // SAFETY: the call outlives its place in `CURRENT`, and nobody else can reach it now.
    work(unsafe { current.cast::<Active>().as_mut() })
}

/// Runs work of our own inside a hook. After a panic the real filter does the chunk.
fn guarded<T>(work: impl FnOnce() -> T) -> Option<T> {
    without_cancellation(|| Panic::catch(work)).ok()
}

/// Lets the ranks help each other, if this thread is in a collective write that they share.
pub(crate) fn before_collective() {
    with_active(|active| {
        if let Some(HookScope { forecast, shared: Some(shared), .. }) = active.map(|active| &mut active.scope) {
            guarded(|| shared.wait_for_all(forecast));
        }
    });
}

impl Call {
    /// Puts hooks in place of the functions of the filters with these `ids`, and returns the real functions' addresses.
    /// Returns none if this HDF5 does not show one of those filters, or the slots have run out.
    pub fn hook_filters(&self, ids: &[u32], hooks: &'static Hooks) -> Option<Vec<usize>> {
        let hook = |id: &u32| {
            let real = self.registered_filter(*id)?.function;
            let slot = hook_slots::claim(Slot { id: *id, real, host: self.host, hooks }, &HOOKS)?;
            // SAFETY: the class is HDF5's own copy, and only the thread inside HDF5 uses it.
            unsafe { (*self.filter_class(*id)?.cast_mut()).function = HOOKS[slot] as usize };
            Some(real as usize)
        };
        if self.host.takes_hooks() { ids.iter().map(hook).collect() } else { None }
    }
}

impl Active<'_> {
    /// Begins to decode the stored chunks that come next. Fails if the file's driver has failed, which may have left an
    /// exception pending in the program.
    ///
    /// # Safety
    /// HDF5 must be calling a filter of the scope's call.
    unsafe fn look_ahead(&mut self, host: &'static Host) -> Result<(), Failed> {
        let HookScope { forecast, list, next_dataset, .. } = &mut self.scope;
        // SAFETY: the caller's promise.
        let owner = unsafe { host.current_owner() };
        while let Some(next) = next_dataset
            && self.exhausted != Some(owner)
        {
            let Some(coming) = &mut self.coming else {
                // SAFETY: the caller's promise.
                self.coming = guarded(|| next(&unsafe { Call::new(host, *list) }, forecast, owner)).flatten();
                self.exhausted = self.coming.is_none().then_some(owner);
                continue;
            };
            // A driver may run the program's code, which may end the thread. So it is called outside the panic boundary.
            // SAFETY: the caller's promise.
            let reach = unsafe { coming.reach(host) };
            if reach == 0 {
                self.coming = None;
                continue;
            }
            if guarded(|| forecast.wants_stored(&coming.dataset.plan, reach)) != Some(true) {
                break;
            }
            // SAFETY: the caller's promise.
            match unsafe { coming.next(host, self.fetched) }? {
                Some(chunk) => drop(guarded(|| forecast.expect(chunk))),
                None => self.coming = None,
            }
        }
        Ok(())
    }
}

/// The hook that HDF5 calls in place of the real function in slot `SLOT`.
unsafe extern "C-unwind" fn filter<const SLOT: usize>(
    flags: c_uint,
    count: usize,
    parameters: *const c_uint,
    len: usize,
    size: *mut usize,
    buffer: *mut *mut c_void,
) -> usize {
    // SAFETY: HDF5 passes what `Function` describes.
    unsafe { run(hook_slots::get(SLOT), (flags, count, parameters), (len, &mut *size, &mut *buffer)) }
}

/// # Safety
/// The arguments must be those of HDF5's call to the slot's hook.
#[inline(never)]
unsafe fn run(
    slot: &Slot,
    (flags, count, parameters): (c_uint, usize, *const c_uint),
    (len, size, buffer): (usize, &mut usize, &mut *mut c_void),
) -> usize {
    let Slot { id, real, host, hooks } = *slot;
    let decodes = flags & abi::FILTER_REVERSE != 0;
    let ignored = if matches!(id, 1 | 2) { SKIPS_CHECKSUMS } else { 0 };
    // Any other flag is for the real filter.
    let is_plain = flags & !(abi::FILTER_OPTIONAL | abi::FILTER_REVERSE | ignored) == 0 && len > 0;
    // SAFETY: the caller's promise.
    with_active(|active| unsafe {
        let mut active = active.filter(|active| active.scope.forecast.is_for(hooks) && !active.fetched.is_in_driver());
        let real = |size: &mut usize, buffer: &mut *mut c_void| real(flags, count, parameters, len, size, buffer);
        let began = active.is_none().then(std::time::Instant::now);
        if let Some(active) = &mut active {
            if let Some(passed) = active.scope.rescue.as_mut().and_then(|it| it.pass((id, decodes), len, size, buffer))
            {
                return passed;
            }
            if decodes && active.look_ahead(host).is_err() {
                return 0;
            }
        } else if decodes {
            // This may be one of HDF5's own threads, which would wait for each other here.
            return real(size, buffer);
        }
        let mut scope = active.map(|active| &mut active.scope);
        let mut given = None;
        let answer = guarded(|| -> Option<Answer> {
            if let Some(HookScope { forecast, shared: Some(shared), .. }) = &mut scope {
                shared.serve(forecast);
            }
            let parameters = if count == 0 { &[] } else { from_raw_parts(parameters, count) };
            let direction = if decodes { Direction::Read } else { Direction::Write };
            let (function, owner, input) =
                (slot.real as usize, host.current_owner(), from_raw_parts(buffer.cast(), len));
            let call = is_plain.then_some(FilterCall { id, parameters, function, owner, direction, input })?;
            let mut state = hooks.lock()?;
            let answer = state.answer(scope.as_mut().map(|scope| &mut *scope.forecast), &call)?;
            given = answer.declines.then_some(0);
            state.take_output(|output| given = put_output(output, len, size, buffer));
            Some(answer)
        });
        let result = match (given, scope.and_then(|scope| scope.rescue.as_mut())) {
            (Some(given), _) => given,
            (None, Some(rescue)) if decodes => rescue.decode(id, (len, size, buffer), real),
            (None, _) => real(size, buffer),
        };
        // The time of a read or write is counted as a whole.
        if let Some(Some(answer)) = answer {
            answer.count(result, began.map(|began| began.elapsed()));
        }
        result
    })
}
