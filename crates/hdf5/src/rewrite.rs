//! Writes chunks as a program would, so that they end up in HDF5's own cache.

use std::ffi::c_int;
use std::ptr::{null, null_mut};

use super::abi::{self, Hid};
use super::{Call, Failed, Handle, ok};
use h5jet_core::engine::CacheMirror;
use h5jet_core::grid::Dims;

impl Call {
    /// Writes the mirror's chunks, oldest first. `list` is HDF5's default. The error is HDF5's cause.
    pub fn write_through_cache(&self, dataset: Handle, list: Hid, mirror: &CacheMirror) -> Result<(), String> {
        let (shape, mut chunks) = (&mirror.chunk()[..], mirror.chunks());
        let (api, zeros) = (self.api(), Dims::from_elem(0, shape.len()));
        let mut write_all = || {
            let (datatype, file) = (self.datatype(dataset)?, self.dataset_get(dataset, abi::DATASET_GET_SPACE)?);
            // SAFETY: the rank is passed with the shape.
            let memory = self.own(unsafe { (api.H5Screate_simple)(shape.len() as c_int, shape.as_ptr(), null()) })?;
            let (extent, _) = self.extents_of(file.id)?;
            chunks.try_for_each(|(index, raw)| {
                let origin: Dims = index.iter().zip(shape).map(|(i, size)| i * size).collect();
                let count: Dims = (0..shape.len()).map(|d| shape[d].min(extent[d].saturating_sub(origin[d]))).collect();
                let ([mut datatype, mut from, mut to], _context) = ([datatype.id, memory.id, file.id], self.isolate()?);
                let (mut object, mut buffer) = (dataset.object(), raw.as_ptr().cast_mut().cast());
                // SAFETY: all have the dataset's rank, and the bytes are a whole chunk of its own type.
                unsafe {
                    for (space, start) in [(from, &zeros), (to, &origin)] {
                        let select = api.H5Sselect_hyperslab;
                        ok(select(space, abi::SELECT_SET, start.as_ptr(), null(), count.as_ptr(), null()))?;
                    }
                    let write = self.native().dataset.write;
                    let written =
                        write(1, &mut object, &mut datatype, &mut from, &mut to, list, &mut buffer, null_mut());
                    // Closing the ids would clear the errors.
                    ok(written).map(drop).map_err(|Failed| Some(self.take_errors().cause))
                }
            })
        };
        write_all().map_err(|cause: Option<String>| cause.unwrap_or_else(|| "an HDF5 query failed".into()))
    }
}

impl From<Failed> for Option<String> {
    fn from(Failed: Failed) -> Self {
        None
    }
}
