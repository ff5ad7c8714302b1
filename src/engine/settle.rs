//! Getting held chunks into the store.

use super::cache::Entry;
use super::outbox::Queued;
use super::{Bytes, Engine, Error, Id, Key, Store, tasks};
use crate::codec::Chunk;
use crate::grid::Dims;
use crate::memory::Buffer;
use crate::report::{Count, Direction};

/// Which chunks a barrier stores.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Settle {
    /// Those that the program has finished. HDF5's own cache would be holding the others.
    Queued,
    /// All, and partial ones stay cached, as the program may go on writing them.
    AllAndKeep,
    All,
}

impl Engine {
    /// Stores what is held for these datasets. Failures are left for [`Engine::take_losses`].
    pub fn settle(&mut self, store: &mut dyn Store, ids: &[Id], how: Settle) {
        if how != Settle::Queued {
            let partial: Vec<Key> = ids.iter().flat_map(|id| self.cache.partial_keys(*id)).cloned().collect();
            for key in partial {
                self.plan(key.0).tally.timed(|| {
                    self.queue_partial(key, how);
                    self.drain(store);
                });
            }
        }
        let mut tickets: Vec<_> = ids.iter().flat_map(|id| self.outbox.tickets(*id)).collect();
        tickets.sort_unstable();
        for ticket in tickets {
            let Some(chunk) = self.outbox.redeem(ticket) else { continue };
            self.plan(chunk.key.0).tally.timed(|| self.deliver(store, chunk));
        }
    }

    /// How many of a dataset's chunks are newer here than in the store.
    pub fn owed(&self, id: Id) -> usize {
        self.outbox.keys(id).chain(self.cache.partial_keys(id)).count()
    }

    /// Stores one chunk, if it is held.
    pub fn settle_chunk(&mut self, store: &mut dyn Store, id: Id, index: &Dims) {
        let key = (id, index.clone());
        if self.cache.is_partial(&key) {
            self.queue_partial(key.clone(), Settle::All);
        }
        self.outbox.take(&key).map(|chunk| self.deliver(store, chunk));
    }

    /// Stores the oldest chunks until the rest fit the budget. Returns the first failure that broke no promise.
    pub(super) fn drain(&mut self, store: &mut dyn Store) -> Option<Error> {
        self.drain_to(store, usize::MAX)
    }

    /// The same, leaving at most `depth` chunks.
    pub(super) fn drain_to(&mut self, store: &mut dyn Store, depth: usize) -> Option<Error> {
        let mut failure = None;
        while self.outbox.len() > depth || self.outbox.bytes() > self.budget.queued(self.cache.partial_bytes()) {
            let Some(chunk) = self.outbox.pop() else { break };
            failure = failure.or(self.deliver(store, chunk));
        }
        self.trim_clean(0);
        failure
    }

    /// Starts encoding a chunk that holds earlier writes.
    pub(super) fn queue(&mut self, key: Key, raw: Result<Buffer, Error>) {
        let (plan, buffers) = (self.plan(key.0), self.buffers.clone());
        let cost = plan.cost;
        let task = tasks::submit(&mut self.lane, &plan.clone(), Direction::Write, move |team| {
            let (_lease, [spare]) = buffers.lease(plan.capacity())?;
            plan.encode(team, Chunk::raw(raw?), spare, false).map(Chunk::compact)
        });
        self.outbox.push(Queued { key, bytes: Bytes::Coming(task), cost, promised: true });
    }

    fn queue_partial(&mut self, key: Key, how: Settle) {
        let Some(Entry { bytes, cost, .. }) = self.cache.take(&key) else { return };
        let raw = bytes.finish(&mut self.lane);
        if let (Settle::AllAndKeep, Ok(raw)) = (how, &raw)
            && !self.plan(key.0).pipeline.is_lossy()
            && self.clean_room() >= 2 * cost
        {
            self.trim_clean(2 * cost);
            if let Ok(mut copy) = self.buffers.take(self.plan(key.0).capacity()) {
                copy.copy_from(raw);
                self.cache.put_clean(key.clone(), Bytes::Here(Ok(copy)), cost);
            }
        }
        self.queue(key, raw);
    }

    fn deliver(&mut self, store: &mut dyn Store, Queued { key, bytes, promised, .. }: Queued) -> Option<Error> {
        let plan = self.plan(key.0);
        let stored = bytes.finish(&mut self.lane).and_then(|mut chunk| {
            if !chunk.is_finished() {
                chunk = plan.encode(self.lane.team(), chunk, self.buffers.take(plan.capacity())?, true)?;
            }
            store.write(key.0, &key.1, chunk.mask, &chunk.bytes)?;
            plan.tally.add(Count::RawBytes, plan.bytes());
            plan.tally.add(Count::StoredBytes, chunk.bytes.len());
            Ok(())
        });
        let error = plan.blame(&key.1, stored.err()?);
        self.cache.take(&key);
        if !promised {
            return Some(error);
        }
        self.losses.entry(key.0).or_insert(error);
        None
    }
}
