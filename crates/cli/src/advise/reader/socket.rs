//! A reader's end of its socket.

use std::cell::Cell;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::CommandError;
use crate::advise::messages::{Reply, Request};

/// The least time between two signs of life.
const PULSE: Duration = Duration::from_millis(200);

pub struct Socket {
    stream: File,
    last_sent: Cell<Instant>,
}

impl Socket {
    /// Takes stdin for the socket, and reads the request from it.
    pub fn accept() -> Result<(Socket, Request), CommandError> {
        let no_request = |error: &dyn std::error::Error| format!("no request came from `h5jet advise`: {error}");
        let mut stream = File::from(std::io::stdin().as_fd().try_clone_to_owned().map_err(|it| no_request(&it))?);
        let mut json = Vec::new();
        stream.read_to_end(&mut json).map_err(|error| no_request(&error))?;
        let request = serde_json::from_slice(&json).map_err(|error| no_request(&error))?;
        Ok((Socket { stream, last_sent: Instant::now().into() }, request))
    }

    fn reply(&self, reply: Reply<impl Serialize>) -> Result<(), CommandError> {
        let line = serde_json::to_string(&reply).expect("every key is a string") + "\n";
        self.last_sent.set(Instant::now());
        (&self.stream).write_all(line.as_bytes()).map_err(|error| format!("cannot reply: {error}"))
    }

    pub fn send(&self, item: impl Serialize) -> Result<(), CommandError> {
        self.reply(Reply::Item(item))
    }

    /// Tells the command that this process has not hung, unless it has heard so lately.
    pub fn show_progress(&self) {
        if self.last_sent.get().elapsed() > PULSE {
            // The next result meets the same failure.
            let _ = self.reply(Reply::<()>::Working);
        }
    }

    pub fn finish(self, outcome: Result<(), CommandError>) -> Result<(), CommandError> {
        self.reply(outcome.map_or_else(Reply::<()>::Failed, |()| Reply::Done))
    }
}
