//! A dataset's size against its error, as SVG.

use maud::{Markup, html};

use super::advice::DatasetAdvice;
use super::messages::Trial;
use super::numbers::{short, size};

const WIDTH: f64 = 400.0;
const HEIGHT: f64 = 250.0;
/// The edges of the area that holds the points.
const LEFT: f64 = 44.0;
const RIGHT: f64 = WIDTH - 16.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = HEIGHT - 44.0;
/// The powers of ten that the axis of errors always spans.
const LEAST_POWERS: [i32; 2] = [-6, -2];
/// The most labels on that axis.
const MOST_LABELS: usize = 7;
/// For each curve, the start of its candidates, which is also its class, and its name.
const CURVES: [(&str, &str); 2] = [("round", "round"), ("fz", "fz with zstd")];

/// Draws the trials of a dataset whose range is `span` wide. Returns none if none of them changed a value.
pub fn render(dataset: &DatasetAdvice, trials: &[Trial], span: f64) -> Option<Markup> {
    let now = dataset.bytes as f64;
    let lossy: Vec<_> = trials.iter().filter(|trial| trial.largest_error > 0.0).collect();
    lossy.first()?;
    let advised = dataset.candidates.iter().find(|it| Some(it.filters) == dataset.advised && it.largest_error > 0.0);
    let exact = dataset.candidates.iter().filter(|candidate| candidate.largest_error == 0.0);
    let lossless = exact.map(|candidate| candidate.bytes as f64 / now).fold(1.0, f64::min);

    let power = |error: f64| (error / span).log10();
    let errors = lossy.iter().map(|trial| trial.largest_error).chain(advised.map(|it| it.largest_error));
    let widen = |[low, high]: [f64; 2], power: f64| [low.min(power), high.max(power)];
    let [low, high] = errors.map(power).fold(LEAST_POWERS.map(f64::from), widen);
    let most = lossy.iter().map(|trial| trial.share).fold(1.0, f64::max);
    let x = |power: f64| (LEFT + 8.0 + (RIGHT - LEFT - 16.0) * (power - low) / (high - low)).round();
    let y = |share: f64| (BOTTOM - (BOTTOM - TOP) * share / most).round();
    let powers = low.ceil() as i32..=high.floor() as i32;
    let every = powers.clone().count().div_ceil(MOST_LABELS);
    let curves = CURVES.map(|(class, name)| {
        (class, name, lossy.iter().filter(|trial| trial.candidate.starts_with(class)).collect::<Vec<_>>())
    });
    let points = |trials: &[&&Trial]| {
        trials.iter().map(|it| format!("{},{} ", x(power(it.largest_error)), y(it.share))).collect::<String>()
    };
    let hint = |filters: &str, bytes: u64, error| format!("{filters}: {}, largest error {}", size(bytes), short(error));
    Some(html! {
        figure.chart {
            figcaption { "Size against error" }
            svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label="Size against error" {
                @for quarter in 0..=4 {
                    @let at = y(f64::from(quarter) / 4.0);
                    line.grid x1=(LEFT) x2=(RIGHT) y1=(at) y2=(at) {}
                    text x=(LEFT - 6.0) y=(at + 4.0) text-anchor="end" { (quarter * 25) "%" }
                }
                @for power in powers.step_by(every) {
                    @let at = x(power.into());
                    line.grid x1=(at) x2=(at) y1=(BOTTOM) y2=(BOTTOM + 5.0) {}
                    text x=(at) y=(BOTTOM + 19.0) text-anchor="middle" { "1e" (power) }
                }
                text x=((LEFT + RIGHT) / 2.0) y=(HEIGHT - 5.0) text-anchor="middle" {
                    "Largest error, as a share of the range"
                }
                line.lossless x1=(LEFT) x2=(RIGHT) y1=(y(lossless)) y2=(y(lossless)) {}
                @for (class, _, trials) in &curves {
                    polyline class=(class) points=(points(trials)) {}
                    @for trial in trials {
                        circle class=(class) cx=(x(power(trial.largest_error))) cy=(y(trial.share)) r="3.5" {
                            title { (hint(&trial.candidate, (trial.share * now) as u64, trial.largest_error)) }
                        }
                    }
                }
                @if let Some(it) = advised {
                    circle.advised cx=(x(power(it.largest_error))) cy=(y(it.bytes as f64 / now)) r="7" {
                        title { (hint(it.filters, it.bytes, it.largest_error)) }
                    }
                }
            }
            ul.legend {
                @for (class, name, _) in curves.iter().filter(|(.., trials)| !trials.is_empty()) {
                    li class=(class) { (name) }
                }
                li.lossless { "best lossless" }
                @if advised.is_some() { li.advised { "advised" } }
            }
        }
    })
}
