//! Other people's filters, run through their own functions.
//!
//! Away from HDF5's own thread, a call into HDF5 would deadlock or race. So [shims](super::import_shims) stand in place
//! of the functions that such a filter imports. A shim is called from C with no context of ours, so it asks [`mode`]
//! what to do.

use std::cell::Cell;
use std::ffi::{CStr, c_uint, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use h5jet_core::codec::{Error, FilterSpec, ForeignFunction, id};
use h5jet_core::memory::{Buffer, OutOfMemory, zeros};

/// HDF5's `H5Z_func_t`: flags, the parameters' count and values, the data's length, and its buffer's size and address.
pub type Function =
    unsafe extern "C-unwind" fn(c_uint, usize, *const c_uint, usize, *mut usize, *mut *mut c_void) -> usize;

const REVERSE: c_uint = 0x100;
/// The spare bytes after a filter's input. Some filters read a little past the end, which `malloc` would usually have
/// forgiven.
const SLACK: usize = 64;

/// What becomes of this thread's calls to the shims.
#[derive(Clone, Copy, PartialEq)]
pub enum ShimMode {
    /// The calls reach HDF5.
    Pass,
    /// The calls reach HDF5, and those that a shim could not have served are noted.
    Watch,
    /// The shims answer the calls, which never reach HDF5.
    Serve,
}

/// A filter's first error message, as a C string.
pub type ErrorMessage = [u8; 200];

// None of these has a destructor, so they outlast the thread's other variables, as HDF5's work at exit needs.
thread_local! {
    static MODE: Cell<ShimMode> = const { Cell::new(ShimMode::Pass) };
    static CALLED_HDF5: Cell<bool> = const { Cell::new(false) };
    static MESSAGE: Cell<Option<ErrorMessage>> = const { Cell::new(None) };
}

pub fn mode() -> ShimMode {
    MODE.get()
}

/// Notes that the running filter has made a call that only HDF5 can answer.
pub fn note_hdf5_call() {
    CALLED_HDF5.set(true);
}

/// Keeps the running filter's error message, unless it has given one already.
pub fn note_error_message(message: ErrorMessage) {
    MESSAGE.set(MESSAGE.get().or(Some(message)));
}

/// A filter's function with one dataset's parameters. The function must stay loaded, accept these parameters on several
/// threads at once, and reach HDF5 only through the shims.
#[derive(Debug)]
pub(crate) struct FilterRunner {
    pub function: Function,
    pub spec: FilterSpec,
    /// Whether the function has been found to need HDF5's own thread.
    pub calls_hdf5: &'static AtomicBool,
}

/// Memory from `malloc`, which a filter may free and replace.
struct Allocation {
    start: *mut c_void,
    len: usize,
}

impl Allocation {
    fn bytes(&self) -> &[u8] {
        // SAFETY: we or the filter filled that much.
        unsafe { std::slice::from_raw_parts(self.start.cast(), self.len) }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: HDF5 frees whatever a filter leaves in the same way, even after a failure.
        unsafe { libc::free(self.start) };
    }
}

impl FilterRunner {
    /// Encodes and decodes a chunk of zeros, to see whether the filter calls HDF5. Only the thread inside HDF5 may call
    /// this.
    pub fn trial_run(&self, chunk_bytes: usize) {
        if let Ok(raw) = zeros(chunk_bytes)
            && let Ok(stored) = self.run(ShimMode::Watch, 0, &raw, 0)
        {
            let _ = self.run(ShimMode::Watch, REVERSE, stored.bytes(), chunk_bytes);
        }
    }

    /// Runs the filter on a copy of `input`. The filter may read up to `reach` bytes of its buffer, whatever the
    /// input's length. Those past the input are zero, or the process's old data could come back as values.
    fn run(&self, mode: ShimMode, direction: c_uint, input: &[u8], reach: usize) -> Result<Allocation, Error> {
        if input.is_empty() || mode == ShimMode::Serve && self.calls_hdf5.load(Relaxed) {
            return Err(Error::NeedsHdf5);
        }
        let (mut size, room) = (input.len(), input.len().max(reach) + SLACK);
        // SAFETY: no preconditions.
        let mut data = Allocation { start: unsafe { libc::calloc(room, 1) }, len: 0 };
        if data.start.is_null() {
            return Err(OutOfMemory(room).into());
        }
        let (count, values) = (self.spec.parameters.len(), self.spec.parameters.as_ptr());
        let before = MODE.replace(mode);
        // SAFETY: the allocation has room, and whoever made this answers for the function.
        unsafe {
            data.start.copy_from_nonoverlapping(input.as_ptr().cast(), size);

            data.len = (self.function)(self.spec.flags | direction, count, values, size, &mut size, &mut data.start);
        }
        MODE.set(before);
        let message = MESSAGE.take();
        if CALLED_HDF5.take() {
            self.calls_hdf5.store(true, Relaxed);
            return Err(Error::NeedsHdf5);
        }
        if data.len > 0 && !data.start.is_null() {
            return Ok(data);
        }
        let said = message.as_ref().and_then(|message| CStr::from_bytes_until_nul(message).ok());
        let cause = said.map_or("it failed, or declined".into(), |said| said.to_string_lossy().trim().to_string());
        Err(if direction == REVERSE { Error::Decode } else { Error::Encode }(id::name(self.spec.id), cause))
    }
}

impl ForeignFunction for FilterRunner {
    fn encode(&self, input: &[u8], output: &mut Buffer, in_host: bool) -> Result<(), Error> {
        let stored = match self.run(ShimMode::Serve, 0, input, 0) {
            Err(Error::NeedsHdf5) if in_host => self.run(ShimMode::Pass, 0, input, 0),
            served => served,
        }?;
        output.make_room(stored.len)?;
        output.copy_from(stored.bytes());
        Ok(())
    }

    fn decode(&self, input: &[u8], output: &mut [u8]) -> Result<usize, Error> {
        // HDF5's own filters, given a chunk that was cut short, may go on reading for as long as a whole one would be.
        let raw = self.run(ShimMode::Serve, REVERSE, input, output.len())?;
        output.get_mut(..raw.len).ok_or(Error::NeedsHdf5)?.copy_from_slice(raw.bytes());
        Ok(raw.len)
    }
}
