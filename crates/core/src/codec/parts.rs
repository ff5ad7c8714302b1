//! Shares one large chunk between threads.

use crate::meter::Activity;
use crate::pool::Team;

/// A chunk of twice this many bytes or more is filtered in parts of about this size, side by side. Deflate, being
/// slower, has smaller parts of its own.
pub const PART: usize = 1 << 20;

/// Shares out the parts of a chunk. A lone part gets no span, since the trace already covers it.
pub fn in_parts<I: Send, T: Send>(team: Team, parts: impl Iterator<Item = I>, work: impl Fn(I) -> T + Sync) -> Vec<T> {
    let several = parts.size_hint().1 != Some(1);
    let tracer = team.tracer();
    team.map(parts, |part| {
        let _span = if several { tracer.span(Activity::Filter) } else { None };
        work(part)
    })
}
