//! Hands the work on a chunk to the pool, and to an offload if one can do it.

use super::Plan;
use crate::Direction;
use crate::codec::Context;
use crate::pool::{Lane, Task};

/// About how long a chunk takes, as the bytes that deflate would encode in that time.
fn work_bytes(plan: &Plan, direction: Direction) -> usize {
    match (plan.pipeline.compressor(), direction) {
        (None, _) => plan.bytes() / 16,
        (Some(_), Direction::Read) => plan.bytes() / 2,
        (Some(_), Direction::Write) => plan.bytes(),
    }
}

/// Whether an offload wants the dataset's chunks many at a time.
pub(super) fn is_batched(plan: &Plan, direction: Direction) -> bool {
    plan.offload(direction).is_some_and(|(_, capacity)| capacity.is_batched)
}

/// How many of a dataset's tasks keep everything busy.
pub(super) fn depth(lane: &Lane, plan: &Plan, direction: Direction) -> usize {
    lane.depth(work_bytes(plan, direction)) + plan.offload(direction).map_or(0, |(_, capacity)| capacity.tasks)
}

/// Whether anyone but the caller would filter a chunk.
pub(super) fn has_help(lane: &Lane, plan: &Plan, direction: Direction) -> bool {
    lane.has_workers() || plan.offload(direction).is_some()
}

/// Schedules the work on one chunk.
pub(super) fn submit<T: Send + 'static>(
    lane: &mut Lane,
    plan: &Plan,
    direction: Direction,
    work: impl FnOnce(Context) -> T + Send + 'static,
) -> Task<T> {
    submit_many(lane, plan, direction, 1, work)
}

/// Schedules one task for several `chunks`.
pub(super) fn submit_many<T: Send + 'static>(
    lane: &mut Lane,
    plan: &Plan,
    direction: Direction,
    chunks: usize,
    work: impl FnOnce(Context) -> T + Send + 'static,
) -> Task<T> {
    let offloads = plan.offloads;
    let Some((offload, _)) = plan.offload(direction) else {
        return lane.submit(chunks * work_bytes(plan, direction), move |team| work(offloads.context(team)));
    };
    let reservation = offload.reserve();
    let tally = plan.tally.clone();
    let bytes_for_cpu = if reservation.is_some() { None } else { Some(plan.bytes()) };
    lane.submit_to(offload.pool(), bytes_for_cpu, move |team| {
        let (result, stages) = offloads.run_task(offload, reservation, team, work);
        tally.add(offload.count(), stages.min(chunks));
        result
    })
}
