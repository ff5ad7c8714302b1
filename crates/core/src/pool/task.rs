//! One piece of work, and batches of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::meter::{Activity, Tracer};
use h5jet_guest::Panic;

/// How long a running task is awaited before sleeping. Being woken takes about as long.
const SPIN: Duration = Duration::from_micros(30);

/// Offers a running task's parts to whoever waits for it.
pub(super) type Post<'a> = &'a dyn Fn(Arc<Batch>);
/// Shows that a task is being run by a worker that a [gate](super::Gate) has let in. Calling it gives that place up early.
pub type Pass<'a> = &'a dyn Fn();
pub(super) type Work<T> = Box<dyn FnOnce(Post, Option<Pass>) -> T + Send>;

enum State<T> {
    Pending(Work<T>),
    /// With any parts that it has offered.
    Running(Option<Arc<Batch>>),
    Done(Result<T, Panic>),
    /// Collected or cancelled.
    Gone,
}

struct Shared<T> {
    state: Mutex<State<T>>,
    done: Condvar,
    tracer: Tracer,
}

impl<T> Shared<T> {
    fn at_rest(&self) -> MutexGuard<'_, State<T>> {
        let mut state = self.state.lock();
        let mut first_look = None;
        while let State::Running(parts) = &mut *state {
            match parts.take() {
                Some(parts) => MutexGuard::unlocked(&mut state, || while parts.run_next(None) {}),
                None if first_look.get_or_insert_with(Instant::now).elapsed() < SPIN => {
                    MutexGuard::unlocked(&mut state, || (0..32).for_each(|_| std::hint::spin_loop()))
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

pub(super) trait Job: Send + Sync {
    /// Does the work, unless someone else has begun it. Says whether it did.
    fn run(&self, pass: Option<Pass>) -> bool;
    fn is_pending(&self) -> bool;
}

impl<T: Send> Job for Shared<T> {
    fn run(&self, pass: Option<Pass>) -> bool {
        let mut state = self.state.lock();
        match std::mem::replace(&mut *state, State::Running(None)) {
            State::Pending(work) => {
                let post = |parts| {
                    *self.state.lock() = State::Running(Some(parts));
                    self.done.notify_all();
                };
                *state = State::Done(MutexGuard::unlocked(&mut state, || Panic::catch(|| work(&post, pass))));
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
        matches!(*self.state.lock(), State::Pending(_))
    }
}

/// The claim to a result. Dropping it cancels the work, or waits for it if it has begun.
pub struct Task<T>(Arc<Shared<T>>);

impl<T: Send + 'static> Task<T> {
    pub(super) fn new(work: Work<T>, tracer: Tracer) -> Task<T> {
        Task(Arc::new(Shared { state: Mutex::new(State::Pending(work)), done: Condvar::new(), tracer }))
    }

    pub(super) fn job(&self) -> Arc<dyn Job> {
        self.0.clone()
    }

    /// Does the work here and now, unless someone else has begun it. Says whether it did.
    pub fn run(&self) -> bool {
        self.0.run(None)
    }

    /// Says whether nobody had begun the work. If so, nobody will, and the task is only to be dropped.
    pub fn cancel(&self) -> bool {
        let mut state = self.0.state.lock();
        matches!(*state, State::Pending(_)).then(|| *state = State::Gone).is_some()
    }

    pub fn is_done(&self) -> bool {
        matches!(*self.0.state.lock(), State::Done(_))
    }

    pub(super) fn join(self) -> Result<T, Panic> {
        self.run();
        match std::mem::replace(&mut *self.0.at_rest(), State::Gone) {
            State::Done(result) => result,
            _ => unreachable!("only the owner collects a result"),
        }
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        *self.0.at_rest() = State::Gone;
    }
}

/// Tasks that travel through the queues together. Several threads may work through one batch.
pub(super) struct Batch {
    jobs: Vec<Arc<dyn Job>>,
    next: AtomicUsize,
}

impl Batch {
    pub fn new(jobs: Vec<Arc<dyn Job>>) -> Batch {
        Batch { jobs, next: AtomicUsize::new(0) }
    }

    /// Runs one task; false if none is left.
    pub fn run_next(&self, pass: Option<Pass>) -> bool {
        std::iter::from_fn(|| self.jobs.get(self.next.fetch_add(1, Relaxed))).any(|job| job.run(pass))
    }

    pub fn has_pending(&self) -> bool {
        self.jobs.iter().skip(self.next.load(Relaxed)).any(|job| job.is_pending())
    }
}
