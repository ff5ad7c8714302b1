use std::sync::Arc;

use proptest::prelude::*;

use super::{Chunk, Context, Error, Filter, PART, Pipeline, Stage, id, trial};
use crate::memory::{Buffer, Buffers};
use crate::pool::{Lane, Pool, Team};

const DEFLATE: Filter = Filter::Deflate { level: 4, planes: 1 };

fn filter() -> impl Strategy<Value = Filter> {
    let ids = prop::sample::select(vec![id::SHUFFLE, id::FLETCHER32, id::LZ4, id::LZF, id::BITSHUFFLE, id::BLOSC]);
    prop_oneof![
        1 => (0..=9u8).prop_map(|level| Filter::Deflate { level, planes: 1 }),
        1 => (-5..8).prop_map(|level| Filter::Zstd { level }),
        6 => (ids, any::<[u8; 8]>()).prop_filter_map("parameters", |(id, picks)| Some(trial::filter(id, picks)?.0)),
    ]
}

fn bytes() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![prop::collection::vec(any::<u8>(), 1..12_000), prop::collection::vec(0..3u8, 1..3000)]
}

fn of(id: u32, parameters: &[u32]) -> Filter {
    Filter::new(id, parameters, None).unwrap()
}

fn pipeline(filters: impl IntoIterator<Item = Filter>, len: usize) -> Pipeline {
    Pipeline::new(filters.into_iter().map(|filter| Stage::unlisted(filter, true)).collect(), len)
}

fn buffers(pipeline: &Pipeline, bytes: &[u8]) -> (Buffer, Buffer) {
    let pool = Arc::new(Buffers::default());
    let [mut data, spare] = [(); 2].map(|()| pool.take(pipeline.capacity()).unwrap());
    data.copy_from(bytes);
    (data, spare)
}

fn encode(pipeline: &Pipeline, team: Team, raw: &[u8]) -> Result<(u32, Vec<u8>), Error> {
    let finish = |mut chunk: Chunk, spare| {
        pipeline.encode(Context::new(team), &mut chunk, spare).map(|()| (chunk.mask, chunk.bytes.to_vec()))
    };
    let (data, spare) = buffers(pipeline, raw);
    let whole = finish(Chunk::raw(data), spare);
    let (first, spare) = buffers(pipeline, &[]);
    assert!(finish(pipeline.begin(Context::new(team), raw, first), spare) == whole);
    whole
}

fn decode(pipeline: &Pipeline, mask: u32, stored: &[u8]) -> Result<Vec<u8>, Error> {
    let (data, spare) = buffers(pipeline, stored);
    let whole = pipeline.decode(Context::new(Team::ALONE), Chunk::stored(data, mask), spare).map(|raw| raw.to_vec());
    let ((data, spare), mut raw) = (buffers(pipeline, stored), vec![0; pipeline.chunk_bytes()]);
    assert!(
        pipeline.decode_into(Context::new(Team::ALONE), Chunk::stored(data, mask), spare, &mut raw).ok().map(|()| raw)
            == whole.clone().ok()
    );
    whole
}

proptest! {
    #![proptest_config(crate::testing::seeded(400))]

    #[test]
    fn any_order_round_trips_with_any_stages_skipped(
        filters in prop::collection::vec(filter(), 1..5),
        skipped in prop_oneof![Just(0u32), 0..16u32],
        raw in bytes(),
    ) {
        let whole = pipeline(filters.clone(), raw.len());
        let (mask, stored) = encode(&whole, Team::ALONE, &raw).unwrap();
        prop_assert!(mask >> filters.len() == 0 && (mask == 0 || whole.may_skip()));
        prop_assert_eq!(decode(&whole, mask, &stored), Ok(raw.clone()));

        let (mut mask, mut stored) = (0, raw.clone());
        for (position, filter) in filters.iter().enumerate() {
            match trial::encode(filter, &stored) {
                Some(next) if skipped >> position & 1 == 0 => stored = next,
                _ => mask |= 1 << position,
            }
        }
        prop_assert_eq!(decode(&whole, mask, &stored), Ok(raw));
    }

    #[test]
    fn no_bytes_are_fatal_to_a_parser(head in any::<[u8; 16]>(), body in bytes()) {
        for id in trial::PARSERS {
            trial::check(id, &[&head[..], &body[..body.len().min(1500)]].concat());
        }
    }
}

#[test]
fn a_filter_that_declines_sets_its_bit_or_fails_the_chunk() {
    let noise: Vec<u8> = (1..1000u64).map(|i| (i.pow(5).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8).collect();
    for filter in [Filter::Lzf, of(id::BLOSC, &[2, 2, 1, 0]), of(id::BITSHUFFLE, &[0, 5, 4])] {
        let optional = pipeline([Filter::Shuffle { element: 1 }, filter.clone()], noise.len());
        assert_eq!(encode(&optional, Team::ALONE, &noise), Ok((2, noise.clone())));
        let mandatory = Pipeline::new(vec![Stage::unlisted(filter, false)], noise.len());
        assert!(matches!(encode(&mandatory, Team::ALONE, &noise), Err(Error::Encode(..))));
    }
}

#[test]
fn a_chunk_in_parts_has_the_same_bytes_on_any_team() {
    let raw: Vec<u8> = (0..3 * PART as u64 + 780).map(|i| ((i * i) >> 21) as u8).collect();
    let lane = Lane::new(Pool::new(4, Default::default()));
    let lasts = [DEFLATE, of(id::LZ4, &[]), of(id::LZ4, &[7001])].into_iter();
    let bitshuffles = [&[0, 5, 4][..], &[0, 5, 2, 0, 2], &[0, 5, 12, 1 << 17, 3]].map(|each| of(id::BITSHUFFLE, each));
    for (element, last) in [4, 3, 8].into_iter().cycle().zip(lasts.chain(bitshuffles)) {
        let pipeline = pipeline([Filter::Shuffle { element }, last], raw.len());
        let (mask, alone) = encode(&pipeline, Team::ALONE, &raw).unwrap();
        assert!(mask == 0 && encode(&pipeline, lane.team(), &raw).unwrap().1 == alone);
        assert!(decode(&pipeline, 0, &alone).unwrap() == raw);
    }
}

#[test]
fn every_cut_is_an_error_and_no_flipped_bit_is_fatal() {
    let raw: Vec<u8> = (0..400u32).map(|i| (i * i / 500) as u8).collect();
    let (zfp, _) = trial::filter(id::ZFP, [8, 4, 4, 3, 0, 0, 0, 0]).unwrap();
    let bitshuffles = [0, 2, 3].map(|codec| of(id::BITSHUFFLE, &[0, 5, 4, 40, codec]));
    let others = [of(id::LZ4, &[150]), of(id::ZSTD, &[]), Filter::Lzf, of(id::BLOSC, &[2, 2, 1, 0, 9, 0, 5]), zfp];
    for (number, filter) in [DEFLATE, Filter::Fletcher32].into_iter().chain(bitshuffles).chain(others).enumerate() {
        let pipeline = pipeline([filter.clone()], raw.len());
        let (mask, stored) = encode(&pipeline, Team::ALONE, &raw).unwrap();
        assert_eq!(mask, 0, "{filter:?}");
        for len in 0..stored.len() {
            assert!(decode(&pipeline, 0, &stored[..len]).is_err(), "{filter:?} cut at {len}");
        }
        for bit in 0..stored.len() * 8 {
            let mut flipped = stored.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            // Only the first two carry a checksum. The others may return other values.
            let decoded = decode(&pipeline, 0, &flipped);
            assert!(number > 1 || decoded.is_err() || decoded.as_ref() == Ok(&raw), "{filter:?} bit {bit}");
        }
    }
}

#[test]
fn a_valid_stream_of_the_wrong_size_is_an_error() {
    for len in [1, 99, 101, 10_000] {
        let (_, stored) = encode(&pipeline([DEFLATE], len), Team::ALONE, &vec![0; len]).unwrap();
        assert!(decode(&pipeline([DEFLATE], 100), 0, &stored).is_err());
    }
}
