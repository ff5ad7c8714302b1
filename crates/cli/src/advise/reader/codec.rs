//! Runs a candidate on raw chunks, with the connector's own codecs.

use std::sync::Arc;

use h5jet::decisions::completed;
use h5jet::runtime::settings::rules::Rule;
use h5jet_core::codec::round::Rounding;
use h5jet_core::codec::{Chunk, Context, Filter, FilterSpec, Pipeline, Stage, fz, id};
use h5jet_core::memory::{Buffer, Buffers};
use h5jet_core::pool::Team;
use rustix::time::{ClockId, clock_gettime};

use super::hdf5::OpenDataset;
use super::marks::Meaning;

pub struct Codec {
    rounding: Option<Rounding>,
    pipeline: Pipeline,
}

/// A chunk that has been encoded, and decoded again.
pub struct RoundTrip {
    pub stored_bytes: usize,
    pub decoded: Buffer,
    /// The processor's time in each direction, which other programs do not lengthen.
    pub write_seconds: f64,
    pub read_seconds: f64,
}

impl Codec {
    /// Binds a rule to chunks of this shape. `filters` are those that the rule gives this dataset.
    pub fn new(dataset: &OpenDataset, rule: &Rule, filters: &[FilterSpec], shape: &[u64]) -> Result<Codec, String> {
        let bytes = dataset.layout.bytes_of(shape) as usize;
        let floats = if rule.is_lossy() { dataset.float().zip(Meaning::of(dataset)) } else { None };
        let stage = |spec: &FilterSpec| {
            let filter = if spec.id == id::FZ {
                let (element, meaning) = floats.as_ref()?;
                let options = fz::Options::parse(&spec.parameters).ok()?;
                let parameters = fz::Parameters::new(options, *element, shape, meaning.fill).ok()?;
                Filter::Fz(fz::Filter {
                    parameters,
                    marks_in_force: vec![fz::DatasetMarks::new(meaning.marks.clone())],
                })
            } else {
                Filter::new(spec.id, &completed(spec, dataset.layout.element, bytes)?.parameters, None)?
            };
            Some(Stage { filter, spec: spec.clone() })
        };
        let stages = filters.iter().map(stage).collect::<Option<_>>().ok_or("the filters do not suit its type")?;
        let rounding = (rule.rounding().zip(floats))
            .map(|(precision, (element, meaning))| Rounding::new(precision, element, meaning.fill, meaning.marks));
        Ok(Codec { rounding, pipeline: Pipeline::new(stages, bytes) })
    }

    pub fn round_trip(&self, raw: &[u8], buffers: &Arc<Buffers>) -> Result<RoundTrip, String> {
        let touched = || {
            let mut buffer = buffers.take(self.pipeline.capacity()).map_err(|error| error.to_string())?;
            // The first touch of fresh memory is no part of a codec's time.
            buffer.copy_from(raw);
            Ok::<_, String>(buffer)
        };
        let (context, mut chunk, spare) = (Context::new(Team::ALONE), Chunk::raw(touched()?), touched()?);
        let (encoded, write_seconds) = timed(|| {
            if let Some(rounding) = &self.rounding {
                rounding.apply(&mut chunk.bytes);
            }
            self.pipeline.encode(context, &mut chunk, spare)
        });
        encoded.map_err(|error| error.to_string())?;
        let (stored_bytes, spare) = (chunk.bytes.len(), touched()?);
        let (decoded, read_seconds) = timed(|| self.pipeline.decode(context, chunk, spare));
        Ok(RoundTrip {
            stored_bytes,
            decoded: decoded.map_err(|error| error.to_string())?,
            write_seconds,
            read_seconds,
        })
    }
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let start = clock_gettime(ClockId::ThreadCPUTime);
    let result = work();
    let spent = clock_gettime(ClockId::ThreadCPUTime) - start;
    (result, spent.tv_sec as f64 + spent.tv_nsec.max(1) as f64 * 1e-9)
}
