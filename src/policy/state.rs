//! What a connector knows of the program's files and datasets.

use h5jet_core::engine::{Engine, Id};
use h5jet_hdf5::{FileNumber, Handle, abi};

use super::Hdf5;
use super::collective::Collectives;
use super::hooked::HostHooks;
use super::parts::{CloseStage, File, Files, ForkWatch, KeptHandles, Limits, Losses, Registry, Session};
use super::rules::Rules;
use crate::runtime::Runtime;

/// One connector's state. Where a function takes an optional file, none means every file.
pub struct State {
    pub runtime: &'static Runtime,
    pub rules: &'static Rules,
    pub engine: Engine,
    pub hooks: HostHooks,
    pub datasets: Registry,
    pub files: Files,
    pub kept: KeptHandles,
    pub losses: Losses,
    pub limits: Limits,
    pub collectives: Collectives,
    pub fork: ForkWatch,
    pub session: Session,
}

pub(super) fn new_engine(runtime: &Runtime) -> Engine {
    Engine::new(runtime.pool.clone(), runtime.meters.clone(), runtime.memory())
}

impl State {
    pub fn new(runtime: &'static Runtime, rules: &'static Rules) -> State {
        let hooks = HostHooks::new(runtime);
        State {
            runtime,
            rules,
            engine: new_engine(runtime),
            hooks,
            datasets: Registry::new(runtime.meters.clone()),
            files: Files::default(),
            kept: KeptHandles::default(),
            losses: Losses::new(&runtime.damaged_files),
            limits: Limits::default(),
            collectives: Collectives::new(hooks),
            fork: ForkWatch::new(runtime.forks()),
            session: Session::default(),
        }
    }

    /// Sets aside what belongs to the parent, if the process has forked. This must come first in every call.
    #[inline]
    pub fn notice_fork(&mut self) {
        if self.fork.notice(self.runtime.forks(), &mut self.engine) {
            self.collectives.disown();
        }
    }

    /// Takes note of a file handle. `evicts` and `is_new` are as in [`File`].
    pub fn file_opened(&mut self, hdf5: &dyn Hdf5, handle: Handle, evicts: bool, is_new: bool) {
        if let Ok(number) = hdf5.file_number(handle, abi::ID_FILE) {
            self.files.insert(handle, File { number, stage: CloseStage::Open, evicts, is_new });
        }
    }

    /// Whether there is nothing that a barrier could store or report.
    pub fn is_idle(&self) -> bool {
        self.datasets.is_empty() && self.losses.is_empty()
    }

    /// The file that a call on `object` concerns; none if that may be any.
    pub fn scope(&self, hdf5: &dyn Hdf5, object: Handle, kind: i32) -> Option<FileNumber> {
        if self.session.must_close_eagerly() { None } else { hdf5.file_number(object, kind).ok() }
    }

    /// Whether any of a dataset's data is held that cannot be stored now.
    pub fn is_held_back(&self, id: Id) -> bool {
        self.engine.stuck().contains_key(&id) || self.engine.inherits(id)
    }

    /// Whether any dataset's data is held back or lost.
    #[inline]
    pub fn is_troubled(&self) -> bool {
        !self.losses.is_empty() || !self.engine.stuck().is_empty() || self.engine.inherits_any()
    }

    /// The datasets of a file that hold chunks whose store failed.
    pub fn stuck_in(&self, file: Option<FileNumber>) -> Vec<Id> {
        self.engine.stuck().keys().copied().filter(|id| self.datasets.is_in(*id, file)).collect()
    }

    /// The datasets of a file whose newest values HDF5 does not have, oldest first.
    pub fn dirty_in(&mut self, file: Option<FileNumber>) -> Vec<Id> {
        self.datasets.dirty_in(file, |id| self.engine.is_dirty(id) || self.engine.inherits(id))
    }

    /// Whether a dataset may be lossy, and an attribute has been written since its marks were read.
    #[inline]
    pub fn needs_marks(&self, id: Id) -> bool {
        self.datasets[id].marks.as_ref().is_some_and(|marks| marks.epoch != self.rules.attribute_epoch())
    }

    /// Drops a dataset's chunks and plan, unless some of the chunks are held back.
    pub fn unbind(&mut self, id: Id) {
        if !self.is_held_back(id) {
            self.engine.close(id);
            self.datasets[id].binding = None;
        }
    }
}
