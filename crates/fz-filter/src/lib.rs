//! FZ as an ordinary HDF5 filter, for any HDF5 from 1.10 on. The stand-alone plugin and the connector both register it.

#![warn(clippy::undocumented_unsafe_blocks)]

mod class;
mod open_marks;

pub use class::{ID, class, function_address, register, set_on_list};
pub use open_marks::{keep_everything, keep_marks};
