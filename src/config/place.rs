//! Where a process stands among the ranks of its job on this node.

use super::{Settings, cpus};

pub struct Place {
    /// The same for the ranks that are to help each other, and for no other process.
    pub name: String,
    pub rank: usize,
    pub ranks: usize,
}

impl Place {
    pub fn find(settings: &Settings) -> Place {
        let variable = |name: &str| std::env::var(name).ok();
        let names = ["MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_RANK", "PALS_LOCAL_RANKID"];
        let ranks = cpus::local_ranks(variable);
        // Processes that a lone task starts all inherit its number.
        let number = |name| variable(name).filter(|_| ranks > 1)?.trim().parse().ok();
        let rank = names.into_iter().chain(["SLURM_LOCALID"]).find_map(number).unwrap_or(std::process::id() as usize);
        let job = settings.node.as_ref().map_or_else(launcher, |name| format!("named-{name}"));
        Place { name: format!("h5jet-{}-{}-{job}", env!("CARGO_PKG_VERSION"), rustix::process::geteuid()), rank, ranks }
    }
}

/// Its id, and when it started, since ids are reused.
fn launcher() -> String {
    let id = cpus::ancestors().pop().unwrap_or_default();
    let stat = std::fs::read_to_string(format!("/proc/{id}/stat")).unwrap_or_default();
    let started = stat.rsplit_once(')').and_then(|(_, fields)| fields.split_whitespace().nth(19));
    format!("{id}-{}", started.unwrap_or_default())
}
