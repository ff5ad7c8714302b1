//! The hooks, with a loop in the place of HDF5 that brings the expected chunks, and others, in any order.

#![allow(unsafe_code)]

use std::sync::Arc;

use proptest::prelude::*;

use super::*;
use crate::Direction;
use crate::codec::{Chunk, Context, Filter, FilterSpec, Pipeline, Stage, id};
use crate::engine::{Fill, NativeCache, Plan};
use crate::grid::{Axis, Copier, Dims, Grid, Lent, Loan, Mapping, MemoryLayout, Selection};
use crate::memory::Buffers;
use crate::meter::{Count, Tally, Tracer};
use crate::offload::Offloads;
use crate::pool::{Pool, Team};

const CHUNK: usize = 32 << 10;
const CHUNKS: usize = 12;
const PIPELINES: [&[(u32, &[u32])]; 3] = [
    &[(id::SHUFFLE, &[4]), (id::DEFLATE, &[4])],
    &[(id::ZSTD, &[1]), (id::FLETCHER32, &[])],
    &[(id::LZ4, &[]), (id::SHUFFLE, &[2]), (id::DEFLATE, &[1])],
];

struct Host {
    hooks: &'static Hooks,
    dataset: Arc<Registration>,
}

fn chunk(seed: u8) -> Vec<u8> {
    (0..CHUNK).map(|i| (i / 50 * usize::from(seed)) as u8).collect()
}

impl Host {
    fn new(filters: &[(u32, &[u32])], threads: usize, room: usize, cached: usize) -> Host {
        let hooks = &*Box::leak(Box::new(Hooks::new(Pool::new(threads, Default::default()), Arc::default())));
        hooks.set_memory(room, usize::MAX);
        let stage = |(id, parameters): &(u32, &[u32])| Stage {
            filter: Filter::new(*id, parameters, None).unwrap(),
            spec: FilterSpec::new(*id, false, parameters.to_vec()),
        };
        let grid = Grid { chunk: Dims::from_slice(&[CHUNK as u64]), max: Dims::from_slice(&[u64::MAX]) };
        let pipeline = Pipeline::new(filters.iter().map(stage).collect(), CHUNK);
        let cache = NativeCache { bytes: cached * CHUNK, slots: 521, claimable: false };
        let plan =
            Arc::new(Plan::new(grid, pipeline, Fill::Never, cache, Tally::new(Arc::default()), Offloads::default()));
        let dataset =
            HookedDataset { plan, address: 800, functions: vec![1; filters.len()], is_sized: true, help: Help::Ahead };
        Host { hooks, dataset: Arc::new(hooks.register(dataset)) }
    }

    /// Begins a write of `values`, and gives `during` its forecast.
    fn write(&self, values: &mut [u8], during: impl FnOnce(&mut Forecast)) {
        let len = values.len() as u64;
        let selection = Selection::Slab([Axis::whole(len).unwrap()][..].into());
        let (grid, layout) = (self.dataset.plan.grid.clone(), MemoryLayout::contiguous(len));
        let mapping = Mapping { grid, selection, layout, copier: Copier::Bytes(1) };
        // SAFETY: the mapping is of all of `values`, which outlive the loan.
        let (_loan, lent) = unsafe { Loan::new(mapping, Direction::Write, values.as_mut_ptr(), Tracer(None)) };
        let Lent::Source(source) = lent else { unreachable!() };
        let mut forecast = self.forecast(Some(source));
        forecast.begin_write(true);
        during(&mut forecast);
        forecast.outlive_write();
    }

    fn forecast(&self, source: Option<crate::grid::Source>) -> Forecast {
        Forecast::new(self.hooks, [DatasetCall { dataset: self.dataset.clone(), source }].into())
    }

    /// Calls each filter as HDF5 would. Returns none if any call is left to the real filter.
    fn filter(&self, mut forecast: Option<&mut Forecast>, direction: Direction, mut bytes: Vec<u8>) -> Option<Vec<u8>> {
        let mut stages: Vec<_> = self.dataset.plan.pipeline.stages().iter().collect();
        if direction == Direction::Read {
            stages.reverse();
        }
        for Stage { spec, .. } in stages {
            let call = FilterCall {
                id: spec.id,
                parameters: &spec.parameters,
                function: 1,
                owner: 800,
                direction,
                input: &bytes,
            };
            let (mut state, mut output) = (self.hooks.lock()?, None);
            let answer = state.answer(forecast.as_deref_mut(), &call)?;
            state.take_output(|given| output = Some(given.to_vec()));
            bytes = output?;
            answer.count(bytes.len(), None);
        }
        Some(bytes)
    }

    /// A chunk as the direct route stores it.
    fn encoded(&self, raw: &[u8]) -> Vec<u8> {
        let (pipeline, buffers) = (&self.dataset.plan.pipeline, Arc::new(Buffers::default()));
        let take = || buffers.take(pipeline.capacity()).unwrap();
        let mut chunk: Chunk = pipeline.load(Team::ALONE, raw, take());
        pipeline.encode(Context::new(Team::ALONE), &mut chunk, take()).unwrap();
        chunk.bytes.to_vec()
    }

    fn has_guesses(&self) -> bool {
        self.hooks.lock().unwrap().guesses.has_written(self.dataset.entry.id)
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded(60))]

    #[test]
    fn an_answer_depends_only_on_its_input(
        filters in 0..PIPELINES.len(),
        threads in 1..4usize,
        room in prop::sample::select(vec![0, 200 << 10, 64 << 20]),
        cached in 0..CHUNKS,
        written in prop::collection::vec(0..8u8, CHUNKS),
        during in prop::collection::vec(0..10u8, 0..CHUNKS),
        after in prop::collection::vec(0..10u8, 0..CHUNKS),
    ) {
        let host = Host::new(PIPELINES[filters], threads, room, cached);
        let mut values: Vec<u8> = written.iter().flat_map(|seed| chunk(*seed)).collect();
        host.write(&mut values, |forecast| {
            for raw in during.iter().map(|seed| chunk(*seed)) {
                assert_eq!(host.filter(Some(forecast), Direction::Write, raw.clone()), Some(host.encoded(&raw)));
            }
        });
        values.fill(0xee);
        for raw in after.iter().map(|seed| chunk(*seed)) {
            prop_assert_eq!(host.filter(None, Direction::Write, raw.clone()), Some(host.encoded(&raw)));
        }
        prop_assert_eq!(host.dataset.plan.tally.get(Count::ChunksEncoded) as usize, during.len() + after.len());

        // Some of the chunks that are fetched ahead are others, cut short, or cannot be read.
        let mut forecast = host.forecast(None);
        let mut coming = written.iter().map(|seed| (*seed, host.encoded(&chunk(*seed))));
        for raw in after.iter().map(|seed| chunk(*seed)) {
            while forecast.wants_stored(&host.dataset.plan, usize::MAX) && let Some((seed, stored)) = coming.next() {
                let len = stored.len() - usize::from(seed == 1);
                let read = Box::new(move |into: &mut [u8]| {
                    into.copy_from_slice(&stored[..len]);
                    seed != 2
                });
                forecast.expect(StoredChunk { dataset: host.dataset.clone(), mask: 0, len, read });
            }
            prop_assert_eq!(host.filter(Some(&mut forecast), Direction::Read, host.encoded(&raw)), Some(raw));
        }
    }
}

#[test]
fn guesses_for_what_hdf5_has_cached_outlive_the_call_and_are_used_up() {
    let host = Host::new(PIPELINES[0], 2, 64 << 20, 3);
    let mut values: Vec<u8> = (0..CHUNKS as u8).flat_map(chunk).collect();
    host.write(&mut values, |forecast| {
        for seed in 0..CHUNKS as u8 - 3 {
            host.filter(Some(forecast), Direction::Write, chunk(seed)).unwrap();
        }
    });
    values.fill(0);
    for seed in CHUNKS as u8 - 3..CHUNKS as u8 {
        assert!(host.has_guesses());
        host.filter(None, Direction::Write, chunk(seed)).unwrap();
    }
    assert!(!host.has_guesses());
}

#[test]
fn a_chunk_that_is_written_again_and_again_is_guessed_once_until_hdf5_filters_it() {
    let host = Host::new(PIPELINES[0], 2, 64 << 20, 3);
    let is_guessed = |seed| {
        host.write(&mut chunk(seed), |_| {});
        host.has_guesses()
    };
    assert_eq!([1, 2, 3].map(is_guessed), [true, false, false]);
    host.filter(None, Direction::Write, chunk(3)).unwrap();
    assert!(is_guessed(4));
}

#[test]
fn a_call_for_another_dataset_or_function_is_left_to_the_real_filter() {
    let host = Host::new(PIPELINES[1], 1, 0, 0);
    let raw = chunk(1);
    let call = |function, owner, parameters, input| FilterCall {
        id: id::ZSTD,
        parameters,
        function,
        owner,
        direction: Direction::Write,
        input,
    };
    let is_answered = |call: FilterCall| host.hooks.lock().unwrap().answer(None, &call).is_some();
    assert!(is_answered(call(1, 800, &[1], &raw)));
    let others =
        [call(2, 800, &[1], &raw), call(1, 900, &[1], &raw), call(1, 800, &[2], &raw), call(1, 800, &[1], &raw[1..])];
    assert_eq!(others.map(is_answered), [false; 4]);
}
