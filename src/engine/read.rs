//! Reads.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Bytes, Engine, Error, Fill, Id, Key, Plan, Store, tasks};
use crate::codec::Chunk;
use crate::grid::{Piece, Transfer, flatten, unflatten, volume};
use crate::memory::Buffer;
use crate::pool::{Panic, Task};
use crate::report::Direction;

/// Read-ahead goes this far, or for eight chunks or two calls if that is further. More would only touch fresh memory.
const AHEAD_BYTES: usize = 16 << 20;
const MAX_AHEAD_CHUNKS: usize = 4096;

/// The decoded chunk, if it is to be cached.
type Decoded = Result<Option<Buffer>, Error>;

impl Engine {
    pub fn read(
        &mut self,
        store: &mut dyn Store,
        id: Id,
        transfer: &Arc<Transfer>,
        extent: &[u64],
    ) -> Result<(), Error> {
        let plan = self.plan(id);
        let (chunks, counts) = (transfer.chunk_count(), plan.grid.counts(extent));
        self.claim(id, chunks, volume(&counts).unwrap_or(u64::MAX));
        let scanning = self.read_ahead(store, id, transfer, &counts);
        // On a first pass through a large dataset, reusing the buffer is worth more than the chance of a second one.
        let passing = scanning && volume(&counts).is_none_or(|all| all > (self.budget.eighth() / plan.bytes()) as u64);

        let room = self.clean_room() / plan.cost;
        let depth = tasks::depth(&self.lane, &plan, Direction::Read).min(room / 2).max(1);
        // A call keeps no more than fits, and a large one does not keep what the program now has whole.
        let mut keepable = room.max(1);
        let small = (chunks as usize).saturating_mul(plan.bytes()) <= self.budget.eighth().max(plan.native_cache.bytes);
        let mut flight: VecDeque<(Key, Task<Decoded>)> = VecDeque::new();
        for piece in transfer.pieces() {
            let key = (id, piece.index.clone());
            if self.read_cached(&key, transfer, &piece)? {
                if passing && piece.covers && !self.cache.is_partial(&key) {
                    self.cache.take(&key);
                }
                continue;
            }
            if let Some((key, task)) = (flight.len() >= depth).then(|| flight.pop_front()).flatten() {
                let decoded = self.lane.finish(task);
                self.land(&plan, key, decoded)?;
            }
            self.trim_clean((flight.len() + 1) * plan.cost);
            let Some(stored) = self.fetch(store, &plan, &key).map_err(|error| plan.blame(&key.1, error))? else {
                if let Fill::Value(element) = &plan.fill {
                    transfer.scatter_fill(&piece, element)?;
                }
                continue;
            };
            let keep = keepable > 0 && (small || !piece.covers);
            keepable -= usize::from(keep);
            let (own, buffers, transfer) = (plan.clone(), self.buffers.clone(), transfer.clone());
            let work = move || {
                if !keep && transfer.is_verbatim(&piece) {
                    return own.decode_verbatim(&buffers, stored, &transfer, &piece).map(|()| None);
                }
                let raw = own.decode(&buffers, stored)?;
                transfer.scatter(&piece, &raw)?;
                Ok(keep.then_some(raw))
            };
            if chunks == 1 && !plan.uses_device(Direction::Read) {
                return self.land(&plan, key, Panic::catch(work));
            }
            flight.push_back((key, tasks::submit(&mut self.lane, &plan, Direction::Read, move |_| work())));
        }
        flight.into_iter().try_for_each(|(key, task)| {
            let decoded = self.lane.finish(task);
            self.land(&plan, key, decoded)
        })
    }

    fn read_cached(&mut self, key: &Key, transfer: &Transfer, piece: &Piece) -> Result<bool, Error> {
        if let Some(raw) = self.inherited_raw(key) {
            return Ok(transfer.scatter(piece, raw).map(|()| true)?);
        }
        match self.cache.get(key).map(|bytes| bytes.wait(&mut self.lane)) {
            Some(Ok(raw)) => transfer.scatter(piece, raw)?,
            // Reading ahead failed. Trying again gives the error, if it is real, to the call that needs the chunk.
            Some(Err(_)) => return Ok(self.cache.take(key).is_none()),
            None => return Ok(false),
        }
        Ok(true)
    }

    fn land(&mut self, plan: &Plan, key: Key, decoded: Result<Decoded, Panic>) -> Result<(), Error> {
        if let Some(raw) = decoded.map_err(Error::from).flatten().map_err(|error| plan.blame(&key.1, error))? {
            self.trim_clean(plan.cost);
            self.cache.put_clean(key, Bytes::Here(Ok(raw)), plan.cost);
        }
        Ok(())
    }

    /// A chunk's newest filtered bytes, whether queued or stored.
    pub(super) fn fetch(&mut self, store: &mut dyn Store, plan: &Plan, key: &Key) -> Result<Option<Chunk>, Error> {
        let queued = self.outbox.ticket(key).and_then(|ticket| self.outbox.get(ticket)).map(|chunk| &mut chunk.bytes);
        if let Some(bytes) = queued.or_else(|| self.inherited.get_mut(key)?.encoded()) {
            let chunk = bytes.wait(&mut self.lane)?;
            let mut copy = self.buffers.take(plan.capacity().max(chunk.bytes.len()))?;
            copy.copy_from(&chunk.bytes);
            return Ok(Some(Chunk::stored(copy, chunk.mask)));
        }
        let Some(size) = store.size(key.0, &key.1)? else { return Ok(None) };
        // No encoder of ours grows a chunk this much, so the size is not to be trusted with an allocation.
        if size > 2 * plan.capacity() + 1024 {
            return Err(Error::Unusual);
        }
        let mut bytes = self.buffers.take(plan.capacity().max(size))?;
        bytes.set_len(size);
        let mask = store.read(key.0, &key.1, &mut bytes)?;
        Ok(Some(Chunk::stored(bytes, mask)))
    }

    /// Starts decoding a stored chunk into the cache. Failures wait until the chunk is needed.
    pub(super) fn prefetch(&mut self, store: &mut dyn Store, plan: &Arc<Plan>, key: Key) {
        if self.cache.contains(&key) || self.outbox.ticket(&key).is_some() || self.inherited.contains_key(&key) {
            return;
        }
        self.trim_clean(plan.cost);
        if let Ok(Some(stored)) = self.fetch(store, plan, &key) {
            let (own, buffers) = (plan.clone(), self.buffers.clone());
            let task = tasks::submit(&mut self.lane, plan, Direction::Read, move |_| own.decode(&buffers, stored));
            self.cache.put_clean(key, Bytes::Coming(task), plan.cost);
        }
    }

    /// Returns whether the call goes on from the last one, into chunks that have not been read before.
    fn read_ahead(&mut self, store: &mut dyn Store, id: Id, transfer: &Transfer, counts: &[u64]) -> bool {
        let plan = self.plan(id);
        // A third of the room, so that chunks read ahead are not evicted by those read since.
        let most = (self.clean_room() / 3 / plan.cost).min(MAX_AHEAD_CHUNKS) as u64;
        let limit = ((AHEAD_BYTES / plan.cost).max(8) as u64).max(transfer.chunk_count().saturating_mul(2)).min(most);
        let Some(total) = volume(counts).filter(|_| transfer.chunk_count() <= limit) else { return false };
        let touched: Vec<u64> = transfer.pieces().map(|piece| flatten(&piece.index, counts)).collect();
        let Some(dataset) = self.datasets.get_mut(&id) else { return false };
        let (predicted, scanning) = (dataset.pattern.predict(&touched, limit), dataset.pattern.is_scanning());
        // Other people's decoders may crash on a damaged chunk, so they get none that the program has not asked for.
        let is_safe = !plan.pipeline.has_foreign();
        for chunk in predicted.into_iter().filter(|chunk| is_safe && *chunk < total) {
            self.prefetch(store, &plan, (id, unflatten(chunk, counts)));
        }
        self.lane.nudge();
        scanning
    }
}
