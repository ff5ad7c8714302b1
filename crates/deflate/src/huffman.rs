//! Huffman codes, and estimates of what they would achieve.

/// The number of parts in a bit. Costs are counted in these parts.
pub const BIT: u32 = 256;
const MAX_SYMBOLS: usize = 288;

/// The base 2 logarithm in parts of a bit, with 0 taken as 1. The value must be under 2^24, so that it converts
/// exactly.
#[inline(always)]
pub fn log2(value: u32) -> u32 {
    // A float's bits are the logarithm at powers of two, and a straight line between them. A parabola mends that.
    let line = ((value.max(1) as i32 as f32).to_bits() >> 15) - 127 * BIT;
    line + ((line % BIT * (BIT - line % BIT) * 89) >> 16)
}

/// About how many bits these symbols take in their own code. No code is shorter than a bit.
#[inline(always)]
pub fn estimate(counts: &[u32]) -> u32 {
    let all = log2(counts.iter().sum());
    counts.iter().map(|count| count * (all - log2(*count)).max(BIT)).sum::<u32>() / BIT
}

/// Gives each symbol that occurs a length of at most `limit`. At least two symbols get a length, as some decoders
/// insist.
pub fn lengths(counts: &[u32], limit: usize, lengths: &mut [u8]) {
    let (mut keys, mut used) = ([0u32; MAX_SYMBOLS + 1], 0);
    for (symbol, count) in counts.iter().enumerate() {
        keys[used] = count << 9 | symbol as u32;
        used += usize::from(*count > 0);
    }
    for symbol in (0..2).filter(|symbol| counts[*symbol] == 0).take(2usize.saturating_sub(used)) {
        keys[used] = symbol as u32;
        used += 1;
    }
    let keys = &mut keys[..used];
    keys.sort_unstable();
    lengths.fill(0);
    let mut rarest_first = keys.iter();
    for (length, leaves) in leaves_by_depth(keys, limit).into_iter().enumerate().rev() {
        rarest_first.by_ref().take(leaves as usize).for_each(|key| lengths[*key as usize % 512] = length as u8);
    }
}

/// Returns how many leaves the tree for sorted keys has at each depth.
fn leaves_by_depth(keys: &[u32], limit: usize) -> [u32; 16] {
    // Inner nodes are made in order of weight, so the two lightest are at the front of two queues.
    let (mut leaves, mut weights, mut parents) = ([u32::MAX; 512], [u32::MAX; 512], [0u16; 512]);
    leaves.iter_mut().zip(keys).for_each(|(leaf, key)| *leaf = key >> 9);
    let (mut leaf, mut inner, root) = (0, 0, keys.len() - 2);
    for node in 0..=root {
        let mut weight = 0;
        for _ in 0..2 {
            let is_leaf = leaves[leaf % 512] <= weights[inner % 512];
            weight += leaves[leaf % 512].min(weights[inner % 512]);
            // If it is not taken now, this is overwritten when it is.
            parents[inner % 512] = node as u16;
            (leaf, inner) = (leaf + usize::from(is_leaf), inner + usize::from(!is_leaf));
        }
        weights[node] = weight;
    }
    // Each inner node turns one leaf into two. One that would be too deep splits the deepest leaf that is not.
    let (mut depths, mut found) = ([0u16; 512], [0; 16]);
    found[1] = 2;
    for node in (0..root).rev() {
        depths[node] = depths[parents[node] as usize % 512] + 1;
        let mut depth = usize::from(depths[node]).min(limit - 1);
        while found[depth] == 0 {
            depth -= 1;
        }
        found[depth] -= 1;
        found[depth + 1] += 2;
    }
    found
}

/// The canonical code for each length, reversed since deflate sends a code's first bit lowest.
pub fn codes(lengths: &[u8]) -> impl Iterator<Item = u16> {
    let mut next = [0u32; 17];
    lengths.iter().for_each(|length| next[usize::from(length % 16) + 1] += 1);
    next[1] = 0;
    (2..16).for_each(|length| next[length] = (next[length - 1] + next[length]) << 1);
    lengths.iter().map(move |&length| {
        let code = &mut next[usize::from(length % 16)];
        *code += 1;
        (u32::from(((*code - 1) as u16).reverse_bits()) >> (16 - length)) as u16
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logarithms_are_within_five_parts() {
        for value in (1..5000).chain([1 << 20, 999_999, (1 << 24) - 1]) {
            assert!((f64::from(log2(value)) - f64::from(value).log2() * 256.0).abs() < 5.0, "{value}");
        }
    }

    #[test]
    fn codes_are_complete_and_within_their_limit_however_skewed_the_counts() {
        let fibonacci: Vec<u32> =
            std::iter::successors(Some((1, 1)), |(a, b)| Some((*b, a + b))).map(|p| p.0).take(19).collect();
        let flat_and_steep: Vec<u32> = [1; 260].into_iter().chain(fibonacci.iter().map(|count| count * 9)).collect();
        for (counts, limit) in
            [(&fibonacci[..], 7), (&fibonacci, 14), (&flat_and_steep, 14), (&[0, 0, 5], 7), (&[0; 4], 7)]
        {
            let mut found = vec![0; counts.len()];
            lengths(counts, limit, &mut found);
            assert!(counts.iter().zip(&found).all(|(count, length)| *count == 0 || (1..=limit as u8).contains(length)));
            assert_eq!(
                found.iter().filter(|length| **length > 0).map(|length| 1 << (15 - length)).sum::<u32>(),
                1 << 15
            );
        }
    }
}
