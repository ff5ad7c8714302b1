//! The advice as one page, which has no scripts and loads nothing.

use h5jet::runtime::stderr::printable;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::advice::{Advice, COLUMNS, DatasetAdvice, FileAdvice};
use super::figures::{Figure, Figures, MOST_DATASETS};
use super::messages::{Picture, Slice};
use super::numbers::{percent, short, size};
use super::{chart, palette, text};

const STYLE: &str = include_str!("page.css");
const POLICY: &str = "default-src 'none'; img-src data:; style-src 'unsafe-inline'";
/// The height of a line's picture, in the units in which its values are one apart.
const LINE_HEIGHT: f32 = 300.0;

pub fn render(advice: &Advice, figures: &Figures) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                title { "h5jet advice" }
                style { (PreEscaped(STYLE)) }
            }
            body {
                (summary(advice))
                @for file in &advice.files { (file_section(file, figures)) }
                footer {
                    "Read with " (printable(&advice.hdf5)) ", by h5jet " (env!("CARGO_PKG_VERSION")) ". "
                    "Sizes and errors come from samples, and speeds are for one core. Percentages are of the size now. "
                    "In a slice, hatching shows missing values and outliers."
                }
            }
        }
    };
    page.into_string()
}

fn summary(advice: &Advice) -> Markup {
    let (now, after) = (advice.bytes, advice.predicted_bytes);
    html! {
        header {
            p.product { "h5jet advise" }
            @if let Some(option) = &advice.option {
                h1 { (size(now)) " would become " (size(after)) }
                p.lead { "That saves " (size(now - after)) " (" (percent(now - after, now)) "). " (advice.goal()) }
                div.total { (bar(after, now)) }
                p { "Give this to " code { "h5jet run" } ", with the program that writes these files:" }
                pre { (option) }
            } @else {
                h1 { (advice.saving()) }
            }
            @for note in &advice.notes { p.note { (printable(note)) } }
        }
    }
}

fn bar(part: u64, whole: u64) -> Markup {
    html! { span.bar { span style=(format!("width: {:.1}%", 100.0 * part as f64 / whole.max(1) as f64)) {} } }
}

fn file_section(file: &FileAdvice, figures: &Figures) -> Markup {
    let shown = text::shown(file, MOST_DATASETS);
    html! {
        section {
            h2 { (printable(&file.path)) }
            @if let Some(error) = file.error {
                p.problem { "This file " (printable(error)) "." }
            } @else {
                p.note { (text::verdict(file)) "." }
                @for dataset in &shown { (card(dataset, figures.get(&dataset.position))) }
                @if let Some(rest) = text::rest(file, &shown) { p.note { (rest) } }
            }
        }
    }
}

fn card(dataset: &DatasetAdvice, figure: Option<&Figure>) -> Markup {
    let span = dataset.range.map(|[low, high]| high - low).filter(|span| span.is_finite());
    let chart = figure.zip(span).and_then(|(figure, span)| chart::render(dataset, &figure.trials, span));
    html! {
        article {
            h3 { (printable(dataset.path)) }
            p.note { (dataset.summary()) }
            @if let Some(error) = dataset.error { p.problem { "Not measured: " (printable(error)) "." } }
            @for note in &dataset.notes { p.note { (note) } }
            div.panels {
                (table(dataset))
                @if let Some(chart) = chart { (chart) }
                @match figure.and_then(|figure| figure.slice.as_ref()) {
                    Some(Ok(slice)) => (pictures(slice)),
                    Some(Err(why)) => p.note { "There is no slice: " (printable(why)) "." },
                    None => {}
                }
            }
        }
    }
}

fn table(dataset: &DatasetAdvice) -> Markup {
    let rows = dataset.rows();
    let largest = rows.iter().map(|row| row.bytes).max().unwrap_or(0);
    html! {
        div.scrolls tabindex="0" {
            table {
                thead { tr { @for column in COLUMNS { th scope="col" { (column) } } } }
                tbody {
                    @for row in &rows {
                        tr.advised[row.is_advised] {
                            th scope="row" {
                                code { (row.cells[0]) }
                                @if row.is_advised { " " span.badge { "advised" } }
                                (bar(row.bytes, largest))
                            }
                            @for cell in &row.cells[1..] { td { (cell) } }
                        }
                    }
                }
            }
        }
    }
}

fn pictures(slice: &Slice) -> Markup {
    let values = |title, picture| panel(title, picture, slice.scale, palette::VALUES);
    html! {
        div.slices.unchanged[slice.change.is_none()] {
            p { "Slice " code { (slice.selection) } }
            @if let Some(change) = &slice.change {
                (values("Before", &slice.before))
                (values("After", &change.after))
                (panel("Difference", &change.error, [-change.largest_error, change.largest_error], palette::ERRORS))
            } @else {
                (values("Before and after, which are the same", &slice.before))
            }
        }
    }
}

fn panel(title: &str, picture: &Picture, [low, high]: [f64; 2], gradient: colorous::Gradient) -> Markup {
    let colours: Vec<_> = (0..9).map(|stop| format!("#{:x}", gradient.eval_rational(stop, 9))).collect();
    html! {
        figure {
            figcaption { (title) }
            @match picture {
                Picture::Image(png) => {
                    img src={ "data:image/png;base64," (png) } alt=(title);
                    div.key {
                        (short(low))
                        span style={ "background: linear-gradient(90deg, " (colours.join(", ")) ")" } {}
                        (short(high))
                    }
                }
                Picture::Line(heights) => {
                    svg.line viewBox={ "0 0 " (heights.len()) " " (LINE_HEIGHT) } preserveAspectRatio="none"
                        role="img" aria-label=(title) { path d=(line(heights)) {} }
                    div.key { "From " (short(low)) " to " (short(high)) }
                }
            }
        }
    }
}

/// The commands of an SVG path through some heights, which is broken where one is missing.
fn line(heights: &[Option<f32>]) -> String {
    let command = |at: usize| {
        let verb = if at > 0 && heights[at - 1].is_some() { 'L' } else { 'M' };
        Some(format!("{verb}{at} {:.0}h0", (1.0 - heights[at]?) * LINE_HEIGHT))
    };
    (0..heights.len()).filter_map(command).collect()
}
