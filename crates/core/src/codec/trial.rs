//! Checks of one filter on arbitrary bytes, for the property tests and the fuzzer. A check panics at a fault.

use std::sync::Arc;

use zfp_rs::{ZfpBitStream, ZfpConfig, ZfpFieldMetadata, ZfpHeaderMask, ZfpScalarType};

pub use super::id::parse as parse_id;
use super::{Filter, id};
use crate::memory::Buffers;
use crate::pool::Team;

/// The filters whose chunks we take apart ourselves, wholly or in part.
pub const PARSERS: [u32; 7] = [id::SHUFFLE, id::FLETCHER32, id::LZ4, id::LZF, id::BITSHUFFLE, id::BLOSC, id::ZFP];

/// A filter with parameters drawn from `picks`, and the one length of input that it takes, if it has one.
pub(super) fn filter(id: u32, picks: [u8; 8]) -> Option<(Filter, Option<usize>)> {
    let [a, b, c, d, ..] = picks.map(u32::from);
    let element = if a < 192 { 1 << (a % 5) } else { a - 191 };
    let (parameters, len) = match id {
        id::SHUFFLE => (vec![element], None),
        id::LZ4 => (vec![a * b], None),
        id::BITSHUFFLE => (vec![0, 5, element, b % 16 * 8, c % 4, d % 4], None),
        id::BLOSC => (vec![2, 2, element, 0, b % 10, c % 3, d % 6], None),
        id::ZFP => zfp_parameters(picks).map(|(parameters, len)| (parameters, Some(len)))?,
        _ => (Vec::new(), None),
    };
    Some((Filter::new(id, &parameters, len)?, len))
}

fn zfp_parameters([kind, x, y, z, w, mode, first, second]: [u8; 8]) -> Option<(Vec<u32>, usize)> {
    let scalar_type =
        [ZfpScalarType::I32, ZfpScalarType::I64, ZfpScalarType::F32, ZfpScalarType::F64][kind as usize % 4];
    let (mut dims, rank) = ([x, y, z, w].map(|len| 1 + len as usize % 6), 1 + kind as usize / 4 % 4);
    dims[rank..].fill(0);
    let (first, second) = (u32::from(first), u32::from(second));
    let config = match mode % 5 {
        0 => ZfpConfig::reversible(),
        1 => ZfpConfig::fixed_precision(first % 65),
        2 => ZfpConfig::expert(1, zfp_rs::ZFP_MAX_BITS, 64, first as i32 - 200).ok()?,
        3 => ZfpConfig::expert(1 + first * 8, 1 + first * 8, 64, -1074).ok()?,
        _ => ZfpConfig::expert(1 + first, 1 + second * 8, 1 + second % 64, -1075 + first as i32 % 3).ok()?,
    };
    let mut header = ZfpBitStream::new(24).ok()?;
    header.write_header(&config, &ZfpFieldMetadata { scalar_type, dims }, ZfpHeaderMask::FULL).ok()?;
    header.flush();
    let words = bytemuck::cast_slice(header.as_words()).iter().copied().take(5);
    Some((
        [0x1010_5111].into_iter().chain(words).collect(),
        scalar_type.size() * dims[..rank].iter().product::<usize>(),
    ))
}

/// Decodes into exactly `len` bytes, and checks that the bytes after them are left alone.
fn decode(filter: &Filter, stored: &[u8], len: usize) -> Option<Vec<u8>> {
    let mut output = vec![0xa5; len + 64];
    let found = filter.decode(stored, &mut output[..len]).ok();
    assert!(output[len..] == [0xa5; 64] && found <= Some(len), "{filter:?} wrote past its output");
    found.map(|found| output[..found].to_vec())
}

/// Encodes `raw`. Returns none if the filter declines.
pub(super) fn encode(filter: &Filter, raw: &[u8]) -> Option<Vec<u8>> {
    let mut output = Arc::new(Buffers::default()).take(1).expect("there is memory");
    let encoded = filter.encode(Team::ALONE, raw, &mut output, false);
    assert!(encoded.is_ok() || filter.may_decline(), "{filter:?}: {encoded:?}");
    assert!(output.len() <= filter.bound(raw.len()), "{filter:?} passed its bound");
    encoded.ok().map(|()| output.to_vec())
}

/// Checks a filter on a recipe, which holds the parameters, some damage, and bytes. The bytes are decoded as they are;
/// then encoded, and decoded both whole and damaged.
pub fn check(id: u32, recipe: &[u8]) {
    let Some((picks, rest)) = recipe.split_first_chunk() else { return };
    let (Some((filter, len)), Some((damage, bytes))) = (filter(id, *picks), rest.split_first_chunk::<8>()) else {
        return;
    };
    decode(&filter, bytes, len.unwrap_or(1 + 16 * picks[7] as usize));
    let raw: Vec<u8> =
        bytes.iter().copied().cycle().take(len.unwrap_or(bytes.len() * (1 + picks[6] as usize % 4))).collect();
    if raw.is_empty() {
        return;
    }
    let Some(mut stored) = encode(&filter, &raw) else { return };
    let back = decode(&filter, &stored, raw.len()).expect("what was encoded decodes");
    assert!(if filter.is_lossless() { back == raw } else { back.len() == raw.len() }, "{filter:?} changed the data");
    for [at, flip] in damage.as_chunks().0 {
        let at = *at as usize % stored.len();
        stored[at] ^= flip;
        decode(&filter, &stored, raw.len());
    }
    decode(&filter, &stored[..stored.len() * picks[5] as usize / 256], raw.len());
}
