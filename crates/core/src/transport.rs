//! Messages between the ranks of a job. A front end provides them, as over MPI, and the ranks' offload uses them.

/// The transport has failed, for this cause.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Broken(pub String);

/// Nothing here waits for another rank.
pub trait Transport: Send {
    fn rank(&self) -> usize;
    fn size(&self) -> usize;
    fn send(&mut self, to: usize, round: u16, message: Vec<u8>) -> Result<(), Broken>;
    /// Whether everything sent has been received.
    fn is_delivered(&mut self) -> Result<bool, Broken>;
    /// A message of this round, and its sender.
    fn receive(&mut self, round: u16) -> Result<Option<(usize, Vec<u8>)>, Broken>;
    /// Every rank gives as many words.
    fn begin_gather(&mut self, words: &[u64]) -> Result<(), Broken>;
    /// Everyone's words, in order of rank, once all have given them.
    fn gathered(&mut self) -> Result<Option<Vec<u64>>, Broken>;
}
