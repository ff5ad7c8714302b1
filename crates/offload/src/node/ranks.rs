//! The node's other ranks, as an offload.
//!
//! One of the offload's workers puts the slow filter of its task on the node's [`Queue`], and sleeps until a *helper*,
//! a thread of another rank, has run it. If no helper delivers, the worker runs the filter. Workers are given new tasks
//! only as fast as helpers take them, so without help they do not crowd the rank's cores.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use h5jet_core::Direction;
use h5jet_core::codec::{Data, Hold, Pipeline, Work};
use h5jet_core::meter::Count;
use h5jet_core::offload::{Capacity, Offload};
use h5jet_core::pool::{Gate, Pass, Pool};
use h5jet_guest::{FloatMode, STACK, without_signals};
use parking_lot::{Condvar, Mutex};

use super::queue::{MAX_HELPERS, Queue};
use crate::services::{Place, Services};
use crate::task;

/// The most tasks of this process that other ranks can have in hand at once.
const MAX_LENT: usize = 64;
/// The helpers for each core. A rank that waits in MPI spins, and takes as much of its core as any one helper does.
const HELPERS_PER_CORE: usize = 2;
/// How long a worker waits at the gate before it looks again.
const PAUSE: Duration = Duration::from_millis(10);

pub struct NodeRanks {
    membership: Arc<Membership>,
    pool: Arc<Pool>,
}

/// This process's part in the node's queue.
struct Membership {
    services: Services,
    /// The node's queue. The cell is unset until the process has tried to join, and then holds none if that failed.
    queue: OnceLock<Option<&'static Queue>>,
    is_forked: AtomicBool,
    /// How many workers have a task that no helper has taken.
    unaided: Mutex<usize>,
    fewer_unaided: Condvar,
}

impl NodeRanks {
    /// Makes the offload, which does nothing until it has [joined](NodeRanks::join).
    pub fn new(services: Services) -> NodeRanks {
        let options = services.pool.options();
        let membership = Arc::new(Membership {
            services,
            queue: OnceLock::new(),
            is_forked: AtomicBool::new(false),
            unaided: Mutex::new(0),
            fewer_unaided: Condvar::new(),
        });
        NodeRanks { pool: Pool::gated(1, options, Some(membership.clone())), membership }
    }

    /// Joins the node's queue and begins to help the other ranks. Only the first call does anything.
    pub fn join(&self, place: impl FnOnce() -> Place) {
        let Membership { services, queue, .. } = &*self.membership;
        queue.get_or_init(|| match open(&place()) {
            Ok(queue) => {
                (services.expect_endless_threads)();
                start_helpers(queue, services.pool.threads());
                Some(queue)
            }
            Err(cause) => {
                (services.warn)(&format!("H5JET_RANKS: the node's shared memory is not used, as {cause}"));
                None
            }
        });
    }

    /// An odd number that is the same for all the ranks that share the queue; none if this process is not on a queue.
    pub fn node(&self) -> Option<u64> {
        self.membership.queue().map(Queue::id)
    }
}

impl Offload for NodeRanks {
    fn capacity(&self, pipeline: &Pipeline, direction: Direction) -> Option<Capacity> {
        let queue = self.membership.queue()?;
        if direction != Direction::Write {
            return None;
        }
        let is_portable = pipeline.stages().iter().any(|stage| stage.is_portable(pipeline.chunk_bytes()));
        if !is_portable || 2 * pipeline.capacity() >= queue.max_task() {
            return None;
        }
        let helpers @ 1.. = queue.helpers() else { return None };
        let workers = helpers.min(MAX_LENT) + self.membership.most_unaided();
        self.pool.widen(workers + 1);
        Some(Capacity { tasks: 4 * workers, is_batched: false })
    }

    fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    fn run(&self, Work { stage, direction, data }: Work, pass: Option<Pass>) -> Option<usize> {
        let Data::Chunk { input, output } = data else { return None };
        if direction != Direction::Write || !stage.is_portable(input.len()) {
            return None;
        }
        // Only a helper that has been stopped takes this long, or the slowest levels.
        let patience = Duration::from_secs(2 + (input.len() >> 20) as u64);
        let task = [input, &task::trailer(stage)];
        let room = stage.filter.bound(input.len());
        self.membership.queue()?.delegate(&task, room, patience, pass?, |result| {
            output[..result.len()].copy_from_slice(result);
            result.len()
        })
    }

    fn occupy(&self) -> Option<Hold> {
        Some(Box::new(self.membership.queue()?.occupy()))
    }

    fn count(&self) -> Count {
        Count::ChunksByOtherRanks
    }

    fn disown(&self) {
        self.membership.is_forked.store(true, SeqCst);
    }
}

impl Membership {
    fn queue(&self) -> Option<&'static Queue> {
        let queue = (*self.queue.get()?)?;
        if self.is_forked.load(SeqCst) { None } else { Some(queue) }
    }

    /// How many tasks may be on their way to helpers.
    fn most_unaided(&self) -> usize {
        self.services.pool.threads().min(MAX_LENT)
    }
}

impl Gate for Membership {
    fn admit(&self, run: &mut dyn FnMut(Pass)) {
        if !self.queue().is_some_and(Queue::has_vacancy) {
            return std::thread::sleep(PAUSE);
        }
        let mut unaided = self.unaided.lock();
        let most = self.most_unaided();
        self.fewer_unaided.wait_while_for(&mut unaided, |unaided| *unaided >= most, PAUSE);
        if *unaided >= most {
            return;
        }
        *unaided += 1;
        drop(unaided);
        let is_counted = Cell::new(true);
        let leave = || {
            if is_counted.take() {
                *self.unaided.lock() -= 1;
                self.fewer_unaided.notify_one();
            }
        };
        run(&leave);
        leave();
    }
}

/// Makes this process help on a rank's behalf, and do nothing else. Returns whether the process has begun to help.
pub fn help(place: &Place, cores: usize) -> bool {
    let Ok(queue) = open(place) else { return false };
    start_helpers(queue, cores)
}

/// Opens the node's queue, which is never closed, since helpers never end.
fn open(place: &Place) -> std::io::Result<&'static Queue> {
    let queue = Queue::open(&place.name, place.ranks.clamp(4, 16) * (16 << 20), place.rank)?;
    Ok(Box::leak(Box::new(queue)))
}

/// Starts the rank's helpers, unless another process has. The helpers sleep until there is a task, and never end.
/// Returns whether they were started.
fn start_helpers(queue: &'static Queue, cores: usize) -> bool {
    fn spawn(work: impl FnOnce() + Send + 'static) {
        let thread = std::thread::Builder::new().name("h5jet helper".into()).stack_size(STACK);
        let _ = without_signals(|| thread.spawn(work));
    }
    let serve = move |number| {
        FloatMode::DEFAULT.set();
        loop {
            queue.help(number, task::run_into);
        }
    };
    let threads = MAX_HELPERS.min(cores * HELPERS_PER_CORE);
    let (begun, has_begun) = std::sync::mpsc::channel();
    spawn(move || {
        let Some(_helping) = queue.start_helpers(threads) else { return };
        for number in 1..threads {
            spawn(move || serve(number));
        }
        let _ = begun.send(());
        serve(0);
    });
    has_begun.recv().is_ok()
}
