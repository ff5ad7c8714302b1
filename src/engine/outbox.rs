//! Chunks on their way to the store, oldest first.

use std::collections::BTreeMap;

use super::{Bytes, Id, Key, keys_of};
use crate::codec::Chunk;

/// A chunk's place in the queue.
pub type Ticket = u64;

pub struct Queued {
    pub key: Key,
    pub bytes: Bytes<Chunk>,
    pub cost: usize,
    /// Whether the program has been told that any of this chunk was written.
    pub promised: bool,
}

#[derive(Default)]
pub struct Outbox {
    queue: BTreeMap<Ticket, Queued>,
    tickets: BTreeMap<Key, Ticket>,
    next: Ticket,
    bytes: usize,
}

impl Outbox {
    pub fn len(&self) -> usize {
        self.queue.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn keys(&self, id: Id) -> impl Iterator<Item = &Key> {
        self.tickets.range(keys_of(id)).map(|(key, _)| key)
    }

    pub fn ticket(&self, key: &Key) -> Option<Ticket> {
        self.tickets.get(key).copied()
    }

    pub fn tickets(&self, id: Id) -> impl Iterator<Item = Ticket> {
        self.tickets.range(keys_of(id)).map(|(_, ticket)| *ticket)
    }

    pub fn get(&mut self, ticket: Ticket) -> Option<&mut Queued> {
        self.queue.get_mut(&ticket)
    }

    pub fn push(&mut self, chunk: Queued) -> Ticket {
        self.take(&chunk.key);
        self.next += 1;
        self.bytes += chunk.cost;
        self.tickets.insert(chunk.key.clone(), self.next);
        self.queue.insert(self.next, chunk);
        self.next
    }

    pub fn pop(&mut self) -> Option<Queued> {
        self.redeem(*self.queue.first_key_value()?.0)
    }

    pub fn take(&mut self, key: &Key) -> Option<Queued> {
        self.redeem(self.ticket(key)?)
    }

    pub fn redeem(&mut self, ticket: Ticket) -> Option<Queued> {
        let chunk = self.queue.remove(&ticket)?;
        self.tickets.remove(&chunk.key);
        self.bytes -= chunk.cost;
        Some(chunk)
    }
}
