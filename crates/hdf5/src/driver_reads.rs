//! Fetches chunks ahead through a driver that has no descriptor, such as h5py's for Python file objects.
//!
//! Such a file may be far away, or slow to go back in. So the driver's read function is hooked, and when HDF5 comes to
//! a chunk that we have fetched, it gets the same bytes without a second read. The file is read-only, and the bytes are
//! kept for one call.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ffi::c_int;
use std::ptr::{NonNull, fn_addr_eq};
use std::sync::{Arc, OnceLock};

use h5jet_core::memory::zeros;

use super::abi::{Hid, Object, Status};
use super::api::Internals;
use super::{Call, Failed, ok};

/// A driver's read function: the driver's file, the kind of data, a transfer list, an address, a length and a buffer.
type Read = unsafe extern "C-unwind" fn(Object, c_int, Hid, u64, usize, *mut u8) -> Status;

/// `H5FD_MEM_DRAW`.
const RAW_DATA: c_int = 3;

/// The most bytes that may be waiting for HDF5, when we fetch a chunk only to keep the reads in order.
const MAX_WAITING: usize = 8 << 20;

const HOOKS: [Read; 8] = [read::<0>, read::<1>, read::<2>, read::<3>, read::<4>, read::<5>, read::<6>, read::<7>];
/// The real function behind each hook.
static REAL: [OnceLock<Read>; HOOKS.len()] = [const { OnceLock::new() }; _];

/// A driver's file, and an address in it.
type Place = (Object, u64);

/// The chunks that one forwarded call has fetched, and that HDF5 has yet to read.
#[derive(Default)]
pub struct FetchedChunks {
    chunks: RefCell<VecDeque<(Place, Arc<Vec<u8>>)>>,
    /// While we are fetching: our buffer, and the place from which the driver has been asked to fill it.
    fetching: Cell<Option<(*mut u8, Option<Place>)>>,
    /// Whether the driver is reading. Any filter call is then for something that the program does from there.
    is_in_driver: Cell<bool>,
}

thread_local! {
    static CURRENT: Cell<*const FetchedChunks> = const { Cell::new(std::ptr::null()) };
}

impl FetchedChunks {
    /// Runs a forwarded call, with an empty list of its own.
    #[inline]
    pub fn during<T>(work: impl FnOnce(&FetchedChunks) -> T) -> T {
        let fetched = FetchedChunks::default();
        let before = CURRENT.replace(&fetched);
        scopeguard::defer!(CURRENT.set(before));
        work(&fetched)
    }

    /// Whether to fetch a chunk of `len` bytes that cannot be guessed. To step over it would make HDF5 go back for it.
    pub fn has_room_for(&self, len: usize) -> bool {
        self.chunks.borrow().iter().map(|(_, bytes)| bytes.len()).fold(len, usize::saturating_add) <= MAX_WAITING
    }

    pub fn is_in_driver(&self) -> bool {
        self.is_in_driver.get()
    }

    /// Reads a chunk through the file's driver. Returns none if there is no memory for it.
    ///
    /// # Safety
    /// This thread must be inside HDF5, and `file` open.
    pub unsafe fn fetch(
        &self,
        internals: &Internals,
        file: Object,
        address: u64,
        len: usize,
    ) -> Result<Option<Arc<Vec<u8>>>, Failed> {
        let Ok(mut bytes) = zeros::<u8>(len) else { return Ok(None) };
        self.fetching.set(Some((bytes.as_mut_ptr(), None)));
        // SAFETY: the caller's promise, and the buffer has that length.
        let status = unsafe { (internals.H5F_block_read)(file, RAW_DATA, address, len, bytes.as_mut_ptr()) };
        let place = self.fetching.take().and_then(|(_, place)| place);
        ok(status)?;
        let bytes = Arc::new(bytes);
        // With no place, the bytes came from a page buffer, where HDF5 will find them too.
        self.chunks.borrow_mut().extend(place.map(|place| (place, bytes.clone())));
        Ok(Some(bytes))
    }

    /// The bytes for a read by the driver, if they have been fetched. HDF5 has passed any that were fetched before.
    fn take(&self, place: Place, len: usize, buffer: *mut u8) -> Option<Arc<Vec<u8>>> {
        if let Some((ours, asked)) = self.fetching.get() {
            self.fetching.set(Some((ours, asked.or((ours == buffer).then_some(place)))));
            return None;
        }
        let mut chunks = self.chunks.try_borrow_mut().ok()?;
        let position = chunks.iter().position(|(known, bytes)| *known == place && bytes.len() == len)?;
        chunks.drain(..=position).next_back().map(|(_, bytes)| bytes)
    }
}

impl Call {
    /// The place of the read function in the class of a file's driver.
    fn driver_read(&self, file: Object) -> Option<*mut Read> {
        let internals = self.host.api.internals.as_ref()?;
        // The function's place in `H5FD_class_t`, in words.
        let place = if self.host.version.is_wrapped() { 25 } else { 26 };
        // SAFETY: the file is open, and every driver has this function.
        unsafe {
            let class = NonNull::new((self.host.api.H5I_object)((internals.H5F_get_driver_id)(file)))?;
            Some(class.cast::<Read>().add(place).as_ptr())
        }
    }

    pub(crate) fn is_driver_hooked(&self, file: Object) -> bool {
        // SAFETY: the class is HDF5's own copy, and only the thread inside HDF5 uses it.
        self.driver_read(file).is_some_and(|read| HOOKS.iter().any(|hook| fn_addr_eq(*hook, unsafe { *read })))
    }

    /// Hooks the read function of a file's driver, for as long as the driver is registered.
    pub(crate) fn hook_driver(&self, file: Object) {
        let Some(read) = self.driver_read(file).filter(|_| !self.is_driver_hooked(file)) else { return };
        // SAFETY: as above.
        let read = unsafe { &mut *read };
        if let Some(slot) = REAL.iter().position(|real| fn_addr_eq(*real.get_or_init(|| *read), *read)) {
            *read = HOOKS[slot];
        }
    }
}

/// The hook that HDF5 calls in place of the real function in slot `SLOT`.
unsafe extern "C-unwind" fn read<const SLOT: usize>(
    file: Object,
    kind: c_int,
    list: Hid,
    address: u64,
    len: usize,
    buffer: *mut u8,
) -> Status {
    // SAFETY: the list outlives its place in `CURRENT`, and HDF5 passes a buffer of that length.
    unsafe {
        let real = || REAL[SLOT].get().map_or(-1, |real| real(file, kind, list, address, len, buffer));
        let Some(fetched) = CURRENT.get().as_ref() else { return real() };
        if let Some(bytes) = fetched.take((file, address), len, buffer) {
            buffer.copy_from_nonoverlapping(bytes.as_ptr(), len);
            return 0;
        }
        let before = fetched.is_in_driver.replace(true);
        scopeguard::defer!(fetched.is_in_driver.set(before));
        real()
    }
}
