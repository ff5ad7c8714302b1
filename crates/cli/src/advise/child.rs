//! Has a file read in another process, so that a crash or a hang costs only that file.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use h5jet_loader::launch::CONNECTOR_VARIABLE;
use serde::de::DeserializeOwned;

use super::messages::{Reply, Request};
use crate::{CommandError, launch};

/// Starts readers with one HDF5.
pub struct Readers<'a> {
    pub library: &'a Path,
    /// How long a reader may stay silent.
    pub timeout: Duration,
}

/// Why a reader did not finish.
enum Stop {
    Failed(String),
    Hung,
    Died,
}

impl Readers<'_> {
    /// Has a new reader carry out a request, and hands `take` each result as it comes.
    pub fn ask<T: DeserializeOwned>(
        &self,
        file: &Path,
        request: &Request,
        take: impl FnMut(T),
    ) -> Result<(), CommandError> {
        let cannot_start = |error| format!("cannot be read, since no process can be started: {error}");
        let (socket, theirs) = UnixStream::pair().map_err(cannot_start)?;
        socket.set_read_timeout(Some(self.timeout)).map_err(cannot_start)?;
        // The socket is the reader's stdin, and carries its replies too, since filters may print anything.
        let mut reader = Command::new(launch::own_path()?)
            .args(["advise-reader", "--"])
            .args([self.library, file])
            .env_remove(CONNECTOR_VARIABLE)
            // We may be preloaded already, as by a module.
            .env("H5JET_DISABLE", "1")
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map_err(cannot_start)?;
        let outcome = converse(&socket, request, take);
        // A process that is already dying keeps the status that it has.
        let _ = reader.kill();
        let status = reader.wait().map_err(|error| error.to_string())?;
        outcome.map_err(|stop| match stop {
            Stop::Failed(cause) => cause,
            Stop::Hung => format!(
                "may be damaged, or need a longer --timeout: HDF5 made no progress for {} s",
                self.timeout.as_secs()
            ),
            Stop::Died => format!("may be damaged: HDF5 or a filter crashed with {status}"),
        })
    }
}

fn converse<T: DeserializeOwned>(
    mut socket: &UnixStream,
    request: &Request,
    mut take: impl FnMut(T),
) -> Result<(), Stop> {
    let request = serde_json::to_vec(request).expect("every key is a string");
    socket.write_all(&request).and_then(|()| socket.shutdown(Shutdown::Write)).map_err(|_| Stop::Died)?;
    for line in BufReader::new(socket).lines() {
        let line = line.map_err(|error| if error.kind() == ErrorKind::WouldBlock { Stop::Hung } else { Stop::Died })?;
        match serde_json::from_str(&line).map_err(|_| Stop::Died)? {
            Reply::Working => {}
            Reply::Item(item) => take(item),
            Reply::Done => return Ok(()),
            Reply::Failed(cause) => return Err(Stop::Failed(cause)),
        }
    }
    Err(Stop::Died)
}
