//! An HDF5 VOL connector that assembles and filters chunks on every core.
//!
//! Imports point one way: [`vol`] uses `policy`, which uses [`runtime`]. `docs/internals/architecture.md` describes
//! the whole.

#![deny(unsafe_code)]
#![warn(clippy::undocumented_unsafe_blocks)]

mod policy;
#[cfg(test)]
mod policy_tests;
pub mod runtime;
pub mod vol;

/// The connector's decisions about new datasets, by which `h5jet advise` foresees what a rule will do.
pub mod decisions {
    pub use crate::policy::rules::coordinates::{
        LISTS, has_attributes_of_one, is_named_as_one, is_shaped_as_one, listed_names,
    };
    pub use crate::policy::rules::create::{MIN_BYTES, chunk_for};
    pub use crate::policy::rules::labels::LABEL;
    pub use crate::policy::rules::missing_values::declared_marks;
    pub use crate::policy::rules::{Record, completed, with_checksum};
}
