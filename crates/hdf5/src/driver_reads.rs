//! Fetches chunks ahead through a driver that has no descriptor, such as h5py's for Python file objects.
//!
//! Such a file may be far away, or slow to go back in. So the driver's read function is hooked, and when HDF5 comes to
//! a chunk that we have fetched, it gets the same bytes without a second read. The file is read-only, and the bytes are
//! kept for one call.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ffi::{c_int, c_uint};
use std::ptr::{NonNull, fn_addr_eq};
use std::sync::{Arc, OnceLock};

use h5jet_core::memory::zeros;
use h5jet_loader::hdf5;

use super::abi::{Hid, Object, Status};
use super::api::Internals;
use super::{Call, Failed, Host, ok};

/// A driver's read function: the driver's file, the kind of data, a transfer list, an address, a length and a buffer.
type Read = unsafe extern "C-unwind" fn(Object, c_int, Hid, u64, usize, *mut u8) -> Status;

/// `H5FD_MEM_DRAW`.
const RAW_DATA: c_int = 3;

/// The most chunks, and bytes, that may be waiting for HDF5 though they cannot be guessed. They are fetched only to keep
/// the reads in order: to step over one would make HDF5 go back for it.
const MAX_UNGUESSED_CHUNKS: usize = 256;
const MAX_UNGUESSED_BYTES: usize = 8 << 20;

const HOOKS: [Read; 8] = [read::<0>, read::<1>, read::<2>, read::<3>, read::<4>, read::<5>, read::<6>, read::<7>];
/// The real function behind each hook.
static REAL: [OnceLock<Read>; HOOKS.len()] = [const { OnceLock::new() }; _];

/// A driver's file, and an address in it.
type Place = (Object, u64);

struct FetchedChunk {
    place: Place,
    bytes: Arc<Vec<u8>>,
    is_guessed: bool,
}

/// The chunks that one forwarded call has fetched, and that HDF5 has yet to read.
#[derive(Default)]
pub struct FetchedChunks {
    chunks: RefCell<VecDeque<FetchedChunk>>,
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

    fn has_room_for_unguessed(&self, len: usize) -> bool {
        let chunks = self.chunks.borrow();
        let lens = chunks.iter().filter(|chunk| !chunk.is_guessed).map(|chunk| chunk.bytes.len());
        lens.clone().count() < MAX_UNGUESSED_CHUNKS && lens.fold(len, usize::saturating_add) <= MAX_UNGUESSED_BYTES
    }

    pub fn is_in_driver(&self) -> bool {
        self.is_in_driver.get()
    }

    /// Reads a chunk through the file's driver. Returns none if fetching ahead must end, for want of room.
    ///
    /// # Safety
    /// This thread must be inside HDF5, and `file` open.
    pub unsafe fn fetch(
        &self,
        internals: &Internals,
        file: Object,
        (address, len): (u64, usize),
        is_guessed: bool,
    ) -> Result<Option<Arc<Vec<u8>>>, Failed> {
        if !is_guessed && !self.has_room_for_unguessed(len) {
            return Ok(None);
        }
        let Ok(mut bytes) = zeros::<u8>(len) else { return Ok(None) };
        self.fetching.set(Some((bytes.as_mut_ptr(), None)));
        // SAFETY: the caller's promise, and the buffer has that length.
        let status = unsafe { (internals.H5F_block_read)(file, RAW_DATA, address, len, bytes.as_mut_ptr()) };
        let place = self.fetching.take().and_then(|(_, place)| place);
        ok(status)?;
        let bytes = Arc::new(bytes);
        // With no place, the bytes came from a page buffer, where HDF5 will find them too. Nothing tells when it has,
        // so only a guess keeps us from running too far ahead.
        self.chunks.borrow_mut().extend(place.map(|place| FetchedChunk { place, bytes: bytes.clone(), is_guessed }));
        Ok((is_guessed || place.is_some()).then_some(bytes))
    }

    /// The bytes for a read by the driver, if they have been fetched. HDF5 has passed any that were fetched before.
    fn take(&self, place: Place, len: usize, buffer: *mut u8) -> Option<Arc<Vec<u8>>> {
        if let Some((ours, asked)) = self.fetching.get() {
            self.fetching.set(Some((ours, asked.or((ours == buffer).then_some(place)))));
            return None;
        }
        let mut chunks = self.chunks.try_borrow_mut().ok()?;
        let position = chunks.iter().position(|chunk| chunk.place == place && chunk.bytes.len() == len)?;
        chunks.drain(..=position).next_back().map(|chunk| chunk.bytes)
    }
}

/// How many chunks may be fetched ahead of HDF5. In a page buffer each may take a page, and so may each that HDF5 reads
/// meanwhile. Any more would push out pages that must then be read again.
///
/// # Safety
/// This thread must be inside HDF5, and `file` open. The driver copies its settings, which may run the program's code.
pub(crate) unsafe fn reach(host: &Host, file: Object) -> Option<usize> {
    let (internals, library) = (host.api.internals.as_ref()?, host.library);
    let (mut buffer, mut page, unwanted) = (0usize, 0u64, std::ptr::null_mut::<c_uint>());
    // SAFETY: the caller's promise, and these are the public signatures. The creation list stays the file's.
    unsafe {
        let access = ok((internals.H5F_get_access_plist)(file, false)).ok()?;
        let asked = hdf5!(library, H5Pget_page_buffer_size(access, &raw mut buffer, unwanted, unwanted) -> Status);
        (internals.H5I_dec_ref)(access);
        asked.ok()?;
        hdf5!(library, H5Pget_file_space_page_size((internals.H5F_get_fcpl)(file), &raw mut page) -> Status).ok()?;
    }
    if buffer == 0 { Some(usize::MAX) } else { Some(buffer.checked_div(page as usize)? / 2) }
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
