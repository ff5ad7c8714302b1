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
use crate::memory::{Buffer, Buffers};
use crate::pool::Team;
use crate::report::{Count, Direction};

const BRISK: Duration = Duration::from_millis(2);

/// The input of an encoding task.
enum Source {
    Lent(Arc<Transfer>, Piece),
    Copied(Result<Chunk, Error>),
    Taken,
}

impl Source {
    /// Ends the need for the program's buffer. With `unhurried`, even a slow first filter may read straight from it.
    fn copy(&mut self, team: Team, plan: &Plan, mut into: Buffer, unhurried: bool) {
        let (Source::Lent(transfer, piece), pipeline) = (&*self, &plan.pipeline) else { return };
        *self = Source::Copied(if !transfer.is_verbatim(piece) {
            into.set_len(plan.bytes());
            plan.gather(transfer, piece, &mut into).map(|()| Chunk::raw(into))
        } else if unhurried || pipeline.starts_cheaply() {
            let begun = transfer.gather_verbatim(piece, |raw| pipeline.begin(team, raw, into));
            begun.map_err(Error::from).and_then(|begun| Ok(begun?))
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
    let (_lease, spare) = if is_lent(source) {
        let (lease, [first, spare]) = buffers.lease(plan.capacity())?;
        source.lock().copy(team, plan, first, through);
        (lease, spare)
    } else {
        buffers.lease(plan.capacity()).map(|(lease, [spare])| (lease, spare))?
    };
    let Source::Copied(copied) = std::mem::replace(&mut *source.lock(), Source::Taken) else {
        unreachable!("a task runs once")
    };
    let encoded = plan.encode(team, copied?, spare, false)?;
    Ok(if through { encoded } else { encoded.compact() })
}

/// One call.
struct Write<'a> {
    id: Id,
    plan: Arc<Plan>,
    transfer: &'a Arc<Transfer>,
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
    ) -> Result<(), Error> {
        let plan = self.plan(id);
        let chunks = (transfer.elements() / plan.grid.volume()) as usize;
        let fits = chunks.saturating_mul(plan.cost) <= self.budget.queued(self.cache.partial_bytes());
        let through = !(self.write_behind && fits);
        let mut call = Write { id, plan, transfer, through, lent: VecDeque::new() };
        let written = self.write_pieces(store, &mut call, extent);
        // Waking a worker costs as much as a small write. If more is about to come, a full batch will do it.
        if self.last_write.replace(Instant::now()).is_none_or(|last| last.elapsed() > BRISK) {
            self.lane.nudge();
        }
        let stored = if through { self.drain_to(store, 0) } else { None };
        self.end_loan(call);
        written.and(stored.map_or(Ok(()), Err))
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
            let pending = self.outbox.ticket(&key).is_some() || self.cache.is_partial(&key);
            // What a lossy filter has been given must be read back through it, so it is never kept raw.
            let failure = if piece.covers && (call.through || !pending || plan.pipeline.is_lossy()) {
                self.lend(call, key, piece, pending);
                None
            } else {
                if !piece.covers && lead > 0 {
                    ahead.by_ref().take(lead).for_each(|piece| self.prefetch(store, &plan, (id, piece.index)));
                    lead = 1;
                }
                self.claim(id, 1, total);
                self.merge(store, call, key, &piece).map_err(|error| plan.blame(&piece.index, error))?
            };
            if let Some(error) = failure.or(self.drain_to(store, depth)) {
                return Err(error);
            }
            while call.lent.pop_front_if(|(ticket, _)| self.outbox.get(*ticket).is_none()).is_some() {}
        }
        Ok(())
    }

    /// A chunk that replaces a pending one is `promised`: if it fails, an earlier write is lost with it.
    fn lend(&mut self, call: &mut Write, key: Key, piece: Piece, promised: bool) {
        self.cache.take(&key);
        let mut source = Source::Lent(call.transfer.clone(), piece);
        // Later on, whichever thread came second would wait for the copy instead of helping with it.
        if !call.through
            && call.plan.pipeline.is_split()
            && let Ok(buffer) = self.buffers.take(call.plan.capacity())
        {
            source.copy(self.lane.team(), &call.plan, buffer, !tasks::has_help(&self.lane, &call.plan));
        }
        let source = Arc::new(Mutex::new(source));
        let (plan, buffers, input, through) = (call.plan.clone(), self.buffers.clone(), source.clone(), call.through);
        let task = tasks::submit(&mut self.lane, &call.plan, Direction::Write, move |team| {
            encode(team, &plan, &buffers, &input, through)
        });
        let chunk = Queued { key, bytes: Bytes::Coming(task), cost: call.plan.cost, promised };
        call.lent.push_back((self.outbox.push(chunk), source));
    }

    fn end_loan(&mut self, call: Write) {
        if call.lent.is_empty() {
            return;
        }
        let (depth, has_help) = (self.lane.depth(call.plan.bytes()) as Ticket, tasks::has_help(&self.lane, &call.plan));
        let is_quick = call.plan.pipeline.is_quick() && !call.plan.uses_device(Direction::Write);
        for (ticket, source) in call.lent.into_iter().rev() {
            // While the workers are behind, a copy would only add to the work.
            let behind = |earlier: &mut Queued| matches!(&earlier.bytes, Bytes::Coming(task) if !task.is_done());
            let helps = is_quick && self.outbox.get(ticket.wrapping_sub(depth)).is_some_and(behind);
            let Some(chunk) = self.outbox.get(ticket) else { continue };
            chunk.promised = true;
            if is_lent(&source) {
                let buffer = has_help.then(|| self.buffers.take(call.plan.capacity()).ok()).flatten();
                // Without a buffer, nobody else would encode it, or there is no room for a copy.
                let copied = buffer.map(|buffer| source.lock().copy(self.lane.team(), &call.plan, buffer, helps));
                if helps || copied.is_none() {
                    let _ = chunk.bytes.wait(&mut self.lane);
                }
            }
        }
    }

    /// Writes a piece into the chunk's cached copy. Returns a failure to store another chunk of this call.
    fn merge(&mut self, store: &mut dyn Store, call: &Write, key: Key, piece: &Piece) -> Result<Option<Error>, Error> {
        let (plan, mut failure) = (&call.plan, None);
        if !self.cache.is_partial(&key) {
            while let Some((key, entry)) = self.cache.evict_partial(self.budget.partial().saturating_sub(plan.cost)) {
                self.plan(key.0).tally.add(Count::ChunksEvicted, 1);
                let raw = entry.bytes.finish(&mut self.lane);
                self.queue(key, raw);
                failure = failure.or(self.drain(store));
            }
        }
        let cached = self.cache.take(&key);
        let (rank, progress) = cached.as_ref().map_or((None, None), |entry| (entry.partial_rank(), entry.progress));
        let mut raw = match cached.map(|entry| entry.bytes.finish(&mut self.lane)) {
            Some(Ok(raw)) => raw,
            _ => self.base(store, plan, &key, piece)?,
        };
        let gathered = call.transfer.gather(piece, &mut raw);
        let mut progress: Progress = progress.unwrap_or_default();
        progress.written += piece.elements;
        progress.rewritten |= self.outbox.take(&key).is_some() || piece.covers;
        if progress.written >= plan.grid.usable(&piece.index) && (!progress.rewritten || !self.write_behind) {
            self.queue(key, Ok(raw));
        } else {
            self.cache.put_partial(key, Bytes::Here(Ok(raw)), plan.cost, progress, rank);
        }
        Ok(gathered.map(|()| failure)?)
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
