//! The program's files, as the engine's store.

use h5jet_core::engine::{Error, Id, Store};
use h5jet_core::grid::Dims;
use h5jet_core::meter::{Activity, Tracer};
use h5jet_hdf5::{ChunkError, ChunkIndex, ChunkToStore, Handle};

use super::hdf5::{Hdf5, Isolated};
use super::parts::Registry;
use crate::runtime::progress::ProgressBar;

/// The engine's access to stored chunks. A store lasts for part of one callback, during which the program can change
/// nothing.
pub struct ChunkStore<'a> {
    hdf5: &'a dyn Hdf5,
    isolated: Option<Box<dyn Isolated + 'a>>,
    tracer: Tracer,
    datasets: &'a mut Registry,
    /// The dataset last written, its extent, and the chunk.
    last_write: Option<(Id, Dims, Dims)>,
    losses: Vec<(Id, String)>,
    pub progress: Option<ProgressBar>,
}

impl<'a> ChunkStore<'a> {
    pub fn new(hdf5: &'a dyn Hdf5, datasets: &'a mut Registry, tracer: Tracer) -> ChunkStore<'a> {
        ChunkStore { hdf5, tracer, isolated: None, datasets, last_write: None, losses: Vec::new(), progress: None }
    }

    /// Returns the datasets for which HDF5 dropped a chunk of its own, and why.
    pub fn finish(self) -> Vec<(Id, String)> {
        self.losses
    }

    fn with_index<T>(
        &mut self,
        id: Id,
        work: impl FnOnce(&mut ChunkIndex, &dyn Isolated, Handle) -> Result<T, ChunkError>,
    ) -> Result<T, Error> {
        let isolated = match &mut self.isolated {
            Some(isolated) => isolated,
            none => none.insert(self.hdf5.isolated().map_err(|_| Error::Failed("cannot enter HDF5".into()))?),
        };
        let dataset = &mut self.datasets[id];
        let (Some(handle), Some(bound)) = (dataset.handle(), dataset.accelerated()) else {
            unreachable!("the engine holds chunks only for open, accelerated datasets")
        };
        work(&mut bound.index, &**isolated, handle).map_err(|error| match error {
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
        self.with_index(id, |chunks, io, handle| io.size(chunks, handle, index))
    }

    fn read(&mut self, id: Id, index: &[u64], bytes: &mut [u8]) -> Result<u32, Error> {
        let _span = self.tracer.span(Activity::Fetch);
        self.with_index(id, |chunks, io, handle| io.read(chunks, handle, index, bytes))
    }

    fn write(&mut self, id: Id, index: &[u64], mask: u32, bytes: &[u8]) -> Result<(), Error> {
        let _span = self.tracer.span(Activity::Store);
        if let Some(bar) = &mut self.progress {
            bar.advance();
        }
        let hdf5 = self.hdf5;
        let last = self.last_write.take().filter(|(last, ..)| *last == id);
        let written = self.with_index(id, |chunks, io, handle| {
            let (extent, previous) = match last {
                Some((_, extent, previous)) => (extent, Some(previous)),
                None => (hdf5.extents(handle).map_err(|_| ChunkError::Unexplained)?.0, None),
            };
            io.write(
                chunks,
                handle,
                ChunkToStore { index, mask, bytes, extent: &extent, previous: previous.as_ref() },
            )?;
            Ok(extent)
        });
        let unexplained = || Error::Failed(ChunkError::Unexplained.to_string());
        let extent = written.map_err(|error| if error == Error::NeedsHdf5 { unexplained() } else { error })?;
        self.last_write = Some((id, extent, index.into()));
        Ok(())
    }

    fn is_mid_write(&mut self, id: Id) -> bool {
        self.datasets[id].accelerated().is_some_and(|bound| bound.index.is_stranded())
    }
}
