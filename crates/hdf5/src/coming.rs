//! Finds the stored chunks that a forwarded call is about to decode, and fetches their bytes, unseen by HDF5's cache.
//!
//! Every public way to a chunk's bytes or address evicts or stores what HDF5 has cached, or takes time for each chunk
//! of the dataset. So we look a chunk up as HDF5 itself does, which also tells whether the chunk is cached.

use std::ffi::{CStr, OsStr, c_uint};
use std::fs::File;
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use std::sync::Arc;

use h5jet_core::Direction;
use h5jet_core::engine::{ReadStored, Registration, StoredChunk};
use h5jet_core::grid::{Dims, Selection};

use super::abi::{self, MAX_RANK, Object};
use super::api::Internals;
use super::driver_reads::{self, FetchedChunks};
use super::request::FileSelection;
use super::{Call, Failed, Handle, Host, Reason, ok};

/// `H5D_chunk_ud_t`, with room to spare.
#[repr(C)]
#[derive(Default)]
struct Lookup {
    arguments: [usize; 3],
    /// The chunk's slot in HDF5's cache, or the largest number if it is not there.
    cache_slot: c_uint,
    address: u64,
    len: u64,
    mask: c_uint,
    rest: [usize; 16],
}

/// Where a chunk is, from the start of HDF5's part of the file.
#[derive(Clone, Copy)]
struct Place {
    address: u64,
    len: usize,
    mask: u32,
}

/// An open dataset, as HDF5's internal functions know it.
#[derive(Clone, Copy)]
pub(crate) struct Header {
    dataset: Object,
    pub file: Object,
    pub address: u64,
}

/// The way to a file's bytes.
#[derive(Clone)]
enum Reader {
    /// HDF5's own descriptor, which is open until the call has returned.
    Descriptor(RawFd),
    /// Our own, for an MPI file.
    File(Arc<File>),
    /// The driver of this file, on the calling thread.
    Driver(Object),
}

enum Places {
    Found(std::vec::IntoIter<Place>),
    /// Chunks that are looked up as they come due. The first that is stored, filtered and not cached is the one being decoded.
    Due {
        header: Header,
        indices: std::vec::IntoIter<Dims>,
        is_first: bool,
    },
}

/// The chunks that a call needs of one dataset.
pub struct Coming {
    pub(crate) dataset: Arc<Registration>,
    places: Places,
    reader: Reader,
    /// The length of the file's user block.
    base: u64,
    reach: Option<usize>,
}

impl Header {
    /// Where a chunk is stored, or none if it is absent or cached.
    ///
    /// # Safety
    /// This thread must be inside HDF5. The dataset must be open and have an index, and the chunk be in its extent.
    unsafe fn look_up(self, internals: &Internals, index: &[u64]) -> Result<Option<Place>, Failed> {
        let (mut scaled, mut found, mut tag) = ([0; MAX_RANK + 1], Lookup::default(), 0);
        scaled.iter_mut().zip(index).for_each(|(to, from)| *to = *from);
        // SAFETY: the caller's promise. What HDF5 loads is tagged with the dataset, by which a refresh evicts it.
        unsafe {
            (internals.H5AC_tag)(self.address, &mut tag);
            let status = (internals.H5D__chunk_lookup)(self.dataset, scaled.as_ptr(), (&raw mut found).cast());
            (internals.H5AC_tag)(tag, std::ptr::null_mut());
            ok(status)?;
        }
        let is_stored = found.cache_slot == c_uint::MAX && found.address != u64::MAX && found.len > 0;
        Ok(is_stored.then_some(Place { address: found.address, len: found.len as usize, mask: found.mask }))
    }
}

impl Coming {
    /// The most chunks that may be fetched ahead of HDF5.
    ///
    /// # Safety
    /// As for [`Coming::next`].
    pub(crate) unsafe fn reach(&mut self, host: &Host) -> usize {
        *self.reach.get_or_insert_with(|| match self.reader {
            // SAFETY: the caller's promise, and the file is the dataset's.
            Reader::Driver(file) => unsafe { driver_reads::reach(host, file) }.unwrap_or(0),
            _ => usize::MAX,
        })
    }

    /// The next chunk, or none at the end. Fails only if a driver fails that may run the program's code.
    ///
    /// # Safety
    /// HDF5 must be decoding a chunk for the call that this was made for.
    pub(crate) unsafe fn next(&mut self, host: &Host, fetched: &FetchedChunks) -> Result<Option<StoredChunk>, Failed> {
        let Some(internals) = &host.api.internals else { return Ok(None) };
        let pipeline = &self.dataset.plan.pipeline;
        let place = match &mut self.places {
            Places::Found(places) => places.next(),
            Places::Due { header, indices, is_first } => loop {
                let Some(index) = indices.next() else { break None };
                // SAFETY: the caller's promise. A dataset that has had a chunk decoded has an index.
                match unsafe { header.look_up(internals, &index) } {
                    Ok(Some(place)) if !*is_first => break Some(place),
                    Ok(Some(Place { mask, .. })) => *is_first = pipeline.applied(mask).next().is_none(),
                    Ok(None) => {}
                    Err(Failed) if matches!(self.reader, Reader::Driver(_)) => return Err(Failed),
                    Err(Failed) => {
                        // SAFETY: the caller's promise. HDF5 will meet the failure itself, if it lasts.
                        unsafe { host.clear_errors() };
                        break None;
                    }
                }
            },
        };
        let Some(Place { address, len, mask }) = place else { return Ok(None) };
        let offset = address.saturating_add(self.base);
        let read: ReadStored = match self.reader.clone() {
            Reader::Descriptor(descriptor) => Box::new(move |into| {
                // SAFETY: no guess for a read outlives its call.
                let descriptor = unsafe { BorrowedFd::borrow_raw(descriptor) };
                rustix::io::pread(descriptor, &mut *into, offset) == Ok(into.len())
            }),
            Reader::File(file) => Box::new(move |into| file.read_exact_at(into, offset).is_ok()),
            Reader::Driver(file) => {
                let is_guessed = self.dataset.can_guess(mask, len);
                // SAFETY: the caller's promise, and the file is the dataset's.
                let Some(bytes) = unsafe { fetched.fetch(internals, file, (address, len), is_guessed) }? else {
                    return Ok(None);
                };
                Box::new(move |into| {
                    into.copy_from_slice(&bytes);
                    true
                })
            }
        };
        Ok(Some(StoredChunk { dataset: self.dataset.clone(), mask, len, read }))
    }
}

impl Call {
    pub(crate) fn header(&self, dataset: Handle) -> Option<Header> {
        let internals = self.host.api.internals.as_ref()?;
        let dataset = self.native_object(dataset)?;
        // SAFETY: the dataset is open, and its location begins with its file and its address.
        let [file, address] = *unsafe { (internals.H5D_oloc)(dataset).cast::<[usize; 2]>().as_ref() }?;
        Some(Header { dataset, file: file as Object, address: address as u64 })
    }

    /// The address of a dataset's header in its file, or none if this HDF5 does not show it.
    pub fn header_address(&self, dataset: Handle) -> Option<u64> {
        self.header(dataset).map(|header| header.address)
    }

    /// Readies the driver of a dataset's file for fetching ahead, if it has no descriptor. This must come before the first
    /// read, in which the driver may run the program's code.
    pub fn ready_driver(&self, dataset: Handle) {
        if let Some(Header { file, .. }) = self.header(dataset)
            && self.descriptor(file).is_none()
            && !self.driver_has(Handle(file as usize), abi::DRIVER_MPI)
        {
            self.hook_driver(file);
        }
    }

    /// The descriptor of a file whose driver has one.
    pub(crate) fn descriptor(&self, file: Object) -> Option<RawFd> {
        let has = |feature| self.driver_has(Handle(file as usize), feature);
        let mut place = std::ptr::null_mut();
        // SAFETY: the file is open, and a driver with this feature gives a descriptor's address.
        unsafe {
            let is_given = has(abi::DRIVER_HAS_DESCRIPTOR)
                && !has(abi::DRIVER_IN_MEMORY)
                && (self.host.api.internals.as_ref()?.H5F_get_vfd_handle)(file, abi::DEFAULT_LIST, &mut place) >= 0;
            place.cast::<RawFd>().as_ref().filter(|_| is_given).copied()
        }
    }

    /// The chunks that a forwarded call will decode. A write that `may_cover` a chunk does not decode it. `is_settled`
    /// is whether a writable file is known to have on disk what HDF5 has stored.
    ///
    /// HDF5 must be decoding one of this dataset's chunks. Returns none for a single chunk, and wherever we cannot tell or cannot fetch.
    pub fn coming(
        &self,
        selection: FileSelection,
        dataset: &Arc<Registration>,
        may_cover: bool,
        is_settled: bool,
    ) -> Option<Coming> {
        let (internals, grid) = (self.host.api.internals.as_ref()?, &dataset.plan.grid);
        let selected = self.in_dataset(selection, grid).ok().filter(|selected| selected.chunk_count(grid) > 1)?;
        let header = self.header(selection.dataset)?;
        // SAFETY: the file is open, and its name is a C string.
        let (intent, base, name) = unsafe {
            let name = (internals.H5F_get_actual_name)(header.file).as_ref().map(|name| CStr::from_ptr(name));
            ((internals.H5F_get_intent)(header.file), (internals.H5F_get_base_addr)(header.file), name)
        };
        let is_still = intent & (abi::INTENT_WRITE | abi::INTENT_SWMR_READ) == 0;
        let is_read = selection.direction == Direction::Read;
        let is_mpi = self.driver_has(Handle(header.file as usize), abi::DRIVER_MPI);
        // Other people's decoders may crash on bytes that were never a chunk.
        if dataset.plan.pipeline.has_foreign() && (is_mpi || !(is_still || is_read && is_settled)) {
            return None;
        }
        let reader = match self.descriptor(header.file) {
            Some(descriptor) => Reader::Descriptor(descriptor),
            None if is_mpi && is_read => Reader::File(File::open(OsStr::from_bytes(name?.to_bytes())).ok()?.into()),
            None if !is_mpi && is_still && !self.has_callbacks() && self.is_driver_hooked(header.file) => {
                Reader::Driver(header.file)
            }
            None => return None,
        };
        let decoded = selected.pieces(grid).filter(|piece| !may_cover || piece.elements < grid.volume());
        let indices = decoded.map(|piece| piece.index).collect::<Vec<_>>().into_iter();
        let places = Places::Due { header, indices, is_first: true };
        Some(Coming { dataset: dataset.clone(), places, reader, base, reach: None })
    }

    /// The chunks that HDF5 will decode of a dataset that we have opened ourselves, which may be closed afterwards. Its
    /// file must be read-only. Returns none unless HDF5 has that file open too, and the dataset is as it was registered.
    ///
    /// The chunks are read by HDF5's descriptor. One of ours could be the last, and HDF5 takes a source that it cannot open
    /// for a missing one.
    pub(crate) fn coming_from(
        &self,
        (id, handle): (abi::Hid, Handle),
        selected: &Selection,
        dataset: &Arc<Registration>,
    ) -> Option<Coming> {
        let (internals, grid) = (self.host.api.internals.as_ref()?, &dataset.plan.grid);
        let header = self.header(handle)?;
        // SAFETY: the file is open.
        let is_shared = unsafe { self.host.api.H5F_get_nrefs?(header.file) } > 1;
        let reader = Reader::Descriptor(self.descriptor(header.file).filter(|_| is_shared)?);
        let (now, stages) = (self.chunking(handle).ok()?, dataset.plan.pipeline.stages());
        let has_raw_chunks = now.allows_direct == Err(Reason::UnfilteredEdges) && dataset.plan.pipeline.has_foreign();
        if has_raw_chunks
            || now.grid.chunk != grid.chunk
            || !now.filters.iter().eq(stages.iter().map(|stage| &stage.spec))
        {
            return None;
        }
        let (origin, mut size) = (grid.origin(&selected.pieces(grid).next()?.index), u64::MAX);
        // SAFETY: the dataset is open and chunked, and the origin has its rank and is in its extent. The size is zero or untouched
        // after a success only if the dataset has no index.
        unsafe {
            let is_changing = (internals.H5F_get_intent)(header.file) & abi::INTENT_SWMR_READ != 0;
            let status = (internals.H5Dget_chunk_storage_size)(id, origin.as_ptr(), &mut size);
            if status >= 0 && matches!(size, 0 | u64::MAX) || is_changing && dataset.plan.pipeline.has_foreign() {
                return None;
            }
            let found = selected.pieces(grid).map(|piece| header.look_up(internals, &piece.index));
            let places = Places::Found(found.map_while(Result::ok).flatten().collect::<Vec<_>>().into_iter());
            let base = (internals.H5F_get_base_addr)(header.file);
            Some(Coming { dataset: dataset.clone(), places, reader, base, reach: None })
        }
    }
}
