//! The chunks that HDF5 is expected to filter for one forwarded call.
//!
//! A write is expected to encode the chunks that it covers. The front end finds the stored chunks that will be decoded.
//! Enough guesses are begun to keep every thread busy, and then one more for each chunk that HDF5 brings.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::dataset::Entry;
use super::guesses::{Guess, GuessState, Outputs, Recipe, Ticket, run_stage};
use super::hooks::{HookState, Hooks, Registration};
use crate::Direction;
use crate::codec::{Context, Delegate, Hold, Stage};
use crate::engine::{Plan, tasks};
use crate::grid::{Dims, Piece, Source};
use crate::memory::{Buffer, Buffers};
use crate::meter::Count;
use crate::pool::Team;

/// One dataset's part in a call.
pub struct DatasetCall {
    pub dataset: Arc<Registration>,
    /// The program's buffer, if the call is a write and we can tell what it puts in the chunks.
    pub source: Option<Source>,
}

/// Fills a buffer of a stored chunk's length with its bytes, on any thread, and returns whether it could.
pub type ReadStored = Box<dyn FnOnce(&mut [u8]) -> bool + Send>;

/// A chunk in a file, which HDF5 is about to decode.
pub struct StoredChunk {
    pub dataset: Arc<Registration>,
    pub mask: u32,
    pub len: usize,
    pub read: ReadStored,
}

pub struct Forecast {
    pub(super) hooks: &'static Hooks,
    pub(super) parts: SmallVec<[DatasetCall; 1]>,
    /// Whether chunks that were not guessed get their cheapest encoding, as they will be written again.
    pub(super) stores_uncompressed: bool,
    /// Whether every chunk that HDF5 filters in this call is sure to be of its one dataset. Only then may FZ go by that
    /// dataset's marks.
    pub(super) is_exclusive: bool,
    /// The covered chunks that have no guess yet, each with the number of its part.
    later: VecDeque<(usize, Piece)>,
    /// The guesses that this call has made, oldest first. Some may be gone.
    own: VecDeque<Ticket>,
    /// The newest guess that has been hit.
    last_hit: Ticket,
    /// How many more guesses are to be begun now, for encoding and for decoding. Each is none until its first guess.
    encodes_due: Option<usize>,
    decodes_due: Option<usize>,
    /// A hold that keeps this rank's helpers off its core while the rank has guesses to make.
    occupied: Option<Hold>,
}

/// Gathers a covered chunk, and runs the stages that come before the costly ones.
fn gather(plan: &Plan, source: &Source, piece: &Piece, buffers: &Arc<Buffers>) -> Option<Buffer> {
    let run = |position, input: &[u8]| {
        run_stage(Context::new(Team::ALONE), (plan, position), Direction::Write, input, buffers)
    };
    let mut leading = 0..plan.pipeline.costly().start;
    let first = if source.is_verbatim(piece) && leading.next().is_some() {
        source.gather_verbatim(piece, |raw| run(0, raw)).ok()??
    } else {
        let mut raw = buffers.take(plan.capacity()).ok()?;
        raw.set_len(plan.bytes());
        plan.gather(source, piece, &mut raw).ok()?;
        raw
    };
    leading.try_fold(first, |bytes, position| run(position, &bytes))
}

/// Reads a stored chunk, and undoes the stages that come after the costly ones.
fn fetch(plan: &Plan, (mask, len): (u32, usize), read: ReadStored, buffers: &Arc<Buffers>) -> Option<Buffer> {
    let mut stored = buffers.take(plan.capacity().max(len)).ok()?;
    stored.set_len(len);
    if !read(&mut stored) {
        return None;
    }
    let trailing = (plan.pipeline.costly().end..plan.pipeline.stages().len()).rev();
    trailing.filter(|position| mask >> position & 1 == 0).try_fold(stored, |bytes, position| {
        run_stage(Context::new(Team::ALONE), (plan, position), Direction::Read, &bytes, buffers)
    })
}

impl Forecast {
    /// Makes a forecast that has no guesses yet, and costs next to nothing until it has.
    #[inline]
    pub fn new(hooks: &'static Hooks, parts: SmallVec<[DatasetCall; 1]>) -> Forecast {
        Forecast {
            hooks,
            parts,
            stores_uncompressed: false,
            is_exclusive: false,
            later: VecDeque::new(),
            own: VecDeque::new(),
            last_hit: 0,
            encodes_due: None,
            decodes_due: None,
            occupied: None,
        }
    }

    pub fn parts(&self) -> &[DatasetCall] {
        &self.parts
    }

    pub fn is_for(&self, hooks: &Hooks) -> bool {
        std::ptr::eq(self.hooks, hooks)
    }

    /// Answers for another dataset in this call: a source of a virtual one.
    pub fn include(&mut self, dataset: Arc<Registration>) {
        self.parts.push(DatasetCall { dataset, source: None });
    }

    /// Begins to encode the chunks that a write covers. `is_exclusive` is whether the call has one dataset, and HDF5
    /// will run none of the program's code in it.
    pub fn begin_write(&mut self, is_exclusive: bool) {
        self.is_exclusive = is_exclusive;
        let Some(mut state) = self.hooks.lock() else { return };
        let mut depth = 0;
        for (number, DatasetCall { dataset, source }) in self.parts.iter().enumerate() {
            let (plan, entry) = (&dataset.plan, &dataset.entry);
            let can_guess = !plan.pipeline.costly().is_empty()
                && !plan.pipeline.is_checked()
                && (is_exclusive || !plan.pipeline.has_fz());
            let Some(source) = source.as_ref().filter(|_| can_guess) else { continue };
            for piece in source.pieces() {
                if state.guesses.has_written(entry.id) && state.guesses.remove_chunk(entry.id, &piece.index) {
                    entry.is_rewritten.store(true, Relaxed);
                }
                if piece.covers {
                    self.later.push_back((number, piece));
                }
            }
            // HDF5 filters a lone chunk at once if its cache is too small, and leaves a rewritten one in its cache.
            let is_useful = match plan.native_chunks() as u64 {
                0 => source.chunk_count() > 1,
                cached => source.chunk_count() > cached || !entry.is_rewritten.load(Relaxed),
            };
            if is_useful && tasks::has_help(&state.lane, plan, Direction::Write) {
                depth = depth.max(tasks::depth(&state.lane, plan, Direction::Write));
            }
        }
        if let Some((first, _)) = self.later.front() {
            self.occupied = self.parts[*first].dataset.plan.offloads.occupy();
        }
        self.encodes_due = (depth > 0).then_some(depth);
        self.begin_due(&mut state);
    }

    /// Whether there is room to guess every covered chunk at once.
    pub fn fits(&self) -> bool {
        self.hooks.lock().is_some_and(|state| self.room(&state) >= self.later.len())
    }

    fn room(&self, state: &HookState) -> usize {
        self.parts.iter().map(|part| state.guesses.room_for(&part.dataset.plan, state.room)).min().unwrap_or(0)
    }

    /// Has the chunks that this call does not cover stored in their cheapest encoding. The forecast must
    /// [fit](Forecast::fits), since a covered chunk is known only by its guess.
    pub fn store_uncompressed(&mut self) {
        (self.stores_uncompressed, self.encodes_due) = (true, Some(self.later.len()));
        if let Some(mut state) = self.hooks.lock() {
            self.begin_due(&mut state);
        }
    }

    pub fn stores_uncompressed(&self) -> bool {
        self.stores_uncompressed
    }

    /// The number of the part, and the index, of each covered chunk that may have been stored uncompressed.
    pub fn missed(&self) -> Vec<(usize, Dims)> {
        let mut missed: Vec<_> = self.later.iter().map(|(part, piece)| (*part, piece.index.clone())).collect();
        let Some(mut state) = self.hooks.lock() else { return missed };
        for ticket in &self.own {
            if let Some(Guess { entry, index: Some(index), was_hit: false, .. }) = state.guesses.get(*ticket)
                && let Some(part) = self.parts.iter().position(|part| Arc::ptr_eq(&part.dataset.entry, entry))
            {
                missed.push((part, index.clone()));
            }
        }
        missed
    }

    /// Makes room for a guess, if need be by dropping guesses that HDF5 has passed over.
    fn make_room(&mut self, state: &mut HookState, plan: &Plan) -> bool {
        while state.guesses.room_for(plan, state.room) == 0 {
            let is_passed = |ticket: &mut Ticket| *ticket <= self.last_hit && !self.stores_uncompressed;
            let Some(passed) = self.own.pop_front_if(is_passed) else { return false };
            state.guesses.remove(passed);
        }
        true
    }

    fn guess_of(&self, state: &HookState, (part, piece): (usize, Piece)) -> Guess {
        let DatasetCall { dataset, source } = &self.parts[part];
        let (plan, source, buffers) = (dataset.plan.clone(), source.clone(), state.buffers.clone());
        let index = Some(piece.index.clone());
        let recipe: Recipe = Box::new(move || gather(&plan, &source?, &piece, &buffers));
        Guess::new(dataset.entry.clone(), Direction::Write, index, recipe)
    }

    fn begin_due(&mut self, state: &mut HookState) {
        while let Some(due @ 1..) = self.encodes_due
            && let Some(plan) = self.later.front().map(|(part, _)| self.parts[*part].dataset.plan.clone())
            && self.make_room(state, &plan)
            && let Some(next) = self.later.pop_front()
        {
            let guess = self.guess_of(state, next).submitted(&mut state.lane, &state.buffers);
            self.own.push_back(state.guesses.add(guess));
            self.encodes_due = Some(due - 1);
        }
        if self.later.is_empty() {
            self.occupied = None;
        }
        state.lane.send_if_worthwhile();
    }

    /// Takes note that HDF5 has brought a chunk to the first of its costly stages, and of the guess that it `hit`.
    pub(super) fn advance(&mut self, state: &mut HookState, direction: Direction, hit: Option<Ticket>) {
        self.last_hit = self.last_hit.max(hit.unwrap_or(0));
        match (direction, &mut self.encodes_due, &mut self.decodes_due) {
            (Direction::Write, Some(due), _) | (Direction::Read, _, Some(due)) => *due += 1,
            // With nobody to guess it, this was most likely the next chunk.
            (Direction::Write, None, _) if hit.is_none() => drop(self.later.pop_front()),
            _ => {}
        }
        while !self.stores_uncompressed && self.own.pop_front_if(|own| state.guesses.get(*own).is_none()).is_some() {}
        self.begin_due(state);
    }

    /// Whether anyone but the caller would decode chunks like those of `plan`.
    pub fn has_help(&self, plan: &Plan) -> bool {
        self.hooks.lock().is_some_and(|state| tasks::has_help(&state.lane, plan, Direction::Read))
    }

    /// Whether dropping the forecast has guesses to drop, or buffers to free.
    #[inline]
    pub fn has_guesses(&self) -> bool {
        !self.own.is_empty() || self.encodes_due.or(self.decodes_due).is_some()
    }

    /// Whether it is time to [expect](Forecast::expect) another stored chunk like those of `plan`. The call's first
    /// `reach` is the most that are expected at once.
    pub fn wants_stored(&mut self, plan: &Plan, reach: usize) -> bool {
        let Some(mut state) = self.hooks.lock() else { return false };
        let depth = || tasks::depth(&state.lane, plan, Direction::Read).min(reach);
        let is_wanted = *self.decodes_due.get_or_insert_with(depth) > 0 && self.make_room(&mut state, plan);
        if !is_wanted {
            state.lane.send_if_worthwhile();
        }
        is_wanted
    }

    /// Begins to decode a stored chunk.
    pub fn expect(&mut self, StoredChunk { dataset, mask, len, read }: StoredChunk) {
        let plan = dataset.plan.clone();
        if !dataset.can_guess(mask, len) {
            return;
        }
        let Some(mut state) = self.hooks.lock() else { return };
        let state = &mut *state;
        let buffers = state.buffers.clone();
        let recipe: Recipe = Box::new(move || fetch(&plan, (mask, len), read, &buffers));
        let guess = Guess::new(dataset.entry.clone(), Direction::Read, None, recipe);
        self.own.push_back(state.guesses.add(guess.submitted(&mut state.lane, &state.buffers)));
        self.decodes_due = self.decodes_due.map(|due| due.saturating_sub(1));
    }

    /// Concludes a write that HDF5 has done. The guesses for chunks that its cache may still hold are kept, with their
    /// own copies of the program's data.
    pub fn outlive_write(&mut self) {
        let may_outlive = |entry: &Entry| !entry.is_rewritten.load(Relaxed) && !entry.dataset.plan.pipeline.has_fz();
        if self.encodes_due.is_none() || self.stores_uncompressed {
            return;
        }
        let Some(mut state) = self.hooks.lock() else { return };
        let cached =
            |part: &DatasetCall| part.dataset.plan.native_chunks() * usize::from(may_outlive(&part.dataset.entry));
        let total = self.parts.iter().map(cached).fold(0, usize::saturating_add);
        self.later.drain(..self.later.len().saturating_sub(total));
        self.encodes_due = Some(self.later.len());
        self.begin_due(&mut state);
        for part in &self.parts {
            state.guesses.keep_newest(part.dataset.entry.id, cached(part));
        }
        // The workers gather from the front.
        for ticket in std::mem::take(&mut self.own).into_iter().rev() {
            if !state.guesses.get(ticket).is_some_and(|guess| guess.index.is_some() && guess.input().is_some()) {
                state.guesses.remove(ticket);
            }
        }
    }
}

/// The methods by which other nodes take guesses. HDF5 works from the front, and guesses are lent from the back. A lent
/// chunk whose result has not come when HDF5 brings it is encoded here after all.
impl Forecast {
    fn is_portable(plan: &Plan) -> bool {
        plan.pipeline.compressor().is_some_and(|position| plan.pipeline.stages()[position].is_portable(plan.bytes()))
    }

    /// How many of this call's chunks another node could encode.
    pub fn portable_count(&self) -> u64 {
        let portable = self.parts.iter().filter(|part| Forecast::is_portable(&part.dataset.plan));
        let pieces = portable.flat_map(|part| &part.source).flat_map(|source| source.pieces());
        pieces.filter(|piece| piece.covers).count() as u64
    }

    /// Gives up a chunk that nobody has begun. `pack` makes a message of the chunk's stage and that stage's input,
    /// which is returned with a ticket.
    pub fn lend(&mut self, pack: impl FnOnce(&Stage, &[u8]) -> Option<Vec<u8>>) -> Option<(u64, Vec<u8>)> {
        let mut state = self.hooks.lock()?;
        let room = self.room(&state);
        let ticket = if room > 0 && !self.later.is_empty() {
            // A result is kept until HDF5 comes to its chunk, so a chunk that is too far ahead would use the room up.
            let reach = self.later.len().min(room);
            let is_portable = |(part, _): &(usize, Piece)| Forecast::is_portable(&self.parts[*part].dataset.plan);
            let chunk = self.later.remove(self.later.range(..reach).rposition(is_portable)?)?;
            let guess = self.guess_of(&state, chunk);
            let ticket = state.guesses.add(guess);
            self.own.push_back(ticket);
            ticket
        } else {
            let is_unbegun = |guess: &mut Guess| {
                let is_portable = guess.index.is_some() && Forecast::is_portable(&guess.entry.dataset.plan);
                is_portable && matches!(&guess.state, GuessState::Coming(task) if task.cancel())
            };
            *self.own.iter().rfind(|ticket| state.guesses.get(**ticket).is_some_and(is_unbegun))?
        };
        let guess = state.guesses.get(ticket)?;
        guess.state = GuessState::Ready(Outputs::new());
        Some((ticket, pack(guess.first_stage().1, guess.input()?)?))
    }

    /// Takes the result of a chunk that was lent.
    pub fn redeem(&mut self, ticket: u64, result: &[u8]) {
        let Some(mut state) = self.hooks.lock() else { return };
        if let Ok(mut output) = state.buffers.take(result.len())
            && let Some(guess) = state.guesses.get(ticket).filter(|guess| !guess.was_hit)
        {
            output.copy_from(result);
            guess.state = GuessState::Ready([output].into());
            for count in [Count::ChunksByOtherRanks, Count::ChunksByOtherNodes] {
                guess.entry.dataset.plan.tally.add(count, 1);
            }
        }
    }
}

impl Drop for Forecast {
    #[inline]
    fn drop(&mut self) {
        if self.has_guesses()
            && let Some(mut state) = self.hooks.lock()
        {
            // Newest first, or the workers would begin each next guess while we waited for the one before.
            for ticket in self.own.drain(..).rev() {
                state.guesses.remove(ticket);
            }
            state.rest();
        }
    }
}
