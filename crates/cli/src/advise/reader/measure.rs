//! Runs each candidate on a sample of a dataset.

use std::sync::Arc;

use h5jet_core::memory::{Buffers, zeros};

use super::codec::Codec;
use super::hdf5::OpenDataset;
use super::marks::Meaning;
use super::sample::Sample;
use super::socket::Socket;
use crate::advise::candidates::Candidate;
use crate::advise::messages::{Measurement, Task, Trial};

/// The memory that is kept for the next piece, which is enough for two of the largest.
const BUFFER_BYTES: usize = 96 << 20;
/// The bytes that are turned into numbers at a time, which stay in the processor's cache.
const COMPARED_BYTES: usize = 8 << 10;

/// What a candidate has given so far. Each piece counts by its weight.
#[derive(Default)]
struct Sums {
    stored_bytes: f64,
    write_seconds: f64,
    read_seconds: f64,
    largest_error: f64,
    zeroed: f64,
}

pub fn measure(dataset: &OpenDataset, task: &Task, socket: &Socket) -> Result<Measurement, String> {
    let (layout, sample) = (&dataset.layout, Sample::choose(dataset, task.allowance, socket)?);
    let mut running = Vec::new();
    for text in &task.candidates {
        let rule = Candidate::parse(text)?.rule;
        if let Ok(filters) = layout.filters_under(&rule) {
            running.push((text, Codec::new(dataset, &rule, &filters, &sample.shape)?, Sums::default()));
        }
    }
    let (meaning, fill) = (Meaning::of(dataset), dataset.fill().unwrap_or(vec![0; layout.element]));
    let mut raw = zeros(layout.bytes_of(&sample.shape) as usize).map_err(|error| error.to_string())?;
    let buffers = Arc::new(Buffers::default());
    buffers.set_limit(BUFFER_BYTES);
    for piece in &sample.pieces {
        piece.read(dataset, &sample.shape, &fill, &mut raw)?;
        for (_, codec, sums) in &mut running {
            let trip = codec.round_trip(&raw, &buffers)?;
            sums.stored_bytes += piece.weight * trip.stored_bytes as f64;
            sums.write_seconds += piece.weight * trip.write_seconds;
            sums.read_seconds += piece.weight * trip.read_seconds;
            if *trip.decoded != *raw {
                let meaning = meaning.as_ref().ok_or("a filter changed its values; please report this")?;
                let (error, zeroed) = compare(meaning, &raw, &trip.decoded);
                sums.largest_error = sums.largest_error.max(error);
                sums.zeroed += piece.weight * zeroed as f64;
            }
            socket.show_progress();
        }
    }
    let (stored, raw) = (dataset.stored_bytes()? as f64, sample.bytes_stood_for());
    let trial = |(text, _, sums): (&String, Codec, Sums)| Trial {
        candidate: text.clone(),
        share: sums.stored_bytes / stored,
        write_speed: raw as f64 / sums.write_seconds,
        read_speed: raw as f64 / sums.read_seconds,
        largest_error: sums.largest_error,
        zeroed: sums.zeroed * layout.element as f64 / raw.max(1) as f64,
    };
    Ok(Measurement { sampled: sample.bytes(), raw, trials: running.into_iter().map(trial).collect() })
}

/// Returns the largest difference between two arrays, and how many values have become zero. NaN and the infinities,
/// which no rule changes, count for nothing.
pub fn compare(meaning: &Meaning, before: &[u8], after: &[u8]) -> (f64, u64) {
    let (mut largest, mut zeroed) = (0.0, 0);
    for (before, after) in before.chunks(COMPARED_BYTES).zip(after.chunks(COMPARED_BYTES)) {
        for (before, after) in meaning.numbers(before).into_iter().zip(meaning.numbers(after)) {
            if (before - after).abs() > largest {
                largest = (before - after).abs();
            }
            zeroed += u64::from((before != 0.0) & (after == 0.0));
        }
    }
    (largest, zeroed)
}
