//! The node's other ranks, as more workers.
//!
//! As with the device, a task is offered both to the CPU's pool and to a pool of *carriers*. A carrier does all of it but
//! the slow filter, which it puts on the node's [`Queue`] and sleeps for. If no helper delivers, it does that too.
//! Carriers are let at new tasks only as fast as helpers take them, so without help they do not crowd the rank's cores.

mod task;

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::{Error, Pipeline, Stage};
use crate::cluster::{MAX_HELPERS, Occupied, Queue};
use crate::config::place::Place;
use crate::config::{self, Ranks, Settings};
use crate::memory::Buffer;
use crate::pool::{Gate, Pool};
use h5jet_guest::{STACK, without_signals};
pub use task::run;

/// Tasks of this process that others can have in hand at once.
const MAX_LENT: usize = 64;
/// A rank that waits in MPI spins, and takes as much of its core as any one helper does.
const HELPERS_PER_CORE: usize = 2;
/// How long a carrier waits at the gate before it looks again.
const PAUSE: Duration = Duration::from_millis(10);

static QUEUE: OnceLock<Option<Queue>> = OnceLock::new();
static FORKED: AtomicBool = AtomicBool::new(false);
static OFFLOAD_POOL: LazyLock<Arc<Pool>> = LazyLock::new(|| Pool::gated(1, Some(Gate { enter, leave })));
/// Carriers with a task that no helper has.
static UNAIDED: (Mutex<usize>, Condvar) = (Mutex::new(0), Condvar::new());

thread_local! {
    /// Whether this carrier is counted in `UNAIDED`.
    static ADMITTED: Cell<bool> = const { Cell::new(false) };
    /// How many chunks helpers have done for the running task.
    static DONE: Cell<usize> = const { Cell::new(0) };
}

/// Joins the node's queue and begins to help, if the user has asked for that.
pub fn start() {
    let settings = Settings::get();
    QUEUE.get_or_init(|| {
        let place = (settings.ranks != Ranks::Off && !settings.disable).then(|| Place::find(settings))?;
        let refused = |cause: &std::io::Error| {
            let notice = format!("H5JET_RANKS: the node's shared memory is not used, as {cause}");
            crate::log::warn(&notice);
            crate::report::notice(&notice);
        };
        open(&place).inspect(|_| crate::threads::end_with_the_program()).inspect_err(refused).ok()
    });
    static HELPING: AtomicBool = AtomicBool::new(false);
    if let Some(queue) = queue().filter(|_| !HELPING.swap(true, SeqCst)) {
        start_helpers(queue, config::threads());
    }
}

/// For a process that does nothing but help on a rank's behalf. Says whether it has begun to.
pub fn help(place: &Place, cores: usize) -> bool {
    open(place).is_ok_and(|queue| start_helpers(Box::leak(Box::new(queue)), cores))
}

fn open(place: &Place) -> std::io::Result<Queue> {
    Queue::open(&place.name, place.ranks.clamp(4, 16) * (16 << 20), place.rank)
}

/// Starts the rank's helpers, unless another process has. They sleep until there is a task, and never end.
fn start_helpers(queue: &'static Queue, cores: usize) -> bool {
    fn spawn(work: impl FnOnce() + Send + 'static) {
        let thread = std::thread::Builder::new().name("h5jet helper".into()).stack_size(STACK);
        let _ = without_signals(|| thread.spawn(work));
    }
    let serve = move |number| {
        h5jet_guest::FloatMode::DEFAULT.set();
        loop {
            queue.help(number, task::run_into);
        }
    };
    let (threads, (begun, has_begun)) = (MAX_HELPERS.min(cores * HELPERS_PER_CORE), std::sync::mpsc::channel());
    spawn(move || {
        let Some(_helping) = queue.start_helpers(threads) else { return };
        (1..threads).for_each(|number| spawn(move || serve(number)));
        let _ = begun.send(());
        serve(0);
    });
    has_begun.recv().is_ok()
}

fn queue() -> Option<&'static Queue> {
    QUEUE.get()?.as_ref().filter(|_| !FORKED.load(SeqCst))
}

/// The same for all the ranks that share a queue, and odd.
pub fn node() -> Option<u64> {
    queue().map(Queue::id)
}

pub fn occupy() -> Option<Occupied> {
    queue().map(Queue::occupy)
}

/// A child is no rank.
pub fn note_fork() {
    FORKED.store(true, SeqCst);
}

pub fn offload_pool() -> &'static Arc<Pool> {
    &OFFLOAD_POOL
}

/// How many chunks with these filters carriers can have at once; zero if no other rank would do them.
pub fn capacity(pipeline: &Pipeline) -> usize {
    let len = pipeline.chunk_bytes();
    let fits = |queue: &&Queue| 2 * pipeline.capacity() < queue.max_task();
    let queue = queue().filter(fits).filter(|_| pipeline.stages().iter().any(|stage| stage.is_portable(len)));
    queue.map(Queue::helpers).filter(|helpers| *helpers > 0).map_or(0, |helpers| helpers.min(MAX_LENT) + lead())
}

/// How many tasks may be on their way to helpers.
fn lead() -> usize {
    config::threads().min(MAX_LENT)
}

fn enter() -> bool {
    if !queue().is_some_and(Queue::has_vacancy) {
        std::thread::sleep(PAUSE);
        return false;
    }
    let (mut unaided, most) = (UNAIDED.0.lock(), lead());
    UNAIDED.1.wait_while_for(&mut unaided, |unaided| *unaided >= most, PAUSE);
    ADMITTED.set(*unaided < most);
    *unaided += usize::from(ADMITTED.get());
    ADMITTED.get()
}

fn leave() {
    if ADMITTED.take() {
        *UNAIDED.0.lock() -= 1;
        UNAIDED.1.notify_one();
    }
}

/// Runs a task, and says how many chunks other ranks did for it.
pub fn carry<T>(work: impl FnOnce() -> T) -> (T, usize) {
    DONE.set(0);
    (work(), DONE.take())
}

/// Has a helper run the stage, if this thread is a carrier and one will. Otherwise runs `here`.
pub(super) fn delegate_or(
    stage: &Stage,
    input: &[u8],
    output: &mut Buffer,
    here: impl FnOnce(&mut Buffer) -> Result<(), Error>,
) -> Result<(), Error> {
    let Some(queue) = queue() else { return here(output) };
    if stage.is_portable(input.len()) && OFFLOAD_POOL.is_current() {
        // Only a helper that has been stopped takes this long, or the slowest levels.
        let patience = Duration::from_secs(2 + (input.len() >> 20) as u64);
        let room = stage.filter.bound(input.len());
        output.make_room(room)?;
        let task = [input, &stage.trailer()];
        if queue.delegate(&task, room, patience, leave, |result| output.copy_from(result)).is_some() {
            DONE.set(DONE.get() + 1);
            return Ok(());
        }
    }
    let _occupied = queue.occupy();
    here(output)
}
