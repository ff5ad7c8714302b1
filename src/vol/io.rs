//! Reads and writes: accelerate, or forward and say why.

use std::sync::Arc;

use smallvec::SmallVec;
use tracing::debug;

use super::bind::Binding;
use super::collective::Collective;
use super::lossy::LossyCache;
use super::progress::ProgressBar;
use super::rules::missing_values;
use super::state::{Dataset, Failure, State};
use crate::engine::{Engine, Error, Id, Store, WriteBack};
use crate::grid::{Copier, Dims, Grid, Loan, volume};
use crate::host::abi::{self, Hid};
use crate::host::{Call, Handle, Target};
use crate::report::{Direction, Reason, Tally};
use crate::trace::{Activity, span};

pub type Few<T> = SmallVec<[T; 1]>;

/// One dataset's share of the program's call.
pub struct Part {
    pub dataset: Handle,
    pub memory_type: Hid,
    pub memory_space: Hid,
    pub file_space: Hid,
    pub buffer: *const u8,
}

impl Part {
    /// About how much it moves.
    fn bytes(&self, call: &Call) -> u64 {
        let selected =
            Some(self.file_space).filter(|space| *space != abi::SPACE_ALL).and_then(|it| call.selected_count(it));
        let elements = selected.or_else(|| volume(&call.extents(self.dataset).ok()?.0));
        elements.unwrap_or(0).saturating_mul(call.type_size(self.memory_type) as u64)
    }
}

/// A part that we will do ourselves.
pub struct Accepted {
    position: usize,
    id: Id,
    extent: Dims,
    loan: Loan,
}

/// The positions of the parts to forward now, and the parts to run once that has succeeded.
#[derive(Default)]
pub struct Step {
    pub forward: Few<usize>,
    pub then: Few<Accepted>,
    /// Whose time the forwarded call is: its first dataset's.
    pub tally: Option<Arc<Tally>>,
    /// If so, all the parts are to be forwarded through it.
    pub collective: Option<Box<Collective>>,
    /// A virtual dataset that is being read, and whose [sources](super::sources) that may show.
    pub probing: Option<Id>,
    /// If so, nothing has been done: this dataset's marks are to be read, and the call begun again.
    pub unmarked: Option<Handle>,
}

#[allow(unsafe_code)]
impl State {
    /// # Safety
    /// The parts must be those of the current callback, and the step must be dropped before it returns.
    pub unsafe fn begin_transfer(
        &mut self,
        call: &Call,
        direction: Direction,
        parts: &[Part],
    ) -> Result<Step, Failure> {
        let ids = parts
            .iter()
            .map(|part| self.attach_and_bind(call, part.dataset, direction))
            .collect::<Result<Few<_>, _>>()?;
        if let Some((part, _)) =
            parts.iter().zip(&ids).find(|(_, id)| direction == Direction::Write && self.needs_marks(**id))
        {
            return Ok(Step { unmarked: Some(part.dataset), ..Step::default() });
        }
        if direction == Direction::Write
            // SAFETY: the caller's promise.
            && let Some(collective) = unsafe { self.begin_collective(call, parts, &ids) }?
        {
            let collective = Some(Box::new(collective));
            return Ok(Step { forward: (0..parts.len()).collect(), collective, ..Step::default() });
        }
        let mut decisions: Few<(Id, Result<Accepted, Reason>)> = Few::new();
        for (position, (part, id)) in parts.iter().zip(ids).enumerate() {
            // SAFETY: the caller's promise.
            decisions.push((id, unsafe { self.accept(call, direction, id, position, part) }));
        }
        let unsplittable = self.must_stay_whole(&decisions);
        let mut step = Step::default();
        for (position, (id, decision)) in decisions.into_iter().enumerate() {
            match decision.and_then(|accepted| if unsplittable { Err(Reason::OtherDataset) } else { Ok(accepted) }) {
                Ok(accepted) => step.then.push(accepted),
                Err(reason) => {
                    if direction == Direction::Write {
                        self.before_forwarded_write(call, id, || parts[position].bytes(call));
                    }
                    if reason == Reason::Virtual && direction == Direction::Read && self.may_probe_sources(call) {
                        self.datasets[&id].tally.forwarded(direction, reason);
                        self.store_sources(call, id)?;
                        step.probing = Some(id);
                    } else {
                        self.hand_over(call, direction, id, reason)?;
                    }
                    step.forward.push(position);
                    step.tally.get_or_insert_with(|| self.datasets[&id].tally.clone());
                }
            }
        }
        if step.forward.is_empty() { self.run_transfer(call, direction, step.then) } else { Ok(step) }
    }

    pub fn run_transfer(&mut self, call: &Call, direction: Direction, parts: Few<Accepted>) -> Result<Step, Failure> {
        let mut parts = parts.into_iter();
        while let Some(Accepted { position, id, extent, loan }) = parts.next() {
            let Some(bound) = self.bound(id) else { return Err("the dataset was closed during the call".into()) };
            let first_write = direction == Direction::Write && !std::mem::replace(&mut bound.written, true);
            let store_now = first_write && bound.allocates_late;
            let is_lossy_write = direction == Direction::Write && bound.loses_each_pass();
            debug!(?direction, id, elements = loan.elements(), chunks = loan.chunk_count(), "accelerating");
            let (tally, bytes) = (bound.plan.tally.clone(), loan.elements().saturating_mul(bound.plan.element_bytes()));
            let holding = (direction == Direction::Write).then(|| {
                self.note_dirty(id);
                self.holding_for(call, id, bytes)
            });
            let mut outcome = tally.timed(|| {
                self.drive(call, |engine, store| match holding {
                    Some(holding) => {
                        let _span = span(Activity::Write);
                        store.progress = ProgressBar::new(|| loan.chunk_count());
                        engine.write(store, id, &loan, holding)
                    }
                    None => {
                        let _span = span(Activity::Read);
                        engine.read(store, id, &loan, &extent)
                    }
                })
            });
            let lossy_cache = self.datasets.get_mut(&id).map(|dataset| &mut dataset.lossy_cache);
            if let (Ok(()), true, Some(LossyCache::Mirrored(mirror))) = (&outcome, is_lossy_write, lossy_cache) {
                outcome = tally.timed(|| self.engine.remember(mirror, id, &loan, &extent));
            }
            drop(loan);
            if let Err(error @ (Error::NeedsHdf5 | Error::Memory(_))) = &outcome {
                let reason = if *error == Error::NeedsHdf5 { Reason::UnusualChunk } else { Reason::ShortOfMemory };
                // Doing again what was done so far changes nothing.
                self.hand_over(call, direction, id, reason)?;
                let (forward, then) = (Few::from([position]), parts.collect());
                return Ok(Step { forward, then, tally: Some(tally), ..Step::default() });
            }
            if store_now {
                self.write_back(call, &[id], WriteBack::AllAndKeep);
            }
            self.dataset(id).thrashing.fall();
            tally.accelerated(direction);
            if direction == Direction::Write { self.check_dataset(call, id) } else { self.check_intact(id) }?;
            outcome.map_err(|error| format!("{}: {error}", self.datasets[&id].describe(call)))?;
        }
        Ok(Step::default())
    }

    /// The dataset behind a handle, bound and fit for I/O.
    fn attach_and_bind(&mut self, call: &Call, handle: Handle, direction: Direction) -> Result<Id, Failure> {
        let id = self.attach(call, handle)?;
        let is_reopened = std::mem::take(&mut self.dataset(id).is_reopened);
        if let Some(bound) = self.datasets[&id].binding.as_ref().and_then(Binding::bound)
            && !bound.filters.still_hold(call, is_reopened)
        {
            self.write_back(call, &[id], WriteBack::All);
            self.unbind(id);
        }
        self.bind(call, id, handle);
        if is_reopened && self.bound(id).is_some() {
            // HDF5 would read its chunks afresh, and so see what another process has written.
            let stamp = self.disk(call, id).stamp();
            if std::mem::replace(&mut self.dataset(id).stamp, stamp) != stamp || stamp.is_none() {
                self.engine.forget_clean(id);
            }
        }
        if !self.engine.is_empty() || missing_values::are_in_use() {
            self.resolve_layout(call, id, handle);
        }
        if direction == Direction::Write {
            self.adopt(id);
            // On stock HDF5 an earlier write would have failed, and the program would have gone no further.
            self.retry(call, &self.stuck_in(Some(self.datasets[&id].identity.file)))?;
        } else {
            self.before_read(call, id, handle);
            let _ = self.retry_if_stranded(call, id);
        }
        self.check_intact(id).map(|()| id)
    }

    /// Makes way for a read or write through a handle that was opened with the native connector.
    pub fn before_native_transfer(&mut self, call: &Call, direction: Direction, part: &Part) -> Result<(), Failure> {
        let (handle, id) = (part.dataset, self.attach(call, part.dataset)?);
        if direction == Direction::Write {
            self.adopt(id);
            self.before_forwarded_write(call, id, || part.bytes(call));
            self.stop_rounding(call, id);
        }
        let is_virtual = !self.engine.is_empty() && call.is_virtual(handle);
        let reason = if is_virtual { Reason::Virtual } else { Reason::OpenNatively };
        self.hand_over(call, direction, id, reason)
    }

    /// # Safety
    /// As for [`State::begin_transfer`].
    unsafe fn accept(
        &mut self,
        call: &Call,
        direction: Direction,
        id: Id,
        position: usize,
        part: &Part,
    ) -> Result<Accepted, Reason> {
        let (is_default_list, is_held_back) = (self.default_list == Some(call.transfer_list()), self.is_held_back(id));
        let limit = self.engine.selection_limit();
        let Dataset { binding, thrashing, lossy_cache, .. } = self.dataset(id);
        let bound = match binding.as_mut().ok_or(Reason::QueryFailed)? {
            Binding::Accelerate(bound) => bound,
            Binding::Parallel(_) => return Err(Reason::Mpi),
            Binding::Forward(reason) | Binding::Unchunked(reason) => return Err(*reason),
        };
        let (plan, writing) = (bound.plan.clone(), direction == Direction::Write);
        if writing {
            bound.writable?;
        }
        let lossy = bound.loses_each_pass();
        let in_cache = matches!(lossy_cache, LossyCache::Hdf5) || !writing && lossy_cache.holds_chunks();
        if lossy && in_cache && plan.native_chunks() > 0 {
            return Err(Reason::LossyInCache);
        }
        let extent = bound.current_extent(call, part.dataset)?;
        let target = Target { grid: &plan.grid, extent: &extent, direction, limit };
        let (selection, layout) = call.selections(part.memory_space, part.file_space, &target)?;
        let copier = bound.copier(call, part.dataset, part.memory_type, direction)?;
        if !is_default_list {
            call.check_transfer_list(!writing && plan.pipeline.may_verify(), matches!(copier, Copier::Convert(_)))?;
        }
        if part.buffer.is_null() {
            return Err(Reason::InvalidCall);
        }
        // We hold no part of a lossy chunk, so for them the room beyond the extent does not count.
        let grid = Grid { chunk: plan.grid.chunk.clone(), max: if lossy { &extent } else { &plan.grid.max }.clone() };
        if lossy && writing && !selection.pieces(&grid).all(|piece| piece.covers) {
            return Err(Reason::PartOfLossyChunk);
        }
        // Each such call would recompress chunks that HDF5 alone keeps cached.
        let suits_hdf5 =
            |chunks: u64| chunks <= plan.native_chunks() as u64 && selection.elements() / chunks < plan.grid.volume();
        if thrashing.is_high() && !is_held_back && suits_hdf5(selection.chunk_count(&plan.grid)) {
            return Err(Reason::Alternating);
        }
        let can_overwrite = bound.index.can_overwrite();
        self.watch_limits(call, id, selection.elements().saturating_mul(plan.element_bytes()), writing);
        if !is_held_back && !self.has_memory_for(&plan) {
            return Err(Reason::ShortOfMemory);
        }
        if lossy && writing {
            // HDF5 would keep an edge chunk's padding as the filter left it, and that sways the values beside it.
            let mut edges = selection.pieces(&grid).filter(|piece| piece.elements < grid.volume());
            let exists = |engine: &Engine, store: &mut dyn Store, index: &Dims| {
                engine.is_queued(id, index) || store.size(id, index) != Ok(None)
            };
            if self.drive(call, |engine, store| edges.any(|piece| exists(engine, store, &piece.index))) {
                return Err(Reason::PartOfLossyChunk);
            }
        }
        if writing && !can_overwrite && !self.engine.is_dirty(id) {
            let only = Dims::from_elem(0, extent.len());
            if plan.pipeline.may_skip() || self.drive(call, |_, store| store.size(id, &only)) != Ok(None) {
                return Err(Reason::OnlyChunk);
            }
        }
        // SAFETY: the program lends HDF5 the selected elements for the length of its call, and `selections` refuses to
        // read into one twice.
        let loan = unsafe { Loan::new(grid, selection, layout, copier, part.buffer) };
        Ok(Accepted { position, id, extent, loan })
    }

    /// Whether HDF5 must see all of a call on several datasets: to refuse it, or to keep overlapping parts in order.
    fn must_stay_whole(&self, decisions: &[(Id, Result<Accepted, Reason>)]) -> bool {
        let file = |id: &Id| self.datasets[id].identity.file;
        let forwarded = || decisions.iter().filter_map(|(id, decision)| Some((id, decision.as_ref().err()?)));
        let accepted = |dataset: &Id| decisions.iter().any(|(id, decision)| id == dataset && decision.is_ok());
        decisions.iter().any(|(id, _)| file(id) != file(&decisions[0].0))
            || forwarded().any(|(id, reason)| *reason == Reason::Virtual || accepted(id))
    }

    /// Makes it safe for HDF5 to do a part.
    fn hand_over(&mut self, call: &Call, direction: Direction, id: Id, reason: Reason) -> Result<(), Failure> {
        debug!(?direction, id, reason = reason.key(), "forwarding");
        self.datasets[&id].tally.forwarded(direction, reason);
        let changes = direction == Direction::Write;
        match reason {
            Reason::EmptySelection => return Ok(()),
            Reason::Virtual => {
                if changes {
                    self.stop_rounding(call, id);
                }
                return self.yield_all(call, changes);
            }
            Reason::ShortOfMemory => self.engine.shed(),
            _ => {}
        }
        self.yield_lossy_cache(call, id, changes)?;
        if self.engine.holds(id) {
            self.dataset(id).thrashing.rise();
        }
        let keeps = !changes && reason != Reason::ShortOfMemory;
        self.write_back(call, &[id], if keeps { WriteBack::AllAndKeep } else { WriteBack::All });
        self.check_dataset(call, id)?;
        self.leave_to_hdf5(call, id, changes);
        if reason == Reason::ShortOfMemory {
            self.engine.shed();
        }
        Ok(())
    }

    /// Comes between storing a dataset's chunks and HDF5's own use of it.
    pub fn leave_to_hdf5(&mut self, call: &Call, id: Id, changes: bool) {
        if changes {
            self.dataset(id).is_shared = true;
            self.engine.share_with_hdf5(id);
            self.engine.forget(id);
            self.bound(id).into_iter().for_each(|bound| bound.index.note_other_write(false));
        }
        // HDF5 may now cache chunks, which it stores, reports on and forgets only when the dataset really closes.
        self.dataset(id).may_keep = false;
        self.release(call, id);
    }
}
