//! One dataset's row of the report. Programs rely on the keys: add to them, and change none.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use h5jet_core::meter::{Count, Reasons, Tally};
use serde::{Deserialize, Serialize};

/// How long to wait for a lock. In a forked child its holder may not exist.
pub(super) const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// What a row of the report is about.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Subject {
    pub file: String,
    pub name: String,
    pub filters: Vec<String>,
    /// The `H5JET_COMPRESS` rule that chose the filters.
    pub rule: Option<String>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Row {
    pub file: String,
    pub name: String,
    pub filters: Vec<String>,
    /// The routes that the dataset's calls took, joined by `+`: `direct`, `hooked` and `hdf5`.
    #[serde(default)]
    pub route: String,
    pub writes: Calls,
    pub reads: Calls,
    pub chunks_encoded: u64,
    pub chunks_decoded: u64,
    pub raw_bytes: u64,
    pub stored_bytes: u64,
    pub forwarded_because: BTreeMap<String, u64>,
    #[serde(default)]
    pub hooked_because: BTreeMap<String, u64>,
    /// The sources that a virtual dataset has used, each as `file:dataset`.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub sources: BTreeSet<String>,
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

/// The number of reads, or of writes, that took each route.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Calls {
    pub accelerated: u64,
    pub forwarded: u64,
    /// The accelerated calls that took the hooked route. The key is left out if there are none.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub hooked: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Calls {
    pub fn total(&self) -> u64 {
        self.accelerated.saturating_add(self.forwarded)
    }
}

pub(super) fn add(sum: &mut u64, amount: u64) {
    *sum = sum.saturating_add(amount);
}

impl Row {
    pub(super) fn new(Subject { file, name, filters, rule }: Subject, tally: &Tally) -> Row {
        let calls = |[accelerated, forwarded, hooked]: [Count; 3]| Calls {
            accelerated: tally.get(accelerated),
            forwarded: tally.get(forwarded),
            hooked: tally.get(hooked),
        };
        let owned = |reasons: Reasons| reasons.into_iter().map(|(why, calls)| (why.into(), calls)).collect();
        let [forwarded_because, hooked_because] = tally.reasons(LOCK_TIMEOUT).map(owned);
        let sources = tally.sources(LOCK_TIMEOUT);
        let mut row = Row {
            file,
            name,
            filters: if filters.is_empty() { sources.filters } else { filters },
            route: String::new(),
            sources: sources.names,
            hooked_because,
            rule,
            writes: calls([Count::WritesAccelerated, Count::WritesForwarded, Count::WritesHooked]),
            reads: calls([Count::ReadsAccelerated, Count::ReadsForwarded, Count::ReadsHooked]),
            chunks_encoded: tally.get(Count::ChunksEncoded),
            chunks_decoded: tally.get(Count::ChunksDecoded),
            raw_bytes: tally.get(Count::RawBytes),
            stored_bytes: tally.get(Count::StoredBytes),
            forwarded_because,
            chunk_bytes: tally.chunk_bytes(),
            chunks_evicted: tally.get(Count::ChunksEvicted),
            chunks_on_device: tally.get(Count::ChunksOnDevice),
            chunks_by_other_ranks: tally.get(Count::ChunksByOtherRanks),
            chunks_by_other_nodes: tally.get(Count::ChunksByOtherNodes),
            fetched_bytes: tally.get(Count::FetchedBytes),
            seconds_waited: (tally.get(Count::NanosecondsWaited) / 1000) as f64 / 1e6,
        };
        row.route = row.routes();
        row
    }

    pub(super) fn routes(&self) -> String {
        let any = |test: fn(&Calls) -> bool| test(&self.writes) || test(&self.reads);
        let routes = [
            ("direct", any(|calls| calls.accelerated > calls.hooked)),
            ("hooked", any(|calls| calls.hooked > 0)),
            ("hdf5", any(|calls| calls.forwarded > 0)),
        ];
        routes.iter().filter(|(_, is_taken)| *is_taken).map(|(name, _)| *name).collect::<Vec<_>>().join("+")
    }

    /// Adds another row's counts, but not its time.
    pub(super) fn absorb(&mut self, other: &Row) {
        for (calls, more) in [(&mut self.writes, &other.writes), (&mut self.reads, &other.reads)] {
            add(&mut calls.accelerated, more.accelerated);
            add(&mut calls.forwarded, more.forwarded);
            add(&mut calls.hooked, more.hooked);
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
        for (reasons, more) in
            [(&mut self.forwarded_because, &other.forwarded_because), (&mut self.hooked_because, &other.hooked_because)]
        {
            for (reason, count) in more {
                add(reasons.entry(reason.clone()).or_default(), *count);
            }
        }
        self.route = self.routes();
    }

    pub(super) fn is_accelerated(&self) -> bool {
        self.writes.accelerated > 0 || self.reads.accelerated > 0
    }
}
