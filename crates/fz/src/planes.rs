//! A block's bit planes. The noisy low planes are stored whole, and the rest without their zero bytes.

use crate::kernels::{ByteLane, Kernels, Plane};
use crate::word::Word;
use crate::{BLOCK, DAMAGED, FzError, take};

const PLANE: usize = size_of::<Plane>();
/// The most bytes that a sparse plane takes, and then the bytes that a kernel may write past its end.
const SPARSE: usize = 4 + PLANE / 8 + PLANE + 8;
/// The most bytes that a block takes: every plane, two more for escapes, and every value escaped.
const MOST: usize = 2 + (64 + 2) * SPARSE + 8 * BLOCK;
const _: () = assert!(MOST <= u16::MAX as usize);

/// A buffer for one block's bytes.
pub struct Writer {
    bytes: Vec<u8>,
    len: usize,
}

impl Writer {
    pub fn new() -> Writer {
        Writer { bytes: vec![0; MOST], len: 0 }
    }

    /// Returns what has been written, and starts again.
    pub fn finish(&mut self) -> &[u8] {
        &self.bytes[..std::mem::take(&mut self.len)]
    }

    #[inline(always)]
    pub fn put(&mut self, bytes: &[u8]) {
        self.bytes[self.len..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
    }

    /// Writes a plane without its zero bytes. With `if_shorter`, writes nothing unless that form beats the whole plane.
    /// Returns whether the plane was written.
    #[inline(always)]
    pub fn put_sparse(&mut self, kernels: impl Kernels, plane: &Plane, if_shorter: bool) -> bool {
        let (mut masks, mut len) = ([0; 32], 0);
        for (mask, bytes) in masks.as_chunks_mut().0.iter_mut().zip(plane.as_chunks().0) {
            let occupied = kernels.occupied(bytes);
            (*mask, len) = (occupied.to_le_bytes(), len + occupied.count_ones() as usize);
        }
        let mut groups = kernels.occupied(&masks);
        let (mut mask_at, mut bytes_at) = (4, 4 + groups.count_ones() as usize);
        if if_shorter && bytes_at + len >= PLANE {
            return false;
        }
        let place = &mut self.bytes[self.len..][..SPARSE];
        place[..4].copy_from_slice(&groups.to_le_bytes());
        while groups != 0 {
            let group = groups.trailing_zeros() as usize;
            let mask = masks[group];
            place[mask_at] = mask;
            place[bytes_at..][..8].copy_from_slice(&kernels.squeeze(plane.as_chunks().0[group], mask));
            (groups, mask_at, bytes_at) = (groups & (groups - 1), mask_at + 1, bytes_at + mask.count_ones() as usize);
        }
        self.len += bytes_at;
        true
    }

    /// Writes how many planes are whole, and then the lowest `width` planes.
    #[inline(always)]
    pub fn put_planes<W: Word>(
        &mut self,
        kernels: impl Kernels,
        words: &[W; BLOCK],
        width: usize,
        work: &mut PlaneScratch,
    ) {
        let (count_at, mut whole) = (self.len, 0);
        self.len += 1;
        for low in (0..width).step_by(8) {
            for (byte, word) in work.lane.iter_mut().zip(words) {
                *byte = (*word >> low).widen() as u8;
            }
            let planes = &mut work.planes[..(width - low).min(8)];
            kernels.split(&work.lane, planes);
            for (bit, plane) in (low..).zip(planes) {
                if !self.put_sparse(kernels, plane, bit == whole) {
                    self.put(plane);
                    whole += 1;
                }
            }
        }
        self.bytes[count_at] = whole as u8;
    }
}

/// Room for a lane, in both its forms.
#[repr(align(64))]
pub struct PlaneScratch {
    pub lane: ByteLane,
    pub planes: [Plane; 8],
}

impl PlaneScratch {
    pub fn new() -> PlaneScratch {
        PlaneScratch { lane: [0; _], planes: [[0; _]; _] }
    }
}

/// Reads a plane that [`Writer::put_sparse`] wrote.
#[inline(always)]
pub fn take_sparse(kernels: impl Kernels, input: &mut &[u8], plane: &mut Plane) -> Result<(), FzError> {
    let mut groups = u32::from_le_bytes(bytemuck::pod_read_unaligned(take(input, 4)?));
    let (masks, mut at) = (take(input, groups.count_ones() as usize)?, 0);
    plane.fill(0);
    for &mask in masks {
        let bytes = input.get(at..at + 8).map_or_else(|| padded(input, at), bytemuck::pod_read_unaligned);
        plane.as_chunks_mut().0[groups.trailing_zeros() as usize % 32] = kernels.spread(bytes, mask);
        (groups, at) = (groups & (groups - 1), at + mask.count_ones() as usize);
    }
    take(input, at).map(drop)
}

#[cold]
fn padded(input: &[u8], at: usize) -> [u8; 8] {
    std::array::from_fn(|i| input.get(at + i).copied().unwrap_or(0))
}

/// Reads the planes that [`Writer::put_planes`] wrote.
#[inline(always)]
pub fn take_planes<W: Word>(
    kernels: impl Kernels,
    input: &mut &[u8],
    words: &mut [W; BLOCK],
    width: usize,
    work: &mut PlaneScratch,
) -> Result<(), FzError> {
    let whole = usize::from(take(input, 1)?[0]);
    if whole > width || width > 8 * size_of::<W>() {
        return Err(DAMAGED);
    }
    for low in (0..width.max(1)).step_by(8) {
        let planes = &mut work.planes[..(width - low).min(8)];
        for (bit, plane) in (low..).zip(planes.iter_mut()) {
            if bit < whole {
                plane.copy_from_slice(take(input, PLANE)?);
            } else {
                take_sparse(kernels, input, plane)?;
            }
        }
        kernels.join(planes, &mut work.lane);
        for (word, byte) in words.iter_mut().zip(&work.lane) {
            *word = if low == 0 { W::from(*byte) } else { *word | W::from(*byte) << low };
        }
    }
    Ok(())
}
