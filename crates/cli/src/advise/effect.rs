//! Foresees what the connector would make of a dataset that a program creates again under a rule.

use h5jet::decisions::{MIN_BYTES, chunk_for, completed, with_checksum};
use h5jet::runtime::report::rules::{ALREADY, KEPT};
use h5jet::runtime::settings::rules::Rule;
use h5jet_core::codec::{FilterSpec, chunk_bytes, id};
use h5jet_core::grid::{Dims, volume};

use super::messages::{Layout, Storage, StoredFilter};

const FOREIGN: &str = "with filters of its own that h5jet cannot undo";
/// About how much a changed dataset's header grows, with its filters and the record of the rule.
const RECORD_BYTES: u64 = 256;
/// About how much the attribute of a lossy dataset takes.
const ATTRIBUTE_BYTES: u64 = 128;
/// The most children of a node in HDF5's oldest and largest chunk index, and how many a node has once it has split.
const NODE_ENTRIES: u64 = 64;
const SPLIT_NODE_ENTRIES: u64 = 56;

impl Layout {
    /// The size of all the elements, whether or not they are stored.
    pub fn raw_bytes(&self) -> u64 {
        self.bytes_of(&self.extent)
    }

    pub fn bytes_of(&self, shape: &[u64]) -> u64 {
        volume(shape).unwrap_or(u64::MAX).saturating_mul(self.element as u64)
    }

    pub fn filters(&self) -> &[StoredFilter] {
        if let Storage::Chunked { filters, .. } = &self.storage { filters } else { &[] }
    }

    /// The shape of the chunks under any rule that changes the dataset, or why no rule does.
    pub fn chunk_under_rules(&self) -> Result<Dims, &str> {
        let chunk = match &self.storage {
            Storage::LeftAlone(why) => return Err(why),
            Storage::Unknown => return Err("that cannot be opened"),
            Storage::Contiguous if self.raw_bytes() < MIN_BYTES => return Err("contiguous and under 2 KiB"),
            Storage::Contiguous => chunk_for(&self.extent, self.element),
            Storage::Chunked { chunk, .. } => Dims::from_slice(chunk),
        };
        let bytes = chunk_bytes(&chunk, self.element).filter(|bytes| *bytes > 0).ok_or("with chunks over 1 GiB")?;
        self.asked(bytes).ok_or(FOREIGN)?;
        Ok(chunk)
    }

    /// The filters that the program asked for, with their full parameters; none if h5jet cannot undo one.
    fn asked(&self, chunk_bytes: usize) -> Option<Vec<FilterSpec>> {
        let complete = |StoredFilter { id, flags, parameters }: &StoredFilter| {
            // Bitshuffle puts its version and the element's size before the program's parameters.
            let own = if *id == id::BITSHUFFLE { parameters.len().min(3) } else { 0 };
            let spec = FilterSpec { id: *id, flags: *flags, parameters: parameters[own..].into() };
            completed(&spec, self.element, chunk_bytes)
        };
        self.filters().iter().map(complete).collect()
    }

    /// The filters that the dataset would have under a rule, checksums included, or why the rule leaves it alone.
    pub fn filters_under(&self, rule: &Rule) -> Result<Vec<FilterSpec>, &str> {
        let filters = rule.filters.as_ref().ok_or(KEPT)?;
        let bytes = self.bytes_of(&self.chunk_under_rules()?) as usize;
        if matches!(self.storage, Storage::Contiguous) {
            return Ok(filters.clone());
        }
        let asked = self.asked(bytes).ok_or(FOREIGN)?;
        let complete = |filter: &FilterSpec| completed(filter, self.element, bytes).unwrap_or_else(|| filter.clone());
        let given = with_checksum(&asked, filters, complete);
        let given = given.ok_or("with filters whose chunks could pass for the rule's")?;
        if !rule.is_lossy() && given.iter().map(complete).eq(asked) { Err(ALREADY) } else { Ok(given) }
    }

    /// About how much the file's metadata grows when a rule changes this dataset, whose values take `stored` bytes.
    pub fn overhead(&self, stored: u64, rule: &Rule) -> u64 {
        let chunks = |chunk: &[u64]| stored.div_ceil(self.bytes_of(chunk).max(1));
        let index = match &self.storage {
            Storage::Contiguous => {
                let key = 8 * (self.extent.len() as u64 + 2);
                let chunks = chunks(&chunk_for(&self.extent, self.element));
                let nodes = if chunks <= NODE_ENTRIES { 1 } else { chunks / SPLIT_NODE_ENTRIES + 2 };
                nodes * (24 + key + NODE_ENTRIES * (key + 8))
            }
            // The newer indices hold a size and a mask only for a chunk that is filtered.
            Storage::Chunked { chunk, filters } if filters.is_empty() => 8 * chunks(chunk),
            _ => 0,
        };
        index + RECORD_BYTES + if rule.is_lossy() { ATTRIBUTE_BYTES } else { 0 }
    }
}
