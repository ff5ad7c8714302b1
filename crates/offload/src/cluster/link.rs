//! Rounds of messages between all the ranks of a group.
//!
//! A round ends with a gather, which a rank joins once all that it has sent has been received. So when the gather is
//! complete, no message of the round is left, though nobody knew how many to expect.

use h5jet_core::transport::{Broken, Transport};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// The words that a rank gives to every gather. A rank on which HDF5 has failed goes on to another gather than the rest,
/// and MPI may abort the job if their sizes differ.
const WORDS: usize = 5;

/// What a rank says in a gather. The words must mean the same on every rank.
pub trait Words<const N: usize> {
    fn to_words(self) -> [u64; N];
    fn from_words(words: [u64; N]) -> Self;
}

/// One rank's end of the rounds, which every rank of the group must go through in the same order.
pub struct Link {
    transport: Box<dyn Transport>,
    round: u16,
    is_gathering: bool,
}

/// The pause between polls, which is short at first, and then leaves the core to this rank's helpers.
pub(super) struct Backoff(Instant);

impl Backoff {
    pub fn new() -> Backoff {
        Backoff(Instant::now())
    }

    pub fn pause(&self) {
        const BRISK: Duration = Duration::from_micros(300);
        if self.0.elapsed() < BRISK { std::thread::yield_now() } else { std::thread::sleep(BRISK / 6) }
    }
}

impl Link {
    pub fn new(transport: Box<dyn Transport>) -> Link {
        Link { transport, round: 0, is_gathering: false }
    }

    pub fn rank(&self) -> usize {
        self.transport.rank()
    }

    pub fn size(&self) -> usize {
        self.transport.size()
    }

    /// Runs a round with no messages. Returns what every rank has said, in order of rank.
    pub fn gather_all<T: Words<N>, const N: usize>(&mut self, own: T) -> Result<Vec<T>, Broken> {
        Ok(self.gather(own.to_words())?.into_iter().map(T::from_words).collect())
    }

    /// Runs a round with no messages. Returns every rank's words.
    pub fn gather<const N: usize>(&mut self, words: [u64; N]) -> Result<Vec<[u64; N]>, Broken> {
        self.catch_up(None)?;
        self.join(&words)?;
        let all = self.catch_up(None)?.unwrap_or_default();
        Ok(all.chunks(WORDS).filter_map(|words| words.first_chunk().copied()).collect())
    }

    /// Joins a gather and waits for `patience` at most. This suits a rank that has no use for the answer, and that the
    /// other ranks may never join.
    pub fn announce<const N: usize>(&mut self, words: [u64; N], patience: Duration) -> Result<(), Broken> {
        self.catch_up(None)?;
        self.join(&words)?;
        self.catch_up(Some(patience))?;
        Ok(())
    }

    /// Runs a round in which any rank may have words for any other. Returns the words for this rank, in order of
    /// sender.
    pub fn exchange(&mut self, mut outgoing: BTreeMap<usize, Vec<u64>>) -> Result<Vec<Vec<u64>>, Broken> {
        self.catch_up(None)?;
        let mut incoming = BTreeMap::from_iter(outgoing.remove_entry(&self.rank()));
        for (to, words) in outgoing {
            self.send(to, bytemuck::cast_slice(&words).into())?;
        }
        let backoff = Backoff::new();
        while !self.try_to_end()? {
            match self.receive()? {
                Some((from, bytes)) => {
                    incoming.insert(from, bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect());
                }
                None => backoff.pause(),
            }
        }
        Ok(incoming.into_values().collect())
    }

    pub(super) fn send(&mut self, to: usize, message: Vec<u8>) -> Result<(), Broken> {
        self.transport.send(to, self.round, message)
    }

    pub(super) fn receive(&mut self) -> Result<Option<(usize, Vec<u8>)>, Broken> {
        self.transport.receive(self.round)
    }

    /// Tries to end the round, once this rank needs nothing more of it. The rank must go on receiving until this
    /// returns true.
    pub(super) fn try_to_end(&mut self) -> Result<bool, Broken> {
        if !self.transport.is_delivered()? {
            return Ok(false);
        }
        if !self.is_gathering {
            self.join(&[0])?;
        }
        Ok(self.poll()?.is_some())
    }

    /// Waits for the gather that this rank has joined, if there is one.
    pub(super) fn catch_up(&mut self, patience: Option<Duration>) -> Result<Option<Vec<u64>>, Broken> {
        let backoff = Backoff::new();
        while self.is_gathering && patience.is_none_or(|patience| backoff.0.elapsed() < patience) {
            match self.poll()? {
                Some(all) => return Ok(Some(all)),
                None => backoff.pause(),
            }
        }
        Ok(None)
    }

    fn join(&mut self, words: &[u64]) -> Result<(), Broken> {
        let mut padded = [0; WORDS];
        padded[..words.len()].copy_from_slice(words);
        self.transport.begin_gather(&padded)?;
        self.is_gathering = true;
        Ok(())
    }

    fn poll(&mut self) -> Result<Option<Vec<u64>>, Broken> {
        let Some(all) = self.transport.gathered()? else { return Ok(None) };
        self.is_gathering = false;
        // Every MPI has tags of 15 bits.
        self.round = (self.round + 1) & 0x7fff;
        Ok(Some(all))
    }
}
