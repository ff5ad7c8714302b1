//! The steps that compilers do not vectorise by themselves, and their portable form.

use crate::BLOCK;

/// One bit of each of a block's values. The first value's bit is the lowest bit of the first byte.
pub type Plane = [u8; BLOCK / 8];
/// One byte of each of a block's values.
pub type ByteLane = [u8; BLOCK];

pub trait Kernels: Copy {
    /// Whether to try quantising without checks. The portable kernels never do, so the tests compare the unchecked
    /// codes with checked codes.
    const TRIES_UNCHECKED: bool;

    /// Splits the lowest bits of a lane's bytes into planes, as many bits as there are planes.
    fn split(self, lane: &ByteLane, planes: &mut [Plane]);
    /// Reverses [`Kernels::split`]. The higher bits become zero.
    fn join(self, planes: &[Plane], lane: &mut ByteLane);
    /// Returns a bit for each byte that is not zero.
    fn occupied(self, bytes: &[u8; 32]) -> u32;
    /// Moves the bytes that `mask` names to the front. The bytes after them are arbitrary.
    fn squeeze(self, bytes: [u8; 8], mask: u8) -> [u8; 8];
    /// Reverses [`Kernels::squeeze`]. The other bytes become zero.
    fn spread(self, bytes: [u8; 8], mask: u8) -> [u8; 8];
}

#[derive(Clone, Copy)]
pub struct ScalarKernels;

const LOW_BITS: u64 = 0x0101_0101_0101_0101;

/// Gathers the lowest bit of each byte.
fn collect(bytes: u64) -> u8 {
    ((bytes & LOW_BITS).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8
}

/// Sets each byte that is not zero to 1.
fn flatten(bytes: u64) -> u64 {
    let low = 0x7f * LOW_BITS;
    (((bytes & low) + low) | bytes) >> 7 & LOW_BITS
}

impl Kernels for ScalarKernels {
    const TRIES_UNCHECKED: bool = false;

    fn split(self, lane: &ByteLane, planes: &mut [Plane]) {
        for (bit, plane) in planes.iter_mut().enumerate() {
            for (byte, group) in plane.iter_mut().zip(lane.as_chunks().0) {
                *byte = collect(u64::from_le_bytes(*group) >> bit);
            }
        }
    }

    fn join(self, planes: &[Plane], lane: &mut ByteLane) {
        lane.fill(0);
        for (bit, plane) in planes.iter().enumerate() {
            for (byte, group) in plane.iter().zip(lane.as_chunks_mut().0) {
                let bits = flatten((u64::from(*byte) * LOW_BITS) & 0x8040_2010_0804_0201);
                *group = (u64::from_le_bytes(*group) | bits << bit).to_le_bytes();
            }
        }
    }

    fn occupied(self, bytes: &[u8; 32]) -> u32 {
        let groups = bytes.as_chunks().0;
        u32::from_le_bytes(std::array::from_fn(|i| collect(flatten(u64::from_le_bytes(groups[i])))))
    }

    fn squeeze(self, bytes: [u8; 8], mask: u8) -> [u8; 8] {
        let (mut front, mut len) = ([0; 8], 0);
        for (i, byte) in bytes.into_iter().enumerate() {
            front[len] = byte;
            len += usize::from(mask >> i & 1);
        }
        front
    }

    fn spread(self, bytes: [u8; 8], mask: u8) -> [u8; 8] {
        let (mut placed, mut taken) = ([0; 8], 0);
        for (i, byte) in placed.iter_mut().enumerate() {
            *byte = bytes[taken] * (mask >> i & 1);
            taken += usize::from(mask >> i & 1);
        }
        placed
    }
}
