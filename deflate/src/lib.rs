//! A zlib encoder for scientific data.
//!
//! After HDF5's shuffle, each byte plane has its own character. So the input is taken in *units* of at most 16 KiB that
//! never cross a plane. Each is sampled, and then either only its runs are found, or it is searched for matches. Units
//! are joined into blocks while one Huffman code suits them, and a block that does not shrink is stored.
//!
//! A stream is made of *segments*, which can be encoded side by side. All arithmetic is on integers, so the bytes depend
//! on the input and the [`Settings`] alone.

#![deny(unsafe_code)]
#![warn(clippy::undocumented_unsafe_blocks)]

mod bits;
mod block;
mod blocks;
mod chains;
mod compare;
mod effort;
mod encoder;
mod huffman;
mod matches;
mod runs;
mod sample;
mod search;
mod tokens;
mod trial;
mod window;

use std::ops::Range;

pub use encoder::Encoder;

/// Each segment costs about 20 bytes, which is 2% of the least that it can shrink to.
const SEGMENT: usize = 1 << 20;
const HEADER: usize = 2;
const TRAILER: usize = 4;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// From 0 to 9. The output is about as small as zlib's at that level.
    pub level: u8,
    /// The element size by which the input was shuffled, or 1.
    pub planes: usize,
}

/// A segment that has been encoded.
#[derive(Clone, Copy)]
pub struct Part {
    len: usize,
    /// Adler-32, of its input alone.
    checksum: u32,
}

/// How many segments `len` bytes have. The last takes the remainder.
pub fn segments(len: usize) -> usize {
    (len / SEGMENT).max(1)
}

fn range_of(segment: usize, len: usize) -> Range<usize> {
    segment * SEGMENT..if segment + 1 == segments(len) { len } else { (segment + 1) * SEGMENT }
}

/// At worst every unit is stored, with six bytes of header. The rest is for short units, and the writer's slack.
fn room_for(len: usize) -> usize {
    len + len / (encoder::MIN_PLANE / 6) + 64
}

/// The room that the stream of `len` bytes needs.
pub fn bound(len: usize) -> usize {
    let last = segments(len) - 1;
    HEADER + last * room_for(SEGMENT) + room_for(range_of(last, len).len()) + TRAILER
}

/// Divides `output`, which must have the [`bound`], into a place for each segment of `len` bytes.
pub fn places(len: usize, output: &mut [u8]) -> impl Iterator<Item = &mut [u8]> {
    let (most, last) = output[HEADER..bound(len) - TRAILER].split_at_mut((segments(len) - 1) * room_for(SEGMENT));
    most.chunks_exact_mut(room_for(SEGMENT)).chain([last])
}

/// Makes a stream of the parts of `len` bytes that lie in their [`places`], and returns its length.
pub fn join(len: usize, level: u8, parts: &[Part], output: &mut [u8]) -> usize {
    const MODULUS: u64 = 65521;
    // A window of 32 KiB, the level as zlib reports it, and a check that makes the two a multiple of 31.
    output[..HEADER]
        .copy_from_slice(&[0x78, [0x01, 0x01, 0x5e, 0x5e, 0x5e, 0x5e, 0x9c].get(level as usize).map_or(0xda, |b| *b)]);
    let (mut end, mut low, mut high) = (HEADER, 1, 0);
    for (segment, part) in parts.iter().enumerate() {
        let place = HEADER + segment * room_for(SEGMENT);
        if place != end {
            output.copy_within(place..place + part.len, end);
        }
        end += part.len;
        // Both sums of a part started from 1 where they should have started from `low`.
        let earlier = (low + MODULUS - 1) % MODULUS;
        high = (high + u64::from(part.checksum >> 16) + earlier * range_of(segment, len).len() as u64) % MODULUS;
        low = (earlier + u64::from(part.checksum & 0xffff)) % MODULUS;
    }
    output[end..end + TRAILER].copy_from_slice(&((high << 16 | low) as u32).to_be_bytes());
    end + TRAILER
}

impl Encoder {
    /// Encodes one segment of `input` into its place.
    pub fn segment(&mut self, input: &[u8], settings: Settings, segment: usize, place: &mut [u8]) -> Part {
        let range = range_of(segment, input.len());
        Part { checksum: libdeflater::adler32(&input[range.clone()]), len: self.encode(input, range, settings, place) }
    }

    /// Encodes all of `input` on this thread.
    pub fn stream(&mut self, input: &[u8], settings: Settings) -> Vec<u8> {
        let mut output = vec![0; bound(input.len())];
        let places = places(input.len(), &mut output).enumerate();
        let parts: Vec<_> = places.map(|(segment, place)| self.segment(input, settings, segment, place)).collect();
        let len = join(input.len(), settings.level, &parts, &mut output);
        output.truncate(len);
        output
    }
}
