//! What our code needs to run on the threads of someone else's program, whose stack may be small, whose floating-point
//! mode may trap, and whose signal handlers are its own.

#![deny(unsafe_code)]
#![warn(clippy::undocumented_unsafe_blocks)]

mod cancellation;
mod float_mode;
mod panic;
mod scratch;
mod system;

pub use cancellation::{cancellation_point, without_cancellation};
pub use float_mode::{FloatMode, in_default_mode};
pub use panic::Panic;
pub use scratch::with_scratch;
pub use system::{STACK, is_this_thread, page_size, thread_number, without_signals};
