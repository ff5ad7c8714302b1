//! Numbers as the advice words them.

pub fn size(bytes: u64) -> String {
    indicatif::BinaryBytes(bytes).to_string()
}

/// A number to three digits, such as `0.0156`, `312` or `1.2e-7`.
pub fn short(number: f64) -> String {
    let rounded: f64 = format!("{number:.2e}").parse().unwrap_or(number);
    if rounded == 0.0 || (1e-3..1e6).contains(&rounded.abs()) { format!("{rounded}") } else { format!("{rounded:e}") }
}

/// A ratio of sizes, such as `2.41` or `165`.
pub fn ratio(ratio: f64) -> String {
    let decimals = if ratio < 10.0 { 2 } else { usize::from(ratio < 100.0) };
    format!("{ratio:.decimals$}")
}

pub fn speed(bytes_per_second: f64) -> String {
    format!("{:.0} MB/s", bytes_per_second / 1e6)
}

/// A part of a whole, as a percentage that is 0% or 100% only if the part is nothing or all.
pub fn percent(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole.max(1) as f64 {
        share if share > 0.0 && share < 1.0 => "under 1%".into(),
        share if share > 99.0 && share < 100.0 => "over 99%".into(),
        share => format!("{share:.0}%"),
    }
}

pub fn shape(extent: &[u64]) -> String {
    extent.iter().map(u64::to_string).collect::<Vec<_>>().join("×")
}
