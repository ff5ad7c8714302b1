//! The short way for calls that lie within one chunk which is here already, and for those that are plainly HDF5's.
//!
//! HDF5 serves a small one in about half a microsecond, less than [the general way](super::io) takes to prepare. This one
//! only copies or counts. It changes nothing that is owed or decided, and leaves every doubt to the general way.

#![allow(unsafe_code)]

use std::sync::Arc;

use super::bind::Binding;
use super::io::Part;
use super::lossy::LossyCache;
use super::rules::missing_values;
use super::state::State;
use crate::engine::Id;
use crate::grid::{Copier, Nest, Way};
use crate::host::Call;
use crate::report::{self, Direction, Reason, Tally};
use crate::trace::{Activity, span};

/// Reading the clock takes longer than copying this many elements, so such calls are timed only for a report.
const FEW: u64 = 1024;

pub enum Shortcut {
    Done,
    /// Nothing is left but to forward the call, and to give this tally its time.
    Forward(Option<Arc<Tally>>),
}

impl State {
    /// None if the call must go the general way.
    ///
    /// # Safety
    /// The part must be that of the current callback.
    pub unsafe fn shortcut(&mut self, call: &Call, direction: Direction, part: &Part) -> Option<Shortcut> {
        let (id, writing) = (*self.by_handle.get(&part.dataset)?, direction == Direction::Write);
        let dataset = self.datasets.get(&id).filter(|dataset| !self.is_troubled() && !dataset.is_reopened)?;
        if writing && dataset.marks.is_some() && self.needs_marks(id) {
            return None;
        }
        let is_hdf5s = matches!(dataset.lossy_cache, LossyCache::Hdf5);
        let reason = match dataset.binding.as_ref()? {
            Binding::Accelerate(bound) if !bound.loses_each_pass() => {
                // SAFETY: the caller's promise.
                return unsafe { self.hit(call, direction, id, part) };
            }
            Binding::Accelerate(bound) if is_hdf5s && bound.plan.native_chunks() > 0 && !self.engine.knows(id) => {
                Reason::LossyInCache
            }
            Binding::Forward(reason) if *reason != Reason::Virtual => *reason,
            Binding::Unchunked(reason) if self.engine.is_empty() && !missing_values::are_in_use() => *reason,
            _ => return None,
        };
        // The general way has seen to the first such call.
        let is_settled = !dataset.may_keep && dataset.kept.is_none() && (is_hdf5s || !writing);
        let is_small = call.count_selected(part.file_space, part.memory_space).is_some_and(|count| count <= FEW);
        if !is_settled || writing && self.engine.dirty_bytes() > 0 && (!is_small || self.limits.is_disk_due()) {
            return None;
        }
        dataset.tally.forwarded(direction, reason);
        Some(Shortcut::Forward((!is_small || report::is_started()).then(|| dataset.tally.clone())))
    }

    /// # Safety
    /// As for [`State::shortcut`].
    unsafe fn hit(&mut self, call: &Call, direction: Direction, id: Id, part: &Part) -> Option<Shortcut> {
        let writing = direction == Direction::Write;
        let absorbs = writing && self.holding(id).absorbs();
        let dataset = self.datasets.get_mut(&id).filter(|dataset| !dataset.thrashing.is_high())?;
        let Some(Binding::Accelerate(bound)) = &mut dataset.binding else { return None };
        if part.buffer.is_null() || !bound.filters.still_hold(call, false) {
            return None;
        }
        let (plan, extent) = (&bound.plan, bound.extent.as_ref()?);
        let locate = |corners: [&[u64]; 2], start| Nest::of_box(&plan.grid, corners, start);
        let (piece, mut nest) = call.with_box(part.memory_space, part.file_space, extent, locate)?;
        let (mut chunk, is_timed) = (std::ptr::null(), piece.elements > FEW || report::is_started());
        if writing {
            self.engine.stays_held(id, &piece, plan, absorbs).then_some(())?;
        } else if let Some(raw) = self.engine.hit(id, &piece.index) {
            chunk = raw.as_ptr();
        } else if let Some(element) = self.engine.fill_of_hole(id, &piece.index) {
            (chunk, nest) = (element.as_ptr(), nest.of_one_value());
        } else if bound.writable == Err(Reason::ReadOnly) && dataset.kept.is_none() && self.engine.is_likely_absent(id)
        {
            dataset.may_keep = false;
            dataset.tally.forwarded(direction, Reason::Sparse);
            return Some(Shortcut::Forward(is_timed.then(|| dataset.tally.clone())));
        } else {
            return None;
        }
        let copier = bound.copier(call, part.dataset, part.memory_type, direction).ok()?;
        if self.default_list != Some(call.transfer_list()) {
            let verifies = !writing && bound.plan.pipeline.may_verify();
            call.check_transfer_list(verifies, matches!(copier, Copier::Convert(_))).ok()?;
        }
        let (way, activity, chunk) = match direction {
            Direction::Write => (Way::ToChunk, Activity::Write, self.engine.write_held(id, &piece)?.as_mut_ptr()),
            Direction::Read => (Way::ToMemory, Activity::Read, chunk.cast_mut()),
        };
        let copy = || {
            let _span = span(activity);
            // SAFETY: the nest lies within the chunk, which is still held, and within what the program lends for its call.
            unsafe { nest.copy(&copier, way, part.buffer.cast_mut(), chunk) }
        };
        if is_timed {
            dataset.tally.timed(copy)
        } else {
            copy()
        }
        dataset.tally.accelerated(direction);
        dataset.thrashing.fall();
        Some(Shortcut::Done)
    }
}
