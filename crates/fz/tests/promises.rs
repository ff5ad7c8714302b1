use h5jet_fz_codec::trial::{bytes_of, check, decode, decode_resealed, encode, round_trip};
use h5jet_fz_codec::{Coder, Element, Marks, Options, Parameters};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

const SINGLE: Element = Element { is_double: false, is_big_endian: false };

fn elements() -> impl Strategy<Value = Element> {
    any::<(bool, bool)>().prop_map(|(is_double, is_big_endian)| Element { is_double, is_big_endian })
}

fn raw(element: Element, values: impl IntoIterator<Item = f64>) -> Vec<u8> {
    values.into_iter().flat_map(|value| bytes_of(element, value)).collect()
}

fn plain(bound: f64, element: Element, shape: &[u64]) -> Parameters {
    Parameters::new(Options::new(bound, 0, None).unwrap(), element, shape, None).unwrap()
}

/// The values that are read back after `marks` were given for the write.
fn through(parameters: &Parameters, marks: &Marks, values: &[f64]) -> Vec<f64> {
    let (element, mut coder) = (parameters.element, Coder::default());
    let (raw, mut stored) = (raw(element, values.iter().copied()), vec![0; parameters.most_bytes()]);
    let input = coder.protect(parameters, marks, &raw).unwrap();
    let len = coder.encode_with(parameters, &input, &mut stored, |_, _| None).unwrap();
    decode(parameters, &stored[..len]).unwrap().chunks(element.size()).map(|bytes| element.value(bytes)).collect()
}

proptest! {
    #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    /// Zeros between the patterns keep the chunk from being stored plain.
    #[test]
    fn any_bit_patterns_keep_to_any_bound(
        element in elements(),
        bound in prop_oneof![1..f64::INFINITY.to_bits(), 1e-46f64.to_bits()..1e39f64.to_bits()].prop_map(f64::from_bits),
        patterns in prop::collection::vec(any::<u64>(), 2..1500),
        gap in prop_oneof![Just(0usize), Just(7)],
        zstd in 0..2u32,
    ) {
        let spaced = |bits: &u64| [&bits.to_le_bytes()[..element.size()], &vec![0; gap * element.size()]].concat();
        let raw: Vec<u8> = patterns.iter().flat_map(spaced).collect();
        let [fill, sentinel] = [0, 1].map(|i| Some(element.value(&spaced(&patterns[i])[..element.size()])));
        let options = Options::new(bound, zstd, sentinel).unwrap();
        round_trip(&Parameters::new(options, element, &[patterns.len() as u64, gap as u64 + 1], fill).unwrap(), &raw);
    }

    /// Where the bound is near the spacing of floats, or the codes near their limit, rounding decides.
    #[test]
    fn neighbouring_floats_keep_to_a_bound_of_any_size_beside_their_spacing(
        element in elements(),
        start in prop::num::f32::NORMAL | prop::num::f32::SUBNORMAL | prop::num::f32::POSITIVE | prop::num::f32::NEGATIVE,
        scale in -10.0..10f64,
    ) {
        let after = |i: u32| if element.is_double {
            f64::from_bits(f64::from(start).to_bits() + u64::from(i))
        } else {
            f32::from_bits(start.to_bits() + i).into()
        };
        let bound = (after(1) - after(0)).abs() * scale.exp2();
        prop_assume!(bound.is_finite());
        round_trip(&plain(bound, element, &[3000]), &raw(element, (0..3000).map(after)));
    }

    /// The values are halfway between two codes, and as far from zero as checks can be skipped, or a little further.
    #[test]
    fn the_worst_values_for_their_size_keep_to_the_bound(element in elements(), scale in -110.0..110f64, reach in -2.0..3f64) {
        let (bound, steps) = (scale.exp2(), (reach + if element.is_double { 41.0 } else { 15.0 }).exp2().round());
        let values = (0..2048).map(|i| (steps - f64::from(i) - 0.5) * bound * 1.984375);
        round_trip(&plain(bound, element, &[2048]), &raw(element, values));
    }

    /// The second pass has some new values, as when a program fills a chunk in two runs.
    #[test]
    fn marks_limits_and_extremes_survive_two_passes(
        element in elements(),
        steps in prop::collection::vec(-4000..4000i16, 8..700),
        bound in 0.001..3f64,
        changed in 0..8usize,
    ) {
        let mut values: Vec<f64> = steps.iter().map(|step| f64::from(*step) / 512.0).collect();
        let [mark, least, most] = [values[0], values[1], values[2]];
        let marks = Marks { values: vec![mark], least: vec![least], most: vec![most], ..Marks::default() };
        let parameters = plain(bound, element, &[values.len() as u64]);
        let mut back = through(&parameters, &marks, &values);
        for pick in [f64::min, f64::max] {
            prop_assert_eq!(values.iter().copied().reduce(pick), back.iter().copied().reduce(pick));
        }
        (values[changed], back[changed]) = (bound as f32 as f64, bound as f32 as f64);
        let meaning = |value: f64| (value == mark, value < least, value > most);
        for (old, new) in values.iter().zip(through(&parameters, &marks, &back)) {
            prop_assert!((old - new).abs() < bound && meaning(*old) == meaning(new), "{old} became {new}");
        }
    }

    #[test]
    fn fields_with_masks_keep_to_the_bound_and_survive_damage(recipe in prop::collection::vec(any::<u8>(), 16..300)) {
        check(&recipe);
    }
}

#[test]
fn a_value_near_the_fill_value_or_the_sentinel_does_not_become_it() {
    let options = Options::new(1.0, 0, Some(1.984375)).unwrap();
    let parameters = Parameters::new(options, SINGLE, &[4000], Some(0.0)).unwrap();
    let values = raw(SINGLE, [0.25, 0.0, -0.0, 2.0, 1.984375].into_iter().chain([4.0; 3995]));
    let (stored, back) = round_trip(&parameters, &values);
    assert!(stored.len() < 200);
    assert_eq!(back[..24], [&values[..20], &3.96875f32.to_le_bytes()].concat());
}

#[test]
fn prediction_follows_the_axes_along_which_values_agree() {
    let noise = |i: u64| (i.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29).wrapping_mul(i | 1) >> 54) as f64;
    let stored = |value: &dyn Fn(u64) -> f64| {
        encode(&plain(0.5, SINGLE, &[40, 1, 50, 60]), &raw(SINGLE, (0..120_000).map(value)))
    };
    assert_eq!(stored(&|i| noise(i / 7))[5], 1);
    assert!(stored(&|i| noise(i / 3000 * 60 + i % 60)).len() < 10_000);
    assert!(stored(&|i| noise(i % 3000)).len() < 10_000);
    assert!(stored(&noise).len() > 50_000);
}

#[test]
fn a_mask_costs_little_more_than_its_outline() {
    let field = |i: u32| f64::from(i % 500 + i / 500);
    let masked = |i: u32| {
        if (i % 500).abs_diff(250).pow(2) + (i / 500).abs_diff(250).pow(2) < 40_000 { f64::NAN } else { field(i) }
    };
    let parameters = plain(0.01, SINGLE, &[500, 500]);
    let [whole, holed] = [&field as &dyn Fn(u32) -> f64, &masked]
        .map(|value| round_trip(&parameters, &raw(SINGLE, (0..250_000).map(value))).0.len());
    assert!(holed < whole + 800 * 30, "{holed} {whole}");
}

#[test]
fn every_cut_and_every_flipped_bit_is_an_error_and_is_survived_without_the_checksum() {
    for (is_double, zstd) in [(false, 0), (true, 0), (false, 1)] {
        let (element, options) = (Element { is_double, ..SINGLE }, Options::new(0.1, zstd, None).unwrap());
        let parameters = Parameters::new(options, element, &[42, 50], Some(-9.0)).unwrap();
        let value = |i: u32| match i % 700 {
            0..9 => -9.0,
            99 => f64::INFINITY,
            _ => f64::from(i % 3) / 5.0,
        };
        let (stored, _) = round_trip(&parameters, &raw(element, (0..2100).map(value)));
        assert_eq!(stored[5] >> 3, 2 * zstd as u8);
        let cuts = (0..stored.len()).map(|len| stored[..len].to_vec());
        let flips = (0..8 * stored.len()).map(|bit| {
            let mut flipped = stored.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            flipped
        });
        for damaged in cuts.chain(flips) {
            assert_eq!(decode(&parameters, &damaged), None);
            let is_cut = damaged.len() < stored.len();
            assert!(decode_resealed(&parameters, damaged).is_none() || !is_cut);
        }
    }
}

#[test]
fn a_chunk_from_a_dataset_with_another_bound_is_an_error() {
    let stored = encode(&plain(0.1, SINGLE, &[100]), &raw(SINGLE, [5.0; 100]));
    assert_eq!(decode(&plain(0.2, SINGLE, &[100]), &stored), None);
}

#[test]
fn parameters_are_checked() {
    for bound in [0.0, -1.0, f64::INFINITY, f64::NAN] {
        assert!(Options::new(bound, 0, None).is_err());
    }
    assert!(Parameters::new(Options::new(1.0, 0, None).unwrap(), SINGLE, &[1 << 15, 1 << 15], None).is_err());
    let words = plain(0.5, SINGLE, &[2, 3, 1, 4]).words();
    assert_eq!(words[5..7], [1, 4]);
    assert_eq!(words[9..], [24, 4, 12]);
    assert_eq!(Parameters::parse(&words).unwrap().words(), words);
    assert!((0..12).all(|len| Parameters::parse(&words[..len]).is_err()));
    for (at, word) in [(1, 1 << 31), (2, 23), (5, 2), (6, 2), (9, 0), (9, 1 << 30), (10, 24), (11, u32::MAX)] {
        let mut changed = words.clone();
        changed[at] = word;
        assert!(Parameters::parse(&changed).is_err(), "{at}");
    }
}

#[test]
fn the_two_extremes_at_each_end_are_kept_whichever_way_they_would_round() {
    for offset in 0..20 {
        let ends = [-999.9, -888.8, 777.7, 999.9].map(|end: f32| f64::from(end + offset as f32 / 10.0));
        let values: Vec<_> = ends.into_iter().chain((0..96).map(|i| f64::from(i * 37 % 96) / 7.0)).collect();
        assert_eq!(through(&plain(1.0, SINGLE, &[100]), &Marks::default(), &values)[..4], ends);
    }
}
