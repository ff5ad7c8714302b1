//! What a call other than a read, a write or a close means for the chunks that we hold. `vol/operation.rs` classifies
//! calls.

use std::ffi::c_int;

use h5jet_core::grid::Dims;
use h5jet_hdf5::FileNumber;

/// What a call does, as far as held chunks are concerned.
#[derive(Clone, Debug)]
pub enum Effect {
    Harmless,
    /// A call on a dataset, which concerns only that dataset.
    Dataset(DatasetEffect),
    /// Flushes the file of an object of this type.
    Flush(c_int),
    /// Exposes the file's bytes.
    Expose,
    /// Reports the size of the file, or takes room in it, and so comes after what HDF5 would have stored by now.
    Measure,
    /// Removes a link, which must free a dataset that the program has closed. A path may lead into another file.
    Unlink {
        is_path: bool,
    },
    /// Copies from this file, or from any.
    Copy(Option<FileNumber>),
    /// Has HDF5 close a dataset and read it afresh, if its file is read-only.
    Refresh,
    /// Makes the moment at which a dataset closes matter from now on.
    CloseEagerly,
    /// May do anything to the object's file.
    Barrier,
}

#[derive(Clone, Debug)]
pub enum DatasetEffect {
    /// Sets this extent.
    Resize(Dims),
    Flush,
    /// Tells about the dataset's stored chunks.
    Inspect,
    /// Reads, or asks the size of, the chunk with this origin.
    ReadChunk(Dims),
    /// Writes the chunk with this origin directly.
    WriteChunk(Dims),
}

/// A call that bypasses the filters, so that the program must know what they are.
pub enum ChunkCall<'a> {
    Read,
    Write(DirectChunk<'a>),
    /// Gives the address of stored chunks.
    Locate,
}

/// A chunk that the program writes directly.
pub struct DirectChunk<'a> {
    pub origin: Dims,
    pub mask: u32,
    pub bytes: &'a [u8],
}
