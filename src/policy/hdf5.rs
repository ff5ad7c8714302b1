//! All that the policy asks of HDF5. Each method is described at [`Call`]'s method of the same name, which answers it
//! in a real process. The unit tests put a fake behind [`Hdf5`] and [`Isolated`].

use std::ffi::{CStr, c_int};
use std::mem::ManuallyDrop;
use std::sync::Arc;

use h5jet_core::codec::fz::Element;
use h5jet_core::codec::{FilterSpec, Foreign};
use h5jet_core::engine::{Hooks, Registration};
use h5jet_core::grid::{Dims, Grid, Lent};
use h5jet_core::transport::{Broken, Transport};
use h5jet_hdf5::abi::Hid;
use h5jet_hdf5::{
    BorrowedFilter, BoxLoan, Call, ChunkCache, ChunkError, ChunkIndex, ChunkToStore, Chunking, Coming, Creation,
    Failed, FileNumber, FileSelection, Handle, Identity, IndependentMetadata, Intent, Mappings, Medium, Mpi, ObjectAt,
    OpenSource, Reason, Refilter, Request, Rescue, SourceFile, SourceName, Target, Token, TypeCache, TypeFacts,
};

/// Declares a trait, and implements it for [`Call`]. A method with no body calls `Call`'s own.
macro_rules! answered_by_call {
    (
        $(#[$doc:meta])* trait $name:ident $(: $base:ident)? {
            $(fn $method:ident $(<$life:lifetime>)? (&self $(, $argument:ident: $type:ty)* $(,)?) $(-> $result:ty)?;)*
        }
        $($(#[$own_doc:meta])* fn $own:ident(&$self:ident) -> $own_result:ty $body:block)*
    ) => {
        $(#[$doc])*
        pub trait $name $(: $base)? {
            $(fn $method $(<$life>)? (&self $(, $argument: $type)*) $(-> $result)?;)*
            $($(#[$own_doc])* fn $own(&self) -> $own_result;)*
        }

        impl $name for Call {
            $(#[inline]
            fn $method $(<$life>)? (&self $(, $argument: $type)*) $(-> $result)? {
                Call::$method(self $(, $argument)*)
            })*
            $(fn $own(&$self) -> $own_result $body)*
        }
    };
}

answered_by_call! {
    /// What reads, writes, barriers and closes ask. A `kind` is one of HDF5's types of id.
    trait Hdf5 {
        // Files.
        fn file_of(&self, object: Handle, kind: c_int) -> Result<Handle, Failed>;
        fn file_number(&self, object: Handle, kind: c_int) -> Result<FileNumber, Failed>;
        fn file_name(&self, dataset: Handle) -> String;
        fn file_size(&self, file: Handle) -> Result<u64, Failed>;
        fn file_access(&self, dataset: Handle) -> Result<Result<(), Reason>, Reason>;
        fn file_id(&self, file: Handle) -> Option<Hid>;
        fn medium(&self, file: Handle) -> Medium;
        fn is_mpi(&self, object: Handle, kind: c_int) -> Result<bool, Failed>;
        fn is_writable(&self, dataset: Handle) -> Result<bool, Failed>;
        fn times_open(&self, dataset: Handle) -> Option<usize>;
        fn flush_file(&self, file: Handle);

        // Datasets.
        fn identity(&self, dataset: Handle) -> Result<Identity, Failed>;
        fn independent_metadata(&self, dataset: Handle) -> Option<IndependentMetadata<'_>>;
        fn dataset_name(&self, dataset: Handle) -> String;
        fn is_linked(&self, dataset: Handle) -> bool;
        fn is_virtual(&self, dataset: Handle) -> bool;
        fn extents(&self, dataset: Handle) -> Result<(Dims, Dims), Failed>;
        fn index_kind(&self, dataset: Handle) -> Option<c_int>;
        fn chunking(&self, dataset: Handle) -> Result<Chunking, Reason>;
        fn chunk_cache(&self, dataset: Handle) -> Result<ChunkCache, Failed>;

        // Filters.
        fn filters(&self, dataset: Handle) -> Result<Vec<FilterSpec>, Failed>;
        fn all_filters_encode(&self, dataset: Handle) -> bool;
        fn has_filter(&self, id: u32) -> bool;
        fn filter_name(&self, id: u32) -> Option<String>;
        fn borrow_filter(
            &self, spec: &FilterSpec, chunk_bytes: usize, is_vouched_for: bool
        ) -> Result<(Foreign, BorrowedFilter), Reason>;
        fn is_still_usable(&self, filter: &BorrowedFilter) -> bool;

        // The program's read or write.
        fn transfer_list(&self) -> Hid;
        fn check_transfer_list(&self, verifies: bool, converts: bool) -> Result<(), Reason>;
        fn has_callbacks(&self) -> bool;
        fn request_elements(&self, request: &Request) -> Option<u64>;
        fn may_be_large_and_virtual(&self, request: &Request) -> bool;
        fn request_bytes(&self, request: &Request) -> u64;
        fn lend(&self, request: &mut Request, target: Target, types: &mut TypeCache) -> Result<Lent, Reason>;
        fn locate_box<'r>(&self, request: &'r mut Request, grid: &Grid, extent: &[u64]) -> Option<BoxLoan<'r>>;
        fn choose_copier(&self, loan: &mut BoxLoan, types: &mut TypeCache) -> Result<(), Reason>;
    }

    /// Enters an API context of its own, for work that the program did not ask for in this call.
    fn isolated(&self) -> Result<Box<dyn Isolated + '_>, Failed> {
        Ok(Box::new(self.isolate()?))
    }

    /// The questions about the hooked route and MPI files; none if this HDF5 can have neither.
    fn parallel(&self) -> Option<&dyn Parallel> {
        Some(self)
    }
}

answered_by_call! {
    /// What the hooked route asks besides.
    trait Hookable: Hdf5 {
        fn hook_filters(&self, ids: &[u32], hooks: &'static Hooks) -> Option<Vec<usize>>;
        fn use_our_fz(&self);
        fn header_address(&self, dataset: Handle) -> Option<u64>;
        fn ready_driver(&self, dataset: Handle);
        fn writes_plainly(&self) -> bool;
        fn coming(
            &self, selection: FileSelection, dataset: &Arc<Registration>, may_cover: bool, is_settled: bool
        ) -> Option<Coming>;
        fn may_slice(&self, request: &Request, lengths: &[u64]) -> bool;
        fn corners(&self, selection: FileSelection, whole: &dyn Fn() -> Option<Dims>)
            -> Option<(Dims, [Dims; 2], bool)>;
        fn mappings(&self, dataset: Handle) -> Result<Mappings, Failed>;
        fn open_source(&self, dataset: Handle, name: &SourceName) -> Option<OpenSource<'_>>;
        fn close_source(&self, file: SourceFile);
    }
}

answered_by_call! {
    /// What collective writes ask besides.
    trait Parallel: Hookable {
        fn is_collective(&self) -> bool;
        fn objection(&self, request: &Request) -> Option<&'static str>;
        fn chunk_shape(&self, dataset: Handle) -> Result<(Dims, usize), Failed>;
        fn insist_on_collective_io(&self);
        fn share_waits(&self) -> bool;
        fn rescue(&self, chunk_bytes: usize) -> Option<Rescue>;
        fn mpi(&self) -> Result<Mpi, String>;
        fn connect_ranks(&self, mpi: Mpi, file: Handle) -> Result<Box<dyn Transport>, Broken>;
        fn token(&self, dataset: Handle) -> Result<Token, Failed>;
        fn path(&self, dataset: Handle) -> Result<String, Failed>;
        fn open_if_linked(&self, file: Handle, path: &str, token: Token) -> Result<Handle, Failed>;
        fn has_open_datasets(&self, file: Handle) -> bool;
        fn prepare_refilter(&self, dataset: Handle, list: Hid, origins: &[Dims]) -> Result<Refilter<'_>, Failed>;
    }
}

answered_by_call! {
    /// What rules ask besides. These may read the file, and so run the program's code: the state must not be locked.
    trait Metadata: Parallel {
        fn path_of(&self, parent: Handle, kind: c_int, name: &CStr) -> Option<String>;
        fn type_facts(&self, datatype: Hid) -> Result<TypeFacts, Failed>;
        fn extents_of(&self, space: Hid) -> Result<(Dims, Dims), Failed>;
        fn copy_creation(&self, list: Hid) -> Result<Creation<'_>, Failed>;
        fn borrow_creation(&self, list: Hid) -> Result<ManuallyDrop<Creation<'_>>, Failed>;
        fn last_cause(&self) -> String;
        fn comment(&self, object: ObjectAt) -> String;
        fn set_comment(&self, object: ObjectAt, text: &str) -> Result<(), Failed>;
        fn has_attribute(&self, dataset: Handle, name: &CStr) -> bool;
        fn text_attribute(&self, dataset: Handle, name: &CStr) -> Result<String, Failed>;
        fn attribute_values(&self, dataset: Handle, name: &CStr) -> Result<Vec<u8>, Failed>;
        fn attribute_name(&self, attribute: Handle) -> String;
        fn attribute_text(&self, attribute: Handle) -> Result<String, Failed>;
        fn float_and_fill(&self, dataset: Handle) -> Option<(Element, Option<f64>)>;
        fn has_storage(&self, dataset: Handle) -> bool;
        fn file_intent(&self, object: ObjectAt) -> Intent;
        fn attribute_exists(&self, object: ObjectAt, name: &CStr) -> bool;
        fn add_text_attribute(&self, object: ObjectAt, name: &CStr, text: &str) -> Result<(), Failed>;
        fn remove_attribute(&self, object: ObjectAt, name: &CStr) -> Result<(), Failed>;
        fn prove_guards(&self) -> Result<(), String>;
    }
}

/// Direct chunk I/O, as [`ChunkIndex`] describes it, and closing a dataset behind the program's back.
pub trait Isolated {
    fn size(&self, chunks: &mut ChunkIndex, dataset: Handle, index: &[u64]) -> Result<Option<usize>, ChunkError>;
    fn read(&self, chunks: &ChunkIndex, dataset: Handle, index: &[u64], into: &mut [u8]) -> Result<u32, ChunkError>;
    fn write(&self, chunks: &mut ChunkIndex, dataset: Handle, chunk: ChunkToStore) -> Result<(), ChunkError>;
    fn make_way(
        &self,
        chunks: &mut ChunkIndex,
        dataset: Handle,
        index: &[u64],
        mask: u32,
        len: usize,
    ) -> Result<(), ChunkError>;
    fn abandon(&self, chunks: &mut ChunkIndex, dataset: Handle);
    /// Closes a dataset. The error is HDF5's cause.
    fn close(&self, dataset: Handle) -> Result<(), String>;
}

impl Isolated for h5jet_hdf5::Isolated<'_> {
    fn size(&self, chunks: &mut ChunkIndex, dataset: Handle, index: &[u64]) -> Result<Option<usize>, ChunkError> {
        chunks.size(self, dataset, index)
    }

    fn read(&self, chunks: &ChunkIndex, dataset: Handle, index: &[u64], into: &mut [u8]) -> Result<u32, ChunkError> {
        chunks.read(self, dataset, index, into)
    }

    fn write(&self, chunks: &mut ChunkIndex, dataset: Handle, chunk: ChunkToStore) -> Result<(), ChunkError> {
        chunks.write(self, dataset, chunk)
    }

    fn make_way(
        &self,
        chunks: &mut ChunkIndex,
        dataset: Handle,
        index: &[u64],
        mask: u32,
        len: usize,
    ) -> Result<(), ChunkError> {
        chunks.make_way(self, dataset, index, (mask, len))
    }

    fn abandon(&self, chunks: &mut ChunkIndex, dataset: Handle) {
        chunks.abandon(self, dataset);
    }

    fn close(&self, dataset: Handle) -> Result<(), String> {
        self.close_dataset(dataset)
    }
}
