//! `H5JET_RANKS=all`: what the ranks of a file do together in a collective write.
//!
//! Every rank must take the same steps. So whatever may differ between them is gathered first, and each step is chosen
//! from what was gathered.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Collective;
use super::merge::{Finishing, Merger};
use crate::cluster::{Broken, Link, Load, share};
use crate::codec::ranks;
use crate::config::{Ranks, Settings};
use crate::grid::Dims;
use crate::host::{Call, FileNumber, Handle, Mpi, Token, abi};
use crate::vol::files::CloseStage;
use crate::vol::state::{Failure, State};

/// How long a rank on which HDF5 has failed waits to tell the others. HDF5 may be holding them, waiting for it.
const PATIENCE: Duration = Duration::from_secs(2);

/// The ranks that share one of the program's file handles.
struct FileRanks {
    file: Handle,
    number: FileNumber,
    link: Link,
    merger: Merger,
}

#[derive(Default)]
pub struct Collectives {
    /// None until it is needed, and then none inside if it is not one that we know.
    mpi: Option<Option<Mpi>>,
    /// Oldest first, which is the same order on every rank.
    collectives: Vec<FileRanks>,
    cached: Cached,
}

/// The datasets that may have chunks in HDF5's cache on this rank. With no token, that is any of the file's.
#[derive(Default)]
struct Cached(BTreeSet<(FileNumber, Option<Token>)>);

impl Cached {
    fn has(&self, file: FileNumber, token: &Token) -> bool {
        [None, Some(*token)].into_iter().any(|token| self.0.contains(&(file, token)))
    }
}

/// What this rank knows of its part in a call.
pub(super) struct RankSummary {
    /// Why HDF5 would refuse it.
    pub objection: Option<&'static str>,
    /// Whether the forecast has every chunk that it will touch.
    pub is_known: bool,
    /// The size of its largest chunk, if we stand in for all its filters.
    pub chunk_bytes: Option<usize>,
}

impl From<Broken> for Failure {
    fn from(Broken(cause): Broken) -> Failure {
        cause
    }
}

pub(super) fn is_wanted() -> bool {
    Settings::get().ranks == Ranks::All
}

impl Collectives {
    fn mpi(&mut self, call: &Call) -> Option<Mpi> {
        let unknown = |name: &String| {
            let notice = format!("H5JET_RANKS=all needs MPICH or Open MPI, and this is {name}");
            crate::report::notice(&format!("{notice}: ranks help on their own node only"));
        };
        *self.mpi.get_or_insert_with(|| call.mpi().inspect_err(unknown).ok())
    }

    /// For before a read or a shrink of a dataset, which may leave chunks in HDF5's cache.
    pub(super) fn note_cached(&mut self, call: &Call, dataset: Handle) {
        if is_wanted()
            && call.is_mpi(dataset, abi::ID_DATASET).unwrap_or(false)
            && let Ok(file) = call.file_number(dataset, abi::ID_DATASET)
        {
            self.cached.0.insert((file, call.token(dataset).ok()));
        }
    }

    /// `new` gives the extent, for a rank.
    pub fn before_resize(&mut self, call: &Call, dataset: Handle, new: impl Fn(usize) -> Dims) {
        let shrinks = |(old, _): (Dims, Dims)| new(old.len()).iter().zip(&old).any(|(new, old)| new < old);
        if is_wanted() && call.extents(dataset).map_or(true, shrinks) {
            self.note_cached(call, dataset);
        }
    }

    /// For when nothing in the file is open any more.
    pub fn forget(&mut self, file: FileNumber) {
        self.cached.0.retain(|(other, _)| *other != file);
    }

    /// A forked child has no part in MPI.
    pub fn disown(&mut self) {
        std::mem::forget(std::mem::take(&mut self.collectives));
        self.mpi = Some(None);
    }
}

impl State {
    /// Its position. Collective, if it has to be made. Only a file whose close we will see has one.
    fn file_ranks(&mut self, call: &Call, dataset: Handle) -> Result<Option<usize>, Failure> {
        let file = call.file_of(dataset, abi::ID_DATASET).ok().filter(|_| !self.shutting_down);
        let known = file
            .and_then(|file| Some((file, self.files.get(file).filter(|file| file.stage == CloseStage::Open)?.number)));
        let Some(((file, number), mpi)) = known.zip(self.collectives.mpi(call)) else { return Ok(None) };
        let collectives = &mut self.collectives.collectives;
        if collectives.iter().all(|file_ranks| file_ranks.file != file) {
            let is_new = self.files.to(number).any(|file| file.is_new);
            let old_size = if is_new { 0 } else { call.file_size(file).unwrap_or(0) };
            collectives.push(FileRanks { file, number, link: call.link(mpi, file)?, merger: Merger::new(old_size) });
        }
        Ok(collectives.iter().position(|file_ranks| file_ranks.file == file))
    }

    /// Fails on every rank if HDF5 would refuse the call on any. Otherwise merges partial chunks, and shares out the rest.
    pub(super) fn agree(
        &mut self,
        call: &Call,
        dataset: Handle,
        summary: RankSummary,
        collective: &mut Collective,
    ) -> Result<(), Failure> {
        let Some(position) = self.file_ranks(call, dataset)? else { return Ok(()) };
        let FileRanks { file, number, link, merger } = &mut self.collectives.collectives[position];
        let forecast = &mut collective.hooked_write.forecast;
        let partial = summary.is_known.then(|| Merger::partial_chunks(forecast)).flatten().unwrap_or(u64::MAX);
        let node = ranks::node().unwrap_or(2 * link.rank() as u64);
        let all = link.gather([summary.objection.is_some().into(), partial, node, forecast.portable_count()])?;
        if let Some(rank) = all.iter().position(|[objects, ..]| *objects != 0) {
            let theirs = || format!("rank {rank}'s part of the collective write is not valid");
            return Err(summary.objection.map_or_else(theirs, From::from));
        }
        if all.iter().map(|[_, partial, ..]| *partial).max().is_some_and(|most| (1..u64::MAX).contains(&most)) {
            let (written, cached) = ((&collective.datasets[..], forecast.shares()), &self.collectives.cached);
            collective.hooked_write.stores_uncompressed =
                merger.merge(call, *file, link, written, |token| cached.has(*number, token))?;
        }
        let loads: Vec<_> = all.iter().map(|&[.., node, tasks]| Load { node, tasks }).collect();
        let is_uneven = Load::is_uneven(&loads);
        if is_uneven || collective.hooked_write.stores_uncompressed {
            forecast.begin_all();
        }
        if is_uneven {
            share(link, &loads, forecast, ranks::run)?;
        }
        collective.file_ranks = Some(*file);
        // A lone rank cannot hang, and HDF5 may take its write through the chunk cache.
        collective.rescue = summary.chunk_bytes.filter(|_| link.size() > 1).and_then(|bytes| call.rescue(bytes));
        Ok(())
    }

    pub(super) fn agree_on_outcome(
        &mut self,
        call: &Call,
        mut collective: Collective,
        succeeded: bool,
    ) -> Result<(), Failure> {
        let failure = collective.rescue.take().and_then(|rescue| rescue.failure);
        let Some(FileRanks { file, link, merger, .. }) =
            self.collectives.collectives.iter_mut().find(|file_ranks| Some(file_ranks.file) == collective.file_ranks)
        else {
            return Ok(());
        };
        let is_due = collective.hooked_write.stores_uncompressed && merger.conclude(&collective.hooked_write.forecast);
        drop(collective);
        if !succeeded {
            let _ = link.announce([1, 0], PATIENCE);
            return Ok(());
        }
        let all = link.gather([failure.is_some().into(), is_due.into()])?;
        if let Some(rank) = all.iter().position(|[failed, _]| *failed != 0) {
            return Err(failure.unwrap_or_else(|| format!("the collective write failed on rank {rank}")));
        }
        match self.default_list.filter(|_| all.iter().any(|[_, is_due]| *is_due != 0)) {
            Some(list) => merger.finish_complete(Finishing { call, file: *file, list, link, engine: &mut self.engine }),
            None => Ok(()),
        }
    }

    /// Collective, as a file's flush is. What is flushed must not be moved by a close.
    pub fn before_file_flush(&mut self, call: &Call, object: Handle, kind: i32) {
        if let Some(number) = self.collectives.collectives.first().and_then(|_| call.file_number(object, kind).ok()) {
            self.recompress_deferred(call, |file_ranks| file_ranks.number == number);
        }
    }

    /// Collective. Lets go of the ranks of a file, or of all.
    pub fn leave_ranks(&mut self, call: &Call, only: Option<Handle>) {
        let is_leaving = |file_ranks: &FileRanks| only.is_none_or(|file| file == file_ranks.file);
        self.recompress_deferred(call, is_leaving);
        self.collectives.collectives.retain(|file_ranks| !is_leaving(file_ranks));
    }

    fn recompress_deferred(&mut self, call: &Call, chosen: impl Fn(&FileRanks) -> bool) {
        // A program that ends without closing its files may have ended MPI first.
        let is_alive = self.collectives.mpi.flatten().is_some_and(|mpi| !mpi.is_finalized());
        let Some(list) = self.default_list.filter(|_| is_alive) else { return };
        let (Collectives { collectives, cached, .. }, mut failures) = (&mut self.collectives, Vec::new());
        for FileRanks { file, number, link, merger } in collectives.iter_mut().filter(|file_ranks| chosen(file_ranks)) {
            let with = Finishing { call, file: *file, list, link, engine: &mut self.engine };
            let may_be_cached = |token: &Token| cached.has(*number, token) && call.has_open_datasets(*file);
            failures.extend(merger.finish_all(with, may_be_cached).err().map(|failure| (*number, failure)));
        }
        failures.into_iter().for_each(|(number, failure)| self.record_file_loss(number, failure));
    }
}
