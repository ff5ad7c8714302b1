//! Decides whether a chunk in the filters that a program asked for could pass for a chunk in a rule's filters.
//!
//! Without h5jet, HDF5 stores a directly written chunk as it comes, and decodes it with the rule's filters. That must
//! give the right values or fail, so a rule gains a checksum wherever decoding would do neither.

use h5jet_core::codec::{FilterSpec, id};

/// The filters that fail on anything that they did not make. The other reference filters may return garbage.
const SELF_CHECKING: [u32; 4] = [id::DEFLATE, id::BZIP2, id::FLETCHER32, id::FZ];
/// How many of a program's filters, from the first, we try every mask for. The program could skip any of them in a
/// chunk.
const MASK_BITS: usize = 8;

/// The id and parameters that decide how a filter's output is decoded.
fn form(filter: &FilterSpec) -> (u32, &[u32]) {
    let settings =
        if filter.id == id::BITSHUFFLE { filter.parameters.get(3..filter.parameters.len().min(5)) } else { None };
    (filter.id, settings.unwrap_or_default())
}

/// The filters that change a chunk with this mask. Every filter must have its full parameters.
fn applied(filters: &[FilterSpec], mask: u32) -> Vec<(u32, &[u32])> {
    let is_idle = |filter: &FilterSpec| filter.id == id::SHUFFLE && filter.parameters == [1];
    let applied = filters.iter().zip(0..).filter(|(filter, i)| mask.unbounded_shr(*i) & 1 == 0 && !is_idle(filter));
    applied.map(|(filter, _)| form(filter)).collect()
}

/// Whether the two lists of filters make chunks that each other's decoders read.
pub fn are_alike(asked: &[FilterSpec], given: &[FilterSpec]) -> bool {
    asked.iter().map(form).eq(given.iter().map(form))
}

/// Whether a chunk with this mask in the `asked` filters is decoded rightly or not at all by the `given` ones.
pub fn is_safe(asked: &[FilterSpec], given: &[FilterSpec], mask: u32) -> bool {
    let (mut asked, mut given) = (applied(asked, mask), applied(given, mask));
    loop {
        match (asked.last(), given.last()) {
            (None, None) => return true,
            (made, expected) if made == expected => {
                asked.pop();
                given.pop();
            }
            // A decompressor may ignore what follows its stream.
            (Some((id::FLETCHER32, _)), Some((id::DEFLATE | id::BZIP2, _))) => {
                asked.pop();
            }
            _ => return given.iter().any(|(id, _)| SELF_CHECKING.contains(id)),
        }
    }
}

/// The rule's filters, with the checksums that the program asked for or that safety needs; none if no placing of
/// checksums is safe. `complete` gives a filter its full parameters.
pub fn with_checksum(
    asked: &[FilterSpec],
    rule: &[FilterSpec],
    complete: impl Fn(&FilterSpec) -> FilterSpec,
) -> Option<Vec<FilterSpec>> {
    let is_checksum = |filter: &&FilterSpec| filter.id == id::FLETCHER32;
    let theirs = asked.iter().find(is_checksum);
    let plain = FilterSpec::new(id::FLETCHER32, false, Vec::new());
    let checksum = [theirs.unwrap_or(&plain).clone()];
    // These filters need a whole chunk of elements.
    let can_follow =
        !rule.iter().any(|filter| matches!(filter.id, id::FZ | id::ZFP | id::SZ3 | id::BITSHUFFLE | id::BLOSC));
    let candidates = [
        (theirs.is_none() || rule.iter().any(|filter| is_checksum(&filter))).then(|| rule.to_vec()),
        Some([rule, &checksum].concat()),
        can_follow.then(|| [&checksum, rule].concat()),
        Some([rule, &checksum, &checksum].concat()),
    ];
    candidates.into_iter().flatten().find(|given| {
        let given: Vec<_> = given.iter().map(&complete).collect();
        (0..1 << asked.len().min(MASK_BITS)).all(|mask| is_safe(asked, &given, mask))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checksum_is_added_only_where_a_chunk_could_be_misread() {
        use id::{DEFLATE, FLETCHER32 as CHECKSUM, FZ, SHUFFLE, ZSTD};
        let list = |ids: &[u32]| ids.iter().map(|&id| FilterSpec::new(id, true, vec![4])).collect::<Vec<_>>();
        let cases: [[&[u32]; 3]; 8] = [
            [&[DEFLATE], &[DEFLATE], &[DEFLATE]],
            [&[], &[SHUFFLE, DEFLATE], &[SHUFFLE, DEFLATE]],
            [&[DEFLATE], &[SHUFFLE, DEFLATE], &[SHUFFLE, DEFLATE, CHECKSUM]],
            [&[SHUFFLE, DEFLATE], &[DEFLATE], &[DEFLATE, CHECKSUM]],
            [&[DEFLATE], &[], &[CHECKSUM]],
            [&[DEFLATE], &[ZSTD], &[ZSTD, CHECKSUM]],
            [&[DEFLATE], &[FZ], &[FZ]],
            [&[DEFLATE, CHECKSUM], &[SHUFFLE, DEFLATE], &[CHECKSUM, SHUFFLE, DEFLATE]],
        ];
        for [asked, rule, expected] in cases {
            let given = with_checksum(&list(asked), &list(rule), FilterSpec::clone).unwrap();
            assert_eq!(given.iter().map(|filter| filter.id).collect::<Vec<_>>(), expected, "{asked:?} {rule:?}");
        }
    }
}
