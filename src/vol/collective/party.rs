//! `H5JET_RANKS=all`: what the ranks of a file do together in a collective write.
//!
//! Every rank must take the same steps. So whatever may differ between them is gathered first, and each step is chosen
//! from what was gathered.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Collective;
use super::merge::Merger;
use crate::cluster::{Broken, Link, Load, share};
use crate::codec::ranks;
use crate::config::{Ranks, Settings};
use crate::host::{Call, FileNumber, Handle, Mpi, abi};
use crate::pool::Team;
use crate::vol::io::Part;
use crate::vol::state::{Failure, State};

/// How long a rank whose write has failed waits to tell the others. HDF5 may be holding them, waiting for it.
const PATIENCE: Duration = Duration::from_secs(2);

/// The ranks that share one of the program's file handles.
pub(super) struct Party {
    pub link: Link,
    pub merger: Merger,
    number: FileNumber,
}

#[derive(Default)]
pub struct Parties {
    /// None until it is needed, and then none inside if it is not one that we know.
    mpi: Option<Option<Mpi>>,
    /// Oldest first, which is the same order on every rank.
    parties: Vec<(Handle, Party)>,
}

impl From<Broken> for Failure {
    fn from(Broken(cause): Broken) -> Failure {
        cause
    }
}

impl Parties {
    fn mpi(&mut self, call: &Call) -> Option<Mpi> {
        let unknown = |name: &String| {
            let notice =
                format!("H5JET_RANKS=all needs MPICH or Open MPI, and this is {name}: ranks help on their node only");
            crate::report::notice(&notice);
        };
        *self.mpi.get_or_insert_with(|| call.mpi().inspect_err(unknown).ok())
    }

    fn of(&mut self, file: Handle) -> Option<&mut Party> {
        self.parties.iter_mut().find(|(known, _)| *known == file).map(|(_, party)| party)
    }

    /// A forked child has no part in MPI.
    pub fn disown(&mut self) {
        std::mem::forget(std::mem::take(&mut self.parties));
        self.mpi = Some(None);
    }
}

impl State {
    /// Collective, if it has to be made. Only a file whose close we will see has one.
    fn party(&mut self, call: &Call, dataset: Handle) -> Result<Option<Handle>, Failure> {
        let file = call.file_of(dataset, abi::ID_DATASET).ok().filter(|_| Settings::get().ranks == Ranks::All);
        let known = file.and_then(|file| Some((file, self.files.get(&file).filter(|file| !file.closing)?.number)));
        let (Some((file, number)), false) = (known, self.shutting_down) else { return Ok(None) };
        let Some(mpi) = self.parties.mpi(call) else { return Ok(None) };
        if self.parties.of(file).is_none() {
            self.parties.parties.push((file, Party { link: call.link(mpi, file)?, merger: Merger::default(), number }));
        }
        Ok(Some(file))
    }

    /// Fails on every rank if HDF5 would refuse the call on any. Otherwise merges partial chunks, and shares out the rest.
    pub(super) fn agree(
        &mut self,
        call: &Call,
        parts: &[Part],
        dataset: Handle,
        is_known: bool,
        collective: &mut Collective,
    ) -> Result<(), Failure> {
        collective.party = self.party(call, dataset)?;
        let Some(Party { link, merger, .. }) = collective.party.and_then(|file| self.parties.of(file)) else {
            return Ok(());
        };
        let objection = parts.iter().find_map(|part| {
            call.objection(part.dataset, [part.memory_type, part.memory_space, part.file_space], part.buffer.is_null())
        });
        let forecast = &mut collective.substitute.forecast;
        let partial = is_known.then(|| Merger::partial_chunks(forecast)).flatten();
        let node = ranks::node().unwrap_or(2 * link.rank() as u64);
        let all =
            link.gather([objection.is_some().into(), partial.unwrap_or(u64::MAX), node, forecast.travellers()])?;
        if let Some(rank) = all.iter().position(|[objects, ..]| *objects != 0) {
            return Err(objection
                .map_or_else(|| format!("rank {rank}'s part of the collective write is not valid"), From::from));
        }
        if all.iter().map(|[_, partial, ..]| *partial).max().is_some_and(|most| (1..u64::MAX).contains(&most)) {
            collective.substitute.skimps = merger.merge(call, link, &collective.datasets, forecast.shares())?;
        }
        let loads: Vec<_> = all.iter().map(|&[.., node, tasks]| Load { node, tasks }).collect();
        let (forecast, is_uneven) = (&mut collective.substitute.forecast, Load::is_uneven(&loads));
        if is_uneven || collective.substitute.skimps {
            forecast.begin_all();
        }
        if is_uneven {
            share(link, &loads, forecast, |task| ranks::run(Team::ALONE, task))?;
        }
        Ok(())
    }

    pub(super) fn agree_on_outcome(
        &mut self,
        call: &Call,
        collective: Collective,
        succeeded: bool,
    ) -> Result<(), Failure> {
        let Some(party) = collective.party.and_then(|file| self.parties.of(file)) else { return Ok(()) };
        let is_due = party.merger.conclude(collective.substitute.skimps.then_some(&collective.substitute.forecast));
        drop(collective);
        if !succeeded {
            let _ = party.link.announce([1, 0], PATIENCE);
            return Ok(());
        }
        let all = party.link.gather([0, is_due as u64])?;
        if let Some(rank) = all.iter().position(|[failed, _]| *failed != 0) {
            return Err(format!("the collective write failed on rank {rank}"));
        }
        match (all.iter().map(|[_, due]| *due).max(), self.default_list) {
            (Some(due @ 1..), Some(list)) => {
                party.merger.finish(call, list, &mut party.link, &mut self.engine, due > 1)
            }
            _ => Ok(()),
        }
    }

    /// Collective. Compresses what a file still owes, or what all do, and lets go of its ranks.
    pub fn disband(&mut self, call: &Call, file: Option<Handle>) {
        let leaving = self.parties.parties.extract_if(.., |(known, _)| file.is_none_or(|file| file == *known));
        let mut failures = BTreeMap::new();
        for (_, mut party) in leaving {
            // A program that ends without closing its files may have ended MPI first.
            if let (Some(list), false) =
                (self.default_list, self.parties.mpi.flatten().is_none_or(|mpi| mpi.is_finalized()))
                && let Err(failure) = party.merger.finish(call, list, &mut party.link, &mut self.engine, true)
            {
                failures.insert(party.number, failure);
            }
        }
        failures.into_iter().for_each(|(number, failure)| self.record_file_loss(number, failure));
    }
}
