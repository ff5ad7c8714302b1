//! Lets one large piece of work share out its parts.

use std::sync::Arc;

use super::task::{Batch, Post, Work};
use super::{Pool, Task};

/// Whoever can help: idle workers, and a caller that is waiting for this very work.
#[derive(Clone, Copy)]
pub struct Team<'a> {
    pub(super) pool: Option<&'a Arc<Pool>>,
    pub(super) post: Post<'a>,
}

impl Team<'_> {
    pub const ALONE: Team<'static> = Team { pool: None, post: &|_| {} };

    /// Does `work` on each item, and returns the results in order. This thread takes part, so it never waits for help.
    #[allow(unsafe_code)]
    pub fn map<I: Send, T: Send>(self, items: impl Iterator<Item = I>, work: impl Fn(I) -> T + Sync) -> Vec<T> {
        let Some(pool) = self.pool.filter(|pool| pool.threads() > 1 && items.size_hint().1 != Some(1)) else {
            return items.map(work).collect();
        };
        let (mut places, work): (Vec<_>, _) = (items.map(|item| (Some(item), None)).collect(), &work);
        let tasks: Vec<_> = (places.iter_mut())
            .map(|(item, result)| {
                let part: Box<dyn FnOnce(Post) + Send + '_> = Box::new(move |_| *result = item.take().map(work));
                // SAFETY: only a lifetime is erased. The tasks are dropped before anything that they borrow, even in a
                // panic, and dropping one waits for it or destroys its closure.
                Task::new(unsafe { std::mem::transmute::<Box<dyn FnOnce(Post) + Send + '_>, Work<()>>(part) })
            })
            .collect();
        let batch = Arc::new(Batch::new(tasks.iter().map(Task::job).collect()));
        (1..tasks.len().min(pool.threads())).for_each(|_| pool.push(batch.clone()));
        (self.post)(batch.clone());
        while batch.run_next() {}
        if let Err(panic) = tasks.into_iter().try_for_each(Task::join) {
            std::panic::resume_unwind(Box::new(panic.0));
        }
        places.into_iter().filter_map(|(_, result)| result).collect()
    }
}
