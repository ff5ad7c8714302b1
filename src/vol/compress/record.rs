//! What a changed dataset says of the change, as the last line of its comment. Unlike an attribute, programs that list
//! a dataset's contents do not meet it.

use serde::{Deserialize, Serialize};

use crate::codec::{Filter, id};
use crate::config::Settings;
use crate::config::rules::Choice;
use crate::host::abi::Location;
use crate::host::{Call, Handle};

const PREFIX: &str = "h5jet ";

/// It is stored in files: add keys, and change none.
#[derive(Deserialize, Serialize)]
pub struct Record {
    pub rule: String,
    /// The filters that the program asked for; none if it asked for a contiguous dataset.
    pub asked: Option<Vec<Choice>>,
    /// The ids of those that it got.
    pub given: Vec<u32>,
}

impl Record {
    pub fn line(&self) -> String {
        PREFIX.to_owned() + &serde_json::to_string(self).expect("every key is a string")
    }

    pub(super) fn parse(comment: &str) -> Option<Record> {
        serde_json::from_str(comment.lines().last()?.strip_prefix(PREFIX)?).ok()
    }

    pub fn of(call: &Call, dataset: Handle) -> Option<Record> {
        let _alone = call.alone(dataset).filter(|_| !Settings::get().disable)?;
        let record = Record::parse(&call.comment(dataset, &Location::DATASET))?;
        // A program may have copied the comment to another dataset.
        let filters = call.creation(dataset).ok()?.filters().ok()?;
        filters.iter().map(|filter| filter.id).eq(record.given.iter().copied()).then_some(record)
    }
}

/// A program's filter with the parameters that HDF5 would have given it. None unless we can decode it, and it is lossless.
pub(super) fn completed(filter: &Choice, element: usize, chunk_bytes: usize) -> Option<Choice> {
    let (element, bytes) = (element as u32, chunk_bytes as u32);
    let parameters = match (filter.id, &filter.parameters[..]) {
        (id::DEFLATE | id::FLETCHER32 | id::LZ4 | id::ZSTD | id::LZF, given) => given.into(),
        (id::SHUFFLE, _) => vec![element],
        (id::BLOSC, given) => [&[2, 2, element, bytes], given.get(4..).unwrap_or_default()].concat(),
        // Its plugins disagree on what more parameters would mean.
        (id::BITSHUFFLE, given) if given.len() <= 3 => [&[0, 5, element], given].concat(),
        _ => return None,
    };
    Filter::new(filter.id, &parameters, None).map(|_| Choice { parameters, ..filter.clone() })
}
