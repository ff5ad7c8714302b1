//! The timeline for `H5JET_TRACE`, in Chrome's JSON array format.
//!
//! That format allows the closing bracket to be missing, so the trace of a killed program opens too. The file is open
//! only while we append to it: a program may close descriptors that are not its own, and reuse their numbers.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use h5jet_core::meter::{Activity, Timeline};
use parking_lot::Mutex;

use super::report::with_process_id;
use super::stderr::warn;

const BUFFER_BYTES: usize = 64 << 10;
/// The largest trace, which is about as much as Perfetto opens in a browser.
const MAX_BYTES: usize = 500 << 20;

pub struct TraceFile {
    /// The file's path, in which `%p` stands for the process id.
    pattern: PathBuf,
    is_on: AtomicBool,
    sink: Mutex<Sink>,
}

#[derive(Default)]
struct Sink {
    buffer: Vec<u8>,
    written: usize,
    named_threads: Vec<i32>,
}

impl TraceFile {
    pub fn new(pattern: PathBuf) -> TraceFile {
        TraceFile { pattern, is_on: AtomicBool::new(true), sink: Mutex::default() }
    }

    /// Starts a forked child's trace, if the pattern gives the child a file of its own. Otherwise tracing stops.
    pub fn restart_in_child(&self) {
        self.is_on.store(false, Relaxed);
        if with_process_id(&self.pattern) != self.pattern
            && let Some(mut sink) = self.sink.try_lock()
        {
            *sink = Sink::default();
            self.is_on.store(true, Relaxed);
        }
    }

    /// Writes the rest of the trace, and its closing bracket.
    pub fn finish(&self) {
        if self.is_on.load(Relaxed) {
            self.flush(&mut self.sink.lock(), true);
        }
    }

    /// Appends the buffer to the file. A process that traced nothing, such as a helper of the program's, leaves the
    /// file alone.
    fn flush(&self, sink: &mut Sink, is_last: bool) {
        if !self.is_on.load(Relaxed) || sink.is_empty() {
            return;
        }
        let path = with_process_id(&self.pattern);
        let is_full = sink.written >= MAX_BYTES;
        if is_last || is_full {
            sink.buffer.extend(b"]\n");
        }
        let outcome = sink.append_to(&path);
        let path = path.display();
        if let Err(error) = &outcome {
            warn(format_args!("cannot write the trace to {path}: {error}; set H5JET_TRACE to a writable file"));
        } else if is_full {
            warn(format_args!("the trace in {path} ends here, at its limit of {} MiB", MAX_BYTES >> 20));
        }
        self.is_on.store(outcome.is_ok() && !is_last && !is_full, Relaxed);
    }
}

impl Timeline for TraceFile {
    fn now(&self) -> Option<f64> {
        self.is_on.load(Relaxed).then(microseconds)
    }

    fn record(&self, activity: Activity, start: f64) {
        let end = microseconds();
        let thread = rustix::thread::gettid().as_raw_pid();
        let name = format!("{activity:?}").to_lowercase();
        let place = format!(r#""pid":{},"tid":{thread}"#, std::process::id());
        let mut sink = self.sink.lock();
        if !sink.named_threads.contains(&thread) {
            sink.named_threads.push(thread);
            let role = if std::thread::current().name() == Some("h5jet") { "h5jet worker" } else { "program" };
            sink.push(format_args!(r#"{{"ph":"M","name":"thread_name",{place},"args":{{"name":"{role}"}}}}"#));
        }
        sink.push(format_args!(r#"{{"ph":"X","name":"{name}",{place},"ts":{start:.3},"dur":{:.3}}}"#, end - start));
        if sink.buffer.len() >= BUFFER_BYTES {
            self.flush(&mut sink, false);
        }
    }
}

impl Sink {
    fn is_empty(&self) -> bool {
        self.written + self.buffer.len() == 0
    }

    fn push(&mut self, event: std::fmt::Arguments) {
        let before = if self.is_empty() { '[' } else { ',' };
        let _ = writeln!(self.buffer, "{before}{event}");
    }

    fn append_to(&mut self, path: &Path) -> std::io::Result<()> {
        let first = self.written == 0;
        let mut file = OpenOptions::new().create(true).write(true).truncate(first).append(!first).open(path)?;
        self.written += self.buffer.len();
        file.write_all(&std::mem::take(&mut self.buffer))
    }
}

/// The time on the clock that every process shares, so that the traces of ranks line up.
#[allow(unsafe_code)]
fn microseconds() -> f64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call fills in the structure.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    now.tv_sec as f64 * 1e6 + now.tv_nsec as f64 / 1e3
}
