//! What must happen before a call other than a read, a write or a close is forwarded.

use tracing::debug;

use super::state::{Failure, State};
use crate::engine::{Id, WriteBack};
use crate::grid::Dims;
use crate::host::{Call, ChunkError, DatasetEffect, DirectChunk, Effect, FileNumber, Handle, abi};

#[allow(unsafe_code)]
impl State {
    /// # Safety
    /// `effect` must be that of the current callback, and `object` its object, of type `kind`.
    pub unsafe fn prepare(
        &mut self,
        call: &Call,
        (object, kind): (Handle, i32),
        effect: Effect,
    ) -> Result<(), Failure> {
        self.must_close_eagerly |= matches!(effect, Effect::CloseEagerly);
        if self.datasets.is_empty() && self.losses.is_empty() {
            return Ok(());
        }
        debug!(?effect, "barrier");
        match effect {
            Effect::Harmless => {}
            // SAFETY: the caller's promise.
            Effect::Dataset(effect) => return unsafe { self.prepare_dataset(call, object, effect) },
            Effect::Flush(kind) => return self.flush(call, self.scope(call, object, kind)),
            Effect::Expose => {
                let file = self.scope(call, object, abi::ID_FILE);
                self.store_early(call, file, WriteBack::AllAndKeep);
                return self.check_file(call, file);
            }
            Effect::Measure => {
                if self.engine.queued_datasets().next().is_some() {
                    let file = self.scope(call, object, kind);
                    let within = |id: &Id| file.is_none_or(|file| self.datasets[id].identity.file == file);
                    let ids: Vec<_> = self.engine.queued_datasets().filter(within).collect();
                    self.write_back(call, &ids, WriteBack::Queued)
                }
            }
            Effect::Unlink { is_path } => {
                if !self.kept.is_empty() {
                    self.close_kept(call, self.scope(call, object, kind).filter(|_| !is_path))
                }
            }
            Effect::Copy(source) => {
                let source = source.filter(|_| !self.must_close_eagerly);
                self.store_early(call, source, WriteBack::AllAndKeep);
                self.check_file_stored(call, source)?;
                return self.check_file(call, source.or_else(|| self.scope(call, object, kind)));
            }
            Effect::Refresh => return self.prepare_refresh(call, object),
            Effect::CloseEagerly | Effect::Barrier => return self.start_afresh(call, self.scope(call, object, kind)),
        }
        Ok(())
    }

    /// Stores all that is held for one file, or for all, and drops their plans.
    fn start_afresh(&mut self, call: &Call, file: Option<FileNumber>) -> Result<(), Failure> {
        self.store_early(call, file, WriteBack::All);
        self.datasets_in(file).into_iter().for_each(|id| self.unbind(id));
        self.check_file_stored(call, file)
    }

    fn prepare_refresh(&mut self, call: &Call, handle: Handle) -> Result<(), Failure> {
        // HDF5 refreshes nothing in a file that is open for writing, and opens a virtual dataset's sources in the same way.
        if call.is_writable(handle).unwrap_or(false) {
            return Ok(());
        }
        let id = self.attach(call, handle)?;
        if (!self.engine.is_empty() || !self.kept.is_empty()) && call.is_virtual(handle) {
            for file in self.source_files(call, self.datasets[&id].identity.file) {
                self.start_afresh(call, Some(file))?;
            }
        }
        self.release(call, id);
        self.unbind(id);
        Ok(())
    }

    /// The file that a call on `object` concerns; none if that may be any.
    pub fn scope(&self, call: &Call, object: Handle, kind: i32) -> Option<FileNumber> {
        if self.must_close_eagerly { None } else { call.file_number(object, kind).ok() }
    }

    /// Leaves nothing for HDF5's own flush to miss. That passes over datasets without ids, so kept ones are closed.
    pub fn store_all(&mut self, call: &Call, file: Option<FileNumber>, how: WriteBack) {
        let ids = self.dirty_in(file);
        self.write_back(call, &ids, how);
        self.close_kept(call, file);
    }

    /// The same, for a call that would not make HDF5 store its own chunks.
    pub fn store_early(&mut self, call: &Call, file: Option<FileNumber>, how: WriteBack) {
        let ids = self.dirty_in(file);
        self.interrupt(&ids);
        self.write_back(call, &ids, how);
        self.close_kept(call, file);
    }

    fn flush(&mut self, call: &Call, file: Option<FileNumber>) -> Result<(), Failure> {
        self.store_all(call, file, WriteBack::AllAndKeep);
        self.check_file(call, file)
    }

    /// # Safety
    /// As for [`State::prepare`].
    unsafe fn prepare_dataset(&mut self, call: &Call, handle: Handle, effect: DatasetEffect) -> Result<(), Failure> {
        let id = self.attach(call, handle)?;
        if matches!(effect, DatasetEffect::Resize(_) | DatasetEffect::WriteChunk(_)) {
            self.adopt(id);
        }
        // SAFETY: the effect points to one number for each dimension.
        let read = |numbers: *const u64, rank| Dims::from_slice(unsafe { std::slice::from_raw_parts(numbers, rank) });
        if let DatasetEffect::Resize(extent) = effect {
            if let Some(bound) = self.bound(id) {
                bound.extent = None;
            }
            self.collectives.before_resize(call, handle, |rank| read(extent, rank));
        }
        match effect {
            DatasetEffect::Resize(extent) => self.before_resize(call, id, handle, |rank| read(extent, rank))?,
            DatasetEffect::ReadChunk(_) | DatasetEffect::WriteChunk(_) => self.yield_lossy_cache(call, id, false)?,
            DatasetEffect::Flush | DatasetEffect::Inspect => {}
        }
        let Some(bound) = self.bound(id) else { return self.check_intact(id) };
        let rank = bound.reach.len();
        let dims = |numbers| read(numbers, rank);
        match effect {
            DatasetEffect::Resize(extent) => {
                let extent = dims(extent);
                if extent.iter().zip(&bound.reach).all(|(len, reach)| len >= reach) {
                    bound.extend_reach(&extent);
                    return self.retry_if_stranded(call, id).and_then(|()| self.check_intact(id));
                }
                let grid = &bound.plan.grid;
                let is_valid = extent.iter().zip(&grid.max).all(|(len, max)| len <= max);
                // HDF5 drops the other chunks from its own cache. Deleting a stored one can corrupt a single-chunk index.
                let counts = grid.counts(&extent);
                let survives = |index: &Dims| !is_valid || index.iter().zip(&counts).all(|(i, count)| i < count);
                self.dataset(id).is_shared = true;
                self.interrupt(&[id]);
                self.write_back_if(call, &[id], WriteBack::All, survives);
                self.check_dataset(call, id)?;
                self.unbind(id);
            }
            DatasetEffect::Flush | DatasetEffect::Inspect => self.write_back(call, &[id], WriteBack::AllAndKeep),
            DatasetEffect::ReadChunk(origin) | DatasetEffect::WriteChunk(origin) => {
                let index = bound.plan.grid.index_of(&dims(origin));
                // Even a chunk about to be replaced is stored, for the program's write may fail.
                self.drive(call, |engine, store| engine.write_back_chunk(store, id, &index));
                self.check_dataset(call, id)?;
                if let (DatasetEffect::WriteChunk(_), Some(bound)) = (effect, self.bound(id)) {
                    bound.index.note_other_write(true);
                    self.engine.forget_chunk(&(id, index));
                }
            }
        }
        self.check_dataset(call, id)
    }

    /// Comes between [`State::prepare`] and the program's own direct write, which reports anything that is wrong.
    pub fn make_way(&mut self, call: &Call, handle: Handle, chunk: &DirectChunk) -> Option<()> {
        let id = *self.by_handle.get(&handle)?;
        self.before_forwarded_write(call, id, || chunk.bytes.len() as u64);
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
}
