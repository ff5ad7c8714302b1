//! How many CPUs are ours to use.

use super::job::ParallelJob;

/// The CPUs that affinity, the cgroup quota, Slurm and the node's other MPI ranks leave us.
pub fn usable() -> usize {
    // ThreadSanitizer cannot see our locks, and would fail the program for races between our threads.
    if h5jet_loader::global_symbol("__tsan_init").is_some() {
        return 1;
    }
    // The standard library takes the smaller of the affinity mask and the quota.
    usable_in(&ParallelJob::own(), std::thread::available_parallelism().map_or(1, usize::from))
}

/// Divides the job's CPUs on this node among its ranks. A rank that is bound to some CPUs keeps them, unless the masks
/// must overlap, as when many ranks are bound to one socket.
fn usable_in(job: &ParallelJob, allowed: usize) -> usize {
    let ranks = job.local_ranks();
    let granted = granted_by_slurm(job);
    if ranks == 1 {
        return allowed.min(granted.unwrap_or(allowed));
    }
    let own = mask_of(job, "self").unwrap_or(allowed);
    let node = match granted {
        // Slurm's own daemon is the launcher, and may be confined to CPUs that no job gets.
        Some(granted) if job.is_slurm_task() => granted,
        _ => launchers_cpus(job).unwrap_or(own).max(own).min(granted.unwrap_or(usize::MAX)),
    };
    // A quota below the mask covers the whole job.
    let shared = if allowed < own { allowed.min(node) } else { node };
    allowed.min(shared / ranks).max(1)
}

/// The number of CPUs that Slurm gave this node's ranks in all. A cluster need not enforce that through affinity.
fn granted_by_slurm(job: &ParallelJob) -> Option<usize> {
    let count = |name| job.number(name).filter(|count| *count > 0);
    let on_node = count("SLURM_CPUS_ON_NODE");
    let for_tasks = count("SLURM_CPUS_PER_TASK").map(|each| each.saturating_mul(job.local_ranks()));
    // A batch script, or the mpirun that it starts, has the CPUs of all the node's tasks.
    if job.is_slurm_task() { on_node.into_iter().chain(for_tasks).min() } else { on_node.or(for_tasks) }
}

/// The number of CPUs in the launcher's mask, since a launcher binds its children but not itself. If `hidepid` or a PID
/// namespace hides the launcher, we take the CPUs that it could have had. Process 1 counts as hidden, since it may be a
/// container's init, and as bound as we are.
fn launchers_cpus(job: &ParallelJob) -> Option<usize> {
    let launcher = job.launcher().filter(|id| id != "1");
    launcher.and_then(|id| mask_of(job, &id)).or_else(|| cpuset(job)).or_else(|| online(job))
}

fn mask_of(job: &ParallelJob, process: &str) -> Option<usize> {
    let mask = job.proc.status(process, "Cpus_allowed")?;
    let set: u32 = mask.chars().filter_map(|c| c.to_digit(16)).map(u32::count_ones).sum();
    // The mask can name CPUs that could be plugged in, but are not.
    Some((set as usize).min(online(job).unwrap_or(usize::MAX)))
}

/// The CPUs of our cgroup, in version 2 or 1.
fn cpuset(job: &ParallelJob) -> Option<usize> {
    let group = job.proc.own_cpuset()?;
    let listed = |mount: &str, name: &str| count_of(&job.proc.read(format!("{mount}{group}/{name}"))?);
    listed("sys/fs/cgroup", "cpuset.cpus.effective").or_else(|| listed("sys/fs/cgroup/cpuset", "cpuset.effective_cpus"))
}

fn online(job: &ParallelJob) -> Option<usize> {
    count_of(&job.proc.read("sys/devices/system/cpu/online")?)
}

/// Counts the CPUs in a list such as `0-3,8`.
fn count_of(list: &str) -> Option<usize> {
    let width = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(last.parse::<usize>().ok()?.checked_sub(first.parse().ok()?)? + 1)
    };
    list.trim().split(',').map(width).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FOUR_RANKS: &str = "MPI_LOCALNRANKS=4";

    /// A node of 64 CPUs, as its files show it.
    struct Node(tempfile::TempDir);

    impl Node {
        /// A node on which this process is bound to `own` CPUs.
        fn new(own: usize, parent: u32) -> Node {
            let node = Node(tempfile::tempdir().unwrap());
            node.file("sys/devices/system/cpu/online", "0-63\n").process("self", own, parent, "")
        }

        fn file(self, name: &str, text: &str) -> Node {
            let path = self.0.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
            self
        }

        fn process(self, id: &str, cpus: usize, parent: u32, environment: &str) -> Node {
            let status = format!("PPid:\t{parent}\nCpus_allowed:\t{:x}\n", (1u128 << cpus) - 1);
            self.file(&format!("proc/{id}/status"), &status).file(&format!("proc/{id}/environ"), environment)
        }

        fn usable(&self, allowed: usize, variables: &str) -> usize {
            usable_in(&ParallelJob::at(self.0.path(), variables.split(' ')), allowed)
        }
    }

    #[test]
    fn ranks_divide_the_launchers_cpus_unless_bound_to_their_own() {
        let under = |own, launcher| Node::new(own, 8).process("8", own, 7, FOUR_RANKS).process("7", launcher, 1, "");
        assert_eq!(under(64, 64).usable(64, FOUR_RANKS), 16, "unbound");
        assert_eq!(under(16, 16).usable(16, FOUR_RANKS), 4, "under a bound launcher");
        assert_eq!(under(8, 64).usable(8, FOUR_RANKS), 8, "bound to cores");
        assert_eq!(under(32, 64).usable(32, "MPI_LOCALNRANKS=16"), 4, "bound to a socket");
        assert_eq!(under(64, 64).usable(8, FOUR_RANKS), 2, "under a quota");
        assert_eq!(under(2, 2).usable(2, FOUR_RANKS), 1, "oversubscribed");
    }

    #[test]
    fn a_hidden_launcher_is_taken_to_have_the_cgroups_cpus() {
        let hidepid = |own| Node::new(own, 7);
        let namespace = |own| Node::new(own, 0);
        let container = |own| Node::new(own, 1).process("1", own, 0, "");
        let shell = |own| Node::new(own, 2).process("2", own, 0, FOUR_RANKS);
        for hidden in [hidepid, namespace, container, shell] {
            assert_eq!(hidden(4).usable(4, FOUR_RANKS), 4, "bound to cores");
            assert_eq!(hidden(64).usable(64, FOUR_RANKS), 16, "unbound");
            for file in ["job/cpuset.cpus.effective", "cpuset/job/cpuset.effective_cpus"] {
                let node = hidden(12).file("proc/self/cpuset", "/job\n");
                assert_eq!(node.file(&format!("sys/fs/cgroup/{file}"), "0-7,16-19\n").usable(12, FOUR_RANKS), 3);
            }
        }
    }

    #[test]
    fn a_slurm_task_gets_what_it_asked_for() {
        // The daemon is confined to two CPUs.
        let task = |own, variables: &str| {
            Node::new(own, 7).process("7", 2, 1, "").usable(own, &format!("SLURM_STEP_TASKS_PER_NODE={variables}"))
        };
        assert_eq!(task(8, "4 SLURM_CPUS_PER_TASK=8"), 8, "bound");
        assert_eq!(task(64, "4 SLURM_CPUS_PER_TASK=2 SLURM_CPUS_ON_NODE=64"), 2, "unbound");
        assert_eq!(task(64, "4 SLURM_CPUS_ON_NODE=12"), 3, "with no --cpus-per-task");
        assert_eq!(task(64, "8 SLURM_CPUS_PER_TASK=4 SLURM_CPUS_ON_NODE=16"), 2, "overcommitted");
        assert_eq!(task(64, "1 SLURM_CPUS_PER_TASK=4 SLURM_CPUS_ON_NODE=64"), 4, "alone");
        assert_eq!(task(1, "1 SLURM_CPUS_PER_TASK=4"), 1, "bound to fewer");
        assert_eq!(task(6, "1 SLURM_CPUS_PER_TASK=0 SLURM_CPUS_ON_NODE=many"), 6, "with nonsense");
    }

    #[test]
    fn a_batch_script_and_its_mpirun_have_the_nodes_whole_allocation() {
        let (node, batch) = (Node::new(64, 7).process("7", 64, 1, ""), "SLURM_CPUS_PER_TASK=2 SLURM_CPUS_ON_NODE=16");
        assert_eq!(node.usable(64, batch), 16);
        assert_eq!(node.usable(64, "SLURM_CPUS_PER_TASK=2"), 2);
        // mpirun starts one daemon on each node as a step of its own.
        assert_eq!(node.usable(64, &format!("{batch} SLURM_STEP_TASKS_PER_NODE=1(x2) {FOUR_RANKS}")), 4);
    }
}
