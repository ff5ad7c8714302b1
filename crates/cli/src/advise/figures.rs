//! Gathers what only the page shows: slices, and sizes at other errors.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::candidates::{self, Loss};
use super::compose::Rules;
use super::finding::Finding;
use super::messages::{Measurement, Request, Slice, Task, Trial};
use super::study::{Job, Study};

/// The most datasets that get figures. Each adds up to about a megabyte to the page.
pub const MOST_DATASETS: usize = 24;
/// The errors that are tried, as shares of a dataset's range.
const SHARES: [f64; 5] = [1e-6, 1e-5, 1e-4, 1e-3, 1e-2];
/// The raw bytes of a dataset that each of those errors is tried on.
const ALLOWANCE: u64 = 8 << 20;

/// The figures, by the position of their dataset among the findings.
pub type Figures = BTreeMap<usize, Figure>;

#[derive(Default)]
pub struct Figure {
    /// The slice, or why there is none.
    pub slice: Option<Result<Slice, String>>,
    /// The trials at other errors.
    pub trials: Vec<Trial>,
}

pub fn gather(study: &Study, rules: &Rules) -> Figures {
    let findings = &study.findings;
    let mut chosen: Vec<_> = (0..findings.len()).filter(|at| findings[*at].sampled > 0).collect();
    chosen.retain(|at| findings[*at].is_large() || findings[*at].trials.iter().any(|it| it.largest_error > 0.0));
    chosen.sort_by_key(|at| Reverse(findings[*at].dataset.stored));
    chosen.truncate(MOST_DATASETS);
    chosen.sort_unstable();
    let jobs = |candidates: &dyn Fn(usize) -> Vec<String>| -> Vec<Job> {
        let task = |at: usize| Task {
            name: findings[at].dataset.name.clone(),
            allowance: ALLOWANCE,
            candidates: candidates(at),
        };
        chosen.iter().map(|at| (*at, task(*at))).filter(|(_, task)| !task.candidates.is_empty()).collect()
    };

    let mut figures: Figures = chosen.iter().map(|at| (*at, Figure::default())).collect();
    let errors = jobs(&|at| other_errors(&findings[at], study.options.plugins));
    for (position, result) in study.run::<Measurement>("Trying other errors", errors, Request::Measure).items {
        figures.entry(position).or_default().trials = result.map(|measured| measured.trials).unwrap_or_default();
    }
    let advised = jobs(&|at| vec![rules.filters[at].clone().unwrap_or("keep".into())]);
    let slices = study.run("Drawing", advised, Request::Draw);
    for (position, slice) in slices.items {
        figures.entry(position).or_default().slice = Some(slice);
    }
    for (file, error) in slices.failures {
        for (_, figure) in figures.iter_mut().filter(|(position, _)| findings[**position].file == file) {
            figure.slice.get_or_insert_with(|| Err(format!("the file {error}")));
        }
    }
    figures
}

/// The lossy candidates that trace a dataset's size against its error.
fn other_errors(finding: &Finding, has_plugins: bool) -> Vec<String> {
    let Some(span) = finding.span().filter(|_| finding.exact_because.is_none()) else { return Vec::new() };
    let bounds = SHARES.map(|share| share * span).into_iter().filter(|bound| bound.is_normal());
    let rounded = bounds.clone().map(|bound| candidates::rounding(Loss::Absolute(bound)));
    rounded.chain(bounds.filter(|_| has_plugins).map(|bound| format!("{},zstd", candidates::fz(bound)))).collect()
}
