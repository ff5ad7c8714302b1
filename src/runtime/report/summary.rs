//! The report's figures, as its JSON has them. Programs rely on the keys: add to them, and change none.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use serde::{Deserialize, Serialize};

use super::advice::advise;
use super::device::DeviceRow;
use super::row::{Row, add};
use super::rules::RuleRow;

#[derive(Default, Deserialize, Serialize)]
pub struct Report {
    pub threads: u64,
    pub peak_bytes: u64,
    #[serde(default = "one")]
    pub processes: u64,
    pub datasets: Vec<Row>,
    #[serde(default)]
    pub notices: Vec<String>,
    #[serde(default)]
    pub advice: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<RuleRow>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<DeviceRow>,
}

fn one() -> u64 {
    1
}

impl Report {
    /// The report of a process in which no HDF5 loaded the connector.
    pub fn of_nothing(notices: Vec<String>) -> Report {
        Report { processes: 1, notices, ..Report::default() }.advised()
    }

    /// Joins the reports of processes that ran side by side. Counts add up, and a dataset's time is the longest.
    pub fn merge(reports: impl IntoIterator<Item = Report>) -> Report {
        let (mut merged, mut places) = (Report::default(), HashMap::new());
        for report in reports {
            add(&mut merged.threads, report.threads);
            add(&mut merged.peak_bytes, report.peak_bytes);
            add(&mut merged.processes, report.processes);
            merged.notices.extend(report.notices);
            match (&mut merged.device, report.device) {
                (Some(sum), Some(device)) => sum.absorb(&device),
                (sum, device) => *sum = sum.take().or(device),
            }
            for rule in report.rules {
                match merged.rules.iter_mut().find(|same| same.rule == rule.rule) {
                    Some(same) => same.absorb(rule),
                    None => merged.rules.push(rule),
                }
            }
            for row in report.datasets {
                match places.entry((row.file.clone(), row.name.clone(), row.filters.clone())) {
                    Entry::Vacant(place) => {
                        place.insert(merged.datasets.len());
                        merged.datasets.push(row);
                    }
                    Entry::Occupied(place) => {
                        let same: &mut Row = &mut merged.datasets[*place.get()];
                        same.absorb(&row);
                        same.sources.extend(row.sources);
                        same.chunk_bytes = same.chunk_bytes.max(row.chunk_bytes);
                        same.seconds_waited = same.seconds_waited.max(row.seconds_waited);
                    }
                }
            }
        }
        merged.notices.sort();
        merged.notices.dedup();
        merged.advised()
    }

    /// The report with the advice that its figures call for.
    pub fn advised(self) -> Report {
        Report { advice: advise(&self.datasets, &self.notices, self.threads <= self.processes), ..self }
    }

    pub fn json(&self) -> String {
        serde_json::to_string(self).expect("every key is a string") + "\n"
    }
}
