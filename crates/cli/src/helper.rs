//! A process that helps the node's other ranks on behalf of this rank, which may never load the connector.

#![allow(unsafe_code)]

use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::time::Duration;

use h5jet::runtime::proc::Proc;
use h5jet::runtime::settings::Settings;
use h5jet::runtime::settings::place;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, getpid, pidfd_open, test_kill_process};

/// Starts the helper process, which ends with this process. Returns once the helper is at work or has given up, which
/// costs only time.
pub fn start(settings: &Settings) {
    let place = place::find(settings.node.as_deref());
    let rank = getpid();
    let Ok((mut ready, mut announce)) = std::io::pipe() else { return };
    // SAFETY: we have one thread, and neither child returns from here.
    unsafe {
        match libc::fork() {
            // As an orphan the helper is no child of the program's, whose `wait` would otherwise never end.
            0 if libc::fork() == 0 => {
                close_all_but(announce.as_raw_fd());
                if h5jet_offload::node::help(&place, settings.threads) {
                    let _ = announce.write(&[0]);
                    await_end(rank);
                }
                libc::_exit(0)
            }
            0 => libc::_exit(0),
            ..0 => {}
            child => {
                libc::waitpid(child, std::ptr::null_mut(), 0);
            }
        }
    }
    drop(announce);
    let _ = ready.read(&mut [0]);
}

/// Closes every descriptor but `kept`, since launchers wait for a rank's pipes and sockets to close.
///
/// # Safety
/// No other descriptor may be used again.
unsafe fn close_all_but(kept: i32) {
    for fd in Proc::system().own_descriptors().into_iter().flatten().filter(|fd| *fd != kept) {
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

fn await_end(process: Pid) {
    let watched = pidfd_open(process, PidfdFlags::empty());
    // Linux has had pidfds only since 5.3.
    if watched.and_then(|fd| poll(&mut [PollFd::new(&fd, PollFlags::IN)], None)).is_err() {
        while test_kill_process(process).is_ok() {
            std::thread::sleep(Duration::from_millis(250));
        }
    }
}
