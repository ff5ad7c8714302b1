//! The kernels in AVX2.

#![allow(unsafe_code)]

use std::arch::x86_64::*;

use bytemuck::cast;

use crate::kernels::{ByteLane, Kernels, Plane};

/// Proof that the CPU has what [`Avx2::run`] enables.
#[derive(Clone, Copy)]
pub struct Avx2(());

/// For each mask, the byte shuffles that squeeze and that spread.
static ORDERS: [[[u8; 8]; 256]; 2] = {
    let (mut orders, mut mask) = ([[[0x80; 8]; 256]; 2], 0);
    while mask < 256 {
        let (mut place, mut rank) = (0, 0);
        while place < 8 {
            if mask >> place & 1 == 1 {
                (orders[0][mask][rank], orders[1][mask][place]) = (place as u8, rank as u8);
                rank += 1;
            }
            place += 1;
        }
        mask += 1;
    }
    orders
};

impl Avx2 {
    pub fn detect() -> Option<Avx2> {
        let found =
            is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt") && is_x86_feature_detected!("bmi1");
        found.then_some(Avx2(()))
    }

    /// Runs `work`, with whatever is inlined into it compiled for AVX2. Rust never fuses a multiplication and an
    /// addition, so the results are the same.
    pub fn run<T>(self, work: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "avx2,popcnt,bmi1")]
        fn wide<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: `self` is the proof.
        unsafe { wide(work) }
    }

    #[inline(always)]
    fn shuffle(self, bytes: [u8; 8], order: [u8; 8]) -> [u8; 8] {
        // SAFETY: `self` is the proof.
        cast(unsafe {
            _mm_cvtsi128_si64(_mm_shuffle_epi8(_mm_cvtsi64_si128(cast(bytes)), _mm_cvtsi64_si128(cast(order))))
        })
    }
}

impl Kernels for Avx2 {
    const TRIES_UNCHECKED: bool = true;

    #[inline(always)]
    fn split(self, lane: &ByteLane, planes: &mut [Plane]) {
        for (bit, plane) in planes.iter_mut().enumerate() {
            for (bits, bytes) in plane.as_chunks_mut().0.iter_mut().zip(lane.as_chunks::<32>().0) {
                // SAFETY: `self` is the proof.
                let highest =
                    unsafe { _mm256_movemask_epi8(_mm256_sllv_epi32(cast(*bytes), _mm256_set1_epi32(7 - bit as i32))) };
                *bits = highest.to_le_bytes();
            }
        }
    }

    #[inline(always)]
    fn join(self, planes: &[Plane], lane: &mut ByteLane) {
        let source: __m256i = cast([[0u8; 8], [1; 8], [2; 8], [3; 8]]);
        let bit: __m256i = cast([0x8040_2010_0804_0201u64; 4]);
        for (at, group) in lane.as_chunks_mut::<256>().0.iter_mut().enumerate() {
            let mut sums: [__m256i; 8] = cast([0u8; 256]);
            for plane in planes.iter().rev() {
                for (sum, bits) in sums.iter_mut().zip(plane.as_chunks::<32>().0[at].as_chunks().0) {
                    // SAFETY: `self` is the proof.
                    *sum = unsafe {
                        let bits = _mm256_shuffle_epi8(_mm256_set1_epi32(i32::from_le_bytes(*bits)), source);
                        let minus_one = _mm256_cmpeq_epi8(_mm256_and_si256(bits, bit), bit);
                        _mm256_sub_epi8(_mm256_add_epi8(*sum, *sum), minus_one)
                    };
                }
            }
            *group = cast(sums);
        }
    }

    #[inline(always)]
    fn occupied(self, bytes: &[u8; 32]) -> u32 {
        // SAFETY: `self` is the proof.
        !unsafe { _mm256_movemask_epi8(_mm256_cmpeq_epi8(cast(*bytes), _mm256_setzero_si256())) }.cast_unsigned()
    }

    #[inline(always)]
    fn squeeze(self, bytes: [u8; 8], mask: u8) -> [u8; 8] {
        self.shuffle(bytes, ORDERS[0][usize::from(mask)])
    }

    #[inline(always)]
    fn spread(self, bytes: [u8; 8], mask: u8) -> [u8; 8] {
        self.shuffle(bytes, ORDERS[1][usize::from(mask)])
    }
}
