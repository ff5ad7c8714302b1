//! One filter in its place in a dataset's pipeline.

use super::{Error, Filter, FilterSpec, ranks};
use crate::memory::Buffer;
use crate::pool::Team;

#[derive(Clone, Debug)]
pub struct Stage {
    pub filter: Filter,
    pub spec: FilterSpec,
}

impl Stage {
    /// One that no other rank can run.
    pub fn unlisted(filter: Filter, optional: bool) -> Stage {
        Stage { filter, spec: FilterSpec::new(0, optional, Vec::new()) }
    }

    pub(super) fn may_skip(&self) -> bool {
        self.spec.is_optional() && self.filter.may_decline()
    }

    /// Says whether it took the chunk.
    pub(super) fn apply(&self, team: Team, input: &[u8], output: &mut Buffer, in_host: bool) -> Result<bool, Error> {
        match self.encode(team, input, output, in_host) {
            Err(Error::Encode(..)) if self.may_skip() => Ok(false),
            encoded => encoded.map(|()| true),
        }
    }

    pub fn encode(&self, team: Team, input: &[u8], output: &mut Buffer, in_host: bool) -> Result<(), Error> {
        ranks::delegate_or(self, input, output, |output| self.filter.encode(team, input, output, in_host))
    }

    pub fn decode(&self, input: &[u8], output: &mut Buffer) -> Result<(), Error> {
        self.filter.decode(input, output.space()).map(|len| output.set_len(len))
    }

    /// The quickest encoding that the same filter reads, if it has one that is much quicker.
    pub fn cheapest(&self) -> Option<Stage> {
        let filter = match self.filter {
            Filter::Deflate { level: 1.., .. } => Filter::Deflate { level: 0, planes: 1 },
            Filter::Zstd { level: 0.. } => Filter::Zstd { level: zstd::zstd_safe::min_c_level() },
            _ => return None,
        };
        Some(Stage::unlisted(filter, self.spec.is_optional()))
    }
}
