//! Compresses once a chunk that several collective writes fill.
//!
//! No rank may hold data back, as an independent read could not fetch it. So what meets in the [`Map`] is how much of each
//! chunk has been written, while the data merges in the file, in its cheapest valid encoding. A filter is not told which
//! chunk it has, so a call skimps on all its partial chunks or on none. Those that it skimps on are *owed*, until a call
//! that does not, or [`Merger::finish`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::cluster::{Link, Map};
use crate::config;
use crate::engine::{Engine, Forecast, Plan, Share};
use crate::host::abi::Hid;
use crate::host::{Call, Handle, substituting};
use crate::vol::state::Failure;

/// Of one rank in one call, and in one rank's partition.
const MAX_CHUNKS: u64 = 1 << 16;

type Token = [u64; 2];
/// A token, and then a chunk's index.
type Key = Vec<u64>;

#[derive(Default)]
struct Coverage {
    /// Elements written twice count twice, which only makes for an earlier compression.
    written: u64,
    usable: u64,
}

/// What should be finished as soon as a call is over.
#[derive(Clone, Copy)]
pub enum Due {
    Nothing,
    Complete,
    All,
}

#[derive(Default)]
pub struct Merger {
    coverage: Map<Coverage>,
    /// The chunks that this rank will finish, and whether each is complete.
    owed: BTreeMap<Key, bool>,
    /// The same on every rank. With a handle of our own, no dataset is deleted and no token reused.
    held: BTreeMap<Token, (Handle, Arc<Plan>)>,
    /// Those of the current call's shares.
    tokens: Vec<Token>,
}

fn key(token: &Token, index: &[u64]) -> Key {
    [token, index].concat()
}

impl Merger {
    /// How many chunks this rank writes part of; none if the call must not skimp.
    pub fn partial_chunks(forecast: &Forecast) -> Option<u64> {
        let shares = forecast.shares();
        let pieces = shares.iter().flat_map(|share| &share.transfer).flat_map(|transfer| transfer.pieces());
        // Every covered chunk must be in the forecast, to be told from the rest.
        let can_skimp = shares.iter().all(|share| share.plan.pipeline.can_skimp()) && forecast.fits();
        can_skimp.then(|| pieces.filter(|piece| !piece.covers).count() as u64).filter(|count| *count <= MAX_CHUNKS)
    }

    /// Collective. Takes note of a call's partial chunks, and says whether to skimp on them.
    pub fn merge(
        &mut self,
        call: &Call,
        link: &mut Link,
        datasets: &[Handle],
        shares: &[Share],
    ) -> Result<bool, Failure> {
        let tokens: Result<Vec<_>, _> = datasets.iter().map(|dataset| call.token(*dataset)).collect();
        let mut is_able = tokens.is_ok();
        self.tokens = tokens.unwrap_or_default();
        let changes = self.tokens.iter().zip(shares).flat_map(|(token, Share { plan, transfer })| {
            let pieces = transfer.iter().flat_map(|transfer| transfer.pieces()).filter(|piece| !piece.covers);
            pieces.map(move |piece| (key(token, &piece.index), [piece.elements, plan.grid.usable(&piece.index)]))
        });
        let changed = self.coverage.update(link, changes, |coverage, [elements, usable]| {
            *coverage = Coverage { written: coverage.written.saturating_add(elements), usable };
        })?;
        let is_complete = |key: &Key| self.coverage.find(key).is_some_and(|found| found.written >= found.usable);
        let changed: Vec<_> = changed.into_iter().map(|key| (is_complete(&key), key)).collect();
        let mut opened = BTreeMap::new();
        for ((token, dataset), share) in self.tokens.iter().zip(datasets).zip(shares) {
            if !self.held.contains_key(token) && !opened.contains_key(token) {
                is_able &=
                    call.reopen(*dataset, *token).map(|own| opened.insert(*token, (own, share.plan.clone()))).is_ok();
            }
        }
        let complete = changed.iter().filter(|(is_complete, _)| *is_complete).count() as u64;
        let largest = shares.iter().map(|share| share.plan.pipeline.chunk_bytes() as u64).max().unwrap_or(0);
        let own = [is_able.into(), complete, changed.len() as u64 - complete, config::memory() as u64 / largest.max(1)];
        let add = |sums: [u64; 4], own: [u64; 4]| std::array::from_fn(|i| sums[i] + own[i]);
        let [able, complete, incomplete, room] = link.gather(own)?.into_iter().fold([0; 4], add);
        // Finishing a complete chunk afterwards costs a pass of its own.
        let skimps = able == link.size() as u64 && 8 * incomplete > complete && incomplete <= room;
        for (is_complete, key) in changed {
            if is_complete {
                self.coverage.erase(&key);
            }
            if skimps {
                self.owed.insert(key, is_complete)
            } else {
                self.owed.remove(&key)
            };
        }
        match skimps {
            true => self.held.append(&mut opened),
            // The program still has them open, so this involves no other rank.
            false => opened.into_values().for_each(|(own, _)| drop(close(call, own))),
        }
        Ok(skimps)
    }

    /// For after HDF5's call. `skimped` is its forecast, if it skimped.
    pub fn conclude(&mut self, skimped: Option<&Forecast>) -> Due {
        for (share, index) in skimped.into_iter().flat_map(Forecast::missed) {
            self.owed.insert(key(&self.tokens[share], index), true);
        }
        if skimped.is_none() && self.coverage.count() as u64 <= MAX_CHUNKS {
            return Due::Nothing;
        }
        let bytes = |key: &Key| self.held.get(&key[..2]).map_or(0, |(_, plan)| plan.pipeline.chunk_bytes());
        // Chunks fall to their owners by chance, so some have more than their share.
        if self.owed.keys().map(bytes).sum::<usize>() > 2 * config::memory()
            || self.coverage.count() as u64 > MAX_CHUNKS
        {
            Due::All
        } else if self.owed.values().any(|is_complete| *is_complete) {
            Due::Complete
        } else {
            Due::Nothing
        }
    }

    /// Collective. Has HDF5 filter the complete owed chunks again, or `all`, and then closes our handles too.
    pub fn finish(
        &mut self,
        call: &Call,
        list: Hid,
        link: &mut Link,
        engine: &mut Engine,
        all: bool,
    ) -> Result<(), Failure> {
        let due: BTreeSet<_> =
            self.owed.extract_if(.., |_, is_complete| all || *is_complete).map(|(key, _)| key).collect();
        let mut outcome = self.held.iter().try_for_each(|(token, (dataset, plan))| {
            let own: Vec<_> = due.iter().filter_map(|key| key.strip_prefix(token)).collect();
            let batch = (config::memory() / 2 / plan.pipeline.chunk_bytes()).max(1);
            let rounds = link.gather([own.len().div_ceil(batch) as u64])?.into_iter().max().map_or(0, |[most]| most);
            let mut batches = own.chunks(batch);
            let refilter = |_| refilter(call, list, link, engine, (*dataset, plan), batches.next().unwrap_or_default());
            plan.tally.timed(|| (0..rounds).try_for_each(refilter)).map_err(|cause| blame(call, *dataset, &cause))
        });
        if all {
            self.coverage = Map::default();
            for (own, _) in std::mem::take(&mut self.held).into_values() {
                outcome = outcome.and(close(call, own));
            }
        }
        outcome
    }
}

fn blame(call: &Call, dataset: Handle, cause: &str) -> Failure {
    let name = call.isolate().ok().and_then(|_context| call.alone(dataset).map(|_alone| call.dataset_name(dataset)));
    format!("cannot store the merged chunks of dataset {}: {cause}", name.unwrap_or_default())
}

fn close(call: &Call, own: Handle) -> Result<(), Failure> {
    call.isolate().map_err(|failed| failed.to_string())?.close_dataset(own)
}

/// Collective. No rank takes a step unless the last succeeded on all.
fn refilter(
    call: &Call,
    list: Hid,
    link: &mut Link,
    engine: &mut Engine,
    (dataset, plan): (Handle, &Arc<Plan>),
    indices: &[&[u64]],
) -> Result<(), Failure> {
    fn agreed<T>(link: &mut Link, own: Result<T, Failure>) -> Result<T, Failure> {
        let failed = link.gather([own.is_err().into()])?.iter().position(|[failed]| *failed != 0);
        own.and_then(|value| failed.map_or(Ok(value), |rank| Err(format!("it failed on rank {rank}"))))
    }
    let touch = call.touch(dataset, list, indices.iter().map(|index| plan.grid.origin(index)));
    let mut touch = agreed(link, touch.map_err(|failed| failed.to_string()))?;
    let mut substitute = engine.substitute(vec![Share { plan: plan.clone(), transfer: None }]);
    let swapped = call.swap_filters(plan.pipeline.stages().iter().map(|stage| stage.recipe.id)).unwrap_or_default();
    let read = agreed(link, substituting(&mut substitute, || touch.read()));
    let written = read.and_then(|()| agreed(link, substituting(&mut substitute, || touch.write())));
    call.restore_filters(swapped);
    written
}
