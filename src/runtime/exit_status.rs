//! Keeps a process that has lost data from reporting success. PyTables, destructors and many Fortran programs ignore
//! what a close returns, and on stock HDF5 it is their write that would have failed.

use std::ffi::{c_int, c_void};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use parking_lot::Mutex;
use rustix::fs::inotify;

/// The exit status after a loss: `EX_IOERR`.
const STATUS: c_int = 74;

/// A file that lacks data which the program was told had been written.
struct Damaged {
    inode: Option<(u64, u64)>,
    /// An inotify watch, which has an event once the file is deleted. Unlike a descriptor for the file, a watch does
    /// not keep the space in use.
    watch: Option<OwnedFd>,
}

/// The device and inode of a file.
pub fn inode(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|status| (status.dev(), status.ino()))
}

/// The files that this process has left damaged.
#[derive(Default)]
pub struct DamagedFiles(Mutex<Vec<Damaged>>);

impl DamagedFiles {
    /// Records that the file at `path` has lost data. A file with no path is taken never to be deleted.
    pub fn note_loss(&self, path: Option<&Path>) {
        let watch = || {
            let watch = inotify::init(inotify::CreateFlags::CLOEXEC).ok()?;
            inotify::add_watch(&watch, path?, inotify::WatchFlags::DELETE_SELF).ok()?;
            Some(watch)
        };
        let inode = path.and_then(inode);
        let mut damaged = self.0.lock();
        damaged.retain(|file| file.inode != inode);
        damaged.push(Damaged { inode, watch: watch() });
    }

    /// Forgets any damaged file that the program has replaced by creating a file at `path`.
    pub fn note_creation(&self, path: &Path) {
        if let Some(mut damaged) = self.0.try_lock() {
            damaged.retain(|file| file.inode.is_none() || file.inode != inode(path));
        }
    }

    /// Forgets every damaged file, since a forked child answers only for its own losses.
    pub fn reset(&self) {
        if let Some(mut damaged) = self.0.try_lock() {
            damaged.clear();
        }
    }

    /// Turns an exit status of success into a failure if data is missing. Call this once, as the process exits.
    /// `is_stuck` is whether chunks that could not be stored are still held.
    #[allow(unsafe_code)]
    pub fn enforce(&self, is_stuck: bool) {
        unsafe extern "C" {
            fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
        }
        extern "C" fn replace_success(status: c_int, _: *mut c_void) {
            if status & 0xff == 0 {
                h5jet_guest::without_cancellation(|| {
                    crate::runtime::stderr::warn(format_args!("the exit status is {STATUS}, because data was lost"));
                    // SAFETY: flushing the streams is all that `exit` has left to do.
                    unsafe {
                        libc::fflush(std::ptr::null_mut());
                        libc::_exit(STATUS);
                    }
                });
            }
        }
        let is_deleted = |watch: &OwnedFd| rustix::io::ioctl_fionread(watch).is_ok_and(|bytes| bytes > 0);
        let remains = |file: &Damaged| !file.watch.as_ref().is_some_and(is_deleted);
        if is_stuck || self.0.try_lock().is_none_or(|damaged| damaged.iter().any(remains)) {
            // SAFETY: our library is never unloaded. A handler that is added now runs after every library's
            // destructors.
            unsafe { on_exit(replace_success, std::ptr::null_mut()) };
        }
    }
}
