//! The handles that the program has closed and we have not. A dataset is in the order exactly while its slot has a
//! handle.

use std::collections::BTreeMap;

use h5jet_core::engine::Id;
use h5jet_hdf5::Handle;

/// Whether the file is read-only, and when the dataset was last closed. Read-only files have a queue of their own:
/// which of their handles are kept depends on what has been read ahead, and that must not decide when other datasets
/// are stored.
type Turn = (bool, u64);

/// A dataset's kept handle, if it has one. Only [`KeptHandles`] can change it.
#[derive(Default)]
pub struct KeptSlot(Option<(Handle, Turn)>);

impl KeptSlot {
    #[inline]
    pub fn handle(&self) -> Option<Handle> {
        self.0.map(|(handle, _)| handle)
    }
}

#[derive(Default)]
pub struct KeptHandles {
    order: BTreeMap<Turn, Id>,
    closes: u64,
}

impl KeptHandles {
    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    /// Puts a dataset at the back of its queue. If it has a kept handle already, that one stays, and `handle` is not
    /// kept.
    pub fn keep(&mut self, id: Id, slot: &mut KeptSlot, handle: Handle, is_read_only: bool) {
        let handle = self.take(slot).unwrap_or(handle);
        self.closes += 1;
        slot.0 = Some((handle, (is_read_only, self.closes)));
        self.order.insert((is_read_only, self.closes), id);
    }

    /// Takes a dataset's handle, which the caller must close.
    pub fn take(&mut self, slot: &mut KeptSlot) -> Option<Handle> {
        let (handle, turn) = slot.0.take()?;
        self.order.remove(&turn);
        Some(handle)
    }

    /// The datasets of both queues.
    pub fn all(&self) -> impl Iterator<Item = Id> {
        self.order.values().copied()
    }

    /// The datasets of one queue, least recently closed first.
    pub fn queue(&self, is_read_only: bool) -> impl Iterator<Item = Id> {
        self.order.range((is_read_only, 0)..=(is_read_only, u64::MAX)).map(|(_, id)| *id)
    }
}
