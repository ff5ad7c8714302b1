//! The worker threads: starting, stealing, sleeping and stopping.
//!
//! No wake-up is lost. A caller pushes to the injector, then takes `workers` to wake a sleeper. A worker takes
//! `workers`, looks at the injector once more, and sleeps without letting go of the lock. So either the worker sees the
//! batch, or the caller sees the worker asleep.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_deque::{Injector, Steal, Stealer, Worker};
use parking_lot::{Condvar, Mutex, RwLock};

use super::task::{Batch, Pass};
use crate::meter::Tracer;
use h5jet_guest::{STACK, is_this_thread, without_signals};

/// A worker ends after this long without work. A process whose main thread has left by `pthread_exit` lasts until then.
const IDLE: Duration = Duration::from_secs(1);
/// The address space that a thread takes: its stack, and an arena of glibc's `malloc`.
const FOOTPRINT: u64 = STACK as u64 + (64 << 20);

/// Decides when a pool's workers may begin a task.
pub trait Gate: Send + Sync {
    /// Waits for the gate to open, for a little while at most. Then calls `run` with a pass, if the worker may go on.
    fn admit(&self, run: &mut dyn FnMut(Pass));
}

/// What a pool needs from its front end.
#[derive(Clone, Copy, Default)]
pub struct PoolOptions {
    pub tracer: Tracer,
    /// Gives the bytes of address space that the process may still map, if there is a limit.
    pub free_address_space: Option<fn() -> Option<u64>>,
}

/// Worker threads, and the queues from which they take batches of tasks.
pub struct Pool {
    options: PoolOptions,
    gate: Option<Arc<dyn Gate>>,
    threads: AtomicUsize,
    injector: Injector<Arc<Batch>>,
    /// A stealer for each of `workers`, in the same order.
    stealers: RwLock<Vec<Stealer<Arc<Batch>>>>,
    /// The worker threads. They start one at a time, whenever work arrives and no worker is asleep.
    workers: Mutex<Vec<JoinHandle<()>>>,
    /// Workers that have ended for want of work, and may still be on their way out.
    retired: Mutex<Vec<JoinHandle<()>>>,
    wake: Condvar,
    stopping: AtomicBool,
    /// Whether a thread is between `stop` and `resume`, since two threads may fork at once. The mutex is a bare futex,
    /// safe to release in a child.
    turn: std::sync::Mutex<bool>,
    next_turn: std::sync::Condvar,
}

impl Pool {
    /// A pool in which `threads` work at once, the caller included. No worker starts until there is work.
    pub fn new(threads: usize, options: PoolOptions) -> Arc<Pool> {
        Pool::gated(threads, options, None)
    }

    /// A pool whose workers pass a gate before each task.
    pub fn gated(threads: usize, options: PoolOptions, gate: Option<Arc<dyn Gate>>) -> Arc<Pool> {
        Arc::new(Pool {
            options,
            gate,
            threads: threads.into(),
            injector: Injector::new(),
            stealers: RwLock::default(),
            workers: Mutex::default(),
            retired: Mutex::default(),
            wake: Condvar::new(),
            stopping: AtomicBool::new(false),
            turn: std::sync::Mutex::new(false),
            next_turn: std::sync::Condvar::new(),
        })
    }

    pub fn options(&self) -> PoolOptions {
        self.options
    }

    pub(super) fn tracer(&self) -> Tracer {
        self.options.tracer
    }

    pub fn threads(&self) -> usize {
        self.threads.load(SeqCst)
    }

    /// Raises the thread count to at least `threads`.
    pub fn widen(&self, threads: usize) {
        self.threads.fetch_max(threads, SeqCst);
    }

    pub fn set_threads(self: &Arc<Self>, threads: usize) {
        if threads != self.threads() {
            self.stop();
            self.threads.store(threads, SeqCst);
            self.resume(true);
        }
    }

    pub(super) fn push(self: &Arc<Self>, batch: Arc<Batch>) {
        self.injector.push(batch);
        if !self.wake_or_start_worker() {
            // No thread could be started. The caller will run the tasks itself; do not let them pile up here.
            while !self.injector.steal().is_empty() {}
        }
    }

    /// Ends every worker, after its current task, and starts none until [`Pool::resume`].
    ///
    /// Parking the workers would not do for `fork`: the child would inherit wait queues that point into dead threads'
    /// stacks.
    pub fn stop(&self) {
        if let Ok(mut taken) = self.turn.lock().and_then(|taken| self.next_turn.wait_while(taken, |taken| *taken)) {
            *taken = true;
        }
        let workers = {
            let mut workers = self.workers.lock();
            self.stopping.store(true, SeqCst);
            self.wake.notify_all();
            std::mem::take(&mut *workers)
        };
        for worker in workers {
            let _ = worker.join();
        }
        self.join_retired();
        self.stealers.write().clear();
    }

    /// Allows workers again. With `restart` they take up the queued work at once, and otherwise when more arrives.
    pub fn resume(self: &Arc<Self>, restart: bool) {
        self.stopping.store(false, SeqCst);
        if restart {
            for _ in 0..self.injector.len().min(self.threads()) {
                self.wake_or_start_worker();
            }
        }
        // In a child, a thread that held this lock is gone for good.
        if let Some(mut taken) = if restart { self.turn.lock().ok() } else { self.turn.try_lock().ok() } {
            *taken = false;
            self.next_turn.notify_one();
        }
    }

    /// Joins the retired workers, unless this thread is among them. That can happen because the last thread of a
    /// process runs the exit handlers.
    fn join_retired(&self) {
        let retired = std::mem::take(&mut *self.retired.lock());
        if !retired.iter().any(is_this_thread) {
            for worker in retired {
                let _ = worker.join();
            }
        }
    }

    /// Wakes or starts one worker. Returns false if there is no worker and none can be started.
    fn wake_or_start_worker(self: &Arc<Self>) -> bool {
        let mut workers = self.workers.lock();
        if self.stopping.load(SeqCst) || self.wake.notify_one() || workers.len() + 1 >= self.threads() {
            return true;
        }
        self.retired.lock().retain(|worker| !worker.is_finished());
        // Under `ulimit -v`, the workers take at most an eighth of what the program has left.
        let room = self.options.free_address_space.and_then(|ask| ask());
        if room.is_some_and(|room| room / 8 < FOOTPRINT * (workers.len() as u64 + 1)) {
            return !workers.is_empty();
        }
        let (pool, own) = (self.clone(), Worker::new_fifo());
        let stealer = own.stealer();
        let thread = std::thread::Builder::new().name("h5jet".into()).stack_size(STACK);
        if let Ok(worker) = without_signals(|| thread.spawn(move || pool.work(own))) {
            self.stealers.write().push(stealer);
            workers.push(worker);
        }
        !workers.is_empty()
    }

    fn work(self: Arc<Self>, own: Worker<Arc<Batch>>) {
        h5jet_guest::FloatMode::DEFAULT.set();

        while let Some(batch) = self.next(&own) {
            while self.attempt(&batch) {
                if self.stopping.load(SeqCst) {
                    self.injector.push(batch);
                    break;
                }
            }
        }
        while let Some(batch) = own.pop() {
            self.injector.push(batch);
        }
    }

    /// Runs one of the batch's tasks, if the gate allows. Returns false if none is left.
    fn attempt(&self, batch: &Batch) -> bool {
        let Some(gate) = &self.gate else { return batch.run_next(None) };
        let mut may_have_more = batch.has_pending();
        if may_have_more {
            gate.admit(&mut |pass| may_have_more = batch.run_next(Some(pass)));
        }
        may_have_more
    }

    /// Sleeps until there is a batch, and returns it. Returns none when the worker is to end.
    fn next(self: &Arc<Self>, own: &Worker<Arc<Batch>>) -> Option<Arc<Batch>> {
        while !self.stopping.load(SeqCst) {
            if let Some(batch) = own.pop() {
                return Some(batch);
            }
            // Chunks are stored in order, so a worker takes few batches ahead.
            let stolen = self.injector.steal_batch_with_limit_and_pop(own, 2);
            match stolen.or_else(|| self.stealers.read().iter().map(Stealer::steal).collect()) {
                Steal::Success(batch) => {
                    if !own.is_empty() {
                        // A worker woken for the second batch may have missed it on its way between the queues.
                        self.wake_or_start_worker();
                    }
                    return Some(batch);
                }
                Steal::Retry => {}
                Steal::Empty => {
                    let mut workers = self.workers.lock();
                    let is_idle = || {
                        self.injector.is_empty()
                            && self.stealers.read().iter().all(Stealer::is_empty)
                            && !self.stopping.load(SeqCst)
                    };
                    if is_idle() && self.wake.wait_for(&mut workers, IDLE).timed_out() && is_idle() {
                        let own_id = std::thread::current().id();
                        let position = workers.iter().position(|worker| worker.thread().id() == own_id)?;
                        self.stealers.write().swap_remove(position);
                        self.retired.lock().push(workers.swap_remove(position));
                        return None;
                    }
                }
            }
        }
        None
    }
}
