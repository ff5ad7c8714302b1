//! Why a read or write was left to HDF5, with our filters or without.

/// A reason to leave the direct route. [`Reason::key`] gives each one's wording in the report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Disabled,
    NotChunked,
    Virtual,
    NoFilters,
    UnknownFilter,
    SerialFilter,
    Lossy,
    BloscVariables,
    MissingFilter,
    UnfilteredEdges,
    ChunkTooLarge,
    UndefinedFill,
    VariableLength,
    Mpi,
    Driver,
    Swmr,
    PageBuffer,
    ReadOnly,
    OpenNatively,
    Transform,
    FilterCallback,
    ChecksumsOff,
    Conversion,
    ConversionCallback,
    Selection,
    SelectionTooLarge,
    EmptySelection,
    InvalidCall,
    OnlyChunk,
    UnusualChunk,
    Alternating,
    Sparse,
    OtherDataset,
    ShuttingDown,
    ShortOfMemory,
    UntestedHdf5,
    OldHdf5,
    QueryFailed,
}

impl Reason {
    /// Whether the reason is that there is nothing to filter.
    pub fn is_unfiltered(self) -> bool {
        matches!(self, Reason::NotChunked | Reason::NoFilters)
    }

    /// Whether a call that is left to HDF5 for this reason may take the hooked route.
    pub fn allows_hooks(self) -> bool {
        use Reason::*;
        let has_nothing_to_filter = matches!(self, NotChunked | NoFilters | EmptySelection | Sparse);
        let will_fail = matches!(self, MissingFilter | ReadOnly | InvalidCall | QueryFailed);
        let is_not_ours =
            matches!(self, Disabled | OpenNatively | ShuttingDown | ShortOfMemory | UntestedHdf5 | ChunkTooLarge);
        !(has_nothing_to_filter || will_fail || is_not_ours)
    }

    /// The key under `forwarded_because` and `hooked_because`. Programs rely on these: never reword one.
    pub fn key(self) -> &'static str {
        match self {
            Self::Disabled => "disabled",
            Self::NotChunked => "not chunked",
            Self::Virtual => "virtual dataset",
            Self::NoFilters => "no filters",
            Self::UnknownFilter => "unknown filter, run on the calling thread",
            Self::SerialFilter => "filter needs the calling thread",
            Self::Lossy => "lossy filter",
            Self::BloscVariables => "Blosc's variables are set",
            Self::MissingFilter => "missing filter",
            Self::UnfilteredEdges => "unfiltered edge chunks",
            Self::ChunkTooLarge => "chunk too large",
            Self::UndefinedFill => "undefined fill value",
            Self::VariableLength => "variable-length or reference type",
            Self::Mpi => "MPI driver",
            Self::Driver => "file driver",
            Self::Swmr => "SWMR",
            Self::PageBuffer => "page buffer",
            Self::ReadOnly => "read-only file",
            Self::OpenNatively => "file also open without the connector",
            Self::Transform => "data transform",
            Self::FilterCallback => "filter callback",
            Self::ChecksumsOff => "checksums disabled",
            Self::Conversion => "type conversion",
            Self::ConversionCallback => "conversion callback",
            Self::Selection => "unsupported selection",
            Self::SelectionTooLarge => "selection too large",
            Self::EmptySelection => "empty selection",
            Self::InvalidCall => "invalid call",
            Self::OnlyChunk => "overwrites the only chunk",
            Self::UnusualChunk => "unusual stored chunk",
            Self::Alternating => "alternates with forwarded calls",
            Self::Sparse => "reads chunks that were never written",
            Self::OtherDataset => "another dataset in the call",
            Self::ShuttingDown => "HDF5 is shutting down",
            Self::ShortOfMemory => "short of memory",
            Self::UntestedHdf5 => "untested HDF5",
            Self::OldHdf5 => "HDF5 before 1.14",
            Self::QueryFailed => "an HDF5 query failed",
        }
    }
}
