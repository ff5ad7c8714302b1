//! Reads the files: first their lists of datasets, then the ranges of their values, and then the trials.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use h5jet::runtime::stderr::printable;
use indicatif::{ProgressBar, ProgressStyle};
use serde::de::DeserializeOwned;

use super::budget::Budget;
use super::candidates::{self, Candidate, Loss};
use super::child::Readers;
use super::finding::Finding;
use super::messages::{Entry, Measurement, Request, Task, Values};
use super::options::Options;
use super::{bounds, inputs, kin};

pub struct Study<'a> {
    pub options: &'a Options,
    readers: &'a Readers<'a>,
    progress: ProgressBar,
    pub files: Vec<StudiedFile<'a>>,
    /// The datasets of the files that could be read, file by file.
    pub findings: Vec<Finding>,
    /// The plugin filters that the HDF5 lacks.
    pub missing_plugins: BTreeSet<u32>,
}

pub struct StudiedFile<'a> {
    pub path: &'a Path,
    pub bytes: u64,
    /// Why the file cannot be read, in words that follow its name.
    pub error: Option<String>,
}

/// A task, and the position of its dataset among the findings.
pub type Job = (usize, Task);

impl<'a> Study<'a> {
    pub fn of(options: &'a Options, readers: &'a Readers) -> Study<'a> {
        let style = ProgressStyle::with_template("{spinner} {prefix} [{bar:24}] {percent}% {wide_msg}");
        let progress = ProgressBar::new(0).with_style(style.expect("the template is valid").progress_chars("=> "));
        progress.enable_steady_tick(Duration::from_millis(100));
        let mut seen = HashSet::new();
        let distinct = options.files.iter().filter(|path| inputs::identity(path).is_none_or(|file| seen.insert(file)));
        let files = distinct.map(|path| StudiedFile { path, bytes: 0, error: None }).collect();
        let mut study =
            Study { options, readers, progress, files, findings: Vec::new(), missing_plugins: BTreeSet::new() };
        let looks_at_floats = options.is_lossy() || options.html.is_some();
        study.list(looks_at_floats);
        if looks_at_floats {
            study.examine();
            study.choose_losses();
        }
        study.measure();
        study
    }

    /// Takes the progress bar off the terminal.
    pub fn finish(&self) {
        self.progress.finish_and_clear();
    }

    fn begin(&self, step: &'static str, length: u64) {
        self.progress.set_prefix(step);
        self.progress.set_position(0);
        self.progress.set_length(length);
    }

    fn ask<T: DeserializeOwned>(&self, file: usize, request: &Request, take: impl FnMut(T)) -> Result<(), String> {
        let path = self.files[file].path;
        self.progress.set_message(printable(&path.display().to_string()));
        self.readers.ask(path, request, take)
    }

    fn list(&mut self, finds_coordinates: bool) {
        self.begin("Listing", self.files.len() as u64);
        let lossless: Rc<[Candidate]> = candidates::list(None, self.options.plugins).into();
        let (mut findings, mut coordinates, mut missing) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
        for file in 0..self.files.len() {
            let take = |entry| match entry {
                Entry::Dataset(dataset) => findings.push(Finding {
                    file,
                    dataset,
                    values: None,
                    exact_because: None,
                    candidates: lossless.clone(),
                    trials: Rc::default(),
                    sampled: 0,
                    raw: None,
                }),
                Entry::Coordinate(name) => _ = coordinates.insert(name),
                Entry::MissingPlugin(id) => _ = missing.insert(id),
            };
            let list = |bytes| self.ask(file, &Request::List { finds_coordinates }, take).map(|()| bytes);
            match inputs::check(self.files[file].path).and_then(list) {
                Ok(bytes) => self.files[file].bytes = bytes,
                Err(error) => self.files[file].error = Some(error),
            }
            self.progress.inc(1);
        }
        for finding in findings.iter_mut().filter(|finding| finds_coordinates && finding.dataset.layout.is_float) {
            finding.exact_because = bounds::objection(finding, &coordinates);
        }
        (self.findings, self.missing_plugins) = (findings, missing);
        self.forget_failed_files();
    }

    fn forget_failed_files(&mut self) {
        self.findings.retain(|finding| self.files[finding.file].error.is_none());
    }

    fn readable_files(&self) -> usize {
        self.files.iter().filter(|file| file.error.is_none()).count()
    }

    /// Makes a job for each of the wanted datasets that the budget has room for.
    fn plan(&self, budget: Budget, is_wanted: impl Fn(&Finding) -> bool) -> Vec<Job> {
        let findings = &self.findings;
        let wanted: Vec<_> = (0..findings.len()).filter(|at| is_wanted(&findings[*at])).collect();
        let job = |(position, allowance): (usize, u64)| {
            let Finding { dataset, candidates, .. } = &findings[position];
            let candidates = candidates.iter().map(|candidate| candidate.text.clone()).collect();
            (position, Task { name: dataset.name.clone(), allowance, candidates })
        };
        let files = wanted.chunk_by(|a, b| findings[*a].file == findings[*b].file);
        files.flat_map(|wanted| budget.share(findings, wanted)).map(job).collect()
    }

    /// Has the jobs done, file by file, and returns each result with its dataset's position. Also returns why any
    /// file's reader failed.
    pub fn run<T: DeserializeOwned>(&self, step: &'static str, jobs: Vec<Job>, request: Requester) -> Results<T> {
        let size = |(position, task): &Job| task.allowance.min(self.findings[*position].dataset.layout.raw_bytes());
        self.begin(step, jobs.iter().map(size).sum());
        let (mut results, mut jobs) =
            (Results { items: Vec::new(), failures: Vec::new() }, jobs.into_iter().peekable());
        while let Some((first, _)) = jobs.peek() {
            let file = self.findings[*first].file;
            let own = std::iter::from_fn(|| jobs.next_if(|(position, _)| self.findings[*position].file == file));
            let (awaited, tasks): (Vec<_>, Vec<_>) = own.map(|job| ((job.0, size(&job)), job.1)).unzip();
            let mut awaited = awaited.into_iter();
            let take = |result| {
                if let Some((position, size)) = awaited.next() {
                    results.items.push((position, result));
                    self.progress.inc(size);
                }
            };
            if let Err(error) = self.ask(file, &request(tasks), take) {
                let at = awaited.next().map(|(position, _)| format!(" (at {})", self.findings[position].path()));
                results.failures.push((file, error + &at.unwrap_or_default()));
            }
        }
        results
    }

    /// Hands `keep` each result, and notes the datasets and the files that could not be read.
    fn record<T>(&mut self, results: Results<T>, keep: impl Fn(&mut Finding, T)) {
        for (position, result) in results.items {
            match result {
                Ok(item) => keep(&mut self.findings[position], item),
                Err(cause) => self.findings[position].dataset.problem = Some(format!("it cannot be read: {cause}")),
            }
        }
        for (file, error) in results.failures {
            self.files[file].error = Some(error);
        }
        self.forget_failed_files();
    }

    fn examine(&mut self) {
        let is_wanted = |it: &Finding| it.dataset.layout.is_float && it.exact_because.is_none() && it.can_be_sampled();
        let jobs = self.plan(Budget::for_ranges(self.readable_files()), is_wanted);
        let results = self.run("Finding ranges", jobs, Request::Examine);
        self.record(results, |finding, values: Values| finding.values = Some(values));
    }

    fn choose_losses(&mut self) {
        let losses = bounds::losses(&mut self.findings, self.options);
        let mut lists: HashMap<u64, Rc<[Candidate]>> = HashMap::new();
        for (finding, loss) in self.findings.iter_mut().zip(losses) {
            let key = match loss {
                Some(Loss::Absolute(bound)) => bound.to_bits(),
                Some(Loss::Bits(bits)) => bits.into(),
                None => continue,
            };
            let list = lists.entry(key).or_insert_with(|| candidates::list(loss, self.options.plugins).into());
            finding.candidates = list.clone();
        }
    }

    fn measure(&mut self) {
        let candidates = self.findings.iter().map(|finding| finding.candidates.len()).max().unwrap_or(0);
        let jobs = self.plan(Budget::for_trials(self.readable_files(), candidates), Finding::can_be_sampled);
        let results = self.run("Trying filters", jobs, Request::Measure);
        self.record(results, |finding, Measurement { sampled, raw, trials }| {
            (finding.sampled, finding.raw, finding.trials) = (sampled, Some(raw), trials.into());
        });
        kin::estimate(&mut self.findings);
    }
}

type Requester = fn(Vec<Task>) -> Request;

pub struct Results<T> {
    /// Each job's result, with its dataset's position.
    pub items: Vec<(usize, Result<T, String>)>,
    /// Each file whose reader failed, and why.
    pub failures: Vec<(usize, String)>,
}
