//! A held chunk's bytes.

use super::Error;
use crate::codec::Chunk;
use crate::memory::Buffer;
use crate::pool::{Lane, Task};

/// A chunk's bytes, which a worker may still be making.
pub enum Bytes<T = Buffer> {
    Coming(Task<Result<T, Error>>),
    Here(Result<T, Error>),
}

impl<T: Send + 'static> Bytes<T> {
    pub fn finish(self, lane: &mut Lane) -> Result<T, Error> {
        match self {
            Bytes::Coming(task) => lane.finish(task)?,
            Bytes::Here(result) => result,
        }
    }

    pub fn wait(&mut self, lane: &mut Lane) -> Result<&T, Error> {
        if let Bytes::Coming(_) = self {
            *self = Bytes::Here(std::mem::replace(self, Bytes::Here(Err(Error::NeedsHdf5))).finish(lane));
        }
        let Bytes::Here(result) = self else { unreachable!("just finished") };
        result.as_ref().map_err(Error::clone)
    }
}

/// A chunk that the parent process had not stored when it forked.
pub enum Inherited {
    Raw(Buffer),
    Encoded(Bytes<Chunk>),
}

impl Inherited {
    pub fn raw(&self) -> Option<&Buffer> {
        if let Inherited::Raw(raw) = self { Some(raw) } else { None }
    }

    pub fn encoded(&mut self) -> Option<&mut Bytes<Chunk>> {
        if let Inherited::Encoded(bytes) = self { Some(bytes) } else { None }
    }
}
