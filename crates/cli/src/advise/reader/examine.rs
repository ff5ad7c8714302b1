//! Looks at a sample of a dataset's floats, to choose an error bound.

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

pub fn examine(dataset: &OpenDataset, task: &Task, socket: &Socket) -> Result<Values, String> {
    let meaning = Meaning::of(dataset).ok_or("it is no longer of numbers")?;
    let sample = Sample::choose(dataset, task.allowance, socket)?;
    let run = ((sample.bytes() / dataset.layout.element as u64).isqrt() / 4).max(SHORTEST_RUN) as usize;
    let is_line = dataset.layout.extent.iter().filter(|len| **len > 1).count() <= 1;
    let (mut kept, mut is_ordered) = (Vec::new(), false);
    for piece in sample.pieces.iter().filter(|piece| !piece.is_padding()) {
        let data = meaning.data(meaning.numbers(&piece.read_unpadded(dataset)?));
        is_ordered |= is_line && only_rises_or_falls(&data);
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
    Ok(Values { range, outlier, is_ordered })
}

/// Whether values only rise or only fall, apart from a run at the end that may never have been written.
fn only_rises_or_falls(values: &[f64]) -> bool {
    let used = &values[..values.iter().rposition(|value| Some(value) != values.last()).map_or(0, |last| last + 1)];
    used.len() >= SHORTEST_AXIS && used.first() != used.last() && (used.is_sorted() || used.iter().rev().is_sorted())
}
