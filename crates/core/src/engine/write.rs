//! The engine's write path.
//!
//! A covered chunk is queued at once, still pointing into the program's buffer. Workers take such chunks from the
//! front; before the call returns, the caller copies the chunks that no worker has reached, from the back. A write too
//! large for the budget is instead stored before the call returns, and then nothing is copied twice.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::write_queue::{Queued, Ticket};
use super::{ChunkBytes, DatasetState, Engine, Error, Id, Key, Plan, Store, tasks};
use crate::codec::{Chunk, Context};
use crate::grid::{Piece, Source};
use crate::memory::{Buffer, Buffers, OutOfMemory};

use crate::Direction;

/// Writes that come no further apart than this are a burst, and wake no worker until a batch is full.
const BURST_GAP: Duration = Duration::from_millis(2);
/// The bytes of one deflated dataset that a loop of writes leaves queued. The parts of those chunks keep more threads
/// busy than one caller can feed, and more chunks would only be copied into fresh memory, whose first touch can cost as
/// much as encoding.
const LOOP_BYTES: usize = 8 << 20;

/// How much of a write may be left unstored when it returns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Holding {
    /// All that the budget has room for.
    All,
    /// Partial chunks, and chunks that the program keeps overwriting.
    Unfinished,
    /// Only partial chunks.
    Partial,
    /// Only as many partial chunks as HDF5's own cache would have.
    AsHdf5,
}

impl Holding {
    /// Whether a complete chunk may wait for the program to overwrite it again.
    pub fn absorbs(self) -> bool {
        matches!(self, Holding::All | Holding::Unfinished)
    }
}

/// The input of an encoding task.
enum EncodeInput {
    Lent(Source, Piece),
    Copied(Result<Chunk, Error>),
    Taken,
    /// The task had no memory to copy the piece into.
    Missed(OutOfMemory),
}

impl EncodeInput {
    /// Copies a lent piece, which ends the need for the program's buffer. With `may_be_slow`, even a slow first filter
    /// may read straight from that buffer.
    fn copy(&mut self, context: Context, plan: &Plan, mut into: Buffer, may_be_slow: bool) {
        let EncodeInput::Lent(source, piece) = &*self else { return };
        let pipeline = &plan.pipeline;
        *self = EncodeInput::Copied(if !source.is_verbatim(piece) {
            into.set_len(plan.bytes());
            plan.gather(source, piece, &mut into).map(|()| Chunk::raw(into))
        } else if may_be_slow || pipeline.starts_cheaply() {
            source.gather_verbatim(piece, |raw| pipeline.begin(context, raw, into)).map_err(Error::from)
        } else {
            source.gather_verbatim(piece, |raw| pipeline.load(context.team, raw, into)).map_err(Error::from)
        });
    }
}

fn is_lent(input: &Mutex<EncodeInput>) -> bool {
    matches!(*input.lock(), EncodeInput::Lent(..))
}

/// Copies a chunk if it is still lent, and encodes it. Buffers are always taken before the source is locked, since
/// taking one may wait for other tasks.
fn encode(
    context: Context,
    plan: &Plan,
    buffers: &Arc<Buffers>,
    input: &Mutex<EncodeInput>,
    through: bool,
) -> Result<Chunk, Error> {
    let admitted = if is_lent(input) {
        match plan.lease(buffers) {
            Ok((lease, [first, spare])) => {
                input.lock().copy(context, plan, first, through);
                Ok((lease, spare))
            }
            Err(error) => Err(error),
        }
    } else {
        plan.lease(buffers).map(|(lease, [spare])| (lease, spare))
    };
    let mut input = input.lock();
    let mut chunk = match (std::mem::replace(&mut *input, EncodeInput::Taken), &admitted) {
        (EncodeInput::Copied(copied), _) => copied?,
        (EncodeInput::Lent(..), Err(error)) => {
            *input = EncodeInput::Missed(error.clone());
            return Err(error.clone().into());
        }
        _ => unreachable!("a task runs once"),
    };
    drop(input);
    // An unfinished chunk is tried again as it is stored, and any error is met there.
    let Ok((_lease, spare)) = admitted else { return Ok(chunk) };
    Ok(if plan.encode(context, &mut chunk, spare).is_ok() && !through { chunk.compact() } else { chunk })
}

/// The state of one write call.
struct Write<'a> {
    id: Id,
    plan: Arc<Plan>,
    source: &'a Source,
    holding: Holding,
    /// Whether covered chunks are stored before the call returns.
    through: bool,
    /// The queued chunks that may still point into the program's buffer.
    lent: VecDeque<(Ticket, Arc<Mutex<EncodeInput>>)>,
    /// Covered chunks that wait to be gathered [together](crate::grid::Transfer::tile_width).
    narrow: Vec<Piece>,
}

impl Engine {
    /// Writes the selection from the program's buffer. After an error, any part of the selection may have been written.
    pub fn write(&mut self, store: &mut dyn Store, id: Id, source: &Source, holding: Holding) -> Result<(), Error> {
        let plan = self.plan(id);
        let chunks = (source.elements() / plan.grid.volume()) as usize;
        let fits = chunks.saturating_mul(plan.cost) <= self.budget.queued(self.partials.bytes());
        let through = !(holding == Holding::All && fits);
        let first_ticket = self.write_queue.next_ticket();
        let mut call = Write { id, plan, source, holding, through, lent: VecDeque::new(), narrow: Vec::new() };
        let written = self.write_pieces(store, &mut call);
        // Waking a worker costs as much as a small write. If more is about to come, a full batch will do it.
        if self.last_write.replace(Instant::now()).is_none_or(|last| last.elapsed() > BURST_GAP) {
            self.lane.send_if_worthwhile();
        }
        let outcome = self.finish_write(store, call, written);
        self.write_queue.end_write(first_ticket, outcome.is_ok());
        outcome
    }

    /// Stores what the call may not leave queued and ends its loan, if its pieces were `written`.
    fn finish_write(&mut self, store: &mut dyn Store, call: Write, written: Result<(), Error>) -> Result<(), Error> {
        written?;
        if call.through
            && let Some(error) = self.drain_to(store, 0)
        {
            return Err(error);
        }
        if let Some(error) = self.stuck.get(&call.id) {
            return Err(error.clone());
        }
        self.end_loan(call)
    }

    /// Whether a piece's chunk is held raw, and will still be once the piece is written.
    #[inline]
    pub fn stays_held(&self, id: Id, piece: &Piece, plan: &Plan, absorbs: bool) -> bool {
        let Some(chunk) = self.partials.get(id, &piece.index) else { return false };
        let is_absorbed = absorbs && chunk.rewritten && !(piece.covers && plan.pipeline.is_lossy());
        is_absorbed || chunk.written + piece.elements < plan.grid.usable(&piece.index)
    }

    /// Returns a chunk that [stays held](Engine::stays_held), for the caller to write the piece into.
    #[inline]
    pub fn write_held(&mut self, id: Id, piece: &Piece) -> Option<&mut Buffer> {
        let chunk = self.partials.touch(id, &piece.index)?;
        chunk.written += piece.elements;
        Some(&mut chunk.raw)
    }

    fn write_pieces(&mut self, store: &mut dyn Store, call: &mut Write) -> Result<(), Error> {
        let (id, plan) = (call.id, call.plan.clone());
        let width = call.source.tile_width(Direction::Write).min(self.tile_room(&plan));
        let depth = if call.through { tasks::depth(&self.lane, &plan, Direction::Write) } else { usize::MAX };
        // The stored parts of partly covered chunks are decoded ahead of need.
        let mut ahead = call.source.pieces().filter(|piece| !piece.covers);
        let mut lead = tasks::depth(&self.lane, &plan, Direction::Read).min(self.budget.eighth() / 2 / plan.cost);
        for piece in call.source.pieces() {
            let key = (id, piece.index.clone());
            // How deep the queue is here depends on the thread count. So a chunk in it is stored, and never replaced.
            if call.through
                && let Some(ticket) = self.write_queue.ticket(&key)
                && let Some(error) = self.drain_while(store, |engine| engine.write_queue.front() <= Some(ticket))
            {
                return Err(error);
            }
            if let Some(error) = self.stuck.get(&id) {
                return Err(error.clone());
            }
            let is_queued = self.write_queue.ticket(&key).is_some();
            let held = self.partials.get(id, &key.1);
            let is_held = held.is_some();
            let is_rewritten = held.is_some_and(|chunk| chunk.rewritten);
            let is_rewritten = is_rewritten || !is_held && self.was_just_finished(&key);
            let stays = call.holding.absorbs() && (is_rewritten || !call.through && (is_queued || is_held));
            // Even a chunk that is covered may get values that the program has read from it.
            let is_second_pass =
                plan.pipeline.is_checked() && !is_held && (is_queued || store.size(id, &key.1)?.is_some());
            if is_second_pass {
                self.dataset(id).reopened.insert(key.1.clone());
            }
            let must_skip = plan.pipeline.is_checked() && self.dataset(id).reopened.contains(&key.1);
            // What a lossy filter has been given must be read back through it, so it is never kept raw.
            if piece.covers && !must_skip && (!stays || plan.pipeline.is_lossy()) {
                self.note_finished(&key);
                if width == 1 || is_queued || is_held {
                    self.lend(call, key, piece, is_queued || is_held)?;
                } else {
                    call.narrow.push(piece);
                    if call.narrow.len() == width {
                        self.queue_narrow(call)?;
                    }
                }
            } else {
                if !is_held {
                    if !piece.covers && lead > 0 {
                        for later in ahead.by_ref().skip_while(|later| later.index <= piece.index).take(lead) {
                            self.prefetch(store, &plan, (id, later.index));
                        }
                        lead = 1;
                    }
                    self.claim(id, self.partials.count(id) + 1);
                    if let Some(error) = self.evict_partial(store, plan.cost) {
                        return Err(error);
                    }
                    // A chunk that has just been parked must stay the first to be stored.
                    if let Some(error) = self.stuck.get(&id) {
                        return Err(error.clone());
                    }
                }
                self.merge(store, call, key, &piece, is_rewritten)
                    .map_err(|error| plan.locate_error(&piece.index, error))?;
            }
            if let Some(error) = self.drain_to(store, depth) {
                return Err(error);
            }
            while let Some((ticket, _)) = call.lent.front()
                && self.write_queue.get(*ticket).is_none()
            {
                call.lent.pop_front();
            }
        }
        self.queue_narrow(call)?;
        if let Some(error) = self.drain_to(store, depth) {
            return Err(error);
        }
        if let Some(error) = self.drain_earlier_writes(store, call) {
            return Err(error);
        }
        Ok(())
    }

    /// Leaves [`LOOP_BYTES`] of the dataset queued, or two calls like this one if that is more, so that a program which
    /// computes between its writes waits for nothing. Small chunks would take too long to count.
    fn drain_earlier_writes(&mut self, store: &mut dyn Store, call: &Write) -> Option<Error> {
        if call.lent.is_empty() || call.plan.bytes() < 64 << 10 || !call.plan.pipeline.deflates() {
            return None;
        }
        let kept = (LOOP_BYTES / call.plan.bytes()).max(2 * call.source.chunk_count() as usize);
        let mut tickets: Vec<Ticket> = self.write_queue.tickets(call.id).collect();
        let excess = tickets.len().checked_sub(kept + 1)?;
        let last = *tickets.select_nth_unstable(excess).1;
        self.drain_while(store, |engine| engine.write_queue.front() <= Some(last))
    }

    fn note_finished(&mut self, key: &Key) {
        let dataset = self.dataset(key.0);
        dataset.finished += 1;
        let count = dataset.finished;
        self.finished.note(key, count);
    }

    /// Whether the program has finished this chunk so lately that HDF5's cache would still be holding it, unstored.
    fn was_just_finished(&mut self, key: &Key) -> bool {
        let DatasetState { plan, finished, .. } = &self.datasets[&key.0];
        let since = self.finished.take(key).and_then(|then| finished.checked_sub(then));
        since.is_some_and(|since| since < plan.native_chunks() as u64)
    }

    fn queue_narrow(&mut self, call: &mut Write) -> Result<(), Error> {
        let pieces = std::mem::take(&mut call.narrow);
        let plan = &call.plan;
        let mut chunks = Vec::new();
        for piece in &pieces {
            self.cache.take(&(call.id, piece.index.clone()));
            let mut raw = self.buffers.take(plan.capacity())?;
            raw.set_len(plan.bytes());
            if piece.elements < plan.grid.volume() {
                plan.blank(&mut raw);
            }
            chunks.push(raw);
        }
        if !pieces.is_empty() {
            call.source
                .gather_tiled(&mut pieces.iter().zip(chunks.iter_mut().map(|raw| &mut raw[..])).collect::<Vec<_>>())?;
        }
        for (piece, raw) in pieces.into_iter().zip(chunks) {
            self.queue((call.id, piece.index), raw, false);
        }
        Ok(())
    }

    /// Queues a covered chunk that may still point into the program's buffer. A chunk that replaces a dirty one is
    /// `acknowledged`, and so is copied before the old chunk is dropped.
    fn lend(&mut self, call: &mut Write, key: Key, piece: Piece, acknowledged: bool) -> Result<(), Error> {
        let mut input = EncodeInput::Lent(call.source.clone(), piece);
        // With a split chunk, whichever thread came second would later wait for the copy instead of helping with it.
        // With more such chunks than threads, each thread has one of its own.
        let is_shared = call.plan.pipeline.is_split() && call.source.chunk_count() <= self.lane.threads() as u64;
        if acknowledged || !call.through && is_shared {
            let buffer = self.buffers.take(call.plan.capacity())?;
            input.copy(
                call.plan.context(self.lane.team()),
                &call.plan,
                buffer,
                !tasks::has_help(&self.lane, &call.plan, Direction::Write),
            );
        }
        self.cache.take(&key);
        self.partials.take(&key);
        let input = Arc::new(Mutex::new(input));
        let (plan, buffers, shared) = (call.plan.clone(), self.buffers.clone(), input.clone());
        let through = call.through;
        let task = tasks::submit(&mut self.lane, &call.plan, Direction::Write, move |context| {
            encode(context, &plan, &buffers, &shared, through)
        });
        let chunk = Queued { key, bytes: ChunkBytes::Coming(task), cost: call.plan.cost, acknowledged };
        call.lent.push_back((self.write_queue.push(chunk), input));
        Ok(())
    }

    fn end_loan(&mut self, call: Write) -> Result<(), Error> {
        if call.lent.is_empty() {
            return Ok(());
        }
        let depth = self.lane.depth(call.plan.bytes()) as Ticket;
        let has_help = tasks::has_help(&self.lane, &call.plan, Direction::Write);
        let is_quick = call.plan.pipeline.is_quick() && !tasks::is_batched(&call.plan, Direction::Write);
        for (ticket, input) in call.lent.into_iter().rev() {
            // While the workers are behind, a copy would only add to the work.
            let behind = |earlier: &mut Queued| matches!(&earlier.bytes, ChunkBytes::Coming(task) if !task.is_done());
            let helps = is_quick && self.write_queue.get(ticket.wrapping_sub(depth)).is_some_and(behind);
            let Some(chunk) = self.write_queue.get(ticket) else { continue };
            if is_lent(&input) {
                let buffer = if has_help { self.buffers.take(call.plan.capacity()).ok() } else { None };
                // Without a buffer, nobody else would encode it, or there is no room for a copy.
                let must_wait = helps || buffer.is_none();
                if let Some(buffer) = buffer {
                    input.lock().copy(call.plan.context(self.lane.team()), &call.plan, buffer, helps);
                }
                if must_wait {
                    let _ = chunk.bytes.wait(&mut self.lane);
                }
            }
            if let EncodeInput::Missed(error) = &*input.lock() {
                return Err(error.clone().into());
            }
        }
        Ok(())
    }

    /// Writes a piece into the chunk's raw copy.
    fn merge(
        &mut self,
        store: &mut dyn Store,
        call: &Write,
        key: Key,
        piece: &Piece,
        is_rewritten: bool,
    ) -> Result<(), Error> {
        let (id, plan) = (key.0, &call.plan);
        let mut acknowledged = self.partials.get(id, &key.1).is_some();
        if !acknowledged {
            let is_hole = self.cache.is_hole(id, &key.1);
            let raw = match self.cache.take(&key).map(|bytes| bytes.finish(&mut self.lane)) {
                Some(Ok(raw)) => raw,
                _ => self.base(store, plan, &key, is_hole || piece.covers)?,
            };
            acknowledged = self.write_queue.take(&key).is_some();
            self.partials.put(key.clone(), raw, plan.cost, acknowledged || is_rewritten);
            self.cache.limit_own(id, self.own_room(id));
        }
        let is_excess = call.holding == Holding::AsHdf5 && self.partials.count(id) > plan.native_chunks();
        let chunk = self.partials.touch(id, &key.1).expect("the chunk is held");
        let gathered = call.source.gather(piece, &mut chunk.raw);
        chunk.written += piece.elements;
        chunk.rewritten |= piece.covers;
        let is_complete = chunk.written >= plan.grid.usable(&piece.index);
        if (is_complete && !(chunk.rewritten && call.holding.absorbs()) || is_excess)
            && let Some(chunk) = self.partials.take(&key)
        {
            self.note_finished(&key);
            self.queue(key, chunk.raw, acknowledged);
        }
        Ok(gathered?)
    }

    /// What an uncached chunk holds before a write.
    fn base(&mut self, store: &mut dyn Store, plan: &Plan, key: &Key, is_blank: bool) -> Result<Buffer, Error> {
        self.trim_clean(plan.cost);
        if !is_blank && let Some(stored) = self.fetch(store, plan, key)? {
            return plan.decode(plan.context(self.lane.team()), &self.buffers, stored);
        }
        let mut raw = self.buffers.take(plan.capacity())?;
        raw.set_len(plan.bytes());
        plan.blank(&mut raw);
        Ok(raw)
    }
}
