//! The socket through which a job's processes reach its collector, the process that makes the job's report.
//!
//! A job's name is the socket's abstract address, so no file is left behind. The name is `h5jet.PID.DESTINATION.NONCE`,
//! with the id of the job's first process and a hash of where the report goes. Each connection carries one byte: with
//! a journal from a process that joins, or alone from the first process as it ends (`plugin/preload/src/ending.rs`).

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use rustc_hash::FxBuildHasher;
use rustix::net::sockopt::socket_peercred;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::{Pid, geteuid};

use crate::runtime::settings::ReportTo;

/// How long the collector waits for the byte of a process that has connected, and may since have been stopped.
const PATIENCE: Duration = Duration::from_secs(2);

pub enum Message {
    Journal(File),
    /// The first process is ending, and waits until the connection is closed.
    End,
}

/// The part of a job's name that stands for its destination, and for the release, whose journals no other can read.
fn tag(destination: &ReportTo) -> String {
    format!("{:x}", FxBuildHasher.hash_one((destination, env!("CARGO_PKG_VERSION"))))
}

/// Whether the job of this name sends its report to `destination`.
pub fn reports_to(name: &str, destination: &ReportTo) -> bool {
    name.split('.').nth(2) == Some(&tag(destination))
}

/// Starts a job whose first process is this one, and returns its name and its socket.
pub fn listen(destination: &ReportTo) -> io::Result<(String, UnixListener)> {
    let name = format!("h5jet.{}.{}.{:x}", std::process::id(), tag(destination), RandomState::new().hash_one(()));
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
    listener.set_nonblocking(true)?;
    Ok((name, listener))
}

/// Gives a journal to the job of this name. Fails if the job has ended, is on another node or is another user's.
pub(super) fn join(name: &str, journal: &File) -> io::Result<()> {
    let stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)?;
    if socket_peercred(&stream)?.uid != geteuid() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let (mut space, files) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [journal.as_fd()]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    sendmsg(&stream, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// The message on a new connection. Only the `first` process may end the job, and only our own user's may join it.
pub fn receive(stream: &UnixStream, first: Pid) -> Option<Message> {
    let peer = socket_peercred(stream).ok().filter(|peer| peer.uid == geteuid() || peer.pid == first)?;
    stream.set_read_timeout(Some(PATIENCE)).ok()?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = recvmsg(stream, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC).ok()?;
    match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(mut files)) => Some(Message::Journal(files.next()?.into())),
        _ => (received.bytes == 1 && peer.pid == first).then_some(Message::End),
    }
}
