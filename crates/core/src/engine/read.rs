//! The engine's read path: cache hits, decoding the misses, and reading ahead.

use std::collections::VecDeque;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{ChunkBytes, Engine, Error, Fill, Id, Key, Plan, Store, tasks};
use crate::Direction;
use crate::codec::{Chunk, Context};
use crate::grid::{Destination, Dims, Slot, Transfer, flatten, unflatten, volume};
use crate::memory::{Buffer, Buffers};
use crate::pool::Task;
use h5jet_guest::Panic;

/// Read-ahead goes this many bytes, or further if two calls or keeping every thread busy take more.
const AHEAD_BYTES: usize = 2 << 20;
const MAX_AHEAD_CHUNKS: usize = 4096;

/// How much memory is kept ready for a cache that is growing.
const PREFAULT_BYTES: usize = 6 << 20;
/// This many absent chunks in a row make a dataset sparse.
const SPARSE: u32 = 32;

/// A chunk that has to be decoded, and whether it is then cached.
struct Miss {
    slot: Slot,
    stored: Chunk,
    keep: bool,
}

/// Misses that one task decodes: a single chunk, or a [row of narrow chunks](Transfer::tile_width).
type MissGroup = SmallVec<[Miss; 1]>;
/// The chunks of a group that are to be cached.
type Decoded = Result<SmallVec<[(Dims, Buffer); 1]>, Error>;

fn decode(context: Context, plan: &Plan, buffers: &Arc<Buffers>, group: MissGroup) -> Decoded {
    let is_alone = group.len() == 1;
    let mut decoded = SmallVec::<[_; 1]>::new();
    for Miss { mut slot, stored, keep } in group {
        if is_alone && !keep && slot.is_verbatim() {
            plan.decode_verbatim(context, buffers, stored, &mut slot)
                .map_err(|error| plan.locate_error(&slot.index, error))?;
        } else {
            let raw = plan.decode(context, buffers, stored).map_err(|error| plan.locate_error(&slot.index, error))?;
            decoded.push((raw, slot, keep));
        }
    }
    Slot::scatter_tiled(decoded.iter_mut().map(|(raw, slot, _)| (slot, &raw[..])))?;
    Ok(decoded.into_iter().filter(|(.., keep)| *keep).map(|(raw, slot, _)| (slot.into_piece().index, raw)).collect())
}

/// The state of one read call, from its first miss on.
struct Read {
    id: Id,
    plan: Arc<Plan>,
    dataset_bytes: u64,
    /// Whether HDF5's cache could hold all of the call's chunks.
    is_small: bool,
    /// How many chunks are being decoded, and how many may be at once.
    in_flight: usize,
    depth: usize,
    width: usize,
    group: MissGroup,
    tasks: VecDeque<(usize, Task<Decoded>)>,
}

impl Engine {
    /// Fills the program's buffer. `extent` is the dataset's current extent.
    pub fn read(&mut self, store: &mut dyn Store, id: Id, to: &Destination, extent: &[u64]) -> Result<(), Error> {
        self.dataset(id).has_cached = true;
        let width = to.tile_width(Direction::Read);
        let mut hits = Vec::new();
        let mut call = None;
        for mut slot in to.slots() {
            match self.hit(id, &slot.index) {
                Some(raw) if width == 1 => slot.scatter(raw)?,
                Some(_) => {
                    hits.push(slot);
                    if hits.len() == width {
                        self.scatter_hits(id, &mut hits)?;
                    }
                }
                None => {
                    if self.cache.is_hole(id, &slot.index) {
                        self.datasets[&id].plan.scatter_fill(&mut slot)?;
                        continue;
                    }
                    // A miss may evict the chunks that were hit.
                    self.scatter_hits(id, &mut hits)?;
                    let call = call.get_or_insert_with(|| self.begin_read(store, id, to, extent, width));
                    self.read_missing(store, call, slot)?;
                }
            }
        }
        self.scatter_hits(id, &mut hits)?;
        let Some(mut call) = call else { return Ok(()) };
        if call.group.is_empty() {
            return self.await_decoded(&mut call, 0);
        }
        if call.tasks.is_empty() && !tasks::is_batched(&call.plan, Direction::Read) {
            let group = std::mem::take(&mut call.group);
            let context = call.plan.context(self.lane.team());
            let decoded = Panic::catch(|| decode(context, &call.plan, &self.buffers, group));
            return self.cache_decoded(&call, decoded);
        }
        self.submit(&mut call);
        self.await_decoded(&mut call, 0)
    }

    /// Returns a chunk that is held raw, and marks it as used.
    #[inline]
    pub fn hit(&mut self, id: Id, index: &Dims) -> Option<&Buffer> {
        let Engine { cache, partials, inherited, .. } = self;
        let inherited = || if inherited.is_empty() { None } else { inherited.get(&(id, index.clone()))?.raw() };
        partials.get(id, index).map(|chunk| &chunk.raw).or_else(inherited).or_else(|| cache.hit(id, index))
    }

    /// The value of every element of a chunk that is known to be absent.
    #[inline]
    pub fn fill_of_hole(&self, id: Id, index: &Dims) -> Option<&[u8]> {
        let dataset = self.datasets.get(&id)?;
        if !self.cache.is_hole(id, index) {
            return None;
        }
        let Fill::Value(element) = &dataset.plan.fill else { return None };
        Some(element)
    }

    /// Whether a chunk that is not here had better be read by HDF5, which finds an absent chunk much sooner than we can
    /// ask. Now and then the answer is no regardless, so that stored chunks are noticed.
    pub fn is_likely_absent(&mut self, id: Id) -> bool {
        let absences = self.datasets[&id].absences;
        let is_likely = absences >= SPARSE && !absences.is_multiple_of(SPARSE);
        if is_likely {
            self.dataset(id).absences = absences.wrapping_add(1);
        }
        is_likely
    }

    fn scatter_hits(&self, id: Id, hits: &mut Vec<Slot>) -> Result<(), Error> {
        let raw = |index: &Dims| {
            let held = self.partials.get(id, index).map(|chunk| &chunk.raw);
            let inherited = || self.inherited.get(&(id, index.clone()))?.raw();
            held.or_else(inherited).or_else(|| self.cache.peek(id, index)).expect("a hit stays until the next miss")
        };
        Slot::scatter_tiled(hits.iter_mut().map(|slot| {
            let chunk = &raw(&slot.index)[..];
            (slot, chunk)
        }))?;
        hits.clear();
        Ok(())
    }

    fn begin_read(&mut self, store: &mut dyn Store, id: Id, transfer: &Transfer, extent: &[u64], width: usize) -> Read {
        let plan = self.plan(id);
        let chunks = transfer.chunk_count();
        let counts = plan.grid.counts(extent);
        let total = volume(&counts).unwrap_or(u64::MAX);
        let native = plan.native_chunks() as u64;
        self.read_ahead(store, id, transfer, &counts);
        self.prefault(&plan);
        let room = (self.clean_room() / plan.cost / 2).max(1);
        let shared_out =
            if tasks::is_batched(&plan, Direction::Read) { 1 } else { (chunks as usize).div_ceil(self.lane.threads()) };
        let width = width.min(shared_out).min(self.tile_room(&plan));
        Read {
            id,
            dataset_bytes: total.saturating_mul(plan.cost as u64),
            is_small: chunks <= native,
            in_flight: 0,
            depth: tasks::depth(&self.lane, &plan, Direction::Read).max(width * self.lane.threads()).min(room),
            width,
            group: MissGroup::new(),
            tasks: VecDeque::new(),
            plan,
        }
    }

    /// Has a worker touch fresh memory for the cache, while the cache is growing.
    fn prefault(&mut self, plan: &Plan) {
        let bytes = self.cache.room_to_grow().min(PREFAULT_BYTES.max(plan.cost));
        let capacity = plan.capacity();
        let count = bytes / plan.cost;
        let buffers = self.buffers.clone();
        if count > 0
            && bytes >= PREFAULT_BYTES / 4
            && self.lane.has_workers()
            && self.prefaulting.as_ref().is_none_or(Task::is_done)
        {
            self.prefaulting = if self.buffers.idle_bytes() < bytes {
                Some(self.lane.submit(bytes, move |_| buffers.prefault(capacity, count)))
            } else {
                None
            };
        }
    }

    /// Reads a piece whose chunk has been read ahead, or is not here.
    fn read_missing(&mut self, store: &mut dyn Store, call: &mut Read, mut slot: Slot) -> Result<(), Error> {
        let (key, plan) = ((call.id, slot.index.clone()), call.plan.clone());
        let was_avoidable = self.cache.note_miss(&key, plan.cost, self.clean_room(), call.dataset_bytes);
        // The program has a covered chunk whole, and reusing the buffer is worth more than the chance of a second read.
        let keep = !slot.covers || was_avoidable || call.is_small;
        // If reading ahead has failed, trying again gives the error to the call that needs the chunk.
        if let Some(bytes) = self.cache.take(&key)
            && let Ok(raw) = bytes.finish(&mut self.lane)
        {
            slot.scatter(&raw)?;
            if keep {
                self.keep_clean(key, raw);
            } else {
                self.cache.note_dropped(&key, plan.cost);
            }
            return Ok(());
        }
        if call.group.len() == call.width {
            self.submit(call);
        }
        self.await_decoded(call, call.depth - 1)?;
        self.trim_clean((call.in_flight + call.group.len() + 1) * plan.cost);
        let fetched = self.fetch(store, &plan, &key).map_err(|error| plan.locate_error(&key.1, error))?;
        let absences = &mut self.dataset(call.id).absences;
        *absences = if fetched.is_some() { 0 } else { absences.wrapping_add(1) };
        match fetched {
            Some(stored) => {
                if !keep {
                    self.cache.note_dropped(&key, plan.cost);
                }
                call.group.push(Miss { slot, stored, keep });
            }
            None => {
                plan.scatter_fill(&mut slot)?;
                // Without a fill value, a hole reads otherwise than the chunk that HDF5 may allocate in its place.
                if let Fill::Value(_) = plan.fill {
                    self.cache.note_hole(key);
                }
            }
        }
        Ok(())
    }

    fn submit(&mut self, call: &mut Read) {
        let (plan, buffers) = (call.plan.clone(), self.buffers.clone());
        let group = std::mem::take(&mut call.group);
        let chunks = group.len();
        let work = move |context: Context| decode(context, &plan, &buffers, group);
        call.in_flight += chunks;
        call.tasks.push_back((chunks, tasks::submit_many(&mut self.lane, &call.plan, Direction::Read, chunks, work)));
    }

    /// Waits until at most `most` chunks are being decoded.
    fn await_decoded(&mut self, call: &mut Read, most: usize) -> Result<(), Error> {
        while call.in_flight > most
            && let Some((chunks, task)) = call.tasks.pop_front()
        {
            call.in_flight -= chunks;
            let decoded = self.lane.finish(task);
            self.cache_decoded(call, decoded)?;
        }
        Ok(())
    }

    fn cache_decoded(&mut self, call: &Read, decoded: Result<Decoded, Panic>) -> Result<(), Error> {
        for (index, raw) in decoded?? {
            self.keep_clean((call.id, index), raw);
        }
        Ok(())
    }

    /// A chunk's newest filtered bytes, whether queued or stored.
    pub(super) fn fetch(&mut self, store: &mut dyn Store, plan: &Plan, key: &Key) -> Result<Option<Chunk>, Error> {
        let queued =
            self.write_queue.ticket(key).and_then(|ticket| self.write_queue.get(ticket)).map(|chunk| &mut chunk.bytes);
        if let Some(bytes) = queued.or_else(|| self.inherited.get_mut(key)?.encoded()) {
            let chunk = bytes.wait(&mut self.lane)?;
            let mut copy = self.buffers.take(plan.capacity().max(chunk.bytes.len()))?;
            copy.copy_from(&chunk.bytes);
            return Ok(Some(Chunk::stored(copy, chunk.mask)));
        }
        let Some(size) = store.size(key.0, &key.1)? else { return Ok(None) };
        Ok(Some(self.fetch_stored(store, plan, key, size)?))
    }

    /// Reads a stored chunk whose size has just been asked.
    pub(super) fn fetch_stored(
        &self,
        store: &mut dyn Store,
        plan: &Plan,
        key: &Key,
        size: usize,
    ) -> Result<Chunk, Error> {
        // No encoder of ours grows a chunk this much, so the size is not to be trusted with an allocation.
        if size > 2 * plan.capacity() + 1024 {
            return Err(Error::NeedsHdf5);
        }
        let mut bytes = self.buffers.take(plan.capacity().max(size))?;
        bytes.set_len(size);
        let mask = store.read(key.0, &key.1, &mut bytes)?;
        Ok(Chunk::stored(bytes, mask))
    }

    /// Starts decoding a stored chunk into the cache. Failures wait until the chunk is needed.
    pub(super) fn prefetch(&mut self, store: &mut dyn Store, plan: &Arc<Plan>, key: Key) {
        let is_here = self.cache.contains(key.0, &key.1) || self.partials.get(key.0, &key.1).is_some();
        if is_here
            || self.datasets[&key.0].is_shared
            || self.write_queue.ticket(&key).is_some()
            || self.inherited.contains_key(&key)
        {
            return;
        }
        self.trim_clean(plan.cost);
        match self.fetch(store, plan, &key) {
            Ok(Some(stored)) => {
                let (own, buffers) = (plan.clone(), self.buffers.clone());
                let task = tasks::submit(&mut self.lane, plan, Direction::Read, move |context| {
                    own.decode(context, &buffers, stored)
                });
                self.cache.put_ahead(key, ChunkBytes::Coming(task), plan.cost);
            }
            Ok(None) if matches!(plan.fill, Fill::Value(_)) => self.cache.note_hole(key),
            _ => {}
        }
    }

    /// Starts on the chunks that the next calls will probably want.
    fn read_ahead(&mut self, store: &mut dyn Store, id: Id, transfer: &Transfer, counts: &[u64]) {
        let (plan, chunks) = (self.plan(id), transfer.chunk_count());
        let most = (self.clean_room() / 3 / plan.cost).min(MAX_AHEAD_CHUNKS) as u64;
        let Some(total) = volume(counts) else { return };
        if chunks > most {
            return;
        }
        // Other people's decoders may crash on a damaged chunk, so they get none that the program has not asked for.
        let can_help = !plan.pipeline.has_foreign()
            && tasks::has_help(&self.lane, &plan, Direction::Read)
            && self.datasets[&id].absences < SPARSE;
        let is_crowded = self.cache.ahead_bytes - self.cache.ahead_bytes_of(id) > self.budget.eighth();
        let wanted = tasks::depth(&self.lane, &plan, Direction::Read).max(AHEAD_BYTES / plan.cost) as u64;
        let limit = if can_help && !is_crowded && self.read_ahead_score.is_good() {
            wanted.max(2 * chunks).min(most)
        } else {
            0
        };
        let touched: SmallVec<[u64; 8]> = transfer.pieces().map(|piece| flatten(&piece.index, counts)).collect();
        let prediction = self.dataset(id).pattern.predict(&touched, limit);
        if prediction.ends_run {
            let wasted = self.cache.drop_ahead(id, |index| touched.binary_search(&flatten(index, counts)).is_ok());
            self.read_ahead_score.note_waste(wasted);
        }
        if prediction.is_in_run {
            self.read_ahead_score.note_run(touched.len() * plan.cost);
        }
        for chunk in prediction.chunks.into_iter().filter(|chunk| *chunk < total) {
            self.prefetch(store, &plan, (id, unflatten(chunk, counts)));
        }
        self.lane.send_if_worthwhile();
    }
}
