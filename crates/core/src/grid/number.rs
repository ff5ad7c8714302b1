//! Conversions between the standard integer and float types, as HDF5 does them.
//!
//! HDF5 converts with C casts between native types, and bit by bit when either is in the other byte order. The two
//! differ in rounding and NaNs, and what a C cast makes of an impossible value depends on the compiler. So a conversion
//! is fitted to the host's own results, and refused unless it then matches all of them.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F32,
    F64,
}

/// Evaluates `$body` with `$name` standing for the Rust type of `$kind`.
macro_rules! with_type {
    ($kind:expr, $name:ident => $body:expr) => {
        with_type!($kind, $name, $body, I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, U16 u16, U32 u32, U64 u64, F32 f32, F64 f64)
    };
    ($kind:expr, $name:ident, $body:expr, $($variant:ident $type:ty),*) => {
        match $kind { $(Kind::$variant => { type $name = $type; $body })* }
    };
}

/// A standard integer or float type, with its byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Number {
    pub kind: Kind,
    /// Whether the byte order is the opposite of this machine's.
    pub swapped: bool,
}

impl Number {
    pub fn size(self) -> usize {
        with_type!(self.kind, T => size_of::<T>())
    }

    pub fn is_float(self) -> bool {
        matches!(self.kind, Kind::F32 | Kind::F64)
    }

    /// Turns `values` between this type's byte order and the machine's.
    pub(super) fn reorder(self, values: &mut [u8]) {
        if self.swapped {
            with_type!(self.kind, T => values.as_chunks_mut::<{ size_of::<T>() }>().0.iter_mut().for_each(|v| v.reverse()))
        }
    }

    /// One value for each of the [`Quirks`], and then values around every edge that a conversion can have.
    fn samples(self, target: Kind) -> Vec<u8> {
        #[allow(clippy::unnecessary_cast)]
        let limit = with_type!(target, T => T::MAX as f64);
        let mut values = Vec::from([f64::NAN, limit, -0.25].map(Value::Double));
        let mut noise = 0x9e37_79b9_7f4a_7c15_u64;
        let mut random = || {
            noise = noise.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            noise ^ noise >> 29
        };
        // Ties, and their neighbours, for significands of 24 and 53 bits.
        let mut tails = |bits: u32| {
            let ties = [24, 53].map(|kept| (1u64 << bits >> kept).max(1));
            let near = ties.into_iter().flat_map(|tie| [tie - 1, tie, tie + 1, 3 * tie, tie.wrapping_neg()]);
            near.chain([0, 1, u64::MAX, random()]).map(move |tail| tail & ((1 << bits) - 1)).collect::<Vec<_>>()
        };
        for sign in [0, 1u64] {
            match self.kind {
                Kind::F32 => {
                    for e in (0..3).chain(120..194).chain(253..256) {
                        let bits = tails(23).into_iter().chain([1 << 22]).map(|tail| sign << 31 | e << 23 | tail);
                        values.extend(bits.map(|bits| Value::Single(f32::from_bits(bits as u32))));
                    }
                }
                Kind::F64 => {
                    for e in (0..2).chain(870..900).chain(1020..1090).chain(1149..1153).chain(2046..2048) {
                        let bits = tails(52).into_iter().chain([1 << 51]).map(|tail| sign << 63 | e << 52 | tail);
                        values.extend(bits.map(|bits| Value::Double(f64::from_bits(bits))));
                    }
                }
                _ => {
                    for top in 0..8 * self.size() as u32 {
                        let sizes = tails(top).into_iter().map(|tail| i128::from(1 << top | tail));
                        values.extend(sizes.map(|size| Value::Integer(if sign == 1 { -size } else { size })));
                    }
                }
            }
        }
        let quirks = Quirks::default();
        let cast = |value: &Value| with_type!(self.kind, T => T::cast(*value, &quirks).to_ne_bytes().to_vec());
        let mut bytes: Vec<u8> = values.iter().flat_map(cast).chain(vec![0; self.size()]).collect();
        self.reorder(&mut bytes);
        bytes
    }
}

#[derive(Clone, Copy)]
enum Value {
    Integer(i128),
    Single(f32),
    Double(f64),
}

/// The results of a conversion in which hosts differ.
#[derive(Clone, Copy, Debug, Default)]
struct Quirks {
    bitwise: bool,
    /// The integers for a NaN, for the float nearest the integer's maximum, and for floats between -0.5 and zero.
    nan: i128,
    limit: i128,
    sliver: i128,
}

trait Convertible: Copy {
    fn load(bytes: &[u8]) -> Value;
    fn store(self, bytes: &mut [u8]);
    fn cast(value: Value, quirks: &Quirks) -> Self;
}

macro_rules! scalar {
    ($type:ty, $wrap:expr, $cast:item) => {
        impl Convertible for $type {
            #[inline(always)]
            fn load(bytes: &[u8]) -> Value {
                $wrap(<$type>::from_ne_bytes(bytes.try_into().expect("one element")).into())
            }

            #[inline(always)]
            fn store(self, bytes: &mut [u8]) {
                bytes.copy_from_slice(&self.to_ne_bytes());
            }

            #[inline(always)]
            $cast
        }
    };
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        scalar!($type, Value::Integer, fn cast(value: Value, quirks: &Quirks) -> Self {
            match value {
                Value::Integer(x) => x.clamp(Self::MIN.into(), Self::MAX.into()) as Self,
                Value::Single(x) if x.is_nan() => quirks.nan as Self,
                Value::Double(x) if x.is_nan() => quirks.nan as Self,
                Value::Single(x) if x == Self::MAX as f32 => quirks.limit as Self,
                Value::Double(x) if x == Self::MAX as f64 => quirks.limit as Self,
                Value::Single(x) if -0.5 < x && x < 0.0 => quirks.sliver as Self,
                Value::Double(x) if -0.5 < x && x < 0.0 => quirks.sliver as Self,
                Value::Single(x) => x as Self,
                Value::Double(x) => x as Self,
            }
        });
    )*};
}
integers!(i8 i16 i32 i64 u8 u16 u32 u64);

scalar!(
    f32,
    Value::Single,
    fn cast(value: Value, quirks: &Quirks) -> f32 {
        match value {
            Value::Integer(x) => i64::try_from(x).map_or(x as u64 as f32, |x| x as f32),
            Value::Single(x) => x,
            Value::Double(x) if quirks.bitwise => narrow_bitwise(x),
            // Even those that would round to the largest f32.
            Value::Double(x) if x.abs() > f32::MAX.into() => f32::INFINITY.copysign(x as f32),
            Value::Double(x) => x as f32,
        }
    }
);

scalar!(
    f64,
    Value::Double,
    fn cast(value: Value, quirks: &Quirks) -> f64 {
        match value {
            Value::Integer(x) => i64::try_from(x).map_or(x as u64 as f64, |x| x as f64),
            Value::Single(x) if quirks.bitwise && x.is_nan() => {
                f64::from_bits(u64::from(x.is_sign_negative()) << 63 | u64::MAX >> 1)
            }
            Value::Single(x) => x.into(),
            Value::Double(x) => x,
        }
    }
);

/// Narrows a double as HDF5's bitwise conversion does. Rounds ties away from zero and never up to infinity. Below the
/// normal range the carry is dropped.
fn narrow_bitwise(x: f64) -> f32 {
    const FRACTION: u64 = (1 << 52) - 1;
    let (fraction, exponent) = (x.to_bits() & FRACTION, (x.to_bits() >> 52 & 0x7ff) as i64 - 1023 + 127);
    let size = match exponent {
        _ if x.is_nan() => u64::from(u32::MAX >> 1),
        255.. => f32::INFINITY.to_bits().into(),
        1.. => (((exponent as u64) << 23) + ((fraction + (1 << 28)) >> 29)).min(f32::MAX.to_bits().into()),
        -21.. => (1 << (22 + exponent)) | ((fraction + (1 << (29 - exponent))) & FRACTION) >> (30 - exponent),
        -23.. => 1,
        _ => 0,
    };
    f32::from_bits(u32::from(x.is_sign_negative()) << 31 | size as u32)
}

type Kernel = fn(&[u8], &mut [u8], &Quirks);

fn kernel<S: Convertible, D: Convertible>(input: &[u8], output: &mut [u8], quirks: &Quirks) {
    let quirks = *quirks;
    for (from, to) in input.chunks_exact(size_of::<S>()).zip(output.chunks_exact_mut(size_of::<D>())) {
        D::cast(S::load(from), &quirks).store(to);
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Conversion {
    pub(super) from: Number,
    pub(super) to: Number,
    quirks: Quirks,
    kernel: Kernel,
}

impl Conversion {
    /// The conversion that gives what `host` gives, if we have it. `host` converts packed values.
    pub fn fit(from: Number, to: Number, host: impl FnOnce(&[u8]) -> Option<Vec<u8>>) -> Option<Conversion> {
        let mut samples = from.samples(to.kind);
        let mut expected = host(&samples)?;
        from.reorder(&mut samples);
        to.reorder(&mut expected);
        let result = |n: usize| match with_type!(to.kind, T => T::load(&expected[n * to.size()..][..to.size()])) {
            Value::Integer(x) => x,
            _ => 0,
        };
        let [nan, limit, sliver] = [0, 1, 2].map(result);
        let quirks = Quirks { bitwise: from.swapped || to.swapped, nan, limit, sliver };
        let by_value = with_type!(from.kind, S => with_type!(to.kind, D => kernel::<S, D> as Kernel));
        // Between integers of one size and opposite orders, HDF5 swaps the bytes and ignores their signs.
        let by_bits = (from.size() == to.size()).then_some::<Kernel>(|input, output, _| output.copy_from_slice(input));
        let mut found = vec![0; expected.len()];
        for kernel in by_bits.into_iter().chain([by_value]) {
            let conversion = Conversion { from, to, quirks, kernel };
            conversion.run(&samples, &mut found);
            if found == expected {
                return Some(conversion);
            }
        }
        None
    }

    /// Converts packed values, in the machine's byte order on both sides.
    pub(super) fn run(&self, input: &[u8], output: &mut [u8]) {
        (self.kernel)(input, output, &self.quirks);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_that_converts_differently_is_refused() {
        let [from, to] = [Kind::I16, Kind::U8].map(|kind| Number { kind, swapped: false });
        let host = |cast: fn(i16) -> u8| {
            move |input: &[u8]| Some(input.as_chunks().0.iter().map(|x| cast(i16::from_ne_bytes(*x))).collect())
        };
        assert!(Conversion::fit(from, to, host(|x| x.clamp(0, 255) as u8)).is_some());
        assert!(Conversion::fit(from, to, host(|x| x as u8)).is_none());
    }
}
