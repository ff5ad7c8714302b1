//! The C API. cbindgen turns this file, with its comments, into `include/h5jet.h`.

#![allow(non_camel_case_types, clippy::missing_safety_doc)]

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use h5jet::runtime::{OVERRIDES, Runtime};
use h5jet::vol::api::{self, Error};
use h5jet_core::meter::Count;

/// The id of the FZ filter.
pub const H5JET_FILTER_FZ: c_int = 40123;
const _: () = assert!(H5JET_FILTER_FZ == h5jet_fz_filter::ID);

/// Totals for the process. Later releases may add fields at the end.
#[repr(C)]
pub struct h5jet_counters_t {
    pub writes_accelerated: u64,
    /// Calls that were left to HDF5. The report says why.
    pub writes_forwarded: u64,
    pub reads_accelerated: u64,
    pub reads_forwarded: u64,
    pub chunks_encoded: u64,
    pub chunks_decoded: u64,
    /// The chunks that h5jet has stored, before their filters.
    pub raw_bytes: u64,
    /// The same chunks, after their filters.
    pub stored_bytes: u64,
    /// The time that the program has spent reading, writing, and waiting for chunks to be stored.
    pub nanoseconds_waited: u64,
    /// The most memory that buffers and caches have taken.
    pub peak_bytes: u64,
}

const ERROR_BYTES: usize = 2048;

thread_local! {
    /// The message of this thread's last failure. The buffer never moves, so a pointer that was fetched before a
    /// failure shows that failure.
    static LAST_ERROR: Cell<[u8; ERROR_BYTES]> = const { Cell::new([0; _]) };
}

/// Turns a failure or a panic into -1, and a message.
fn guarded<T: From<i8>>(work: impl FnOnce() -> Result<T, Error>) -> T {
    api::guarded(work).unwrap_or_else(|error| {
        let message = error.to_string();
        let len = message.floor_char_boundary(ERROR_BYTES - 1);
        let mut text = [0; ERROR_BYTES];
        text[..len].copy_from_slice(&message.as_bytes()[..len]);
        LAST_ERROR.set(text);
        T::from(-1)
    })
}

fn status(work: impl FnOnce() -> Result<(), Error>) -> c_int {
    guarded(|| work().map(|()| 0))
}

/// Returns the release, such as "0.2.0".
#[unsafe(no_mangle)]
pub extern "C" fn h5jet_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Returns the cause and remedy of this thread's last failure. Its next one replaces the text.
#[unsafe(no_mangle)]
pub extern "C" fn h5jet_last_error() -> *const c_char {
    LAST_ERROR.with(|last| last.as_ptr().cast())
}

/// Selects h5jet on a file access property list, with no need of the environment.
///
/// On a failure, as with an HDF5 that is not supported, the list is unchanged and can still be used.
#[unsafe(no_mangle)]
pub extern "C" fn h5jet_set_fapl(fapl_id: i64) -> c_int {
    status(|| api::set_fapl(fapl_id))
}

/// Makes h5jet the default connector of every shared HDF5 in the process, of the caller's static one, and of any that
/// is loaded later. It sets LD_PRELOAD for child processes. Returns how many copies of HDF5 now use h5jet. File access
/// lists that already exist keep their connector. With H5JET_DISABLE on, it changes nothing and returns 0.
///
/// It fails, and changes nothing, while files are open. No other thread may be using HDF5 or the environment, or
/// unloading a library.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn h5jet_enable() -> c_int {
    // SAFETY: the caller's promise.
    guarded(|| unsafe { api::enable() }.map(|loaded| loaded as c_int))
}

/// Sets how many threads filter, the caller included: 1 to 1024, or 0 for H5JET_THREADS or its default.
#[unsafe(no_mangle)]
pub extern "C" fn h5jet_set_threads(threads: c_uint) -> c_int {
    status(|| api::set_threads(threads as usize))
}

/// Returns how many threads filter.
#[unsafe(no_mangle)]
pub extern "C" fn h5jet_get_threads() -> c_int {
    guarded(|| Ok(OVERRIDES.threads() as c_int))
}

/// Sets the budget for each HDF5's buffers and caches, or with 0 goes back to H5JET_MEMORY or its default.
#[unsafe(no_mangle)]
pub extern "C" fn h5jet_set_memory(bytes: usize) -> c_int {
    status(|| api::set_memory(bytes))
}

/// Returns the budget in bytes.
#[unsafe(no_mangle)]
pub extern "C" fn h5jet_get_memory() -> i64 {
    guarded(|| Ok(OVERRIDES.memory() as i64))
}

/// Returns the bytes in a size as H5JET_MEMORY takes it, such as "512M".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn h5jet_parse_size(text: *const c_char) -> i64 {
    // SAFETY: the caller passes a C string.
    guarded(|| api::parse_size(&unsafe { text_at(text) }).map(|bytes| bytes as i64))
}

/// Writes a whole dataset from `buffer` on `threads` threads, or with 0 on the usual number, and stores it before it
/// returns. The file need not have been opened through h5jet.
///
/// The values are those of H5Dwrite with H5S_ALL, which is also what runs if the dataset cannot be accelerated.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn h5jet_write_parallel(
    dataset_id: i64,
    mem_type_id: i64,
    buffer: *const c_void,
    threads: c_uint,
) -> c_int {
    // SAFETY: the caller passes the whole dataset.
    status(|| unsafe { api::write_parallel(dataset_id, mem_type_id, buffer, threads as usize) })
}

/// Makes FZ the first filter of a dataset creation property list: no value will be off by more than `bound`. It needs no
/// connector, and registers the filter.
///
/// `zstd` is a Zstandard level, of which 1 is enough, or 0 for no such stage. `sentinel` is NULL, or points to a value
/// that must be kept exactly, as NaN, infinities and the fill value are.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn h5jet_set_fz(dcpl_id: i64, bound: f64, zstd: c_uint, sentinel: *const f64) -> c_int {
    // SAFETY: the caller passes NULL or a number's address.
    status(|| api::set_fz(dcpl_id, bound, zstd, unsafe { sentinel.as_ref() }.copied()))
}

/// Lets every HDF5 in the process read FZ with no need of HDF5_PLUGIN_PATH, until H5close. Returns how many there are.
#[unsafe(no_mangle)]
pub extern "C" fn h5jet_register_fz() -> c_int {
    guarded(|| api::register_fz().map(|loaded| loaded as c_int))
}

/// Fills in `counters`; `size` is `sizeof *counters`. Chunks that are still held count once they are stored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn h5jet_get_counters(counters: *mut h5jet_counters_t, size: usize) -> c_int {
    status(|| {
        let meters = Runtime::started().map(|runtime| &runtime.meters);
        let total = |count| meters.map_or(0, |meters| meters.total(count));
        let now = h5jet_counters_t {
            writes_accelerated: total(Count::WritesAccelerated),
            writes_forwarded: total(Count::WritesForwarded),
            reads_accelerated: total(Count::ReadsAccelerated),
            reads_forwarded: total(Count::ReadsForwarded),
            chunks_encoded: total(Count::ChunksEncoded),
            chunks_decoded: total(Count::ChunksDecoded),
            raw_bytes: total(Count::RawBytes),
            stored_bytes: total(Count::StoredBytes),
            nanoseconds_waited: total(Count::NanosecondsWaited),
            peak_bytes: meters.map_or(0, |meters| meters.peak_bytes() as u64),
        };
        if counters.is_null() {
            return Err(Error::Null("counters"));
        }
        let place = counters.cast::<u8>();
        // SAFETY: the caller has `size` bytes there. Fields of a later release than ours are left zero.
        unsafe {
            place.write_bytes(0, size);
            place.copy_from((&raw const now).cast(), size.min(size_of_val(&now)));
        }
        Ok(())
    })
}

/// Lists datasets in the report from their next opening on, as H5JET_REPORT does from the start.
#[unsafe(no_mangle)]
pub extern "C" fn h5jet_start_report() {
    OVERRIDES.start_report();
}

/// Writes the report so far as "json", "text" or "html". Like snprintf, it returns the full length, and `size` may be 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn h5jet_report(format: *const c_char, buffer: *mut c_char, size: usize) -> i64 {
    guarded(|| {
        // SAFETY: the caller passes a C string.
        let text = api::report(&unsafe { text_at(format) })?;
        if !buffer.is_null() && size > 0 {
            let len = text.floor_char_boundary(size - 1);
            // SAFETY: the caller has `size` bytes there, which the text and its end fit.
            unsafe {
                buffer.copy_from(text.as_ptr().cast(), len);
                buffer.add(len).write(0);
            }
        }
        Ok(text.len() as i64)
    })
}

/// A copy of a C string, or an empty string for null.
///
/// # Safety
/// `text` must be null or a C string.
unsafe fn text_at(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().into() }
}
