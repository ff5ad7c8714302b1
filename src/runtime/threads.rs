//! The program's own threads, as /proc shows them. Our own threads all have names that begin with "h5jet".

use std::cell::Cell;
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use h5jet_guest::{STACK, without_signals};

use super::proc::{Proc, Stat};

/// How often [`end_with_the_program`] looks.
const INTERVAL: Duration = Duration::from_millis(500);

/// A bit for each thread that has used HDF5. Some threads share a bit, and no bit is ever cleared.
static CALLERS: [AtomicU64; 512] = [const { AtomicU64::new(0) }; 512];

/// One of the program's threads, other than the caller.
pub struct OtherThread {
    pub is_asleep: bool,
    pub may_use_hdf5: bool,
}

/// Takes note that this thread uses HDF5.
pub fn note_caller() {
    thread_local!(static IS_NOTED: Cell<bool> = const { Cell::new(false) });
    if !IS_NOTED.replace(true) {
        let (word, bit) = caller_bit(rustix::thread::gettid().as_raw_pid());
        word.fetch_or(bit, SeqCst);
    }
}

fn caller_bit(thread: i32) -> (&'static AtomicU64, u64) {
    (&CALLERS[thread as usize / 64 % CALLERS.len()], 1 << (thread % 64))
}

/// The program's living threads, apart from the caller; none if /proc does not tell.
pub fn others() -> Option<Vec<OtherThread>> {
    let own = rustix::thread::gettid().as_raw_pid();
    let main = std::process::id() as i32;
    let proc = Proc::system();
    let threads = proc.own_threads()?;
    let describe = |thread: &i32| {
        let Stat { name, state, .. } = proc.stat(&format!("self/task/{thread}"))?;
        let is_ours = *thread == own || *thread != main && name.starts_with("h5jet");
        let (word, bit) = caller_bit(*thread);
        let other = OtherThread { is_asleep: state == 'S', may_use_hdf5: word.load(SeqCst) & bit != 0 };
        (!is_ours && !matches!(state, 'Z' | 'X')).then_some(other)
    };
    threads.contains(&own).then(|| threads.iter().filter_map(describe).collect())
}

/// Starts a thread that exits the process once only our threads are left. Call this before starting threads that never
/// end: a process whose main thread has left by `pthread_exit` exits only with its last thread.
pub fn end_with_the_program() {
    static WATCHING: Once = Once::new();
    let watch = || {
        let main_has_left =
            || Proc::system().stat(&format!("self/task/{}", std::process::id())).is_some_and(|main| main.state == 'Z');
        while !(main_has_left() && others().is_some_and(|others| others.is_empty())) {
            std::thread::sleep(INTERVAL);
        }
        std::process::exit(0)
    };
    let thread = std::thread::Builder::new().name("h5jet watch".into()).stack_size(STACK);
    WATCHING.call_once(|| {
        let _ = without_signals(|| thread.spawn(watch));
    });
}
