//! `H5JET_COMPRESS`: gives new datasets the filters that the user chose, and keeps that from surprising the program.
//!
//! These modules read the file, which may run the program's code. So they run with the state unlocked, and know nothing
//! of the state.

pub mod as_requested;
pub mod coordinates;
pub mod copies;
pub mod create;
pub mod direct;
mod forms;
pub mod labels;
pub mod missing_values;
mod record;
mod shared;

pub use forms::with_checksum;
pub use record::{Record, completed};
pub use shared::Rules;
