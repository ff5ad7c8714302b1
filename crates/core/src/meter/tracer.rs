//! Reports what each thread is doing to a timeline, if the front end keeps one.

use crate::Direction;

/// What a thread is doing. Users see the variants' names, in lower case, in a trace.
#[derive(Clone, Copy, Debug)]
pub enum Activity {
    /// All of one of the program's calls, as far as it is ours.
    Write,
    Read,
    /// A write-back of held chunks.
    Settle,
    Gather,
    Filter,
    Store,
    Fetch,
    Unfilter,
    Scatter,
    /// A wait for another thread, or for memory.
    Wait,
}

impl Activity {
    pub fn calling(direction: Direction) -> Activity {
        if direction == Direction::Write { Activity::Write } else { Activity::Read }
    }

    pub fn filtering(direction: Direction) -> Activity {
        if direction == Direction::Write { Activity::Filter } else { Activity::Unfilter }
    }
}

/// A front end's record of what each thread did, and when.
pub trait Timeline: Sync {
    /// The time in microseconds, or none while nothing is being recorded.
    fn now(&self) -> Option<f64>;
    /// Records that this thread has been doing `activity` since `start`.
    fn record(&self, activity: Activity, start: f64);
}

/// A reference to a [`Timeline`], if there is one. The default has none.
#[derive(Clone, Copy, Default)]
pub struct Tracer(pub Option<&'static dyn Timeline>);

impl Tracer {
    /// Begins an activity, which lasts until the result is dropped.
    #[inline]
    pub fn span(self, activity: Activity) -> Option<Span> {
        let timeline = self.0?;
        Some(Span { timeline, activity, start: timeline.now()? })
    }
}

/// An activity under way, which is recorded when the span is dropped.
pub struct Span {
    timeline: &'static dyn Timeline,
    activity: Activity,
    start: f64,
}

impl Drop for Span {
    fn drop(&mut self) {
        self.timeline.record(self.activity, self.start);
    }
}
