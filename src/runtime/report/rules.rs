//! What each `H5JET_COMPRESS` rule has done.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::units::counted;

/// Reasons for leaving a dataset alone that are the rule's own wish.
pub const KEPT: &str = "kept";
pub const ALREADY: &str = "with those filters already";
/// The most reasons that a rule counts apart. Further reasons are counted together, as HDF5's causes may each be
/// different.
const MAX_REASONS: usize = 32;

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct RuleRow {
    pub rule: String,
    pub lossy: bool,
    pub changed: u64,
    /// How many datasets the rule matched and did not change, by reason.
    pub left_alone: BTreeMap<String, u64>,
}

/// What a rule did with a dataset that it matched.
pub enum RuleOutcome<'a> {
    Changed,
    LeftAlone(&'a str),
}

impl RuleRow {
    /// Counts an outcome, and returns how often the rule has now had it.
    pub(super) fn count(&mut self, outcome: RuleOutcome) -> u64 {
        let count = match outcome {
            RuleOutcome::Changed => &mut self.changed,
            RuleOutcome::LeftAlone(why) => {
                let has_room = self.left_alone.len() < MAX_REASONS || self.left_alone.contains_key(why);
                self.left_alone.entry(if has_room { why } else { "for other reasons" }.into()).or_default()
            }
        };
        *count += 1;
        *count
    }

    /// Whether the rule has had no effect.
    pub(super) fn is_idle(&self) -> bool {
        self.changed == 0 && !self.left_alone.contains_key(KEPT) && !self.left_alone.contains_key(ALREADY)
    }

    pub(super) fn absorb(&mut self, other: RuleRow) {
        self.changed = self.changed.saturating_add(other.changed);
        for (why, count) in other.left_alone {
            let sum = self.left_alone.entry(why).or_default();
            *sum = sum.saturating_add(count);
        }
    }

    pub(super) fn remark(&self) -> String {
        let start = format!("H5JET_COMPRESS rule {}{}", self.rule, if self.lossy { ", which is lossy," } else { "" });
        let reasons: Vec<_> = self.left_alone.iter().map(|(why, count)| format!("{why} ({count})")).collect();
        match (self.changed, reasons.join(", ")) {
            (0, reasons) if reasons.is_empty() => format!("{start} matched nothing that was created"),
            (changed, reasons) => {
                let spared = if reasons.is_empty() { "" } else { "; left alone: " };
                format!("{start} changed {}{spared}{reasons}", counted(changed, "dataset", "datasets"))
            }
        }
    }
}
