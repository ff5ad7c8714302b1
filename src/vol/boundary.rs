//! The connector's one panic boundary. Every entry from C runs its work through one of these functions, and only
//! decodes and forwards outside them.
//!
//! A forwarded call must stay outside, as all do but a dataset's creation under a rule. The program may leave one by a
//! C++ exception, `pthread_exit` or cancellation, and catching any of those aborts the process. For the same reason the
//! callbacks are `extern "C-unwind"`.

use h5jet_guest::{Panic, without_cancellation};

/// Runs work of our own to its end, on a larger stack if the program's is nearly used up.
#[inline]
pub fn run<T>(work: impl FnOnce() -> T) -> Result<T, Panic> {
    without_cancellation(|| Panic::catch(work))
}

/// Runs work of our own whose failure nobody could be told of. The panic's message has been printed.
pub fn run_quietly(work: impl FnOnce()) {
    let _ = run(work);
}
