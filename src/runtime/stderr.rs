//! Our messages on stderr.
//!
//! A program may close descriptor 2, or start without it. The next file that it opens then gets that number, and a line
//! of ours would land in its data. So we note which file stderr is when we are loaded, and write to no other.

use std::fmt::Display;
use std::os::fd::{BorrowedFd, IntoRawFd, RawFd};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use rustix::fs::{FileType, OFlags, fcntl_getfl, fstat};
use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_getfd};

const STDERR: RawFd = 2;
/// The lowest number for our duplicate of stderr. Programs count on getting the lowest numbers.
const LOWEST_COPY: RawFd = 200;

/// The device and inode of stderr; none if descriptor 2 was something else when we first looked.
static ORIGINAL: LazyLock<Option<(u64, u64)>> = LazyLock::new(|| {
    let file = identity(STDERR)?;
    if looks_inherited() { Some(file) } else { None }
});
/// Our duplicate of stderr, or -1.
static COPY: AtomicI32 = AtomicI32::new(-1);

#[allow(unsafe_code)]
fn borrow(number: RawFd) -> Option<BorrowedFd<'static>> {
    // SAFETY: a call on a number that is not open only fails, and nothing is written before `identity` has been
    // checked.
    (number >= 0).then(|| unsafe { BorrowedFd::borrow_raw(number) })
}

fn identity(number: RawFd) -> Option<(u64, u64)> {
    fstat(borrow(number)?).ok().map(|status| (status.st_dev, status.st_ino))
}

/// Whether descriptor 2 can be a stream that the program was started with. Python and Fortran open their own files to
/// be closed on exec, and HDF5 opens its files for reading too.
fn looks_inherited() -> bool {
    let Some(stderr) = borrow(STDERR) else { return false };
    let (Ok(status), Ok(flags)) = (fstat(stderr), fcntl_getfl(stderr)) else { return false };
    let is_named_file = FileType::from_raw_mode(status.st_mode).is_file() && status.st_nlink > 0;
    let is_log = !flags.contains(OFlags::RDWR) || flags.contains(OFlags::APPEND) || identity(1) == identity(STDERR);
    fcntl_getfd(stderr).is_ok_and(|flags| !flags.contains(FdFlags::CLOEXEC)) && (is_log || !is_named_file)
}

/// Notes which file stderr is, and sends the messages of our panics there.
pub fn start() {
    LazyLock::force(&ORIGINAL);
    std::panic::set_hook(Box::new(|panic| warn(panic)));
}

/// Keeps stderr within reach for a report at exit, by which time programs such as NCO have closed it.
pub fn hold() {
    if let Some(Ok(copy)) = stderr().map(|stderr| fcntl_dupfd_cloexec(stderr, LOWEST_COPY)) {
        COPY.store(copy.into_raw_fd(), Relaxed);
    }
}

/// Closes our duplicate of stderr. In a forked child, the duplicate would keep a pipe's reader waiting after the child
/// had closed its stderr.
#[allow(unsafe_code)]
pub fn release() {
    let copy = COPY.swap(-1, Relaxed);
    if ORIGINAL.is_some() && identity(copy) == *ORIGINAL {
        // SAFETY: the descriptor is still our duplicate.
        unsafe { libc::close(copy) };
    }
}

/// A descriptor for the original stderr, if there still is one.
pub fn stderr() -> Option<BorrowedFd<'static>> {
    let original = (*ORIGINAL)?;
    [STDERR, COPY.load(Relaxed)].into_iter().find(|number| identity(*number) == Some(original)).and_then(borrow)
}

/// A writer to the original stderr, which fails if that is gone.
pub struct Stderr;

impl std::io::Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        Ok(rustix::io::write(stderr().ok_or(std::io::ErrorKind::NotConnected)?, bytes)?)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Prints text as it is, and says whether that worked.
pub fn print(text: &str) -> bool {
    std::io::Write::write_all(&mut Stderr, text.as_bytes()).is_ok()
}

/// Prints one line.
pub fn warn(message: impl Display) {
    print(&format!("h5jet: {}\n", printable(&message.to_string())));
}

/// Escapes control characters and changes of writing direction, so that a name cannot break a line or drive the
/// terminal.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || reorders { out.extend(c.escape_default()) } else { out.push(c) }
    }
    out
}
