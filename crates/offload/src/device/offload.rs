//! The device, as an offload. The offload's workers sleep in the [`BatchQueue`].

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use h5jet_core::Direction;
use h5jet_core::codec::{Data, Filter, Hold, Pipeline, Work, fz};
use h5jet_core::meter::Count;
use h5jet_core::offload::{Capacity, Offload};
use h5jet_core::pool::{Gate, Pass, Pool};
use h5jet_gpu::{Device, DeviceJob, Error, Flavour, Item};
use h5jet_guest::{Panic, in_default_mode, without_signals};
use parking_lot::RwLock;

use super::batch_queue::{BatchQueue, Usage};
use super::{job, proof};
use crate::services::Services;

/// How many chunks can be on their way through the device at once.
const SLOTS: usize = 16;

/// The offload that is stopped at exit. An exit handler has no argument to find it by.
static AT_EXIT: OnceLock<&'static DeviceOffload> = OnceLock::new();

pub struct DeviceOffload {
    services: Services,
    /// The device's place in the list of all, or none for the first GPU.
    number: Option<usize>,
    pool: Arc<Pool>,
    /// The batch queue. The cell is unset until the first use, and then holds none if the device could not be opened.
    queue: OnceLock<Option<BatchQueue>>,
    /// The programs that have given their known answers.
    proven: RwLock<Vec<Flavour>>,
    /// Whether the driver has been called, here or before a fork.
    has_called_driver: AtomicBool,
    /// Whether the driver was called before a fork. No driver survives a fork, and the child may find any of our locks
    /// held.
    is_inherited: AtomicBool,
    is_given_up: AtomicBool,
    slots_taken: Arc<AtomicUsize>,
}

/// A slot that is reserved for a task, which then goes to the device whichever thread runs it. Without slots, quick CPU
/// workers could take every task before any of the offload's workers woke, and the device would never get going.
struct DeviceSlot(Arc<AtomicUsize>);

impl Drop for DeviceSlot {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

/// A gate that lets every worker in: the number of workers is the limit.
struct OpenGate;

impl Gate for OpenGate {
    fn admit(&self, run: &mut dyn FnMut(Pass)) {
        run(&|| {});
    }
}

impl DeviceOffload {
    /// Makes the process's one device offload. The driver is not called until a filter could use the device.
    pub fn new(services: Services, number: Option<usize>) -> &'static DeviceOffload {
        AT_EXIT.get_or_init(|| {
            Box::leak(Box::new(DeviceOffload {
                pool: Pool::gated(SLOTS + 1, services.pool.options(), Some(Arc::new(OpenGate))),
                services,
                number,
                queue: OnceLock::new(),
                proven: RwLock::default(),
                has_called_driver: AtomicBool::new(false),
                is_inherited: AtomicBool::new(false),
                is_given_up: AtomicBool::new(false),
                slots_taken: Arc::default(),
            }))
        })
    }

    /// Returns what the device has done for this process, or none if this process has not opened it.
    pub fn usage(&self) -> Option<Usage> {
        self.own_queue()?.usage()
    }

    fn own_queue(&self) -> Option<&BatchQueue> {
        if self.is_inherited.load(SeqCst) { None } else { self.queue.get()?.as_ref() }
    }

    fn give_up(&self, Error(cause): Error) {
        if !self.is_given_up.swap(true, SeqCst) {
            (self.services.warn)(&format!("H5JET_DEVICE: {cause}. The CPU does the work"));
        }
    }

    /// Runs `work`, which calls the driver, and gives the device up if that fails. The driver's threads inherit this
    /// thread's signal mask, floating-point mode and name, and the name is how our threads are told from the program's.
    fn in_driver<T>(&self, work: impl FnOnce() -> Result<T, Error>) -> Option<T> {
        (self.services.expect_endless_threads)();
        let name = rustix::thread::name();
        let _ = rustix::thread::set_name(c"h5jet device");
        let outcome = Panic::catch(|| without_signals(|| in_default_mode(work)));
        if let Ok(name) = name {
            let _ = rustix::thread::set_name(&name);
        }
        match outcome.unwrap_or_else(|panic| Err(Error(panic.to_string()))) {
            Ok(value) => Some(value),
            Err(error) => {
                self.give_up(error);
                None
            }
        }
    }

    /// Whether the device will take this job's chunks. The first call opens the device, and the first call for each
    /// flavour compiles and tests its program.
    fn takes(&self, job: &DeviceJob) -> bool {
        if self.is_given_up.load(SeqCst) {
            return false;
        }
        if self.is_inherited.load(SeqCst) {
            self.give_up(Error("this process was forked from one that had used the device".into()));
            return false;
        }
        self.has_called_driver.store(true, SeqCst);
        let open = || self.in_driver(|| BatchQueue::new(Device::open(self.number)?));
        let Some(queue) = self.queue.get_or_init(open) else { return false };
        let is_proven = self.proven.read().contains(&job.flavour());
        if !is_proven && self.in_driver(|| proof::prove(queue.device(), job.flavour())).is_some() {
            self.proven.write().push(job.flavour());
            stop_before_the_driver();
        }
        !self.is_given_up.load(SeqCst)
    }
}

impl Offload for DeviceOffload {
    fn capacity(&self, pipeline: &Pipeline, direction: Direction) -> Option<Capacity> {
        let job = job::of_filter(&pipeline.stages()[0].filter, direction == Direction::Write)?;
        self.takes(&job).then_some(Capacity { tasks: 2 * SLOTS, is_batched: true })
    }

    fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    fn reserve(&self) -> Option<Hold> {
        self.slots_taken.fetch_update(SeqCst, SeqCst, |taken| (taken < SLOTS).then_some(taken + 1)).ok()?;
        Some(Box::new(DeviceSlot(self.slots_taken.clone())))
    }

    fn run(&self, Work { stage, direction, data }: Work, _: Option<Pass>) -> Option<usize> {
        let encodes = direction == Direction::Write;
        let item = match (data, &stage.filter) {
            (Data::FzBody(fz::Body { input, output, axes, exact }), _) => Item { input, output, axes, exact },
            (Data::Chunk { input, output }, Filter::Zfp(zfp)) => {
                let output = if encodes { output } else { output.get_mut(..zfp.raw_bytes())? };
                Item { input, output, axes: 0, exact: &[] }
            }
            (Data::Chunk { .. }, _) => return None,
        };
        let queue = self.own_queue()?;
        let job = job::of_filter(&stage.filter, encodes)?;
        // Only the filter that the task was offered for is known to be proven.
        if self.is_given_up.load(SeqCst) || !self.proven.read().contains(&job.flavour()) {
            return None;
        }
        match queue.submit(&job, item) {
            Ok(len) => len,
            Err(error) => {
                self.give_up(error);
                None
            }
        }
    }

    fn count(&self) -> Count {
        Count::ChunksOnDevice
    }

    fn disown(&self) {
        self.is_inherited.store(self.has_called_driver.load(SeqCst), SeqCst);
    }
}

/// Registers an exit handler that ends our use of the device. HDF5 stores held chunks at exit, after the driver has
/// shut down. Handlers run latest first, so this handler, registered after the driver's, runs in time.
#[allow(unsafe_code)]
fn stop_before_the_driver() {
    extern "C" fn stop() {
        if let Some(offload) = AT_EXIT.get()
            && let Some(queue) = offload.own_queue()
        {
            offload.is_given_up.store(true, SeqCst);
            queue.close();
        }
    }
    // SAFETY: the handler only waits on a lock, which does not unwind, and our library is never unloaded.
    unsafe { libc::atexit(stop) };
}
