//! The report's figures, as its JSON has them. Programs rely on the keys: add to them, and change none.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use super::device::{self, DeviceRow};
use super::rules::{self, RuleRow};
use super::{Count, PATIENCE, ROWS, Subject, Tally};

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

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Row {
    pub file: String,
    pub name: String,
    pub filters: Vec<String>,
    pub writes: Calls,
    pub reads: Calls,
    pub chunks_encoded: u64,
    pub chunks_decoded: u64,
    pub raw_bytes: u64,
    pub stored_bytes: u64,
    pub forwarded_because: BTreeMap<String, u64>,
    #[serde(default)]
    pub chunk_bytes: u64,
    #[serde(default)]
    pub chunks_evicted: u64,
    #[serde(default)]
    pub chunks_on_device: u64,
    #[serde(default)]
    pub chunks_by_other_ranks: u64,
    #[serde(default)]
    pub chunks_by_other_nodes: u64,
    #[serde(default)]
    pub fetched_bytes: u64,
    #[serde(default)]
    pub seconds_waited: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Calls {
    pub accelerated: u64,
    pub forwarded: u64,
}

impl Calls {
    pub fn total(&self) -> u64 {
        self.accelerated.saturating_add(self.forwarded)
    }
}

fn add(sum: &mut u64, amount: u64) {
    *sum = sum.saturating_add(amount);
}

impl Row {
    fn new(Subject { file, name, filters, rule }: Subject, tally: &Tally) -> Row {
        let calls =
            |accelerated, forwarded| Calls { accelerated: tally.get(accelerated), forwarded: tally.get(forwarded) };
        let reasons = tally.reasons.try_lock_for(PATIENCE);
        Row {
            file,
            name,
            filters,
            rule,
            writes: calls(Count::WritesAccelerated, Count::WritesForwarded),
            reads: calls(Count::ReadsAccelerated, Count::ReadsForwarded),
            chunks_encoded: tally.get(Count::ChunksEncoded),
            chunks_decoded: tally.get(Count::ChunksDecoded),
            raw_bytes: tally.get(Count::RawBytes),
            stored_bytes: tally.get(Count::StoredBytes),
            forwarded_because: reasons
                .iter()
                .flat_map(|all| all.iter())
                .map(|(why, n)| (why.key().into(), *n))
                .collect(),
            chunk_bytes: tally.chunk_bytes.load(Relaxed),
            chunks_evicted: tally.get(Count::ChunksEvicted),
            chunks_on_device: tally.get(Count::ChunksOnDevice),
            chunks_by_other_ranks: tally.get(Count::ChunksByOtherRanks),
            chunks_by_other_nodes: tally.get(Count::ChunksByOtherNodes),
            fetched_bytes: tally.get(Count::FetchedBytes),
            seconds_waited: (tally.get(Count::NanosecondsWaited) / 1000) as f64 / 1e6,
        }
    }

    /// Adds the other's counts, but not its time.
    pub(super) fn absorb(&mut self, other: &Row) {
        for (calls, more) in [(&mut self.writes, &other.writes), (&mut self.reads, &other.reads)] {
            add(&mut calls.accelerated, more.accelerated);
            add(&mut calls.forwarded, more.forwarded);
        }
        add(&mut self.chunks_encoded, other.chunks_encoded);
        add(&mut self.chunks_decoded, other.chunks_decoded);
        add(&mut self.chunks_evicted, other.chunks_evicted);
        add(&mut self.chunks_on_device, other.chunks_on_device);
        add(&mut self.chunks_by_other_ranks, other.chunks_by_other_ranks);
        add(&mut self.chunks_by_other_nodes, other.chunks_by_other_nodes);
        add(&mut self.raw_bytes, other.raw_bytes);
        add(&mut self.stored_bytes, other.stored_bytes);
        add(&mut self.fetched_bytes, other.fetched_bytes);
        for (reason, count) in &other.forwarded_because {
            add(self.forwarded_because.entry(reason.clone()).or_default(), *count);
        }
    }

    pub(super) fn is_accelerated(&self) -> bool {
        self.writes.accelerated > 0 || self.reads.accelerated > 0
    }
}

impl Report {
    /// This process's figures so far.
    pub fn now() -> Report {
        let all = ROWS.try_lock_for(PATIENCE);
        let all = all.as_ref().and_then(|all| all.as_ref());
        let mut rows: Vec<_> = all.iter().flat_map(|all| &all.rows).collect();
        rows.sort_by_key(|(_, (place, _))| place);
        let rows = rows.into_iter().map(|(subject, (_, tally))| Row::new(subject.clone(), tally));
        let mut report = Report {
            threads: crate::config::threads() as u64,
            peak_bytes: crate::memory::peak() as u64,
            processes: 1,
            datasets: rows.filter(|row| row.writes.total() + row.reads.total() > 0).collect(),
            notices: all.map(|all| all.notices.clone()).unwrap_or_default(),
            advice: Vec::new(),
            rules: rules::now(),
            device: device::now(),
        };
        if crate::config::Settings::get().disable && report.datasets.is_empty() {
            report.notices.push(super::DISABLED.into());
        }
        report.advised()
    }

    /// That of a process in which no HDF5 loaded the connector.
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

    fn advised(self) -> Report {
        Report { advice: super::advice::advise(&self), ..self }
    }

    pub fn json(&self) -> String {
        serde_json::to_string(self).expect("every key is a string") + "\n"
    }
}
