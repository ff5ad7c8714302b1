//! Shares out the bytes that may be sampled in a file, so that the time taken does not grow with its size.

use std::collections::BTreeMap;

use super::finding::Finding;
use super::kin;

/// The most that is sampled of one dataset.
const MOST_BYTES: u64 = 128 << 20;
/// The bytes of work in each pass over the files. A byte counts once for being read, and once for each candidate.
const WORK_BYTES: u64 = 1 << 30;
/// The most files that share the work. Each further file adds as much as those get.
const SHARING_FILES: usize = 8;
/// The bytes that opening a dataset costs as much as.
const OPENING_BYTES: u64 = 32 << 10;

pub struct Budget {
    /// The bytes for a file.
    bytes: u64,
    /// The fewest bytes that say enough of a dataset.
    least: u64,
}

impl Budget {
    /// The budget for finding ranges. A range from a small sample is only too narrow, which is safe.
    pub fn for_ranges(files: usize) -> Budget {
        Budget { bytes: WORK_BYTES / files.clamp(1, SHARING_FILES) as u64, least: OPENING_BYTES }
    }

    pub fn for_trials(files: usize, candidates: usize) -> Budget {
        Budget { bytes: Budget::for_ranges(files).bytes / (candidates as u64 + 1), least: 128 << 10 }
    }

    /// Chooses which of a file's datasets to sample, and returns the position of each with its allowance. Half of the
    /// bytes are shared equally, and half by stored size.
    pub fn share(&self, findings: &[Finding], wanted: &[usize]) -> Vec<(usize, u64)> {
        let (half, mut spent) = (self.bytes / 2, 0);
        let mut chosen = by_importance(findings, wanted);
        chosen.retain(|position| {
            let total = spent + self.least_cost(&findings[*position]);
            let fits = spent == 0 || total <= half;
            if fits {
                spent = total;
            }
            fits
        });
        chosen.sort_unstable();
        let stored = |position: &usize| findings[*position].dataset.stored as f64;
        let (equal, all_stored) = (half / chosen.len().max(1) as u64, chosen.iter().map(stored).sum::<f64>());
        let allowance = |position| equal + (half as f64 * stored(position) / all_stored) as u64;
        chosen.iter().map(|position| (*position, allowance(position).clamp(self.least, MOST_BYTES))).collect()
    }

    /// What the smallest sample of a dataset costs. Any part of a filtered chunk takes the decoding of all of it.
    fn least_cost(&self, finding: &Finding) -> u64 {
        let layout = &finding.dataset.layout;
        let chunk = layout.chunk_under_rules().map_or(0, |chunk| layout.bytes_of(&chunk));
        let decoding = if layout.filters().is_empty() { 0 } else { chunk / 3 };
        layout.raw_bytes().clamp(OPENING_BYTES, self.least).max(decoding)
    }
}

/// Orders datasets so that each kind has a share of any number of them, in proportion to its stored size.
fn by_importance(findings: &[Finding], wanted: &[usize]) -> Vec<usize> {
    let mut kinds: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for position in wanted {
        kinds.entry(kin::close(&findings[*position])).or_default().push(*position);
    }
    let (mut ranked, mut random) = (Vec::new(), fastrand::Rng::with_seed(0));
    for mut members in kinds.into_values() {
        random.shuffle(&mut members);
        let stored: f64 = members.iter().map(|position| findings[*position].dataset.stored as f64).sum();
        ranked.extend(members.into_iter().zip(1..).map(|(position, rank)| (stored / f64::from(rank), position)));
    }
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    ranked.into_iter().map(|(_, position)| position).collect()
}
