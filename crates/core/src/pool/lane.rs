//! A caller's way into the pool.

use std::collections::VecDeque;
use std::sync::Arc;

use super::task::{Batch, Runnable};
use super::{Pool, Task, Team};
use h5jet_guest::Panic;

/// Bytes of work that justify a trip through the queues.
const BATCH: usize = 128 << 10;
/// Bytes of work that justify waking a worker when no more is coming soon.
const WORTH_WAKING: usize = 16 << 10;
/// What a task costs however small it is, as bytes of work.
const OVERHEAD: usize = 1 << 10;

/// Batches one caller's tasks. A waiting caller runs only its own lane's tasks, so no host waits on another's work.
pub struct Lane {
    pool: Arc<Pool>,
    open: Vec<Arc<dyn Runnable>>,
    open_bytes: usize,
    /// Batches in the pool that may still have tasks to run, oldest first.
    sent: VecDeque<Arc<Batch>>,
    prune_at: usize,
    /// The bytes of work in a batch. Tests lower this, so that small tasks go to the pool one by one, as large tasks
    /// do.
    pub batch: usize,
}

impl Lane {
    pub fn new(pool: Arc<Pool>) -> Lane {
        Lane { pool, open: Vec::new(), open_bytes: 0, sent: VecDeque::new(), prune_at: 0, batch: BATCH }
    }

    pub fn threads(&self) -> usize {
        self.pool.threads()
    }

    pub fn has_workers(&self) -> bool {
        self.pool.threads() > 1
    }

    /// The team for work that the caller does itself.
    pub fn team(&self) -> Team<'_> {
        Team { pool: Some(&self.pool), offer_parts: &|_| {}, pass: None, tracer: self.pool.tracer() }
    }

    /// How many tasks of `bytes` each keep every thread busy.
    pub fn depth(&self, bytes: usize) -> usize {
        (3 * self.pool.threads() - 2) * self.batch.div_ceil(bytes + OVERHEAD)
    }

    /// Schedules `work`, which processes about `bytes`.
    pub fn submit<T: Send + 'static>(
        &mut self,
        bytes: usize,
        work: impl FnOnce(Team) -> T + Send + 'static,
    ) -> Task<T> {
        let task = self.task(work);
        if self.has_workers() {
            self.offer(bytes, &task);
        }
        task
    }

    /// Schedules `work` on the `other` pool and, if `bytes` is given, on this lane's pool too. The first thread to
    /// reach the task runs it.
    pub fn submit_to<T: Send + 'static>(
        &mut self,
        other: &Arc<Pool>,
        bytes: Option<usize>,
        work: impl FnOnce(Team) -> T + Send + 'static,
    ) -> Task<T> {
        let task = self.task(work);
        other.push(Arc::new(Batch::new(vec![task.job()])));
        if let Some(bytes) = bytes {
            self.offer(bytes, &task);
        }
        task
    }

    fn task<T: Send + 'static>(&self, work: impl FnOnce(Team) -> T + Send + 'static) -> Task<T> {
        let pool = self.pool.clone();
        Task::new(
            Box::new(move |offer_parts, pass| {
                work(Team { pool: Some(&pool), offer_parts, pass, tracer: pool.tracer() })
            }),
            self.pool.tracer(),
        )
    }

    fn offer<T: Send + 'static>(&mut self, bytes: usize, task: &Task<T>) {
        self.open.push(task.job());
        self.open_bytes += bytes + OVERHEAD;
        if self.open_bytes >= self.batch {
            self.send();
        }
    }

    /// Sends the unfinished batch to the pool, if its work is worth waking a worker.
    pub fn send_if_worthwhile(&mut self) {
        if self.open_bytes >= WORTH_WAKING {
            self.send();
        }
    }

    /// Waits for `task`, and runs this lane's other tasks meanwhile.
    pub fn finish<T: Send + 'static>(&mut self, task: Task<T>) -> Result<T, Panic> {
        self.send_if_worthwhile();
        task.run();
        while !task.is_done() {
            let Some(batch) = self.sent.front() else { break };
            if !batch.run_next(None) {
                self.sent.pop_front();
            }
        }
        task.join()
    }

    fn send(&mut self) {
        if self.sent.len() >= self.prune_at {
            self.sent.retain(|batch| batch.has_pending());
            self.prune_at = 2 * self.sent.len() + 16;
        }
        let batch = Arc::new(Batch::new(std::mem::take(&mut self.open)));
        self.open_bytes = 0;
        self.sent.push_back(batch.clone());
        if self.has_workers() {
            self.pool.push(batch);
        }
    }
}
