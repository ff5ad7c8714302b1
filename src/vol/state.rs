//! What a connector knows of the program's files and datasets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::bind::Binding;
use super::collective::Collectives;
use super::connector::AtClose;
use super::disk::{Disk, Stamp};
use super::files::{CloseStage, File, Files};
use super::fork;
use super::limits::Limits;
use super::lossy::LossyCache;
use super::progress::ProgressBar;
use super::rules::missing_values::MarksState;
use super::store::ChunkStore;
use crate::codec::fz::DatasetMarks;
use crate::config;
use crate::engine::{Engine, Id, WriteBack};
use crate::grid::Dims;
use crate::host::abi::{self, Hid};
use crate::host::{Call, FileNumber, Handle, Identity};
use crate::report::Tally;
use crate::trace::{Activity, span};

/// The message with which the program's call fails.
pub type Failure = String;

/// It exists only while a handle is open, which stops HDF5 from giving its identity to another dataset.
pub struct Dataset {
    pub identity: Identity,
    /// The program's handles that we have met.
    pub handles: Vec<Handle>,
    /// A handle that the program has closed and we have not, and its key in [`State::kept`].
    pub kept: Option<(Handle, u64)>,
    pub may_keep: bool,
    /// HDF5 has written to it through its own cache.
    pub is_shared: bool,
    /// It has been opened since its last read or write, and HDF5's own cache would have begun afresh.
    pub is_reopened: bool,
    /// The file as it was before the chunks that we have cached were read.
    pub stamp: Option<Stamp>,
    /// None until the first read or write.
    pub binding: Option<Binding>,
    pub tally: Arc<Tally>,
    pub thrashing: ThrashDetector,
    /// Whether it is in [`State::dirty`].
    may_be_dirty: bool,
    pub lossy_cache: LossyCache,
    /// None unless it has FZ.
    pub marks: Option<MarksState>,
    /// Set once HDF5 may filter chunks for it whose marks we have not read.
    pub exactness: Option<Arc<DatasetMarks>>,
    /// It has just been created with the list of a dataset that a rule changed.
    pub is_copy: bool,
}

impl Dataset {
    pub fn handle(&self) -> Option<Handle> {
        self.handles.first().copied().or(self.kept.map(|(handle, _)| handle))
    }

    /// Whether we run a filter for it that takes enough time to be worth holding chunks for.
    pub fn compresses(&self) -> bool {
        self.binding.as_ref().and_then(Binding::bound).is_some_and(|bound| bound.plan.pipeline.compressor().is_some())
    }

    pub fn marks_in_force(&self) -> Option<&Arc<DatasetMarks>> {
        self.marks.as_ref()?.marks_in_force.as_ref()
    }

    pub fn describe(&self, call: &Call) -> String {
        match self.handle() {
            Some(handle) => format!("dataset {} in {}", call.dataset_name(handle), call.file_name(handle)),
            None => "a closed dataset".into(),
        }
    }
}

/// Rises each time that held chunks are given up where HDF5 alone would have kept them cached, and falls with each
/// accelerated call. When it is high, holding them costs more than it saves.
#[derive(Default)]
pub struct ThrashDetector(u32);

impl ThrashDetector {
    pub fn rise(&mut self) {
        self.0 = (self.0 + 64).min(2000);
    }

    pub fn fall(&mut self) {
        self.0 = self.0.saturating_sub(1);
    }

    /// Sixteen rises in quick succession.
    pub fn is_high(&self) -> bool {
        self.0 >= 1000
    }
}

pub struct State {
    pub engine: Engine,
    pub datasets: FxHashMap<Id, Dataset>,
    pub by_handle: FxHashMap<Handle, Id>,
    pub by_identity: BTreeMap<Identity, Id>,
    /// The datasets that we may hold written chunks of. Barriers look at these, and not at all that are open.
    dirty: BTreeSet<(FileNumber, Id)>,
    /// Datasets whose close we have put off, least recently closed first.
    pub kept: BTreeMap<u64, Id>,
    pub files: Files,
    pub collectives: Collectives,
    /// Datasets that lost data after a write had returned success. The entry lasts until the file is closed.
    pub losses: BTreeMap<Identity, Failure>,
    pub disks: FxHashMap<FileNumber, Disk>,
    pub limits: Limits,
    /// Since a mount, or since flushes were disabled, closes are not put off and a flush takes in every file.
    pub must_close_eagerly: bool,
    pub shutting_down: bool,
    /// Since a write to a virtual dataset, HDF5 may have written chunks cached for datasets that we have yet to meet.
    pub has_written_virtually: bool,
    /// The last file whose default chunk cache we asked about, and the answer.
    pub file_cache: Option<(FileNumber, (usize, usize, f64))>,
    /// The call under way holds nothing past its end, so it can serve a file that was not opened through us.
    pub self_contained: bool,
    /// HDF5's default transfer list, once a file has been opened and `at_close` registered.
    pub default_list: Option<Hid>,
    at_close: AtClose,
    /// The process's [`fork::generation`] at the last call.
    pub generation: u32,
    counter: u64,
}

fn new_engine() -> Engine {
    Engine::new(fork::pool().clone(), config::memory())
}

impl State {
    pub fn new(at_close: AtClose) -> State {
        State {
            engine: new_engine(),
            datasets: FxHashMap::default(),
            by_handle: FxHashMap::default(),
            by_identity: BTreeMap::new(),
            dirty: BTreeSet::new(),
            kept: BTreeMap::new(),
            files: Files::default(),
            collectives: Collectives::default(),
            losses: BTreeMap::new(),
            disks: FxHashMap::default(),
            limits: Limits::default(),
            must_close_eagerly: false,
            shutting_down: false,
            has_written_virtually: false,
            file_cache: None,
            self_contained: false,
            default_list: None,
            at_close,
            generation: fork::generation(),
            counter: 0,
        }
    }

    pub fn next_number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    pub fn dataset(&mut self, id: Id) -> &mut Dataset {
        self.datasets.get_mut(&id).expect("an id is dropped with its dataset")
    }

    /// The dataset behind a handle, which we may not have met: SWMR and refresh reopen datasets without telling us.
    pub fn attach(&mut self, call: &Call, handle: Handle) -> Result<Id, Failure> {
        if let Some(id) = self.by_handle.get(&handle) {
            return Ok(*id);
        }
        let identity = call.identity(handle).map_err(|_| "cannot read the dataset's object header")?;
        let new = self.next_number();
        let id = *self.by_identity.entry(identity).or_insert(new);
        let blank = || Dataset {
            identity,
            handles: Vec::new(),
            kept: None,
            may_keep: true,
            is_shared: false,
            is_reopened: true,
            stamp: None,
            binding: None,
            tally: Arc::default(),
            thrashing: ThrashDetector::default(),
            may_be_dirty: false,
            lossy_cache: LossyCache::default(),
            marks: None,
            exactness: None,
            is_copy: false,
        };
        let dataset = self.datasets.entry(id).or_insert_with(blank);
        dataset.is_reopened |= dataset.handles.is_empty();
        dataset.handles.push(handle);
        self.by_handle.insert(handle, id);
        Ok(id)
    }

    /// The datasets of one file, or of all, oldest first.
    pub fn datasets_in(&self, file: Option<FileNumber>) -> Vec<Id> {
        let mut ids: Vec<_> = match file {
            Some(file) => self.by_identity.range(Identity::within(file)).map(|(_, id)| *id).collect(),
            None => self.datasets.keys().copied().collect(),
        };
        ids.sort_unstable();
        ids
    }

    /// Comes before the engine is given data for a dataset.
    pub fn note_dirty(&mut self, id: Id) {
        let dataset = self.dataset(id);
        if !std::mem::replace(&mut dataset.may_be_dirty, true) {
            let file = dataset.identity.file;
            self.dirty.insert((file, id));
        }
    }

    /// Those datasets of one file, or of all, whose newest values HDF5 does not have. The oldest comes first.
    pub fn dirty_in(&mut self, file: Option<FileNumber>) -> Vec<Id> {
        let range = (file.unwrap_or(0), 0)..=(file.unwrap_or(FileNumber::MAX), Id::MAX);
        let mut ids = Vec::new();
        for (file, id) in self.dirty.range(range).copied().collect::<Vec<_>>() {
            if self.engine.is_dirty(id) || self.engine.inherits(id) || self.datasets[&id].lossy_cache.holds_chunks() {
                ids.push(id);
            } else {
                self.dirty.remove(&(file, id));
                self.dataset(id).may_be_dirty = false;
            }
        }
        ids.sort_unstable();
        ids
    }

    pub fn file_opened(&mut self, call: &Call, handle: Handle, evicts: bool, is_new: bool) {
        if self.default_list.is_none() && !self.shutting_down && call.at_close(self.at_close).is_ok() {
            self.default_list = Some(call.transfer_list());
        }
        if let Ok(number) = call.file_number(handle, abi::ID_FILE) {
            self.files.insert(handle, File { number, stage: CloseStage::Open, evicts, is_new });
        }
    }

    /// Runs the engine against the program's files, and records any loss.
    pub fn drive<T>(&mut self, call: &Call, work: impl FnOnce(&mut Engine, &mut ChunkStore) -> T) -> T {
        let mut store = ChunkStore::new(call, &mut self.datasets);
        let result = work(&mut self.engine, &mut store);
        let by_hdf5 = store.finish();
        if by_hdf5.is_empty() && !self.engine.has_losses() {
            return result;
        }
        let by_us = self.engine.take_losses().into_iter().map(|(id, error)| (id, error.to_string()));
        for (id, cause) in by_us.chain(by_hdf5) {
            self.record_loss(call, id, &cause);
        }
        result
    }

    pub fn write_back(&mut self, call: &Call, ids: &[Id], how: WriteBack) {
        self.write_back_if(call, ids, how, |_| true);
    }

    /// Stores the chunks whose index is `wanted`. A dataset for which that fails is left stuck.
    pub fn write_back_if(&mut self, call: &Call, ids: &[Id], how: WriteBack, wanted: impl Fn(&Dims) -> bool) {
        if ids.iter().any(|id| self.engine.is_dirty(*id)) {
            self.drive(call, |engine, store| {
                let _span = span(Activity::Settle);
                store.progress = ProgressBar::new(|| ids.iter().map(|id| engine.dirty_chunks(*id) as u64).sum());
                engine.write_back(store, ids, how, wanted);
            });
        }
    }

    /// Notes that partial chunks are about to be stored for a call that would not make HDF5 store its own.
    pub fn interrupt(&mut self, ids: &[Id]) {
        for &id in ids {
            if self.engine.has_partial(id) {
                self.dataset(id).thrashing.rise();
            }
        }
    }

    /// Drops a dataset's chunks and plan, unless some of them are held back.
    pub fn unbind(&mut self, id: Id) {
        if !self.is_held_back(id) {
            self.engine.close(id);
            self.dataset(id).binding = None;
        }
    }

    pub fn remove(&mut self, id: Id) {
        self.engine.close(id);
        if let Some(dataset) = self.datasets.remove(&id) {
            self.by_identity.remove(&dataset.identity);
            self.dirty.remove(&(dataset.identity.file, id));
        }
    }

    /// After a panic the engine is not to be trusted, so what it held counts as lost.
    pub fn abandon(&mut self, call: &Call, cause: &str) {
        self.self_contained = false;
        let broken = std::mem::replace(&mut self.engine, new_engine());
        for id in self.datasets_in(None) {
            self.dataset(id).lossy_cache.drop_chunks();
            if matches!(self.dataset(id).binding.take(), Some(Binding::Accelerate(bound)) if bound.written) {
                self.record_loss(call, id, cause);
            }
        }
        drop(broken);
    }
}
