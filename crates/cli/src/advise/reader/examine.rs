//! Looks at a sample of a dataset's floats, to choose an error bound.

use std::collections::HashMap;

use super::hdf5::OpenDataset;
use super::marks::Meaning;
use super::range;
use super::sample::Sample;
use super::socket::Socket;
use crate::advise::messages::{Task, Values};

/// The fewest values in a run. A sample is cut into runs, of which only the first, lowest and highest values are kept.
const SHORTEST_RUN: u64 = 16;
/// The fewest ordered values that count as an axis.
const SHORTEST_AXIS: usize = 3;
/// How often an outlier must occur to be taken for a mark, and how many distinct ones are counted.
const MARK_REPEATS: usize = 8;
const MAX_OUTLIERS: usize = 4096;
/// The most values with a fraction that are taken for marks among whole numbers.
const MOST_MARKS: usize = 4;

pub fn examine(dataset: &OpenDataset, task: &Task, socket: &Socket) -> Result<Values, String> {
    let meaning = Meaning::of(dataset).ok_or("it is no longer of numbers")?;
    let sample = Sample::choose(dataset, task.allowance, socket)?;
    let run = ((sample.bytes() / dataset.layout.element as u64).isqrt() / 4).max(SHORTEST_RUN) as usize;
    let is_line = dataset.layout.extent.iter().filter(|len| **len > 1).count() <= 1;
    // From here on, floats skip whole numbers.
    let coarse = if dataset.layout.element == 4 { 2f64.powi(24) } else { 2f64.powi(53) };
    let (mut kept, mut is_ordered, mut fractions, mut has_fine) = (Vec::new(), false, Vec::new(), false);
    for piece in sample.pieces.iter().filter(|piece| !piece.is_padding()) {
        let data = meaning.data(meaning.numbers(&piece.read_unpadded(dataset)?));
        is_ordered |= is_line && only_rises_or_falls(&data);
        for value in data.iter().filter(|value| value.fract() != 0.0) {
            if fractions.len() > MOST_MARKS {
                break;
            }
            if !fractions.contains(value) {
                fractions.push(*value);
            }
        }
        has_fine = has_fine || data.iter().any(|value| *value != 0.0 && value.abs() < coarse);
        for values in data.chunks(run) {
            let (mut low, mut high) = (values[0], values[0]);
            for value in values.iter().copied() {
                (low, high) = (if value < low { value } else { low }, if value > high { value } else { high });
            }
            kept.extend([values[0], low, high]);
        }
        socket.show_progress();
    }
    let range = range::without_outliers(&mut kept);
    let outlier = range.and_then(|[low, high]| {
        let (lowest, highest) = (*kept.first()?, *kept.last()?);
        let farthest = if low - lowest > highest - high { lowest } else { highest };
        Some(farthest).filter(|value| !(low..=high).contains(value))
    });
    let has_exposed_mark = match range.filter(|_| outlier.is_some()) {
        Some(range) => has_exposed_mark(dataset, &sample, (&meaning, range), socket)?,
        None => false,
    };
    Ok(Values { range, outlier, is_ordered, are_whole: has_fine && fractions.len() <= MOST_MARKS, has_exposed_mark })
}

/// Whether a value outside the range recurs, and has two others beyond it.
fn has_exposed_mark(
    dataset: &OpenDataset,
    sample: &Sample,
    (meaning, [low, high]): (&Meaning, [f64; 2]),
    socket: &Socket,
) -> Result<bool, String> {
    let mut counts = HashMap::<u64, usize>::new();
    for piece in sample.pieces.iter().filter(|piece| !piece.is_padding()) {
        let mut outliers = meaning.data(meaning.numbers(&piece.read_unpadded(dataset)?));
        outliers.retain(|value| !(low..=high).contains(value) && *value != 0.0);
        for run in outliers.chunk_by(|a, b| a == b) {
            if counts.len() < MAX_OUTLIERS || counts.contains_key(&run[0].to_bits()) {
                *counts.entry(run[0].to_bits()).or_default() += run.len();
            }
        }
        socket.show_progress();
    }
    let mut outliers: Vec<_> = counts.into_iter().map(|(bits, count)| (f64::from_bits(bits), count)).collect();
    outliers.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (below, above) = outliers.split_at(outliers.partition_point(|(value, _)| *value < low));
    Ok(below.iter().skip(2).chain(above.iter().rev().skip(2)).any(|(_, count)| *count >= MARK_REPEATS))
}

/// Whether values only rise or only fall, apart from a run at the end that may never have been written.
fn only_rises_or_falls(values: &[f64]) -> bool {
    let used = &values[..values.iter().rposition(|value| Some(value) != values.last()).map_or(0, |last| last + 1)];
    used.len() >= SHORTEST_AXIS && used.first() != used.last() && (used.is_sorted() || used.iter().rev().is_sorted())
}
