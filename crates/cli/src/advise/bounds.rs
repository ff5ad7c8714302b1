//! Decides which datasets may lose precision, and how much.
//!
//! A rule that spells out a dataset's name overrides the connector's care for coordinates, so that care is taken here.

use std::collections::{BTreeSet, HashMap, HashSet};

use h5jet::decisions::{is_named_as_one, is_shaped_as_one};

use super::candidates::Loss;
use super::finding::Finding;
use super::options::Options;
use super::patterns;

/// The fewest paths that differ only in their digits and are taken for one variable, with one bound.
const SERIES: usize = 32;

const COORDINATE: &str = "it looks like a coordinate, bound, time or index";
pub const NOT_SAMPLED: &str = "its values were not sampled";

/// Why a dataset of floats must stay exact whatever its values. `listed` has the names that attributes give as
/// coordinates.
pub fn objection(finding: &Finding, listed: &BTreeSet<String>) -> Option<&'static str> {
    let dataset = &finding.dataset;
    let is_named = |path: &String| is_named_as_one(path, |name| listed.contains(name));
    if dataset.paths.iter().any(|path| path.contains("/_i_")) {
        Some("it is in a PyTables index")
    } else if dataset.is_labelled_lossy {
        Some("a rule has made it lossy already, and errors would add up")
    } else if dataset.is_declared_coordinate
        || is_shaped_as_one(&dataset.layout.extent)
        || dataset.paths.iter().any(is_named)
    {
        Some(COORDINATE)
    } else {
        None
    }
}

/// Why a dataset's sampled values rule out a loss.
fn objection_to_values(finding: &Finding, options: &Options) -> Option<&'static str> {
    match finding.values {
        None if finding.dataset.stored == 0 && finding.dataset.problem.is_none() => None,
        None => Some(NOT_SAMPLED),
        Some(values) if values.is_ordered => Some("its values only rise or only fall, as a coordinate's do"),
        Some(values) if values.range.is_none() && options.bits.is_none() => {
            Some("it has too few distinct values to give a range")
        }
        Some(values) if values.are_whole => Some("its values are whole numbers, and may be counts, labels or flags"),
        Some(values) if values.has_exposed_mark => {
            Some("it seems to have more marks for missing data than a rule finds by itself; list them in missing_value")
        }
        Some(_) => None,
    }
}

/// Returns the loss that each dataset may have, and notes why any other dataset of floats may have none. One rule
/// serves a path in every file, so a path gets the tightest bound of its datasets, and none if one must stay exact.
pub fn losses(findings: &mut [Finding], options: &Options) -> Vec<Option<Loss>> {
    for finding in findings.iter_mut().filter(|finding| finding.dataset.layout.is_float) {
        finding.exact_because = finding.exact_because.or(objection_to_values(finding, options));
    }
    let is_eligible = |finding: &Finding| finding.dataset.layout.is_float && finding.exact_because.is_none();
    let spared: HashSet<_> =
        findings.iter().filter(|it| !is_eligible(it)).flat_map(|finding| finding.dataset.paths.clone()).collect();
    for finding in findings.iter_mut().filter(|finding| is_eligible(finding)) {
        if finding.dataset.paths.iter().any(|path| spared.contains(path)) {
            finding.exact_because = Some("a dataset at the same path in another file must stay exact");
        }
    }

    let eligible = || findings.iter().filter(|finding| is_eligible(finding));
    let mut series: HashMap<String, HashSet<&str>> = HashMap::new();
    for path in eligible().flat_map(|finding| &finding.dataset.paths) {
        series.entry(patterns::numbered(path)).or_default().insert(path);
    }
    let variable = |path: &String| {
        let pattern = patterns::numbered(path);
        if series[&pattern].len() >= SERIES { pattern } else { path.clone() }
    };
    let mut spans: HashMap<String, f64> = HashMap::new();
    for (finding, span) in eligible().filter_map(|finding| Some((finding, finding.span()?))) {
        for path in &finding.dataset.paths {
            let least = spans.entry(variable(path)).or_insert(span);
            *least = least.min(span);
        }
    }
    let loss = |finding: &Finding| {
        let span = || finding.dataset.paths.iter().filter_map(|it| spans.get(&variable(it)).copied()).reduce(f64::min);
        let bound = || Some(options.error? * span()?).filter(|bound| bound.is_normal());
        options.bits.map(Loss::Bits).or_else(|| bound().map(Loss::Absolute))
    };
    findings.iter().map(|finding| if is_eligible(finding) { loss(finding) } else { None }).collect()
}
