//! Where a call's elements lie in the program's memory.

use smallvec::{SmallVec, smallvec};

use super::Axis;

/// Maps ordinals to offsets, both in elements.
pub enum MemoryLayout {
    /// Nested loops, innermost first, each a count and a step.
    Loops { base: u64, loops: SmallVec<[(u64, u64); 2]> },
    /// The ordinal and offset at which each run of adjacent elements begins, and lastly the total.
    Runs(Vec<(u64, u64)>),
}

/// The elements from some ordinal on that are evenly spaced.
pub(super) struct Stretch {
    pub offset: u64,
    pub step: u64,
    pub len: u64,
}

impl MemoryLayout {
    pub fn contiguous(len: u64) -> MemoryLayout {
        MemoryLayout::Loops { base: 0, loops: smallvec![(len, 1)] }
    }

    /// A slab of an array whose volume fits 64 bits.
    pub fn slab(axes: &[Axis], shape: &[u64]) -> MemoryLayout {
        let (mut base, mut pitch, mut loops) = (0, 1, SmallVec::<[(u64, u64); 2]>::new());
        for (axis, len) in axes.iter().zip(shape).rev() {
            for (count, step) in [(axis.block, pitch), (axis.count, axis.stride * pitch)] {
                match loops.last_mut() {
                    _ if count == 1 => {}
                    Some((inner, inner_step)) if *inner * *inner_step == step => *inner *= count,
                    _ => loops.push((count, step)),
                }
            }
            base += axis.start * pitch;
            pitch *= len;
        }
        if loops.is_empty() {
            loops.push((1, 1));
        }
        MemoryLayout::Loops { base, loops }
    }

    /// Makes a layout from the offset and length of each run.
    pub fn runs(mut runs: Vec<(u64, u64)>) -> MemoryLayout {
        let mut ordinal = 0;
        for run in &mut runs {
            (*run, ordinal) = ((ordinal, run.0), ordinal + run.1);
        }
        runs.push((ordinal, 0));
        MemoryLayout::Runs(runs)
    }

    pub fn elements(&self) -> u64 {
        match self {
            MemoryLayout::Loops { loops, .. } => loops.iter().map(|(count, _)| count).product(),
            MemoryLayout::Runs(runs) => runs.last().map_or(0, |(total, _)| *total),
        }
    }

    pub(super) fn locate(&self, ordinal: u64) -> Stretch {
        match self {
            MemoryLayout::Loops { base, loops } => {
                let (count, step) = loops[0];
                let (mut outer, inner) =
                    if ordinal < count { (0, ordinal) } else { (ordinal / count, ordinal % count) };
                let mut offset = base + inner * step;
                for (count, step) in &loops[1..] {
                    offset += outer % count * step;
                    outer /= count;
                }
                Stretch { offset, step, len: count - inner }
            }
            MemoryLayout::Runs(runs) => {
                let next = runs.partition_point(|(first, _)| *first <= ordinal);
                let (first, offset) = runs[next - 1];
                Stretch { offset: offset + (ordinal - first), step: 1, len: runs[next].0 - ordinal }
            }
        }
    }
}
