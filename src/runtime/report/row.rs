//! One dataset's row of the report. Programs rely on the keys: add to them, and change none.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use h5jet_core::meter::{Count, Reasons, Sources, Tally};
use h5jet_hdf5::Reason;
use serde::{Deserialize, Serialize};

/// How long to wait for a lock. In a forked child its holder may not exist.
pub(super) const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// Datasets past this many share one row, which bounds the report's memory. Datasets that could be accelerated are
/// counted apart from the rest, so that thousands of small unfiltered ones cannot crowd them out.
pub(super) const MAX_ROWS: usize = 4096;
/// The name of that row.
pub(super) const OTHERS: &str = "(other datasets)";

/// What a row of the report is about.
#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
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
    /// The bytes that were written to a dataset without filters. The key is left out if there are none.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub unfiltered_bytes: u64,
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

/// A copy of one dataset's figures, from its tally or from a journal.
#[derive(Default)]
pub(super) struct Figures {
    /// The value of each [`Count`], by its number.
    pub counts: [u64; Count::KINDS],
    pub chunk_bytes: u64,
    pub forwarded_because: BTreeMap<String, u64>,
    pub hooked_because: BTreeMap<String, u64>,
    pub sources: Sources,
}

impl Figures {
    pub fn of(tally: &Tally) -> Figures {
        let owned = |reasons: Reasons| reasons.into_iter().map(|(why, calls)| (why.into(), calls)).collect();
        let [forwarded_because, hooked_because] = tally.reasons(LOCK_TIMEOUT).map(owned);
        let (counts, chunk_bytes) = (tally.counts(), tally.chunk_bytes());
        Figures { counts, chunk_bytes, forwarded_because, hooked_because, sources: tally.sources(LOCK_TIMEOUT) }
    }
}

impl Row {
    /// Makes a dataset's row, or none if the dataset has had no read or write.
    pub(super) fn new(Subject { file, name, filters, rule }: Subject, figures: Figures) -> Option<Row> {
        let Figures { counts, chunk_bytes, forwarded_because, hooked_because, sources } = figures;
        let get = |count: Count| counts[count as usize];
        let calls = |[accelerated, forwarded, hooked]: [Count; 3]| Calls {
            accelerated: get(accelerated),
            forwarded: get(forwarded),
            hooked: get(hooked),
        };
        let is_unfiltered =
            [Reason::NotChunked, Reason::NoFilters].iter().any(|reason| forwarded_because.contains_key(reason.key()));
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
            chunks_encoded: get(Count::ChunksEncoded),
            chunks_decoded: get(Count::ChunksDecoded),
            raw_bytes: get(Count::RawBytes),
            stored_bytes: get(Count::StoredBytes),
            forwarded_because,
            chunk_bytes,
            chunks_evicted: get(Count::ChunksEvicted),
            chunks_on_device: get(Count::ChunksOnDevice),
            chunks_by_other_ranks: get(Count::ChunksByOtherRanks),
            chunks_by_other_nodes: get(Count::ChunksByOtherNodes),
            fetched_bytes: get(Count::FetchedBytes),
            unfiltered_bytes: if is_unfiltered { get(Count::ForwardedBytes) } else { 0 },
            seconds_waited: (get(Count::NanosecondsWaited) / 1000) as f64 / 1e6,
        };
        row.route = row.routes();
        (row.writes.total() > 0 || row.reads.total() > 0).then_some(row)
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
        add(&mut self.unfiltered_bytes, other.unfiltered_bytes);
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
