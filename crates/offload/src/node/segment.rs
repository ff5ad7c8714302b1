//! Memory that the processes of one user share under a name.
//!
//! The memory is a sealed `memfd`, and the name an abstract socket, at which every member hands both to newcomers. The
//! kernel frees them with the last member, so no kill can leave anything behind, and `/dev/shm` has no bearing on them.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use rustix::io::Errno;
use rustix::net::sockopt::{Timeout, set_socket_timeout, socket_peercred};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use rustix::process::{Resource, geteuid, getrlimit};

use h5jet_guest::without_signals;

/// How long a newcomer waits to be let in.
const PATIENCE: Duration = Duration::from_secs(2);
const SEALS: SealFlags = SealFlags::SHRINK.union(SealFlags::GROW).union(SealFlags::SEAL);

/// It is never unmapped, since locks in it may be held until the process ends.
#[derive(Clone, Copy)]
pub struct Segment(&'static MmapRaw);

/// The memory and the listening socket.
type Keys = [OwnedFd; 2];

impl Segment {
    /// Joins the segment of that name, if `check` accepts it. If there is none, makes one of `size` zeros for `prepare`.
    pub fn open(
        name: &str,
        size: usize,
        prepare: impl FnOnce(Segment) -> io::Result<()>,
        check: impl FnOnce(Segment) -> io::Result<()>,
    ) -> io::Result<Segment> {
        let address = SocketAddrUnix::new_abstract_name(name.as_bytes())?;
        // Its maker may not be listening yet, or its last member may just be leaving.
        for _ in 0..200 {
            let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
            match net::bind(&socket, &address) {
                Ok(()) => {
                    return net::listen(&socket, 4096)
                        .map_err(From::from)
                        .and_then(|()| Segment::keep([make(size)?, socket], prepare));
                }
                Err(Errno::ADDRINUSE) => {}
                Err(error) => return Err(error.into()),
            }
            if let Some(keys) = knock(&socket, &address)? {
                return Segment::keep(keys, check);
            }
            std::thread::sleep(PATIENCE / 200);
        }
        Err(stale())
    }

    pub fn start(self) -> *mut u8 {
        self.0.as_mut_ptr()
    }

    pub fn len(self) -> usize {
        self.0.len()
    }

    fn keep(keys: Keys, ready: impl FnOnce(Segment) -> io::Result<()>) -> io::Result<Segment> {
        // Touching memory that someone has cut off would crash the program.
        if !fs::fcntl_get_seals(&keys[0]).is_ok_and(|seals| seals.contains(SEALS)) {
            return Err(io::Error::other("it could shrink"));
        }
        let segment = Segment(Box::leak(Box::new(MmapOptions::new().map_raw(&keys[0])?)));
        ready(segment)?;
        let (thread, known) = (std::thread::Builder::new().name("h5jet door".into()), inodes(&keys));
        without_signals(|| thread.spawn(move || answer(keys, known)))?;
        Ok(segment)
    }
}

fn stale() -> io::Error {
    io::Error::other("it is stale: nobody answers for it")
}

fn make(size: usize) -> io::Result<OwnedFd> {
    // Passing the limit raises a signal.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < size as u64) {
        return Err(io::Error::other("the limit on file size, ulimit -f, is too small for it"));
    }
    let memory = fs::memfd_create("h5jet", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fs::fchmod(&memory, fs::Mode::RUSR | fs::Mode::WUSR)?;
    // Later on, a lack of memory would be a crash.
    without_signals(|| fs::fallocate(&memory, FallocateFlags::empty(), 0, size as u64))?;
    fs::fcntl_add_seals(&memory, SEALS)?;
    Ok(memory)
}

fn is_ours(peer: &OwnedFd) -> bool {
    socket_peercred(peer).is_ok_and(|peer| peer.uid == geteuid())
}

/// None if it is worth trying again.
fn knock(socket: &OwnedFd, address: &SocketAddrUnix) -> io::Result<Option<Keys>> {
    set_socket_timeout(socket, Timeout::Send, Some(PATIENCE))?;
    set_socket_timeout(socket, Timeout::Recv, Some(PATIENCE))?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let answered = net::connect(socket, address).and_then(|()| match is_ours(socket) {
        true => net::recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC),
        false => Err(Errno::ACCESS),
    });
    match answered {
        Ok(_) => Ok(control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(keys) => keys.collect::<Vec<_>>().try_into().ok(),
            _ => None,
        })),
        Err(Errno::CONNREFUSED | Errno::CONNRESET | Errno::INTR) => Ok(None),
        Err(Errno::ACCESS) => Err(io::Error::other("it is another user's")),
        Err(Errno::AGAIN) => Err(stale()),
        Err(error) => Err(error.into()),
    }
}

type Inodes = [Option<(u64, u64)>; 2];

fn inodes(keys: &Keys) -> Inodes {
    keys.each_ref().map(|key| fs::fstat(key).ok().map(|found| (found.st_dev, found.st_ino)))
}

/// Lets newcomers in, until the program closes our descriptors. Their numbers may then be its own, so we never do.
fn answer(keys: Keys, known: Inodes) {
    let keys = std::mem::ManuallyDrop::new(keys);
    while inodes(&keys) == known {
        match net::accept_with(&keys[1], SocketFlags::CLOEXEC) {
            Ok(peer) if is_ours(&peer) && inodes(&keys) == known => {
                let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
                let (mut control, keys) = (SendAncillaryBuffer::new(&mut space), keys.each_ref().map(AsFd::as_fd));
                control.push(SendAncillaryMessage::ScmRights(&keys));
                let _ = net::sendmsg(&peer, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL);
            }
            Ok(_) | Err(Errno::INTR | Errno::CONNABORTED) => {}
            Err(_) => return,
        }
    }
}
