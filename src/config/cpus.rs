//! How many CPUs are ours to use.

/// The CPUs that affinity, the cgroup quota and the node's other MPI ranks leave us.
pub fn usable() -> usize {
    // The standard library takes the smaller of the affinity mask and the quota.
    let allowed = std::thread::available_parallelism().map_or(1, usize::from);
    let ranks = local_ranks(|name| std::env::var(name).ok());
    if ranks == 1 {
        return allowed;
    }
    let own = mask_of("self").unwrap_or(allowed);
    // The launcher binds its children but not itself, so it has the CPUs of the whole job on this node.
    let node = ancestors().iter().filter_map(|process| mask_of(process)).fold(own, usize::max);
    share(allowed, own, node, ranks)
}

/// Divides the launcher's `node` CPUs among `ranks`. A rank bound to `own` of them keeps those, unless the masks must
/// overlap, as when many ranks are bound to one socket. A quota below the mask covers the whole job.
fn share(allowed: usize, own: usize, node: usize, ranks: usize) -> usize {
    let pool = if allowed < own { allowed } else { node };
    allowed.min(pool / ranks).max(1)
}

/// The ids of this process's parent, and so on up to the launcher.
pub(super) fn ancestors() -> Vec<String> {
    let mut found = Vec::new();
    // Shells may stand between us and the launcher. It is the first ancestor that is not itself part of a rank.
    while let Some(parent) = status(found.last().map_or("self", String::as_str), "PPid:").filter(|id| id != "0") {
        let environment = std::fs::read(format!("/proc/{parent}/environ")).unwrap_or_default();
        let environment = String::from_utf8_lossy(&environment);
        let find = |name: &str| environment.split('\0').find_map(|v| v.strip_prefix(name)?.strip_prefix('='));
        found.push(parent);
        if local_ranks(|name| find(name).map(str::to_owned)) == 1 {
            break;
        }
    }
    found
}

fn status(process: &str, field: &str) -> Option<String> {
    let text = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    text.lines().find_map(|line| Some(line.strip_prefix(field)?.trim().to_owned()))
}

fn mask_of(process: &str) -> Option<usize> {
    let set: u32 = status(process, "Cpus_allowed:")?.chars().filter_map(|c| c.to_digit(16)).map(u32::count_ones).sum();
    // The mask can name CPUs that could be plugged in, but are not.
    Some((set as usize).min(online().unwrap_or(usize::MAX)))
}

fn online() -> Option<usize> {
    let list = std::fs::read_to_string("/sys/devices/system/cpu/online").ok()?;
    let width = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(last.parse::<usize>().ok()?.checked_sub(first.parse().ok()?)? + 1)
    };
    list.trim().split(',').map(width).sum()
}

pub(super) fn local_ranks(variable: impl Fn(&str) -> Option<String>) -> usize {
    let number = |name| variable(name)?.trim().parse::<usize>().ok();
    ["MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE", "PALS_LOCAL_SIZE"]
        .into_iter()
        .find_map(number)
        .or_else(|| slurm_tasks(&variable("SLURM_STEP_TASKS_PER_NODE")?, number("SLURM_NODEID").unwrap_or(0)))
        .map_or(1, |ranks| ranks.max(1))
}

/// Reads a list such as `4(x2),3`: four tasks on each of two nodes, then three.
fn slurm_tasks(list: &str, mut node: usize) -> Option<usize> {
    for item in list.trim().split(',') {
        let (tasks, nodes) = item.split_once("(x").unwrap_or((item, "1"));
        match node.checked_sub(nodes.trim_end_matches(')').parse().ok()?) {
            Some(later) => node = later,
            None => return tasks.parse().ok(),
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_divide_the_node_unless_bound_to_their_own_cores() {
        assert_eq!(share(64, 64, 64, 4), 16, "unbound");
        assert_eq!(share(8, 8, 64, 4), 8, "bound to cores");
        assert_eq!(share(32, 32, 64, 16), 4, "bound to a socket");
        assert_eq!(share(8, 64, 64, 4), 2, "under a quota");
        assert_eq!(share(2, 2, 2, 5), 1, "oversubscribed");
    }

    #[test]
    fn slurm_lists_are_read_for_this_node() {
        let found: Vec<_> = (0..4).map(|node| slurm_tasks("4(x2),3", node)).collect();
        assert_eq!(found, [Some(4), Some(4), Some(3), None]);
        assert_eq!(slurm_tasks("many", 0), None);
    }
}
