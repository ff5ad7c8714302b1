//! Filter hooks: functions of ours that take the place of registered filters' functions, for the length of one call.
//!
//! Each hook does exactly one stage, as a function of its input and parameters alone, and passes on to the real filter
//! whatever it is unsure of. So a wrong guess about what HDF5 will filter costs only time.

use std::cell::Cell;
use std::ffi::{c_uint, c_void};
use std::ptr::NonNull;
use std::slice::from_raw_parts;
use std::sync::OnceLock;

use super::foreign::Function;
use super::rescue::put_output;
use super::{Call, Rescue, abi};
use h5jet_core::engine::{FilterCall, HookedWrite};
use h5jet_guest::Panic;

/// The id and the real function behind each hook. Filter functions carry no context, so each real function keeps its
/// slot for good.
static REAL: [OnceLock<(u32, Function)>; SLOTS.len()] = [const { OnceLock::new() }; _];

macro_rules! slots {
    ($($slot:literal)*) => { [$(filter::<$slot>),*] };
}
/// The hook for each slot.
const SLOTS: [Function; 32] =
    slots!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);

/// What [`with_hooks`] has lent to this thread's hooks.
type ActiveHooks = (NonNull<HookedWrite>, Option<NonNull<Rescue>>);

thread_local! {
    static CURRENT: Cell<Option<ActiveHooks>> = const { Cell::new(None) };
}

/// The slots whose hooks are in HDF5's table of filters, until [`Call::restore_filters`].
#[derive(Default)]
pub struct Swapped(Vec<usize>);

impl Call {
    /// Puts hooks in place of the functions of the filters with these `ids`. Returns none, with nothing swapped, if
    /// this HDF5 does not show one of those filters or the slots have run out.
    pub fn swap_filters(&self, ids: &[u32]) -> Option<Swapped> {
        let mut swapped = Swapped::default();
        for &id in ids {
            if !self.swap_filter(id, &mut swapped) {
                self.restore_filters(swapped);
                return None;
            }
        }
        Some(swapped)
    }

    /// Hooks one filter, unless it is hooked already, and adds its slot to `swapped`. Returns whether it is now hooked.
    fn swap_filter(&self, id: u32, swapped: &mut Swapped) -> bool {
        let Some(real) = self.registered_filter(id).map(|found| found.function) else { return false };
        if SLOTS.iter().any(|ours| std::ptr::fn_addr_eq(*ours, real)) {
            return true;
        }
        for (slot, entry) in REAL.iter().enumerate() {
            // This claims the slot if it is free.
            let (known, function) = *entry.get_or_init(|| (id, real));
            if known == id && std::ptr::fn_addr_eq(function, real) {
                self.replace_function(id, real, SLOTS[slot]);
                swapped.0.push(slot);
                return true;
            }
        }
        false
    }

    /// Puts back the real functions that [`Call::swap_filters`] replaced.
    pub fn restore_filters(&self, swapped: Swapped) {
        for slot in swapped.0 {
            if let Some(&(id, real)) = REAL[slot].get() {
                self.replace_function(id, SLOTS[slot], real);
            }
        }
    }

    /// Gives a filter the function `new`, if it still has `old`. HDF5 moves its table when the table grows, so the
    /// entry is found afresh.
    fn replace_function(&self, id: u32, old: Function, new: Function) {
        // SAFETY: the class is HDF5's own copy, and only the thread inside HDF5 uses it.
        if let Some(function) = self.filter_class(id).map(|class| unsafe { &mut (*class.cast_mut()).function })
            && *function == old as usize
        {
            *function = new as usize;
        }
    }
}

/// Runs `work`, during which `hooked_write` answers for the swapped filters on this thread.
pub fn with_hooks<T>(hooked_write: &mut HookedWrite, rescue: Option<&mut Rescue>, work: impl FnOnce() -> T) -> T {
    let before = CURRENT.replace(Some((hooked_write.into(), rescue.map(From::from))));
    scopeguard::defer!(CURRENT.set(before));
    work()
}

/// The hook that HDF5 calls in place of the real function in slot `SLOT`.
unsafe extern "C" fn filter<const SLOT: usize>(
    flags: c_uint,
    count: usize,
    parameters: *const c_uint,
    len: usize,
    size: *mut usize,
    buffer: *mut *mut c_void,
) -> usize {
    let Some(&(id, real)) = REAL[SLOT].get() else { return 0 };
    // Any other flag, such as the one that switches checksums off, is for the real filter.
    let is_plain = flags & !(abi::FILTER_OPTIONAL | abi::FILTER_REVERSE) == 0 && len > 0;
    let decodes = flags & abi::FILTER_REVERSE != 0;
    // SAFETY: HDF5 passes what `Function` describes. What is in `CURRENT` outlives its place there, and is taken out of
    // it while in use.
    unsafe {
        let real = |size: &mut usize, buffer: &mut *mut c_void| real(flags, count, parameters, len, size, buffer);
        let (size, buffer) = (&mut *size, &mut *buffer);
        let Some((mut hooked_write, rescue)) = CURRENT.take() else { return real(size, buffer) };
        let answered = Panic::catch(|| {
            if let Some(mut rescue) = rescue
                && let Some(passed) = rescue.as_mut().pass((id, decodes), len, size, buffer)
            {
                return Some(passed);
            }
            if !is_plain {
                return None;
            }
            let parameters = if count == 0 { &[] } else { from_raw_parts(parameters, count) };
            let call = FilterCall { id, parameters, decodes, input: from_raw_parts(buffer.cast(), len) };
            put_output(hooked_write.as_mut().answer(&call)?, len, size, buffer)
        });
        let result = match (answered.ok().flatten(), rescue) {
            (Some(answer), _) => answer,
            (None, Some(mut rescue)) if decodes => rescue.as_mut().decode(id, (len, size, buffer), real),
            (None, _) => real(size, buffer),
        };
        CURRENT.set(Some((hooked_write, rescue)));
        result
    }
}
