//! Chunks on their way to the store, oldest first.

use std::collections::BTreeMap;

use super::{ChunkBytes, Id, Key, keys_of};
use crate::codec::Chunk;

/// A chunk's place in the queue.
pub type Ticket = u64;
/// The highest ticket of a parked chunk. Parked chunks wait for a barrier instead of for their turn.
const LAST_PARKED: Ticket = 1 << 62;

pub fn is_parked(ticket: Ticket) -> bool {
    ticket <= LAST_PARKED
}

pub struct Queued {
    pub key: Key,
    pub bytes: ChunkBytes<Chunk>,
    pub cost: usize,
    /// Whether the program has been told that any of this chunk was written.
    pub acknowledged: bool,
}

#[derive(Default)]
pub struct WriteQueue {
    queue: BTreeMap<Ticket, Queued>,
    tickets: BTreeMap<Key, Ticket>,
    pushed: u64,
    ever_parked: u64,
    parked: usize,
    bytes: usize,
}

impl WriteQueue {
    /// How many chunks are waiting for their turn.
    pub fn len(&self) -> usize {
        self.queue.len() - self.parked
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn keys(&self, id: Id) -> impl Iterator<Item = &Key> {
        self.tickets.range(keys_of(id)).map(|(key, _)| key)
    }

    /// The datasets that have chunks here.
    pub fn ids(&self) -> impl Iterator<Item = Id> {
        let first_from = |id: Id| self.tickets.range(keys_of(id).start..).next().map(|(key, _)| key.0);
        std::iter::successors(first_from(0), move |id| first_from(id + 1))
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

    /// The ticket that the next chunk will get.
    pub fn next_ticket(&self) -> Ticket {
        LAST_PARKED + 1 + self.pushed
    }

    pub fn push(&mut self, chunk: Queued) -> Ticket {
        let ticket = self.next_ticket();
        self.pushed += 1;
        self.insert(ticket, chunk);
        ticket
    }

    /// Parks a chunk that had `ticket`. A chunk that was parked already keeps its place.
    pub fn park(&mut self, ticket: Ticket, chunk: Queued) {
        self.ever_parked += 1;
        self.insert(if is_parked(ticket) { ticket } else { self.ever_parked }, chunk);
    }

    fn insert(&mut self, ticket: Ticket, chunk: Queued) {
        self.take(&chunk.key);
        self.bytes += chunk.cost;
        self.parked += usize::from(is_parked(ticket));
        self.tickets.insert(chunk.key.clone(), ticket);
        self.queue.insert(ticket, chunk);
    }

    /// The ticket whose turn it is.
    pub fn front(&self) -> Option<Ticket> {
        self.queue.range(LAST_PARKED + 1..).next().map(|(ticket, _)| *ticket)
    }

    /// Takes the oldest chunk, parked or not.
    pub fn pop(&mut self) -> Option<Queued> {
        self.remove(*self.queue.first_key_value()?.0)
    }

    /// Ends a write, whose chunks have the tickets from `first` on. If the write failed, only acknowledged chunks stay.
    pub fn end_write(&mut self, first: Ticket, succeeded: bool) {
        let mut dropped = Vec::new();
        for (ticket, chunk) in self.queue.range_mut(first..) {
            chunk.acknowledged |= succeeded;
            if !chunk.acknowledged {
                dropped.push(*ticket);
            }
        }
        for ticket in dropped {
            self.remove(ticket);
        }
    }

    pub fn take(&mut self, key: &Key) -> Option<Queued> {
        self.remove(self.ticket(key)?)
    }

    pub fn remove(&mut self, ticket: Ticket) -> Option<Queued> {
        let chunk = self.queue.remove(&ticket)?;
        self.tickets.remove(&chunk.key);
        self.bytes -= chunk.cost;
        self.parked -= usize::from(is_parked(ticket));
        Some(chunk)
    }
}
