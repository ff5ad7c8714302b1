//! Floats at their own width, where a vector holds twice as many singles as it would doubles.

pub trait Float: Copy + Default + PartialOrd + Into<f64> {
    /// The float, little-endian.
    type Bytes;
    /// The number of bits after the leading one.
    const FRACTION: u32;

    fn read(bytes: Self::Bytes) -> Self;
    fn bytes(self) -> Self::Bytes;
    fn narrow(value: f64) -> Self;
    /// The power of two above which floats lie one step apart, where the step is the largest within twice the bound.
    fn adder_for(bound: f64) -> Self;
    /// Rounds to the nearest multiple of the adder's step, and a tie to the even one. A zero has no sign, which would be
    /// noise.
    fn to_multiple(self, adder: Self) -> Self;
    /// Rounds to the nearest value with so many bits after the leading one, fewer than it has, and a tie to the even one.
    /// A subnormal stays, as its leading one is elsewhere.
    fn to_fewer_bits(self, bits: u32) -> Self;
}

macro_rules! float {
    ($float:ty) => {
        impl Float for $float {
            type Bytes = [u8; size_of::<$float>()];
            const FRACTION: u32 = Self::MANTISSA_DIGITS - 1;

            #[inline(always)]
            fn read(bytes: Self::Bytes) -> Self {
                Self::from_le_bytes(bytes)
            }
            #[inline(always)]
            fn bytes(self) -> Self::Bytes {
                self.to_le_bytes()
            }
            #[inline(always)]
            fn narrow(value: f64) -> Self {
                value as Self
            }
            fn adder_for(bound: f64) -> Self {
                // Twice the adder must be finite.
                let scaled = (bound * (2u64 << Self::FRACTION) as f64).min(f64::from(Self::MAX) / 4.0);
                f64::from_bits(scaled.to_bits() >> f64::FRACTION << f64::FRACTION) as Self
            }
            #[inline(always)]
            fn to_multiple(self, adder: Self) -> Self {
                if self.abs() < adder { ((self.abs() + adder) - adder).copysign(self) + 0.0 } else { self }
            }
            #[inline(always)]
            fn to_fewer_bits(self, bits: u32) -> Self {
                let (word, dropped) = (self.to_bits(), Self::FRACTION - bits);
                let nudged = word.wrapping_add((1 << (dropped - 1)) - 1 + (word >> dropped & 1));
                if self.abs() < Self::MIN_POSITIVE { self } else { Self::from_bits(nudged >> dropped << dropped) }
            }
        }
    };
}

float!(f32);
float!(f64);
