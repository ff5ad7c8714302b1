//! The report as a table, in text or HTML.

use super::device::DeviceRow;
use super::row::{Calls, Row};
use super::rules::RuleRow;
use super::summary::Report;
use super::units::{counted, size};
use crate::runtime::stderr::printable;

/// The most lines in an abridged table. The datasets that took longest get a line each, and the rest share one.
const MAX_LINES: usize = 30;
/// The widest column. A longer cell pushes the rest of its own line along, and no other.
const MAX_WIDTH: usize = 60;
const TITLES: [&str; 10] =
    ["dataset", "filters", "raw", "stored", "ratio", "waited", "writes", "reads", "route", "because"];
const NUMBERS: std::ops::Range<usize> = 2..8;

impl Row {
    /// The raw and stored bytes of what was written or, if nothing was, of what was read.
    fn sizes(&self) -> [u64; 2] {
        match self.raw_bytes {
            0 => [self.chunks_decoded.saturating_mul(self.chunk_bytes), self.fetched_bytes],
            raw => [raw, self.stored_bytes],
        }
    }

    fn cells(&self) -> [String; TITLES.len()] {
        let [raw, stored] = self.sizes();
        let known = |text: String| if stored > 0 { text } else { "-".into() };
        let calls = |calls: &Calls| format!("{}/{}", calls.accelerated, calls.total());
        let reasons: Vec<_> =
            self.hooked_because.iter().chain(&self.forwarded_because).map(|(why, n)| format!("{why} ({n})")).collect();
        let cells = [
            if self.file.is_empty() { self.name.clone() } else { format!("{}:{}", self.file, self.name) },
            self.filters.join("+"),
            known(size(raw)),
            known(size(stored)),
            known(format!("{:.2}", raw as f64 / stored as f64)),
            format!("{:.3} s", self.seconds_waited),
            calls(&self.writes),
            calls(&self.reads),
            self.routes(),
            reasons.join(", "),
        ];
        cells.map(|cell| printable(&cell))
    }
}

fn abridged(rows: &[Row]) -> Vec<Row> {
    let mut rows = rows.to_vec();
    rows.sort_by(|a, b| b.seconds_waited.total_cmp(&a.seconds_waited));
    let mut rest = Row { name: format!("({} more)", rows.len() - (MAX_LINES - 1)), ..Row::default() };
    for mut row in rows.drain(MAX_LINES - 1..) {
        [row.raw_bytes, row.stored_bytes] = row.sizes();
        rest.absorb(&row);
        rest.seconds_waited += row.seconds_waited;
    }
    rows.push(rest);
    rows
}

impl Report {
    fn title(&self) -> String {
        let threads = counted(self.threads, "thread", "threads");
        let peak = size(self.peak_bytes);
        let processes = if self.processes == 1 { String::new() } else { format!("{} processes, ", self.processes) };
        let legend = if self.datasets.is_empty() { "" } else { "; writes and reads are accelerated/all" };
        let waited = self.datasets.iter().fold(0.0, |sum, row| sum + row.seconds_waited);
        let in_all = if self.processes == 1 { "" } else { " in all" };
        let times = self.seconds_run.map(|run| format!("; ran {run:.3} s, waited {waited:.3} s{in_all}"));
        format!("h5jet: {processes}{threads}, peak memory {peak}{}{legend}", times.unwrap_or_default())
    }

    /// The titles and the rows, if there are any.
    fn lines(&self, all: bool) -> Vec<[String; TITLES.len()]> {
        let rows = if self.datasets.len() > MAX_LINES && !all { &abridged(&self.datasets) } else { &self.datasets };
        if rows.is_empty() {
            return Vec::new();
        }
        std::iter::once(TITLES.map(String::from)).chain(rows.iter().map(Row::cells)).collect()
    }

    fn other_ranks_remark(&self) -> Option<String> {
        let mut sum = Row::default();
        for row in &self.datasets {
            sum.absorb(row);
        }
        let chunks = counted(sum.chunks_by_other_ranks, "chunk", "chunks");
        let remote = sum.chunks_by_other_nodes;
        let remote = if remote > 0 { format!(", {remote} of them on other nodes") } else { String::new() };
        (sum.chunks_by_other_ranks > 0).then(|| format!("Other ranks compressed {chunks}{remote}"))
    }

    /// A line for each of the first few virtual datasets, with the first few of its sources.
    fn source_remarks(&self) -> impl Iterator<Item = String> {
        const SHOWN: usize = 4;
        self.datasets.iter().filter(|row| !row.sources.is_empty()).take(SHOWN).map(|row| {
            let names: Vec<_> = row.sources.iter().take(SHOWN).map(String::as_str).collect();
            let more = row.sources.len() - names.len();
            let others = if more > 0 { format!(" and {more} more") } else { String::new() };
            format!("{} is virtual, with the sources {}{others}", row.name, names.join(", "))
        })
    }

    fn remarks(&self) -> impl Iterator<Item = String> {
        let rules = self.rules.iter().map(RuleRow::remark);
        let activity = rules
            .chain(self.source_remarks())
            .chain(self.device.iter().map(DeviceRow::remark))
            .chain(self.other_ranks_remark());
        activity.chain(self.notices.iter().chain(&self.advice).cloned()).map(|remark| printable(&remark))
    }

    /// The report as text. With `all`, every dataset gets a line, however many there are.
    pub fn table(&self, all: bool) -> String {
        let mut text = self.title();
        let lines = self.lines(all);
        let lengths = |column: usize| lines.iter().map(move |line| line[column].chars().count().min(MAX_WIDTH));
        let widths: Vec<_> = (0..TITLES.len()).map(|column| lengths(column).max().unwrap_or(0)).collect();
        for line in &lines {
            let padded = line.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
                if NUMBERS.contains(&column) { format!("{cell:>width$}") } else { format!("{cell:width$}") }
            });
            text += &format!("\n  {}", padded.collect::<Vec<_>>().join("  ").trim_end());
        }
        text.extend(self.remarks().map(|remark| format!("\n  * {remark}")));
        text + "\n"
    }

    /// The report as HTML for notebooks. Dollar signs are set apart, since a notebook would take text between them for
    /// mathematics.
    pub fn html(&self) -> String {
        let tagged = |tag: &str, text: &str| {
            let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('$', "<span>$</span>");
            format!("<{tag}>{text}</{tag}>")
        };
        let row = |(number, cells): (usize, &[String; _])| {
            format!(
                "<tr>{}</tr>",
                cells.each_ref().map(|cell| tagged(if number == 0 { "th" } else { "td" }, cell)).concat()
            )
        };
        let rows: String = self.lines(false).iter().enumerate().map(row).collect();
        let remarks: String = self.remarks().map(|remark| tagged("li", &remark)).collect();
        format!("{}<table>{rows}</table><ul>{remarks}</ul>", tagged("p", &self.title()))
    }
}
