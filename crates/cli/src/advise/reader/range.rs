//! Finds the range of some values, among which may be marks that nothing declares, such as -9999 or 1e36.
//!
//! A range that is too wide would allow too large an error, and one that is too narrow only costs some compression. So
//! the range grows outwards from the middle of the distinct values, and stops at the first wide gap. A mark is only one
//! distinct value, however much of a field it covers.

/// The distinct values at each end that are not taken on trust: this many, or this share of them if that is more.
const DOUBTED: usize = 4;
const DOUBTED_SHARE: f64 = 0.05;
/// The fewest distinct values that have a middle.
const FEWEST: usize = 4 * DOUBTED;
/// The widest gap that the range grows across, as a share of the range so far.
const WIDEST_GAP: f64 = 0.25;

/// Returns the lowest and the highest of the finite `values` that are not outliers, or none if too few differ. The
/// values are left sorted, and each is left once.
pub fn without_outliers(values: &mut Vec<f64>) -> Option<[f64; 2]> {
    values.sort_unstable_by(f64::total_cmp);
    values.dedup();
    if values.len() < FEWEST {
        return None;
    }
    let doubted = DOUBTED.max((values.len() as f64 * DOUBTED_SHARE) as usize);
    let (mut low, mut high) = (doubted, values.len() - 1 - doubted);
    loop {
        let widest = values[high] * WIDEST_GAP - values[low] * WIDEST_GAP;
        if low > 0 && values[low] - values[low - 1] <= widest {
            low -= 1;
        } else if high + 1 < values.len() && values[high + 1] - values[high] <= widest {
            high += 1;
        } else {
            return Some([values[low], values[high]]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_are_left_out_however_common_and_data_is_not() {
        let data = || (0..=1000).map(f64::from);
        for marks in [&[][..], &[-9999.0], &[-999.0, 1e36], &[-29999.0, -28888.0, -9999.9, f64::MAX, f64::MIN]] {
            let mut values = data().chain(marks.repeat(5000)).collect();
            assert_eq!(without_outliers(&mut values), Some([0.0, 1000.0]), "{marks:?}");
        }
    }

    #[test]
    fn a_few_distinct_values_have_no_range() {
        assert_eq!(without_outliers(&mut [0.0, 1.0, -9999.0].repeat(100)), None);
    }
}
