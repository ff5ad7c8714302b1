//! What is known of one dataset, and what size follows from that under each candidate.

use std::rc::Rc;

use super::candidates::Candidate;
use super::messages::{Dataset, Storage, Trial, Values};

/// The stored size from which a dataset matters by itself.
pub const LARGE_BYTES: u64 = 16 << 10;
/// The share of a large dataset that a change must save, to be worth its time.
pub const LEAST_GAIN: f64 = 0.03;

pub struct Finding {
    /// The file's position in the study.
    pub file: usize,
    pub dataset: Dataset,
    pub values: Option<Values>,
    /// Why a dataset of floats gets no lossy candidate.
    pub exact_because: Option<&'static str>,
    pub candidates: Rc<[Candidate]>,
    /// The dataset's own trials, or those of [datasets like it](super::kin) if it was not sampled.
    pub trials: Rc<[Trial]>,
    /// The raw bytes that the dataset's own trials were run on.
    pub sampled: u64,
    /// The raw bytes of the values that are stored, once that is known.
    pub raw: Option<u64>,
}

impl Finding {
    pub fn path(&self) -> &str {
        &self.dataset.paths[0]
    }

    pub fn is_large(&self) -> bool {
        self.dataset.stored >= LARGE_BYTES
    }

    /// Whether there are values to read, and some rule could change how they are stored.
    pub fn can_be_sampled(&self) -> bool {
        self.dataset.stored > 0 && self.dataset.problem.is_none() && self.dataset.layout.chunk_under_rules().is_ok()
    }

    /// The width of the range of the values, if that is known.
    pub fn span(&self) -> Option<f64> {
        self.values?.range.map(|[low, high]| (high - low).min(f64::MAX))
    }

    pub fn trial(&self, candidate: &Candidate) -> Option<&Trial> {
        self.trials.iter().find(|trial| trial.candidate == candidate.text)
    }

    /// The bytes that the values would take after a trial's filters.
    pub fn bytes_after(&self, trial: &Trial) -> u64 {
        (self.dataset.stored as f64 * trial.share).round() as u64
    }

    /// The bytes that the dataset would take under a candidate, with the metadata that it would gain. Returns none if
    /// no rule may give the dataset this candidate: it was not tried, or it would do harm or no good.
    pub fn size_under(&self, candidate: &Candidate) -> Option<u64> {
        let Dataset { layout, stored, .. } = &self.dataset;
        if candidate.rule.is_lossy() && self.candidates.iter().all(|own| own.text != candidate.text) {
            return None;
        }
        let is_kept = candidate.rule.filters.is_none();
        if matches!(layout.storage, Storage::Unknown) && !is_kept {
            return None;
        }
        let Some(trial) = self.trial(candidate) else {
            return Some(*stored).filter(|_| is_kept || *stored == 0 || layout.filters_under(&candidate.rule).is_err());
        };
        let size = self.bytes_after(trial) + layout.overhead(*stored, &candidate.rule);
        let most = if self.is_large() { *stored as f64 * (1.0 - LEAST_GAIN) } else { *stored as f64 };
        Some(size).filter(|size| *size as f64 <= most)
    }
}
