//! Hands the work on a chunk to the pool, and to the device or the node's other ranks if they can do it.

use super::Plan;
use crate::codec::device::{self, DeviceSlot, SLOTS};
use crate::codec::ranks;
use crate::pool::{Lane, Task, Team};
use crate::report::{Count, Direction};

impl Plan {
    pub(super) fn uses_device(&self, direction: Direction) -> bool {
        self.pipeline.uses_device(direction == Direction::Write)
    }

    /// About how long a chunk takes, as the bytes that deflate would encode in that time.
    fn work(&self, direction: Direction) -> usize {
        match (self.pipeline.compressor(), direction) {
            (None, _) => self.bytes() / 16,
            (Some(_), Direction::Read) => self.bytes() / 2,
            (Some(_), Direction::Write) => self.bytes(),
        }
    }

    /// How many of its chunks other ranks can be working on.
    fn lendable(&self, direction: Direction) -> usize {
        if direction == Direction::Write { ranks::capacity(&self.pipeline) } else { 0 }
    }
}

/// How many of a dataset's tasks keep everything busy.
pub(super) fn depth(lane: &Lane, plan: &Plan, direction: Direction) -> usize {
    lane.depth(plan.work(direction))
        + if plan.uses_device(direction) { 2 * SLOTS } else { 4 * plan.lendable(direction) }
}

/// Whether anyone but the caller would filter a chunk.
pub(super) fn has_help(lane: &Lane, plan: &Plan, direction: Direction) -> bool {
    lane.has_workers() || plan.uses_device(direction) || plan.lendable(direction) > 0
}

pub(super) fn submit<T: Send + 'static>(
    lane: &mut Lane,
    plan: &Plan,
    direction: Direction,
    work: impl FnOnce(Team) -> T + Send + 'static,
) -> Task<T> {
    submit_many(lane, plan, direction, 1, work)
}

/// The same, for one task on several `chunks`.
pub(super) fn submit_many<T: Send + 'static>(
    lane: &mut Lane,
    plan: &Plan,
    direction: Direction,
    chunks: usize,
    work: impl FnOnce(Team) -> T + Send + 'static,
) -> Task<T> {
    if let Some(offload_pool) = device::offload_pool().filter(|_| plan.uses_device(direction)) {
        let (slot, tally) = (DeviceSlot::take(), plan.tally.clone());
        lane.submit_to(offload_pool, slot.is_none().then_some(plan.bytes()), move |team| {
            let (result, done) = device::carry(slot, || work(team));
            tally.add(Count::ChunksOnDevice, done);
            result
        })
    } else if let lendable @ 1.. = plan.lendable(direction) {
        let tally = plan.tally.clone();
        lane.submit_to(ranks::offload_pool().widened(lendable + 1), Some(plan.bytes()), move |team| {
            let (result, done) = ranks::carry(|| work(team));
            tally.add(Count::ChunksByOtherRanks, done.min(1));
            result
        })
    } else {
        lane.submit(chunks * plan.work(direction), work)
    }
}
