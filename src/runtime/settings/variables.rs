//! Parses the `H5JET_*` variables.

use std::ffi::OsStr;
use std::path::PathBuf;

use tracing_subscriber::filter::Targets;

use super::{Parsed, rules, switch};

const MAX_THREADS: usize = 1024;
const MAX_MEMORY: f64 = (1u64 << 50) as f64;
const NAMES: &str = "H5JET_THREADS, H5JET_MEMORY, H5JET_WRITE_BEHIND, H5JET_DEFLATE, H5JET_PARALLEL_FILTERS, \
                     H5JET_COMPRESS, H5JET_DEVICE, H5JET_RANKS, H5JET_NODE, H5JET_REPORT, H5JET_TRACE, \
                     H5JET_PROGRESS, H5JET_LOG and H5JET_DISABLE";

/// Where the report goes at exit.
#[derive(Clone, Debug, Hash, PartialEq)]
pub enum ReportTo {
    Stderr,
    /// A JSON file; `%p` stands for the process id.
    File(PathBuf),
}

/// Which implementation of deflate runs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Deflate {
    #[default]
    Fast,
    /// The host's own function, for its very bytes.
    Exact,
}

/// The device that `H5JET_DEVICE` asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum DeviceChoice {
    #[default]
    Cpu,
    /// The first GPU that can serve.
    Gpu,
    /// Any OpenCL device, by its place in `doctor`'s list.
    Numbered(usize),
}

impl DeviceChoice {
    pub fn number(self) -> Option<usize> {
        if let DeviceChoice::Numbered(number) = self { Some(number) } else { None }
    }
}

/// Which other ranks compress for this one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Ranks {
    #[default]
    Off,
    Node,
    All,
}

#[derive(Debug, Default)]
pub struct Settings {
    /// How many threads filter, the caller included.
    pub threads: usize,
    /// The bytes of buffers and caches for each host, if the user has chosen.
    pub memory: Option<usize>,
    pub write_behind: bool,
    pub deflate: Deflate,
    /// The ids of filters that the user says are re-entrant.
    pub parallel_filters: Vec<u32>,
    pub compress: Vec<rules::Rule>,
    pub device: DeviceChoice,
    pub ranks: Ranks,
    /// A name for the node. Processes that give the same name help each other, whoever launched them.
    pub node: Option<String>,
    pub report: Option<ReportTo>,
    /// The names of the jobs that the process is part of, innermost first. Only `h5jet run` sets them.
    pub jobs: Vec<String>,
    /// The trace's path, in which `%p` stands for the process id.
    pub trace: Option<PathBuf>,
    pub progress: bool,
    pub log: Option<Targets>,
    pub disable: bool,
}

impl Settings {
    /// The rules in force.
    pub fn rules(&self) -> &[rules::Rule] {
        if self.disable { &[] } else { &self.compress }
    }

    /// The settings in an environment, and its mistakes. `threads` is the default number of threads.
    pub fn parse<S: AsRef<OsStr>>(
        variables: impl IntoIterator<Item = (S, S)>,
        threads: usize,
    ) -> (Settings, Vec<String>) {
        let mut settings = Settings { threads: threads.min(MAX_THREADS), write_behind: true, ..Settings::default() };
        let mut mistakes = Vec::new();
        for (name, raw) in variables {
            let (name, value) = (name.as_ref().to_string_lossy(), raw.as_ref().to_string_lossy());
            let value = value.trim();
            let Some(key) = name.strip_prefix("H5JET_") else { continue };
            if value.is_empty() {
                continue;
            }
            match settings.set(key, value, raw.as_ref()) {
                Ok(true) => {}
                Ok(false) => mistakes.push(format!("{name} is not a setting; the settings are {NAMES}")),
                Err(accepted) => mistakes.push(format!("{name}={value} is not valid; give {accepted}")),
            }
        }
        (settings, mistakes)
    }

    /// Applies the variable `H5JET_<key>`, whose trimmed text is `value`. Returns whether there is such a setting.
    fn set(&mut self, key: &str, value: &str, raw: &OsStr) -> Parsed<bool> {
        match key {
            "THREADS" => self.threads = thread_count(value)?,
            "MEMORY" => self.memory = Some(size(value)?),
            "WRITE_BEHIND" => self.write_behind = switch(value)?,
            "DEFLATE" => self.deflate = deflate(value)?,
            "PARALLEL_FILTERS" => self.parallel_filters = filter_ids(value)?,
            "COMPRESS" => self.compress = compress(value)?,
            "DEVICE" => self.device = device(value)?,
            "RANKS" => self.ranks = ranks(value)?,
            "NODE" => self.node = Some(node(value)?),
            "DISABLE" => self.disable = switch(value)?,
            "PROGRESS" => self.progress = switch(value)?,
            "TRACE" => self.trace = trace_to(value, raw)?,
            "LOG" => self.log = log_filter(value)?,
            "REPORT" => self.report = report_to(value, raw),
            "JOBS" => self.jobs = value.split(',').map(String::from).collect(),
            _ => return Ok(false),
        }
        Ok(true)
    }
}

pub fn thread_count(value: &str) -> Parsed<usize> {
    value.parse().ok().filter(|n| (1..=MAX_THREADS).contains(n)).ok_or("a whole number from 1 to 1024")
}

/// Parses a size such as `512M` into bytes.
pub fn size(value: &str) -> Parsed<usize> {
    const ACCEPTED: &str = "a size such as 512M, 2GiB or 1.5g, from 1 byte to 1024T";
    let value = value.to_ascii_lowercase();
    let (number, unit) = value.split_at(value.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(value.len()));
    let shift = match unit.trim_start() {
        "" | "b" => 0,
        "k" | "kb" | "ki" | "kib" => 10,
        "m" | "mb" | "mi" | "mib" => 20,
        "g" | "gb" | "gi" | "gib" => 30,
        "t" | "tb" | "ti" | "tib" => 40,
        _ => return Err(ACCEPTED),
    };
    let bytes = number.parse::<f64>().map_err(|_| ACCEPTED)? * (1u64 << shift) as f64;
    if (1.0..=MAX_MEMORY).contains(&bytes) { Ok(bytes as usize) } else { Err(ACCEPTED) }
}

fn deflate(value: &str) -> Parsed<Deflate> {
    match value.to_ascii_lowercase().as_str() {
        "fast" => Ok(Deflate::Fast),
        "exact" => Ok(Deflate::Exact),
        _ => Err("fast or exact"),
    }
}

/// Parses the rules of `H5JET_COMPRESS`.
pub fn compress(value: &str) -> Parsed<Vec<rules::Rule>> {
    if switch(value) == Ok(false) || value.eq_ignore_ascii_case("none") {
        return Ok(Vec::new());
    }
    h5jet_guest::in_default_mode(|| rules::parse(value))
}

pub fn device(value: &str) -> Parsed<DeviceChoice> {
    const ACCEPTED: &str = "cpu, gpu, or opencl:N with a number that `h5jet doctor` lists";
    match value.to_ascii_lowercase().replace(' ', "").as_str() {
        // A bare number could be meant as a device's, or as a switch.
        "cpu" | "off" | "no" | "false" => Ok(DeviceChoice::Cpu),
        _ if !cfg!(feature = "device") => Err("cpu, since this h5jet was built without its device feature"),
        "gpu" | "on" | "yes" | "true" => Ok(DeviceChoice::Gpu),
        other => other.strip_prefix("opencl:").and_then(|n| n.parse().ok()).map(DeviceChoice::Numbered).ok_or(ACCEPTED),
    }
}

pub fn ranks(value: &str) -> Parsed<Ranks> {
    match value.to_ascii_lowercase().as_str() {
        "node" | "all" if !cfg!(feature = "ranks") => Err("off, since this h5jet was built without its ranks feature"),
        "node" => Ok(Ranks::Node),
        "all" => Ok(Ranks::All),
        other if other == "none" || switch(other) == Ok(false) => Ok(Ranks::Off),
        _ => Err("off, node or all"),
    }
}

fn node(value: &str) -> Parsed<String> {
    // The name is part of a socket's address.
    if value.len() <= 64 { Ok(value.into()) } else { Err("a name of up to 64 bytes") }
}

fn filter_ids(value: &str) -> Parsed<Vec<u32>> {
    if switch(value) == Ok(false) || value.eq_ignore_ascii_case("none") {
        return Ok(Vec::new());
    }
    let items = value.split(|c: char| c.is_whitespace() || ",;:".contains(c)).filter(|item| !item.is_empty());
    // HDF5's own need no vouching, so `1` can only be a switch that was meant to cover all.
    let ids: Option<_> = items.map(|item| h5jet_core::codec::id::parse(item).filter(|id| *id > 1)).collect();
    ids.ok_or("the ids of filters, up to 65535, or their names in the report, with commas between them: 305,htj2k")
}

fn log_filter(value: &str) -> Parsed<Option<Targets>> {
    const ACCEPTED: &str = "a level (error, warn, info, debug, trace) or a filter such as h5jet::vol=debug";
    match switch(value) {
        Ok(on) => Ok(on.then(|| Targets::new().with_default(tracing::Level::DEBUG))),
        Err(_) => {
            let filter: Targets = value.to_ascii_lowercase().replace(' ', "").parse().map_err(|_| ACCEPTED)?;
            // Any word parses, as the name of a target; one that is not ours is a misspelt level.
            let ours = filter.iter().all(|(target, _)| target.starts_with("h5jet"));
            if ours { Ok(Some(filter)) } else { Err(ACCEPTED) }
        }
    }
}

fn report_to(value: &str, raw: &OsStr) -> Option<ReportTo> {
    match switch(value) {
        Ok(on) => on.then_some(ReportTo::Stderr),
        Err(_) if value.eq_ignore_ascii_case("stderr") => Some(ReportTo::Stderr),
        Err(_) => Some(ReportTo::File(path(value, raw))),
    }
}

fn trace_to(value: &str, raw: &OsStr) -> Parsed<Option<PathBuf>> {
    match switch(value) {
        Ok(true) => Err("the path of a file, such as trace.json"),
        Ok(false) => Ok(None),
        Err(_) => Ok(Some(path(value, raw))),
    }
}

/// The path in a setting, made absolute, as the program may change directory.
fn path(value: &str, raw: &OsStr) -> PathBuf {
    let path = if raw.to_str().is_some() { PathBuf::from(value) } else { PathBuf::from(raw) };
    std::path::absolute(&path).unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(name: &str, value: &str) -> (Settings, Vec<String>) {
        Settings::parse([(name, value)], 3)
    }

    #[test]
    fn sizes_are_read_as_people_write_them() {
        for (text, bytes) in
            [("512M", 512 << 20), (" 2GiB ", 2 << 30), ("1.5g", 3 << 29), ("64 mb", 64 << 20), ("9", 9)]
        {
            assert_eq!(parse("H5JET_MEMORY", text).0.memory, Some(bytes), "{text}");
        }
    }

    #[test]
    fn a_bad_value_is_named_and_the_default_applies() {
        let sizes = ["0", "-1M", "lots", "1e9", "1,5G", "nan", "9999999T", "M", "1.2.3"].map(|v| ("H5JET_MEMORY", v));
        let threads = ["0", "-2", "1.5", "100000"].map(|v| ("H5JET_THREADS", v));
        let others = [("H5JET_DISABLE", "maybe"), ("H5JET_LOG", "debgu"), ("H5JET_THREAD", "4"), ("H5JET_TRACE", "1")];
        let filters = ["all", "on", "1", "305,x", "65536", "-5", "3.5"].map(|v| ("H5JET_PARALLEL_FILTERS", v));
        let others = others.into_iter().chain(filters).chain([("H5JET_DEFLATE", "on")]);
        let others = others.chain(["0", "cuda", "opencl", "opencl:-1"].map(|v| ("H5JET_DEVICE", v)));
        let others = others.chain(["on", "2", "nodes", "node,all"].map(|v| ("H5JET_RANKS", v)));
        for (name, value) in sizes.into_iter().chain(threads).chain(others) {
            let (settings, mistakes) = parse(name, value);
            assert!(mistakes.len() == 1 && mistakes[0].starts_with(name), "{name}={value}: {mistakes:?}");
            assert_eq!((settings.threads, settings.memory, settings.disable), (3, None, false));
        }
    }

    #[test]
    fn filters_are_listed_by_id_or_name() {
        for text in ["305,32033", " 305 , HTJ2K,", "lzo;32033", "305 32033\r"] {
            assert_eq!(parse("H5JET_PARALLEL_FILTERS", text).0.parallel_filters, [305, 32033], "{text}");
        }
        assert_eq!(parse("H5JET_PARALLEL_FILTERS", "None").1.len(), 0);
        assert_eq!(parse("H5JET_DEFLATE", "Exact ").0.deflate, Deflate::Exact);
    }

    #[test]
    #[cfg(not(any(feature = "device", feature = "ranks")))]
    fn a_feature_that_was_not_built_is_refused_by_name() {
        for (name, value) in [("H5JET_DEVICE", "gpu"), ("H5JET_RANKS", "node")] {
            assert!(parse(name, value).1[0].contains("was built without"));
        }
    }

    #[test]
    #[cfg(feature = "ranks")]
    fn ranks_help_nowhere_on_their_node_or_everywhere() {
        let reach = ["Off", "none", "0", " NODE\r", "all"].map(|value| parse("H5JET_RANKS", value).0.ranks);
        assert_eq!(reach, [Ranks::Off, Ranks::Off, Ranks::Off, Ranks::Node, Ranks::All]);
        assert_eq!([64, 65].map(|len| parse("H5JET_NODE", &"n".repeat(len)).1.len()), [0, 1]);
    }

    #[test]
    fn empty_means_unset() {
        let (settings, mistakes) = parse("H5JET_THREADS", " ");
        assert_eq!((settings.threads, mistakes.len()), (3, 0));
    }

    #[test]
    fn switches_ignore_case_and_spaces() {
        assert!(parse("H5JET_DISABLE", " Yes\r").0.disable);
        assert!(!parse("H5JET_WRITE_BEHIND", "OFF").0.write_behind);
    }

    #[test]
    fn the_report_goes_to_stderr_a_file_or_nowhere() {
        let report = |value| parse("H5JET_REPORT", value).0.report;
        assert_eq!(report("1"), Some(ReportTo::Stderr));
        assert_eq!(report("STDERR"), Some(ReportTo::Stderr));
        assert_eq!(report("no"), None);
        assert_eq!(report("/a/B.json"), Some(ReportTo::File("/a/B.json".into())));
    }
}
