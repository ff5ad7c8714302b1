//! The advice, as every form of output has it. The names of the fields are the keys of the JSON.

use std::cmp::Reverse;

use h5jet::runtime::stderr::printable;
use h5jet_core::codec::id;
use serde::Serialize;

use super::bounds::NOT_SAMPLED;
use super::candidates::{self, Candidate};
use super::compose::{Rules, earlier_rules};
use super::finding::{Finding, LARGE_BYTES};
use super::messages::{Layout, Storage, StoredFilter, Trial};
use super::numbers::{self, percent, short, size};
use super::study::Study;
use crate::survey::Found;

/// The share of a dataset's values from which the user is told that they would become zero.
const NOTABLE_ZEROED: f64 = 0.05;
/// The most earlier rules that a note lists.
const MAX_LISTED: usize = 8;
/// A generous size for a dataset's header and index.
const HEADER_BYTES: u64 = 8 << 10;

#[derive(Serialize)]
pub struct Advice<'a> {
    /// The HDF5 that read the files, and whose it is.
    pub hdf5: String,
    pub error: Option<f64>,
    pub bits: Option<u32>,
    pub files: Vec<FileAdvice<'a>>,
    /// The size of the files that could be read, now and under the rules.
    pub bytes: u64,
    pub predicted_bytes: u64,
    pub rules: Option<&'a str>,
    /// The option that gives those rules, quoted for a shell.
    pub option: Option<String>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct FileAdvice<'a> {
    pub path: String,
    pub error: Option<&'a str>,
    pub bytes: u64,
    pub predicted_bytes: u64,
    /// Whether the file has no large dataset, and the rules change little in it.
    pub too_small: bool,
    /// The datasets, largest first.
    pub datasets: Vec<DatasetAdvice<'a>>,
}

#[derive(Serialize)]
pub struct DatasetAdvice<'a> {
    /// The dataset's position among the findings.
    #[serde(skip)]
    pub position: usize,
    #[serde(skip)]
    pub is_large: bool,
    pub path: &'a str,
    pub r#type: &'a str,
    pub shape: &'a [u64],
    /// The filters that the dataset has now.
    pub filters: String,
    #[serde(skip)]
    pub readers: String,
    pub bytes: u64,
    pub raw_bytes: Option<u64>,
    pub sampled_bytes: u64,
    pub range: Option<[f64; 2]>,
    /// The filters that the rules give the dataset; none if they leave it as it is.
    pub advised: Option<&'a str>,
    pub predicted_bytes: u64,
    /// About how much the file's metadata grows with that change.
    pub overhead_bytes: u64,
    pub error: Option<&'a str>,
    pub notes: Vec<String>,
    pub candidates: Vec<CandidateAdvice<'a>>,
}

#[derive(Serialize)]
pub struct CandidateAdvice<'a> {
    pub filters: &'a str,
    pub bytes: u64,
    pub ratio: f64,
    pub write_bytes_per_second: f64,
    pub read_bytes_per_second: f64,
    pub largest_error: f64,
    pub readers: String,
}

impl<'a> Advice<'a> {
    pub fn new(study: &'a Study, rules: &'a Rules, hdf5: &Found) -> Advice<'a> {
        let mut findings = study.findings.iter().enumerate().peekable();
        let mut files = Vec::new();
        for (number, file) in study.files.iter().enumerate() {
            let own = std::iter::from_fn(|| findings.next_if(|(_, finding)| finding.file == number));
            let describe = |(at, finding)| DatasetAdvice::new(at, finding, rules, study.options.is_lossy());
            let mut datasets: Vec<_> = own.map(describe).collect();
            datasets.sort_by_key(|dataset| Reverse(dataset.bytes));
            let saved = datasets.iter().map(|it| it.bytes.saturating_sub(it.predicted_bytes + it.overhead_bytes)).sum();
            let matters = saved >= LARGE_BYTES || datasets.iter().any(|dataset| dataset.is_large);
            let bytes = if file.error.is_none() { file.bytes } else { 0 };
            files.push(FileAdvice {
                path: file.path.display().to_string(),
                error: file.error.as_deref(),
                bytes,
                predicted_bytes: bytes.saturating_sub(saved),
                too_small: file.error.is_none() && !matters,
                datasets,
            });
        }
        let text = Some(rules.text.as_str()).filter(|text| !text.is_empty());
        let quoted = |text| shlex::try_quote(text).expect("a pattern has no NUL");
        let mut advice = Advice {
            hdf5: format!("{} of {}", hdf5.version, hdf5.user),
            error: study.options.error,
            bits: study.options.bits,
            bytes: files.iter().map(|file| file.bytes).sum(),
            predicted_bytes: files.iter().map(|file| file.predicted_bytes).sum(),
            files,
            rules: text,
            option: text.map(|text| format!("--compress {}", quoted(text))),
            notes: Vec::new(),
        };
        advice.notes = advice.notes(study, rules, hdf5);
        advice
    }

    fn datasets(&self) -> impl Iterator<Item = &DatasetAdvice<'a>> {
        self.files.iter().flat_map(|file| &file.datasets)
    }

    /// Whether every file, and every dataset that was tried, could be read.
    pub fn is_complete(&self) -> bool {
        self.files.iter().all(|file| file.error.is_none()) && self.datasets().all(|dataset| dataset.error.is_none())
    }

    fn notes(&self, study: &Study, rules: &Rules, hdf5: &Found) -> Vec<String> {
        let used = h5jet::runtime::settings::rules::parse(&rules.text).unwrap_or_default();
        let uses = |id: u32| used.iter().flat_map(|rule| rule.filters.iter().flatten()).any(|filter| filter.id == id);
        let mut notes = Vec::new();
        if used.iter().any(|rule| rule.is_lossy()) {
            notes.push("These rules lose precision. Do not use them for restart files or running sums.".into());
        }
        let mut earlier = earlier_rules(&study.findings);
        earlier.retain(|rule| used.iter().all(|own| own.text != rule.text));
        if !earlier.is_empty() {
            let texts: Vec<_> = earlier.iter().take(MAX_LISTED).map(|rule| printable(&rule.text)).collect();
            let (texts, more) = (texts.join(";"), if earlier.len() > MAX_LISTED { " and others" } else { "" });
            notes.push(format!(
                "The sizes count on rules that the files were written under, and that are not repeated here: \
                 {texts}{more}. For advice that stands alone, give files that were written without rules."
            ));
        }
        let is_contiguous =
            |it: &DatasetAdvice| matches!(study.findings[it.position].dataset.layout.storage, Storage::Contiguous);
        if self.datasets().any(|it| it.advised.is_some() && is_contiguous(it)) {
            notes.push(
                "Contiguous datasets would get chunks. Spare one with `keep` if the program reopens the file for each \
                 small write, which would leave old copies of its chunks behind."
                    .into(),
            );
        }
        for file in self.files.iter().filter(|file| file.datasets.iter().any(|dataset| dataset.is_large)) {
            let values: u64 = file.datasets.iter().map(|dataset| dataset.bytes + HEADER_BYTES).sum();
            if file.bytes > 2 * values {
                let (path, rest) = (printable(&file.path), size(file.bytes - values));
                notes.push(format!(
                    "About {rest} of {path} is not its datasets' values. If that is dead space, h5repack frees it."
                ));
            }
        }
        for name in study.missing_plugins.iter().filter(|id| uses(**id)).map(|id| id::name(*id)) {
            notes.push(format!(
                "The program needs the {name} plugin, which this HDF5 does not find: import hdf5plugin, or add the \
                 plugin's folder to HDF5_PLUGIN_PATH."
            ));
        }
        if hdf5.version.is_wrapped() && !used.is_empty() {
            notes.push(format!("Rules need HDF5 1.14 or later, and {} has {}.", hdf5.user, hdf5.version));
        }
        let estimated = self.datasets().filter(|it| it.advised.is_some() && it.sampled_bytes == 0).count();
        if estimated > 0 {
            notes.push(format!("The saving in {estimated} datasets is estimated from sampled datasets like them."));
        }
        let is_unseen = |it: &&Finding| it.exact_because == Some(NOT_SAMPLED) && it.can_be_sampled();
        let unseen = study.findings.iter().filter(is_unseen).count();
        if unseen > 0 && study.options.is_lossy() {
            notes.push(format!("{unseen} datasets of floats stay exact, since there were too many to sample."));
        }
        if rules.is_cut_short {
            notes.push("More could be saved, but there can be only 256 rules.".into());
        }
        let is_float = |it: &Finding| it.dataset.layout.is_float && it.is_large() && it.exact_because.is_none();
        if !study.options.is_lossy() && study.findings.iter().any(is_float) {
            notes.push("If the floats may lose precision, try --error 1e-3.".into());
        }
        notes
    }

    /// What may be lost, as a sentence.
    pub fn goal(&self) -> String {
        match (self.error, self.bits) {
            (Some(share), _) => format!("Errors may reach {}% of each variable's range.", short(share * 100.0)),
            (_, Some(bits)) => format!("Floats keep {bits} bits of their mantissas."),
            _ => "Nothing is lost.".into(),
        }
    }

    /// What the rules would save, as a sentence.
    pub fn saving(&self) -> String {
        let (now, after) = (self.bytes, self.predicted_bytes);
        let (saved, share) = (size(now - after), percent(now - after, now));
        match self.rules {
            Some(_) => format!("This would save {saved} ({share}): {} would become {}.", size(now), size(after)),
            None if self.files.iter().all(|file| file.error.is_some()) => "No file could be read.".into(),
            None => "No rule was found that would save enough to matter.".into(),
        }
    }
}

impl<'a> DatasetAdvice<'a> {
    fn new(position: usize, finding: &'a Finding, rules: &'a Rules, is_lossy: bool) -> DatasetAdvice<'a> {
        let (dataset, layout) = (&finding.dataset, &finding.dataset.layout);
        let given = rules.filters[position].as_ref();
        let change = finding.candidates.iter().find(|candidate| Some(&candidate.text) == given);
        let change = change.and_then(|candidate| Some((candidate, finding.trial(candidate)?)));
        let describe = |candidate: &'a Candidate| {
            let (trial, raw) = (finding.trial(candidate)?, finding.raw?);
            let bytes = finding.bytes_after(trial);
            Some(CandidateAdvice {
                filters: &candidate.text,
                bytes,
                ratio: raw as f64 / bytes.max(1) as f64,
                write_bytes_per_second: trial.write_speed,
                read_bytes_per_second: trial.read_speed,
                largest_error: trial.largest_error,
                readers: candidate.readers(),
            })
        };
        DatasetAdvice {
            position,
            is_large: finding.is_large(),
            path: finding.path(),
            r#type: &dataset.type_name,
            shape: &layout.extent,
            filters: filters_now(layout),
            readers: candidates::readers(layout.filters().iter().map(|filter| filter.id)),
            bytes: dataset.stored,
            raw_bytes: finding.raw,
            sampled_bytes: finding.sampled,
            range: finding.values.and_then(|values| values.range),
            advised: change.map(|(candidate, _)| candidate.text.as_str()),
            predicted_bytes: change.map_or(dataset.stored, |(_, trial)| finding.bytes_after(trial)),
            overhead_bytes: change.map_or(0, |(candidate, _)| layout.overhead(dataset.stored, &candidate.rule)),
            error: dataset.problem.as_deref(),
            notes: notes_on(finding, change.map(|(_, trial)| trial), is_lossy),
            candidates: finding.candidates.iter().filter_map(describe).collect(),
        }
    }

    /// The type, the shape and the share that was sampled.
    pub fn summary(&self) -> String {
        let sampled = match self.raw_bytes {
            Some(raw) if self.sampled_bytes < raw => format!("sampled {}", size(self.sampled_bytes)),
            _ => String::new(),
        };
        let range = self.range.map(|[low, high]| format!("from {} to {}", short(low), short(high)));
        let parts = [self.r#type.into(), numbers::shape(self.shape), range.unwrap_or_default(), sampled];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ")
    }

    /// The rows of the dataset's table: how it is now, and then each candidate.
    pub fn rows(&self) -> Vec<Row> {
        let ratio_now = self.raw_bytes.map(|raw| numbers::ratio(raw as f64 / self.bytes.max(1) as f64));
        let row = |filters: String, bytes, ratio, readers: &str| Row {
            is_advised: Some(filters.as_str()) == self.advised,
            bytes,
            cells: [filters, size(bytes), ratio, String::new(), String::new(), String::new(), readers.into()],
        };
        let now = row(format!("now: {}", self.filters), self.bytes, ratio_now.unwrap_or_default(), &self.readers);
        let mut rows = vec![Row { is_advised: self.advised.is_none(), ..now }];
        for it in &self.candidates {
            let mut row = row(it.filters.into(), it.bytes, numbers::ratio(it.ratio), &it.readers);
            let speeds = [it.write_bytes_per_second, it.read_bytes_per_second].map(numbers::speed);
            ([row.cells[3], row.cells[4]], row.cells[5]) = (speeds, short(it.largest_error));
            rows.push(row);
        }
        if let Some(advised) = self.advised.filter(|_| self.candidates.is_empty()) {
            rows.push(row(advised.into(), self.predicted_bytes, String::new(), ""));
        }
        rows
    }
}

pub const COLUMNS: [&str; 7] = ["Filters", "Size", "Ratio", "Write", "Read", "Largest error", "Read by"];

pub struct Row {
    pub is_advised: bool,
    pub bytes: u64,
    /// The text in each of the [`COLUMNS`].
    pub cells: [String; 7],
}

fn filters_now(layout: &Layout) -> String {
    let name = |filter: &StoredFilter| match (filter.id, &filter.parameters[..]) {
        (id::DEFLATE | id::ZSTD | id::BZIP2, [level]) => format!("{}:{level}", id::name(filter.id)),
        _ => id::name(filter.id),
    };
    match (&layout.storage, layout.filters()) {
        (Storage::LeftAlone(_) | Storage::Unknown, _) => "as it is".into(),
        (_, []) => "none".into(),
        (_, filters) => filters.iter().map(name).collect::<Vec<_>>().join("+"),
    }
}

fn notes_on(finding: &Finding, advised: Option<&Trial>, is_lossy: bool) -> Vec<String> {
    if finding.dataset.problem.is_some() {
        return Vec::new();
    }
    if let Err(why) = finding.dataset.layout.chunk_under_rules() {
        return vec![format!("Rules leave it alone, as it is {}.", why.replacen("with ", "stored with ", 1))];
    }
    let mut notes = Vec::new();
    if finding.sampled == 0 && finding.can_be_sampled() {
        let basis = if finding.trials.is_empty() { "" } else { ", and is judged by datasets like it" };
        notes.push(format!("It was not sampled{basis}."));
    }
    if is_lossy && let Some(why) = finding.exact_because {
        notes.push(format!("It stays exact: {why}."));
    } else if is_lossy && let Some(outlier) = finding.values.and_then(|values| values.outlier) {
        notes.push(format!("The range leaves out values that lie far from the rest, as far as {}.", short(outlier)));
    }
    if let Some(trial) = advised.filter(|trial| trial.zeroed >= NOTABLE_ZEROED) {
        let share = (trial.zeroed * 100.0).round();
        notes.push(format!("{share}% of its values are under the error, and would become zero; --bits keeps those."));
    }
    notes
}
