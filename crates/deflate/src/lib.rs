//! A zlib encoder for scientific data.
//!
//! After HDF5's shuffle, each byte plane has its own character. So the input is taken in *units* of at most 16 KiB that
//! never cross a plane. A unit is parsed by the quickest *method* that a *trial* on a slice has shown to reach zlib's
//! size. Units are joined into blocks while one Huffman code suits them, and a block that does not shrink is stored.
//!
//! A stream is made of *segments*, which can be encoded side by side. No arithmetic rounds, so the bytes depend on the
//! input and the [`Settings`] alone.

#![deny(unsafe_code)]
#![warn(clippy::undocumented_unsafe_blocks)]

mod bits;
mod block;
mod blocks;
mod chains;
mod cpu;
mod encoder;
mod hashing;
mod huffman;
mod matches;
mod parser;
mod runs;
mod sample;
mod search;
mod tokens;
mod trial;
mod window;

use std::ops::Range;

use blocks::Blocks;
use cpu::Cpu;
pub use encoder::Encoder;

const HEADER: usize = 2;
const TRAILER: usize = 4;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The compression level, from 0 to 9. The output is about as small as zlib's at that level.
    pub level: u8,
    /// The element size by which the input was shuffled, or 1.
    pub planes: usize,
}

/// A segment that has been encoded.
pub struct EncodedSegment {
    body: SegmentBody,
    /// The Adler-32 of the segment's input alone.
    checksum: u32,
}

enum SegmentBody {
    /// The number of bytes that lie in the segment's place.
    Written(usize),
    /// The segment's tokens, which are so few that they had better share a block with the tokens of neighbouring
    /// segments.
    Light(Vec<u32>),
}

/// How many segments `len` bytes have: two from 256 KiB, four from 512 KiB, and from 4 MiB one for each MiB or two.
/// Each segment costs a trial and the links of the window before it. A power of two mostly ends segments where planes
/// end.
pub fn segments(len: usize) -> usize {
    1 << (len >> 17).clamp(1, 4).max(len >> 20).ilog2()
}

fn range_of(segment: usize, len: usize) -> Range<usize> {
    let each = len / segments(len);
    segment * each..if segment + 1 == segments(len) { len } else { (segment + 1) * each }
}

/// The room for each segment of `len` bytes. At worst every unit is stored, with six bytes of header. The rest is for
/// short units, and the writer's slack.
fn room(len: usize) -> usize {
    let longest = range_of(segments(len) - 1, len).len();
    longest + longest / (encoder::MIN_PLANE / 6) + 64
}

/// The room that the stream of `len` bytes needs.
pub fn bound(len: usize) -> usize {
    HEADER + segments(len) * room(len) + TRAILER
}

/// Divides `output`, which must have the [`bound`], into a place for each segment of `len` bytes.
pub fn places(len: usize, output: &mut [u8]) -> impl Iterator<Item = &mut [u8]> {
    output[HEADER..bound(len) - TRAILER].chunks_exact_mut(room(len))
}

fn checksum(len: usize, parts: &[EncodedSegment]) -> u32 {
    const MODULUS: u64 = 65521;
    let (mut low, mut high) = (1, 0);
    for (segment, part) in parts.iter().enumerate() {
        // Both sums of a part started from 1 where they should have started from `low`.
        let earlier = (low + MODULUS - 1) % MODULUS;
        high = (high + u64::from(part.checksum >> 16) + earlier * range_of(segment, len).len() as u64) % MODULUS;
        low = (earlier + u64::from(part.checksum & 0xffff)) % MODULUS;
    }
    (high << 16 | low) as u32
}

impl Encoder {
    /// Encodes one segment of `input` into its place.
    pub fn segment(&mut self, input: &[u8], settings: Settings, segment: usize, place: &mut [u8]) -> EncodedSegment {
        let range = range_of(segment, input.len());
        EncodedSegment {
            checksum: libdeflater::adler32(&input[range.clone()]),
            body: self.encode(input, range, settings, place),
        }
    }

    /// Makes a stream of the parts of `input`, which were encoded into their [`places`], and returns its length.
    pub fn join(&mut self, input: &[u8], level: u8, parts: &[EncodedSegment], output: &mut [u8]) -> usize {
        // A window of 32 KiB, the level as zlib reports it, and a check that makes the two a multiple of 31.
        let flags = [0x01, 0x01, 0x5e, 0x5e, 0x5e, 0x5e, 0x9c].get(usize::from(level)).unwrap_or(&0xda);
        output[..HEADER].copy_from_slice(&[0x78, *flags]);
        let len = input.len();
        let (mut end, mut segment) = (HEADER, 0);
        let place = |segment: usize| HEADER + segment * room(len);
        for together in
            parts.chunk_by(|a, b| matches!((&a.body, &b.body), (SegmentBody::Light(_), SegmentBody::Light(_))))
        {
            let next = segment + together.len();
            if let SegmentBody::Written(written) = together[0].body {
                output.copy_within(place(segment)..place(segment) + written, end);
                end += written;
            } else {
                let start = range_of(segment, len).start;
                let output = &mut output[end..place(next)];
                let mut blocks = Blocks::new(Cpu::PORTABLE, input, start, &mut self.tokens, output);
                for (segment, part) in (segment..).zip(together) {
                    if let SegmentBody::Light(tokens) = &part.body {
                        blocks.tokens.append(tokens);
                        blocks.advance(range_of(segment, len).end, true);
                    }
                }
                end += blocks.finish(range_of(next - 1, len).end);
            }
            segment = next;
        }
        output[end..end + TRAILER].copy_from_slice(&checksum(len, parts).to_be_bytes());
        end + TRAILER
    }

    /// Encodes all of `input` on this thread, into an `output` that has the [`bound`]. Returns the length.
    pub fn stream(&mut self, input: &[u8], settings: Settings, output: &mut [u8]) -> usize {
        let places = places(input.len(), output).enumerate();
        let parts: Vec<_> = places.map(|(segment, place)| self.segment(input, settings, segment, place)).collect();
        self.join(input, settings.level, &parts, output)
    }
}
