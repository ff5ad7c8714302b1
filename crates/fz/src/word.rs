//! The unsigned integer that is as wide as a float, and holds its code.

use std::ops::{BitOr, Shl, Shr};

use bytemuck::Pod;

use crate::float::Float;

/// The constant that, when added, rounds a number to the nearest integer and leaves that integer in the sum's low bits.
pub const ROUNDER: f64 = (3u64 << 51) as f64;

pub trait Word:
    Pod + Ord + From<u8> + BitOr<Output = Self> + Shl<usize, Output = Self> + Shr<usize, Output = Self>
{
    /// The float, little-endian.
    type Bytes: Pod + Eq + AsMut<[u8]>;
    type Float: Float<Bytes = Self::Bytes>;
    const ZERO: Self;
    /// The word that stands for a value that has no code.
    const ESCAPE: Self;
    /// The limit that every code's magnitude is below.
    const LIMIT: f64;
    /// The distance from zero, in bounds, up to which all rounding together is under 1/200 of a bound.
    const SAFE_REACH: f64;
    /// The least safe bound. With a bound from this value to its inverse, nothing within [`Word::SAFE_REACH`] overflows
    /// or is subnormal.
    const SAFE_BOUND: f64;

    /// The float's bits without its sign. Such words are in the order of size, with NaN last.
    fn magnitude(bytes: Self::Bytes) -> Self;
    fn load(bytes: Self::Bytes) -> f64;
    /// Rounds a value to the float's own precision.
    fn store(value: f64) -> Self::Bytes;
    /// The code as a signed number.
    fn value(self) -> f64;
    fn truncate(wide: u64) -> Self;
    fn widen(self) -> u64;
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    /// Maps 0, -1, 1, -2 to 0, 1, 2, 3.
    fn zigzag(self) -> Self;
    fn unzigzag(self) -> Self;
}

macro_rules! word {
    ($word:ty, $float:ty, [$limit:expr, $reach:expr, $bound:expr], |$code:ident| $value:expr) => {
        impl Word for $word {
            type Bytes = [u8; size_of::<$word>()];
            type Float = $float;
            const ZERO: Self = 0;
            const ESCAPE: Self = 1 << (Self::BITS - 1);
            const LIMIT: f64 = (1u64 << $limit) as f64;
            const SAFE_REACH: f64 = (1u64 << $reach) as f64;
            const SAFE_BOUND: f64 = $bound;

            #[inline(always)]
            fn magnitude(bytes: Self::Bytes) -> Self {
                Self::from_le_bytes(bytes) & Self::MAX >> 1
            }
            #[inline(always)]
            fn load(bytes: Self::Bytes) -> f64 {
                <$float>::from_le_bytes(bytes).into()
            }
            #[inline(always)]
            fn store(value: f64) -> Self::Bytes {
                (value as $float).to_le_bytes()
            }
            #[inline(always)]
            fn value(self) -> f64 {
                let $code = self;
                $value
            }
            #[inline(always)]
            fn truncate(wide: u64) -> Self {
                wide as Self
            }
            #[inline(always)]
            fn widen(self) -> u64 {
                self.into()
            }
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }
            #[inline(always)]
            fn minus(self, other: Self) -> Self {
                self.wrapping_sub(other)
            }
            #[inline(always)]
            fn zigzag(self) -> Self {
                self << 1 ^ (self >> (Self::BITS - 1)).wrapping_neg()
            }
            #[inline(always)]
            fn unzigzag(self) -> Self {
                self >> 1 ^ (self & 1).wrapping_neg()
            }
        }
    };
}

word!(u32, f32, [31, 16, 1e-30], |code| code.cast_signed().into());
// AVX2 cannot convert 64-bit integers.
word!(u64, f64, [50, 42, 1e-290], |code| f64::from_bits(ROUNDER.to_bits().wrapping_add(code)) - ROUNDER);

/// Changes the byte order of floats.
#[inline(always)]
pub fn swap<W: Word>(values: &mut [W::Bytes]) {
    values.iter_mut().for_each(|value| value.as_mut().reverse());
}
