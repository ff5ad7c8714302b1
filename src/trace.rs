//! The timeline for `H5JET_TRACE`, in Chrome's JSON array format.
//!
//! That format allows the closing bracket to be missing, so the trace of a killed program opens too. The file is open
//! only while we append to it: a program may close descriptors that are not its own, and reuse their numbers.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::config::Settings;
use crate::log::warn;
use crate::report::with_process_id;

const BUFFER_BYTES: usize = 64 << 10;
/// About as much as Perfetto opens in a browser.
const MAX_BYTES: usize = 500 << 20;

static ON: AtomicBool = AtomicBool::new(false);
static SINK: Mutex<Sink> = Mutex::new(Sink::NEW);

struct Sink {
    buffer: Vec<u8>,
    written: usize,
    named_threads: Vec<i32>,
}

#[derive(Clone, Copy, Debug)]
pub enum Activity {
    /// All of one of the program's calls, as far as it is ours.
    Write,
    Read,
    Settle,
    Gather,
    Filter,
    Store,
    Fetch,
    Unfilter,
    Scatter,
    /// For another thread, or for memory.
    Wait,
}

/// An activity that lasts until this is dropped.
pub struct Span(Activity, f64);

pub fn span(activity: Activity) -> Option<Span> {
    ON.load(Relaxed).then(|| Span(activity, system::microseconds()))
}

pub fn start() {
    ON.store(Settings::get().trace.is_some(), Relaxed);
}

/// A forked child traces only if it has a file of its own.
pub fn restart_in_child() {
    let own_file = Settings::get().trace.as_ref().is_some_and(|pattern| with_process_id(pattern) != *pattern);
    ON.store(own_file && SINK.try_lock().map(|mut sink| *sink = Sink::NEW).is_some(), Relaxed);
}

pub fn finish() {
    if ON.load(Relaxed) {
        SINK.lock().flush(true);
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        let (Span(activity, start), end) = (&*self, system::microseconds());
        let (name, thread) = (format!("{activity:?}").to_lowercase(), system::thread_id());
        let place = format!(r#""pid":{},"tid":{thread}"#, std::process::id());
        let mut sink = SINK.lock();
        if !sink.named_threads.contains(&thread) {
            sink.named_threads.push(thread);
            let role = if std::thread::current().name() == Some("h5jet") { "h5jet worker" } else { "program" };
            sink.push(format_args!(r#"{{"ph":"M","name":"thread_name",{place},"args":{{"name":"{role}"}}}}"#));
        }
        sink.push(format_args!(r#"{{"ph":"X","name":"{name}",{place},"ts":{start:.3},"dur":{:.3}}}"#, end - start));
        if sink.buffer.len() >= BUFFER_BYTES {
            sink.flush(false);
        }
    }
}

impl Sink {
    const NEW: Sink = Sink { buffer: Vec::new(), written: 0, named_threads: Vec::new() };

    fn is_empty(&self) -> bool {
        self.written + self.buffer.len() == 0
    }

    fn push(&mut self, event: std::fmt::Arguments) {
        let before = if self.is_empty() { '[' } else { ',' };
        let _ = writeln!(self.buffer, "{before}{event}");
    }

    /// A process that traced nothing, such as a helper of the program's, leaves the file alone.
    fn flush(&mut self, last: bool) {
        let Some(pattern) = Settings::get().trace.as_ref().filter(|_| ON.load(Relaxed) && !self.is_empty()) else {
            return;
        };
        let (path, full) = (with_process_id(pattern), self.written >= MAX_BYTES);
        if last || full {
            self.buffer.extend(b"]\n");
        }
        let outcome = self.append_to(&path);
        let path = path.display();
        match &outcome {
            Err(error) => {
                warn(format_args!("cannot write the trace to {path}: {error}; set H5JET_TRACE to a writable file"))
            }
            Ok(()) if full => {
                warn(format_args!("the trace in {path} ends here, at its limit of {} MiB", MAX_BYTES >> 20))
            }
            Ok(()) => {}
        }
        ON.store(outcome.is_ok() && !last && !full, Relaxed);
    }

    fn append_to(&mut self, path: &Path) -> std::io::Result<()> {
        let first = self.written == 0;
        let mut file = OpenOptions::new().create(true).write(true).truncate(first).append(!first).open(path)?;
        self.written += self.buffer.len();
        file.write_all(&std::mem::take(&mut self.buffer))
    }
}

#[allow(unsafe_code)]
mod system {
    /// On the clock that every process shares, so that the traces of ranks line up.
    pub fn microseconds() -> f64 {
        let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: it fills in the structure.
        unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
        now.tv_sec as f64 * 1e6 + now.tv_nsec as f64 / 1e3
    }

    pub fn thread_id() -> i32 {
        // SAFETY: no preconditions. glibc had no wrapper for this before 2.30.
        unsafe { libc::syscall(libc::SYS_gettid) as i32 }
    }
}
