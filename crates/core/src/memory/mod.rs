//! Reusable buffers, counted against a host's budget.

mod pages;

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::meter::{Activity, Meters};
use h5jet_guest::page_size;
pub use pages::block_size;
use pages::{Arena, MemoryBlock};

/// The largest block that a buffer is compacted into. Few larger chunks fit the budget, so their blocks are seldom
/// reused, and other threads would wait while such a chunk was moved.
const MAX_COMPACTED: usize = 4 << 20;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("out of memory for a buffer of {0} bytes")]
pub struct OutOfMemory(pub usize);

#[derive(Default)]
struct BuffersState {
    limit: usize,
    /// Bytes in blocks, idle or not, and in the scratch space of leases.
    total: usize,
    idle_bytes: usize,
    idle: BTreeMap<usize, Vec<MemoryBlock>>,
    /// Running tasks, each of which will give memory back without waiting for anything.
    leases: usize,
    arena: Arena,
    meters: Arc<Meters>,
}

impl BuffersState {
    fn reuse(&mut self, size: usize) -> Option<MemoryBlock> {
        let blocks = self.idle.get_mut(&size)?;
        let block = blocks.pop();
        if blocks.is_empty() {
            self.idle.remove(&size);
        }
        self.idle_bytes -= size;
        block
    }

    fn free_idle_to(&mut self, total: usize) {
        while self.total > total {
            let Some((&size, _)) = self.idle.last_key_value() else { break };
            self.reuse(size);
            self.total -= size;
            self.meters.note_freed(size);
            self.arena.note_freed(size);
        }
    }

    fn block(&mut self, size: usize) -> Result<MemoryBlock, OutOfMemory> {
        if let Some(block) = self.reuse(size) {
            return Ok(block);
        }
        self.free_idle_to(self.limit.saturating_sub(size));
        let block = self.arena.block(size).ok_or(OutOfMemory(size))?;
        self.count(size);
        Ok(block)
    }

    fn count(&mut self, bytes: usize) {
        self.total += bytes;
        self.meters.note_allocated(bytes);
    }

    fn has_room(&self, bytes: usize) -> bool {
        self.total - self.idle_bytes + bytes <= self.limit
    }
}

/// One host's buffers. A request that would pass the limit waits for running tasks; if no task is running the request
/// is granted, so there is always room for one chunk.
#[derive(Default)]
pub struct Buffers {
    state: Mutex<BuffersState>,
    released: Condvar,
}

impl Buffers {
    pub fn new(meters: Arc<Meters>) -> Arc<Buffers> {
        Arc::new(Buffers {
            state: Mutex::new(BuffersState { meters, ..BuffersState::default() }),
            released: Condvar::new(),
        })
    }

    pub fn set_limit(&self, limit: usize) {
        let mut state = self.state.lock();
        state.limit = limit;
        state.free_idle_to(limit);
    }

    /// The bytes that these buffers have taken from the system.
    pub fn total(&self) -> usize {
        self.state.lock().total
    }

    pub fn idle_bytes(&self) -> usize {
        self.state.lock().idle_bytes
    }

    /// Frees idle buffers until at most `bytes` of them are left.
    pub fn keep_idle(&self, bytes: usize) {
        let mut state = self.state.lock();
        let in_use = state.total - state.idle_bytes;
        state.free_idle_to(in_use + bytes);
    }

    /// Takes a buffer of at least `capacity` bytes, which holds whatever its last user left. Never call this under a
    /// lease.
    pub fn take(self: &Arc<Self>, capacity: usize) -> Result<Buffer, OutOfMemory> {
        let size = block_size(capacity);
        let block = self.wait_for(size).block(size)?;
        Ok(self.wrap(block))
    }

    /// Has the system back fresh blocks with memory, until `count` for this `capacity` are idle. The first touch of a
    /// page can take longer than decoding into it, so this is for a worker to do while the caller decodes.
    pub fn prefault(self: &Arc<Self>, capacity: usize, count: usize) {
        let size = block_size(capacity);
        for _ in 0..count {
            let mut state = self.state.lock();
            let is_wanted = state.idle.get(&size).map_or(0, Vec::len) < count && state.total + size <= state.limit;
            if !is_wanted {
                return;
            }
            let Some(block) = state.arena.block(size) else { return };
            state.count(size);
            drop(state);
            let mut buffer = self.wrap(block);
            for byte in buffer.space().iter_mut().step_by(page_size()) {
                *byte = std::hint::black_box(0);
            }
        }
    }

    /// Admits a task, with the `N` buffers that it needs. `scratch` is the bytes that the task will allocate by itself.
    pub fn lease<const N: usize>(
        self: &Arc<Self>,
        capacity: usize,
        scratch: usize,
    ) -> Result<(Lease, [Buffer; N]), OutOfMemory> {
        let size = block_size(capacity);
        let mut state = self.wait_for(N * size + scratch);
        let blocks = [(); N].map(|()| state.block(size));
        if scratch > 0 {
            let others = state.limit.saturating_sub(scratch);
            state.free_idle_to(others);
            state.count(scratch);
        }
        state.leases += 1;
        drop(state);
        let lease = Lease { owner: self.clone(), scratch };
        let failure = blocks.iter().find_map(|block| block.as_ref().err().cloned());
        let admitted = (lease, blocks.map(|block| self.wrap(block.unwrap_or(MemoryBlock::EMPTY))));
        match failure {
            Some(error) => Err(error),
            None => Ok(admitted),
        }
    }

    fn wait_for(&self, bytes: usize) -> MutexGuard<'_, BuffersState> {
        let mut state = self.state.lock();
        let must_wait = |state: &mut BuffersState| state.leases > 0 && !state.has_room(bytes);
        let _span = if must_wait(&mut state) { state.meters.tracer.span(Activity::Wait) } else { None };
        self.released.wait_while(&mut state, must_wait);
        state
    }

    fn wrap(self: &Arc<Self>, block: MemoryBlock) -> Buffer {
        Buffer { len: 0, block, owner: self.clone() }
    }
}

impl Drop for Buffers {
    fn drop(&mut self) {
        self.keep_idle(0);
    }
}

/// Marks a task as running.
pub struct Lease {
    owner: Arc<Buffers>,
    scratch: usize,
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut state = self.owner.state.lock();
        state.leases -= 1;
        state.total -= self.scratch;
        state.meters.note_freed(self.scratch);
        drop(state);
        self.owner.released.notify_all();
    }
}

/// Allocates zeros, where no [`Buffers`] are at hand. Unlike `vec!`, this does not abort if memory runs out.
pub fn zeros<T: bytemuck::Zeroable>(len: usize) -> Result<Vec<T>, OutOfMemory> {
    bytemuck::try_zeroed_vec(len).map_err(|()| OutOfMemory(len.saturating_mul(size_of::<T>())))
}

/// Bytes that go back to their pool when dropped.
pub struct Buffer {
    block: MemoryBlock,
    len: usize,
    owner: Arc<Buffers>,
}

impl Buffer {
    /// All of the buffer's capacity, whatever its length.
    pub fn space(&mut self) -> &mut [u8] {
        self.block.bytes_mut()
    }

    /// Replaces a buffer that is too small with a larger one, and loses the contents. This never waits, and so may pass
    /// the limit.
    pub fn make_room(&mut self, capacity: usize) -> Result<(), OutOfMemory> {
        if capacity > self.block.size() {
            let block = self.owner.state.lock().block(block_size(capacity))?;
            *self = self.owner.wrap(block);
        }
        Ok(())
    }

    pub fn set_len(&mut self, len: usize) {
        assert!(len <= self.block.size());
        self.len = len;
    }

    pub fn copy_from(&mut self, bytes: &[u8]) {
        self.set_len(bytes.len());
        self.copy_from_slice(bytes);
    }

    /// Moves the contents to a smaller block, if that frees much memory. Copying is cheaper than touching fresh memory
    /// for the next chunk.
    pub fn compact(self) -> Buffer {
        let size = block_size(self.len.next_multiple_of((self.block.size() / 8).max(1)));
        if size > self.block.size() / 4 * 3 || size > MAX_COMPACTED {
            return self;
        }
        let mut state = self.owner.state.lock();
        let block = if state.has_room(size) { state.block(size).ok() } else { None };
        drop(state);
        let Some(block) = block else { return self };
        let mut smaller = self.owner.wrap(block);
        smaller.copy_from(&self);
        smaller
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.block.bytes()[..self.len]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.block.bytes_mut()[..self.len]
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let block = std::mem::replace(&mut self.block, MemoryBlock::EMPTY);
        if block.size() > 0 {
            let mut state = self.owner.state.lock();
            state.idle_bytes += block.size();
            state.idle.entry(block.size()).or_default().push(block);
            self.owner.released.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_returned_buffer_is_reused_and_idle_ones_yield_to_the_limit() {
        let buffers = Arc::new(Buffers::default());
        buffers.set_limit(1 << 20);
        let address = buffers.take(600 << 10).unwrap().space().as_ptr();
        assert_eq!(buffers.take(600 << 10).unwrap().space().as_ptr(), address);
        let _other = buffers.take(500 << 10).unwrap();
        assert_eq!(buffers.state.lock().total, block_size(500 << 10));
    }

    #[test]
    fn concurrent_tasks_stay_within_the_limit() {
        let buffers = Arc::new(Buffers::default());
        buffers.set_limit(5 << 16);
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    for _ in 0..500 {
                        let (_lease, _buffer) = buffers.lease::<1>(1 << 16, 1 << 16).unwrap();
                        assert!(buffers.state.lock().total <= 5 << 16);
                    }
                });
            }
        });
    }

    #[test]
    fn an_impossible_size_is_an_error() {
        assert!(Arc::new(Buffers::default()).take(1 << 60).is_err());
    }
}
