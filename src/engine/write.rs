//! Writes.
//!
//! A covered chunk is queued at once, still pointing into the program's buffer. Workers take such chunks from the front;
//! before the call returns, the caller copies those that none has reached, from the back. A write too large for the
//! budget is instead stored before it returns, and then nothing is copied twice.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::cache::Progress;
use super::outbox::{Queued, Ticket};
use super::{Bytes, Engine, Error, Id, Key, Plan, Store, tasks};
use crate::codec::Chunk;
use crate::grid::{Piece, Transfer, volume};
use crate::memory::{Buffer, Buffers, OutOfMemory};
use crate::pool::Team;
use crate::report::Direction;

const BRISK: Duration = Duration::from_millis(2);

/// How much of a write may be left unstored when it returns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Holding {
    /// All that the budget has room for.
    All,
    /// Only partial chunks.
    Partial,
    /// Only as many partial chunks as HDF5's own cache would have.
    AsHdf5,
}

/// The input of an encoding task.
enum Source {
    Lent(Arc<Transfer>, Piece),
    Copied(Result<Chunk, Error>),
    Taken,
    /// The task had no memory to copy it into.
    Missed(OutOfMemory),
}

impl Source {
    /// Ends the need for the program's buffer. With `unhurried`, even a slow first filter may read straight from it.
    fn copy(&mut self, team: Team, plan: &Plan, mut into: Buffer, unhurried: bool) {
        let (Source::Lent(transfer, piece), pipeline) = (&*self, &plan.pipeline) else { return };
        *self = Source::Copied(if !transfer.is_verbatim(piece) {
            into.set_len(plan.bytes());
            plan.gather(transfer, piece, &mut into).map(|()| Chunk::raw(into))
        } else if unhurried || pipeline.starts_cheaply() {
            transfer.gather_verbatim(piece, |raw| pipeline.begin(team, raw, into)).map_err(Error::from)
        } else {
            transfer.gather_verbatim(piece, |raw| pipeline.load(team, raw, into)).map_err(Error::from)
        });
    }
}

fn is_lent(source: &Mutex<Source>) -> bool {
    matches!(*source.lock(), Source::Lent(..))
}

/// Buffers are always got before the source is locked, since getting one may wait for other tasks.
fn encode(
    team: Team,
    plan: &Plan,
    buffers: &Arc<Buffers>,
    source: &Mutex<Source>,
    through: bool,
) -> Result<Chunk, Error> {
    let admitted = if is_lent(source) {
        plan.lease(buffers).map(|(lease, [first, spare])| {
            source.lock().copy(team, plan, first, through);
            (lease, spare)
        })
    } else {
        plan.lease(buffers).map(|(lease, [spare])| (lease, spare))
    };
    let mut source = source.lock();
    let mut chunk = match (std::mem::replace(&mut *source, Source::Taken), &admitted) {
        (Source::Copied(copied), _) => copied?,
        (Source::Lent(..), Err(error)) => {
            *source = Source::Missed(error.clone());
            return Err(error.clone().into());
        }
        _ => unreachable!("a task runs once"),
    };
    drop(source);
    // An unfinished chunk is tried again as it is stored, and any error is met there.
    let Ok((_lease, spare)) = admitted else { return Ok(chunk) };
    Ok(if plan.encode(team, &mut chunk, spare, false).is_ok() && !through { chunk.compact() } else { chunk })
}

/// One call.
struct Write<'a> {
    id: Id,
    plan: Arc<Plan>,
    transfer: &'a Arc<Transfer>,
    holding: Holding,
    /// Whether covered chunks are stored before the call returns.
    through: bool,
    /// The queued chunks that may still point into the program's buffer.
    lent: VecDeque<(Ticket, Arc<Mutex<Source>>)>,
}

impl Engine {
    /// After an error, any part of the selection may have been written.
    pub fn write(
        &mut self,
        store: &mut dyn Store,
        id: Id,
        transfer: &Arc<Transfer>,
        extent: &[u64],
        holding: Holding,
    ) -> Result<(), Error> {
        let plan = self.plan(id);
        let chunks = (transfer.elements() / plan.grid.volume()) as usize;
        let fits = chunks.saturating_mul(plan.cost) <= self.budget.queued(self.cache.partial_bytes());
        let through = !(holding == Holding::All && fits);
        let first_ticket = self.outbox.next_ticket();
        let mut call = Write { id, plan, transfer, holding, through, lent: VecDeque::new() };
        let written = self.write_pieces(store, &mut call, extent);
        // Waking a worker costs as much as a small write. If more is about to come, a full batch will do it.
        if self.last_write.replace(Instant::now()).is_none_or(|last| last.elapsed() > BRISK) {
            self.lane.nudge();
        }
        let outcome = written
            .and_then(|()| if through { self.drain_to(store, 0).map_or(Ok(()), Err) } else { Ok(()) })
            .and_then(|()| self.stuck.get(&id).cloned().map_or(Ok(()), Err))
            .and_then(|()| self.end_loan(call));
        self.outbox.conclude(first_ticket, outcome.is_ok());
        outcome
    }

    fn write_pieces(&mut self, store: &mut dyn Store, call: &mut Write, extent: &[u64]) -> Result<(), Error> {
        let (id, plan) = (call.id, call.plan.clone());
        let total = volume(&plan.grid.counts(extent)).unwrap_or(u64::MAX);
        let depth = if call.through { tasks::depth(&self.lane, &plan, Direction::Write) } else { usize::MAX };
        // The stored parts of partly covered chunks are decoded ahead of need.
        let mut ahead = call.transfer.pieces().filter(|piece| !piece.covers).skip(1);
        let mut lead = (self.budget.eighth() / 2 / plan.cost).min(256);
        for piece in call.transfer.pieces() {
            let key = (id, piece.index.clone());
            // How deep the queue is here depends on the thread count. So a chunk in it is stored, and never replaced.
            if call.through
                && let Some(ticket) = self.outbox.ticket(&key)
                && let Some(error) = self.drain_while(store, |engine| engine.outbox.front() <= Some(ticket))
            {
                return Err(error);
            }
            if let Some(error) = self.stuck.get(&id) {
                return Err(error.clone());
            }
            let pending = self.outbox.ticket(&key).is_some() || self.cache.is_partial(&key);
            // What a lossy filter has been given must be read back through it, so it is never kept raw.
            if piece.covers && (call.through || !pending || plan.pipeline.is_lossy()) {
                self.lend(call, key, piece, pending)?;
            } else {
                if !piece.covers && lead > 0 {
                    ahead.by_ref().take(lead).for_each(|piece| self.prefetch(store, &plan, (id, piece.index)));
                    lead = 1;
                }
                self.claim(id, 1, total);
                if let Some(error) =
                    (!self.cache.is_partial(&key)).then(|| self.evict_partial(store, plan.cost)).flatten()
                {
                    return Err(error);
                }
                // A chunk that has just been parked must stay first in line.
                self.stuck.get(&id).cloned().map_or(Ok(()), Err)?;
                self.merge(store, call, key, &piece).map_err(|error| plan.blame(&piece.index, error))?;
            }
            if let Some(error) = self.drain_to(store, depth) {
                return Err(error);
            }
            while call.lent.pop_front_if(|(ticket, _)| self.outbox.get(*ticket).is_none()).is_some() {}
        }
        Ok(())
    }

    /// A chunk that replaces a pending one is `promised`, and so is copied before the other is dropped.
    fn lend(&mut self, call: &mut Write, key: Key, piece: Piece, promised: bool) -> Result<(), Error> {
        let mut source = Source::Lent(call.transfer.clone(), piece);
        // With a split chunk, whichever thread came second would later wait for the copy instead of helping with it.
        if promised || !call.through && call.plan.pipeline.is_split() {
            let buffer = self.buffers.take(call.plan.capacity())?;
            source.copy(self.lane.team(), &call.plan, buffer, !tasks::has_help(&self.lane, &call.plan));
        }
        self.cache.take(&key);
        let source = Arc::new(Mutex::new(source));
        let (plan, buffers, input, through) = (call.plan.clone(), self.buffers.clone(), source.clone(), call.through);
        let task = tasks::submit(&mut self.lane, &call.plan, Direction::Write, move |team| {
            encode(team, &plan, &buffers, &input, through)
        });
        let chunk = Queued { key, bytes: Bytes::Coming(task), cost: call.plan.cost, promised };
        call.lent.push_back((self.outbox.push(chunk), source));
        Ok(())
    }

    fn end_loan(&mut self, call: Write) -> Result<(), Error> {
        if call.lent.is_empty() {
            return Ok(());
        }
        let (depth, has_help) = (self.lane.depth(call.plan.bytes()) as Ticket, tasks::has_help(&self.lane, &call.plan));
        let is_quick = call.plan.pipeline.is_quick() && !call.plan.uses_device(Direction::Write);
        for (ticket, source) in call.lent.into_iter().rev() {
            // While the workers are behind, a copy would only add to the work.
            let behind = |earlier: &mut Queued| matches!(&earlier.bytes, Bytes::Coming(task) if !task.is_done());
            let helps = is_quick && self.outbox.get(ticket.wrapping_sub(depth)).is_some_and(behind);
            let Some(chunk) = self.outbox.get(ticket) else { continue };
            if is_lent(&source) {
                let buffer = has_help.then(|| self.buffers.take(call.plan.capacity()).ok()).flatten();
                // Without a buffer, nobody else would encode it, or there is no room for a copy.
                let copied = buffer.map(|buffer| source.lock().copy(self.lane.team(), &call.plan, buffer, helps));
                if helps || copied.is_none() {
                    let _ = chunk.bytes.wait(&mut self.lane);
                }
            }
            if let Source::Missed(error) = &*source.lock() {
                return Err(error.clone().into());
            }
        }
        Ok(())
    }

    /// Writes a piece into the chunk's cached copy.
    fn merge(&mut self, store: &mut dyn Store, call: &Write, key: Key, piece: &Piece) -> Result<(), Error> {
        let plan = &call.plan;
        let cached = self.cache.take(&key);
        let (rank, progress) = cached.as_ref().map_or((None, None), |entry| (entry.partial_rank(), entry.progress));
        let mut raw = match cached.map(|entry| entry.bytes.finish(&mut self.lane)) {
            Some(Ok(raw)) => raw,
            _ => self.base(store, plan, &key, piece)?,
        };
        let gathered = call.transfer.gather(piece, &mut raw);
        let was_queued = self.outbox.take(&key).is_some();
        let promised = was_queued || progress.is_some();
        let mut progress: Progress = progress.unwrap_or_default();
        progress.written += piece.elements;
        progress.rewritten |= was_queued || piece.covers;
        let is_complete = progress.written >= plan.grid.usable(&piece.index);
        let is_excess = call.holding == Holding::AsHdf5
            && plan
                .native_chunks()
                .checked_sub(1)
                .is_none_or(|last| self.cache.partial_keys(key.0).nth(last).is_some());
        if is_complete && (!progress.rewritten || call.holding != Holding::All) || is_excess {
            self.queue(key, Ok(raw), promised);
        } else {
            self.cache.put_partial(key, Bytes::Here(Ok(raw)), plan.cost, progress, rank);
        }
        Ok(gathered?)
    }

    /// What an uncached chunk holds before `piece` is written.
    fn base(&mut self, store: &mut dyn Store, plan: &Plan, key: &Key, piece: &Piece) -> Result<Buffer, Error> {
        self.trim_clean(plan.cost);
        if !piece.covers
            && let Some(stored) = self.fetch(store, plan, key)?
        {
            return plan.decode(&self.buffers, stored);
        }
        let mut raw = self.buffers.take(plan.capacity())?;
        raw.set_len(plan.bytes());
        plan.blank(&mut raw);
        Ok(raw)
    }
}
