//! Helpers beyond this process's CPU threads, such as a GPU or the other ranks of a node.
//!
//! A task that an offload could help with is offered both to the CPU's pool and to the offload's own, and the first
//! worker to reach the task runs it. An offload's worker does all of the task but the filter, for which it sleeps in
//! [`Offload::run`]. So no CPU worker waits for an offload. If the offload declines or fails, the same thread does the
//! work.

use std::cell::Cell;
use std::sync::Arc;

use crate::Direction;
use crate::codec::{Context, Delegate, Hold, Pipeline, Work};
use crate::meter::Count;
use crate::pool::{Pass, Pool, Team};

/// A helper that can run some filters in place of this process's CPU threads.
pub trait Offload: Sync {
    /// How much the offload can do for chunks with these filters, or none if it cannot help. Asking may open a device.
    fn capacity(&self, pipeline: &Pipeline, direction: Direction) -> Option<Capacity>;
    /// The pool of workers that bring the offload its tasks. The pool must have a gate, since a pass is what marks its
    /// workers.
    fn pool(&self) -> &Arc<Pool>;
    /// Sets a task aside for the offload, whichever thread runs it. The CPU's pool is then not offered the task.
    fn reserve(&self) -> Option<Hold> {
        None
    }
    /// Does `work`, and returns the length of its output, or none to decline. `pass` is given if the thread is one of
    /// the offload's own workers.
    fn run(&self, work: Work, pass: Option<Pass>) -> Option<usize>;
    /// Takes note that this process is encoding on its own CPU, for as long as the result lives.
    fn occupy(&self) -> Option<Hold> {
        None
    }
    /// The count that the offload's chunks are added to.
    fn count(&self) -> Count;
    /// Takes note that this is a forked child, which must leave the parent's device or queue alone.
    fn disown(&self);
}

/// How much work an offload can take.
#[derive(Clone, Copy)]
pub struct Capacity {
    /// How many tasks in flight keep the offload busy.
    pub tasks: usize,
    /// Whether the offload works on many chunks at once, so that the caller should neither group chunks nor filter any
    /// itself.
    pub is_batched: bool,
}

/// A front end's offloads, in order of preference. The default is none.
#[derive(Clone, Copy, Default)]
pub struct Offloads(pub &'static [&'static dyn Offload]);

impl Offloads {
    /// The first offload that can help with these filters.
    pub fn find(self, pipeline: &Pipeline, direction: Direction) -> Option<(&'static dyn Offload, Capacity)> {
        self.0.iter().find_map(|offload| Some((*offload, offload.capacity(pipeline, direction)?)))
    }

    /// The context for work that stays on the CPU.
    pub fn context<'a>(&'a self, team: Team<'a>) -> Context<'a> {
        Context { delegate: if self.0.is_empty() { None } else { Some(self) }, ..Context::new(team) }
    }

    /// Runs a task that was offered to `offload`. Also returns how many stages the offload did.
    pub(crate) fn run_task<T>(
        self,
        offload: &dyn Offload,
        reservation: Option<Hold>,
        team: Team,
        task: impl FnOnce(Context) -> T,
    ) -> (T, usize) {
        if reservation.is_none() && team.pass().is_none() {
            return (task(self.context(team)), 0);
        }
        let assigned = Assigned { all: self, offload, pass: team.pass(), done: Cell::new(0) };
        let result = task(Context { delegate: Some(&assigned), ..Context::new(team) });
        (result, assigned.done.get())
    }
}

impl Delegate for Offloads {
    fn run(&self, _: Work) -> Option<usize> {
        None
    }

    fn occupy(&self) -> Option<Hold> {
        self.0.iter().find_map(|offload| offload.occupy())
    }
}

/// The delegate of a task that has gone to an offload.
struct Assigned<'a> {
    all: Offloads,
    offload: &'a dyn Offload,
    pass: Option<Pass<'a>>,
    done: Cell<usize>,
}

impl Delegate for Assigned<'_> {
    fn run(&self, work: Work) -> Option<usize> {
        let len = self.offload.run(work, self.pass)?;
        self.done.set(self.done.get() + 1);
        Some(len)
    }

    fn occupy(&self) -> Option<Hold> {
        self.all.occupy()
    }
}
