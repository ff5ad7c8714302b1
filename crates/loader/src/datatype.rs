//! Recognises standard numbers by what `H5Tencode` gives, whose layout is part of the file format.

use crate::abi;

#[derive(Clone, Copy, PartialEq)]
pub enum NumberClass {
    Signed,
    Unsigned,
    /// An IEEE 754 float of 32 or 64 bits.
    Float,
}

/// A number with no padding, of 8, 16, 32 or 64 bits.
pub struct StandardNumber {
    pub class: NumberClass,
    pub bits: u8,
    pub is_big_endian: bool,
}

/// The standard number that an encoded datatype describes, or none for any other datatype.
pub fn standard_number(encoded: &[u8]) -> Option<StandardNumber> {
    let &[_, _, class, flags, sign_at, 0, size, 0, 0, 0, 0, 0, bits, 0, ref fields @ ..] = encoded else {
        return None;
    };
    const BIG_ENDIAN: u8 = 1;
    const SIGNED: u8 = 8;
    const IMPLIED_ONE: u8 = 0x20;
    let class = match (i32::from(class & 0xf), flags & !BIG_ENDIAN, bits, sign_at, fields) {
        (abi::TYPE_INTEGER, SIGNED, 8 | 16 | 32 | 64, ..) => NumberClass::Signed,
        (abi::TYPE_INTEGER, 0, 8 | 16 | 32 | 64, ..) => NumberClass::Unsigned,
        // The fields are the place and size of the exponent and of the fraction, then the bias.
        (abi::TYPE_FLOAT, IMPLIED_ONE, 32, 31, [23, 8, 0, 23, 0x7f, 0, 0, 0, ..]) => NumberClass::Float,
        (abi::TYPE_FLOAT, IMPLIED_ONE, 64, 63, [52, 11, 0, 52, 0xff, 3, 0, 0, ..]) => NumberClass::Float,
        _ => return None,
    };
    (bits / 8 == size).then_some(StandardNumber { class, bits, is_big_endian: flags & BIG_ENDIAN != 0 })
}
