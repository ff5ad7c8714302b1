//! One filter in its place in a dataset's pipeline, and the context in which it runs.

use super::{Error, Filter, FilterSpec, fz};
use crate::Direction;
use crate::memory::Buffer;
use crate::pool::Team;

/// The sizes of input that are worth a trip to another process. For a smaller input, the trip costs as much as the
/// work.
const PORTABLE_BYTES: std::ops::RangeInclusive<usize> = 32 << 10..=64 << 20;

#[derive(Clone, Debug)]
pub struct Stage {
    pub filter: Filter,
    pub spec: FilterSpec,
}

/// Who runs a stage, and what help they have. Nothing else decides where a chunk is filtered.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// The threads that can share the parts of a large chunk.
    pub team: Team<'a>,
    /// Whether this is the thread that is inside HDF5, which some foreign filters need.
    pub in_host: bool,
    pub delegate: Option<&'a dyn Delegate>,
}

/// A guard for a resource, which is given back when the guard is dropped.
pub type Hold = Box<dyn Send>;

/// A stage's way to the [offloads](crate::offload).
pub trait Delegate {
    /// Has `work` done elsewhere, and returns the length of its output, or none if this thread is to do the work.
    fn run(&self, work: Work) -> Option<usize>;
    /// Announces that this process is encoding on its own CPU, for as long as the result lives.
    fn occupy(&self) -> Option<Hold>;
}

/// One stage's work on one chunk.
pub struct Work<'a> {
    pub stage: &'a Stage,
    pub direction: Direction,
    pub data: Data<'a>,
}

pub enum Data<'a> {
    /// All of the stage's work.
    Chunk { input: &'a [u8], output: &'a mut [u8] },
    /// The heavy part of FZ's work, which is offered if the whole was declined.
    FzBody(fz::Body<'a>),
}

impl<'a> Context<'a> {
    pub const fn new(team: Team<'a>) -> Context<'a> {
        Context { team, in_host: false, delegate: None }
    }

    /// A copy of this context for the thread that is inside HDF5.
    pub fn in_host(self) -> Context<'a> {
        Context { in_host: true, ..self }
    }

    fn offer(self, stage: &Stage, direction: Direction, data: Data) -> Option<usize> {
        self.delegate?.run(Work { stage, direction, data })
    }
}

impl Stage {
    /// A stage that no dataset lists, and so no other process can run.
    pub fn unlisted(filter: Filter, optional: bool) -> Stage {
        Stage { filter, spec: FilterSpec::new(0, optional, Vec::new()) }
    }

    pub(super) fn may_skip(&self) -> bool {
        self.spec.is_optional() && self.filter.may_decline()
    }

    /// Whether an input of that length is worth another process's while. Only our own filters are sure to be there.
    pub fn is_portable(&self, len: usize) -> bool {
        let is_ours = self.spec.id != 0 && !matches!(self.filter, Filter::Foreign(_) | Filter::HostDeflate(_));
        is_ours && !self.filter.is_quick() && PORTABLE_BYTES.contains(&len)
    }

    /// Encodes, and returns false if the filter is optional and has declined the chunk.
    pub(super) fn apply(&self, context: Context, input: &[u8], output: &mut Buffer) -> Result<bool, Error> {
        match self.encode(context, input, output) {
            Ok(()) => Ok(true),
            Err(Error::Encode(..)) if self.may_skip() => Ok(false),
            Err(error) => Err(error),
        }
    }

    pub fn encode(&self, context: Context, input: &[u8], output: &mut Buffer) -> Result<(), Error> {
        output.make_room(self.filter.bound(input.len()))?;
        if let Some(len) = context.offer(self, Direction::Write, Data::Chunk { input, output: output.space() }) {
            output.set_len(len);
            return Ok(());
        }
        let _occupied = context.delegate.and_then(Delegate::occupy);
        let Filter::Fz(fz) = &self.filter else {
            return self.filter.encode(context.team, input, output, context.in_host);
        };
        let encoded =
            fz.encode(input, output.space(), |body| context.offer(self, Direction::Write, Data::FzBody(body)));
        output.set_len(encoded.map_err(|cause| Error::Encode(self.filter.name(), cause.into()))?);
        Ok(())
    }

    pub fn decode(&self, context: Context, input: &[u8], output: &mut Buffer) -> Result<(), Error> {
        let len = self.decode_into(context, input, output.space())?;
        output.set_len(len);
        Ok(())
    }

    /// Decodes `input`, and returns the decoded length.
    pub(super) fn decode_into(&self, context: Context, input: &[u8], output: &mut [u8]) -> Result<usize, Error> {
        if let Some(len) = context.offer(self, Direction::Read, Data::Chunk { input, output }) {
            return Ok(len);
        }
        let Filter::Fz(fz) = &self.filter else { return self.filter.decode(input, output) };
        let decoded = fz.decode(input, output, |body| context.offer(self, Direction::Read, Data::FzBody(body)));
        decoded.map_err(|cause| Error::Decode(self.filter.name(), cause.into()))
    }

    /// The quickest encoding that the same filter reads, if that is much quicker than this stage's.
    pub fn cheapest(&self) -> Option<Stage> {
        let filter = match self.filter {
            Filter::Deflate { level: 1.., .. } => Filter::Deflate { level: 0, planes: 1 },
            Filter::Zstd { level: 0.. } => Filter::Zstd { level: zstd::zstd_safe::min_c_level() },
            _ => return None,
        };
        Some(Stage::unlisted(filter, self.spec.is_optional()))
    }
}
