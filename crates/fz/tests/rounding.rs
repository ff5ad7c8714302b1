use h5jet_fz_codec::round::{Precision, Rounding};
use h5jet_fz_codec::trial::bytes_of;
use h5jet_fz_codec::{Element, Marks};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

const SINGLE: Element = Element { is_double: false, is_big_endian: false };

fn elements() -> impl Strategy<Value = Element> {
    any::<(bool, bool)>().prop_map(|(is_double, is_big_endian)| Element { is_double, is_big_endian })
}

fn precisions() -> impl Strategy<Value = Precision> {
    let bounds = prop_oneof![1..f64::INFINITY.to_bits(), 1e-46f64.to_bits()..1e39f64.to_bits(), 1..1u64 << 54];
    prop_oneof![
        bounds.prop_map(|bits| Precision::Absolute(f64::from_bits(bits))),
        (1..=52u32).prop_map(Precision::Bits),
        (1..=15u32).prop_map(Precision::Digits),
    ]
}

/// Whether `new` may stand for `old`. Their difference is exact, as one is zero or they are within a factor of two.
fn is_within(precision: Precision, old: f64, new: f64) -> bool {
    let error = (old - new).abs();
    match precision {
        Precision::Absolute(bound) => error <= bound,
        Precision::Bits(bits) => error * 2f64.powi(bits as i32 + 1) <= old.abs(),
        Precision::Digits(digits) => error * 2.0 * 10f64.powi(digits as i32) <= old.abs(),
    }
}

/// Rounds a chunk, checks every promise, and returns the values before and after.
fn rounded(precision: Precision, element: Element, marks: &Marks, raw: &[u8]) -> Vec<(f64, f64)> {
    let rounding = Rounding::new(precision, element, None, marks.clone());
    let mut once = raw.to_vec();
    rounding.apply(&mut once);
    let mut in_parts = raw.to_vec();
    rounding.apply_in_parts(&mut in_parts, |raw, round| raw.chunks_mut(56).for_each(round));
    let mut twice = once.clone();
    rounding.apply(&mut twice);
    assert!(in_parts == once && twice == once, "another pass gave other values with {precision:?}");
    let check = |(old, new): (&[u8], &[u8])| {
        let (before, after) = (element.value(old), element.value(new));
        let is_right = before != after
            && after.is_finite()
            && is_within(precision, before, after)
            && marks.values.iter().all(|mark| before != *mark && after != *mark)
            && marks.least.iter().all(|least| (before < *least) == (after < *least))
            && marks.most.iter().all(|most| (before > *most) == (after > *most));
        assert!(old == new || is_right, "{before:e} became {after:e} with {precision:?} and {marks:?}");
        (before, after)
    };
    raw.chunks(element.size()).zip(once.chunks(element.size())).map(check).collect()
}

fn raw(element: Element, values: impl IntoIterator<Item = f64>) -> Vec<u8> {
    values.into_iter().flat_map(|value| bytes_of(element, value)).collect()
}

proptest! {
    #![proptest_config(Config { cases: 1500, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_bit_patterns_keep_to_any_bound(
        element in elements(),
        precision in precisions(),
        patterns in prop::collection::vec((any::<u64>(), prop_oneof![Just(0), 0..64u32], any::<bool>()), 3..400),
    ) {
        // Shifts give subnormals and zeros, and their complements the largest floats and NaNs.
        let bytes = |(bits, shift, is_flipped): &(u64, u32, bool)| {
            let bits = if *is_flipped { !(bits >> shift) ^ 1 << 52 } else { bits >> shift };
            bits.to_be_bytes().into_iter().take(element.size()).rev()
        };
        let raw: Vec<u8> = patterns.iter().flat_map(bytes).collect();
        let [mark, least, most] = [0, 1, 2].map(|i| vec![element.value(&raw[i * element.size()..][..element.size()])]);
        rounded(precision, element, &Marks::default(), &raw);
        rounded(precision, element, &Marks { values: mark, least, most, ..Marks::default() }, &raw);
    }

    #[test]
    fn values_that_crowd_around_marks_and_limits_stay_on_their_sides(
        element in elements(),
        precision in prop_oneof![(0.01..3f64).prop_map(Precision::Absolute), (1..8u32).prop_map(Precision::Bits)],
        sixteenths in prop::collection::vec(-100..100i32, 10..300),
    ) {
        let values: Vec<_> = sixteenths.iter().map(|count| f64::from(*count) / 16.0).collect();
        let marks =
            Marks { values: values[..2].into(), least: vec![values[2]], most: vec![values[3]], ..Marks::default() };
        rounded(precision, element, &marks, &raw(element, values));
    }

    /// A chunk that is stored in several steps has other extremes in each.
    #[test]
    fn errors_do_not_add_up_as_a_chunk_fills(
        precision in prop_oneof![(0.01..3f64).prop_map(Precision::Absolute), (1..8u32).prop_map(Precision::Bits)],
        values in prop::collection::vec(-9.0..9f32, 100),
    ) {
        let (rounding, mut chunk) = (Rounding::new(precision, SINGLE, None, Marks::default()), vec![0; 400]);
        for (step, written) in raw(SINGLE, values.iter().map(|value| f64::from(*value))).chunks(20).enumerate() {
            chunk[20 * step..][..20].copy_from_slice(written);
            rounding.apply(&mut chunk);
        }
        for (old, new) in values.iter().zip(chunk.chunks(4)) {
            prop_assert!(is_within(precision, f64::from(*old), SINGLE.value(new)));
        }
    }
}

#[test]
fn all_but_the_two_extremes_at_each_end_become_the_nearest_short_value() {
    let values = [-999.9, -888.8, 1.3, -0.1, 0.375, 0.625, 100.3, 7777.7, 9999.9];
    let after = |precision| -> Vec<_> {
        let pairs = rounded(precision, SINGLE, &Marks::default(), &raw(SINGLE, values));
        pairs.into_iter().map(|(_, after)| after as f32).collect()
    };
    assert_eq!(after(Precision::Absolute(0.2)), [-999.9, -888.8, 1.25, 0.0, 0.5, 0.5, 100.25, 7777.7, 9999.9]);
    assert_eq!(after(Precision::Absolute(0.25))[2], 1.5);
    assert_eq!(after(Precision::Bits(1)), [-999.9, -888.8, 1.5, -0.09375, 0.375, 0.5, 96.0, 7777.7, 9999.9]);
    assert_eq!([1, 3, 7, 15].map(|digits| Precision::Digits(digits).bits()), [4, 10, 24, 50].map(Some));
}

#[test]
fn an_axis_stays_exact() {
    let is_exact = |marks, step: u32| {
        let values = raw(SINGLE, (0..100).map(|i| f64::from(i * step % 100) / 7.0));
        rounded(Precision::Absolute(1.0), SINGLE, &marks, &values).iter().all(|(before, after)| before == after)
    };
    let axis = || Marks { may_be_axis: true, ..Marks::default() };
    assert!(is_exact(axis(), 1) && is_exact(Marks::EVERYTHING, 37));
    assert!(!is_exact(axis(), 37) && !is_exact(Marks::default(), 1));
}
