//! The process that collects the journals of a job's processes, and makes one report when the program ends.

use std::ffi::OsString;
use std::fs::Metadata;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::{Instant, SystemTime};

use h5jet::runtime::exit_status::inode;
use h5jet::runtime::report::job::{self, Message};
use h5jet::runtime::report::{JobReport, emit};
use h5jet::runtime::settings::ReportTo;
use rustix::process::{Resource, getrlimit, setrlimit};

use crate::companion::{self, Program};

/// Starts the collector of a job within the `outer` ones, and returns the variable that leads the job's processes to
/// it. If there can be no collector, each process makes its own report.
#[allow(unsafe_code)]
pub fn start(destination: &ReportTo, outer: &[String]) -> Option<(&'static str, OsString)> {
    let (name, listener) = job::listen(destination).ok()?;
    let (started, clock) = (SystemTime::now(), Instant::now());
    let socket = listener.as_raw_fd();
    // Stderr is for saying that the report could not be written. But a pipe's reader may be waiting for it to close.
    let is_pipe = |found: Metadata| found.file_type().is_fifo() || found.file_type().is_socket();
    let warns = !std::fs::metadata("/proc/self/fd/2").is_ok_and(is_pipe);
    let keeps = |fd| fd == socket || warns && fd == libc::STDERR_FILENO || is_destination(fd, destination);
    let work = move |program: &Program| {
        let (report, waiting_program) = collect(listener, program);
        heed_signals();
        if let Some(report) = report.finish(clock.elapsed()) {
            emit(&report, destination, started, false);
        }
        drop(waiting_program);
    };
    // The collector outlasts a signal to the whole job, such as that of Ctrl-C.
    // SAFETY: we have one thread, and the collector uses only the descriptors that it keeps.
    h5jet_guest::without_signals(|| unsafe { companion::start(keeps, work) });
    Some(("H5JET_JOBS", [&[name], outer].concat().join(",").into()))
}

/// Lets later signals end the collector, whose output may block. Those that came while the job ran are discarded.
#[allow(unsafe_code)]
fn heed_signals() {
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
        // SAFETY: the set is plain data, and no handler is installed.
        unsafe {
            let (before, mut set) = (libc::signal(signal, libc::SIG_IGN), std::mem::zeroed());
            libc::sigaddset(&mut set, signal);
            libc::sigprocmask(libc::SIG_UNBLOCK, &set, std::ptr::null_mut());
            libc::signal(signal, before);
        }
    }
}

/// Whether the report goes to a descriptor: to stderr, or as through `/dev/stdout` or a shell's `>(…)`.
fn is_destination(fd: RawFd, destination: &ReportTo) -> bool {
    let ReportTo::File(path) = destination else { return fd == libc::STDERR_FILENO };
    inode(path).is_some_and(|file| inode(Path::new(&format!("/proc/self/fd/{fd}"))) == Some(file))
}

/// Takes in journals until the program ends. Returns too the connection on which the program waits, if it was able to
/// say that it is ending.
fn collect(listener: UnixListener, program: &Program) -> (JobReport, Option<UnixStream>) {
    // Each running process of the job takes a descriptor.
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    let _ = setrlimit(Resource::Nofile, limit);
    let mut report = JobReport::default();
    loop {
        let has_ended = program.await_end(Some(listener.as_fd()));
        for stream in listener.incoming().map_while(Result::ok) {
            match job::receive(&stream, program.id) {
                Some(Message::Journal(journal)) => report.follow(journal),
                Some(Message::End) => return (report, Some(stream)),
                None => {}
            }
        }
        if has_ended {
            return (report, None);
        }
    }
}
