//! Writes a block in the shortest of deflate's three forms.

use crate::bits::Bits;
use crate::cpu::{Cpu, compiled};
use crate::huffman::{self, codes};
use crate::tokens::{Counts, DISTANCES, END_OF_BLOCK, EXTRA_BITS, LENGTHS, SLOTS, SYMBOLS};

/// The longest code in bits. The limit is one less than the format allows, so that two tokens or four literals fit one
/// write.
const MAX_CODE: usize = 14;
/// The order in which a header gives the lengths of its own code.
const HEADER_ORDER: [usize; 19] = [16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15];
const HEADER_EXTRA_BITS: [u32; 19] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2, 3, 7];

type CodeLengths = [u8; SYMBOLS];

const FIXED: CodeLengths = {
    let (mut lengths, mut symbol) = ([0; SYMBOLS], 0);
    while symbol < SYMBOLS {
        lengths[symbol] = match symbol {
            0..144 | 280..DISTANCES => 8,
            144..256 => 9,
            256..280 => 7,
            _ => 5,
        };
        symbol += 1;
    }
    lengths
};

/// About how many bits a block with these symbols takes, apart from their extra bits.
#[inline(always)]
pub fn estimate(counts: &Counts) -> u32 {
    // The header takes more for each symbol where those are few, and so far apart.
    let used = symbols_used(counts);
    90 + 2 * used + 4 * used.min(40) + entropy(counts)
}

#[inline(always)]
fn symbols_used(counts: &Counts) -> u32 {
    counts.iter().filter(|count| **count > 0).count() as u32
}

#[inline(always)]
fn entropy(counts: &Counts) -> u32 {
    huffman::estimate(&counts[..DISTANCES]) + huffman::estimate(&counts[DISTANCES..])
}

fn own_code(counts: &Counts) -> CodeLengths {
    let mut lengths = [0; SYMBOLS];
    huffman::lengths(&counts[..DISTANCES], MAX_CODE, &mut lengths[..DISTANCES]);
    huffman::lengths(&counts[DISTANCES..], MAX_CODE, &mut lengths[DISTANCES..]);
    lengths
}

#[inline(always)]
fn bits_in(lengths: &CodeLengths, counts: &Counts) -> u32 {
    (0..SYMBOLS).map(|i| counts[i] * u32::from(lengths[i] + EXTRA_BITS[i])).sum()
}

/// About how many bits these symbols and their extra bits would take, as a small part of a block.
#[inline(always)]
pub fn cost_as_part(mut counts: Counts) -> u32 {
    counts[END_OF_BLOCK] = 1;
    let used = symbols_used(&counts);
    // Whole bits make a code of few symbols much worse than its estimate.
    let (lengths, estimated) = if used < 40 { (own_code(&counts), 0) } else { ([0; SYMBOLS], entropy(&counts)) };
    // A small sample looks more skewed than its source, by about a bit for each symbol.
    bits_in(&lengths, &counts) + estimated * 129 / 128 + used
}

pub fn write_stored(out: &mut Bits, mut bytes: &[u8], last: bool) {
    loop {
        let (now, rest) = bytes.split_at(bytes.len().min(u16::MAX.into()));
        out.put(u64::from(last && rest.is_empty()), 3);
        out.put_bytes(&(now.len() as u32 | !(now.len() as u32) << 16).to_le_bytes());
        out.put_bytes(now);
        bytes = rest;
        if rest.is_empty() {
            break;
        }
    }
}

/// Writes a block in the fixed code, with one run or, for a length of zero, nothing.
pub fn write_run(out: &mut Bits, len: usize, last: bool) {
    out.put(2 | u64::from(last), 3);
    if len > 0 {
        let (symbol, extra) = (LENGTHS[len] as u16, u64::from(LENGTHS[len] >> 16));
        let (code, bits) = if symbol < 280 { (symbol - 256, 7) } else { (symbol - 280 + 0xc0, 8) };
        // The distance of 1 that follows is five zeros.
        out.put(
            u64::from(code.reverse_bits() >> (16 - bits)) | extra << bits,
            bits + u32::from(EXTRA_BITS[usize::from(symbol)]) + 5,
        );
    }
    out.put(0, 7);
}

/// Writes one block. `tokens`, whose symbols are counted in `counts`, stand for `bytes`.
pub fn write<const AVX2: bool>(
    cpu: Cpu<AVX2>,
    out: &mut Bits,
    tokens: &[u32],
    mut counts: Counts,
    bytes: &[u8],
    last: bool,
) {
    counts[END_OF_BLOCK] = 1;
    let own = own_code(&counts);
    let header = DynamicHeader::new(&own);
    let (dynamic, fixed) = (header.cost() + bits_in(&own, &counts), bits_in(&FIXED, &counts));
    // Stored bytes are much quicker to write and to read, so a code must save a little more than nothing.
    if 8 * (bytes.len() + 4) - bytes.len() / 128 <= dynamic.min(fixed) as usize {
        return write_stored(out, bytes, last);
    }
    let (kind, lengths) = if dynamic < fixed { (2, &own) } else { (1, &FIXED) };
    out.put(kind << 1 | u64::from(last), 3);
    if dynamic < fixed {
        header.write(out);
    }
    compiled!(
        cpu,
        out.locally(
            #[inline(always)]
            |out| write_tokens(out, tokens, lengths)
        )
    );
}

#[inline(always)]
fn write_tokens(out: &mut Bits, tokens: &[u32], lengths: &CodeLengths) {
    // By symbol: its code, the code's length, and that with the extra bits.
    let (mut bits, mut lens, mut with_extra) = ([0u64; SLOTS], [0u32; SLOTS], [0u32; SLOTS]);
    for part in [0..DISTANCES, DISTANCES..SYMBOLS] {
        for (symbol, code) in part.clone().zip(codes(&lengths[part])) {
            (bits[symbol], lens[symbol]) = (code.into(), lengths[symbol].into());
            with_extra[symbol] = lens[symbol] + u32::from(EXTRA_BITS[symbol]);
        }
    }
    let coded = |token: u32| {
        let symbol = token as usize % SLOTS;
        (u64::from(token >> 16).wrapping_shl(lens[symbol]) | bits[symbol], with_extra[symbol])
    };
    let literal = |token: u32| (bits[token as u8 as usize], lens[token as u8 as usize]);
    let join = |first: (u64, u32), second: (u64, u32)| (first.0 | second.0 << first.1, first.1 + second.1);
    let (batches, rest) = tokens.as_chunks::<32>();
    for batch in batches {
        if batch.iter().fold(0, |all, token| all | token) < 256 {
            for &[a, b, c, d] in batch.as_chunks().0 {
                let (value, len) = join(join(literal(a), literal(b)), join(literal(c), literal(d)));
                out.put(value, len);
            }
            continue;
        }
        for &[a, b, c, d] in batch.as_chunks().0 {
            let (mut first, second) = (join(coded(a), coded(b)), join(coded(c), coded(d)));
            if first.1 + second.1 > 56 {
                std::hint::cold_path();
                out.put(first.0, first.1);
                first = (0, 0);
            }
            let (value, len) = join(first, second);
            out.put(value, len);
        }
    }
    for (value, len) in rest.iter().chain([&(END_OF_BLOCK as u32)]).map(|token| coded(*token)) {
        out.put(value, len);
    }
}

/// A dynamic block's description of its code.
struct DynamicHeader {
    /// How many lengths the header gives: of literals and lengths, of distances, and of its own code.
    listed: [usize; 3],
    /// The header's items, each a symbol of the header's own code and that symbol's extra bits.
    items: Vec<(u8, u8)>,
    lengths: [u8; 19],
}

impl DynamicHeader {
    fn new(code: &CodeLengths) -> DynamicHeader {
        let trimmed = |lengths: &[u8]| lengths.iter().rposition(|length| *length > 0).map_or(0, |last| last + 1);
        let (first, second) = (trimmed(&code[..DISTANCES]), trimmed(&code[DISTANCES..]));
        let mut items = Vec::with_capacity(SYMBOLS);
        for run in [&code[..first], &code[DISTANCES..][..second]].concat().chunk_by(|a, b| a == b) {
            let (length, mut left) = (run[0], run.len());
            while left > 0 {
                let (symbol, least, most) = match (length, left) {
                    (0, 11..) => (18, 11, 138),
                    (0, 3..) => (17, 3, 10),
                    (_, 3..) if left < run.len() => (16, 3, 6),
                    _ => (length, 1, 1),
                };
                items.push((symbol, (left.min(most) - least) as u8));
                left -= left.min(most);
            }
        }
        let (mut counts, mut lengths) = ([0; 19], [0; 19]);
        for (symbol, _) in &items {
            counts[usize::from(*symbol)] += 1;
        }
        huffman::lengths(&counts, 7, &mut lengths);
        DynamicHeader {
            listed: [first, second, trimmed(&HEADER_ORDER.map(|symbol| lengths[symbol])).max(4)],
            items,
            lengths,
        }
    }

    fn item_cost(&self, symbol: u8) -> u32 {
        u32::from(self.lengths[usize::from(symbol)]) + HEADER_EXTRA_BITS[usize::from(symbol)]
    }

    fn cost(&self) -> u32 {
        14 + 3 * self.listed[2] as u32 + self.items.iter().map(|(symbol, _)| self.item_cost(*symbol)).sum::<u32>()
    }

    fn write(&self, out: &mut Bits) {
        let [first, second, own] = self.listed;
        out.put(((first - 257) | (second - 1) << 5 | (own - 4) << 10) as u64, 14);
        for symbol in &HEADER_ORDER[..own] {
            out.put(self.lengths[*symbol].into(), 3);
        }
        let codes: Vec<_> = codes(&self.lengths).collect();
        for &(symbol, extra) in &self.items {
            let (code, len) = (codes[usize::from(symbol)], self.lengths[usize::from(symbol)]);
            out.put(u64::from(code) | u64::from(extra) << len, self.item_cost(symbol));
        }
    }
}
