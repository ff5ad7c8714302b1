//! Why the program's call fails. The message goes on HDF5's error stack.

use h5jet_core::memory::OutOfMemory;
use h5jet_core::transport::Broken;
use h5jet_core::{codec, engine};
use h5jet_guest::Panic;
use h5jet_hdf5::{ChunkError, Failed};

/// The failure of one of the program's calls. A `dataset` is described by its name and its file's. A `String` cause is
/// HDF5's own text.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    #[error("HDF5 was called from inside another HDF5 call, as by a signal handler; try again afterwards")]
    Reentered,
    #[error(transparent)]
    Panic(#[from] Panic),
    #[error(transparent)]
    Query(#[from] Failed),
    #[error("{0}")]
    Hdf5(String),
    #[error("cannot read the dataset's object header")]
    UnreadableHeader,
    #[error("the dataset was closed during the call")]
    ClosedDuringCall,
    #[error("{dataset}: {cause}")]
    Transfer { dataset: String, cause: engine::Error },

    /// The chunks are still held, and the next call that needs them tries again.
    #[error("cannot store data written to {dataset}: {cause}")]
    NotStored { dataset: String, cause: engine::Error },
    #[error("this call needs data that {dataset} had not stored when the process forked; flush before forking")]
    HeldByParent { dataset: String },
    /// The chunks are gone.
    #[error("data written to {dataset} was lost: {cause}")]
    Lost { dataset: String, cause: String },
    #[error("a dataset could not be closed: {0}")]
    NotClosed(String),

    /// HDF5's own words for resizing the contiguous dataset that the program asked for.
    #[error("dataset has contiguous storage")]
    Contiguous,
    #[error(
        "dataset {name}, which the H5JET_COMPRESS rule {rule} changed: {conflict}; to spare it, put {name}=keep first"
    )]
    ChangedByRule { name: String, rule: String, conflict: RuleConflict },

    #[error(transparent)]
    Transport(#[from] Broken),
    #[error("{0}")]
    InvalidWrite(&'static str),
    #[error("rank {0}'s part of the collective write is not valid")]
    InvalidWriteOnRank(usize),
    #[error("the collective write failed on rank {0}")]
    WriteFailedOnRank(usize),
    #[error("it failed on rank {0}")]
    StepFailedOnRank(usize),
    #[error("cannot store the merged chunks of dataset {name}: {cause}")]
    NotRecompressed { name: String, cause: Box<Failure> },
}

/// Why a call cannot be done on a dataset that a rule has changed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum RuleConflict {
    #[error("{0}")]
    Refused(&'static str),
    #[error(transparent)]
    Query(#[from] Failed),
    #[error(transparent)]
    Filter(#[from] codec::Error),
    #[error(transparent)]
    Memory(#[from] OutOfMemory),
    #[error(transparent)]
    Store(#[from] ChunkError),
}
