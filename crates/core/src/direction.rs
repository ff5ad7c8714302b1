//! Which way data moves.

use crate::meter::Activity;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    /// From the program's memory into chunks, which are encoded.
    Write,
    /// From chunks, which are decoded, into the program's memory.
    Read,
}

impl Direction {
    /// What a call in this direction is called in the trace.
    pub fn activity(self) -> Activity {
        if self == Direction::Write { Activity::Write } else { Activity::Read }
    }

    /// What running a filter in this direction is called in the trace.
    pub fn filtering(self) -> Activity {
        if self == Direction::Write { Activity::Filter } else { Activity::Unfilter }
    }
}
