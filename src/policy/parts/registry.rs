//! The datasets that are open. A dataset is here exactly while it has a handle, which stops HDF5 from giving its
//! identity to another, and every index here agrees with the datasets.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use h5jet_core::codec::Loss;
use h5jet_core::codec::fz::DatasetMarks;
use h5jet_core::engine::Id;
use h5jet_core::meter::{Meters, Tally};
use h5jet_hdf5::{FileNumber, Handle, Identity, Reason};
use rustc_hash::FxHashMap;

use super::binding::{Binding, Bound};
use super::kept::KeptSlot;

use super::thrashing::ThrashDetector;
use crate::policy::hooked::Hooking;
use crate::policy::{Failure, Hdf5};
use crate::runtime::disk::Stamp;

pub struct Dataset {
    identity: Identity,
    /// The program's handles that we have met.
    handles: Vec<Handle>,
    /// Whether the dataset is in [`Registry::dirty`].
    may_be_dirty: bool,
    /// The number of dimensions, once it has been asked.
    rank: Option<usize>,
    pub kept: KeptSlot,
    /// Whether the dataset may stay open after the program has closed it.
    pub may_keep: bool,
    /// Whether HDF5 has written to the dataset through its own cache.
    pub is_shared: bool,
    /// Whether the dataset has been opened since its last read or write, so that HDF5's own cache would have begun
    /// afresh.
    pub is_reopened: bool,
    /// The file as it was before the chunks that we have cached were read.
    pub stamp: Option<Stamp>,
    /// The binding, which is none until the first read or write.
    pub binding: Option<Binding>,
    pub tally: Arc<Tally>,
    pub thrashing: ThrashDetector,
    /// What the hooks can do for the dataset, or why they can do nothing. It is none until the first forwarded call.
    pub hooking: Option<Result<Hooking, Reason>>,
    /// The dataset's marks. Only a dataset that a rule may have made lossy has any.
    pub marks: Option<MarksState>,
    /// Marks that keep everything exact, held once HDF5 may filter chunks for the dataset whose marks we have not read.
    pub exactness: Option<Arc<DatasetMarks>>,
    /// Whether the dataset has just been created with the creation list of a dataset that a rule changed.
    pub is_copy: bool,
}

/// What is known of the values that a lossy rule must keep in a dataset.
#[derive(Default)]
pub struct MarksState {
    /// The count of attribute writes at which the marks were read, or zero if they have not been.
    pub epoch: u64,
    /// The marks and the method, if a rule has made the dataset lossy.
    pub in_force: Option<Loss>,
}

impl Dataset {
    pub fn identity(&self) -> Identity {
        self.identity
    }

    #[inline]
    pub fn file(&self) -> FileNumber {
        self.identity.file
    }

    /// The handles that the program has open.
    pub fn handles(&self) -> &[Handle] {
        &self.handles
    }

    /// Any handle, the program's or a kept one.
    pub fn handle(&self) -> Option<Handle> {
        self.handles.first().copied().or(self.kept.handle())
    }

    /// The binding, if we do the dataset's chunk I/O.
    #[inline]
    pub fn accelerated(&mut self) -> Option<&mut Bound> {
        if let Some(Binding::Accelerate(bound)) = &mut self.binding { Some(bound) } else { None }
    }

    /// Whether we run a filter for the dataset that takes enough time to be worth holding chunks for.
    #[inline]
    pub fn compresses(&self) -> bool {
        self.binding.as_ref().and_then(Binding::bound).is_some_and(|bound| bound.plan.pipeline.compressor().is_some())
    }

    pub fn loss(&self) -> Option<&Loss> {
        self.marks.as_ref()?.in_force.as_ref()
    }

    /// The dataset's name and its file's, for a message.
    pub fn describe(&self, hdf5: &dyn Hdf5) -> String {
        match self.handle() {
            Some(handle) => format!("dataset {} in {}", hdf5.dataset_name(handle), hdf5.file_name(handle)),
            None => "a closed dataset".into(),
        }
    }
}

/// The open datasets, by id, handle and identity. Where a method takes an optional file, none means every file.
pub struct Registry {
    datasets: FxHashMap<Id, Dataset>,
    by_handle: FxHashMap<Handle, Id>,
    by_identity: BTreeMap<Identity, Id>,
    /// The datasets that we may hold written chunks of. Barriers look at these, and not at every open dataset.
    dirty: BTreeSet<(FileNumber, Id)>,
    clock: u64,
    meters: Arc<Meters>,
    /// Whether a virtual dataset has been written, so that HDF5 may have cached chunks of datasets that we have yet to
    /// meet.
    pub has_written_virtually: bool,
}

impl Registry {
    pub fn new(meters: Arc<Meters>) -> Registry {
        Registry {
            datasets: FxHashMap::default(),
            by_handle: FxHashMap::default(),
            by_identity: BTreeMap::new(),
            dirty: BTreeSet::new(),
            clock: 0,
            meters,
            has_written_virtually: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.datasets.is_empty()
    }

    /// A number above every id so far, and below every later one.
    pub fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    #[inline]
    pub fn id_of(&self, handle: Handle) -> Option<Id> {
        self.by_handle.get(&handle).copied()
    }

    /// Finds the dataset behind a handle, which we may not have met: SWMR and refresh reopen datasets without telling
    /// us.
    pub fn attach(&mut self, hdf5: &dyn Hdf5, handle: Handle) -> Result<Id, Failure> {
        if let Some(id) = self.id_of(handle) {
            return Ok(id);
        }
        let identity = hdf5.identity(handle).map_err(|_| Failure::UnreadableHeader)?;
        let new = self.tick();
        let id = *self.by_identity.entry(identity).or_insert(new);
        let dataset = self.datasets.entry(id).or_insert_with(|| Dataset {
            identity,
            handles: Vec::new(),
            may_be_dirty: false,
            rank: None,
            kept: KeptSlot::default(),
            may_keep: true,
            is_shared: false,
            is_reopened: true,
            stamp: None,
            binding: None,
            tally: Tally::new(self.meters.clone()),
            thrashing: ThrashDetector::default(),
            hooking: None,
            marks: None,
            exactness: None,
            is_copy: false,
        });
        dataset.is_reopened |= dataset.handles.is_empty();
        dataset.handles.push(handle);
        self.by_handle.insert(handle, id);
        Ok(id)
    }

    /// The number of dimensions of the dataset behind a handle. The number never changes, so HDF5 is asked once.
    pub fn rank_of(&mut self, hdf5: &dyn Hdf5, handle: Handle) -> Result<usize, Failure> {
        let id = self.attach(hdf5, handle)?;
        match &mut self[id].rank {
            Some(rank) => Ok(*rank),
            unknown => Ok(*unknown.insert(hdf5.extents(handle)?.0.len())),
        }
    }

    /// Forgets one of the program's handles. Its dataset must then be kept, or passed to
    /// [`Registry::remove_if_unused`].
    pub fn detach(&mut self, handle: Handle) {
        if let Some(id) = self.by_handle.remove(&handle) {
            self[id].handles.retain(|other| *other != handle);
        }
    }

    /// Removes a dataset if it has no handle left, and then returns it.
    pub fn remove_if_unused(&mut self, id: Id) -> Option<Dataset> {
        if self[id].handle().is_some() {
            return None;
        }
        let dataset = self.datasets.remove(&id)?;
        self.by_identity.remove(&dataset.identity);
        self.dirty.remove(&(dataset.file(), id));
        Some(dataset)
    }

    pub fn is_in(&self, id: Id, file: Option<FileNumber>) -> bool {
        file.is_none_or(|file| self[id].file() == file)
    }

    /// The datasets of a file, oldest first.
    pub fn in_file(&self, file: Option<FileNumber>) -> Vec<Id> {
        let mut ids: Vec<_> = match file {
            Some(file) => self.by_identity.range(Identity::within(file)).map(|(_, id)| *id).collect(),
            None => self.datasets.keys().copied().collect(),
        };
        ids.sort_unstable();
        ids
    }

    /// A handle to one of a file's datasets; none if none is open.
    pub fn any_handle_in(&self, file: FileNumber) -> Option<Handle> {
        self.by_identity.range(Identity::within(file)).find_map(|(_, id)| self[*id].handle())
    }

    /// Takes note that a dataset may become dirty. This must be called before the engine is given data for the dataset.
    pub fn note_dirty(&mut self, id: Id) {
        if !self[id].may_be_dirty {
            self[id].may_be_dirty = true;
            self.dirty.insert((self[id].file(), id));
        }
    }

    /// The datasets of a file whose newest values HDF5 does not have, oldest first. `is_held` asks the engine about one
    /// dataset.
    pub fn dirty_in(&mut self, file: Option<FileNumber>, is_held: impl Fn(Id) -> bool) -> Vec<Id> {
        let range = (file.unwrap_or(0), 0)..=(file.unwrap_or(FileNumber::MAX), Id::MAX);
        let mut ids = Vec::new();
        for (file, id) in self.dirty.range(range).copied().collect::<Vec<_>>() {
            if is_held(id) {
                ids.push(id);
            } else {
                self.dirty.remove(&(file, id));
                self[id].may_be_dirty = false;
            }
        }
        ids.sort_unstable();
        ids
    }
}

impl Index<Id> for Registry {
    type Output = Dataset;

    #[inline]
    fn index(&self, id: Id) -> &Dataset {
        self.datasets.get(&id).expect("an id is dropped with its dataset")
    }
}

impl IndexMut<Id> for Registry {
    #[inline]
    fn index_mut(&mut self, id: Id) -> &mut Dataset {
        self.datasets.get_mut(&id).expect("an id is dropped with its dataset")
    }
}
