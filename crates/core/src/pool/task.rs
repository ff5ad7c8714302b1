//! Tasks, and batches of tasks.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::meter::{Activity, Tracer};
use h5jet_guest::Panic;

/// How long a running task is awaited before sleeping. Being woken takes about as long.
const SPIN: Duration = Duration::from_micros(30);

/// Offers a running task's parts to whoever waits for the task.
pub(super) type OfferParts<'a> = &'a dyn Fn(Arc<Batch>);
/// Shows that a task is being run by a worker that a [gate](super::Gate) has let in. Calling the pass gives that place
/// up early.
pub type Pass<'a> = &'a dyn Fn();
pub(super) type TaskFn<T> = Box<dyn FnOnce(OfferParts, Option<Pass>) -> T + Send>;

enum TaskState<T> {
    Pending(TaskFn<T>),
    /// The task is running, and may have offered a batch of its parts.
    Running(Option<Arc<Batch>>),
    Done(Result<T, Panic>),
    /// The result has been collected, or the task cancelled.
    Gone,
}

struct Shared<T> {
    state: Mutex<TaskState<T>>,
    done: Condvar,
    tracer: Tracer,
}

impl<T> Shared<T> {
    fn lock_when_not_running(&self) -> MutexGuard<'_, TaskState<T>> {
        let mut state = self.state.lock();
        let mut first_look = None;
        while let TaskState::Running(parts) = &mut *state {
            match parts.take() {
                Some(parts) => MutexGuard::unlocked(&mut state, || while parts.run_next(None) {}),
                None if first_look.get_or_insert_with(Instant::now).elapsed() < SPIN => {
                    MutexGuard::unlocked(&mut state, || {
                        for _ in 0..32 {
                            std::hint::spin_loop();
                        }
                    })
                }
                None => {
                    let _span = self.tracer.span(Activity::Wait);
                    self.done.wait(&mut state);
                }
            }
        }
        state
    }
}

pub(super) trait Runnable: Send + Sync {
    /// Does the work, unless another thread has begun it. Returns whether this call did the work.
    fn run(&self, pass: Option<Pass>) -> bool;
    fn is_pending(&self) -> bool;
}

impl<T: Send> Runnable for Shared<T> {
    fn run(&self, pass: Option<Pass>) -> bool {
        let mut state = self.state.lock();
        match std::mem::replace(&mut *state, TaskState::Running(None)) {
            TaskState::Pending(work) => {
                let offer_parts = |parts| {
                    *self.state.lock() = TaskState::Running(Some(parts));
                    self.done.notify_all();
                };
                *state =
                    TaskState::Done(MutexGuard::unlocked(&mut state, || Panic::catch(|| work(&offer_parts, pass))));
                self.done.notify_all();
                true
            }
            other => {
                *state = other;
                false
            }
        }
    }

    fn is_pending(&self) -> bool {
        matches!(*self.state.lock(), TaskState::Pending(_))
    }
}

/// The claim to a result. Dropping a task cancels its work, or waits for work that has begun.
pub struct Task<T>(Arc<Shared<T>>);

impl<T: Send + 'static> Task<T> {
    pub(super) fn new(work: TaskFn<T>, tracer: Tracer) -> Task<T> {
        Task(Arc::new(Shared { state: Mutex::new(TaskState::Pending(work)), done: Condvar::new(), tracer }))
    }

    pub(super) fn job(&self) -> Arc<dyn Runnable> {
        self.0.clone()
    }

    /// Does the work here and now, unless another thread has begun it. Returns whether this call did the work.
    pub fn run(&self) -> bool {
        self.0.run(None)
    }

    /// Cancels the work if no thread has begun it, and returns whether it did. A cancelled task is only to be dropped.
    pub fn cancel(&self) -> bool {
        let mut state = self.0.state.lock();
        let is_pending = matches!(*state, TaskState::Pending(_));
        if is_pending {
            *state = TaskState::Gone;
        }
        is_pending
    }

    pub fn is_done(&self) -> bool {
        matches!(*self.0.state.lock(), TaskState::Done(_))
    }

    pub(super) fn join(self) -> Result<T, Panic> {
        self.run();
        match std::mem::replace(&mut *self.0.lock_when_not_running(), TaskState::Gone) {
            TaskState::Done(result) => result,
            _ => unreachable!("only the owner collects a result"),
        }
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        *self.0.lock_when_not_running() = TaskState::Gone;
    }
}

/// Tasks that go through the queues together. Several threads may work through one batch.
pub(super) struct Batch {
    jobs: Vec<Arc<dyn Runnable>>,
    next: AtomicUsize,
}

impl Batch {
    pub fn new(jobs: Vec<Arc<dyn Runnable>>) -> Batch {
        Batch { jobs, next: AtomicUsize::new(0) }
    }

    /// Runs one task. Returns false if no task is left.
    pub fn run_next(&self, pass: Option<Pass>) -> bool {
        while let Some(job) = self.jobs.get(self.next.fetch_add(1, Relaxed)) {
            if job.run(pass) {
                return true;
            }
        }
        false
    }

    pub fn has_pending(&self) -> bool {
        self.jobs.iter().skip(self.next.load(Relaxed)).any(|job| job.is_pending())
    }
}
