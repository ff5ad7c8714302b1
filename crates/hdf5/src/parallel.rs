//! What only parallel HDF5 has.

use std::ffi::{CString, c_int};
use std::ptr::{null, null_mut};

use super::abi::{self, Args, Hid, Location, Object, ObjectInfo};
use super::call::{Owned, word};
use super::mpi::Mpi;
use super::{Call, Failed, Handle, Request, ok};
use h5jet_core::grid::{Dims, volume};
use h5jet_core::transport::{Broken, Transport};
use h5jet_loader::hdf5;

/// `H5FD_MPIO_COLLECTIVE` and `H5P_FORCE_FALSE`, which a serial HDF5's headers lack.
const COLLECTIVE: c_int = 1;
const NEVER_COLLECTIVE: c_int = -1;

/// An object token, which names a dataset in its file and is the same on every rank.
pub type Token = [u64; 2];

/// `H5F_set_coll_metadata_reads`, which sets a file's flag and the API context's, and leaves their old values in its
/// arguments.
type SwapMode = unsafe extern "C" fn(Object, *mut c_int, *mut bool);

/// How an HDF5 is kept from reading a file's metadata collectively.
#[derive(Clone, Copy)]
enum Switch {
    Swap(SwapMode),
    /// `H5F_coll_md_read` and `H5F_set_coll_md_read`, which older HDF5s have in its place.
    GetAndSet(unsafe extern "C" fn(Object) -> c_int, unsafe extern "C" fn(Object, c_int)),
}

/// A guard that makes this rank read a file's metadata by itself. The program may have asked for such reads to be
/// collective, and the other ranks are not making the queries that we are.
#[derive(Default)]
pub struct IndependentMetadata<'c> {
    swap: Option<(Switch, Handle)>,
    flags: (c_int, bool),
    call: std::marker::PhantomData<&'c Call>,
}

impl IndependentMetadata<'_> {
    fn swap(&mut self) {
        // SAFETY: the file is open, and we are inside a call.
        unsafe {
            match self.swap {
                Some((Switch::Swap(swap), file)) => swap(file.object(), &mut self.flags.0, &mut self.flags.1),
                Some((Switch::GetAndSet(get, set), file)) => {
                    set(file.object(), std::mem::replace(&mut self.flags.0, get(file.object())))
                }
                None => {}
            }
        }
    }
}

impl Drop for IndependentMetadata<'_> {
    fn drop(&mut self) {
        self.swap();
    }
}

impl Call {
    /// Makes this rank read the metadata of a dataset's file by itself, while the result lives. The guard does nothing
    /// for a serial file. Returns none for an MPI file whose metadata we cannot safely read.
    pub fn independent_metadata(&self, dataset: Handle) -> Option<IndependentMetadata<'_>> {
        self.independent_metadata_in(self.file_of(dataset, abi::ID_DATASET).ok())
    }

    fn independent_metadata_in(&self, file: Option<Handle>) -> Option<IndependentMetadata<'_>> {
        let swap = match file.filter(|file| self.driver_has(*file, abi::DRIVER_MPI)) {
            Some(file) => {
                let library = self.host.library;
                // SAFETY: these have been their signatures for as long as HDF5 has had them.
                let switch = unsafe {
                    match library.function("H5F_set_coll_metadata_reads") {
                        Ok(swap) => Switch::Swap(swap),
                        Err(_) => Switch::GetAndSet(
                            library.function("H5F_coll_md_read").ok()?,
                            library.function("H5F_set_coll_md_read").ok()?,
                        ),
                    }
                };
                Some((switch, file))
            }
            None => None,
        };
        let mut independent =
            IndependentMetadata { swap, flags: (NEVER_COLLECTIVE, false), call: std::marker::PhantomData };
        independent.swap();
        Some(independent)
    }

    /// Whether the transfer list asks for collective I/O.
    pub fn is_collective(&self) -> bool {
        self.transfer_property(c"io_xfer_mode") == Some(COLLECTIVE as usize)
    }

    /// Has the program's collective write use collective MPI-IO, even if its transfer list asks for independent MPI-IO.
    pub fn insist_on_collective_io(&self) {
        // SAFETY: we are in the context of the program's call, and the argument is `H5FD_MPIO_COLLECTIVE_IO`.
        unsafe {
            if let Ok(set) = self.host.library.function::<unsafe extern "C" fn(c_int)>("H5CX_set_mpio_coll_opt") {
                set(0);
            }
        }
    }

    /// The MPI that this HDF5 is linked to. If we do not know its ABI, the error is that MPI's name for itself.
    pub fn mpi(&self) -> Result<Mpi, String> {
        Mpi::find(self.host.library)
    }

    /// Makes a link between the ranks that have an MPI file open. The call is collective.
    pub fn connect_ranks(&self, mpi: Mpi, file: Handle) -> Result<Box<dyn Transport>, Broken> {
        // SAFETY: the file is open on an MPI driver, and the function returns its communicator.
        unsafe {
            let get = self.host.library.function::<unsafe extern "C" fn(Object) -> usize>("H5F_mpi_get_comm");
            let group = get.map_err(|name| Broken(format!("this HDF5 lacks {name}")))?(file.object());
            mpi.connect(group)
        }
    }

    /// The reason why HDF5 is certain to refuse a write before it has joined the other ranks, or none if we see no such
    /// reason.
    pub fn objection(&self, request: &Request) -> Option<&'static str> {
        let Request { dataset, memory_type: datatype, memory_space: memory, file_space: file, buffer, .. } = *request;
        let in_file = match file {
            abi::SPACE_ALL => self.selected_count(self.dataset_get(dataset, abi::DATASET_GET_SPACE).ok()?.id)?,
            _ => self.selected_count(file)?,
        };
        let stored = self.datatype(dataset).ok()?;
        let mut data = null_mut::<u8>();
        // SAFETY: each accepts any id; the second returns a function's address, or null.
        let (is_outside, converts) = unsafe {
            let is_outside = |space| self.selected_count(space).is_some() && (self.api().H5Sselect_valid)(space) == 0;
            let path = hdf5!(self.host.library, H5Tfind(datatype, stored.id, &raw mut data) -> isize);
            (is_outside(memory) || is_outside(file), path != Ok(0))
        };
        let sizes_differ = self.selected_count(memory).is_some_and(|count| count != in_file);
        if is_outside {
            Some("a selection is not within its extent")
        } else if sizes_differ {
            Some("the two selections differ in size")
        } else if buffer.is_null() && in_file > 0 {
            Some("there is no buffer")
        } else if !converts {
            Some("the memory type cannot be converted to the dataset's")
        } else {
            None
        }
    }

    /// A dataset's object token, which this rank reads by itself.
    pub fn token(&self, dataset: Handle) -> Result<Token, Failed> {
        let _independent = self.independent_metadata(dataset).ok_or(Failed)?;
        self.info(dataset).map(|info| bytemuck::cast(info.token))
    }

    /// A dataset's path in its file, which this rank reads by itself. Fails for a dataset that has no path.
    pub fn path(&self, dataset: Handle) -> Result<String, Failed> {
        let _independent = self.independent_metadata(dataset).ok_or(Failed)?;
        let name = self.object_name(dataset, abi::ID_DATASET);
        if name.is_empty() { Err(Failed) } else { Ok(name) }
    }

    /// Opens the dataset that has this token, and returns a handle that the caller must close. A deleted object's token
    /// still leads to its header, so the dataset must first be found by a link: at `path` or, more slowly, anywhere.
    pub fn open_if_linked(&self, file: Handle, path: &str, mut token: Token) -> Result<Handle, Failed> {
        // In the context of the program's call, without which HDF5 cannot search.
        let _independent = self.independent_metadata_in(Some(file)).ok_or(Failed)?;
        let path = CString::new(path).or(Err(Failed))?;
        let wanted = bytemuck::cast::<_, [u8; 16]>(token);
        let at = |by, word| Location { object_type: abi::ID_FILE, by, words: [word, 0, 0, 0] };
        let by_name = at(abi::BY_NAME, path.as_ptr() as usize);
        let by_token = at(abi::BY_TOKEN, word(&mut token));
        let get = |at: &Location, operation, words: &[usize]| {
            // SAFETY: the file is open, and each operation is given what it expects.
            unsafe {
                (self.native().object.get)(file.object(), at, &mut Args::new(operation, words), self.list, null_mut())
                    >= 0
            }
        };
        let (mut info, mut name_len, mut kind) = (ObjectInfo::default(), 0usize, 0);
        let is_at_path = get(&by_name, abi::OBJECT_GET_INFO, &[abi::INFO_BASIC as usize, word(&mut info)])
            && (info.file, info.token) == (self.file_number(file, abi::ID_FILE)?, wanted);
        let is_linked =
            is_at_path || get(&by_token, abi::OBJECT_GET_NAME, &[0, 0, word(&mut name_len)]) && name_len > 0;
        let is_dataset =
            is_linked && get(&by_token, abi::OBJECT_GET_TYPE, &[word(&mut kind)]) && kind == abi::OBJECT_IS_DATASET;
        let _context = self.isolate()?;
        let open = self.native().object.open;
        if !is_dataset {
            return Err(Failed);
        }
        // SAFETY: the token is a living dataset's.
        let object = unsafe { open(file.object(), &by_token, &mut kind, self.list, null_mut()) };
        if object.is_null() { Err(Failed) } else { Ok(Handle(object as usize)) }
    }

    /// A file's size in bytes, holes included.
    pub fn file_size(&self, file: Handle) -> Result<u64, Failed> {
        let mut size = 0u64;
        let (mut place, optional) = (word(&mut size), self.native().file.optional);
        // SAFETY: the operation's argument is the address of a size.
        unsafe { self.operate(optional, file.object(), abi::FILE_SIZE, &[word(&mut place)]) }?;
        Ok(size)
    }

    /// Whether the program may have any dataset of this file open. A failed query counts as yes.
    pub fn has_open_datasets(&self, file: Handle) -> bool {
        let mut count = 1usize;
        let words = [abi::DATASET_IDS as usize, word(&mut count)];
        // SAFETY: these are the fields of the operation's argument.
        unsafe { self.operate(self.native().file.get, file.object(), abi::FILE_GET_OBJECT_COUNT, &words) }.is_err()
            || count > 0
    }

    /// Prepares to read one element of each chunk at `origins` and to write it back, which makes HDF5 filter those
    /// chunks again. `list` is HDF5's default transfer list.
    pub fn prepare_refilter(&self, dataset: Handle, list: Hid, origins: &[Dims]) -> Result<Refilter<'_>, Failed> {
        let (api, library) = (self.api(), self.host.library);
        let datatype = self.datatype(dataset)?;
        let file = self.dataset_get(dataset, abi::DATASET_GET_SPACE)?;
        let (extent, _) = self.extents_of(file.id)?;
        let points: Vec<u64> =
            origins.iter().filter(|at| at.iter().zip(&extent).all(|(x, len)| x < len)).flatten().copied().collect();
        let count = points.len() / extent.len().max(1);
        let values = vec![0; volume(&[count.max(1) as u64, datatype.type_size() as u64]).ok_or(Failed)? as usize];
        // SAFETY: the ids are ours, and there are `count` points of the dataset's rank.
        unsafe {
            let memory = (api.H5Screate_simple)(1, &(count as u64), null());
            let list = (api.H5Pcopy)(list);
            let (memory, list) = (self.own(memory)?, self.own(list)?);
            hdf5!(library, H5Pset_dxpl_mpio(list.id, COLLECTIVE) -> c_int).or(Err(Failed))?;
            match count {
                0 => hdf5!(library, H5Sselect_none(file.id) -> c_int),
                _ => hdf5!(library, H5Sselect_elements(file.id, abi::SELECT_SET, count, points.as_ptr()) -> c_int),
            }
            .or(Err(Failed))?;
            Ok(Refilter { dataset, ids: [datatype, memory, file, list], values })
        }
    }
}

/// A read and a write of one element in each of some chunks, which make HDF5 filter those chunks again.
pub struct Refilter<'c> {
    dataset: Handle,
    /// The datatype, the memory space, the file space and the transfer list.
    ids: [Owned<'c>; 4],
    values: Vec<u8>,
}

impl Refilter<'_> {
    /// Reads the elements, in a collective call. The error is HDF5's cause.
    pub fn read(&mut self) -> Result<(), String> {
        self.run(self.ids[0].call.native().dataset.read)
    }

    /// Writes the elements back, in a collective call that may only follow a read that succeeded. The error is HDF5's
    /// cause.
    pub fn write(&mut self) -> Result<(), String> {
        self.run(self.ids[0].call.native().dataset.write)
    }

    fn run(&mut self, io: abi::Io) -> Result<(), String> {
        let call = self.ids[0].call.isolate().map_err(|failed| failed.to_string())?;
        let [mut datatype, mut memory, mut file, list] = self.ids.each_ref().map(|owned| owned.id);
        let (mut object, mut buffer) = (self.dataset.object(), self.values.as_mut_ptr().cast());
        // SAFETY: the buffer holds the selected elements, in the dataset's own type.
        let status =
            unsafe { io(1, &mut object, &mut datatype, &mut memory, &mut file, list, &mut buffer, null_mut()) };
        ok(status).map(drop).map_err(|Failed| call.take_errors().cause)
    }
}
