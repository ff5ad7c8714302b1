//! Our streams against zlib's: zlib reads ours, and ours are about as small.

mod common;
#[path = "common/kinds.rs"]
mod kinds;

use common::{Random, check, check_recipe};
use h5jet_deflate::{Settings, segments};
use kinds::{kinds_of_data, shuffled, zlib_len};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

proptest! {
    #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

    #[test]
    fn zlib_reads_any_mixture(recipe in prop::collection::vec(any::<u8>(), 2..80)) {
        check_recipe(&recipe);
    }
}

#[test]
fn noise_fits_its_bound_at_every_awkward_length() {
    let mut random = Random(1);
    let noise: Vec<u8> = (0..(3 << 20) + 1).map(|_| random.below(256) as u8).collect();
    for len in
        (0..300).chain([511, 512, 16384, 16385, 65535, 65536, (256 << 10) - 1, 256 << 10, (512 << 10) + 3, noise.len()])
    {
        for (level, planes) in [(0, 1), (1, 1), (4, 4), (9, (len / 512).max(1))] {
            assert!(check(&noise[..len], Settings { level, planes }) <= len + len / 80 + 11);
        }
    }
}

#[test]
fn noise_takes_no_more_than_its_stored_blocks() {
    let mut random = Random(2);
    let noise: Vec<u8> = (0..100_000).map(|_| random.below(256) as u8).collect();
    for len in [3470, 16_000, 100_000] {
        assert_eq!(check(&noise[..len], Settings { level: 4, planes: 1 }), len + 6 + 5 * len.div_ceil(16 << 10));
    }
}

#[test]
fn a_chunk_of_256_kib_has_segments_and_a_constant_one_pays_nothing_for_them() {
    assert_eq!([(256 << 10) - 1, 256 << 10, 1 << 20, 64 << 20].map(segments), [1, 2, 4, 64]);
    // Two bits for each match of the greatest length, and one block's header.
    for len in [256 << 10, 1 << 20] {
        assert!(check(&vec![7; len], Settings { level: 6, planes: 1 }) <= len / 258 / 4 + 32);
    }
}

#[test]
fn each_level_is_within_three_percent_of_zlibs() {
    let mut larger = Vec::new();
    for (name, element, bytes) in kinds_of_data(288_000) {
        for (level, planes) in [1, 4, 6, 9].into_iter().flat_map(|level| [(level, 1), (level, element)]) {
            let input = shuffled(&bytes, planes);
            let (ours, theirs) = (check(&input, Settings { level, planes }), zlib_len(&input, level));
            // HDF5's index takes more than 16 bytes for each chunk.
            if ours > theirs + theirs * 3 / 100 + 16 {
                larger.push(format!("{name}, level {level}, {planes} planes: {ours} against {theirs}"));
            }
        }
    }
    assert_eq!(larger, [""; 0]);
}

#[test]
fn a_method_is_dropped_when_the_data_changes_or_a_long_period_shows() {
    let mut random = Random(3);
    let row: Vec<f32> = (0..3000).map(|_| random.below(1 << 24) as f32).collect();
    let labels: Vec<u8> = (0..2048).map(|_| random.below(200) as u8).collect();
    let mut rare =
        |i: usize, or: f32| if i < 26_000 { f32::from(random.below(20) == 0) } else { or }.to_le_bytes().to_vec();
    let mib = |next: &mut dyn FnMut(usize) -> Vec<u8>| (0..).flat_map(next).take(1 << 20).collect::<Vec<u8>>();
    let cases = [
        ("whole numbers", 8, mib(&mut |i| (i as f64).to_le_bytes().into())),
        ("tenths", 8, mib(&mut |i| (i as f64 * 0.1).to_le_bytes().into())),
        ("nanoseconds", 8, mib(&mut |i| ((1_700_000_000 + i as u64) * 1_000_000_000).to_le_bytes().into())),
        ("degrees", 4, mib(&mut |i| ((i as f64 * 360.0 / 262_143.0 - 180.0) as f32).to_le_bytes().into())),
        (
            "two axes",
            4,
            mib(&mut |i| if i < 144_000 { i as f32 } else { (i % 1440) as f32 / 4.0 }.to_le_bytes().into()),
        ),
        ("labels", 1, mib(&mut |i| vec![labels[i / 16384 * 32 + i % 1024 / 32]])),
        ("events, then a row", 1, mib(&mut |i| rare(i, row[i % 3000]))),
        ("events, then steps", 1, mib(&mut |i| rare(i, (i / 1440) as f32 / 4.0))),
    ];
    for (name, planes, bytes) in cases {
        let input = shuffled(&bytes, planes);
        for level in [1, 4, 6] {
            let (ours, theirs) = (check(&input, Settings { level, planes }), zlib_len(&input, level));
            assert!(ours <= theirs + theirs * 3 / 100, "{name}, level {level}: {ours} against {theirs}");
        }
    }
}
