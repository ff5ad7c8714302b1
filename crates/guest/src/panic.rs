//! Stops a panic before it reaches C, which cannot unwind.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// The message of a caught panic, which is returned as an error.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("internal error, please report it: {0}")]
pub struct Panic(pub String);

/// The stack that work needs, in bytes. With less left, as on a program's small thread, the work moves to a stack of
/// `SPARE_STACK` bytes.
const NEEDED_STACK: usize = 512 << 10;
const SPARE_STACK: usize = 2 << 20;

impl Panic {
    /// Runs `work` with enough stack, and stops any panic.
    pub fn catch<T>(work: impl FnOnce() -> T) -> Result<T, Panic> {
        /// Keeps the work's frame from being made before the stack has been checked.
        #[inline(never)]
        fn apart<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        let on_enough_stack = || stacker::maybe_grow(NEEDED_STACK, SPARE_STACK, || apart(work));
        catch_unwind(AssertUnwindSafe(on_enough_stack)).map_err(Panic::from_payload)
    }

    #[cold]
    fn from_payload(payload: Box<dyn Any + Send>) -> Panic {
        match payload.downcast::<String>() {
            Ok(message) => Panic(*message),
            Err(payload) => Panic(payload.downcast_ref::<&str>().unwrap_or(&"a panic").to_string()),
        }
    }
}
