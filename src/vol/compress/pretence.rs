//! Keeps a changed dataset right for a program that filters chunks itself.
//!
//! Such a program either assumes the filters that it asked for, or looks them up, and its bytes do not say which. So while
//! a file is writable, the lookup gives what was asked for, and directly written chunks are taken to be in that form.

use std::sync::Arc;

use super::Record;
use crate::codec::{Chunk, Filter, Pipeline, Stage};
use crate::config::rules::Choice;
use crate::grid::{Dims, Grid, volume};
use crate::host::abi::{Hid, Location, Status};
use crate::host::{Call, ChunkError, ChunkIndex, DirectChunk, Failed, Handle};
use crate::memory::{Buffer, Buffers};
use crate::pool::Team;
use crate::vol::filters::Filters;
use crate::vol::state::Failure;

impl Record {
    /// The record of a dataset for which we pretend.
    pub fn in_force(call: &Call, dataset: Handle) -> Option<Record> {
        Record::of(call, dataset).filter(|_| call.is_writable(dataset).unwrap_or(true))
    }

    fn explain(&self, call: &Call, dataset: Handle, trouble: &str) -> Failure {
        let (name, rule) = (call.dataset_name(dataset), &self.rule);
        format!(
            "dataset {name}, which the H5JET_COMPRESS rule {rule} changed: {trouble}; to spare it, put {name}=keep first"
        )
    }

    /// Stores a chunk that the program has put through the filters that it asked for.
    pub fn write_chunk(&self, call: &Call, dataset: Handle, chunk: &DirectChunk) -> Result<(), Failure> {
        self.recode(call, dataset, chunk).map_err(|Trouble(trouble)| self.explain(call, dataset, &trouble))
    }

    fn recode(&self, call: &Call, dataset: Handle, chunk: &DirectChunk) -> Result<(), Trouble> {
        let asked = self.asked.as_deref().ok_or("the program did not ask for chunks")?;
        let (creation, (extent, max)) = (call.creation(dataset)?, call.extents(dataset)?);
        let (grid, origin) = (Grid { chunk: creation.chunk()?, max }, chunk.origin(extent.len()));
        let index = grid.index_of(&origin);
        if grid.origin(&index) != origin || origin.iter().zip(&extent).any(|(x, len)| x >= len) {
            return Err("the offset is not that of a chunk within the extent".into());
        }
        let bytes = volume(&grid.chunk).unwrap_or(u64::MAX).saturating_mul(call.datatype(dataset)?.type_size() as u64);
        let bytes =
            Some(bytes).filter(|bytes| *bytes <= crate::vol::bind::MAX_CHUNK_BYTES).ok_or("the chunk is too large")?;
        let (buffers, listed) = (Arc::new(Buffers::default()), creation.filters()?);
        let raw = undo(asked, chunk, bytes as usize, &buffers)?;
        let mut place = ChunkIndex::new(call.index_kind(dataset).ok_or(Failed)?, grid, true);
        let stored = if listed.is_empty() {
            Chunk::stored(raw, 0)
        } else {
            let (_, pipeline) = Filters::bind(call, &listed, raw.len()).map_err(|reason| reason.key())?;
            if pipeline.may_skip() && !place.can_overwrite() {
                return Err("its only chunk cannot be replaced safely".into());
            }
            pipeline.encode(Team::ALONE, Chunk::raw(raw), buffers.take(pipeline.capacity())?, true)?
        };
        let written = place.write(&call.isolate()?, dataset, (&index, stored.mask, &stored.bytes), (&extent, None));
        written.map_err(|error| match error {
            ChunkError::Failed(cause) | ChunkError::Lost(cause) => Trouble(cause),
            ChunkError::Unexplained => "HDF5 could not store the chunk".into(),
        })
    }
}

fn undo(filters: &[Choice], chunk: &DirectChunk, bytes: usize, buffers: &Arc<Buffers>) -> Result<Buffer, Trouble> {
    let stage = |filter: &Choice| Some(Stage::unlisted(Filter::new(filter.id, &filter.parameters, None)?, true));
    let stages = filters.iter().map(stage).collect::<Option<Vec<_>>>().filter(|stages| stages.len() <= 32);
    let stages = stages.ok_or("its comment has been damaged")?;
    let pipeline = (!stages.is_empty()).then(|| Pipeline::new(stages, bytes));
    let room = pipeline.as_ref().map_or(bytes, Pipeline::capacity).max(chunk.bytes.len());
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

/// Makes `list`, which HDF5 has just copied from the dataset, say what the program asked for.
pub fn show_asked(call: &Call, dataset: Handle, list: Hid) -> Result<(), Failure> {
    let Some(record) = Record::in_force(call, dataset) else { return Ok(()) };
    let shown = call.borrow_creation(list).and_then(|list| {
        list.set_filters(record.asked.as_deref().unwrap_or_default())?;
        if record.asked.is_some() { Ok(()) } else { list.set_chunk(None) }
    });
    shown.map_err(|failed| record.explain(call, dataset, &failed.to_string()))
}

/// The program sizes its buffer by what the file holds, which a chunk in the form that it expects could overrun.
pub fn refuse_chunk_read(call: &Call, dataset: Handle) -> Result<(), Failure> {
    let trouble = "its chunks cannot be read directly while the file is writable";
    Record::in_force(call, dataset).map_or(Ok(()), |record| Err(record.explain(call, dataset, trouble)))
}

/// HDF5 would have refused it for the contiguous dataset that the program asked for. `new` takes the rank.
pub fn refuse_resize(call: &Call, dataset: Handle, new: impl FnOnce(usize) -> Dims) -> Result<(), Failure> {
    let is_changed = || call.extents(dataset).is_ok_and(|(extent, _)| new(extent.len()) != extent);
    match Record::in_force(call, dataset) {
        Some(Record { asked: None, .. }) if is_changed() => Err("dataset has contiguous storage".into()),
        _ => Ok(()),
    }
}

/// Runs the program's own change of a comment, and puts our line back after it. `enter` lends a [`Call`].
pub fn keeping_record(
    (object, at): (Handle, &Location),
    enter: impl Fn(&mut dyn FnMut(&Call)),
    forward: impl FnOnce() -> Status,
) -> Status {
    let mut record = None;
    enter(&mut |call| record = Record::parse(&call.comment(object, at)));
    let mut status = forward();
    if let (Some(record), 0..) = (record, status) {
        enter(&mut |call| {
            let theirs = call.comment(object, at);
            let comment = format!("{}\n{}", theirs.replace(&record.line(), "").trim_end(), record.line());
            status = call.set_comment(object, at, comment.trim_start_matches('\n')).map_or(-1, |()| status);
        });
    }
    status
}
