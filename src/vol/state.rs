//! What a connector knows of the program's files and datasets.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::bind::Binding;
use super::collective::Parties;
use super::compress::marks::Watch;
use super::connector::AtClose;
use super::disk::{Disk, Stamp};
use super::fork;
use super::limits::Limits;
use super::lossy::Custody;
use super::progress::Progress;
use super::store::ChunkStore;
use super::trickle::Trickle;
use crate::codec::fz::Keeper;
use crate::config;
use crate::engine::{Engine, Id, Settle};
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
    /// It has been opened since its last read or write, and HDF5's own cache would have begun afresh.
    pub is_reopened: bool,
    /// The file as it was before the chunks that we have cached were read.
    pub stamp: Option<Stamp>,
    /// None until the first read or write.
    pub binding: Option<Binding>,
    pub tally: Arc<Tally>,
    pub friction: Friction,
    pub trickle: Trickle,
    pub custody: Custody,
    /// None unless it has FZ.
    pub watch: Option<Watch>,
    /// Set once HDF5 may filter chunks for it whose marks we have not read.
    pub exactness: Option<Arc<Keeper>>,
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

    pub fn keeper(&self) -> Option<&Arc<Keeper>> {
        self.watch.as_ref()?.keeper.as_ref()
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
pub struct Friction(u32);

impl Friction {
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

/// One of the program's handles to a file.
pub struct File {
    pub number: FileNumber,
    pub stage: Stage,
    /// HDF5 forgets a dataset's metadata when the program closes it, so that must happen on time.
    pub evicts: bool,
}

/// How far the program has got with closing a file handle.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Open,
    /// We have failed a close, as data is missing from the file.
    Refused,
    /// The close goes ahead, whatever is missing.
    Leaving,
}

pub struct State {
    pub engine: Engine,
    pub datasets: BTreeMap<Id, Dataset>,
    pub by_handle: HashMap<Handle, Id>,
    pub by_identity: BTreeMap<Identity, Id>,
    /// Datasets whose close we have put off, least recently closed first.
    pub kept: BTreeMap<u64, Id>,
    pub files: HashMap<Handle, File>,
    pub parties: Parties,
    /// Datasets that lost data after a write had returned success. The entry lasts until the file is closed.
    pub losses: BTreeMap<Identity, Failure>,
    pub disks: HashMap<FileNumber, Disk>,
    pub limits: Limits,
    /// Since a mount, or since flushes were disabled, closes are not put off and a flush takes in every file.
    pub entangled: bool,
    pub shutting_down: bool,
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
            datasets: BTreeMap::new(),
            by_handle: HashMap::new(),
            by_identity: BTreeMap::new(),
            kept: BTreeMap::new(),
            files: HashMap::new(),
            parties: Parties::default(),
            losses: BTreeMap::new(),
            disks: HashMap::new(),
            limits: Limits::default(),
            entangled: false,
            shutting_down: false,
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
            is_reopened: true,
            stamp: None,
            binding: None,
            tally: Arc::default(),
            friction: Friction::default(),
            trickle: Trickle::default(),
            custody: Custody::default(),
            watch: None,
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
        let Some(file) = file else { return self.datasets.keys().copied().collect() };
        let mut ids: Vec<_> = self.by_identity.range(Identity::within(file)).map(|(_, id)| *id).collect();
        ids.sort_unstable();
        ids
    }

    pub fn file_opened(&mut self, call: &Call, handle: Handle, evicts: bool) {
        if self.default_list.is_none() && !self.shutting_down && call.at_close(self.at_close).is_ok() {
            self.default_list = Some(call.transfer_list());
        }
        if let Ok(number) = call.file_number(handle, abi::ID_FILE) {
            self.files.insert(handle, File { number, stage: Stage::Open, evicts });
        }
    }

    /// Runs the engine against the program's files, and records any loss.
    pub fn drive<T>(&mut self, call: &Call, work: impl FnOnce(&mut Engine, &mut ChunkStore) -> T) -> T {
        let mut store = ChunkStore::new(call, &mut self.datasets);
        let result = work(&mut self.engine, &mut store);
        let by_hdf5 = store.finish();
        let by_us = self.engine.take_losses().into_iter().map(|(id, error)| (id, error.to_string()));
        for (id, cause) in by_us.chain(by_hdf5) {
            self.record_loss(call, id, &cause);
        }
        result
    }

    pub fn settle(&mut self, call: &Call, ids: &[Id], how: Settle) {
        self.settle_if(call, ids, how, |_| true);
    }

    /// Stores the chunks whose index is `wanted`. A dataset for which that fails is left stuck.
    pub fn settle_if(&mut self, call: &Call, ids: &[Id], how: Settle, wanted: impl Fn(&Dims) -> bool) {
        if ids.iter().any(|id| self.engine.owes(*id)) {
            self.drive(call, |engine, store| {
                let _span = span(Activity::Settle);
                store.progress = Progress::new(|| ids.iter().map(|id| engine.owed(*id) as u64).sum());
                engine.settle(store, ids, how, wanted);
            });
        }
    }

    /// Notes that partial chunks are about to be stored for a call that would not make HDF5 store its own.
    pub fn interrupt(&mut self, ids: &[Id]) {
        for &id in ids {
            if self.engine.has_partial(id) {
                self.dataset(id).friction.rise();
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
        }
    }

    /// After a panic the engine is not to be trusted, so what it held counts as lost.
    pub fn abandon(&mut self, call: &Call, cause: &str) {
        self.self_contained = false;
        let broken = std::mem::replace(&mut self.engine, new_engine());
        for id in self.datasets_in(None) {
            self.dataset(id).custody.drop_chunks();
            if matches!(self.dataset(id).binding.take(), Some(Binding::Accelerate(bound)) if bound.written) {
                self.record_loss(call, id, cause);
            }
        }
        drop(broken);
    }
}
