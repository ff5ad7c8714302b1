//! The instructions that the encoder is compiled for. Every hot loop exists twice, with equal results.

#![allow(unsafe_code)]

/// Makes an expression a function of its own, with all the registers and the instructions of a [`Cpu`]. Only what is
/// inlined into the expression gets those instructions.
macro_rules! compiled {
    ($cpu:expr, $work:expr) => {
        $cpu.run(
            #[inline(always)]
            || $work,
        )
    };
}
pub(crate) use compiled;

pub type Bytes32 = [u8; 32];

/// A value of `Cpu<true>` proves that this processor has AVX2 and the bit instructions that came with it.
#[derive(Clone, Copy)]
pub struct Cpu<const AVX2: bool>(());

impl Cpu<false> {
    pub const PORTABLE: Cpu<false> = Cpu(());
}

#[cfg(target_arch = "x86_64")]
impl Cpu<true> {
    pub fn detect() -> Option<Cpu<true>> {
        use std::is_x86_feature_detected as has;
        (has!("avx2") && has!("bmi1") && has!("bmi2") && has!("lzcnt") && has!("popcnt")).then_some(Cpu(()))
    }
}

impl<const AVX2: bool> Cpu<AVX2> {
    #[inline(always)]
    pub fn run<T>(self, work: impl FnOnce() -> T) -> T {
        #[cfg(target_arch = "x86_64")]
        if AVX2 {
            #[inline(never)]
            #[target_feature(enable = "avx2,bmi1,bmi2,lzcnt,popcnt")]
            fn wide<T>(work: impl FnOnce() -> T) -> T {
                work()
            }
            // SAFETY: `self` is the proof.
            return unsafe { wide(work) };
        }
        work()
    }

    /// Compares two rows. Bit `i` of the result is set if the rows' bytes `i` are equal.
    #[inline(always)]
    pub fn equal(self, a: &Bytes32, b: &Bytes32) -> u32 {
        #[cfg(target_arch = "x86_64")]
        if AVX2 {
            // SAFETY: `self` is the proof, and a register is any bytes of its size.
            return unsafe {
                use std::arch::x86_64::{__m256i, _mm256_cmpeq_epi8, _mm256_movemask_epi8};
                let [a, b] = std::mem::transmute::<[Bytes32; 2], [__m256i; 2]>([*a, *b]);
                _mm256_movemask_epi8(_mm256_cmpeq_epi8(a, b)) as u32
            };
        }
        let (a, b) = (a.as_chunks().0, b.as_chunks().0);
        equal_halves(a[0], b[0]) | equal_halves(a[1], b[1]) << 16
    }
}

#[inline(always)]
fn equal_halves(a: [u8; 16], b: [u8; 16]) -> u32 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE2 is part of x86-64, and a register is any sixteen bytes.
    unsafe {
        use std::arch::x86_64::{__m128i, _mm_cmpeq_epi8, _mm_movemask_epi8};
        let [a, b] = std::mem::transmute::<[[u8; 16]; 2], [__m128i; 2]>([a, b]);
        _mm_movemask_epi8(_mm_cmpeq_epi8(a, b)) as u32
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: NEON is part of aarch64, and a register is any sixteen bytes.
    unsafe {
        use std::arch::aarch64::{uint8x16_t, vaddv_u8, vandq_u8, vceqq_u8, vget_high_u8, vget_low_u8};
        let weights = std::array::from_fn(|i| 1 << (i % 8));
        let [a, b, weights] = std::mem::transmute::<[[u8; 16]; 3], [uint8x16_t; 3]>([a, b, weights]);
        let bits = vandq_u8(vceqq_u8(a, b), weights);
        u32::from(vaddv_u8(vget_low_u8(bits))) | u32::from(vaddv_u8(vget_high_u8(bits))) << 8
    }
}
