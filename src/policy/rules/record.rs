//! The record of a rule's change, which is the last line of the dataset's comment. Programs that list a dataset's
//! contents would meet an attribute, but do not meet a comment.

use h5jet_core::codec::{Filter, FilterSpec, id};
use h5jet_hdf5::{Handle, ObjectAt};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Rules;
use crate::policy::failure::{Failure, RuleConflict};
use crate::policy::hdf5::Metadata;
use crate::runtime::settings::{self, rules::Rule};

const PREFIX: &str = "h5jet ";

/// What a rule did to a dataset. The record is stored in files: add keys, and change none.
#[derive(Deserialize, Serialize)]
pub struct Record {
    pub rule: String,
    /// The filters that the program asked for; none if it asked for a contiguous dataset.
    #[serde(default, serialize_with = "write_filters", deserialize_with = "read_filters")]
    pub asked: Option<Vec<FilterSpec>>,
    /// The ids of the filters that the dataset was given.
    pub given: Vec<u32>,
    /// The name of the [attribute](super::labels) that we have given the dataset.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
}

/// The record's encoding of a [`FilterSpec`].
#[derive(Deserialize, Serialize)]
struct Json {
    id: u32,
    optional: bool,
    parameters: Vec<u32>,
}

fn write_filters<S: Serializer>(filters: &Option<Vec<FilterSpec>>, out: S) -> Result<S::Ok, S::Error> {
    let encode =
        |spec: &FilterSpec| Json { id: spec.id, optional: spec.is_optional(), parameters: spec.parameters.clone() };
    filters.as_ref().map(|filters| filters.iter().map(encode).collect::<Vec<_>>()).serialize(out)
}

fn read_filters<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Vec<FilterSpec>>, D::Error> {
    let decode = |json: Json| FilterSpec::new(json.id, json.optional, json.parameters);
    Ok(Option::<Vec<Json>>::deserialize(input)?.map(|filters| filters.into_iter().map(decode).collect()))
}

impl Record {
    /// The record as a line of a comment.
    pub fn line(&self) -> String {
        PREFIX.to_owned() + &serde_json::to_string(self).expect("every key is a string")
    }

    /// The record in the last line of a comment.
    pub fn parse(comment: &str) -> Option<Record> {
        serde_json::from_str(comment.lines().last()?.strip_prefix(PREFIX)?).ok()
    }

    /// The rule that the record gives the text of.
    pub(super) fn parsed_rule(&self) -> Option<Rule> {
        settings::rules::parse(&self.rule).ok()?.pop()
    }

    /// The failure of a call that the change has made impossible.
    pub(super) fn explain(self, hdf5: &dyn Metadata, dataset: Handle, conflict: RuleConflict) -> Failure {
        Failure::ChangedByRule { name: hdf5.dataset_name(dataset), rule: self.rule, conflict }
    }

    /// Reads a dataset's record. Returns none unless a rule has changed the dataset.
    pub fn of(rules: &Rules, hdf5: &dyn Metadata, dataset: Handle) -> Option<Record> {
        let _independent = hdf5.independent_metadata(dataset)?;
        if rules.runtime.settings.disable {
            return None;
        }
        let record = Record::parse(&hdf5.comment(ObjectAt::dataset(dataset)))?;
        // A program may have copied the comment to another dataset.
        let filters = hdf5.filters(dataset).ok()?;
        filters.iter().map(|filter| filter.id).eq(record.given.iter().copied()).then_some(record)
    }
}

/// A program's filter with the parameters that HDF5 would have given it. Returns none unless the filter is lossless and
/// we can decode it.
pub fn completed(filter: &FilterSpec, element: usize, chunk_bytes: usize) -> Option<FilterSpec> {
    let (element, bytes) = (element as u32, chunk_bytes as u32);
    let parameters = match (filter.id, &filter.parameters[..]) {
        (id::DEFLATE | id::FLETCHER32 | id::LZ4 | id::ZSTD | id::LZF, given) => given.into(),
        (id::SHUFFLE, _) => vec![element],
        (id::BLOSC, given) => [&[2, 2, element, bytes], given.get(4..).unwrap_or_default()].concat(),
        // Bitshuffle's plugins disagree on what more parameters would mean.
        (id::BITSHUFFLE, given) if given.len() <= 3 => [&[0, 5, element], given].concat(),
        _ => return None,
    };
    let is_decodable = Filter::new(filter.id, &parameters, None).is_some();
    is_decodable.then(|| FilterSpec { parameters, ..filter.clone() })
}
