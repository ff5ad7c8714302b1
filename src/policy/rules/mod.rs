//! `H5JET_COMPRESS`: gives new datasets the filters that the user chose, and keeps that from surprising the program.
//!
//! All of this reads the file, which may run the program's code. So it runs with the state unlocked, and knows nothing of it.

pub mod as_requested;
mod coordinates;
pub mod copies;
pub mod create;
pub mod direct;
mod forms;
pub mod missing_values;
mod record;
mod shared;

pub use record::Record;
pub use shared::Rules;
