//! What another rank needs to run one stage on one chunk: the input, then the filter's parameters, its id, its planes
//! and the number of parameters. The input comes first so that it stays aligned.

use crate::codec::{Filter, Stage};
use crate::pool::Team;
use h5jet_guest::Panic;

/// Below this, the trip costs about as much as the work.
const MIN_BYTES: usize = 32 << 10;
const MAX_BYTES: usize = 64 << 20;

impl Stage {
    /// Whether an input of that length is worth another rank's while. Only our own filters are sure to be there.
    pub fn is_portable(&self, len: usize) -> bool {
        let is_ours = self.spec.id != 0 && !matches!(self.filter, Filter::Foreign(_) | Filter::HostDeflate(_));
        is_ours && !self.filter.is_quick() && (MIN_BYTES..=MAX_BYTES).contains(&len)
    }

    /// What follows the input in a task.
    pub fn trailer(&self) -> Vec<u8> {
        let planes = if let Filter::Deflate { planes, .. } = self.filter { planes as u32 } else { 1 };
        let last = [self.spec.id, planes, self.spec.parameters.len() as u32];
        self.spec.parameters.iter().chain(&last).flat_map(|word| word.to_ne_bytes()).collect()
    }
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

/// Does a task, and returns the length of its result. Whatever goes wrong is left for the owner to meet.
pub(super) fn run_into(task: &[u8], room: &mut [u8]) -> Option<usize> {
    Panic::catch(|| unpack(task).and_then(|(filter, input)| filter.encode_into(Team::ALONE, input, room).ok())).ok()?
}

pub fn run(task: &[u8]) -> Option<Vec<u8>> {
    let (mut result, room) = (Vec::new(), unpack(task).map(|(filter, input)| filter.bound(input.len()))?);
    result.try_reserve_exact(room).ok()?;
    result.resize(room, 0);
    run_into(task, &mut result).map(|len| result.truncate(len)).map(|()| result)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::codec::{FilterSpec, Pipeline, id};
    use crate::memory::Buffers;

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
            let ([first, last], mut own) = (pipeline.stages(), Arc::new(Buffers::default()).take(1).unwrap()) else {
                unreachable!()
            };
            assert!(last.is_portable(input.len()) && !last.is_portable(100) && !first.is_portable(input.len()));
            last.encode(Team::ALONE, &input, &mut own, false).unwrap();
            assert_eq!(run(&[&input[..], &last.trailer()].concat()).unwrap(), &own[..]);
        }
        assert!((0..40).all(|len| run(&vec![0xff; len]).is_none()));
    }
}
