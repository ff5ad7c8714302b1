//! A progress bar for a call that stores chunks for long, drawn by the calling thread.
//!
//! The bar is drawn by hand since the usual crates would make the plugin need libm.

use std::time::{Duration, Instant};

/// How long a call runs before its bar appears.
const DELAY: Duration = Duration::from_millis(500);
const INTERVAL: Duration = Duration::from_millis(100);
const WIDTH: u64 = 20;
const ERASE: &str = "\r\x1b[2K";

/// A bar on stderr, which is erased when it is dropped.
pub struct ProgressBar {
    next_drawing: Instant,
    done: u64,
    expected: u64,
    drawn: bool,
}

impl ProgressBar {
    /// A bar for about `expected` chunks.
    pub fn new(expected: u64) -> ProgressBar {
        ProgressBar { next_drawing: Instant::now() + DELAY, done: 0, expected, drawn: false }
    }

    /// Counts a stored chunk.
    pub fn advance(&mut self) {
        let now = Instant::now();
        self.done += 1;
        if now >= self.next_drawing {
            self.next_drawing = now + INTERVAL;
            let (done, all) = (self.done, self.expected.max(self.done));
            let bar = "=".repeat((WIDTH * done / all) as usize);
            let width = WIDTH as usize;
            self.drawn |= show(&format!("{ERASE}h5jet: storing [{bar:width$}] {done}/{all} chunks"));
        }
    }
}

impl Drop for ProgressBar {
    fn drop(&mut self) {
        if self.drawn {
            show(ERASE);
        }
    }
}

/// Prints `text` if stderr is a terminal that can erase, and the program is its foreground job. Returns whether the
/// text was printed.
#[allow(unsafe_code)]
fn show(text: &str) -> bool {
    // SAFETY: neither has preconditions; the first gives -1 for anything but our own terminal.
    let watched = unsafe { libc::tcgetpgrp(libc::STDERR_FILENO) == libc::getpgrp() };
    let erases = || std::env::var_os("TERM").is_none_or(|kind| kind != "dumb");
    watched && erases() && crate::runtime::stderr::print(text)
}
