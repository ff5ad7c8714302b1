//! Writes chunks as a program would, so that they end up in HDF5's own cache.

use std::ffi::c_int;
use std::ptr::{null, null_mut};

use super::abi::{self, Hid};
use super::{Call, Failed, Handle, ok};
use h5jet_core::engine::CacheMirror;
use h5jet_core::grid::Dims;

impl Call {
    /// Writes the mirror's chunks, oldest first, by ordinary writes that leave them in HDF5's own chunk cache. `list`
    /// is HDF5's default transfer list. The error is HDF5's cause.
    pub fn write_through_cache(&self, dataset: Handle, list: Hid, mirror: &CacheMirror) -> Result<(), String> {
        let (shape, chunks) = (&mirror.chunk()[..], mirror.chunks());
        let api = self.api();
        let zeros = Dims::from_elem(0, shape.len());
        let write_all = || -> Result<(), Option<String>> {
            let datatype = self.datatype(dataset)?;
            let file = self.dataset_get(dataset, abi::DATASET_GET_SPACE)?;
            // SAFETY: the rank is passed with the shape.
            let memory = self.own(unsafe { (api.H5Screate_simple)(shape.len() as c_int, shape.as_ptr(), null()) })?;
            let (extent, _) = self.extents_of(file.id)?;
            for (index, raw) in chunks {
                let origin: Dims = index.iter().zip(shape).map(|(i, size)| i * size).collect();
                let count: Dims = (0..shape.len()).map(|d| shape[d].min(extent[d].saturating_sub(origin[d]))).collect();
                let [mut datatype, mut from, mut to] = [datatype.id, memory.id, file.id];
                let _context = self.isolate()?;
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
                    if ok(written).is_err() {
                        // Closing the ids would clear the errors.
                        return Err(Some(self.take_errors().cause));
                    }
                }
            }
            Ok(())
        };
        write_all().map_err(|cause| cause.unwrap_or_else(|| "an HDF5 query failed".into()))
    }
}

impl From<Failed> for Option<String> {
    fn from(Failed: Failed) -> Self {
        None
    }
}
