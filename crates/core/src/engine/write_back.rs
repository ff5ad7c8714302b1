//! Getting held chunks into the store.
//!
//! A chunk that the program has been told was written is never dropped because a store or a filter fails. It is parked,
//! with the rest of its dataset's chunks, and the next barrier on that dataset tries again.

use super::partial::Partial;
use super::write_queue::{Queued, Ticket, is_parked};
use super::{ChunkBytes, Engine, Error, Id, Key, Plan, Store, tasks};
use crate::Direction;
use crate::codec::Chunk;
use crate::grid::Dims;
use crate::memory::Buffer;
use crate::meter::Count;

/// Which chunks a barrier stores.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WriteBack {
    /// The chunks that the program has finished. HDF5's own cache would be holding the others.
    Queued,
    /// All dirty chunks. Partial chunks stay cached, as the program may go on writing them.
    AllAndKeep,
    /// All dirty chunks. Partial chunks do not stay cached.
    All,
}

impl Engine {
    /// Stores these datasets' parked chunks, and their dirty chunks whose index is `wanted`. A dataset for which that
    /// fails is left [`Engine::stuck`].
    pub fn write_back(&mut self, store: &mut dyn Store, ids: &[Id], how: WriteBack, wanted: impl Fn(&Dims) -> bool) {
        self.retry(store, ids);
        if how != WriteBack::Queued {
            for &id in ids.iter().filter(|id| self.datasets.contains_key(id)).collect::<Vec<_>>() {
                let plan = self.plan(id);
                self.dataset(id).finished += plan.native_chunks() as u64;
                for key in self.partials.keys(id).into_iter().filter(|key| wanted(&key.1)) {
                    plan.tally.timed(|| {
                        self.queue_partial(key, how);
                        self.drain(store);
                    });
                }
            }
        }
        let queued = ids.iter().flat_map(|id| self.write_queue.keys(*id)).filter(|key| wanted(&key.1));
        let tickets = queued.filter_map(|key| self.write_queue.ticket(key)).collect();
        self.store_or_park_all(store, tickets);
    }

    /// Tries again to store these datasets' parked chunks, beginning with the chunk that failed.
    pub fn retry(&mut self, store: &mut dyn Store, ids: &[Id]) {
        let stuck: Vec<Id> = ids.iter().copied().filter(|id| self.stuck.remove(id).is_some()).collect();
        let tickets =
            stuck.iter().flat_map(|id| self.write_queue.tickets(*id)).filter(|ticket| is_parked(*ticket)).collect();
        self.store_or_park_all(store, tickets);
    }

    fn store_or_park_all(&mut self, store: &mut dyn Store, mut tickets: Vec<Ticket>) {
        tickets.sort_unstable();
        for ticket in tickets {
            let Some(id) = self.write_queue.get(ticket).map(|chunk| chunk.key.0) else { continue };
            self.plan(id).tally.timed(|| self.store_or_park(store, ticket));
        }
    }

    /// How many of a dataset's chunks are newer here than in the store.
    pub fn dirty_chunks(&self, id: Id) -> usize {
        self.write_queue.keys(id).count() + self.partials.count(id)
    }

    /// Stores one chunk, if it is held.
    pub fn write_back_chunk(&mut self, store: &mut dyn Store, id: Id, index: &Dims) {
        self.retry(store, &[id]);
        let key = (id, index.clone());
        self.queue_partial(key.clone(), WriteBack::All);
        if let Some(ticket) = self.write_queue.ticket(&key) {
            self.store_or_park(store, ticket);
        }
    }

    /// Stores chunks until the held chunks fit the budget.
    pub fn fit(&mut self, store: &mut dyn Store) {
        self.evict_partial(store, 0);
        self.drain(store);
        self.apply_limit();
    }

    /// Queues partial chunks until `extra` bytes more fit. Returns a failure as [`Engine::drain`] does.
    pub(super) fn evict_partial(&mut self, store: &mut dyn Store, extra: usize) -> Option<Error> {
        while let Some((key, raw)) = self.partials.evict(self.budget.partial().saturating_sub(extra)) {
            self.plan(key.0).tally.add(Count::ChunksEvicted, 1);
            self.queue(key, raw, true);
            if let Some(failure) = self.drain(store) {
                return Some(failure);
            }
        }
        None
    }

    /// Stores the oldest chunks until the rest fit the budget. Stops at a failure that loses no acknowledged write, and
    /// returns that failure.
    pub(super) fn drain(&mut self, store: &mut dyn Store) -> Option<Error> {
        self.drain_to(store, usize::MAX)
    }

    /// Stores the oldest chunks as [`Engine::drain`] does, and also until at most `depth` are left.
    pub(super) fn drain_to(&mut self, store: &mut dyn Store, depth: usize) -> Option<Error> {
        let failure = self.drain_while(store, |engine| {
            engine.write_queue.len() > depth
                || engine.write_queue.bytes() > engine.budget.queued(engine.partials.bytes())
        });
        self.trim_clean(0);
        failure
    }

    pub(super) fn drain_while(&mut self, store: &mut dyn Store, is_due: impl Fn(&Engine) -> bool) -> Option<Error> {
        while let Some(ticket) = self.write_queue.front()
            && is_due(self)
        {
            if let Some(failure) = self.store_or_park(store, ticket) {
                return Some(failure);
            }
        }
        None
    }

    /// Starts encoding a chunk. A chunk is `acknowledged` if it holds writes that have returned.
    pub(super) fn queue(&mut self, key: Key, raw: Buffer, acknowledged: bool) {
        let (plan, buffers) = (self.plan(key.0), self.buffers.clone());
        let cost = plan.cost;
        let is_second_pass = plan.pipeline.is_checked() && self.dataset(key.0).reopened.remove(&key.1);
        let task = tasks::submit(&mut self.lane, &plan.clone(), Direction::Write, move |context| {
            let mut chunk = if is_second_pass { Chunk::past_first(raw) } else { Chunk::raw(raw) };
            let Ok((_lease, [spare])) = plan.lease(&buffers) else { return Ok(chunk) };
            // An unfinished chunk is tried again as it is stored, and any error is met there.
            Ok(if plan.encode(context, &mut chunk, spare).is_ok() { chunk.compact() } else { chunk })
        });
        self.write_queue.push(Queued { key, bytes: ChunkBytes::Coming(task), cost, acknowledged });
    }

    fn queue_partial(&mut self, key: Key, how: WriteBack) {
        let Some(Partial { raw, .. }) = self.partials.take(&key) else { return };
        let plan = self.plan(key.0);
        if how == WriteBack::AllAndKeep && !plan.pipeline.is_lossy() && self.clean_room() >= 2 * plan.cost {
            self.dataset(key.0).has_cached = true;
            self.trim_clean(2 * plan.cost);
            if let Ok(mut copy) = self.buffers.take(plan.capacity()) {
                copy.copy_from(&raw);
                self.keep_clean(key.clone(), copy);
            }
        }
        self.queue(key, raw, true);
    }

    /// Stores a queued chunk, or parks it. A chunk that was not acknowledged may be dropped instead, and then the
    /// failure is returned.
    fn store_or_park(&mut self, store: &mut dyn Store, ticket: Ticket) -> Option<Error> {
        let queued = self.write_queue.remove(ticket)?;
        let (id, plan) = (queued.key.0, self.plan(queued.key.0));
        if let Some(error) = self.stuck.get(&id).cloned() {
            if !queued.acknowledged {
                return Some(error);
            }
            self.write_queue.park(ticket, queued);
            return None;
        }
        let Queued { key, bytes, cost, acknowledged } = queued;
        let (error, chunk) = match bytes.finish(&mut self.lane) {
            Ok(mut chunk) => match self.store(store, &plan, &key, &mut chunk) {
                Ok(()) => return None,
                Err(error) => (plan.locate_error(&key.1, error), Some(chunk)),
            },
            Err(error) => (plan.locate_error(&key.1, error), None),
        };
        self.cache.take(&key);
        match chunk {
            Some(chunk) if acknowledged || store.is_mid_write(id) => {
                self.write_queue
                    .park(ticket, Queued { key, bytes: ChunkBytes::Here(Ok(chunk)), cost, acknowledged: true });
                self.stuck.insert(id, error);
            }
            None if acknowledged => {
                self.losses.entry(id).or_insert(error);
            }
            _ => return Some(error),
        }
        None
    }

    fn store(&mut self, store: &mut dyn Store, plan: &Plan, key: &Key, chunk: &mut Chunk) -> Result<(), Error> {
        if !chunk.is_finished() {
            let spare = match self.buffers.take(plan.capacity()) {
                Ok(spare) => spare,
                Err(_) => {
                    self.shed();
                    self.buffers.take(plan.capacity())?
                }
            };
            plan.encode(plan.context(self.lane.team()).in_host(), chunk, spare)?;
        }
        let size = match self.size_if_unchanged(store, plan, key, chunk) {
            Some(size) => size,
            None => {
                store.write(key.0, &key.1, chunk.mask, &chunk.bytes)?;
                chunk.bytes.len()
            }
        };
        plan.tally.add(Count::RawBytes, plan.bytes());
        plan.tally.add(Count::StoredBytes, size);
        Ok(())
    }
}
