//! A process of ours that runs beside the program, unseen by the program's `wait`.

#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};

use h5jet::runtime::proc::Proc;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, child_subreaper, getpid, pidfd_open};

/// How often to look for the program's end on Linux before 5.3, which has no pidfds.
const INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 250_000_000 };

/// The process that started a companion, and then became the program.
pub struct Program {
    pub id: Pid,
    watch: Option<OwnedFd>,
}

impl Program {
    /// Waits until the program has ended, or `other` can be read. Returns whether the program has ended.
    pub fn await_end(&self, other: Option<BorrowedFd>) -> bool {
        let mut files: Vec<_> = other.iter().map(|file| PollFd::new(file, PollFlags::IN)).collect();
        files.extend(self.watch.iter().map(|watch| PollFd::new(watch, PollFlags::IN)));
        loop {
            let _ = poll(&mut files, self.watch.is_none().then_some(&INTERVAL));
            let has_ended = match files.last() {
                Some(watch) if self.watch.is_some() => !watch.revents().is_empty(),
                _ => self.looks_ended(),
            };
            if has_ended || other.is_some() && !files[0].revents().is_empty() {
                return has_ended;
            }
        }
    }

    /// Whether the process is gone or waits to be reaped. One whose main thread has left may still have others.
    fn looks_ended(&self) -> bool {
        let field = |name| Proc::system().status(&self.id.as_raw_pid().to_string(), name);
        field("State").is_none_or(|state| state.starts_with('Z') && field("Threads").is_none_or(|count| count == "1"))
    }
}

/// Runs `work` in a new process, if one can be started. That process has only the descriptors that `keeps` chooses,
/// since launchers wait for a program's pipes and sockets to close.
///
/// # Safety
/// This process must have one thread, and `work` may use no other descriptor that is open now.
pub unsafe fn start(keeps: impl Fn(RawFd) -> bool, work: impl FnOnce(&Program)) {
    let program = Program { id: getpid(), watch: pidfd_open(getpid(), PidfdFlags::empty()).ok() };
    // SAFETY: the caller's promises. The new process never returns from here.
    unsafe {
        if fork_unseen() {
            close_all_but(|fd| keeps(fd) || program.watch.as_ref().is_some_and(|watch| watch.as_raw_fd() == fd));
            let _ = catch_unwind(AssertUnwindSafe(|| work(&program)));
            libc::_exit(0);
        }
    }
}

/// Forks an orphan, which is no child of the program's, and returns true in it. A container's first process would adopt
/// the orphan, so it gets a child without an exit signal instead, which `wait` passes over.
///
/// # Safety
/// This process must have one thread.
unsafe fn fork_unseen() -> bool {
    // SAFETY: the caller's promise. With no flags and no stack, `clone` copies the process as `fork` does.
    unsafe {
        if getpid().is_init() || child_subreaper().is_ok_and(|flag| flag.is_some()) {
            return libc::syscall(libc::SYS_clone, 0usize, 0usize, 0usize, 0usize, 0usize) == 0;
        }
        match libc::fork() {
            0 if libc::fork() == 0 => true,
            0 => libc::_exit(0),
            ..0 => false,
            child => {
                libc::waitpid(child, std::ptr::null_mut(), 0);
                false
            }
        }
    }
}

/// # Safety
/// No descriptor that this closes may be used again.
unsafe fn close_all_but(keeps: impl Fn(RawFd) -> bool) {
    for fd in Proc::system().own_descriptors().into_iter().flatten().filter(|fd| !keeps(*fd)) {
        // SAFETY: the caller's promise.
        unsafe { libc::close(fd) };
    }
    // Lest a message go to whatever takes a standard stream's number.
    while let Ok(null) = std::fs::File::open("/dev/null")
        && null.as_raw_fd() <= 2
    {
        std::mem::forget(null);
    }
}
