//! Tasks, which hold what another rank needs to run one stage on one chunk. A task is the input, then the filter's
//! parameters, its id, its planes and the number of parameters. The input comes first so that it stays aligned.

use h5jet_core::codec::{Filter, Stage};
use h5jet_core::engine::Forecast;
use h5jet_core::pool::Team;
use h5jet_guest::Panic;

use crate::cluster::LocalTasks;

/// The bytes that follow the input in a task.
pub(crate) fn trailer(stage: &Stage) -> Vec<u8> {
    let planes = if let Filter::Deflate { planes, .. } = stage.filter { planes as u32 } else { 1 };
    let last = [stage.spec.id, planes, stage.spec.parameters.len() as u32];
    stage.spec.parameters.iter().chain(&last).flat_map(|word| word.to_ne_bytes()).collect()
}

/// Makes a task that can be sent to another node. Returns none if there is no memory for the task.
fn pack(stage: &Stage, input: &[u8]) -> Option<Vec<u8>> {
    let mut task = Vec::new();
    let trailer = trailer(stage);
    // The link adds a few bytes.
    task.try_reserve_exact(input.len() + trailer.len() + 64).ok()?;
    task.extend_from_slice(input);
    task.extend_from_slice(&trailer);
    Some(task)
}

fn unpack(task: &[u8]) -> Option<(Filter, &[u8])> {
    let words = |bytes: &[u8]| bytes.as_chunks().0.iter().map(|word| u32::from_ne_bytes(*word)).collect::<Vec<_>>();
    let (rest, last) = task.split_last_chunk::<12>()?;
    let [id, element, count] = words(last).try_into().ok()?;
    let (input, parameters) = rest.split_at(rest.len().checked_sub(4 * count as usize)?);
    let mut filter = Filter::new(id, &words(parameters), Some(input.len()))?;
    if let Filter::Deflate { planes, .. } = &mut filter {
        *planes = element as usize;
    }
    Some((filter, input))
}

/// Runs a task into `room`, and returns the length of its result. Returns none after any error or panic, which the
/// task's owner will find for itself when it runs the task.
pub(crate) fn run_into(task: &[u8], room: &mut [u8]) -> Option<usize> {
    Panic::catch(|| unpack(task).and_then(|(filter, input)| filter.encode_into(Team::ALONE, input, room).ok())).ok()?
}

/// Runs a task from another node. Returns none if the task's owner must run it instead.
pub fn run(task: &[u8]) -> Option<Vec<u8>> {
    let room = unpack(task).map(|(filter, input)| filter.bound(input.len()))?;
    let mut result = Vec::new();
    result.try_reserve_exact(room).ok()?;
    result.resize(room, 0);
    let len = run_into(task, &mut result)?;
    result.truncate(len);
    Some(result)
}

impl LocalTasks for Forecast {
    fn lend(&mut self) -> Option<(u64, Vec<u8>)> {
        Forecast::lend(self, pack)
    }

    fn redeem(&mut self, ticket: u64, result: &[u8]) {
        Forecast::redeem(self, ticket, result);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use h5jet_core::codec::{Context, FilterSpec, Pipeline, id};
    use h5jet_core::memory::Buffers;

    #[test]
    fn a_task_gives_the_bytes_that_its_owner_would_have() {
        let input: Vec<u8> = (0..60_000u64).map(|i| (i * i / 977 % (1 + i / 500)) as u8).collect();
        let stage = |id, parameters: &[u32]| {
            let spec = FilterSpec::new(id, true, parameters.into());
            Stage { filter: Filter::new(id, parameters, None).unwrap(), spec }
        };
        for last in [stage(id::DEFLATE, &[4]), stage(id::ZSTD, &[]), stage(id::ZSTD, &[7]), stage(id::LZF, &[4, 9, 0])]
        {
            let pipeline = Pipeline::new(vec![stage(id::SHUFFLE, &[4]), last], input.len());
            let [first, last] = pipeline.stages() else { unreachable!() };
            let mut own = Arc::new(Buffers::default()).take(1).unwrap();
            assert!(last.is_portable(input.len()) && !last.is_portable(100) && !first.is_portable(input.len()));
            last.encode(Context::new(Team::ALONE), &input, &mut own).unwrap();
            assert_eq!(run(&pack(last, &input).unwrap()).unwrap(), &own[..]);
        }
        assert!((0..40).all(|len| run(&vec![0xff; len]).is_none()));
    }
}
