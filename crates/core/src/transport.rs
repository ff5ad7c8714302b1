//! Messages between the ranks of a job. A front end provides the transport, as over MPI, and the ranks' offload uses
//! it.

/// The transport has failed, for this cause.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Broken(pub String);

/// A way to send messages to other ranks and to gather words from them all. No method waits for another rank.
pub trait Transport: Send {
    fn rank(&self) -> usize;
    fn size(&self) -> usize;
    fn send(&mut self, to: usize, round: u16, message: Vec<u8>) -> Result<(), Broken>;
    /// Whether everything sent has been received, and no message to this rank has arrived only in part.
    fn is_delivered(&mut self) -> Result<bool, Broken>;
    /// A message of this round, and its sender.
    fn receive(&mut self, round: u16) -> Result<Option<(usize, Vec<u8>)>, Broken>;
    /// Starts gathering `words` from every rank. Each rank must give the same number of words.
    fn begin_gather(&mut self, words: &[u64]) -> Result<(), Broken>;
    /// Every rank's words, in order of rank, once all ranks have given theirs.
    fn gathered(&mut self) -> Result<Option<Vec<u64>>, Broken>;
}
