//! `H5JET_RANKS=all`: what the ranks of a file do together in a collective write.
//!
//! Every rank must take the same steps. So whatever may differ between them is gathered first, and each step is chosen
//! from what was gathered. A method that is marked *collective* must be called on every rank of the file.

use std::collections::BTreeSet;
use std::time::Duration;

use h5jet_hdf5::abi::{self, Hid};
use h5jet_hdf5::{FileNumber, Handle, Mpi, Token};
use h5jet_offload::cluster::{Link, Load, Sharing, Words};

use super::call::{Agreed, Collective, FileRanks};
use super::merge::{Finishing, Merger};
use super::messages::{Intent, WriteOutcome};
use crate::policy::hdf5::Parallel;
use crate::policy::hooked::HostHooks;
use crate::policy::parts::{CloseStage, Files, Session};
use crate::policy::{Failure, Hdf5};
use crate::runtime::Runtime;
use crate::runtime::settings::Ranks;

/// How long a rank on which HDF5 has failed waits to tell the others. HDF5 may be keeping the others waiting for that
/// rank.
const ANNOUNCE_TIMEOUT: Duration = Duration::from_secs(2);

/// The part of a connector's state that the ranks keep in step.
pub struct Collectives {
    runtime: &'static Runtime,
    hooks: HostHooks,
    /// Whether this rank can help others while HDF5 waits for them, once that has been needed.
    can_share: Option<bool>,
    /// The MPI library, once it has been needed: none if we do not know that library.
    mpi: Option<Option<Mpi>>,
    /// The ranks of each file, oldest file first, which is the same order on every rank.
    files: Vec<FileRanks>,
    cached: Cached,
}

/// The datasets that may have chunks in HDF5's cache on this rank. An entry with no token stands for any of the file's
/// datasets.
#[derive(Default)]
struct Cached(BTreeSet<(FileNumber, Option<Token>)>);

impl Cached {
    fn has(&self, file: FileNumber, token: &Token) -> bool {
        [None, Some(*token)].into_iter().any(|token| self.0.contains(&(file, token)))
    }
}

/// What this rank knows of its part in a call.
pub struct RankSummary {
    /// Why HDF5 would refuse the call.
    pub objection: Option<&'static str>,

    /// The size of the call's largest chunk, if all the call's filters have our hooks.
    pub chunk_bytes: Option<usize>,
}

/// The files for which compressing failed, each with the failure.
pub type Damage = Vec<(FileNumber, Failure)>;

impl Collectives {
    pub fn new(hooks: HostHooks) -> Collectives {
        Collectives {
            runtime: hooks.runtime,
            hooks,
            can_share: None,
            mpi: None,
            files: Vec::new(),
            cached: Cached::default(),
        }
    }

    /// Whether the ranks are to work together.
    pub fn is_wanted(&self) -> bool {
        cfg!(feature = "ranks") && self.runtime.settings.ranks == Ranks::All
    }

    /// Takes note of a read or a shrink of a dataset, which may leave chunks in HDF5's cache.
    pub fn note_cached(&mut self, hdf5: &dyn Hdf5, dataset: Handle) {
        if self.is_wanted()
            && let Some(hdf5) = hdf5.parallel()
            && hdf5.is_mpi(dataset, abi::ID_DATASET) == Ok(true)
            && let Ok(file) = hdf5.file_number(dataset, abi::ID_DATASET)
        {
            self.cached.0.insert((file, hdf5.token(dataset).ok()));
        }
    }

    /// Forgets a file in which nothing is open any more.
    pub fn forget_file(&mut self, file: FileNumber) {
        self.cached.0.retain(|(other, _)| *other != file);
    }

    /// Leaves MPI alone for good, as a forked child must.
    pub fn disown(&mut self) {
        std::mem::forget(std::mem::take(&mut self.files));
        self.mpi = Some(None);
    }

    fn mpi(&mut self, hdf5: &dyn Parallel) -> Option<Mpi> {
        *self.mpi.get_or_insert_with(|| match hdf5.mpi() {
            Ok(mpi) => Some(mpi),
            Err(name) => {
                let notice =
                    format!("H5JET_RANKS=all needs Open MPI or an MPI of the MPICH family, and this is {name}");
                self.runtime.report.notice(&format!("{notice}: ranks help on their own node only"));
                None
            }
        })
    }

    /// Returns the position of a dataset's file in the list; none unless we will see the file's close. Joining is
    /// collective.
    fn join(
        &mut self,
        hdf5: &dyn Parallel,
        files: &Files,
        session: &Session,
        dataset: Handle,
    ) -> Result<Option<usize>, Failure> {
        let (Some(mpi), Ok(file)) = (self.mpi(hdf5), hdf5.file_of(dataset, abi::ID_DATASET)) else { return Ok(None) };
        let number = match files.get(file) {
            Some(known) if known.stage == CloseStage::Open && !session.is_shutting_down() => known.number,
            _ => return Ok(None),
        };
        if self.files.iter().all(|ranks| ranks.file != file) {
            let is_new = files.to(number).any(|file| file.is_new);
            let old_size = if is_new { 0 } else { hdf5.file_size(file).unwrap_or(0) };
            let link = Link::new(hdf5.connect_ranks(mpi, file)?);
            self.files.push(FileRanks { file, number, link, merger: Merger::new(self.hooks, old_size) });
        }
        Ok(self.files.iter().position(|ranks| ranks.file == file))
    }

    /// Fails on every rank if HDF5 would refuse the call on any. Otherwise merges partial chunks, and shares out the
    /// rest. This is collective.
    pub fn agree(
        &mut self,
        hdf5: &dyn Parallel,
        files: &Files,
        session: &Session,
        dataset: Handle,
        summary: RankSummary,
        call: &mut Collective,
    ) -> Result<(), Failure> {
        let Some(position) = self.join(hdf5, files, session, dataset)? else { return Ok(()) };
        let FileRanks { file, number, link, merger } = &mut self.files[position];
        let forecast = &mut call.call.forecast;
        let all = link.gather_all(Intent {
            objects: summary.objection.is_some(),
            partial_chunks: if call.call.is_known { Merger::partial_chunks(forecast) } else { None },
            node: self.runtime.helpers.node().unwrap_or(2 * link.rank() as u64),
            portable_chunks: forecast.portable_count(),
            can_share: *self.can_share.get_or_insert_with(|| hdf5.share_waits()),
        })?;
        if let Some(rank) = all.iter().position(|intent| intent.objects) {
            return Err(summary.objection.map_or(Failure::InvalidWriteOnRank(rank), Failure::InvalidWrite));
        }
        let all_may_defer = all.iter().all(|intent| intent.partial_chunks.is_some());
        if all_may_defer && all.iter().any(|intent| intent.partial_chunks != Some(0)) {
            let written = (&call.datasets[..], forecast.parts());
            let may_be_cached = |token: &Token| self.cached.has(*number, token);
            if merger.merge(hdf5, *file, link, written, may_be_cached)? {
                forecast.store_uncompressed();
            }
        }
        // Chunks that fill holes interleave the ranks' ranges. In independent MPI-IO, one rank may then read and write back a
        // range while another writes within it.
        if merger.has_deferred() {
            hdf5.insist_on_collective_io();
        }
        let loads: Vec<_> =
            all.iter().map(|intent| Load { node: intent.node, tasks: intent.portable_chunks }).collect();
        let is_shared = all.iter().all(|intent| intent.can_share) && Load::is_uneven(&loads);
        let sharing = is_shared.then(|| Sharing::new(&loads, link.rank()));
        // A lone rank cannot hang, and HDF5 may take its write through the chunk cache.
        if link.size() > 1 {
            call.rescue = summary.chunk_bytes.and_then(|bytes| hdf5.rescue(bytes));
        }
        // The call needs the link while the state is unlocked.
        call.agreed = Some(Agreed { ranks: self.files.remove(position), position, sharing });
        Ok(())
    }

    /// Fails on every rank if the call failed on any, and compresses the chunks that it completed. This is collective.
    /// `list` is HDF5's default transfer list.
    pub fn agree_on_outcome(
        &mut self,
        hdf5: &dyn Parallel,
        list: Option<Hid>,
        mut call: Collective,
        succeeded: bool,
    ) -> Result<(), Failure> {
        let failure = call.rescue.take().and_then(|rescue| rescue.failure);
        let Collective { call: hooked, agreed, .. } = call;
        let Some(Agreed { ranks, position, .. }) = agreed else {
            hooked.conclude(hdf5, succeeded);
            return Ok(());
        };
        let position = position.min(self.files.len());
        self.files.insert(position, ranks);
        let FileRanks { file, link, merger, .. } = &mut self.files[position];
        let is_due = hooked.forecast.stores_uncompressed() && merger.conclude(&hooked.forecast);
        hooked.conclude(hdf5, succeeded);
        if !succeeded {
            let _ = link.announce(WriteOutcome { has_failed: true, is_due: false }.to_words(), ANNOUNCE_TIMEOUT);
            return Ok(());
        }
        let all = link.gather_all(WriteOutcome { has_failed: failure.is_some(), is_due })?;
        if let Some(rank) = all.iter().position(|outcome| outcome.has_failed) {
            return Err(failure.map_or(Failure::WriteFailedOnRank(rank), Failure::Hdf5));
        }
        if let Some(list) = list
            && all.iter().any(|outcome| outcome.is_due)
        {
            merger.finish_complete(Finishing { hdf5, file: *file, list, link })?;
        }
        Ok(())
    }

    /// Compresses what is deferred in the file of `object`. This is collective, as a file's flush is.
    pub fn before_flush(&mut self, hdf5: &dyn Hdf5, list: Option<Hid>, object: Handle, kind: i32) -> Damage {
        if !self.files.is_empty()
            && let Ok(number) = hdf5.file_number(object, kind)
        {
            return self.recompress_deferred(hdf5, list, |ranks| ranks.number == number);
        }
        Damage::new()
    }

    /// Compresses what is deferred for one file handle, or for all, and lets go of the ranks. This is collective.
    pub fn leave(&mut self, hdf5: &dyn Hdf5, list: Option<Hid>, only: Option<Handle>) -> Damage {
        let is_leaving = |ranks: &FileRanks| only.is_none_or(|file| file == ranks.file);
        let damage = self.recompress_deferred(hdf5, list, is_leaving);
        self.files.retain(|ranks| !is_leaving(ranks));
        damage
    }

    fn recompress_deferred(
        &mut self,
        hdf5: &dyn Hdf5,
        list: Option<Hid>,
        is_chosen: impl Fn(&FileRanks) -> bool,
    ) -> Damage {
        // A program that ends without closing its files may have ended MPI first.
        let is_alive = self.mpi.flatten().is_some_and(|mpi| !mpi.is_finalized());
        let mut damage = Damage::new();
        if is_alive && let (Some(list), Some(hdf5)) = (list, hdf5.parallel()) {
            for FileRanks { file, number, link, merger } in self.files.iter_mut().filter(|ranks| is_chosen(ranks)) {
                let may_be_cached = |token: &Token| self.cached.has(*number, token) && hdf5.has_open_datasets(*file);
                if let Err(failure) = merger.finish_all(Finishing { hdf5, file: *file, list, link }, may_be_cached) {
                    damage.push((*number, failure));
                }
            }
        }
        damage
    }
}
