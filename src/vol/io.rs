//! Reads and writes: accelerate, or forward and say why.

use std::sync::Arc;

use smallvec::SmallVec;
use tracing::debug;

use super::bind::Binding;
use super::collective::Collective;
use super::lossy::Custody;
use super::progress::Progress;
use super::state::{Dataset, Failure, State};
use super::trickle::DROP_BYTES;
use crate::config;
use crate::engine::{Engine, Error, Id, Settle, Store};
use crate::grid::{Copier, Dims, Grid, Loan};
use crate::host::abi::Hid;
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
    pub then: Vec<Accepted>,
    /// Whose time the forwarded call is: its first dataset's.
    pub tally: Option<Arc<Tally>>,
    /// If so, all the parts are to be forwarded through it.
    pub collective: Option<Box<Collective>>,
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
        let ids = parts.iter().map(|part| self.meet(call, part.dataset, direction)).collect::<Result<Few<_>, _>>()?;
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
                    self.hand_over(call, direction, id, reason)?;
                    step.forward.push(position);
                    step.tally.get_or_insert_with(|| self.datasets[&id].tally.clone());
                }
            }
        }
        if step.forward.is_empty() { self.run_transfer(call, direction, step.then) } else { Ok(step) }
    }

    pub fn run_transfer(&mut self, call: &Call, direction: Direction, parts: Vec<Accepted>) -> Result<Step, Failure> {
        let mut parts = parts.into_iter();
        while let Some(Accepted { position, id, extent, loan }) = parts.next() {
            let Some(bound) = self.bound(id) else { return Err("the dataset was closed during the call".into()) };
            bound.extend_reach(&extent);
            let first_write = direction == Direction::Write && !std::mem::replace(&mut bound.written, true);
            let store_now = first_write && bound.allocates_late;
            let lossy_plan = (direction == Direction::Write && bound.loses_each_pass()).then(|| bound.plan.clone());
            debug!(?direction, id, elements = loan.elements(), chunks = loan.chunk_count(), "accelerating");
            let dataset = self.dataset(id);
            dataset.trickle.is_handed_over = false;
            let tally = dataset.tally.clone();
            let mut outcome = tally.timed(|| {
                self.drive(call, |engine, store| match direction {
                    Direction::Write => {
                        let _span = span(Activity::Write);
                        store.progress = Progress::new(|| loan.chunk_count());
                        engine.write(store, id, &loan, &extent)
                    }
                    Direction::Read => {
                        let _span = span(Activity::Read);
                        engine.read(store, id, &loan, &extent)
                    }
                })
            });
            if let (Ok(()), Some(plan), Custody::Ours(recent)) = (&outcome, lossy_plan, &mut self.dataset(id).custody) {
                outcome = tally.timed(|| recent.note(&plan, &loan, &extent));
            }
            drop(loan);
            if outcome == Err(Error::Unusual) {
                // Doing again what was done so far changes nothing.
                self.hand_over(call, direction, id, Reason::UnusualChunk)?;
                let (forward, then) = (Few::from([position]), parts.collect());
                return Ok(Step { forward, then, tally: Some(tally), collective: None });
            }
            if store_now {
                self.settle(call, &[id], Settle::AllAndKeep);
            }
            self.dataset(id).friction.fall();
            tally.accelerated(direction);
            self.check_dataset(id)?;
            outcome.map_err(|error| format!("{}: {error}", self.datasets[&id].describe(call)))?;
        }
        Ok(Step::default())
    }

    /// The dataset behind a handle, bound and fit for I/O.
    fn meet(&mut self, call: &Call, handle: Handle, direction: Direction) -> Result<Id, Failure> {
        let new_handle = !self.by_handle.contains_key(&handle);
        let id = self.attach(call, handle)?;
        if new_handle {
            // HDF5's cache does not outlast a handle.
            self.dataset(id).trickle.note(None);
        }
        if let Some(bound) = self.datasets[&id].binding.as_ref().and_then(Binding::bound)
            && !self.engine.inherits(id)
            && !bound.filters.still_hold(call, new_handle)
        {
            self.settle(call, &[id], Settle::All);
            self.unbind(id);
        }
        self.bind(call, id, handle);
        if !self.engine.is_empty() {
            self.resolve_layout(call, id, handle);
        }
        match direction {
            Direction::Write => self.adopt(call, id),
            Direction::Read => self.before_read(call, id, handle),
        }
        self.check_dataset(id).map(|()| id)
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
        let (is_default_list, inherits) = (self.default_list == Some(call.transfer_list()), self.engine.inherits(id));
        let Dataset { binding, friction, custody, trickle, .. } = &self.datasets[&id];
        let bound = match binding.as_ref().ok_or(Reason::QueryFailed)? {
            Binding::Accelerate(bound) => bound,
            Binding::Parallel(_) => return Err(Reason::Mpi),
            Binding::Forward(reason) | Binding::Unchunked(reason) => return Err(*reason),
        };
        let (plan, writing) = (bound.plan.clone(), direction == Direction::Write);
        if writing {
            bound.writable?;
        }
        let is_drop = |elements: u64| elements.saturating_mul(plan.element_bytes()) <= DROP_BYTES;
        if trickle.is_steady() && !inherits && call.selected_count(part.file_space).is_some_and(is_drop) {
            return Err(Reason::Trickle);
        }
        let lossy = bound.loses_each_pass();
        let in_cache = matches!(custody, Custody::Hdf5) || !writing && custody.holds_chunks();
        if lossy && in_cache && plan.native_chunks() > 0 {
            return Err(Reason::LossyInCache);
        }
        let (extent, _) = call.extents(part.dataset)?;
        let limit = config::selection_limit();
        let target = Target { grid: &plan.grid, extent: &extent, direction, limit };
        let (selection, layout) = call.selections(part.memory_space, part.file_space, &target)?;
        let copier = call.copier(part.dataset, part.memory_type, direction)?;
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
        if friction.is_high() && !inherits && suits_hdf5(selection.chunk_count(&plan.grid)) {
            return Err(Reason::Alternating);
        }
        let can_overwrite = bound.index.can_overwrite();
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
        if writing && !can_overwrite && !self.engine.owes(id) {
            let only = Dims::from_elem(0, extent.len());
            if plan.pipeline.may_skip() || self.drive(call, |_, store| store.size(id, &only)) != Ok(None) {
                return Err(Reason::OnlyChunk);
            }
        }
        if !self.self_contained && self.is_natively_open(call, id) {
            return Err(Reason::OpenNatively);
        }
        let may_trickle =
            is_drop(selection.elements()) && plan.native_chunks() > 0 && selection.chunk_count(&grid) == 1;
        let chunk = may_trickle.then(|| selection.pieces(&grid).next()).flatten().map(|piece| piece.index);
        self.dataset(id).trickle.note(chunk);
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

    fn is_natively_open(&mut self, call: &Call, id: Id) -> bool {
        let (files, wait) = &mut self.natively_open;
        if *wait == 0 {
            *files = if call.open_file_count() > self.files.len() { call.natively_open_files() } else { Vec::new() };
            // Counting takes time for each open file, so with many it is done less often.
            *wait = self.files.len() / 64 + 1;
        }
        *wait -= 1;
        files.contains(&self.datasets[&id].identity.file)
    }

    /// Makes it safe for HDF5 to do a part.
    fn hand_over(&mut self, call: &Call, direction: Direction, id: Id, reason: Reason) -> Result<(), Failure> {
        debug!(?direction, id, reason = reason.key(), "forwarding");
        self.datasets[&id].tally.forwarded(direction, reason);
        let ids = match reason {
            Reason::EmptySelection => return Ok(()),
            // The call before was handed over too, and nothing has come back to us since.
            Reason::Trickle if self.dataset(id).trickle.is_handed_over => return Ok(()),
            // It reaches its sources, in any file, without a callback.
            Reason::Virtual => self.refuse_inherited_sources(call, id).map(|()| self.datasets_in(None))?,
            _ => self.refuse_inherited(call, id).map(|()| vec![id])?,
        };
        // A trickle of reads may turn into one of writes.
        let changes = direction == Direction::Write || reason == Reason::Trickle;
        self.dataset(id).trickle.is_handed_over |= reason == Reason::Trickle;
        for &id in &ids {
            if reason == Reason::OpenNatively {
                // The other handle may have written since.
                self.dataset(id).custody.drop_chunks();
            }
            self.yield_custody(call, id, changes);
        }
        match reason {
            Reason::Virtual => self.interrupt(&ids),
            _ if self.engine.holds(id) => self.dataset(id).friction.rise(),
            _ => {}
        }
        if changes || reason == Reason::OpenNatively {
            self.settle(call, &ids, Settle::All);
            for id in &ids {
                if !self.engine.inherits(*id) {
                    self.engine.forget(*id);
                }
                // HDF5 may now cache chunks that it will store, and report on, only at the close.
                self.dataset(*id).may_keep &= reason == Reason::Virtual;
            }
        } else {
            self.settle(call, &ids, Settle::AllAndKeep);
        }
        if reason == Reason::Virtual { self.check_file(None) } else { self.check_dataset(id) }
    }
}
