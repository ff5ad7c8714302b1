//! Checks for the tests and the fuzzer. The checks panic at a fault.

use crate::chunk::{HEADER, seal};
use crate::{Coder, Element, Options, Parameters};

/// A value as a dataset holds it.
pub fn bytes_of(element: Element, value: f64) -> Vec<u8> {
    let mut bytes =
        if element.is_double { value.to_le_bytes().into() } else { Vec::from((value as f32).to_le_bytes()) };
    if element.is_big_endian {
        bytes.reverse();
    }
    bytes
}

/// Encodes a chunk with both kinds of kernel, which must agree.
pub fn encode(parameters: &Parameters, raw: &[u8]) -> Vec<u8> {
    let [stored, scalar] = [Coder::default(), Coder::scalar()].map(|mut coder| {
        let mut output = vec![0xa5; parameters.most_bytes()];
        let len = coder.encode(parameters, raw, &mut output).expect("any values encode");
        output[..len].to_vec()
    });
    assert!(stored == scalar, "the kernels encode differently");
    stored
}

/// Decodes a chunk with both kinds of kernel, which must agree. Returns none if the chunk is refused.
pub fn decode(parameters: &Parameters, stored: &[u8]) -> Option<Vec<u8>> {
    let [raw, scalar] = [(Coder::default(), 0xa5), (Coder::scalar(), 0x5a)].map(|(mut coder, stale)| {
        let mut output = vec![stale; parameters.raw_bytes()];
        coder.decode(parameters, stored, &mut output).ok().map(|_| output)
    });
    assert!(raw == scalar, "the kernels decode differently, or leave bytes unwritten");
    raw
}

/// Gives a damaged chunk the right checksum, so that the decoder looks further.
pub fn decode_resealed(parameters: &Parameters, mut stored: Vec<u8>) -> Option<Vec<u8>> {
    if stored.len() >= HEADER {
        seal(parameters, &mut stored);
    }
    decode(parameters, &stored)
}

/// Checks every guarantee for one chunk, and returns the chunk encoded and decoded.
pub fn round_trip(parameters: &Parameters, raw: &[u8]) -> (Vec<u8>, Vec<u8>) {
    let stored = encode(parameters, raw);
    let (element, bound) = (parameters.element, parameters.options.bound);
    let back = decode(parameters, &stored).expect("what was encoded decodes");
    let narrow = |value: f64| if element.is_double { value } else { (value as f32).into() };
    let reserved = [parameters.fill, parameters.options.sentinel].map(narrow);
    for (old, new) in raw.chunks(element.size()).zip(back.chunks(element.size())) {
        let (before, after) = (element.value(old), element.value(new));
        let is_exact = !before.is_finite() || reserved.contains(&before) || reserved.contains(&after);
        let is_right = old == new || !is_exact && (before - after).abs() < bound;
        assert!(is_right, "{before:e} became {after:e} with {parameters:?}");
    }
    assert!(decode(parameters, &encode(parameters, &back)).as_ref() == Some(&back), "a second pass lost more");
    (stored, back)
}

/// Checks a fuzzer's recipe, which is the parameters, some damage, and bytes. The bytes are decoded as a chunk; then
/// made into values, encoded, and decoded both whole and damaged.
pub fn check(recipe: &[u8]) {
    let Some((&[kind, x, y, z, scale, fill, sentinel, ref damage @ ..], bytes)) = recipe.split_first_chunk::<16>()
    else {
        return;
    };
    let element = Element { is_double: kind & 1 != 0, is_big_endian: kind & 2 != 0 };
    let bound = 1.3 * 2f64.powi(i32::from(scale.cast_signed().max(-127)) * if kind & 4 != 0 { 8 } else { 1 });
    let reserved = |pick: u8| (pick > 0).then(|| f64::from(pick.cast_signed() / 2) * bound * 1.984375);
    let options = Options::new(bound, (kind >> 3 & 1).into(), reserved(sentinel)).expect("the bound is finite");
    let shape = [1 + z % 3, 1 + y % 16, 1 + x % 100].map(u64::from);
    let parameters = Parameters::new(options, element, &shape, reserved(fill)).expect("the chunk is small");
    decode_resealed(&parameters, [&[0, 0, 0, 0, crate::VERSION], bytes].concat());

    let (mut raw, mut level) = (Vec::new(), 0.0);
    let mut input = bytes.iter().copied().cycle();
    while raw.len() < parameters.raw_bytes() {
        match input.next().unwrap_or(0) {
            255 => raw.extend((0..element.size()).map(|_| input.next().unwrap_or(0))),
            254 => raw.extend(bytes_of(element, parameters.fill)),
            step => {
                level += f64::from(step.cast_signed()) * bound / 4.0;
                raw.extend(bytes_of(element, level));
            }
        }
    }
    let (mut stored, _) = round_trip(&parameters, &raw);
    for &[high, low, flip] in damage.as_chunks().0 {
        let at = usize::from(u16::from_be_bytes([high, low])) % stored.len();
        stored[at] ^= flip;
        decode_resealed(&parameters, stored.clone());
    }
}
