//! Answers for a filter, one stage at a time, as HDF5 calls it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use h5jet_guest::FloatMode;

use super::dataset::{FilterCall, Help, Place};
use super::forecast::Forecast;
use super::guesses::{Guess, GuessState, Outputs, in_order, run_stage};
use super::hooks::HookState;
use crate::Direction;
use crate::codec::{Filter, Stage};
use crate::engine::Id;
use crate::memory::Buffer;
use crate::meter::{Activity, Count};

/// A filter call that is for a dataset of ours, until it has been counted.
pub struct Answer {
    place: Place,
    direction: Direction,
    input_len: usize,
    is_uncompressed: bool,
    /// Whether the filter is to fail, so that HDF5 skips it.
    pub declines: bool,
}

impl HookState {
    /// Answers a filter call, or returns none if it is for no dataset of ours. `forecast` is that of the program's
    /// call, if that is a read or write. Any output is then for [`HookState::take_output`].
    pub fn answer(&mut self, mut forecast: Option<&mut Forecast>, call: &FilterCall) -> Option<Answer> {
        let last = std::mem::take(&mut self.last_call);
        let mut place = self.place(forecast.as_deref(), call)?;
        let plan = place.entry.dataset.plan.clone();
        // Nothing tells whether the chunk has been through the filter before.
        let declines = call.direction == Direction::Write
            && place.position == 0
            && plan.pipeline.is_checked()
            && place.stage().spec.is_optional();
        let stores_uncompressed = forecast.as_ref().is_some_and(|forecast| forecast.stores_uncompressed);
        let mut is_uncompressed = last.is_uncompressed && place.position > 0;
        let mut found = last.ahead.filter(|(next, _)| next.fits(call) && last.output.as_deref() == Some(call.input));
        drop(last.output);
        let mut was_guessed = found.is_some();
        // The real filter would round as the program has set the processor to.
        let is_usable = !declines
            && place.entry.dataset.help != Help::Timing
            && (!plan.pipeline.is_lossy() || FloatMode::current().is_default());
        if is_usable && found.is_none() && in_order(&plan, call.direction).next() == Some(place.position) {
            found = self.take_guess(forecast.as_deref_mut(), call, &place);
            was_guessed = found.is_some();
        }
        if let Some((guessed, mut outputs)) = found {
            place = guessed;
            self.last_call.output = outputs.pop_front();
            if !outputs.is_empty() {
                let position = if call.direction == Direction::Write { place.position + 1 } else { place.position - 1 };
                self.last_call.ahead = Some((Place { position, ..place.clone() }, outputs));
            }
        }
        if is_usable && self.last_call.output.is_none() && plan.working_bytes() <= self.working_room {
            let may_skimp = stores_uncompressed && !was_guessed && call.direction == Direction::Write;
            let cheapest = if may_skimp { place.stage().cheapest() } else { None };
            is_uncompressed |= cheapest.is_some();
            self.last_call.output = self.on_the_spot(forecast.as_deref(), call, &place, cheapest);
        }
        self.last_call.is_uncompressed = is_uncompressed;
        let dataset = &place.entry.dataset;
        let is_raw = call.direction == Direction::Read && place.position == 0 && dataset.is_sized;
        // What a chunk of the wrong size means is for the real filter and HDF5 to decide.
        let is_right = |output: &Buffer| !is_raw || output.len() == dataset.plan.bytes();
        self.last_call.is_due = self.last_call.output.as_ref().is_some_and(is_right);
        Some(Answer { direction: call.direction, input_len: call.input.len(), place, is_uncompressed, declines })
    }

    /// Lends `give` the output of the last answer, unless the real filter is to run.
    pub fn take_output(&mut self, give: impl FnOnce(&[u8])) {
        let last = &mut self.last_call;
        if let Some(output) = last.output.as_deref().filter(|_| last.is_due) {
            give(output);
        }
        if last.ahead.is_none() {
            last.output = None;
        }
    }

    /// The stage that a call is for. Any stage that fits gives a right answer, so a wrong choice can only put the
    /// chunk in another row of the report.
    fn place(&self, forecast: Option<&Forecast>, call: &FilterCall) -> Option<Place> {
        let in_call = || forecast.into_iter().flat_map(|forecast| &forecast.parts).map(|part| &part.dataset.entry);
        let at_address = self.datasets.range((call.owner, 0)..=(call.owner, Id::MAX)).rev().map(|(_, entry)| entry);
        let likeliest = in_call().rev().filter(|entry| entry.dataset.address == call.owner);
        likeliest.chain(in_call()).chain(at_address).find_map(|entry| {
            let position = (0..entry.dataset.functions.len()).find(|position| entry.fits(*position, call))?;
            Some(Place { entry: entry.clone(), position })
        })
    }

    /// Finds the guess for a call, and returns its place and its outputs.
    fn take_guess(
        &mut self,
        forecast: Option<&mut Forecast>,
        call: &FilterCall,
        place: &Place,
    ) -> Option<(Place, Outputs)> {
        let place_of = |guess: &Guess| Place { entry: guess.entry.clone(), position: guess.first_stage().0 };
        let is_wanted = |guess: &Guess| {
            let own = place_of(guess);
            guess.direction == call.direction && own.fits(call) && own.is_like(place)
        };
        let hit = self.guesses.find(call.input, is_wanted);
        let keeps = forecast.as_ref().is_some_and(|forecast| forecast.stores_uncompressed);
        let mut taken = hit.filter(|_| !keeps).and_then(|ticket| self.guesses.remove(ticket));
        if let Some(forecast) = forecast {
            forecast.advance(self, call.direction, hit);
        }
        let Some(ticket) = hit else {
            if call.direction == Direction::Write {
                place.entry.is_rewritten.store(false, Relaxed);
            }
            return None;
        };
        if let Some(guess) = &mut taken {
            return Some((place_of(guess), guess.finish(&mut self.lane)));
        }
        // The guess stays, since another chunk with the same bytes must not be taken for a partial one.
        let guess = self.guesses.get(ticket)?;
        let outputs = guess.finish(&mut self.lane);
        let copy = |output: &Buffer| {
            let mut copy = self.buffers.take(output.len()).ok()?;
            copy.copy_from(output);
            Some(copy)
        };
        (guess.state, guess.was_hit) = (GuessState::Ready(outputs.iter().map_while(copy).collect()), true);
        Some((place_of(guess), outputs))
    }

    /// Runs a stage, or the `cheapest` in its place. Returns none if the real filter is to run.
    fn on_the_spot(
        &self,
        forecast: Option<&Forecast>,
        call: &FilterCall,
        place: &Place,
        cheapest: Option<Stage>,
    ) -> Option<Buffer> {
        let plan = &place.entry.dataset.plan;
        let is_own = |forecast: &Forecast| {
            forecast.is_exclusive && forecast.parts.iter().any(|part| part.dataset.entry.id == place.entry.id)
        };
        match (&place.stage().filter, call.direction) {
            // Other people's filters are no quicker for being called by us.
            (Filter::Foreign(_), _) | (Filter::HostDeflate(_), Direction::Write) => return None,
            // The real function is ours too, and keeps the marks of every dataset that the chunk may be of.
            (Filter::Fz(_), Direction::Write) if !forecast.is_some_and(is_own) => return None,
            _ => {}
        }
        let context = plan.context(self.lane.team());
        let _span = context.team.tracer().span(Activity::filtering(call.direction));
        let Some(cheapest) = cheapest else {
            return run_stage(context, (plan, place.position), call.direction, call.input, &self.buffers);
        };
        let mut output = self.buffers.take(plan.capacity()).ok()?;
        cheapest.encode(context, call.input, &mut output).ok()?;
        Some(output)
    }
}

impl Answer {
    /// Counts the call, whose `result` was the length of its output, or zero for a failure. `time` is given if nobody
    /// else counts it.
    pub fn count(&self, result: usize, time: Option<Duration>) {
        let dataset = &self.place.entry.dataset;
        let is_last = self.place.position + 1 == dataset.functions.len();
        let tally = &dataset.plan.tally;
        if let Some(time) = time {
            tally.add_time(time);
        }
        match self.direction {
            _ if dataset.help == Help::Timing => {}
            Direction::Write => {
                let is_skipped = result == 0 && self.place.stage().spec.is_optional();
                let is_stored = is_last && !self.is_uncompressed && (result > 0 || is_skipped);
                if is_stored {
                    tally.add(Count::ChunksEncoded, 1);
                    tally.add(Count::StoredBytes, if is_skipped { self.input_len } else { result });
                }
                if dataset.is_sized && is_stored {
                    tally.add(Count::RawBytes, dataset.plan.bytes());
                } else if !dataset.is_sized && self.place.position == 0 {
                    tally.add(Count::RawBytes, self.input_len);
                }
            }
            Direction::Read if result == 0 => {}
            Direction::Read => {
                tally.add(Count::FetchedBytes, if is_last { self.input_len } else { 0 });
                // An earlier stage may be masked out, as a shuffle of a variable-length type always is.
                if self.place.position == dataset.plan.pipeline.costly().end.saturating_sub(1) {
                    tally.add(Count::ChunksDecoded, 1);
                }
                if !dataset.is_sized {
                    tally.set_chunk_bytes(result);
                }
            }
        }
    }
}
