//! The MPI that HDF5 is linked to, as a [`Transport`].
//!
//! We are not linked to MPI. MPICH's handles are `int`s and Open MPI's are pointers; both are passed in a register or a
//! stack slot of one word, and on a little-endian machine either can be stored in a word that was zero.

#![allow(non_snake_case)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::take;

use super::Library;
use h5jet_core::transport::{Broken, Transport};

type MpiHandle = usize;
/// Room for either family's `MPI_Status`.
#[repr(C, align(8))]
#[derive(Default)]
struct MpiStatus([c_int; 16]);

/// The address of the definition of `name` that HDF5's own calls reach.
pub(crate) fn find(library: &Library, name: &str) -> Option<usize> {
    // SAFETY: the name ends in NUL.
    let global = CString::new(name).map(|name| unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) } as usize);
    global.ok().filter(|at| *at != 0).or_else(|| library.exported(name))
}

/// Looks up and calls one of MPI's functions that we need only once. Gives none if the function is missing.
macro_rules! once {
    ($library:expr, $name:ident($($argument:expr => $type:ty),*) -> $result:ty) => {
        find($library, stringify!($name))
            .map(|at| std::mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> $result>(at)($($argument),*))
    };
}

macro_rules! functions {
    ($($name:ident($($type:ty),*);)*) => {
        #[derive(Clone, Copy)]
        struct Functions {
            $($name: unsafe extern "C" fn($($type),*) -> c_int,)*
        }

        impl Functions {
            fn find(library: &Library) -> Option<Functions> {
                // SAFETY: these are the standard's signatures.
                Some(Functions { $($name: unsafe {
                    std::mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> c_int>(find(library, stringify!($name))?)
                },)* })
            }
        }
    };
}

functions! {
    MPI_Comm_dup(MpiHandle, *mut MpiHandle);
    MPI_Comm_free(*mut MpiHandle);
    MPI_Comm_rank(MpiHandle, *mut c_int);
    MPI_Comm_size(MpiHandle, *mut c_int);
    MPI_Finalized(*mut c_int);
    MPI_Get_count(*const MpiStatus, MpiHandle, *mut c_int);
    MPI_Iallgather(*const u64, c_int, MpiHandle, *mut u64, c_int, MpiHandle, MpiHandle, *mut MpiHandle);
    MPI_Iprobe(c_int, c_int, MpiHandle, *mut c_int, *mut MpiStatus);
    MPI_Irecv(*mut c_void, c_int, MpiHandle, c_int, c_int, MpiHandle, *mut MpiHandle);
    MPI_Issend(*const u8, c_int, MpiHandle, c_int, c_int, MpiHandle, *mut MpiHandle);

    MPI_Test(*mut MpiHandle, *mut c_int, *mut MpiStatus);
    MPI_Type_size(MpiHandle, *mut c_int);
}

/// Calls one of the [`Functions`].
macro_rules! mpi {
    ($mpi:expr, $name:ident($($argument:expr),*)) => {
        match ($mpi.functions.$name)($($argument),*) {
            0 => Ok(()),
            code => Err(Broken(format!("{} failed with code {code}", stringify!($name)))),
        }
    };
}

/// The functions and constants of an MPI whose ABI we know.
#[derive(Clone, Copy)]
pub struct Mpi {
    functions: Functions,
    byte: MpiHandle,
    any_source: c_int,
    /// The position of the sender's rank in an [`MpiStatus`].
    source_at: usize,
}

/// Whether an MPI's description of itself is that of MPICH, or of one that keeps MPICH's ABI: Cray's says "CRAY MPICH".
fn is_of_mpich_family(description: &str) -> bool {
    let first_line = description.trim_start().lines().next().unwrap_or_default().to_ascii_lowercase();
    ["mpich", "mvapich", "intel(r) mpi"].iter().any(|name| first_line.contains(name))
}

impl Mpi {
    /// Finds the MPI that `library` uses. If we do not know its ABI, the error is that MPI's name for itself.
    pub fn find(library: &Library) -> Result<Mpi, String> {
        let (mut text, mut len, mut abi) = (vec![0u8; 1 << 14], 0, [0; 2]);
        let [major, minor] = abi.each_mut();
        // SAFETY: these take no handles, and no MPI's version has over 8 KiB.
        unsafe {
            once!(library, MPI_Get_library_version(text.as_mut_ptr().cast() => *mut c_char, &mut len => *mut c_int) -> c_int);
            once!(library, MPI_Abi_get_version(major => *mut c_int, minor => *mut c_int) -> c_int);
        }
        let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
        let name = text.lines().next().unwrap_or("an unnamed MPI").split_whitespace().collect::<Vec<_>>().join(" ");
        let known = || {
            let functions = Functions::find(library)?;
            // The standard ABI has other handles again, whoever implements it.
            if abi[0] > 0 {
                return None;
            }
            let mpi = if name.starts_with("Open MPI") && find(library, "ompi_mpi_byte").is_some() {
                // SAFETY: Fortran's numbers are part of its ABI, and spare us a symbol that the program may have moved.
                let byte =
                    unsafe { once!(library, MPI_Type_f2c(1 => c_int) -> MpiHandle) }.filter(|byte| *byte != 0)?;
                Mpi { functions, byte, any_source: -1, source_at: 0 }
            } else if is_of_mpich_family(&text) {
                Mpi { functions, byte: 0x4c00_010d, any_source: -2, source_at: 2 }
            } else {
                return None;
            };
            let mut size = 0;
            // SAFETY: the handle is a type of this family's.
            unsafe { mpi!(mpi, MPI_Type_size(mpi.byte, &mut size)) }.ok()?;
            (size == 1).then_some(mpi)
        };
        known().ok_or(name)
    }

    pub fn is_finalized(&self) -> bool {
        let mut flag = 0;
        // SAFETY: it may be called at any time.
        unsafe { mpi!(self, MPI_Finalized(&mut flag)) }.is_err() || flag != 0
    }

    /// Connects the ranks of `group`, in a collective call. Our messages go on a duplicate of that communicator, where
    /// no other message can be taken for one of ours.
    ///
    /// # Safety
    /// `group` must be a communicator, and the result used only by a thread that may call MPI.
    pub unsafe fn connect(self, group: MpiHandle) -> Result<Box<dyn Transport>, Broken> {
        let (mut own, mut rank, mut size) = (0, 0, 0);
        // SAFETY: the caller's promise.
        unsafe {
            mpi!(self, MPI_Comm_dup(group, &mut own))?;
            mpi!(self, MPI_Comm_rank(own, &mut rank))?;
            mpi!(self, MPI_Comm_size(own, &mut size))?;
        }
        let (rank, size) = (rank as usize, size as usize);
        Ok(Box::new(Communicator {
            mpi: self,
            own,
            rank,
            size,
            sending: Vec::new(),
            receiving: Vec::new(),
            gathering: None,
        }))
    }

    fn is_complete(&self, request: &mut MpiHandle) -> Result<bool, Broken> {
        let mut flag = 0;
        // SAFETY: the request is one of ours, and not yet known to be complete.
        unsafe { mpi!(self, MPI_Test(request, &mut flag, &mut MpiStatus::default())) }?;
        Ok(flag != 0)
    }
}

struct Communicator {
    mpi: Mpi,
    own: MpiHandle,
    rank: usize,
    size: usize,
    /// The sends under way: each request, with the memory that MPI is using for it.
    sending: Vec<(MpiHandle, Vec<u8>)>,
    /// The receives under way. Over a network, a large message comes only as fast as its sender calls MPI.
    receiving: Vec<Arriving>,
    /// The gather under way: its request, with this rank's words and the room for all ranks' words.
    gathering: Option<(MpiHandle, [Vec<u64>; 2])>,
}

struct Arriving {
    request: MpiHandle,
    from: usize,
    round: u16,
    message: Vec<u8>,
}

fn count(len: usize) -> Result<c_int, Broken> {
    len.try_into().map_err(|_| Broken("a message between ranks is over 2 GiB".into()))
}

impl Transport for Communicator {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn send(&mut self, to: usize, round: u16, message: Vec<u8>) -> Result<(), Broken> {
        // Frees what has arrived.
        self.is_delivered()?;
        let len = count(message.len())?;
        let (mpi, mut request) = (&self.mpi, 0);
        // SAFETY: the bytes stay put until the request is complete.
        unsafe {
            mpi!(mpi, MPI_Issend(message.as_ptr(), len, mpi.byte, to as _, round.into(), self.own, &mut request))
        }?;
        self.sending.push((request, message));
        Ok(())
    }

    fn is_delivered(&mut self) -> Result<bool, Broken> {
        while let Some((request, _)) = self.sending.first_mut()
            && self.mpi.is_complete(request)?
        {
            self.sending.swap_remove(0);
        }
        Ok(self.sending.is_empty() && self.receiving.is_empty())
    }

    fn receive(&mut self, round: u16) -> Result<Option<(usize, Vec<u8>)>, Broken> {
        let (mpi, tag) = (&self.mpi, round.into());
        let (mut found, mut len, mut status) = (0, 0, MpiStatus::default());
        // SAFETY: only this thread uses the communicator, so the message received is the one probed, and fills `len`. Its
        // bytes stay put until the request is complete.
        unsafe {
            mpi!(mpi, MPI_Iprobe(mpi.any_source, tag, self.own, &mut found, &mut status))?;
            if found != 0 {
                mpi!(mpi, MPI_Get_count(&status, mpi.byte, &mut len))?;
                let (from, mut request) = (status.0[mpi.source_at], 0);
                let mut message =
                    h5jet_core::memory::zeros::<u8>(len as usize).map_err(|error| Broken(error.to_string()))?;
                mpi!(mpi, MPI_Irecv(message.as_mut_ptr().cast(), len, mpi.byte, from, tag, self.own, &mut request))?;
                self.receiving.push(Arriving { request, from: from as usize, round, message });
            }
        }
        for position in 0..self.receiving.len() {
            if mpi.is_complete(&mut self.receiving[position].request)? {
                let whole = self.receiving.remove(position);
                return Ok((whole.round == round).then_some((whole.from, whole.message)));
            }
        }
        Ok(None)
    }

    fn begin_gather(&mut self, words: &[u64]) -> Result<(), Broken> {
        let len = count(size_of_val(words))?;
        let (mpi, mut request) = (&self.mpi, 0);
        let (own, mut all) = (words.to_vec(), vec![0; words.len() * self.size]);
        // SAFETY: both stay put until the request is complete.
        unsafe {
            mpi!(
                mpi,
                MPI_Iallgather(own.as_ptr(), len, mpi.byte, all.as_mut_ptr(), len, mpi.byte, self.own, &mut request)
            )
        }?;
        self.gathering = Some((request, [own, all]));
        Ok(())
    }

    fn gathered(&mut self) -> Result<Option<Vec<u64>>, Broken> {
        let Some((request, _)) = &mut self.gathering else { return Ok(None) };
        if !self.mpi.is_complete(request)? {
            return Ok(None);
        }
        Ok(self.gathering.take().map(|(_, [_, all])| all))
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        if !self.mpi.is_finalized()
            && self.is_delivered() == Ok(true)
            && self.gathered().is_ok()
            && self.gathering.is_none()
        {
            // SAFETY: it is ours, and nothing is pending on it.
            let _ = unsafe { mpi!(self.mpi, MPI_Comm_free(&mut self.own)) };
        }
        // MPI may yet use what is left.
        std::mem::forget((take(&mut self.sending), take(&mut self.receiving), self.gathering.take()));
    }
}
