//! The process that reads one file for `h5jet advise`. Only this module calls HDF5.

mod codec;
mod examine;
mod hdf5;
mod list;
mod marks;
mod measure;
mod picture;
mod range;
mod sample;
mod slice;
mod socket;

use std::path::Path;

use rustix::process::{Resource, Rlimit, Signal, getrlimit, set_parent_process_death_signal, setrlimit};
use serde::Serialize;

use super::messages::{Request, Task};
use crate::CommandError;
use hdf5::{File, OpenDataset};
use socket::Socket;

/// The most memory that a reader may take. A damaged size could otherwise make HDF5 take all that there is.
const MAX_MEMORY: u64 = 8 << 30;

/// Carries out the request that comes on stdin, and replies there.
pub fn serve(library: &Path, file: &Path) -> Result<(), CommandError> {
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    lower_limit(Resource::Core, 0);
    lower_limit(Resource::Data, MAX_MEMORY);
    let (socket, request) = Socket::accept()?;
    let outcome = File::open(library, file).and_then(|file| match request {
        Request::List { finds_coordinates } => list::list(&file, finds_coordinates, &socket),
        Request::Examine(tasks) => for_each(&file, &tasks, &socket, examine::examine),
        Request::Measure(tasks) => for_each(&file, &tasks, &socket, measure::measure),
        Request::Draw(tasks) => for_each(&file, &tasks, &socket, slice::draw),
    });
    socket.finish(outcome)
}

fn lower_limit(resource: Resource, most: u64) {
    let limit = getrlimit(resource);
    let _ = setrlimit(resource, Rlimit { current: Some(limit.current.unwrap_or(most).min(most)), ..limit });
}

/// Sends each task's result. A task that fails does not stop the others.
fn for_each<T: Serialize>(
    file: &File,
    tasks: &[Task],
    socket: &Socket,
    work: impl Fn(&OpenDataset, &Task, &Socket) -> Result<T, String>,
) -> Result<(), CommandError> {
    for task in tasks {
        socket.send(file.dataset_to_read(&task.name).and_then(|dataset| work(&dataset, task, socket)))?;
    }
    Ok(())
}
