//! An HDF5 in memory, with serial files of one-dimensional, deflated datasets of bytes. The fake records what is done
//! to them.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::c_int;

use h5jet_core::codec::{FilterSpec, Foreign, id};
use h5jet_core::engine::Fill;
use h5jet_core::grid::{Axis, Copier, Dims, Grid, Lent, Mapping, MemoryLayout, Selection};
use h5jet_hdf5::abi::{self, Hid};
use h5jet_hdf5::{
    BorrowedFilter, BoxLoan, ChunkCache, ChunkError, ChunkIndex, ChunkToStore, Chunking, Failed, FileNumber, Handle,
    Identity, IndependentMetadata, Medium, Reason, Request, Target, TypeCache,
};

use crate::policy::hdf5::{Hdf5, Isolated, Parallel};

pub const CHUNK: u64 = 64;
pub const EXTENT: u64 = 4 * CHUNK;
pub const DEFAULT_LIST: Hid = 7;

/// A file's number, and a dataset's within it.
pub type DatasetName = (FileNumber, u8);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    /// The chunk with this index was stored.
    Stored(DatasetName, u64),
    Closed(DatasetName),
    Flushed(FileNumber),
}

#[derive(Default)]
pub struct Fake {
    /// The open objects, by handle: a file, or a dataset in it.
    open: RefCell<BTreeMap<Handle, (FileNumber, Option<u8>)>>,
    handles_made: Cell<usize>,
    chunks: RefCell<BTreeMap<(DatasetName, u64), Vec<u8>>>,
    events: RefCell<Vec<Event>>,
    /// The first element and the length of the call under way.
    pub selected: Cell<(u64, u64)>,
    pub is_disk_full: Cell<bool>,
    pub has_transform: Cell<bool>,
    pub is_read_only: Cell<bool>,
    pub unlinked: Cell<Option<DatasetName>>,
}

impl Fake {
    pub fn open(&self, file: FileNumber, dataset: Option<u8>) -> Handle {
        self.handles_made.set(self.handles_made.get() + 1);
        // SAFETY: the handle is only ever given to this fake, which never follows it.
        let handle = unsafe { Handle::new(self.handles_made.get() as abi::Object) };
        self.open.borrow_mut().insert(handle, (file, dataset));
        handle
    }

    /// The name of a handle's dataset. Panics if the handle has been closed, as does every other method that is given
    /// it.
    pub fn name(&self, dataset: Handle) -> DatasetName {
        let (file, dataset) = self.open.borrow()[&dataset];
        (file, dataset.expect("a dataset"))
    }

    /// Takes the events so far.
    pub fn events(&self) -> Vec<Event> {
        self.events.take()
    }

    fn record(&self, event: Event) {
        self.events.borrow_mut().push(event);
    }
}

impl Isolated for &Fake {
    fn size(&self, _: &mut ChunkIndex, dataset: Handle, index: &[u64]) -> Result<Option<usize>, ChunkError> {
        Ok(self.chunks.borrow().get(&(self.name(dataset), index[0])).map(Vec::len))
    }

    fn read(&self, _: &ChunkIndex, dataset: Handle, index: &[u64], into: &mut [u8]) -> Result<u32, ChunkError> {
        into.copy_from_slice(&self.chunks.borrow()[&(self.name(dataset), index[0])]);
        Ok(0)
    }

    fn write(&self, _: &mut ChunkIndex, dataset: Handle, chunk: ChunkToStore) -> Result<(), ChunkError> {
        if self.is_disk_full.get() {
            return Err(ChunkError::Failed("no space left".into()));
        }
        self.chunks.borrow_mut().insert((self.name(dataset), chunk.index[0]), chunk.bytes.into());
        self.record(Event::Stored(self.name(dataset), chunk.index[0]));
        Ok(())
    }

    /// Does nothing: the fake has none of the traps that this and `abandon` guard against.
    fn make_way(&self, _: &mut ChunkIndex, _: Handle, _: &[u64], _: u32, _: usize) -> Result<(), ChunkError> {
        Ok(())
    }

    fn abandon(&self, _: &mut ChunkIndex, _: Handle) {}

    fn close(&self, dataset: Handle) -> Result<(), String> {
        self.record(Event::Closed(self.name(dataset)));
        self.open.borrow_mut().remove(&dataset);
        Ok(())
    }
}

impl Hdf5 for Fake {
    fn file_of(&self, object: Handle, _: c_int) -> Result<Handle, Failed> {
        Ok(object)
    }

    fn file_number(&self, object: Handle, _: c_int) -> Result<FileNumber, Failed> {
        Ok(self.open.borrow()[&object].0)
    }

    fn file_name(&self, dataset: Handle) -> String {
        format!("file {}", self.name(dataset).0)
    }

    fn file_size(&self, _: Handle) -> Result<u64, Failed> {
        Ok(0)
    }

    fn file_access(&self, _: Handle) -> Result<Result<(), Reason>, Reason> {
        Ok(if self.is_read_only.get() { Err(Reason::ReadOnly) } else { Ok(()) })
    }

    fn file_id(&self, _: Handle) -> Option<Hid> {
        None
    }

    fn medium(&self, _: Handle) -> Medium {
        Medium::Memory
    }

    fn is_mpi(&self, _: Handle, _: c_int) -> Result<bool, Failed> {
        Ok(false)
    }

    fn is_writable(&self, _: Handle) -> Result<bool, Failed> {
        Ok(!self.is_read_only.get())
    }

    fn times_open(&self, _: Handle) -> Option<usize> {
        Some(1)
    }

    fn flush_file(&self, file: Handle) {
        self.record(Event::Flushed(self.open.borrow()[&file].0));
    }

    fn identity(&self, dataset: Handle) -> Result<Identity, Failed> {
        let (file, dataset) = self.name(dataset);
        Ok(Identity::new(file, [dataset; 16]))
    }

    fn independent_metadata(&self, _: Handle) -> Option<IndependentMetadata<'_>> {
        Some(IndependentMetadata::default())
    }

    fn dataset_name(&self, dataset: Handle) -> String {
        format!("/{}", self.name(dataset).1)
    }

    fn is_linked(&self, dataset: Handle) -> bool {
        self.unlinked.get() != Some(self.name(dataset))
    }

    fn is_virtual(&self, _: Handle) -> bool {
        false
    }

    fn extents(&self, _: Handle) -> Result<(Dims, Dims), Failed> {
        Ok((Dims::from_slice(&[EXTENT]), Dims::from_slice(&[u64::MAX])))
    }

    fn index_kind(&self, _: Handle) -> Option<c_int> {
        Some(0)
    }

    fn chunking(&self, dataset: Handle) -> Result<Chunking, Reason> {
        let (extent, max) = self.extents(dataset)?;
        let filters = self.filters(dataset)?;
        let grid = Grid { chunk: Dims::from_slice(&[CHUNK]), max };
        let fill = Ok(Fill::Value(vec![0]));
        Ok(Chunking {
            grid,
            extent,
            chunk_bytes: CHUNK as usize,
            allows_direct: Ok(()),
            is_plain: true,
            filters,
            fill,
            allocates_late: false,
        })
    }

    fn chunk_cache(&self, _: Handle) -> Result<ChunkCache, Failed> {
        Ok(ChunkCache { slots: 521, bytes: 1 << 20 })
    }

    fn filters(&self, _: Handle) -> Result<Vec<FilterSpec>, Failed> {
        Ok(vec![FilterSpec::new(id::DEFLATE, true, vec![4])])
    }

    fn all_filters_encode(&self, _: Handle) -> bool {
        true
    }

    fn has_filter(&self, id: u32) -> bool {
        id == id::DEFLATE
    }

    fn filter_name(&self, _: u32) -> Option<String> {
        None
    }

    fn borrow_filter(&self, _: &FilterSpec, _: usize, _: bool) -> Result<(Foreign, BorrowedFilter), Reason> {
        Err(Reason::SerialFilter)
    }

    fn is_still_usable(&self, _: &BorrowedFilter) -> bool {
        false
    }

    fn transfer_list(&self) -> Hid {
        DEFAULT_LIST + Hid::from(self.has_transform.get())
    }

    fn check_transfer_list(&self, _: bool, _: bool) -> Result<(), Reason> {
        if self.has_transform.get() { Err(Reason::Transform) } else { Ok(()) }
    }

    fn has_callbacks(&self) -> bool {
        false
    }

    fn request_elements(&self, _: &Request) -> Option<u64> {
        Some(self.selected.get().1)
    }

    fn may_be_large_and_virtual(&self, _: &Request) -> bool {
        false
    }

    fn request_bytes(&self, _: &Request) -> u64 {
        self.selected.get().1
    }

    fn lend(&self, request: &mut Request, target: Target, _: &mut TypeCache) -> Result<Lent, Reason> {
        let (start, len) = self.selected.get();
        let selection = Selection::Slab([Axis::new(start, 1, 1, len).ok_or(Reason::EmptySelection)?][..].into());
        let mapping =
            Mapping { grid: target.grid, selection, layout: MemoryLayout::contiguous(len), copier: Copier::Bytes(1) };
        // SAFETY: the program makes each request with a buffer of the length that it selects.
        Ok(unsafe { request.lend(mapping, target.tracer) })
    }

    fn locate_box<'r>(&self, _: &'r mut Request, _: &Grid, _: &[u64]) -> Option<BoxLoan<'r>> {
        None
    }

    fn choose_copier(&self, _: &mut BoxLoan, _: &mut TypeCache) -> Result<(), Reason> {
        unreachable!("no box is located")
    }

    fn isolated(&self) -> Result<Box<dyn Isolated + '_>, Failed> {
        Ok(Box::new(self))
    }

    fn parallel(&self) -> Option<&dyn Parallel> {
        None
    }
}
