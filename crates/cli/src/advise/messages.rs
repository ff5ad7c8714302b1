//! What the command and its readers tell each other, as lines of JSON.

use serde::{Deserialize, Serialize};

/// What a reader is to do with its file. Each task gets one result, in order.
#[derive(Deserialize, Serialize)]
pub enum Request {
    /// Gives an [`Entry`] for each thing found. Attributes are looked at only if coordinates are to be found.
    List { finds_coordinates: bool },
    /// Gives a [`Values`] for each task.
    Examine(Vec<Task>),
    /// Gives a [`Measurement`] for each task.
    Measure(Vec<Task>),
    /// Gives a [`Slice`] for each task, before and after the task's only candidate.
    Draw(Vec<Task>),
}

#[derive(Deserialize, Serialize)]
pub enum Reply<T> {
    /// The reader has not hung.
    Working,
    Item(T),
    Done,
    Failed(String),
}

#[derive(Deserialize, Serialize)]
pub struct Task {
    /// The dataset's path, as HDF5 has it.
    pub name: Vec<u8>,
    /// About how many raw bytes to sample.
    pub allowance: u64,
    /// Each candidate's filters, as in a rule.
    pub candidates: Vec<String>,
}

#[derive(Deserialize, Serialize)]
pub enum Entry {
    Dataset(Dataset),
    /// A name that an attribute lists as a coordinate or a bound.
    Coordinate(String),
    /// The id of a plugin filter that may be proposed, and that this HDF5 lacks.
    MissingPlugin(u32),
}

#[derive(Default, Deserialize, Serialize)]
pub struct Dataset {
    pub name: Vec<u8>,
    /// The path of each hard link to the dataset, as rules see it.
    pub paths: Vec<String>,
    pub layout: Layout,
    /// The datatype as the user is shown it.
    pub type_name: String,
    /// The bytes that the values take in the file.
    pub stored: u64,
    /// Whether the dataset's own attributes show it to be a coordinate.
    pub is_declared_coordinate: bool,
    /// Whether the dataset has the attribute of one that a rule has made lossy.
    pub is_labelled_lossy: bool,
    /// The rule that the dataset was created under, if one changed it.
    pub earlier_rule: Option<String>,
    /// Why the values cannot be read.
    pub problem: Option<String>,
}

/// All that decides what a lossless rule does to a dataset.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Layout {
    pub extent: Vec<u64>,
    /// The size of an element in bytes.
    pub element: usize,
    pub is_float: bool,
    pub storage: Storage,
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub enum Storage {
    Contiguous,
    Chunked {
        chunk: Vec<u64>,
        filters: Vec<StoredFilter>,
    },
    /// Every rule leaves the dataset alone, for this reason.
    LeftAlone(String),
    /// The dataset cannot be opened.
    #[default]
    Unknown,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct StoredFilter {
    pub id: u32,
    pub flags: u32,
    pub parameters: Vec<u32>,
}

/// What a sample shows of a dataset's floats.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Values {
    /// The lowest and the highest value, without marks and outliers; none if too few values differ to tell.
    pub range: Option<[f64; 2]>,
    /// The farthest value that was left out of the range although nothing declares it missing.
    pub outlier: Option<f64>,
    /// Whether the values lie along one axis, and only rise or only fall in some part of the sample.
    pub is_ordered: bool,
    /// Whether the values are whole numbers, but for any marks.
    pub are_whole: bool,
    /// Whether an outlier recurs, as a mark would, that is not among the extremes which a lossy rule keeps.
    pub has_exposed_mark: bool,
}

#[derive(Deserialize, Serialize)]
pub struct Measurement {
    /// The raw bytes that were sampled.
    pub sampled: u64,
    /// The raw bytes of all the values that are stored, which is an estimate if some chunks were never written.
    pub raw: u64,
    /// A trial for each candidate that would change the dataset.
    pub trials: Vec<Trial>,
}

/// One candidate, run on a sample.
#[derive(Clone, Deserialize, Serialize)]
pub struct Trial {
    pub candidate: String,
    /// The size of the values under the candidate, as a multiple of their size now.
    pub share: f64,
    /// The raw bytes that one core encodes in a second, and that it decodes.
    pub write_speed: f64,
    pub read_speed: f64,
    pub largest_error: f64,
    /// The share of all the values that the candidate makes zero.
    pub zeroed: f64,
}

/// A part of a dataset, as pictures.
#[derive(Deserialize, Serialize)]
pub struct Slice {
    /// The part, as numpy would index it.
    pub selection: String,
    /// The values at the two ends of the scale.
    pub scale: [f64; 2],
    pub before: Picture,
    /// None if the candidate changes no value of the part.
    pub change: Option<Change>,
}

#[derive(Deserialize, Serialize)]
pub struct Change {
    pub after: Picture,
    pub error: Picture,
    /// The largest error in the part, which is at both ends of the error's scale.
    pub largest_error: f64,
}

#[derive(Deserialize, Serialize)]
pub enum Picture {
    /// A PNG file in base 64.
    Image(String),
    /// Heights from zero to one, or none for a missing value.
    Line(Vec<Option<f32>>),
}
