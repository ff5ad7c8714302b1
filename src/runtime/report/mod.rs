//! Counts what happens to each dataset, and tells the user.

mod advice;
mod device;
pub mod job;
mod journal;
mod ledger;
mod merge;
mod output;
mod recorder;
mod row;
pub mod rules;
mod summary;
mod table;
mod units;

pub use advice::DISABLED;
pub use device::DeviceRow;
pub use journal::Journal;
pub use merge::JobReport;
pub use output::{emit, ends_on_stderr, with_process_id};
pub use recorder::Recorder;
pub use row::Subject;
pub use summary::Report;
