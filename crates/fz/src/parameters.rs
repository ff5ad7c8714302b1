//! What the user chooses, what the dataset adds, and their form as HDF5's filter parameters.

use crate::quantise::Quantiser;
use crate::{FzError, TOO_NEW, VERSION};

const MAX_CHUNK_BYTES: u64 = 1 << 31;
const MAX_ZSTD: u32 = 22;
const BIG_ENDIAN: u32 = 0x100;
/// How many parameters are the user's, and how many there are in all.
const CHOSEN: usize = 5;
const STORED: usize = 12;
/// The sentinel that asks encoders to keep each chunk's extremes. The value is a NaN, and so no sentinel at all to a
/// decoder.
const KEEP_EXTREMES: u64 = 0x7ff8_0000_0000_0001;

/// What the user chooses.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub(crate) bound: f64,
    pub(crate) zstd: u32,
    /// A value that neither changes nor appears. NaN stands for no sentinel, as NaN is kept anyway.
    pub(crate) sentinel: f64,
}

/// The type of a dataset's floats.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Element {
    pub is_double: bool,
    pub is_big_endian: bool,
}

/// The user's options, and what the dataset adds to them.
#[derive(Clone, Copy, Debug)]
pub struct Parameters {
    pub(crate) options: Options,
    pub element: Element,
    /// The dataset's fill value, or NaN if it has none.
    pub(crate) fill: f64,
    /// The number of values in a chunk.
    pub len: usize,
    /// The distances from a value to its neighbours along the second and third axes from the end; zero for no such
    /// axis.
    pub strides: [usize; 2],
}

fn split(value: f64) -> [u32; 2] {
    [value.to_bits() as u32, (value.to_bits() >> 32) as u32]
}

fn join(low: u32, high: u32) -> f64 {
    f64::from_bits(u64::from(high) << 32 | u64::from(low))
}

impl Options {
    /// Checks the user's choices. `zstd` is a level, or zero for no such stage.
    pub fn new(bound: f64, zstd: u32, sentinel: Option<f64>) -> Result<Options, FzError> {
        if !(bound.is_finite() && bound > 0.0) {
            return Err("the error bound must be finite and above zero");
        }
        if zstd > MAX_ZSTD {
            return Err("the Zstandard level must be from 1 to 22, or 0 for none");
        }
        Ok(Options { bound, zstd, sentinel: sentinel.unwrap_or(f64::NAN) })
    }

    /// Asks every encoder to keep each chunk's extremes. A sentinel leaves no room to ask.
    pub fn keeping_extremes(self) -> Options {
        Options { sentinel: if self.sentinel.is_nan() { f64::from_bits(KEEP_EXTREMES) } else { self.sentinel }, ..self }
    }

    /// Reads the options from the filter parameters of a dataset that is being created, which may have been copied from
    /// another dataset.
    pub fn parse(words: &[u32]) -> Result<Options, FzError> {
        match *words {
            [low, high] => Options::new(join(low, high), 0, None),
            [low, high, zstd] => Options::new(join(low, high), zstd, None),
            [low, high, zstd, a, b] => Options::new(join(low, high), zstd, Some(join(a, b))),
            _ if words.len() >= STORED => Parameters::parse(words).map(|copied| copied.options),
            _ => Err("give the bound as two words, low first; then a Zstandard level and a sentinel's two, if any"),
        }
    }

    pub fn words(&self) -> [u32; CHOSEN] {
        let ([low, high], [a, b]) = (split(self.bound), split(self.sentinel));
        [low, high, self.zstd, a, b]
    }
}

impl Element {
    pub fn size(self) -> usize {
        if self.is_double { 8 } else { 4 }
    }

    /// Reads a value from an element's bytes.
    pub fn value(self, bytes: &[u8]) -> f64 {
        let add = |bits: u64, byte: &u8| bits << 8 | u64::from(*byte);
        let bits = if self.is_big_endian { bytes.iter().fold(0, add) } else { bytes.iter().rfold(0, add) };
        if self.is_double { f64::from_bits(bits) } else { f32::from_bits(bits as u32).into() }
    }
}

impl Parameters {
    /// Makes the parameters for chunks of this shape. `fill` is the dataset's fill value, if it was given one.
    pub fn new(options: Options, element: Element, shape: &[u64], fill: Option<f64>) -> Result<Parameters, FzError> {
        let bytes = shape.iter().try_fold(element.size() as u64, |bytes, len| bytes.checked_mul(*len));
        let bytes =
            bytes.filter(|bytes| (1..=MAX_CHUNK_BYTES).contains(bytes)).ok_or("a chunk can be at most 2 GiB")?;
        let len = bytes as usize / element.size();
        let (mut strides, mut stride) = ([0; 2], 1);
        for (place, extent) in strides.iter_mut().zip(shape.iter().rev().filter(|extent| **extent > 1)) {
            stride *= *extent as usize;
            *place = stride % len;
        }
        Ok(Parameters { options, element, fill: fill.unwrap_or(f64::NAN), len, strides })
    }

    /// Whether the value is the sentinel or the fill value, which no value becomes or ceases to be.
    pub fn reserves(&self, value: f64) -> bool {
        let stored = |mark: f64| if self.element.is_double { mark } else { (mark as f32).into() };
        [self.options.sentinel, self.fill].map(stored).contains(&value)
    }

    /// Reads the filter parameters of a dataset that exists.
    pub fn parse(words: &[u32]) -> Result<Parameters, FzError> {
        const INVALID: FzError = "the filter's parameters are not valid";
        if words.get(CHOSEN).is_some_and(|version| *version != u32::from(VERSION)) {
            return Err(TOO_NEW);
        }
        let (chosen, &[_, kind, low, high, len, row, plane]) = words.split_at(CHOSEN.min(words.len())) else {
            return Err(INVALID);
        };
        let element = Element { is_double: kind & !BIG_ENDIAN == 8, is_big_endian: kind & BIG_ENDIAN != 0 };
        let bytes = u64::from(len) * element.size() as u64;
        if kind & !BIG_ENDIAN != element.size() as u32 || bytes > MAX_CHUNK_BYTES || row.max(plane) >= len {
            return Err(INVALID);
        }
        let options = Options::parse(chosen)?;
        let strides = [row as usize, plane as usize];
        Ok(Parameters { options, element, fill: join(low, high), len: len as usize, strides })
    }

    pub fn words(&self) -> Vec<u32> {
        let kind = self.element.size() as u32 | if self.element.is_big_endian { BIG_ENDIAN } else { 0 };
        let shape = [self.len, self.strides[0], self.strides[1]].map(|len| len as u32);
        [&self.options.words()[..], &[VERSION.into(), kind], &split(self.fill), &shape].concat()
    }

    pub fn raw_bytes(&self) -> usize {
        self.len * self.element.size()
    }

    /// The most bytes that a chunk takes once encoded.
    pub fn most_bytes(&self) -> usize {
        crate::chunk::HEADER + self.raw_bytes()
    }

    /// What another encoder needs to give the same codes: the bound, the step, its reciprocal, and the reserved values.
    pub fn grid(&self) -> [f64; 5] {
        if self.element.is_double { Quantiser::new::<u64>(self) } else { Quantiser::new::<u32>(self) }.constants()
    }

    /// Whether an encoder that knows nothing else of the dataset is to assume that the dataset has [`crate::Marks`].
    pub fn keeps_extremes(&self) -> bool {
        self.options.sentinel.to_bits() == KEEP_EXTREMES
    }

    /// The parameters that decide what a chunk's bytes mean, for its checksum.
    pub(crate) fn fingerprint(&self) -> [[u8; 4]; 6] {
        let [low, high] = split(self.options.bound);
        let [row, plane] = self.strides.map(|stride| stride as u32);
        [low, high, self.element.size() as u32, self.len as u32, row, plane].map(u32::to_le_bytes)
    }
}
