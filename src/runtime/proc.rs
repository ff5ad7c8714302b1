//! The one reader of `/proc`, and of the files under `/sys` that it leads to.

use std::path::{Path, PathBuf};

/// A reader of `/proc`. Its methods name a process or thread as a path does: `self`, `1234` or `self/task/1235`.
pub struct Proc {
    /// The folder that holds `proc` and `sys`.
    root: PathBuf,
}

/// The fields that we use of a `stat` file.
pub struct Stat {
    pub name: String,
    /// The kernel's letter for the state: `S` is asleep, and `Z` and `X` have ended.
    pub state: char,
    /// The start time, in clock ticks since boot.
    pub started: u64,
}

/// The bytes of memory that a process has mapped.
pub struct Mapped {
    pub total: u64,
    /// The bytes of data and stack, as `ulimit -d` counts them.
    pub data: u64,
}

/// One of the control groups that a process is in.
pub struct Cgroup {
    /// The names of the group's controllers, which version 2 leaves empty.
    pub controllers: String,
    /// The group's path, relative to the mount.
    pub path: PathBuf,
}

impl Proc {
    pub fn system() -> Proc {
        Proc::at(Path::new("/"))
    }

    pub fn at(root: &Path) -> Proc {
        Proc { root: root.into() }
    }

    /// The text of a file, by its path without the first slash.
    pub fn read(&self, file: impl AsRef<Path>) -> Option<String> {
        Some(String::from_utf8_lossy(&std::fs::read(self.root.join(file)).ok()?).into())
    }

    pub fn stat(&self, process: &str) -> Option<Stat> {
        let line = self.read(format!("proc/{process}/stat"))?;
        // The name may have spaces and brackets of its own.
        let (name, rest) = line.split_once('(')?.1.rsplit_once(") ")?;
        let mut fields = rest.split(' ');
        let state = fields.next()?.chars().next()?;
        Some(Stat { name: name.into(), state, started: fields.nth(18)?.trim().parse().ok()? })
    }

    /// The value of a `field`, such as `PPid`, in a `status` file.
    pub fn status(&self, process: &str, field: &str) -> Option<String> {
        let text = self.read(format!("proc/{process}/status"))?;
        text.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().to_owned()))
    }

    /// The `NAME=value` entries that a process was started with; empty if they are hidden.
    pub fn environment(&self, process: &str) -> Vec<String> {
        self.read(format!("proc/{process}/environ")).unwrap_or_default().split('\0').map(String::from).collect()
    }

    pub fn own_mapped(&self) -> Option<Mapped> {
        let text = self.read("proc/self/statm")?;
        let bytes =
            |field: usize| Some(text.split(' ').nth(field)?.parse::<u64>().ok()? * h5jet_guest::page_size() as u64);
        Some(Mapped { total: bytes(0)?, data: bytes(5)? })
    }

    pub fn own_cgroups(&self) -> Vec<Cgroup> {
        let parse = |line: &str| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            Some(Cgroup { controllers: controllers.into(), path: path.into() })
        };
        self.read("proc/self/cgroup").unwrap_or_default().lines().filter_map(parse).collect()
    }

    /// The path of the control group that decides this process's CPUs, with its first slash.
    pub fn own_cpuset(&self) -> Option<String> {
        Some(self.read("proc/self/cpuset")?.trim().into())
    }

    pub fn own_threads(&self) -> Option<Vec<i32>> {
        self.numbers_in("proc/self/task")
    }

    pub fn own_descriptors(&self) -> Option<Vec<i32>> {
        self.numbers_in("proc/self/fd")
    }

    fn numbers_in(&self, folder: &str) -> Option<Vec<i32>> {
        let entries = std::fs::read_dir(self.root.join(folder)).ok()?;
        entries.map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_spaces_and_brackets_does_not_shift_the_fields() {
        let thread = std::thread::Builder::new().name("a) Z (b".into()).spawn(|| {
            let (proc, id) = (Proc::system(), rustix::thread::gettid().as_raw_pid());
            assert!(proc.own_threads().unwrap().contains(&id));
            (proc.stat(&format!("self/task/{id}")).unwrap(), proc.stat("self").unwrap())
        });
        let (thread, process) = thread.unwrap().join().unwrap();
        assert_eq!((&*thread.name, thread.state), ("a) Z (b", 'R'));
        assert!(thread.started >= process.started);
    }
}
