//! What each `H5JET_COMPRESS` rule has done.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::PATIENCE;
use super::table::counted;
use crate::config::Settings;

/// Reasons for leaving a dataset alone that are the rule's own wish.
pub const KEPT: &str = "kept";
pub const ALREADY: &str = "with those filters already";
/// Further reasons are counted together, as HDF5's causes may each be different.
const MAX_REASONS: usize = 32;

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct RuleRow {
    pub rule: String,
    pub lossy: bool,
    pub changed: u64,
    /// Datasets that it matched and did not change, by reason.
    pub left_alone: BTreeMap<String, u64>,
}

pub enum Outcome<'a> {
    Changed,
    LeftAlone(&'a str),
}

static ROWS: Mutex<Vec<RuleRow>> = Mutex::new(Vec::new());
static WRITER: AtomicBool = AtomicBool::new(false);

fn blank() -> Vec<RuleRow> {
    let rules = Settings::get().compress.iter();
    rules.map(|rule| RuleRow { rule: rule.text.clone(), lossy: rule.is_lossy(), ..RuleRow::default() }).collect()
}

/// Returns how often the rule has now had this outcome.
pub fn count(rule: usize, outcome: Outcome) -> u64 {
    let Some(mut rows) = ROWS.try_lock_for(PATIENCE) else { return 0 };
    if rows.is_empty() {
        *rows = blank();
    }
    let RuleRow { changed, left_alone, .. } = &mut rows[rule];
    let count = match outcome {
        Outcome::Changed => changed,
        Outcome::LeftAlone(why) => {
            let has_room = left_alone.len() < MAX_REASONS || left_alone.contains_key(why);
            left_alone.entry(if has_room { why } else { "for other reasons" }.into()).or_default()
        }
    };
    *count += 1;
    *count
}

pub(super) fn now() -> Vec<RuleRow> {
    ROWS.try_lock_for(PATIENCE).map(|rows| rows.clone()).filter(|rows| !rows.is_empty()).unwrap_or_else(blank)
}

pub(super) fn reset() {
    ROWS.try_lock().iter_mut().for_each(|rows| rows.clear());
}

/// Notes that the process has created a file or a dataset. One that only reads has no use for rules.
pub fn note_writer() {
    WRITER.store(true, Relaxed);
}

/// Says on stderr which rules were in vain.
pub(super) fn warn_of_idle() {
    if WRITER.load(Relaxed) && !Settings::get().disable {
        now().iter().filter(|row| row.is_idle()).for_each(|row| crate::log::warn(row.remark()));
    }
}

impl RuleRow {
    fn is_idle(&self) -> bool {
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
