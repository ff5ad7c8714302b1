//! Lets one large piece of work share out its parts.

use std::sync::Arc;

use super::task::{Batch, OfferParts, Pass, TaskFn};
use super::{Pool, Task};
use crate::meter::Tracer;

/// The work on one part, which borrows from the whole.
type PartFn<'a> = Box<dyn FnOnce(OfferParts, Option<Pass>) + Send + 'a>;

/// The threads that can help with a task's parts: idle workers, and a caller that is waiting for this very work.
#[derive(Clone, Copy)]
pub struct Team<'a> {
    pub(super) pool: Option<&'a Arc<Pool>>,
    pub(super) offer_parts: OfferParts<'a>,
    pub(super) pass: Option<Pass<'a>>,
    pub(super) tracer: Tracer,
}

impl<'a> Team<'a> {
    pub const ALONE: Team<'static> = Team::alone(Tracer(None));

    /// One thread with no help.
    pub const fn alone(tracer: Tracer) -> Team<'static> {
        Team { pool: None, offer_parts: &|_| {}, pass: None, tracer }
    }

    /// How many threads there may be to share the work.
    pub fn threads(self) -> usize {
        self.pool.map_or(1, |pool| pool.threads())
    }

    pub fn tracer(self) -> Tracer {
        self.tracer
    }

    /// This thread's pass, if it is a worker of a pool with a gate.
    pub fn pass(self) -> Option<Pass<'a>> {
        self.pass
    }

    /// Does `work` on each item, and returns the results in order. This thread takes part, so it never waits for help.
    #[allow(unsafe_code)]
    pub fn map<I: Send, T: Send>(self, items: impl Iterator<Item = I>, work: impl Fn(I) -> T + Sync) -> Vec<T> {
        let Some(pool) = self.pool.filter(|pool| pool.threads() > 1 && items.size_hint().1 != Some(1)) else {
            return items.map(work).collect();
        };
        let mut places: Vec<_> = items.map(|item| (Some(item), None)).collect();
        let work = &work;
        let tasks: Vec<_> = (places.iter_mut())
            .map(|(item, result)| {
                let part: PartFn<'_> = Box::new(move |_, _| *result = item.take().map(work));
                // SAFETY: only a lifetime is erased. The tasks are dropped before anything that they borrow, even in a
                // panic, and dropping one waits for it or destroys its closure.
                Task::new(unsafe { std::mem::transmute::<PartFn<'_>, TaskFn<()>>(part) }, pool.tracer())
            })
            .collect();
        let batch = Arc::new(Batch::new(tasks.iter().map(Task::job).collect()));
        for _ in 1..tasks.len().min(pool.threads()) {
            pool.push(batch.clone());
        }
        (self.offer_parts)(batch.clone());
        while batch.run_next(None) {}
        for task in tasks {
            if let Err(panic) = task.join() {
                std::panic::resume_unwind(Box::new(panic.0));
            }
        }
        places.into_iter().filter_map(|(_, result)| result).collect()
    }
}
