//! Compares sixteen bytes at once, with the instructions that every x86-64 or aarch64 CPU has.

pub type Row = [u8; 16];

/// Bit `i` is set if the rows' bytes `i` are equal.
#[inline(always)]
#[allow(unsafe_code)]
pub fn equal(a: Row, b: Row) -> u32 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE2 is part of x86-64, and a register is any sixteen bytes.
    unsafe {
        use std::arch::x86_64::{__m128i, _mm_cmpeq_epi8, _mm_movemask_epi8};
        let [a, b] = std::mem::transmute::<[Row; 2], [__m128i; 2]>([a, b]);
        _mm_movemask_epi8(_mm_cmpeq_epi8(a, b)) as u32
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: NEON is part of aarch64, and a register is any sixteen bytes.
    unsafe {
        use std::arch::aarch64::{uint8x16_t, vaddv_u8, vandq_u8, vceqq_u8, vget_high_u8, vget_low_u8};
        let weights: Row = std::array::from_fn(|i| 1 << (i % 8));
        let [a, b, weights] = std::mem::transmute::<[Row; 3], [uint8x16_t; 3]>([a, b, weights]);
        let bits = vandq_u8(vceqq_u8(a, b), weights);
        u32::from(vaddv_u8(vget_low_u8(bits))) | u32::from(vaddv_u8(vget_high_u8(bits))) << 8
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    scalar(a, b)
}

#[cfg(any(test, not(any(target_arch = "x86_64", target_arch = "aarch64"))))]
fn scalar(a: Row, b: Row) -> u32 {
    (0..16).map(|i| u32::from(a[i] == b[i]) << i).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_agrees_with_its_twin_on_every_pattern() {
        for pattern in 0..1u32 << 16 {
            let a: Row = std::array::from_fn(|i| (pattern as usize * 31 + i * 77) as u8);
            let b: Row = std::array::from_fn(|i| a[i] ^ ((!pattern >> i & 1) << (i % 8)) as u8);
            assert_eq!([equal(a, b), scalar(a, b)], [pattern; 2]);
        }
    }
}
