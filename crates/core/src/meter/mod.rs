//! Measures the work: counts for each dataset and for all, and a timeline.

mod counters;
mod meters;
mod tally;
mod tracer;

pub use counters::Count;
pub use meters::Meters;
pub use tally::{Figure, Observer, Reasons, Sources, Tally};
pub use tracer::{Activity, Span, Timeline, Tracer};
