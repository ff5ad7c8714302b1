//! Keeps a changed dataset right for a program that filters chunks itself, whether or not this run has rules.
//!
//! Such a program either assumes the filters that it asked for, or looks them up. A chunk that it writes is tried both
//! ways. Nothing tells which it expects of a chunk that it reads, so that is refused.

use std::sync::Arc;

use super::{Record, as_requested, forms, missing_values};
use crate::codec::FilterSpec;

use crate::codec::{Chunk, Filter, Pipeline, Stage};
use crate::grid::{Grid, volume};
use crate::host::{Call, ChunkError, ChunkIndex, DirectChunk, Failed, Handle, abi};
use crate::memory::{Buffer, Buffers};
use crate::pool::Team;
use crate::vol::filters::Filters;
use crate::vol::state::Failure;

/// Does or refuses a `dataset optional` call on a dataset that a rule has changed. Returns whether the call is done.
pub fn handle(call: &Call, dataset: Handle, operation: i32, chunk: Option<DirectChunk>) -> Result<bool, Failure> {
    let is_read = operation == abi::DATASET_CHUNK_READ;
    let gives_address =
        matches!(operation, abi::DATASET_CHUNK_BY_INDEX | abi::DATASET_CHUNK_BY_ORIGIN | abi::DATASET_CHUNK_ITERATE);
    let is_concerned = is_read || chunk.is_some() || gives_address && as_requested::applies(call, dataset);
    let Some(record) = is_concerned.then(|| Record::of(call, dataset)).flatten() else { return Ok(false) };
    let attempt = || {
        let given = call.creation(dataset)?.filters()?;
        let pretends = as_requested::applies(call, dataset);
        match (&record.asked, &chunk) {
            (Some(asked), _) if forms::are_alike(asked, &given) => Ok(false),
            (Some(asked), Some(chunk)) => write(call, dataset, chunk, (asked, &given), pretends).map(|()| true),
            // The program can know of chunks only by having looked them up.
            (None, _) if !pretends => Ok(false),
            (None, _) => Err("the program did not ask for chunks".into()),
            (Some(_), None) => Err(Trouble::from(
                "its chunks are not in the filters that were asked for, so they cannot be read directly; a program that \
                 looks the filters up can run with H5JET_DISABLE=1",
            )),
        }
    };
    attempt().map_err(|Trouble(trouble)| record.explain(call, dataset, &trouble))
}

fn write(
    call: &Call,
    dataset: Handle,
    chunk: &DirectChunk,
    (asked, given): (&[FilterSpec], &[FilterSpec]),
    pretends: bool,
) -> Result<(), Trouble> {
    if call.is_mpi(dataset, abi::ID_DATASET)? || !call.is_writable(dataset)? {
        return Err("chunks cannot be written directly to a file that is read-only or on an MPI driver".into());
    }
    if !call.prove_guards() {
        return Err("this HDF5 failed the test of direct chunk I/O".into());
    }
    let (creation, (extent, max)) = (call.creation(dataset)?, call.extents(dataset)?);
    let (grid, origin) = (Grid { chunk: creation.chunk()?, max }, chunk.origin(extent.len()));
    let index = grid.index_of(&origin);
    if grid.origin(&index) != origin || origin.iter().zip(&extent).any(|(x, len)| x >= len) {
        return Err("the offset is not that of a chunk within the extent".into());
    }
    let bytes = volume(&grid.chunk).unwrap_or(u64::MAX).saturating_mul(call.datatype(dataset)?.type_size() as u64);
    let bytes =
        Some(bytes).filter(|it| *it <= crate::vol::bind::MAX_CHUNK_BYTES).ok_or("the chunk is too large")? as usize;
    let marks_in_force =
        missing_values::find(call, dataset).map(|(parameters, marks)| h5jet_fz_filter::keep_marks(&parameters, marks));
    let (buffers, listed) = (Arc::new(Buffers::default()), creation.filters()?);
    let bind = || {
        Filters::bind(call, &listed, bytes, marks_in_force.as_ref()).map(|(_, it)| it).map_err(|reason| reason.key())
    };
    let real = (!listed.is_empty()).then(bind).transpose()?;
    let undo = |pipeline: Option<&Pipeline>| undo(pipeline, chunk, bytes, &buffers);
    let raw = match (undo(decoder(asked, bytes)?.as_ref()), undo(real.as_ref())) {
        (Ok(as_asked), Ok(as_given)) if *as_asked != *as_given => match forms::is_safe(asked, given, chunk.mask) {
            true => as_given,
            false if pretends => as_asked,
            false => {
                return Err("the chunk could be in the old filters or the new; set H5JET_COMPRESS for the old".into());
            }
        },
        (Err(_), Ok(as_given)) => as_given,
        (as_asked, _) => as_asked?,
    };
    let mut place = ChunkIndex::new(call.index_kind(dataset).ok_or(Failed)?, grid, true);
    let mut stored = if real.is_some() { Chunk::raw(raw) } else { Chunk::stored(raw, 0) };
    if let Some(real) = real {
        if real.may_skip() && !place.can_overwrite() {
            return Err("its only chunk cannot be replaced safely".into());
        }
        real.encode(Team::ALONE, &mut stored, buffers.take(real.capacity())?, true)?;
    }
    let call = call.isolate()?;
    let written = place.write(&call, dataset, (&index, stored.mask, &stored.bytes), (&extent, None));
    place.abandon(&call, dataset);
    written.map_err(|error| match error {
        ChunkError::Failed(cause) | ChunkError::Lost(cause) => Trouble(cause),
        ChunkError::Unexplained => "HDF5 could not store the chunk".into(),
    })
}

/// None for no filters.
fn decoder(filters: &[FilterSpec], bytes: usize) -> Result<Option<Pipeline>, Trouble> {
    let stage = |filter: &FilterSpec| Some(Stage::unlisted(Filter::new(filter.id, &filter.parameters, None)?, true));
    let stages = filters.iter().map(stage).collect::<Option<Vec<_>>>().filter(|stages| stages.len() <= 32);
    let stages = stages.ok_or("its comment has been damaged")?;
    Ok((!stages.is_empty()).then(|| Pipeline::new(stages, bytes)))
}

fn undo(
    pipeline: Option<&Pipeline>,
    chunk: &DirectChunk,
    bytes: usize,
    buffers: &Arc<Buffers>,
) -> Result<Buffer, Trouble> {
    let room = pipeline.map_or(bytes, Pipeline::capacity).max(chunk.bytes.len());
    let mut stored = buffers.take(room)?;
    stored.copy_from(chunk.bytes);
    match pipeline {
        Some(pipeline) => Ok(pipeline.decode(Chunk::stored(stored, chunk.mask), buffers.take(room)?)?),
        None if stored.len() == bytes => Ok(stored),
        None => Err(crate::codec::Error::Size { found: stored.len(), expected: bytes }.into()),
    }
}

struct Trouble(String);

macro_rules! troubles {
    ($($source:ty),*) => {
        $(impl From<$source> for Trouble {
            fn from(source: $source) -> Trouble {
                Trouble(source.to_string())
            }
        })*
    };
}
troubles!(&str, Failed, crate::codec::Error, crate::memory::OutOfMemory);
