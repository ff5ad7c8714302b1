//! Keeps a changed dataset right for a program that filters chunks itself, whether or not this run has rules.
//!
//! Such a program either assumes the filters that it asked for, or looks them up. A chunk that it writes is tried both
//! ways. Nothing tells which filters it expects in a chunk that it reads, so a direct read is refused.

use std::sync::Arc;

use h5jet_core::codec::{self, Chunk, Context, Filter, FilterSpec, Pipeline, Stage, chunk_bytes};
use h5jet_core::grid::Grid;
use h5jet_core::memory::{Buffer, Buffers};
use h5jet_core::pool::Team;
use h5jet_hdf5::{ChunkIndex, ChunkToStore, Failed, Handle, abi};

use super::{Record, Rules, as_requested, forms, missing_values};
use crate::policy::Failure;
use crate::policy::effect::{ChunkCall, DirectChunk};
use crate::policy::failure::RuleConflict::{self, Refused};
use crate::policy::filters;
use crate::policy::hdf5::Metadata;

/// Does or refuses a call on a dataset that a rule has changed. Returns whether the call is done.
pub fn handle(rules: &Rules, hdf5: &dyn Metadata, dataset: Handle, call: &ChunkCall) -> Result<bool, Failure> {
    if matches!(call, ChunkCall::Locate) && !as_requested::applies(rules, hdf5, dataset) {
        return Ok(false);
    }
    let Some(record) = Record::of(rules, hdf5, dataset) else { return Ok(false) };
    let attempt = || {
        let given = hdf5.filters(dataset)?;
        match (&record.asked, call) {
            (Some(asked), _) if forms::are_alike(asked, &given) => Ok(false),
            (Some(asked), ChunkCall::Write(chunk)) => {
                write(rules, hdf5, dataset, chunk, asked, &given)?;
                Ok(true)
            }
            (Some(_), _) => Err(Refused(
                "its chunks are not in the filters that were asked for, so they cannot be read directly; a program that \
                 looks the filters up can run with H5JET_DISABLE=1",
            )),
            (None, _) if as_requested::applies(rules, hdf5, dataset) => {
                Err(Refused("the program did not ask for chunks"))
            }
            // The program can know of chunks only by having looked them up.
            (None, _) => Ok(false),
        }
    };
    attempt().map_err(|conflict| record.explain(hdf5, dataset, conflict))
}

/// Decodes the program's chunk, and stores it in the filters that the dataset was `given`, as the engine would.
fn write(
    rules: &Rules,
    hdf5: &dyn Metadata,
    dataset: Handle,
    chunk: &DirectChunk,
    asked: &[FilterSpec],
    given: &[FilterSpec],
) -> Result<(), RuleConflict> {
    if hdf5.is_mpi(dataset, abi::ID_DATASET)? || !hdf5.is_writable(dataset)? {
        return Err(Refused("chunks cannot be written directly to a file that is read-only or on an MPI driver"));
    }
    if let Err(notice) = hdf5.prove_guards() {
        rules.runtime.report.notice(&notice);
        return Err(Refused("this HDF5 failed the test of direct chunk I/O"));
    }
    let (shape, element_bytes) = hdf5.chunk_shape(dataset)?;
    let (extent, max) = hdf5.extents(dataset)?;
    let grid = Grid { chunk: shape, max };
    let index =
        grid.chunk_at(&chunk.origin, &extent).ok_or(Refused("the offset is not that of a chunk within the extent"))?;
    let bytes = chunk_bytes(&grid.chunk, element_bytes).ok_or(Refused("the chunk is too large"))?;
    let loss = missing_values::find(rules, hdf5, dataset).map(|lossy| lossy.put_in_force());
    let mut real = None;
    if !given.is_empty() {
        let chosen = filters::choose(hdf5, &rules.runtime.settings, given, bytes, loss.as_ref(), false);
        let usable = chosen.and_then(|chosen| chosen.objection.map_or(Ok(chosen.pipeline), Err));
        real = Some(usable.map_err(|reason| Refused(reason.key()))?);
    }
    let buffers = Buffers::new(rules.runtime.meters.clone());
    let context = Context::new(Team::alone(rules.runtime.meters.tracer));
    let undo = |pipeline: Option<&Pipeline>| undo(context, pipeline, chunk, bytes, &buffers);
    let raw = match (undo(decoder(asked, bytes)?.as_ref()), undo(real.as_ref())) {
        (Ok(as_asked), Ok(as_given)) if *as_asked != *as_given => {
            if forms::is_safe(asked, given, chunk.mask) {
                as_given
            } else if as_requested::applies(rules, hdf5, dataset) {
                as_asked
            } else {
                return Err(Refused(
                    "the chunk could be in the old filters or the new; set H5JET_COMPRESS for the old",
                ));
            }
        }
        (Err(_), Ok(as_given)) => as_given,
        (as_asked, _) => as_asked?,
    };
    let mut chunks = ChunkIndex::new(hdf5.index_kind(dataset).ok_or(Failed)?, grid, true);
    let mut stored = if real.is_some() { Chunk::raw(raw) } else { Chunk::stored(raw, 0) };
    if let Some(real) = real {
        if real.may_skip() && !chunks.can_overwrite() {
            return Err(Refused("its only chunk cannot be replaced safely"));
        }
        real.encode(context.in_host(), &mut stored, buffers.take(real.capacity())?)?;
    }
    let io = hdf5.isolated()?;
    let chunk =
        ChunkToStore { index: &index, mask: stored.mask, bytes: &stored.bytes, extent: &extent, previous: None };
    let written = io.write(&mut chunks, dataset, chunk);
    io.abandon(&mut chunks, dataset);
    Ok(written?)
}

/// The pipeline that decodes these filters; none if there are no filters.
fn decoder(filters: &[FilterSpec], bytes: usize) -> Result<Option<Pipeline>, RuleConflict> {
    let stage = |filter: &FilterSpec| Some(Stage::unlisted(Filter::new(filter.id, &filter.parameters, None)?, true));
    let stages = filters.iter().map(stage).collect::<Option<Vec<_>>>().filter(|stages| stages.len() <= 32);
    let stages = stages.ok_or(Refused("its comment has been damaged"))?;
    Ok((!stages.is_empty()).then(|| Pipeline::new(stages, bytes)))
}

/// Decodes the program's chunk into `bytes` bytes.
fn undo(
    context: Context,
    pipeline: Option<&Pipeline>,
    chunk: &DirectChunk,
    bytes: usize,
    buffers: &Arc<Buffers>,
) -> Result<Buffer, RuleConflict> {
    let room = pipeline.map_or(bytes, Pipeline::capacity).max(chunk.bytes.len());
    let mut stored = buffers.take(room)?;
    stored.copy_from(chunk.bytes);
    match pipeline {
        Some(pipeline) => Ok(pipeline.decode(context, Chunk::stored(stored, chunk.mask), buffers.take(room)?)?),
        None if stored.len() == bytes => Ok(stored),
        None => Err(codec::Error::Size { found: stored.len(), expected: bytes }.into()),
    }
}
