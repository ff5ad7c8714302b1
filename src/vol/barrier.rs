//! What must happen before a call other than a read, a write or a close is forwarded.

use std::path::Path;

use tracing::debug;

use super::state::{Failure, State};
use crate::engine::{Id, Settle};
use crate::grid::Dims;
use crate::host::{Call, ChunkError, DatasetEffect, DirectChunk, Effect, FileNumber, Handle, abi};

#[allow(unsafe_code)]
impl State {
    /// # Safety
    /// `effect` must be that of the current callback, and `object` its object.
    pub unsafe fn prepare(&mut self, call: &Call, object: Handle, effect: Effect) -> Result<(), Failure> {
        self.entangled |= matches!(effect, Effect::Entangle);
        if self.datasets.is_empty() && self.losses.is_empty() {
            return Ok(());
        }
        debug!(?effect, "barrier");
        self.adopt_if_orphaned(call);
        match effect {
            Effect::Harmless => {}
            // SAFETY: the caller's promise.
            Effect::Dataset(effect) => return unsafe { self.prepare_dataset(call, object, effect) },
            Effect::Flush(kind) => return self.flush(call, self.scope(call, object, kind)),
            Effect::Expose => {
                let file = self.scope(call, object, abi::ID_FILE);
                self.interrupt(&self.datasets_in(file));
                return self.flush(call, file);
            }
            Effect::Measure => {
                self.settle(call, &self.datasets_in(self.scope(call, object, abi::ID_FILE)), Settle::Queued)
            }
            Effect::Unlink => self.close_kept(call, None),
            Effect::Copy(kind) => {
                let source = self.scope(call, object, kind);
                self.datasets_in(source).into_iter().try_for_each(|id| self.refuse_inherited(call, id))?;
                // The path may lead through an external link, into any file.
                self.interrupt(&self.datasets_in(None));
                self.store_all(call, None, Settle::AllAndKeep);
                return self.check_file(source);
            }
            Effect::Entangle | Effect::Barrier => self.reset(call),
        }
        Ok(())
    }

    /// The file that a call on `object` concerns; none if that may be any.
    pub fn scope(&self, call: &Call, object: Handle, kind: i32) -> Option<FileNumber> {
        if self.entangled { None } else { call.file_number(object, kind).ok() }
    }

    /// Leaves nothing for HDF5's own flush to miss. That passes over datasets without ids, so kept ones are closed.
    pub fn store_all(&mut self, call: &Call, file: Option<FileNumber>, how: Settle) {
        self.adopt_if_orphaned(call);
        self.settle(call, &self.datasets_in(file), how);
        self.close_kept(call, file);
    }

    fn flush(&mut self, call: &Call, file: Option<FileNumber>) -> Result<(), Failure> {
        self.store_all(call, file, Settle::AllAndKeep);
        self.check_file(file)
    }

    /// Stores everything and forgets every plan.
    pub fn reset(&mut self, call: &Call) {
        self.interrupt(&self.datasets_in(None));
        self.store_all(call, None, Settle::All);
        for id in self.datasets_in(None) {
            if !self.engine.inherits(id) {
                self.unbind(id);
            }
        }
    }

    /// # Safety
    /// As for [`State::prepare`].
    unsafe fn prepare_dataset(&mut self, call: &Call, handle: Handle, effect: DatasetEffect) -> Result<(), Failure> {
        let id = self.attach(call, handle)?;
        if matches!(effect, DatasetEffect::Resize(_) | DatasetEffect::WriteChunk(_)) {
            self.adopt(call, id);
        }
        // SAFETY: the effect points to one number for each dimension.
        let read = |numbers: *const u64, rank| Dims::from_slice(unsafe { std::slice::from_raw_parts(numbers, rank) });
        if let DatasetEffect::Resize(extent) = effect {
            self.parties.before_resize(call, handle, |rank| read(extent, rank));
        }
        match effect {
            DatasetEffect::Resize(extent) => self.before_resize(call, id, handle, |rank| read(extent, rank)),
            DatasetEffect::ReadChunk(_) | DatasetEffect::WriteChunk(_) => self.yield_custody(call, id, false),
            DatasetEffect::Flush | DatasetEffect::Inspect => {}
        }
        let Some(bound) = self.bound(id) else { return self.check_dataset(id) };
        let rank = bound.reach.len();
        let dims = |numbers| read(numbers, rank);
        match effect {
            DatasetEffect::Resize(extent) => {
                let extent = dims(extent);
                if extent.iter().zip(&bound.reach).any(|(len, reach)| len < reach) {
                    let plan = bound.plan.clone();
                    if extent.iter().zip(&plan.grid.max).all(|(len, max)| len <= max) {
                        // As HDF5 does with its own cache. Deleting a stored chunk can corrupt a single-chunk index.
                        let counts = plan.grid.counts(&extent);
                        self.engine.forget_if(id, |index| index.iter().zip(&counts).any(|(i, count)| i >= count));
                    }
                    self.interrupt(&[id]);
                    self.settle(call, &[id], Settle::All);
                    self.unbind(id);
                } else {
                    bound.extend_reach(&extent);
                }
            }
            DatasetEffect::Flush => self.settle(call, &[id], Settle::AllAndKeep),
            DatasetEffect::Inspect => {
                self.refuse_inherited(call, id)?;
                self.settle(call, &[id], Settle::AllAndKeep);
            }
            DatasetEffect::ReadChunk(origin) | DatasetEffect::WriteChunk(origin) => {
                let index = bound.plan.grid.index_of(&dims(origin));
                self.refuse_inherited(call, id)?;
                // Even a chunk about to be replaced is stored, for the program's write may fail.
                self.drive(call, |engine, store| engine.settle_chunk(store, id, &index));
                if let (DatasetEffect::WriteChunk(_), Some(bound)) = (effect, self.bound(id)) {
                    bound.index.suspect = true;
                    self.engine.forget_chunk(&(id, index));
                }
            }
        }
        self.check_dataset(id)
    }

    /// Comes between [`State::prepare`] and the program's own direct write, which reports anything that is wrong.
    pub fn make_way(&mut self, call: &Call, handle: Handle, chunk: &DirectChunk) -> Option<()> {
        let id = *self.by_handle.get(&handle)?;
        let bound = self.bound(id).filter(|bound| bound.writable.is_ok())?;
        let (grid, (extent, _)) = (&bound.plan.grid, call.extents(handle).ok()?);
        let origin = chunk.origin(extent.len());
        let index = grid.index_of(&origin);
        let is_valid = grid.origin(&index) == origin && origin.iter().zip(&extent).all(|(x, len)| x < len);
        let context = call.isolate().ok().filter(|_| is_valid)?;
        if let Err(ChunkError::Lost(cause)) =
            bound.index.make_way(&context, handle, &index, (chunk.mask, chunk.bytes.len()))
        {
            self.record_loss(call, id, &cause);
        }
        Some(())
    }

    /// HDF5 cannot see chunks that a forked child inherited, and the child cannot store them.
    pub fn refuse_inherited(&self, call: &Call, id: Id) -> Result<(), Failure> {
        if !self.engine.inherits(id) {
            return Ok(());
        }
        let dataset = self.datasets[&id].describe(call);
        Err(format!("this call needs data that {dataset} had not stored when the process forked; flush before forking"))
    }

    /// The same for the files that a virtual dataset names.
    pub fn refuse_inherited_sources(&self, call: &Call, id: Id) -> Result<(), Failure> {
        let Some(handle) = self.datasets[&id].handle().filter(|_| self.engine.inherits_any()) else { return Ok(()) };
        let sources = call.creation(handle).and_then(|list| list.source_files()).unwrap_or_default();
        let may_be_source = |other: &Id| {
            let name = self.datasets[other].handle().map(|handle| call.file_name(handle));
            sources.iter().any(|source| match (source.as_str(), &name) {
                (".", _) => self.datasets[other].identity.file == self.datasets[&id].identity.file,
                (_, Some(name)) => source.contains('%') || Path::new(source).file_name() == Path::new(name).file_name(),
                (_, None) => true,
            })
        };
        let inheriting = self.datasets.keys().copied().filter(|other| self.engine.inherits(*other));
        inheriting.filter(may_be_source).try_for_each(|other| self.refuse_inherited(call, other))
    }
}
