//! The device, as one more worker.
//!
//! A task that it could do is offered both to the CPU's pool and to a pool of *carriers*, and the first to reach it runs
//! it. A carrier does all of the task but the filter, for which it sleeps in the [`BatchQueue`]. So no CPU worker ever waits for
//! the device. If the device declines a chunk, or fails, the same thread does the chunk itself.

mod batch_queue;
mod proof;

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, OnceLock};

pub use h5jet_gpu::{Codec, Job};
use h5jet_gpu::{Device, Error, Flavour, Item};
use parking_lot::RwLock;

use crate::config::{DeviceChoice, Settings};
use crate::pool::Pool;
use batch_queue::BatchQueue;
use h5jet_guest::in_default_mode;
use h5jet_guest::{Panic, without_signals};

/// Chunks that can be on their way through the device at once.
pub const SLOTS: usize = 16;

static OFFLOAD_POOL: LazyLock<Arc<Pool>> = LazyLock::new(|| Pool::new(SLOTS + 1));
static QUEUE: OnceLock<Option<BatchQueue>> = OnceLock::new();
/// The programs that have given their known answers.
static PROVEN: RwLock<Vec<Flavour>> = RwLock::new(Vec::new());
/// The driver has been called, here or before a fork.
static TOUCHED: AtomicBool = AtomicBool::new(false);
static INHERITED: AtomicBool = AtomicBool::new(false);
static GIVEN_UP: AtomicBool = AtomicBool::new(false);
static SLOTS_TAKEN: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// While the running task is to use the device, how many chunks that has done for it.
    static DONE: Cell<Option<usize>> = const { Cell::new(None) };
}

/// None unless the user has asked for a device.
pub fn offload_pool() -> Option<&'static Arc<Pool>> {
    (Settings::get().device != DeviceChoice::Cpu).then(|| &*OFFLOAD_POOL)
}

/// No driver survives a fork, and the child may find any of our locks held.
pub fn note_fork() {
    INHERITED.store(TOUCHED.load(SeqCst), SeqCst);
}

fn give_up(Error(cause): Error) {
    if !GIVEN_UP.swap(true, SeqCst) {
        let notice = format!("H5JET_DEVICE: {cause}. The CPU does the work");
        crate::log::warn(&notice);
        crate::report::notice(&notice);
    }
}

fn usable_queue() -> Option<&'static BatchQueue> {
    (!INHERITED.load(SeqCst) && !GIVEN_UP.load(SeqCst)).then(|| QUEUE.get()?.as_ref()).flatten()
}

/// The driver's threads would inherit this thread's signals and floating-point mode.
fn in_driver<T>(work: impl FnOnce() -> Result<T, Error>) -> Option<T> {
    crate::threads::end_with_the_program();
    let outcome = crate::threads::as_ours(|| Panic::catch(|| without_signals(|| in_default_mode(work))));
    outcome.unwrap_or_else(|panic| Err(Error(panic.to_string()))).map_err(give_up).ok()
}

/// HDF5 stores held chunks at exit, after the driver has taken itself apart. Handlers run latest first, so this one,
/// registered after the driver's, ends our use of it in time.
#[allow(unsafe_code)]
fn stop_before_the_driver() {
    extern "C" fn stop() {
        if !INHERITED.load(SeqCst) {
            GIVEN_UP.store(true, SeqCst);
            let _ = Panic::catch(|| QUEUE.get().and_then(Option::as_ref).map(BatchQueue::close));
        }
    }
    // SAFETY: it does not unwind, and our library is never unloaded.
    unsafe { libc::atexit(stop) };
}

/// Whether the device will take such chunks. The first call opens it, and the first of each kind compiles and tests.
pub fn takes(job: &Job) -> bool {
    let choice = Settings::get().device;
    if choice == DeviceChoice::Cpu || !job.is_possible() || GIVEN_UP.load(SeqCst) {
        return false;
    }
    if INHERITED.load(SeqCst) {
        give_up(Error("this process was forked from one that had used the device".into()));
        return false;
    }
    TOUCHED.store(true, SeqCst);
    let Some(queue) = QUEUE.get_or_init(|| in_driver(|| BatchQueue::new(Device::open(choice.number())?))) else {
        return false;
    };
    let is_proven = PROVEN.read().contains(&job.flavour());
    if !is_proven && in_driver(|| proof::prove(queue.device(), job.flavour())).is_some() {
        PROVEN.write().push(job.flavour());
        stop_before_the_driver();
    }
    !GIVEN_UP.load(SeqCst)
}

/// For `doctor`: opens the device, and has it give every known answer. Returns its name.
pub fn examine(choice: DeviceChoice) -> Result<String, String> {
    let device = Arc::new(Device::open(choice.number()).map_err(|Error(cause)| cause)?);
    let flavours = [None, Some(1), Some(2), Some(3)]
        .map(|zfp_rank| [false, true].map(|is_double| Flavour { is_double, zfp_rank }));
    flavours
        .as_flattened()
        .iter()
        .try_for_each(|flavour| proof::prove(&device, *flavour))
        .map_err(|Error(cause)| cause)?;
    Ok(device.description.name.clone())
}

/// A place that is kept for a task, which then goes to the device whoever runs it. Without these, quick CPU workers could
/// take every task before a carrier woke, and the device would never get going.
pub struct DeviceSlot(());

impl DeviceSlot {
    pub fn take() -> Option<DeviceSlot> {
        SLOTS_TAKEN
            .fetch_update(SeqCst, SeqCst, |taken| (taken < SLOTS).then_some(taken + 1))
            .ok()
            .map(|_| DeviceSlot(()))
    }
}

impl Drop for DeviceSlot {
    fn drop(&mut self) {
        SLOTS_TAKEN.fetch_sub(1, SeqCst);
    }
}

/// Runs a task, and says how many chunks the device did for it.
pub fn carry<T>(slot: Option<DeviceSlot>, work: impl FnOnce() -> T) -> (T, usize) {
    struct Restore(Option<usize>);
    impl Drop for Restore {
        fn drop(&mut self) {
            DONE.set(self.0);
        }
    }
    let _restore = Restore(DONE.replace((slot.is_some() || OFFLOAD_POOL.is_current()).then_some(0)));
    (work(), DONE.get().unwrap_or(0))
}

/// The length of the output; none if this thread is to do the chunk.
pub fn offload(job: impl FnOnce() -> Option<Job>, item: Item) -> Option<usize> {
    let (done, queue, job) = (DONE.get()?, usable_queue()?, job()?);
    // Only the filter that the task was offered for is known to be proven.
    let is_proven = job.is_possible() && PROVEN.read().contains(&job.flavour());
    let len = is_proven.then(|| queue.pass(&job, item))?.map_err(give_up).ok()??;
    DONE.set(Some(done + 1));
    Some(len)
}
