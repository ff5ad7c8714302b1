//! Applies `H5JET_COMPRESS` to the datasets that a program creates.

use std::ffi::{CStr, c_int};

use h5jet_core::codec::{FilterSpec, Method, chunk_bytes, id};
use h5jet_core::grid::{Dims, volume};
use h5jet_hdf5::abi::Hid;
use h5jet_hdf5::{Creation, Failed, Handle, ObjectAt, StorageLayout, TypeFacts};

use super::{Record, Rules, coordinates, forms, labels, record};
use crate::policy::hdf5::Metadata;
use crate::runtime::report::rules::{ALREADY, KEPT, RuleOutcome};
use crate::runtime::settings::rules::Rule;
use crate::runtime::stderr::warn;

/// The largest chunk that a contiguous dataset is given, which every HDF5's default chunk cache can hold.
const CHUNK_BYTES: u64 = 1 << 20;
/// The size of the smallest contiguous dataset that is given chunks. A chunk index takes more than this.
pub const MIN_BYTES: u64 = 2048;

/// The arguments of the program's call.
pub struct NewDataset<'a> {
    pub parent: Handle,
    pub parent_kind: c_int,
    pub name: Option<&'a CStr>,
    pub datatype: Hid,
    pub space: Hid,
    pub creation: Hid,
}

/// What became of a dataset that a rule matched.
pub struct Attempt {
    rule: usize,
    path: String,
    pub created: Result<Handle, Obstacle>,
}

/// Why a dataset is left as the program wants it.
pub enum Obstacle {
    Unsuitable(&'static str),
    /// An obstacle that the user would not expect, and so is told of.
    Fault(String),
}

impl From<Failed> for Obstacle {
    fn from(failed: Failed) -> Obstacle {
        Obstacle::Fault(failed.to_string())
    }
}

/// Creates the dataset as the first rule that matches it says. Returns none if no rule matches.
pub fn attempt(
    rules: &Rules,
    hdf5: &dyn Metadata,
    new: &NewDataset,
    create: impl Fn(Hid) -> Option<Handle>,
) -> Option<Attempt> {
    rules.runtime.report.note_writer();
    let path = new.name.and_then(|name| hdf5.path_of(new.parent, new.parent_kind, name));
    let datatype = hdf5.type_facts(new.datatype).ok()?;
    let shown = path.as_deref().unwrap_or("a dataset with no name");
    let must_stay_exact = if datatype.float.is_none() {
        Some("not of 32- or 64-bit floats")
    } else if shown.contains("/_i_") {
        // Queries compare an index's values with the table's own.
        Some("in a PyTables index")
    } else {
        None
    };
    let may_be_coordinate = || match &path {
        None => Some("without a name, and so perhaps a coordinate"),
        Some(path) => {
            let is_pairs = hdf5.extents_of(new.space).is_ok_and(|(extent, _)| coordinates::is_shaped_as_one(&extent));
            (is_pairs || coordinates::is_named_as_one(path, |name| rules.is_listed_coordinate(name)))
                .then_some("a coordinate, bound, time or index")
        }
    };
    for (number, rule) in rules.list().iter().enumerate() {
        let is_match = match &path {
            Some(path) => rule.matches(path),
            None => takes_nameless(rules, number),
        };
        if !is_match {
            continue;
        }
        let objection = || {
            if must_stay_exact.is_some() {
                return must_stay_exact;
            }
            let why = may_be_coordinate()?;
            if rule.names_one() { None } else { Some(why) }
        };
        if rule.is_lossy()
            && let Some(why) = objection()
        {
            rules.runtime.report.count_rule(number, RuleOutcome::LeftAlone(why));
            continue;
        }
        let create_changed = || {
            let (list, record) = prepare(hdf5, rule, new, &datatype)?;
            let refused = || Obstacle::Fault(format!("HDF5 refused the filters: {}", hdf5.last_cause()));
            let dataset = create(list.id()).ok_or_else(refused)?;
            if hdf5.set_comment(ObjectAt::dataset(dataset), &record.line()).is_err() {
                warn(format_args!(
                    "cannot record that a rule changed {shown}; its chunks must not be written directly"
                ));
            } else if rule.is_lossy() && labels::add(hdf5, ObjectAt::dataset(dataset)).is_err() {
                warn(format_args!("cannot give {shown} the attribute that says that a rule has made it lossy"));
            }
            Ok(dataset)
        };
        let created = create_changed();
        return Some(Attempt { rule: number, path: shown.into(), created });
    }
    None
}

/// Whether the rule at position `number` matches a dataset without a name. Such a dataset could later get any name,
/// including a name that an earlier rule is there to spare.
fn takes_nameless(rules: &Rules, number: usize) -> bool {
    let rule = &rules.list()[number];
    let mut earlier = rules.list()[..number].iter().filter(|rule| !rule.matches_all());
    if rule.is_lossy() || !rule.matches_all() {
        rules.warn_of_nameless();
    }
    rule.matches_all() && !earlier.any(|earlier| earlier.filters.is_none())
}

impl Attempt {
    /// Counts the outcome, once the dataset exists one way or the other.
    pub fn report(self, rules: &Rules) {
        let outcome = match &self.created {
            Ok(_) => RuleOutcome::Changed,
            Err(Obstacle::Unsuitable(why)) => RuleOutcome::LeftAlone(why),
            Err(Obstacle::Fault(why)) => RuleOutcome::LeftAlone(why),
        };
        let is_first = rules.runtime.report.count_rule(self.rule, outcome) == 1;
        if is_first && let Err(Obstacle::Fault(why)) = &self.created {
            warn(format_args!(
                "H5JET_COMPRESS rule {} left {} as it was: {why}",
                rules.list()[self.rule].text,
                self.path
            ));
        }
    }
}

/// Makes the creation list and the record for a dataset that `rule` is to change.
fn prepare<'c>(
    hdf5: &'c dyn Metadata,
    rule: &Rule,
    new: &NewDataset,
    datatype: &TypeFacts,
) -> Result<(Creation<'c>, Record), Obstacle> {
    let require = |holds: bool, otherwise| if holds { Ok(()) } else { Err(Obstacle::Unsuitable(otherwise)) };
    let filters = rule.filters.clone().ok_or(Obstacle::Unsuitable(KEPT))?;
    // Ranks could no longer write the dataset independently.
    require(!hdf5.is_mpi(new.parent, new.parent_kind)?, "on an MPI driver")?;
    require(datatype.is_plain, "of a variable-length or reference type")?;
    let list = hdf5.copy_creation(new.creation)?;
    let (extent, max) = hdf5.extents_of(new.space)?;
    let layout = list.layout()?;
    let asked = list.filters()?;
    require(layout != StorageLayout::Other, "compact, virtual or external")?;
    require(!extent.is_empty(), "scalar or null")?;
    let bytes = |shape: &[u64]| volume(shape).unwrap_or(u64::MAX).saturating_mul(datatype.size as u64);
    let chunk = if layout == StorageLayout::Contiguous {
        // HDF5 refuses a contiguous dataset that has filters or can grow, and must go on doing so.
        require(asked.is_empty() && max == extent, "not valid")?;
        require(!filters.is_empty(), ALREADY)?;
        require(bytes(&extent) >= MIN_BYTES, "contiguous and under 2 KiB")?;
        require(!list.allocates_early()?, "contiguous and allocated early, as for writing around HDF5")?;
        list.fill_if_set()?;
        chunk_for(&extent, datatype.size)
    } else {
        require(list.filters_edges()?, "with unfiltered edge chunks")?;
        list.chunk()?
    };
    let chunk_bytes = chunk_bytes(&chunk, datatype.size).filter(|bytes| *bytes > 0);
    let chunk_bytes = chunk_bytes.ok_or(Obstacle::Unsuitable("with chunks over 1 GiB"))?;

    if rule.lossy.as_ref().is_some_and(|step| matches!(step.method, Method::Checked(_))) {
        let rank = chunk.iter().filter(|len| **len > 1).count();
        require((1..=4).contains(&rank), "with chunks of one value, or of over four dimensions")?;
        require(datatype.float.is_some_and(|float| !float.is_big_endian), "big-endian")?;
        // HDF5 would pass chunks of the fill value through the filter, unchecked.
        let fills_ahead = layout == StorageLayout::Chunked && (list.allocates_early()? || list.allocates_late()?);
        require(!fills_ahead, "allocated before it is written")?;
    }

    let foreign = "with filters of its own that h5jet cannot undo";
    require(asked.iter().all(FilterSpec::has_all_parameters), foreign)?;
    let complete = |filter: &FilterSpec| record::completed(filter, datatype.size, chunk_bytes);
    let completed = asked.iter().map(complete).collect::<Option<Vec<_>>>().ok_or(Obstacle::Unsuitable(foreign))?;
    let filters = match layout {
        StorageLayout::Chunked => {
            forms::with_checksum(&completed, &filters, |it| complete(it).unwrap_or_else(|| it.clone()))
        }
        _ => Some(filters),
    };
    let filters = filters.ok_or(Obstacle::Unsuitable("with filters whose chunks could pass for the rule's"))?;
    require(filters != asked || rule.is_lossy(), ALREADY)?;
    if let Some(missing) = filters.iter().find(|filter| !hdf5.has_filter(filter.id)) {
        let name = id::name(missing.id);
        return Err(Obstacle::Fault(format!("this HDF5 lacks the {name} filter; add its folder to HDF5_PLUGIN_PATH")));
    }
    list.set_chunk(Some(&chunk))?;
    list.set_filters(&filters)?;
    let asked = (layout == StorageLayout::Chunked).then_some(completed);
    let given = filters.iter().map(|f| f.id).collect();
    Ok((list, Record { rule: rule.text.clone(), asked, given, label: None }))
}

/// Chooses a chunk's shape: whole rows, then whole planes, and so on, since that is the order in which a contiguous
/// dataset is best used. The axis that does not fit is cut evenly.
pub fn chunk_for(extent: &[u64], element: usize) -> Dims {
    let mut chunk = Dims::from_slice(extent);
    let mut room = (CHUNK_BYTES / element as u64).max(1);
    for len in chunk.iter_mut().rev() {
        (*len, room) = (len.div_ceil(len.div_ceil(room)), (room / *len).max(1));
    }
    chunk
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_are_whole_rows_of_up_to_a_mebibyte() {
        assert_eq!(chunk_for(&[100, 73, 144], 4)[..], [20, 73, 144]);
        assert_eq!(chunk_for(&[7, 1201, 2401], 4)[..], [1, 101, 2401]);
        assert_eq!(chunk_for(&[3, 131_073], 8)[..], [1, 65_537]);
        assert_eq!(chunk_for(&[10, 10], 8)[..], [10, 10]);
        assert_eq!(chunk_for(&[5], 3 << 20)[..], [1]);
    }
}
