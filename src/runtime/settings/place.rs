//! Where a process stands among the ranks of its job on this node.

use h5jet_offload::Place;

use super::job::ParallelJob;

/// Finds this process's place. `node` is the name that `H5JET_NODE` gives.
pub fn find(node: Option<&str>) -> Place {
    let job = ParallelJob::own();
    let names = ["MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_RANK", "PALS_LOCAL_RANKID"];
    let ranks = job.local_ranks();
    // Processes that a lone task starts all inherit its number.
    let number = |name| if ranks > 1 { job.number(name) } else { None };
    let rank = names.into_iter().chain(["SLURM_LOCALID"]).find_map(number).unwrap_or(std::process::id() as usize);
    let job = node.map_or_else(|| name_of(&job), |name| format!("named-{name}"));
    Place { name: format!("h5jet-{}-{}-{job}", env!("CARGO_PKG_VERSION"), rustix::process::geteuid()), rank, ranks }
}

/// A name for the job: a Slurm step's number, which containers do not hide, or else the launcher's id and start time,
/// since ids are reused.
fn name_of(job: &ParallelJob) -> String {
    let step = job.number("SLURM_JOB_ID").zip(job.number("SLURM_STEP_ID"));
    if let Some((id, step)) = step
        && job.is_slurm_task()
        && job.local_ranks() > 1
    {
        return format!("slurm-{id}.{step}");
    }
    let id = job.launcher().unwrap_or_default();
    let started = job.proc.stat(&id).map(|launcher| launcher.started.to_string());
    format!("{id}-{}", started.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tasks_of_a_slurm_step_meet_though_they_see_no_launcher() {
        let name = |step: u32| {
            let environment = format!("SLURM_STEP_TASKS_PER_NODE=4 SLURM_JOB_ID=7 SLURM_STEP_ID={step}");
            name_of(&ParallelJob::at("/nonexistent".as_ref(), environment.split(' ')))
        };
        assert_eq!([0, 1].map(name), ["slurm-7.0", "slurm-7.1"]);
    }
}
