//! Follows a box through one of a virtual dataset's mappings, to the elements of its source.

use super::{Axes, Axis};

/// The part of the slab `to` that is paired with the elements of the slab `from` between two corners. It may have some
/// elements more. Returns none if there are no such elements, or if the slabs' shapes differ too much to tell.
pub fn project([first, last]: [&[u64]; 2], from: &[Axis], to: &[Axis]) -> Option<Axes> {
    let corners = first.iter().zip(last);
    let ranges: Vec<_> = from
        .iter()
        .zip(corners)
        .map(|(axis, (first, last))| (axis.len(), axis.before(*first)..axis.before(last + 1)))
        .collect();
    if ranges.iter().any(|(_, range)| range.is_empty()) {
        return None;
    }
    if ranges.iter().all(|(len, range)| *range == (0..*len)) {
        return Some(to.into());
    }
    let mut long = ranges.into_iter().filter(|(len, _)| *len > 1);
    let mut differing = 0;
    let mut part_of = |axis: &Axis| {
        if axis.len() == 1 {
            return Some(*axis);
        }
        let (len, range) = long.next()?;
        // Along an unlimited axis, the source may be longer or shorter than the virtual dataset.
        differing += usize::from(len != axis.len());
        let (from, to) = (range.start, range.end.min(axis.len()));
        let (first_block, last_block) = (from / axis.block, to.checked_sub(1)? / axis.block);
        match last_block.checked_sub(first_block)? {
            0 => Axis::new(axis.at(from), 1, 1, to.checked_sub(from)?),
            more => Axis::new(axis.at(first_block * axis.block), axis.stride, more + 1, axis.block),
        }
    };
    let axes = to.iter().map(&mut part_of).collect::<Option<_>>()?;
    (differing <= 1 && long.next().is_none()).then_some(axes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ends(axes: Option<Axes>) -> Option<Vec<(u64, u64)>> {
        Some(axes?.iter().map(|axis| (axis.at(0), axis.last())).collect())
    }

    fn whole(shape: &[u64]) -> Axes {
        shape.iter().map(|len| Axis::whole(*len).unwrap()).collect()
    }

    #[test]
    fn a_box_is_followed_past_axes_of_length_one_and_through_strides() {
        let module = [Axis::new(1, 2, 50, 1).unwrap(), Axis::new(3, 1, 1, 1).unwrap(), Axis::whole(64).unwrap()];
        let source = whole(&[50, 64]);
        assert_eq!(ends(project([&[10, 0, 8], &[19, 7, 9]], &module, &source)), Some(vec![(5, 9), (8, 9)]));
        assert_eq!(ends(project([&[10, 0, 8], &[19, 2, 9]], &module, &source)), None);
        assert_eq!(ends(project([&[10, 0, 0], &[10, 7, 63]], &module, &source)), None);
    }

    #[test]
    fn a_source_of_another_shape_is_known_only_as_a_whole() {
        let (flat, square) = (whole(&[64]), whole(&[8, 8]));
        assert_eq!(ends(project([&[0], &[63]], &flat, &square)), Some(vec![(0, 7), (0, 7)]));
        assert_eq!(ends(project([&[0], &[31]], &flat, &square)), None);
    }
}
