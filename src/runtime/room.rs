//! How much memory and disk the system will still give us, so that we hold less as a limit nears.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::StatVfs;
use rustix::process::{Resource, getrlimit};

use super::proc::{Cgroup, Proc};

/// A count of free bytes and its expiry. Measuring is slow, so the count is kept for as long as nothing could plausibly
/// use the bytes up.
#[derive(Default)]
pub struct CachedRoom(Option<(u64, Instant)>);

impl CachedRoom {
    /// The fastest that room is taken to be used up, in bytes a second.
    const FASTEST_USE: f64 = 1e10;
    /// The shortest and longest times for which a count is kept.
    const SECONDS: (f64, f64) = (0.001, 1.0);

    fn read(&mut self, measure: impl FnOnce() -> u64) -> u64 {
        let now = Instant::now();
        if let Some((room, expiry)) = self.0
            && now < expiry
        {
            return room;
        }
        let fresh = || {
            let room = measure();
            let seconds = (room as f64 / Self::FASTEST_USE).clamp(Self::SECONDS.0, Self::SECONDS.1);
            (room, now + Duration::from_secs_f64(seconds))
        };
        // The program may have made inexact arithmetic trap.
        let (room, expiry) = h5jet_guest::in_default_mode(fresh);
        self.0 = Some((room, expiry));
        room
    }

    /// The bytes that are free on a file system.
    pub fn disk(&mut self, ask: impl FnOnce() -> Option<StatVfs>) -> u64 {
        // Some network and FUSE file systems report no size at all.
        let measure = || ask().filter(|system| system.f_blocks > 0);
        self.read(|| measure().map_or(u64::MAX, |system| system.f_bavail.saturating_mul(system.f_frsize)))
    }
}

/// The largest file that `ulimit -f` allows.
pub fn file_size_limit() -> Option<u64> {
    getrlimit(Resource::Fsize).current
}

fn address_limits() -> [Option<u64>; 2] {
    [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current)
}

/// The bytes that `ulimit -v` and `ulimit -d` still allow; none if neither is set.
pub fn address_space() -> Option<u64> {
    let limits = address_limits();
    if limits == [None; 2] {
        return None;
    }
    let used = Proc::system().own_mapped().map_or([u64::MAX; 2], |mapped| [mapped.total, mapped.data]);
    limits.into_iter().zip(used).filter_map(|(limit, used)| Some(limit?.saturating_sub(used))).min()
}

/// The memory that a host's buffers could take, under the process's own limits and those of its cgroups.
#[derive(Default)]
pub struct MemoryRoom {
    limits: [Option<u64>; 2],
    cached: CachedRoom,
}

impl MemoryRoom {
    /// The bytes that the buffers could take in all. `own` gives the bytes that they have now.
    pub fn available(&mut self, own: impl FnOnce() -> usize) -> u64 {
        let limits = address_limits();
        if std::mem::replace(&mut self.limits, limits) != limits {
            self.cached = CachedRoom::default();
        }
        self.cached.read(|| {
            let rooms = [address_space(), cgroups_room(&Proc::system())];
            rooms.into_iter().flatten().min().map_or(u64::MAX, |room| room.saturating_add(own() as u64))
        })
    }
}

/// The least room in any of the process's cgroups, or in their ancestors. Cached files count as room.
fn cgroups_room(proc: &Proc) -> Option<u64> {
    const VERSION_1: [&str; 3] = ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_"];
    const VERSION_2: [&str; 3] = ["memory.max", "memory.current", ""];
    let room_in = |folder: PathBuf, [limit, usage, prefix]: [&str; 3]| {
        let read = |name: &str| proc.read(folder.join(name));
        let number = |name: &str| read(name)?.trim().parse::<u64>().ok();
        // Version 1 has a huge number for no limit.
        let limit = number(limit).filter(|limit| *limit < 1 << 60)?;
        let usage = number(usage)?;
        let figures = read("memory.stat")?;
        let cached = figures.lines().filter_map(|line| match line.strip_prefix(prefix)?.split_once(' ')? {
            ("active_file" | "inactive_file", bytes) => bytes.parse::<u64>().ok(),
            _ => None,
        });
        Some(limit.saturating_sub(usage.saturating_sub(cached.sum())))
    };
    let room_on = |Cgroup { controllers, path }| {
        let mount = Path::new("sys/fs/cgroup");
        let (mount, names) = match controllers.as_str() {
            "" => (mount.to_owned(), VERSION_2),
            "memory" => (mount.join("memory"), VERSION_1),
            _ => return None,
        };
        path.ancestors().filter_map(|group| room_in(mount.join(group), names)).min()
    };
    proc.own_cgroups().into_iter().filter_map(room_on).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_ancestor_decides_and_cached_files_count_as_room() {
        let mount = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("job/memory.max", "1000\n"),
            ("job/memory.current", "900\n"),
            ("job/memory.stat", "anon 600\nfile 300\ninactive_file 200\nactive_file 50\n"),
            ("job/step/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "500\n"),
            ("memory/memory.usage_in_bytes", "480\n"),
            ("memory/memory.stat", "inactive_file 7\ntotal_inactive_file 100\n"),
        ] {
            let path = mount.path().join("sys/fs/cgroup").join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let room = |listed: &str| {
            std::fs::create_dir_all(mount.path().join("proc/self")).unwrap();
            std::fs::write(mount.path().join("proc/self/cgroup"), listed).unwrap();
            cgroups_room(&Proc::at(mount.path()))
        };
        assert_eq!(room("0::/job/step\n"), Some(350));
        // A container sees its own cgroup at the mount, and the host's path for it in /proc.
        assert_eq!(room("4:memory:/docker/abc\n1:cpu:/\n0::/\n"), Some(120));
        assert_eq!(room("0::/other\n"), None);
    }
}
