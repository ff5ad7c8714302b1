//! What one host's filter hooks know between calls: the datasets that they answer for, and the guesses.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use h5jet_guest::thread_number;

use super::dataset::{Entry, HookedDataset, Place};
use super::guesses::{Guesses, Outputs};
use crate::engine::Id;
use crate::memory::{Buffer, Buffers};
use crate::meter::Meters;
use crate::pool::{Lane, Pool};

/// The most bytes of idle buffers that are kept for the next call.
const MAX_IDLE: usize = 32 << 20;

/// A dataset that the hooks answer for, until this is dropped.
pub struct Registration {
    hooks: &'static Hooks,
    pub(super) entry: Arc<Entry>,
}

/// What the last filter call has left.
#[derive(Default)]
pub(super) struct LastCall {
    pub output: Option<Buffer>,
    /// Whether HDF5 is to have the output.
    pub is_due: bool,
    /// The later outputs of the guess that the call hit, and the place of the first of them.
    pub ahead: Option<(Place, Outputs)>,
    pub is_uncompressed: bool,
}

/// One host's filter hooks. The lock is never held while HDF5 is called.
pub struct Hooks {
    state: Mutex<HookState>,
    /// The thread that has the lock, or zero.
    holder: AtomicUsize,
    last_id: AtomicU64,
}

pub struct HookState {
    /// The datasets, by address and id.
    pub(super) datasets: BTreeMap<(u64, Id), Arc<Entry>>,
    pub(super) guesses: Guesses,
    pub(super) last_call: LastCall,
    pub(super) buffers: Arc<Buffers>,
    pub(super) lane: Lane,
    /// The bytes that guesses may take.
    pub(super) room: usize,
    /// The bytes that work on one chunk may take, under the process's limits.
    pub(super) working_room: usize,
}

pub struct HooksGuard<'a> {
    state: MutexGuard<'a, HookState>,
    holder: &'a AtomicUsize,
}

impl Hooks {
    /// Makes hooks that have no memory until [`Hooks::set_memory`].
    pub fn new(pool: Arc<Pool>, meters: Arc<Meters>) -> Hooks {
        let state = HookState {
            datasets: BTreeMap::new(),
            guesses: Guesses::default(),
            last_call: LastCall::default(),
            buffers: Buffers::new(meters),
            lane: Lane::new(pool),
            room: 0,
            working_room: 0,
        };
        Hooks { state: Mutex::new(state), holder: 0.into(), last_id: 0.into() }
    }

    /// Locks the hooks. Returns none if this thread has the lock already, as it may in a signal handler.
    pub fn lock(&self) -> Option<HooksGuard<'_>> {
        if self.holder.load(Relaxed) == thread_number() {
            return None;
        }
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        self.holder.store(thread_number(), Relaxed);
        Some(HooksGuard { state, holder: &self.holder })
    }

    /// Sets the bytes that guesses may take, and the bytes that work on any one chunk may take.
    pub fn set_memory(&self, room: usize, working_room: usize) {
        if let Some(mut state) = self.lock()
            && (state.room, state.working_room) != (room, working_room)
        {
            (state.room, state.working_room) = (room, working_room);
            state.guesses.shed(room);
            state.buffers.set_limit(room);
        }
    }

    /// The bytes that the hooks' buffers take now.
    pub fn memory_in_use(&self) -> usize {
        self.lock().map_or(0, |state| state.buffers.total())
    }

    /// Answers for a dataset's filters from now on.
    pub fn register(&'static self, dataset: HookedDataset) -> Registration {
        let id = self.last_id.fetch_add(1, Relaxed);
        let entry = Arc::new(Entry { id, dataset, is_rewritten: false.into() });
        if let Some(mut state) = self.lock() {
            state.datasets.insert((entry.dataset.address, id), entry.clone());
        }
        Registration { hooks: self, entry }
    }
}

impl HookState {
    /// Frees the buffers that the next call is unlikely to need.
    pub(super) fn rest(&mut self) {
        self.last_call = LastCall::default();
        self.buffers.keep_idle(MAX_IDLE.min(self.room / 4));
    }
}

impl Deref for Registration {
    type Target = HookedDataset;

    fn deref(&self) -> &HookedDataset {
        &self.entry.dataset
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some(mut state) = self.hooks.lock() {
            state.datasets.remove(&(self.address, self.entry.id));
            state.guesses.keep_newest(self.entry.id, 0);
            state.rest();
        }
    }
}

impl Deref for HooksGuard<'_> {
    type Target = HookState;

    fn deref(&self) -> &HookState {
        &self.state
    }
}

impl DerefMut for HooksGuard<'_> {
    fn deref_mut(&mut self) -> &mut HookState {
        &mut self.state
    }
}

impl Drop for HooksGuard<'_> {
    fn drop(&mut self) {
        self.holder.store(0, Relaxed);
    }
}
