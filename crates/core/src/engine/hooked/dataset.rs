//! A dataset that the hooks answer for, and its stages.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::Direction;
use crate::codec::{Filter, Stage};
use crate::engine::{Id, Plan};

/// A dataset whose chunks HDF5 keeps.
pub struct HookedDataset {
    pub plan: Arc<Plan>,
    /// The address of the dataset's header in its file, by which HDF5 says whose chunk it is filtering.
    pub address: u64,
    /// The address of each filter's real function. The program can register another at any time.
    pub functions: Vec<usize>,
    /// Whether the plan has a chunk's exact size. With a variable-length type it has an upper bound.
    pub is_sized: bool,
    pub help: Help,
}

/// What the hooks can do for a dataset.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Help {
    /// No filter that takes time can be run by us, so the hooks only measure that time.
    Timing,
    /// Our own filters answer, but another cannot run on the workers.
    OnTheSpot,
    /// Chunks can be filtered ahead too.
    Ahead,
}

pub(super) struct Entry {
    pub id: Id,
    pub dataset: HookedDataset,
    /// Whether the program has written a chunk again while HDF5 still had it cached, so that guessing was in vain.
    pub is_rewritten: AtomicBool,
}

/// What HDF5 asks of a filter.
pub struct FilterCall<'a> {
    pub id: u32,
    pub parameters: &'a [u32],
    /// The address of the real function.
    pub function: usize,
    /// The address of the header of the dataset that HDF5 is working on. It is only a hint: the file is not known.
    pub owner: u64,
    pub direction: Direction,
    pub input: &'a [u8],
}

/// A stage of a dataset.
#[derive(Clone)]
pub(super) struct Place {
    pub entry: Arc<Entry>,
    pub position: usize,
}

impl HookedDataset {
    /// Whether a stored chunk with this mask and length can be decoded ahead. No encoder doubles a chunk, so such a length
    /// is not to be trusted with an allocation.
    pub fn can_guess(&self, mask: u32, len: usize) -> bool {
        self.plan.pipeline.costly().all(|position| mask >> position & 1 == 0) && len <= 2 * self.plan.capacity()
    }
}

impl Entry {
    /// Whether the stage at `position` gives a right answer to a call.
    pub fn fits(&self, position: usize, call: &FilterCall) -> bool {
        let HookedDataset { plan, functions, is_sized, .. } = &self.dataset;
        let stages = plan.pipeline.stages();
        let gets_whole_chunks = || {
            *is_sized
                && call.direction == Direction::Write
                && stages[..position].iter().all(|stage| stage.filter.permutes())
        };
        stages[position].spec.matches(call.id, call.parameters)
            && functions[position] == call.function
            && (call.input.len() == plan.bytes() || !gets_whole_chunks())
    }
}

impl Place {
    pub fn stage(&self) -> &Stage {
        &self.entry.dataset.plan.pipeline.stages()[self.position]
    }

    pub fn fits(&self, call: &FilterCall) -> bool {
        self.entry.fits(self.position, call)
    }

    /// Whether two stages that fit one call give the same bytes. Deflate's depend on the shuffle before it.
    pub fn is_like(&self, other: &Place) -> bool {
        match (&self.stage().filter, &other.stage().filter) {
            (Filter::Deflate { planes, .. }, Filter::Deflate { planes: others, .. }) => planes == others,
            (one, other) => std::mem::discriminant(one) == std::mem::discriminant(other),
        }
    }
}
