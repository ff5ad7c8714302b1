//! Chunks that are filtered ahead of need, and found again by their bytes.
//!
//! A guess covers a pipeline's [costly stages](crate::codec::Pipeline::costly). It keeps its own copy of their input,
//! so it can outlive the call that it was made for: HDF5 filters a cached chunk only at an eviction, flush or close.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, LazyLock};

use libdeflater::crc32;
use rustc_hash::FxHashMap;

use super::dataset::Entry;
use crate::Direction;
use crate::codec::{Context, Stage};
use crate::engine::{Id, Plan, tasks};
use crate::grid::Dims;
use crate::memory::{Buffer, Buffers};
use crate::meter::Activity;
use crate::pool::{Lane, Task};

/// The most guesses at a time.
const MAX_GUESSES: usize = 4096;

/// A guess's number, which rises with each.
pub type Ticket = u64;

/// Makes a guess's input, or gives none if it cannot.
pub type Recipe = Box<dyn FnOnce() -> Option<Buffer> + Send>;

/// A guess's input and its checksum, which the first thread to need them makes.
type Input = LazyLock<Option<(u32, Buffer)>, Box<dyn FnOnce() -> Option<(u32, Buffer)> + Send>>;

/// The output of each stage in turn, as far as the stages succeeded.
pub type Outputs = VecDeque<Buffer>;

pub enum GuessState {
    Coming(Task<Outputs>),
    Ready(Outputs),
}

pub struct Guess {
    pub entry: Arc<Entry>,
    pub direction: Direction,
    /// The chunk, if the guess is for a write.
    pub index: Option<Dims>,
    pub state: GuessState,
    pub was_hit: bool,
    input: Arc<Input>,
    /// The input's checksum, once it is in [`Guesses::by_sum`].
    sum: Option<u32>,
}

/// The guesses for one dataset's written chunks.
#[derive(Default)]
struct Written {
    by_index: FxHashMap<Dims, Ticket>,
    tickets: BTreeSet<Ticket>,
}

#[derive(Default)]
pub struct Guesses {
    all: BTreeMap<Ticket, Guess>,
    by_sum: BTreeSet<(u32, Ticket)>,
    /// The guesses that are not in `by_sum` yet.
    unlisted: BTreeSet<Ticket>,
    written: FxHashMap<Id, Written>,
    last_ticket: Ticket,
    bytes: usize,
}

/// The most bytes that a guess takes: its input, and the output of each stage.
fn cost(plan: &Plan) -> usize {
    (1 + plan.pipeline.costly().len()) * plan.cost
}

/// The positions of a pipeline's costly stages, in the order in which they run.
pub fn in_order(plan: &Plan, direction: Direction) -> impl Iterator<Item = usize> + use<> {
    let costly = plan.pipeline.costly();
    let last = (costly.start + costly.end).saturating_sub(1);
    costly.map(move |position| if direction == Direction::Write { position } else { last - position })
}

/// Runs one stage into a new buffer. Returns none after any failure, which the real filter will judge.
pub fn run_stage(
    context: Context,
    (plan, position): (&Plan, usize),
    direction: Direction,
    input: &[u8],
    buffers: &Arc<Buffers>,
) -> Option<Buffer> {
    let stage = &plan.pipeline.stages()[position];
    let mut output = buffers.take(plan.capacity()).ok()?;
    match direction {
        Direction::Write if stage.filter.may_round_otherwise(input) => return None,
        Direction::Write => stage.encode(context, input, &mut output).ok()?,
        Direction::Read => stage.decode(context, input, &mut output).ok()?,
    }
    Some(output)
}

fn run_costly(context: Context, plan: &Plan, direction: Direction, input: &[u8], buffers: &Arc<Buffers>) -> Outputs {
    let _span = context.team.tracer().span(Activity::filtering(direction));
    let mut outputs = Outputs::new();
    for position in in_order(plan, direction) {
        let input = outputs.back().map_or(input, |last| last);
        let Some(output) = run_stage(context, (plan, position), direction, input, buffers) else { break };
        outputs.push_back(if direction == Direction::Write { output.compact() } else { output });
    }
    outputs
}

impl Guess {
    /// Makes a guess that nobody is working on.
    pub fn new(entry: Arc<Entry>, direction: Direction, index: Option<Dims>, recipe: Recipe) -> Guess {
        let input: Input = LazyLock::new(Box::new(move || recipe().map(|bytes| (crc32(&bytes), bytes))));
        let state = GuessState::Ready(Outputs::new());
        Guess { entry, direction, index, state, was_hit: false, input: Arc::new(input), sum: None }
    }

    /// Hands the guess to the pool.
    pub fn submitted(self, lane: &mut Lane, buffers: &Arc<Buffers>) -> Guess {
        let (plan, direction) = (self.entry.dataset.plan.clone(), self.direction);
        let (input, buffers) = (self.input.clone(), buffers.clone());
        let task = tasks::submit(lane, &self.entry.dataset.plan, direction, move |context| match &**input {
            Some((_, input)) => run_costly(context, &plan, direction, input, &buffers),
            None => Outputs::new(),
        });
        Guess { state: GuessState::Coming(task), ..self }
    }

    /// The input, which is made now if no worker has made it.
    pub fn input(&self) -> Option<&[u8]> {
        (**self.input).as_ref().map(|(_, bytes)| &bytes[..])
    }

    /// The position of the first stage that the guess runs, and that stage.
    pub fn first_stage(&self) -> (usize, &Stage) {
        let plan = &self.entry.dataset.plan;
        let position = in_order(plan, self.direction).next().expect("only a pipeline that compresses is guessed");
        (position, &plan.pipeline.stages()[position])
    }

    /// Waits for the outputs, and takes them.
    pub fn finish(&mut self, lane: &mut Lane) -> Outputs {
        match std::mem::replace(&mut self.state, GuessState::Ready(Outputs::new())) {
            GuessState::Coming(task) => lane.finish(task).unwrap_or_default(),
            GuessState::Ready(outputs) => outputs,
        }
    }
}

impl Guesses {
    /// How many more guesses for this plan fit in `room` bytes.
    pub fn room_for(&self, plan: &Plan, room: usize) -> usize {
        (room.saturating_sub(self.bytes) / cost(plan)).min(MAX_GUESSES.saturating_sub(self.all.len()))
    }

    pub fn add(&mut self, guess: Guess) -> Ticket {
        self.last_ticket += 1;
        let ticket = self.last_ticket;
        if let Some(index) = &guess.index {
            self.remove_chunk(guess.entry.id, index);
            let written = self.written.entry(guess.entry.id).or_default();
            written.by_index.insert(index.clone(), ticket);
            written.tickets.insert(ticket);
        }
        self.bytes += cost(&guess.entry.dataset.plan);
        self.unlisted.insert(ticket);
        self.all.insert(ticket, guess);
        ticket
    }

    pub fn get(&mut self, ticket: Ticket) -> Option<&mut Guess> {
        self.all.get_mut(&ticket)
    }

    pub fn remove(&mut self, ticket: Ticket) -> Option<Guess> {
        let guess = self.all.remove(&ticket)?;
        self.bytes -= cost(&guess.entry.dataset.plan);
        match guess.sum {
            Some(sum) => self.by_sum.remove(&(sum, ticket)),
            None => self.unlisted.remove(&ticket),
        };
        if let (Some(index), Some(written)) = (&guess.index, self.written.get_mut(&guess.entry.id)) {
            written.by_index.remove(index);
            written.tickets.remove(&ticket);
            if written.tickets.is_empty() {
                self.written.remove(&guess.entry.id);
            }
        }
        Some(guess)
    }

    /// Removes the oldest guesses until the rest fit in `room` bytes.
    pub fn shed(&mut self, room: usize) {
        while self.bytes > room
            && let Some(&oldest) = self.all.keys().next()
        {
            self.remove(oldest);
        }
    }

    /// Whether there is a guess for any of a dataset's written chunks.
    pub fn has_written(&self, dataset: Id) -> bool {
        self.written.contains_key(&dataset)
    }

    /// Removes the guess for a written chunk, and returns whether there was one.
    pub fn remove_chunk(&mut self, dataset: Id, index: &Dims) -> bool {
        let ticket = self.written.get(&dataset).and_then(|written| written.by_index.get(index));
        ticket.copied().and_then(|ticket| self.remove(ticket)).is_some()
    }

    /// Removes the oldest guesses for a dataset's written chunks, until `count` are left.
    pub fn keep_newest(&mut self, dataset: Id, count: usize) {
        while let Some(written) = self.written.get(&dataset).filter(|written| written.tickets.len() > count)
            && let Some(&oldest) = written.tickets.first()
        {
            self.remove(oldest);
        }
    }

    /// Finds a `wanted` guess whose input is `input`. Among equals, the oldest that has not been hit comes first.
    pub fn find(&mut self, input: &[u8], wanted: impl Fn(&Guess) -> bool) -> Option<Ticket> {
        if self.all.is_empty() {
            return None;
        }
        let sum = crc32(input);
        let is_match = |guess: &Guess| wanted(guess) && guess.input() == Some(input);
        let listed = || self.by_sum.range((sum, 0)..=(sum, Ticket::MAX)).map(|(_, ticket)| *ticket);
        let first =
            |was_hit| listed().find(|ticket| self.all[ticket].was_hit == was_hit && is_match(&self.all[ticket]));
        if let Some(fresh) = first(false) {
            return Some(fresh);
        }
        let used = first(true);
        // The next chunk is the likeliest, so the others are left for the workers to gather.
        while let Some(ticket) = self.unlisted.pop_first() {
            let guess = self.all.get_mut(&ticket)?;
            let own = (**guess.input).as_ref().map_or(0, |(own, _)| *own);
            guess.sum = Some(own);
            self.by_sum.insert((own, ticket));
            if own == sum && is_match(guess) {
                return Some(ticket);
            }
        }
        used
    }
}
