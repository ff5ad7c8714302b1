//! A process that helps the node's other ranks on behalf of this rank, which may never load the connector.

use std::io::{Read, Write};
use std::os::fd::AsRawFd;

use h5jet::runtime::settings::Settings;
use h5jet::runtime::settings::place;

use crate::companion::{self, Program};

/// Starts the helper process, which ends with this process. Returns once the helper is at work or has given up, which
/// costs only time.
#[allow(unsafe_code)]
pub fn start(settings: &Settings) {
    let place = place::find(settings.node.as_deref());
    let Ok((mut ready, announce)) = std::io::pipe() else { return };
    let help = |rank: &Program| {
        if h5jet_offload::node::help(&place, settings.threads) {
            let _ = (&announce).write(&[0]);
            rank.await_end(None);
        }
    };
    // SAFETY: we have one thread, and the helper uses only the pipe.
    unsafe { companion::start(|fd| fd == announce.as_raw_fd(), help) };
    drop(announce);
    let _ = ready.read(&mut [0]);
}
