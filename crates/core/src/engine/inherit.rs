//! Chunks that a process was still holding when it forked, because it was not safe to store them first.
//!
//! The parent will store them, so the child must not: the child shares the file, and has only a stale idea of its free
//! space. The child may still read them.

use super::write_queue::Queued;
use super::{Engine, Id, Inherited, Key, keys_of};

impl Engine {
    /// Makes every dirty chunk an inherited one. A forked child calls this, since nothing held so far is the child's to
    /// store.
    pub fn disown(&mut self) {
        self.stuck.clear();
        while let Some(Queued { key, bytes, .. }) = self.write_queue.pop() {
            self.inherited.insert(key, Inherited::Encoded(bytes));
        }
        while let Some((key, raw)) = self.partials.evict(0) {
            self.inherited.insert(key, Inherited::Raw(raw));
        }
    }

    pub fn inherits(&self, id: Id) -> bool {
        self.inherited.range(keys_of(id)).next().is_some()
    }

    pub fn inherits_any(&self) -> bool {
        !self.inherited.is_empty()
    }

    /// Makes a dataset's inherited chunks dirty again, for a child that carries on writing the file in its parent's
    /// place.
    pub fn adopt(&mut self, id: Id) {
        let keys: Vec<Key> = self.inherited.range(keys_of(id)).map(|(key, _)| key.clone()).collect();
        for key in keys {
            match self.inherited.remove(&key) {
                Some(Inherited::Raw(raw)) => self.queue(key, raw, true),
                Some(Inherited::Encoded(bytes)) => {
                    self.write_queue.push(Queued { key, bytes, cost: self.plan(id).cost, acknowledged: true });
                }
                None => {}
            }
        }
    }
}
