//! Filter 3: the data, then Fletcher's checksum of its big-endian 16-bit words, as a little-endian u32.

use super::{FilterError, NO_ROOM, TOO_LONG, TRUNCATED};

pub const LEN: usize = 4;
const LANES: usize = 16;
/// The most rows of `LANES` words that are summed at a time, so that their second sums still fit 32 bits.
const ROWS: usize = 256;

pub fn encode(input: &[u8], output: &mut [u8]) -> Result<usize, FilterError> {
    let (data, tail) = output.get_mut(..input.len() + LEN).ok_or(NO_ROOM)?.split_at_mut(input.len());
    data.copy_from_slice(input);
    tail.copy_from_slice(&checksum(input).to_le_bytes());
    Ok(input.len() + LEN)
}

pub fn decode(input: &[u8], output: &mut [u8]) -> Result<usize, FilterError> {
    let (data, stored) = input.split_last_chunk::<LEN>().ok_or(TRUNCATED)?;
    let [a, b, c, d] = checksum(data).to_le_bytes();
    // HDF5 before 1.6.3 swapped the bytes of each half, and readers still accept that.
    if *stored != [a, b, c, d] && *stored != [b, a, d, c] {
        return Err("data error detected by Fletcher32 checksum");
    }
    output.get_mut(..data.len()).ok_or(TOO_LONG)?.copy_from_slice(data);
    Ok(data.len())
}

/// Fletcher's checksum of `data`. Swapping the bytes of every word swaps the bytes of both sums, so the words are
/// summed as they lie.
fn checksum(data: &[u8]) -> u32 {
    // HDF5 reduces by end-around carry, so a sum is 0 only if every word was, and 65535 for other multiples of it.
    let reduce = |sum: u64| if sum == 0 { 0 } else { (sum - 1) % 65535 + 1 };
    let (mut first, mut second) = (0u64, 0u64);
    let (rows, tail) = data.as_chunks::<{ 2 * LANES }>();
    for rows in rows.chunks(ROWS) {
        let (firsts, seconds) = column_sums(rows);
        second += first * (rows.len() * LANES) as u64;
        for lane in 0..LANES {
            let (own_first, own_second) =
                (u64::from(firsts[lane % 2][lane / 2]), u64::from(seconds[lane % 2][lane / 2]));
            first += own_first;
            second += LANES as u64 * own_second - lane as u64 * own_first;
        }
        (first, second) = (reduce(first), reduce(second));
    }
    for word in tail.chunks(2) {
        first += u64::from(u16::from_le_bytes([word[0], word.get(1).copied().unwrap_or(0)]));
        second += first;
    }
    let swapped = |sum: u64| u32::from((reduce(sum) as u16).swap_bytes());
    swapped(second) << 16 | swapped(first)
}

/// The sums of the even columns, and of the odd ones.
type Sums = [[u32; LANES / 2]; 2];

/// The first and second sums of each column. Each column keeps its own two sums, which vectorises.
#[inline(never)]
fn column_sums(rows: &[[u8; 2 * LANES]]) -> (Sums, Sums) {
    let (mut firsts, mut seconds) = (Sums::default(), Sums::default());
    for row in rows {
        let pairs: [u32; LANES / 2] = std::array::from_fn(|i| u32::from_le_bytes(row.as_chunks().0[i]));
        firsts[0] = std::array::from_fn(|i| firsts[0][i] + (pairs[i] & 0xffff));
        firsts[1] = std::array::from_fn(|i| firsts[1][i] + (pairs[i] >> 16));
        seconds = std::array::from_fn(|half| std::array::from_fn(|i| seconds[half][i] + firsts[half][i]));
    }
    (firsts, seconds)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn word_by_word(data: &[u8]) -> u32 {
        let carry = |sum: u32| (sum & 0xffff) + (sum >> 16);
        let (mut first, mut second) = (0, 0);
        for word in data.chunks(2) {
            first = carry(first + (u32::from(word[0]) << 8 | word.get(1).map_or(0, |&low| u32::from(low))));
            second = carry(second + first);
        }
        second << 16 | first
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(64))]

        #[test]
        fn columns_sum_as_words_do(data in prop::collection::vec(any::<u8>(), 0..20_000)) {
            prop_assert_eq!(checksum(&data), word_by_word(&data));
        }
    }

    #[test]
    fn extreme_words_neither_overflow_nor_vanish() {
        assert_eq!(checksum(&[0xff; 100_000]), u32::MAX);
        assert_eq!(checksum(&[0; 100_000]), 0);
    }

    #[test]
    fn the_old_byte_order_is_accepted() {
        let [a, b, c, d] = checksum(b"abcde").to_le_bytes();
        assert_eq!(decode(&[b"abcde", &[b, a, d, c][..]].concat(), &mut [0; 5]), Ok(5));
    }
}
