//! The program's handles to files, by handle and by file.

use std::collections::BTreeSet;

use h5jet_hdf5::{ChunkCache, FileNumber, Handle};
use rustc_hash::FxHashMap;

/// One of the program's handles to a file.
pub struct File {
    pub number: FileNumber,
    pub stage: CloseStage,
    /// Whether HDF5 forgets a dataset's metadata when the program closes it, so that must happen on time.
    pub evicts: bool,
    /// Whether the handle created the file.
    pub is_new: bool,
}

/// How far the program has got with closing a file handle.
#[derive(Clone, Copy, PartialEq)]
pub enum CloseStage {
    Open,
    /// We have failed a close, as data is missing from the file.
    Refused,
    /// The close goes ahead, whatever is missing.
    Leaving,
}

#[derive(Default)]
pub struct Files {
    by_handle: FxHashMap<Handle, File>,
    by_number: BTreeSet<(FileNumber, Handle)>,
    /// The last file whose default chunk cache we asked about, and the answer.
    pub default_cache: Option<(FileNumber, ChunkCache)>,
}

impl Files {
    pub fn get(&self, handle: Handle) -> Option<&File> {
        self.by_handle.get(&handle)
    }

    pub fn all(&self) -> impl Iterator<Item = (Handle, &File)> {
        self.by_handle.iter().map(|(handle, file)| (*handle, file))
    }

    /// The handles to one file.
    pub fn to(&self, number: FileNumber) -> impl Iterator<Item = &File> {
        let handles = self.by_number.range((number, Handle::LOWEST)..).take_while(move |(other, _)| *other == number);
        handles.map(|(_, handle)| &self.by_handle[handle])
    }

    pub fn insert(&mut self, handle: Handle, file: File) {
        self.remove(handle);
        self.by_number.insert((file.number, handle));
        self.by_handle.insert(handle, file);
    }

    pub fn set_stage(&mut self, handle: Handle, stage: CloseStage) {
        if let Some(file) = self.by_handle.get_mut(&handle) {
            file.stage = stage;
        }
    }

    pub fn remove(&mut self, handle: Handle) -> Option<File> {
        let file = self.by_handle.remove(&handle)?;
        self.by_number.remove(&(file.number, handle));
        Some(file)
    }
}
