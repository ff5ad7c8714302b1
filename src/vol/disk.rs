//! What the system says of an open file.

use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use crate::host::Medium;
use crate::room::{self, Gauge};

pub struct Disk {
    medium: Medium,
    gauge: Gauge,
    /// Whether, when we last looked, what we held might not have fitted.
    pub is_short: bool,
}

/// A file's size, and the time of its last change.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Stamp(i64, Duration);

impl Disk {
    pub fn new(medium: Medium) -> Disk {
        Disk { medium, gauge: Gauge::default(), is_short: false }
    }

    #[allow(unsafe_code)]
    fn descriptor(&self) -> Option<BorrowedFd<'static>> {
        let Medium::Descriptor(number @ 0..) = self.medium else { return None };
        // SAFETY: a `Disk` is dropped as its file closes, and until then HDF5 keeps the descriptor open.
        Some(unsafe { BorrowedFd::borrow_raw(number) })
    }

    /// A path that leads to the file, whatever its name is now.
    pub fn path(&self) -> Option<PathBuf> {
        if let Medium::Descriptor(number) = self.medium { Some(format!("/proc/self/fd/{number}").into()) } else { None }
    }

    pub fn is_deleted(&self) -> bool {
        self.descriptor().and_then(|file| rustix::fs::fstat(file).ok()).is_some_and(|status| status.st_nlink == 0)
    }

    /// The bytes by which the file can still grow, as far as that can be known. A quota cannot.
    pub fn room(&mut self, size: impl FnOnce() -> u64) -> u64 {
        let allowed = room::file_size_limit().filter(|_| self.medium != Medium::Memory);
        let free = self.descriptor().map_or(u64::MAX, |file| self.gauge.disk(file));
        allowed.map_or(free, |allowed| allowed.saturating_sub(size()).min(free))
    }

    /// None if another process could change the file and leave the same stamp, as it can within one tick of the clock.
    pub fn stamp(&self) -> Option<Stamp> {
        if self.medium == Medium::Memory {
            return Some(Stamp::default());
        }
        let status = rustix::fs::fstat(self.descriptor()?).ok()?;
        let changed = Duration::new(status.st_ctime.try_into().ok()?, status.st_ctime_nsec as u32);
        let tick = Duration::from_millis(if changed.subsec_nanos() == 0 { 2000 } else { 20 });
        let now = SystemTime::UNIX_EPOCH.elapsed().ok()?;
        (now.abs_diff(changed) > tick).then_some(Stamp(status.st_size, changed))
    }
}
