//! Lets one large piece of work share out its parts.

use std::sync::Arc;

use super::task::{Batch, Pass, Post, Work};
use super::{Pool, Task};
use crate::meter::Tracer;

/// The work on one part, which borrows from the whole.
type Part<'a> = Box<dyn FnOnce(Post, Option<Pass>) + Send + 'a>;

/// Whoever can help: idle workers, and a caller that is waiting for this very work.
#[derive(Clone, Copy)]
pub struct Team<'a> {
    pub(super) pool: Option<&'a Arc<Pool>>,
    pub(super) post: Post<'a>,
    pub(super) pass: Option<Pass<'a>>,
}

impl<'a> Team<'a> {
    pub const ALONE: Team<'static> = Team { pool: None, post: &|_| {}, pass: None };

    pub fn tracer(self) -> Tracer {
        self.pool.map_or_else(Tracer::default, |pool| pool.tracer())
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
        let (mut places, work): (Vec<_>, _) = (items.map(|item| (Some(item), None)).collect(), &work);
        let tasks: Vec<_> = (places.iter_mut())
            .map(|(item, result)| {
                let part: Part<'_> = Box::new(move |_, _| *result = item.take().map(work));
                // SAFETY: only a lifetime is erased. The tasks are dropped before anything that they borrow, even in a
                // panic, and dropping one waits for it or destroys its closure.
                Task::new(unsafe { std::mem::transmute::<Part<'_>, Work<()>>(part) }, pool.tracer())
            })
            .collect();
        let batch = Arc::new(Batch::new(tasks.iter().map(Task::job).collect()));
        (1..tasks.len().min(pool.threads())).for_each(|_| pool.push(batch.clone()));
        (self.post)(batch.clone());
        while batch.run_next(None) {}
        if let Err(panic) = tasks.into_iter().try_for_each(Task::join) {
            std::panic::resume_unwind(Box::new(panic.0));
        }
        places.into_iter().filter_map(|(_, result)| result).collect()
    }
}
