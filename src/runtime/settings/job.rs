//! What a process's environment and `/proc` say of the parallel job that it is part of.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;

use crate::runtime::proc::Proc;

const LOCAL_SIZES: [&str; 4] =
    ["MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE", "PALS_LOCAL_SIZE"];

pub struct ParallelJob {
    pub proc: Proc,
    variables: HashMap<String, String>,
}

impl ParallelJob {
    pub fn own() -> ParallelJob {
        let text = |(name, value): (OsString, OsString)| name.into_string().ok().zip(value.into_string().ok());
        ParallelJob { proc: Proc::system(), variables: std::env::vars_os().filter_map(text).collect() }
    }

    /// The job that the `/proc` under `root` and an `environment` describe. Each entry of the environment is
    /// `NAME=value`.
    pub fn at<'e>(root: &Path, environment: impl Iterator<Item = &'e str>) -> ParallelJob {
        let variables = environment.filter_map(|entry| entry.split_once('='));
        ParallelJob {
            proc: Proc::at(root),
            variables: variables.map(|(name, value)| (name.into(), value.into())).collect(),
        }
    }

    pub fn number(&self, variable: &str) -> Option<usize> {
        self.variables.get(variable)?.trim().parse().ok()
    }

    /// The number of the job's ranks on this node.
    pub fn local_ranks(&self) -> usize {
        self.mpi_ranks().or_else(|| self.slurm_tasks()).map_or(1, |ranks| ranks.max(1))
    }

    /// Whether `srun` started the ranks itself, and not through an MPI's own launcher.
    pub fn is_slurm_task(&self) -> bool {
        self.mpi_ranks().is_none() && self.slurm_tasks().is_some()
    }

    /// The process id of the first ancestor that is not itself part of a rank, as a shell may be. Returns none if the
    /// ancestors end before that, at the top of a PID namespace.
    pub fn launcher(&self) -> Option<String> {
        let mut process = String::from("self");
        loop {
            process = self.proc.status(&process, "PPid").filter(|id| id != "0")?;
            let environment = self.proc.environment(&process);
            // Only the variables count here.
            if ParallelJob::at(Path::new("/"), environment.iter().map(String::as_str)).local_ranks() == 1 {
                return Some(process);
            }
        }
    }

    fn mpi_ranks(&self) -> Option<usize> {
        LOCAL_SIZES.into_iter().find_map(|name| self.number(name))
    }

    /// The number of Slurm's tasks on this node, from a list such as `4(x2),3`: four tasks on each of two nodes, then
    /// three.
    fn slurm_tasks(&self) -> Option<usize> {
        let mut node = self.number("SLURM_NODEID").unwrap_or(0);
        for item in self.variables.get("SLURM_STEP_TASKS_PER_NODE")?.trim().split(',') {
            let (tasks, nodes) = item.split_once("(x").unwrap_or((item, "1"));
            match node.checked_sub(nodes.trim_end_matches(')').parse().ok()?) {
                Some(later) => node = later,
                None => return tasks.parse().ok(),
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurm_lists_are_read_for_this_node() {
        let tasks = |list: &str, node: usize| {
            let environment = format!("SLURM_STEP_TASKS_PER_NODE={list} SLURM_NODEID={node}");
            ParallelJob::at(Path::new("/"), environment.split(' ')).slurm_tasks()
        };
        assert_eq!([0, 1, 2, 3].map(|node| tasks("4(x2),3", node)), [Some(4), Some(4), Some(3), None]);
        assert_eq!(tasks("many", 0), None);
    }
}
