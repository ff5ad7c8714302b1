//! Cuts a slice from the middle of a dataset, and shows what a candidate does to it.

use std::sync::Arc;

use h5jet_core::grid::Dims;
use h5jet_core::memory::Buffers;

use super::codec::Codec;
use super::hdf5::OpenDataset;
use super::marks::Meaning;
use super::measure::compare;
use super::picture::{self, Scale};
use super::range;
use super::sample::Sample;
use super::socket::Socket;
use crate::advise::candidates::Candidate;
use crate::advise::messages::{Change, Layout, Slice, Storage, Task};

/// The most values along each side of a slice, and in a slice of one axis.
const LONGEST_SIDE: u64 = 2560;
const LONGEST_LINE: u64 = 600;
/// The most that one side of a slice may exceed the other by, as a factor.
const MOST_OBLONG: u64 = 3;
/// The fewest values along an axis that make a picture's side.
const SHORTEST_SIDE: u64 = 16;
/// The most raw bytes of chunks that a slice may touch, unless it lies in one.
const MOST_TOUCHED: u64 = 64 << 20;
/// The most pixels along each side of a picture.
const MOST_PIXELS: usize = 520;
/// The share of the values that lie beyond each end of the scale, so that a few do not take all the colours.
const CLIPPED: f64 = 0.005;

pub fn draw(dataset: &OpenDataset, task: &Task, socket: &Socket) -> Result<Slice, String> {
    let (layout, meaning) = (&dataset.layout, Meaning::of(dataset).ok_or("its elements are not numbers")?);
    let axes = axes_of(&layout.extent);
    let count = window(layout, &axes);
    let sample = Sample::choose(dataset, task.allowance, socket)?;
    let origin = place(layout, &count, &sample.middle());
    let mut before = vec![0; layout.bytes_of(&count) as usize];
    dataset.read(&origin, &count, &count, &mut before)?;

    let rule = Candidate::parse(task.candidates.first().ok_or("there is no candidate")?)?.rule;
    let after = match layout.filters_under(&rule) {
        Ok(filters) if rule.is_lossy() => {
            let codec = Codec::new(dataset, &rule, &filters, &count)?;
            Some(codec.round_trip(&before, &Arc::new(Buffers::default()))?.decoded)
        }
        _ => None,
    };

    let size = [if axes.len() == 2 { count[axes[0]] as usize } else { 1 }, count[axes[axes.len() - 1]] as usize];
    let step = if size[0] == 1 { 1 } else { size[0].max(size[1]).div_ceil(MOST_PIXELS) };
    let shown = |bytes: &[u8]| -> Vec<f64> {
        let row = |row: usize| (0..size[1]).step_by(step).map(move |column| (row * size[1] + column) * layout.element);
        (0..size[0]).step_by(step).flat_map(row).map(|at| meaning.value(&bytes[at..at + layout.element])).collect()
    };
    let values = shown(&before);
    let mut data = meaning.data(values.clone());
    let mut distinct = data.clone();
    let [low, high] = range::without_outliers(&mut distinct).unwrap_or([f64::MIN, f64::MAX]);
    data.retain(|value| (low..=high).contains(value));
    let is_shown = |value: &f64| {
        (low..=high).contains(value) && distinct.get(distinct.partition_point(|it| it < value)) == Some(value)
    };
    let scale = scale_of(data, if size[0] == 1 { 0.0 } else { CLIPPED });
    let paint = |numbers: &[f64], scale| {
        let points = numbers.iter().zip(&values).map(|(number, before)| Some(*number).filter(|_| is_shown(before)));
        picture::paint(&points.collect::<Vec<_>>(), size[1].div_ceil(step), scale)
    };
    let change = match after.filter(|after| **after != *before) {
        Some(after) => {
            let (largest_error, after) = (compare(&meaning, &before, &after).0, shown(&after));
            let errors: Vec<_> = after.iter().zip(&values).map(|(after, before)| after - before).collect();
            let error = paint(&errors, Scale::Errors(largest_error))?;
            Some(Change { after: paint(&after, Scale::Values(scale))?, error, largest_error })
        }
        None => None,
    };
    Ok(Slice { selection: selection(&origin, &count), scale, before: paint(&values, Scale::Values(scale))?, change })
}

/// The last two axes that are long enough for a picture, or else the longest axis.
fn axes_of(extent: &[u64]) -> Vec<usize> {
    let long: Vec<_> = (0..extent.len()).filter(|axis| extent[*axis] >= SHORTEST_SIDE).collect();
    match long[..] {
        [.., rows, columns] => vec![rows, columns],
        _ => (0..extent.len()).max_by_key(|axis| extent[*axis]).into_iter().collect(),
    }
}

/// The shape of the slice.
fn window(layout: &Layout, axes: &[usize]) -> Dims {
    let shortest = axes.iter().map(|axis| layout.extent[*axis]).min().unwrap_or(1);
    let mut side = if axes.len() == 2 { LONGEST_SIDE.min(shortest.saturating_mul(MOST_OBLONG)) } else { LONGEST_LINE };
    loop {
        let along = |(axis, len): (usize, &u64)| if axes.contains(&axis) { side.min(*len) } else { 1 };
        let count: Dims = layout.extent.iter().enumerate().map(along).collect();
        let Storage::Chunked { chunk, .. } = &layout.storage else { return count };
        let touched: Dims = count.iter().zip(chunk).map(|(len, chunk)| len.next_multiple_of(*chunk)).collect();
        if side <= SHORTEST_SIDE || layout.bytes_of(&touched) <= MOST_TOUCHED.max(layout.bytes_of(chunk)) {
            return count;
        }
        side /= 2;
    }
}

/// The origin of a slice that lies around a point, as far as the extent allows.
fn place(layout: &Layout, count: &[u64], point: &[u64]) -> Dims {
    let start = |axis: usize| point[axis].saturating_sub(count[axis] / 2).min(layout.extent[axis] - count[axis]);
    (0..count.len()).map(start).collect()
}

/// The two ends of the scale for some values, each with a share of the values beyond it.
fn scale_of(mut values: Vec<f64>, clipped: f64) -> [f64; 2] {
    values.sort_unstable_by(f64::total_cmp);
    let beyond = (values.len() as f64 * clipped) as usize;
    match (&values[beyond..values.len() - beyond], &values[..]) {
        ([low, .., high], _) if low < high => [*low, *high],
        (_, [low, .., high]) => [*low, *high],
        _ => [values.first().copied().unwrap_or(0.0); 2],
    }
}

fn selection(origin: &[u64], count: &[u64]) -> String {
    let along =
        |(start, len): (&u64, &u64)| if *len == 1 { start.to_string() } else { format!("{start}:{}", start + len) };
    format!("[{}]", origin.iter().zip(count).map(along).collect::<Vec<_>>().join(", "))
}
