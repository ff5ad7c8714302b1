//! Tells when holding a dataset's chunks costs more than it saves.

/// A level that rises each time that held chunks are given up where HDF5 alone would have kept them cached, and falls
/// with each accelerated call.
#[derive(Default)]
pub struct ThrashDetector(u32);

impl ThrashDetector {
    pub fn note_early_store(&mut self) {
        self.0 = (self.0 + 64).min(2000);
    }

    #[inline]
    pub fn note_accelerated(&mut self) {
        self.0 = self.0.saturating_sub(1);
    }

    /// Whether there have been sixteen early stores in quick succession.
    #[inline]
    pub fn is_thrashing(&self) -> bool {
        self.0 >= 1000
    }
}
