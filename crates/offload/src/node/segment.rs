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

/// How long a newcomer waits for the descriptors.
const PATIENCE: Duration = Duration::from_secs(2);
const SEALS: SealFlags = SealFlags::SHRINK.union(SealFlags::GROW).union(SealFlags::SEAL);

/// A mapping of the shared memory. The mapping is never undone, since locks in it may be held until the process ends.
#[derive(Clone, Copy)]
pub struct Segment(&'static MmapRaw);

/// The descriptors of the memory and of the listening socket.
type Descriptors = [OwnedFd; 2];

impl Segment {
    /// Joins the segment of that name, if `check` accepts it. If there is no such segment, makes one of `size` zeros
    /// and gives it to `prepare`.
    pub fn open(
        name: &str,
        size: usize,
        prepare: impl FnOnce(Segment) -> io::Result<()>,
        check: impl FnOnce(Segment) -> io::Result<()>,
    ) -> io::Result<Segment> {
        let address = SocketAddrUnix::new_abstract_name(name.as_bytes())?;
        // The segment's maker may not be listening yet, or its last member may just be leaving.
        for _ in 0..200 {
            let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
            match net::bind(&socket, &address) {
                Ok(()) => {
                    net::listen(&socket, 4096)?;
                    return Segment::map_and_serve([make(size)?, socket], prepare);
                }
                Err(Errno::ADDRINUSE) => {}
                Err(error) => return Err(error.into()),
            }
            if let Some(descriptors) = request_descriptors(&socket, &address)? {
                return Segment::map_and_serve(descriptors, check);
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

    /// Maps the memory, gives it to `ready`, and then starts the thread that serves newcomers.
    fn map_and_serve(descriptors: Descriptors, ready: impl FnOnce(Segment) -> io::Result<()>) -> io::Result<Segment> {
        // Touching memory that someone has cut off would crash the program.
        if !fs::fcntl_get_seals(&descriptors[0]).is_ok_and(|seals| seals.contains(SEALS)) {
            return Err(io::Error::other("it could shrink"));
        }
        let segment = Segment(Box::leak(Box::new(MmapOptions::new().map_raw(&descriptors[0])?)));
        ready(segment)?;
        let thread = std::thread::Builder::new().name("h5jet door".into());
        let known = inodes(&descriptors);
        without_signals(|| thread.spawn(move || serve_descriptors(descriptors, known)))?;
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

/// Asks the segment's members for its descriptors. Returns none if the request is worth making again.
fn request_descriptors(socket: &OwnedFd, address: &SocketAddrUnix) -> io::Result<Option<Descriptors>> {
    set_socket_timeout(socket, Timeout::Send, Some(PATIENCE))?;
    set_socket_timeout(socket, Timeout::Recv, Some(PATIENCE))?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let answered = match net::connect(socket, address) {
        Ok(()) if is_ours(socket) => {
            net::recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)
        }
        Ok(()) => Err(Errno::ACCESS),
        Err(error) => Err(error),
    };
    match answered {
        Ok(_) => Ok(control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(descriptors) => descriptors.collect::<Vec<_>>().try_into().ok(),
            _ => None,
        })),
        Err(Errno::CONNREFUSED | Errno::CONNRESET | Errno::INTR) => Ok(None),
        Err(Errno::ACCESS) => Err(io::Error::other("it is another user's")),
        Err(Errno::AGAIN) => Err(stale()),
        Err(error) => Err(error.into()),
    }
}

type Inodes = [Option<(u64, u64)>; 2];

fn inodes(descriptors: &Descriptors) -> Inodes {
    descriptors.each_ref().map(|descriptor| fs::fstat(descriptor).ok().map(|found| (found.st_dev, found.st_ino)))
}

/// Hands the descriptors to newcomers, until the program closes them. Their numbers may then be the program's own, so
/// we never close them.
fn serve_descriptors(descriptors: Descriptors, known: Inodes) {
    let descriptors = std::mem::ManuallyDrop::new(descriptors);
    while inodes(&descriptors) == known {
        match net::accept_with(&descriptors[1], SocketFlags::CLOEXEC) {
            Ok(peer) if is_ours(&peer) && inodes(&descriptors) == known => {
                let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
                let mut control = SendAncillaryBuffer::new(&mut space);
                let descriptors = descriptors.each_ref().map(AsFd::as_fd);
                control.push(SendAncillaryMessage::ScmRights(&descriptors));
                let _ = net::sendmsg(&peer, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL);
            }
            Ok(_) | Err(Errno::INTR | Errno::CONNABORTED) => {}
            Err(_) => return,
        }
    }
}
