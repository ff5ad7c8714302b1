//! The advice as a table for a terminal.

use std::fmt::Write;

use comfy_table::{CellAlignment, Table, presets};
use h5jet::runtime::stderr::printable;

use super::advice::{Advice, COLUMNS, DatasetAdvice, FileAdvice};
use super::numbers::size;

/// The most datasets of a file that are shown, unless all are asked for.
const MOST_SHOWN: usize = 20;

pub fn render(advice: &Advice, shows_all: bool) -> String {
    let mut lines = Vec::new();
    for file in advice.files.iter().filter(|file| file.error.is_none()) {
        lines.extend(file_lines(file, shows_all));
        lines.push(String::new());
    }
    if advice.files.iter().flat_map(|file| &file.datasets).any(|it| it.is_large && !it.candidates.is_empty()) {
        lines.push(format!("* is the advice. Speeds are for one core. Read with {}. {}", advice.hdf5, advice.goal()));
    }
    lines.extend(advice.notes.iter().cloned());
    if let Some(option) = &advice.option {
        lines.push("Give this to `h5jet run`, with the program that writes these files:".into());
        lines.extend([String::new(), format!("  {option}"), String::new()]);
    }
    lines.push(advice.saving());
    lines.iter().fold(String::new(), |mut text, line| {
        let _ = writeln!(text, "{}", printable(line.trim_end()));
        text
    })
}

/// The datasets of a file that are worth showing, with those that cannot be read first.
pub fn shown<'a>(file: &'a FileAdvice<'a>, most: usize) -> Vec<&'a DatasetAdvice<'a>> {
    let unreadable = file.datasets.iter().filter(|dataset| dataset.error.is_some());
    let has_large = file.datasets.iter().any(|dataset| dataset.is_large);
    let matters = |dataset: &&DatasetAdvice| {
        dataset.error.is_none()
            && if has_large { dataset.is_large } else { dataset.advised.is_some() && !file.too_small }
    };
    unreadable.take(most).chain(file.datasets.iter().filter(matters).take(most)).collect()
}

/// Says what the datasets that are not shown come to; none if there are none.
pub fn rest(file: &FileAdvice, shown: &[&DatasetAdvice]) -> Option<String> {
    let count = file.datasets.len() - shown.len();
    let sum = |of: fn(&DatasetAdvice) -> u64| {
        file.datasets.iter().map(of).sum::<u64>() - shown.iter().map(|dataset| of(dataset)).sum::<u64>()
    };
    let (now, after) = (sum(|dataset| dataset.bytes), sum(|dataset| dataset.predicted_bytes + dataset.overhead_bytes));
    let change = if after < now { format!(", and would take {}", size(after)) } else { String::new() };
    let subject = if count == 1 { "other dataset takes" } else { "other datasets take" };
    (count > 0 && !file.too_small).then(|| format!("{count} {subject} {}{change}.", size(now)))
}

/// A file's size, and what becomes of it.
pub fn verdict(file: &FileAdvice) -> String {
    match size(file.bytes) {
        now if file.too_small => format!("{now}, with datasets too small to matter"),
        now if file.predicted_bytes < file.bytes => format!("{now}, and would be {}", size(file.predicted_bytes)),
        now => format!("{now}, and would stay so"),
    }
}

fn file_lines(file: &FileAdvice, shows_all: bool) -> Vec<String> {
    let datasets = if shows_all { file.datasets.iter().collect() } else { shown(file, MOST_SHOWN) };
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_row([""].into_iter().chain(COLUMNS));
    let mut counts = Vec::new();
    for dataset in &datasets {
        let rows = dataset.rows();
        counts.push(rows.len());
        for row in rows {
            table.add_row([if row.is_advised { "  *" } else { "" }.into()].into_iter().chain(row.cells));
        }
    }
    for (number, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, if number == 0 { 1 } else { 2 }));
        if (2..COLUMNS.len()).contains(&number) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    // Each dataset's name gets a line of its own among the rows, since names can be of any length.
    let mut rows = table.lines();
    let mut lines = vec![format!("{}: {}", file.path, verdict(file))];
    lines.extend(rows.next().filter(|_| !datasets.is_empty()));
    for (dataset, count) in datasets.iter().zip(counts) {
        lines.push(format!("  {}  {}", dataset.path, dataset.summary()));
        lines.extend(rows.by_ref().take(count));
        lines.extend(dataset.error.map(|error| format!("    Not measured: {error}.")));
        lines.extend(dataset.notes.iter().map(|note| format!("    {note}")));
    }
    lines.extend(rest(file, &datasets).map(|rest| format!("  {rest} --all lists every dataset.")));
    lines
}
