//! Direct chunk I/O, and the guards without which it corrupts data.
//!
//! **Guard A.** Overwriting a chunk with one of the same size leaves the old filter mask in the index. So if the masks
//! differ, we first write the chunk with another size.
//!
//! **Guard B.** HDF5 remembers the last chunk that it looked up. A direct write updates that memory with the *old*
//! mask, and even if the write fails. The next read then undoes the wrong filters, and a partial write stores the
//! result. So after any write that may have left it wrong, we make HDF5 look up another chunk.
//!
//! Neither guard is needed when a chunk without a mask replaces another without, so we remember the last such chunks
//! that we stored.
//!
//! **A failed overwrite** has freed the old block, to which the index still points, and only that memory has the new
//! one. Looking the chunk up afresh would free the old block twice, and writing the same size again would leave the
//! index as it is. So the index is *stranded*: it allows nothing but a write of that chunk, which goes in with another
//! size first.

use std::ffi::c_int;

use rustc_hash::FxHashSet;

use super::abi::{self, ChunkRead, ChunkWrite};
use super::call::word;
use super::{Call, Failed, Handle, Isolated};
use h5jet_core::grid::{Dims, Grid};

/// The most chunks that are remembered to have no mask.
const MAX_UNMASKED: usize = 256;

/// A failure of direct chunk I/O.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ChunkError {
    /// HDF5 gave no reason, or an answer that makes no sense.
    #[error("HDF5 could not store the chunk")]
    Unexplained,
    /// The operation failed, with this cause.
    #[error("{0}")]
    Failed(String),
    /// HDF5 could not store a chunk from its own cache to make way, and has dropped it.
    #[error("{0}")]
    Lost(String),
}

/// A dataset's chunk index, with what the guards need to know about it.
pub struct ChunkIndex {
    kind: c_int,
    grid: Grid,
    /// Whether the program's own direct writes may have left HDF5 remembering a wrong mask.
    suspect: bool,
    /// Chunks that are stored with no mask, and that HDF5 has had no write to since.
    unmasked: FxHashSet<Dims>,
    /// The chunk whose overwrite failed, and the size that HDF5 now remembers for it.
    stranded: Option<(Dims, usize)>,
}

/// A filtered chunk, and what [`ChunkIndex::write`] needs to store it.
pub struct ChunkToStore<'a> {
    pub index: &'a [u64],
    pub mask: u32,
    pub bytes: &'a [u8],
    /// The dataset's current extent.
    pub extent: &'a [u64],
    /// A chunk that has been written since the program last had control.
    pub previous: Option<&'a Dims>,
}

impl Call {
    /// Runs one of native's optional dataset operations.
    ///
    /// # Safety
    /// `argument` must be what the operation expects.
    unsafe fn chunk_operation<T>(&self, dataset: Handle, operation: c_int, argument: &mut T) -> Result<(), Failed> {
        // SAFETY: the caller's promise.
        unsafe { self.operate(self.native().dataset.optional, dataset.object(), operation, &[word(argument)]) }
            .map(drop)
    }

    /// The kind of a dataset's chunk index, or none if the dataset is not chunked. Asking this is much quicker than
    /// getting the creation list.
    pub fn index_kind(&self, dataset: Handle) -> Option<c_int> {
        if self.host.native.is_none() {
            return self.index_kind_by_id(dataset).ok();
        }
        let mut kind: c_int = 0;
        // SAFETY: the operation stores one enum.
        unsafe { self.chunk_operation(dataset, abi::DATASET_INDEX_TYPE, &mut word(&mut kind)) }.ok()?;
        Some(kind)
    }
}

impl Isolated<'_> {
    /// Takes the last failure off the error stack. Returns none if the failure only means that the chunk is absent:
    /// that is the one failure that the function named `origin` reports without a deeper cause.
    fn failure(&self, origin: &str) -> Option<ChunkError> {
        let trace = self.take_errors();
        match trace.functions.first() {
            None => Some(ChunkError::Unexplained),
            Some(function) if function == origin => None,
            _ if trace.functions.iter().any(|function| function == "H5D__chunk_cache_evict") => {
                Some(ChunkError::Lost(trace.cause))
            }
            _ => Some(ChunkError::Failed(trace.cause)),
        }
    }

    /// A chunk's stored size as HDF5 gives it: zero if the dataset has no index yet, and none for an absent chunk.
    fn raw_size(&self, dataset: Handle, origin: &[u64]) -> Result<Option<u64>, ChunkError> {
        let mut size = 0u64;
        self.clear_errors();
        // SAFETY: the origin has the dataset's rank, and `ChunkIndex` keeps it within the index's range.
        let asked = unsafe {
            self.chunk_operation(dataset, abi::DATASET_CHUNK_SIZE, &mut [origin.as_ptr() as usize, word(&mut size)])
        };
        match asked {
            Ok(()) => Ok(Some(size)),
            Err(Failed) => match self.failure("H5D__get_chunk_storage_size") {
                Some(error) => Err(error),
                None => Ok(None),
            },
        }
    }

    /// A chunk's stored size, or none for an absent chunk.
    fn chunk_size(&self, dataset: Handle, origin: &[u64]) -> Result<Option<usize>, ChunkError> {
        let mut size = self.raw_size(dataset, origin)?;
        if size == Some(0) {
            // There is no index, but HDF5's cache may hold written chunks. Counting the chunks stores them.
            let mut count = 0u64;
            // SAFETY: the operation takes a dataspace and a place for the count.
            unsafe {
                self.chunk_operation(
                    dataset,
                    abi::DATASET_CHUNK_COUNT,
                    &mut [abi::SPACE_ALL as usize, word(&mut count)],
                )
            }
            .map_err(|Failed| self.failure("").unwrap_or(ChunkError::Unexplained))?;
            size = if count == 0 { None } else { self.raw_size(dataset, origin)? };
        }
        if size == Some(0) { Err(ChunkError::Unexplained) } else { Ok(size.map(|size| size as usize)) }
    }

    /// Reads a stored chunk, and returns its mask, or none for an absent chunk. HDF5 2.x reads nothing if `room` is too
    /// small.
    ///
    /// # Safety
    /// `buffer` must have `room` bytes, and on HDF5 1.14 the chunk must fit them.
    unsafe fn raw_read(
        &self,
        dataset: Handle,
        origin: &[u64],
        buffer: *mut u8,
        room: &mut usize,
    ) -> Result<Option<u32>, ChunkError> {
        let mut read = ChunkRead { origin: origin.as_ptr(), mask: 0, buffer, size: room };
        // SAFETY: the caller's promise.
        match unsafe { self.chunk_operation(dataset, abi::DATASET_CHUNK_READ, &mut read) } {
            Ok(()) => Ok(Some(read.mask)),
            Err(Failed) => match self.failure("H5D__chunk_direct_read") {
                Some(error) => Err(error),
                None => Ok(None),
            },
        }
    }

    /// The mask of a chunk whose size has just been asked. Reading the mask also takes the chunk out of HDF5's cache.
    fn chunk_mask(&self, dataset: Handle, origin: &[u64], size: usize) -> Result<Option<u32>, ChunkError> {
        let mut buffer = Vec::<u8>::new();
        let mut room = if self.host.version.major() == 1 { size } else { 0 };
        buffer.try_reserve(room).map_err(|error| ChunkError::Failed(error.to_string()))?;
        // SAFETY: the buffer has that room, which on 1.14 is the chunk's size.
        unsafe { self.raw_read(dataset, origin, buffer.as_mut_ptr(), &mut room) }
    }

    /// Writes a chunk directly, with no guard.
    fn raw_write(&self, dataset: Handle, origin: &[u64], mask: u32, bytes: &[u8]) -> Result<(), ChunkError> {
        let (origin, buffer, operation) = (origin.as_ptr(), bytes.as_ptr(), abi::DATASET_CHUNK_WRITE);
        self.clear_errors();
        // SAFETY: the layout is this version's, and `ChunkIndex` has checked the origin against the extent.
        unsafe {
            match (self.host.version.major(), u32::try_from(bytes.len())) {
                (1, Ok(size)) => {
                    self.chunk_operation(dataset, operation, &mut ChunkWrite { origin, mask, size, buffer })
                }
                (1, Err(_)) => return Err(ChunkError::Failed("a filtered chunk is over 4 GiB".into())),
                _ => self.chunk_operation(
                    dataset,
                    operation,
                    &mut ChunkWrite { origin, mask, size: bytes.len(), buffer },
                ),
            }
        }
        .map_err(|Failed| self.failure("").unwrap_or(ChunkError::Unexplained))
    }
}

impl ChunkIndex {
    pub fn new(kind: c_int, grid: Grid, writable: bool) -> ChunkIndex {
        ChunkIndex { kind, grid, suspect: writable, unmasked: FxHashSet::default(), stranded: None }
    }

    /// Notes that a write that is not ours is about to reach the dataset. `is_direct` is whether that write is a direct
    /// chunk write by the program.
    pub fn note_other_write(&mut self, is_direct: bool) {
        self.suspect |= is_direct;
        self.unmasked.clear();
    }

    fn note_mask(&mut self, index: &[u64], mask: Option<u32>) {
        if mask != Some(0) || self.unmasked.len() >= MAX_UNMASKED {
            self.unmasked.clear();
        }
        if mask == Some(0) {
            self.unmasked.insert(index.into());
        }
    }

    /// Whether an overwrite has failed, so that the index allows nothing but another write of that chunk.
    pub fn is_stranded(&self) -> bool {
        self.stranded.is_some()
    }

    fn refuse_if_stranded(&self) -> Result<(), ChunkError> {
        if self.is_stranded() {
            Err(ChunkError::Failed("an earlier chunk has yet to be stored".into()))
        } else {
            Ok(())
        }
    }

    /// Whether overwriting is safe: guard B needs another chunk to look up.
    pub fn can_overwrite(&self) -> bool {
        self.kind != abi::INDEX_FIXED_ARRAY || self.spare_dimension().is_some()
    }

    /// The stored size of the chunk at `index`, or none if that chunk is absent. Fails while the index is stranded.
    pub fn size(&mut self, call: &Isolated, dataset: Handle, index: &[u64]) -> Result<Option<usize>, ChunkError> {
        self.refuse_if_stranded()?;
        let origin = self.grid.origin(index);
        let size = call.chunk_size(dataset, &origin)?;
        if size.is_some() && self.suspect {
            self.look_elsewhere(call, dataset, index, None)?;
            self.suspect = false;
            return call.chunk_size(dataset, &origin);
        }
        Ok(size)
    }

    /// Reads a stored chunk into `bytes`, and returns its mask. `bytes` must have the length that [`ChunkIndex::size`]
    /// has just given.
    pub fn read(&self, call: &Isolated, dataset: Handle, index: &[u64], bytes: &mut [u8]) -> Result<u32, ChunkError> {
        let origin = self.grid.origin(index);
        let mut room = bytes.len();
        // HDF5 1.14 would overrun a short buffer, so do not rest on the caller's word.
        if call.host.version.major() == 1 && call.chunk_size(dataset, &origin)? != Some(room) {
            return Err(ChunkError::Unexplained);
        }
        // SAFETY: the chunk fits.
        let mask = unsafe { call.raw_read(dataset, &origin, bytes.as_mut_ptr(), &mut room) }?;
        match mask {
            Some(mask) if room == bytes.len() => Ok(mask),
            _ => Err(ChunkError::Unexplained),
        }
    }

    /// Stores a filtered chunk, with both guards.
    pub fn write(&mut self, call: &Isolated, dataset: Handle, chunk: ChunkToStore) -> Result<(), ChunkError> {
        let ChunkToStore { index, mask, bytes, extent, previous } = chunk;
        let origin = self.grid.origin(index);
        // HDF5 accepts an origin equal to the extent, and crashes.
        if origin.iter().zip(extent).any(|(x, len)| x >= len) {
            return Err(ChunkError::Failed("the dataset was shrunk without the connector's knowledge".into()));
        }
        let is_plain = mask == 0 && !self.suspect && !self.is_stranded() && self.unmasked.contains(index);
        let (existed, unwanted_len) = match &self.stranded {
            _ if is_plain => (true, None),
            Some((stranded, len)) if stranded[..] == *index => (true, Some(*len)),
            _ => {
                let (existed, keeps_mask) = self.inspect(call, dataset, index, (mask, bytes.len()))?;
                (existed, keeps_mask.then_some(bytes.len()))
            }
        };
        // An index of one chunk has no other to look up, so HDF5 would remember a failed first write too.
        let failure_strands = existed || self.spare_dimension().is_none();
        let padded = unwanted_len.map(|unwanted| padded(bytes, unwanted)).transpose()?;
        let mut written = Ok(());
        for bytes in padded.as_deref().into_iter().chain([bytes]) {
            written = call.raw_write(dataset, &origin, mask, bytes);
            self.stranded = (failure_strands && written.is_err()).then(|| (index.into(), bytes.len()));
            if written.is_err() {
                break;
            }
        }
        // Guard B. An absent chunk's mask is zero, but an index of a single chunk keeps the mask of a deleted one.
        let may_mislead = written.is_err() || !is_plain && (existed || mask != 0 || self.kind == abi::INDEX_SINGLE);
        let guarded = if may_mislead && !self.is_stranded() {
            self.look_elsewhere(call, dataset, index, previous.filter(|other| other[..] != *index))
        } else {
            Ok(())
        };
        let outcome = written.and(guarded);
        self.note_mask(index, outcome.is_ok().then_some(mask));
        outcome
    }

    /// Gives up a failed overwrite that will not be tried again. The dataset is then as it would be after a failed
    /// overwrite by HDF5 itself.
    pub fn abandon(&mut self, call: &Isolated, dataset: Handle) {
        if let Some((index, _)) = self.stranded.take() {
            let _ = self.look_elsewhere(call, dataset, &index, None);
        }
    }

    /// Whether a chunk exists, and whether a write with this mask and length would leave it another mask.
    fn inspect(
        &mut self,
        call: &Isolated,
        dataset: Handle,
        index: &[u64],
        (mask, len): (u32, usize),
    ) -> Result<(bool, bool), ChunkError> {
        match self.size(call, dataset, index) {
            Ok(Some(size)) if size == len => {
                Ok((true, call.chunk_mask(dataset, &self.grid.origin(index), size).ok() != Some(Some(mask))))
            }
            Ok(size) => Ok((size.is_some(), false)),
            Err(ChunkError::Unexplained) => Ok((true, true)),
            Err(error) => Err(error),
        }
    }

    /// Applies guard A for a direct write that the program is about to make. On stock HDF5 the chunk would have had
    /// another size, or not been stored yet.
    pub fn make_way(
        &mut self,
        call: &Isolated,
        dataset: Handle,
        index: &[u64],
        (mask, len): (u32, usize),
    ) -> Result<(), ChunkError> {
        let (_, keeps_mask) = self.inspect(call, dataset, index, (mask, len))?;
        self.note_other_write(true);
        let other_len = if len == 1 { &[0; 2][..] } else { &[0] };
        if keeps_mask { call.raw_write(dataset, &self.grid.origin(index), mask, other_len) } else { Ok(()) }
    }

    /// A dimension along which the index has room for a second chunk.
    fn spare_dimension(&self) -> Option<usize> {
        self.grid.max.iter().zip(&self.grid.chunk).position(|(max, size)| max > size)
    }

    /// Makes HDF5 look up a chunk other than `index`, for guard B. HDF5 answers from its chunk cache if it can, so
    /// unless the other chunk is known to be `uncached`, a read must put that chunk out of the cache.
    fn look_elsewhere(
        &self,
        call: &Isolated,
        dataset: Handle,
        index: &[u64],
        uncached: Option<&Dims>,
    ) -> Result<(), ChunkError> {
        let mut other = Dims::from_elem(0, index.len());
        if other[..] == *index {
            // Only a fixed array minds being asked for a chunk that can never exist.
            let Some(d) = self.spare_dimension().or(self.can_overwrite().then_some(0)) else { return Ok(()) };
            other[d] = 1;
        }
        let origin = self.grid.origin(uncached.unwrap_or(&other));
        let beyond = origin.iter().zip(&self.grid.max).any(|(x, max)| x >= max);
        match call.chunk_size(dataset, &origin) {
            Ok(size) if uncached.is_none() && !beyond => match call.chunk_mask(dataset, &origin, size.unwrap_or(0)) {
                Err(lost @ ChunkError::Lost(_)) => Err(lost),
                // The lookup is made before the read can fail, or else the chunk is outside the extent and not cached.
                _ => Ok(()),
            },
            Ok(_) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

/// A copy of `bytes` with a zero or two added, so that its length is not `unwanted`.
fn padded(bytes: &[u8], unwanted: usize) -> Result<Vec<u8>, ChunkError> {
    let len = bytes.len() + if unwanted == bytes.len() + 1 { 2 } else { 1 };
    let mut padded = h5jet_core::memory::zeros(len).map_err(|error| ChunkError::Failed(error.to_string()))?;
    padded[..bytes.len()].copy_from_slice(bytes);
    Ok(padded)
}
