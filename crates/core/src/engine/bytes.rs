//! A held chunk's bytes.

use super::Error;
use crate::codec::Chunk;
use crate::memory::Buffer;
use crate::pool::{Lane, Task};

/// A chunk's bytes, which a worker may still be making.
pub enum ChunkBytes<T = Buffer> {
    Coming(Task<Result<T, Error>>),
    Here(Result<T, Error>),
}

impl<T: Send + 'static> ChunkBytes<T> {
    pub fn finish(self, lane: &mut Lane) -> Result<T, Error> {
        match self {
            ChunkBytes::Coming(task) => lane.finish(task)?,
            ChunkBytes::Here(result) => result,
        }
    }

    pub fn wait(&mut self, lane: &mut Lane) -> Result<&T, Error> {
        if let ChunkBytes::Coming(_) = self {
            *self = ChunkBytes::Here(std::mem::replace(self, ChunkBytes::Here(Err(Error::NeedsHdf5))).finish(lane));
        }
        let ChunkBytes::Here(result) = self else { unreachable!("just finished") };
        result.as_ref().map_err(Error::clone)
    }
}

/// A chunk that the parent process had not stored when it forked.
pub enum Inherited {
    Raw(Buffer),
    Encoded(ChunkBytes<Chunk>),
}

impl Inherited {
    pub fn raw(&self) -> Option<&Buffer> {
        if let Inherited::Raw(raw) = self { Some(raw) } else { None }
    }

    pub fn encoded(&mut self) -> Option<&mut ChunkBytes<Chunk>> {
        if let Inherited::Encoded(bytes) = self { Some(bytes) } else { None }
    }
}
