//! All that h5jet asks of a running HDF5: its ABI by version, direct chunk I/O, filters and MPI.
//!
//! A [`Call`] is the right to call HDF5, and its methods are safe. Each file here adds the methods for one part of
//! HDF5.

#![warn(clippy::undocumented_unsafe_blocks)]

mod api;
mod attribute;
mod borrow;
mod boxes;
mod by_id;
mod call;
mod chunks;
mod coming;
mod creation;
mod dataset;
mod discover;
mod driver_reads;
mod errors;
mod file;
mod filter_hooks;
mod filters;
mod foreign;
mod handle;
mod hook_slots;
mod host;
mod import_shims;
mod imports;
mod label;
mod mpi;
mod mpi_waits;
mod native_class;
mod parallel;
mod proof;
mod reason;
mod request;
mod rescue;

mod silence;
mod slices;
mod sources;
mod space;
mod types;

pub use api::NEEDED;
pub use attribute::{AttributeOrder, Intent};
pub use call::{Call, Isolated};
pub use chunks::{ChunkError, ChunkIndex, ChunkToStore};
pub use coming::Coming;
pub use creation::{ObjectAt, StorageLayout, TypeFacts};
pub use dataset::{ChunkCache, Chunking, Creation, Identity};
pub use discover::{RELINK, Unsupported, discover, discover_wrapped};
pub use file::{FileNumber, Medium, escaped};
pub use filter_hooks::{HookScope, SharedWrite};
pub use slices::{SliceSpaces, Slices};
pub use sources::{Mappings, OpenSource, SourceFile, SourceMapping, SourceName, is_closing_source};

pub use borrow::BorrowedFilter;
use h5jet_loader::Library;
pub use h5jet_loader::abi;
use handle::ok;
pub use handle::{Failed, Handle};
pub use host::Host;
use host::TypePair;
pub use mpi::Mpi;
pub use parallel::Token;
pub use parallel::{IndependentMetadata, Refilter};
pub use reason::Reason;
pub use request::{BoxLoan, FileSelection, Request};
pub use rescue::Rescue;
pub use space::Target;
pub use types::TypeCache;
