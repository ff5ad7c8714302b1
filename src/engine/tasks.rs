//! Hands the work on a chunk to the pool, and to the device if that can do it.

use super::{Engine, Plan};
use crate::codec::device::{self, SEATS, Seat};
use crate::pool::{Task, Team};
use crate::report::{Count, Direction};

impl Plan {
    pub(super) fn uses_device(&self, direction: Direction) -> bool {
        self.pipeline.uses_device(direction == Direction::Write)
    }
}

impl Engine {
    /// How many of a dataset's tasks keep everything busy.
    pub(super) fn depth(&self, plan: &Plan, direction: Direction) -> usize {
        self.lane.depth(plan.bytes()) + if plan.uses_device(direction) { 2 * SEATS } else { 0 }
    }

    /// Whether anyone but the caller would encode a chunk.
    pub(super) fn has_help(&self, plan: &Plan) -> bool {
        self.lane.has_workers() || plan.uses_device(Direction::Write)
    }

    pub(super) fn submit<T: Send + 'static>(
        &mut self,
        plan: &Plan,
        direction: Direction,
        work: impl FnOnce(Team) -> T + Send + 'static,
    ) -> Task<T> {
        let Some(carriers) = device::carriers().filter(|_| plan.uses_device(direction)) else {
            return self.lane.submit(plan.bytes(), work);
        };
        let (seat, tally) = (Seat::take(), plan.tally.clone());
        self.lane.submit_to(carriers, seat.is_none().then_some(plan.bytes()), move |team| {
            let (result, done) = device::carry(seat, || work(team));
            tally.add(Count::ChunksOnDevice, done);
            result
        })
    }
}
