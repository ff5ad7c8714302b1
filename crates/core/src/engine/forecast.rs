//! Encodes, ahead of need, the chunks that HDF5 is expected to filter in a collective write.
//!
//! HDF5 is expected to filter the chunks that this rank covers. A guess is the output of the first compressing stage,
//! and a checksum of that stage's input. A guess is used only if HDF5 brings the very bytes that gathering the chunk
//! again gives: that is quicker than keeping the bytes in fresh memory. Each hit makes room for another guess.

use std::collections::VecDeque;
use std::sync::Arc;

use libdeflater::crc32;

use super::{Error, Plan, tasks};

use crate::Direction;
use crate::codec::{Context, Delegate, Hold, Stage};
use crate::grid::{Dims, Piece, Source};
use crate::memory::{Buffer, Buffers};
use crate::meter::Count;
use crate::pool::{Lane, Task};

/// The most guesses at a time. They are bounded because a miss is compared with every guess.
const MAX_GUESSES: usize = 4096;

/// One dataset's write, within a collective call.
#[derive(Clone)]
pub struct DatasetWrite {
    pub plan: Arc<Plan>,
    /// The program's buffer, or none if this rank has nothing to write or we cannot tell what it writes.
    pub source: Option<Source>,
}

enum GuessState {
    Coming(Task<Result<GuessState, Error>>),
    /// Another node has the task.
    Lent(u32),
    Ready(u32, Buffer),
    Failed,
}

struct Guess {
    write: usize,
    piece: Piece,
    state: GuessState,
    was_hit: bool,
}

/// The guesses for one collective write, and the chunks that are still to be guessed.
pub struct Forecast {
    writes: Vec<DatasetWrite>,
    later: VecDeque<(usize, Piece)>,
    /// The guesses under way or ready. Hits go to the back, if they are kept at all.
    guesses: VecDeque<Guess>,
    /// How many guesses the budget has room for, and how many are made at a time.
    room: usize,
    window: usize,
    /// The positions in `guesses` that may hold guesses which nobody has begun.
    unbegun: std::ops::Range<usize>,
    /// A hold that keeps this rank's helpers off its core while the rank has guesses to make.
    occupied: Option<Hold>,
    pub(super) buffers: Arc<Buffers>,
    pub(super) lane: Lane,
}

impl DatasetWrite {
    /// The stages before the first compressing stage, and the compressing stage itself.
    fn stages(&self) -> Option<(&[Stage], &Stage)> {
        let stages = self.plan.pipeline.stages();
        self.plan.pipeline.compressor().map(|position| (&stages[..position], &stages[position]))
    }

    fn is_portable(&self) -> bool {
        self.stages().is_some_and(|(_, stage)| stage.is_portable(self.plan.bytes()))
    }

    /// Gives `work` the compressing stage, that stage's input, and a spare buffer.
    fn with_input<T>(
        &self,
        context: Context,
        piece: &Piece,
        buffers: &Arc<Buffers>,
        work: impl FnOnce(&Stage, &[u8], Buffer) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (Some(source), Some((mut leading, compressor))) = (&self.source, self.stages()) else {
            return Err(Error::NeedsHdf5);
        };
        let (_lease, [mut input, mut spare]) = self.plan.lease(buffers)?;
        if !source.is_verbatim(piece) {
            input.set_len(self.plan.bytes());
            self.plan.gather(source, piece, &mut input)?;
        } else if let Some(first) = leading.split_off_first() {
            source.gather_verbatim(piece, |raw| first.encode(context, raw, &mut input))??;
        } else {
            return source.gather_verbatim(piece, |raw| work(compressor, raw, spare))?;
        }
        for stage in leading {
            stage.encode(context, &input, &mut spare)?;
            std::mem::swap(&mut input, &mut spare);
        }
        work(compressor, &input, spare)
    }
}

impl Forecast {
    /// Makes a forecast that may use `memory` bytes.
    pub(super) fn new(writes: Vec<DatasetWrite>, memory: usize, buffers: Arc<Buffers>, lane: Lane) -> Forecast {
        let mut later = VecDeque::new();
        for (number, write) in writes.iter().enumerate().filter(|(_, write)| write.stages().is_some()) {
            let pieces = write.source.iter().flat_map(|source| source.pieces());
            later.extend(pieces.filter(|piece| piece.covers).map(|piece| (number, piece)));
        }
        let room = MAX_GUESSES.min(memory / writes.iter().map(|write| write.plan.cost).max().unwrap_or(1));
        let occupied = match later.front() {
            Some((first, _)) => writes[*first].plan.offloads.occupy(),
            None => None,
        };
        Forecast { writes, later, guesses: VecDeque::new(), room, window: 0, unbegun: 0..0, occupied, buffers, lane }
    }

    pub fn writes(&self) -> &[DatasetWrite] {
        &self.writes
    }

    /// Whether there is room for every guess at once.
    pub fn fits(&self) -> bool {
        self.guesses.len() + self.later.len() <= self.room
    }

    /// How many guesses other nodes could make after [`Forecast::begin_all`].
    pub fn portable_count(&self) -> u64 {
        let all = self.guesses.iter().map(|guess| guess.write).chain(self.later.iter().map(|(write, _)| *write));
        all.take(self.room).filter(|write| self.writes[*write].is_portable()).count() as u64
    }

    /// Keeps enough guesses going for the other threads, the node's other ranks and the device, if there are any.
    pub fn begin(&mut self) {
        let helped = self.writes.iter().filter(|write| tasks::has_help(&self.lane, &write.plan, Direction::Write));
        let depth = helped.map(|write| tasks::depth(&self.lane, &write.plan, Direction::Write)).max();
        self.window = self.room.min(depth.unwrap_or(0));
        self.fill();
    }

    /// Begins as many guesses as there is room for.
    pub fn begin_all(&mut self) {
        self.window = self.room;
        self.fill();
    }

    fn fill(&mut self) {
        while self.guesses.len() < self.window
            && let Some((number, piece)) = self.later.pop_front()
        {
            let (write, buffers, own) = (self.writes[number].clone(), self.buffers.clone(), piece.clone());
            let task = tasks::submit(&mut self.lane, &self.writes[number].plan, Direction::Write, move |context| {
                write.with_input(context, &own, &buffers, |stage, input, mut output| {
                    stage.encode(context, input, &mut output)?;
                    Ok(GuessState::Ready(crc32(input), output.compact()))
                })
            });
            self.guesses.push_back(Guess { write: number, piece, state: GuessState::Coming(task), was_hit: false });
        }
        self.unbegun.end = self.guesses.len();
        if self.guesses.is_empty() && self.later.is_empty() {
            self.occupied = None;
        }
        self.lane.send_if_worthwhile();
    }

    /// Finds the guess whose stage is `wanted` and whose input is `input`, and returns the number of its dataset's
    /// write and its output. With `keep`, the guess stays, in case another chunk has the same bytes.
    pub(super) fn find(
        &mut self,
        wanted: impl Fn(&Stage) -> bool,
        input: &[u8],
        keep: bool,
    ) -> Option<(usize, Buffer)> {
        let is_wanted = |guess: &Guess| self.writes[guess.write].stages().is_some_and(|(_, stage)| wanted(stage));
        // This is most likely the next chunk. If nobody has begun its guess, it is quicker to do without.
        let is_unbegun = |guess: &mut Guess| !keep && matches!(&guess.state, GuessState::Coming(task) if task.cancel());
        if self.guesses.pop_front_if(|front| is_wanted(front) && is_unbegun(front)).is_some() || self.guesses.is_empty()
        {
            self.fill();
            return None;
        }
        let sum = crc32(input);
        let mut position = None;
        for (at, guess) in self.guesses.iter_mut().enumerate() {
            if !is_wanted(guess) {
                continue;
            }
            let write = &self.writes[guess.write];
            if let GuessState::Coming(_) = guess.state {
                let GuessState::Coming(task) = std::mem::replace(&mut guess.state, GuessState::Failed) else {
                    unreachable!()
                };
                guess.state = self.lane.finish(task).ok().and_then(Result::ok).unwrap_or(GuessState::Failed);
            }
            let is_same = |_: &Stage, known: &[u8], _| Ok(known == input);
            if matches!(guess.state, GuessState::Ready(known, _) if known == sum)
                && write.with_input(write.plan.context(self.lane.team()), &guess.piece, &self.buffers, is_same)
                    == Ok(true)
            {
                position = Some(at);
                break;
            }
        }
        // A guess that half the window has passed is for a chunk that another rank was given, or that we got wrong.
        let is_passed = position.is_some_and(|position| position > self.window / 2) && !self.later.is_empty();
        let hit = position.and_then(|position| self.guesses.remove(position));
        self.guesses.pop_front_if(|front| !keep && (is_passed || matches!(front.state, GuessState::Failed)));
        if hit.is_none() {
            // HDF5 takes chunks that are already stored in the order of their addresses.
            self.window = self.room.min(2 * self.window);
        }
        self.fill();
        let Guess { write, piece, state: GuessState::Ready(sum, output), .. } = hit? else { return None };
        if keep {
            let mut copy = self.buffers.take(output.len()).ok()?;
            copy.copy_from(&output);
            self.guesses.push_back(Guess { write, piece, state: GuessState::Ready(sum, copy), was_hit: true });
        }
        Some((write, output))
    }

    /// The number of the dataset's write, and the index, of each chunk that was guessed and never asked for.
    pub fn missed(&self) -> impl Iterator<Item = (usize, &Dims)> {
        self.guesses.iter().filter(|guess| !guess.was_hit).map(|guess| (guess.write, &guess.piece.index))
    }
}

/// The methods by which other nodes take guesses. This rank works from the front, and lends from the back. A ticket is
/// a position, so these methods are only for before the first `find`.
impl Forecast {
    /// Makes one guess on this thread. Returns false if every guess has been begun.
    pub fn work(&mut self) -> bool {
        for position in self.unbegun.by_ref() {
            if matches!(&self.guesses[position].state, GuessState::Coming(task) if task.run()) {
                return true;
            }
        }
        self.occupied = None;
        false
    }

    /// Gives up a guess that nobody has begun. `pack` makes a message of the guess's stage and input, which is returned
    /// with a ticket.
    pub fn lend(&mut self, pack: impl FnOnce(&Stage, &[u8]) -> Option<Vec<u8>>) -> Option<(u64, Vec<u8>)> {
        let position = self.unbegun.clone().rfind(|position| {
            let Guess { write, state, .. } = &self.guesses[*position];
            self.writes[*write].is_portable() && matches!(state, GuessState::Coming(task) if task.cancel())
        })?;
        let guess = &mut self.guesses[position];
        let write = &self.writes[guess.write];
        guess.state = GuessState::Failed;
        let pack = |stage: &Stage, input: &[u8], _| Ok(pack(stage, input).map(|message| (message, crc32(input))));
        let (message, sum) =
            write.with_input(write.plan.context(self.lane.team()), &guess.piece, &self.buffers, pack).ok()??;
        guess.state = GuessState::Lent(sum);
        Some((position as u64, message))
    }

    /// Takes the result of a guess that was lent. `result` is none if the other node declined.
    pub fn redeem(&mut self, ticket: u64, result: Option<&[u8]>) {
        if let Some(guess) = self.guesses.get_mut(ticket as usize)
            && let (GuessState::Lent(sum), Some(result)) =
                (std::mem::replace(&mut guess.state, GuessState::Failed), result)
            && let Ok(mut output) = self.buffers.take(result.len())
        {
            output.copy_from(result);
            guess.state = GuessState::Ready(sum, output);
            for count in [Count::ChunksByOtherRanks, Count::ChunksByOtherNodes] {
                self.writes[guess.write].plan.tally.add(count, 1);
            }
        }
    }

    /// Whether every guess that was not lent is finished.
    pub fn is_done(&self) -> bool {
        self.guesses.iter().rev().all(|guess| !matches!(&guess.state, GuessState::Coming(task) if !task.is_done()))
    }
}
