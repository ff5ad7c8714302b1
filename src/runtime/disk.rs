//! An open file's place on disk: the room that it has to grow, and whether it has changed or been deleted.

use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use h5jet_hdf5::Medium;

use super::room::{self, CachedRoom};

/// Room under `ulimit -f` for HDF5's own metadata.
const FILE_MARGIN: u64 = 1 << 20;
/// Free space for HDF5's own metadata, and for what others write before we have stored what we hold.
const DISK_MARGIN: u64 = 256 << 20;

/// The storage behind one open HDF5 file.
pub struct Disk {
    medium: Medium,
    /// The file's folder, if its driver gives no descriptor.
    folder: Option<PathBuf>,
    cached: CachedRoom,
}

/// A file's size, and the time of its last change.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Stamp(i64, Duration);

impl Disk {
    /// Describes a file's storage. `name` gives the file's name, and is called only if the medium is unknown.
    pub fn new(medium: Medium, name: impl FnOnce() -> String) -> Disk {
        let path = if medium == Medium::Unknown { std::path::absolute(name()).ok() } else { None };
        Disk { medium, folder: path.and_then(|path| Some(path.parent()?.into())), cached: CachedRoom::default() }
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

    /// The bytes by which the file can safely grow, as far as that can be known. A quota cannot be known. `size` gives
    /// the file's size.
    pub fn room(&mut self, size: impl FnOnce() -> u64) -> u64 {
        let limit = room::file_size_limit();
        let allowed = if self.medium == Medium::Memory { None } else { limit };
        let file = self.descriptor();
        let ask = || match file {
            Some(file) => rustix::fs::fstatvfs(file).ok(),
            None => rustix::fs::statvfs(self.folder.as_ref()?).ok(),
        };
        let free = self.cached.disk(ask).saturating_sub(DISK_MARGIN);
        allowed.map_or(free, |allowed| allowed.saturating_sub(size().saturating_add(FILE_MARGIN)).min(free))
    }

    /// The file's stamp; none if another process could change the file and leave the same stamp, as it can within one
    /// tick of the clock.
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
