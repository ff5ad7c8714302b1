//! A filter as HDF5 lists it.

/// One filter of a dataset, or of a creation list: what `H5Pset_filter` takes and `H5Pget_filter2` gives.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FilterSpec {
    pub id: u32,
    /// HDF5's `H5Z_FLAG_*` bits.
    pub flags: u32,
    pub parameters: Vec<u32>,
}

impl FilterSpec {
    /// The most parameters that HDF5 gives. A longer list has its true length, and zeros from here on.
    pub const MAX_PARAMETERS: usize = 256;
    /// `H5Z_FLAG_OPTIONAL`.
    pub const OPTIONAL: u32 = 1;

    pub fn new(id: u32, is_optional: bool, parameters: Vec<u32>) -> FilterSpec {
        FilterSpec { id, flags: if is_optional { FilterSpec::OPTIONAL } else { 0 }, parameters }
    }

    /// Whether a chunk goes on without this filter if the filter fails.
    pub fn is_optional(&self) -> bool {
        self.flags & FilterSpec::OPTIONAL != 0
    }

    pub fn has_all_parameters(&self) -> bool {
        self.parameters.len() <= FilterSpec::MAX_PARAMETERS
    }

    /// Whether this is the filter `id` with exactly these parameters, whatever its flags.
    pub fn matches(&self, id: u32, parameters: &[u32]) -> bool {
        self.id == id && self.parameters == parameters
    }
}
