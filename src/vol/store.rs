//! The program's files, as the engine's store.

use rustc_hash::FxHashMap;

use super::bind::Binding;
use super::progress::ProgressBar;
use super::state::Dataset;
use crate::engine::{Error, Id, Store};
use crate::grid::Dims;
use crate::host::{Call, ChunkError, ChunkIndex, Handle, Isolated};
use crate::trace::{Activity, span};

/// It lasts for part of one callback, during which the program can change nothing.
pub struct ChunkStore<'a> {
    call: &'a Call,
    isolated: Option<Isolated<'a>>,
    datasets: &'a mut FxHashMap<Id, Dataset>,
    /// The dataset last written, its extent, and the chunk.
    last_write: Option<(Id, Dims, Dims)>,
    losses: Vec<(Id, String)>,
    pub progress: Option<ProgressBar>,
}

impl<'a> ChunkStore<'a> {
    pub fn new(call: &'a Call, datasets: &'a mut FxHashMap<Id, Dataset>) -> ChunkStore<'a> {
        ChunkStore { call, isolated: None, datasets, last_write: None, losses: Vec::new(), progress: None }
    }

    /// Returns the datasets for which HDF5 dropped a chunk of its own, and why.
    pub fn finish(self) -> Vec<(Id, String)> {
        self.losses
    }

    fn with_index<T>(
        &mut self,
        id: Id,
        work: impl FnOnce(&mut ChunkIndex, &Isolated, Handle) -> Result<T, ChunkError>,
    ) -> Result<T, Error> {
        let call = match &mut self.isolated {
            Some(call) => call,
            none => none.insert(self.call.isolate().map_err(|_| Error::Failed("cannot enter HDF5".into()))?),
        };
        let dataset = self.datasets.get_mut(&id).expect("the engine holds chunks only for known datasets");
        let (Some(handle), Some(Binding::Accelerate(bound))) = (dataset.handle(), &mut dataset.binding) else {
            unreachable!("the engine holds chunks only for open, accelerated datasets")
        };
        work(&mut bound.index, call, handle).map_err(|error| match error {
            ChunkError::Unexplained => Error::NeedsHdf5,
            ChunkError::Failed(cause) => Error::Failed(cause),
            ChunkError::Lost(cause) => {
                self.losses.push((id, cause.clone()));
                Error::Failed(cause)
            }
        })
    }
}

impl Store for ChunkStore<'_> {
    fn size(&mut self, id: Id, index: &[u64]) -> Result<Option<usize>, Error> {
        self.with_index(id, |chunks, call, handle| chunks.size(call, handle, index))
    }

    fn read(&mut self, id: Id, index: &[u64], bytes: &mut [u8]) -> Result<u32, Error> {
        let _span = span(Activity::Fetch);
        self.with_index(id, |chunks, call, handle| chunks.read(call, handle, index, bytes))
    }

    fn write(&mut self, id: Id, index: &[u64], mask: u32, bytes: &[u8]) -> Result<(), Error> {
        let _span = span(Activity::Store);
        self.progress.iter_mut().for_each(ProgressBar::advance);
        let last = self.last_write.take().filter(|(last, ..)| *last == id);
        let written = self.with_index(id, |chunks, call, handle| {
            let (extent, previous) = match last {
                Some((_, extent, previous)) => (extent, Some(previous)),
                None => (call.extents(handle).map_err(|_| ChunkError::Unexplained)?.0, None),
            };
            chunks.write(call, handle, (index, mask, bytes), (&extent, previous.as_ref())).map(|()| extent)
        });
        let unexplained = || Error::Failed("HDF5 could not store the chunk".into());
        let extent = written.map_err(|error| if error == Error::NeedsHdf5 { unexplained() } else { error })?;
        self.last_write = Some((id, extent, index.into()));
        Ok(())
    }

    fn is_mid_write(&mut self, id: Id) -> bool {
        self.datasets[&id].binding.as_ref().and_then(Binding::bound).is_some_and(|bound| bound.index.is_stranded())
    }
}
