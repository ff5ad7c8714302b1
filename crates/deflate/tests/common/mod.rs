//! What the property tests and the fuzzer both check.

use std::cell::RefCell;

use h5jet_deflate::{Encoder, Settings, bound};

/// A small generator, so that a recipe always makes the same bytes.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }
}

/// Asserts that zlib itself reads the stream, and that the stream's bytes depend neither on the CPU nor on earlier
/// inputs. Returns the stream's length.
pub fn check(input: &[u8], settings: Settings) -> usize {
    thread_local! {
        static USED: RefCell<Encoder> = RefCell::default();
    }
    let stream_of = |encoder: &mut Encoder| {
        let mut stream = vec![0; bound(input.len())];
        let len = encoder.stream(input, settings, &mut stream);
        stream[..len].to_vec()
    };
    let stream = USED.with_borrow_mut(stream_of);
    let (mut output, mut len) = (vec![0; input.len() + 1], input.len() as libz_sys::uLong + 1);
    // SAFETY: each buffer's length is passed with it.
    let status = unsafe { libz_sys::uncompress(output.as_mut_ptr(), &mut len, stream.as_ptr(), stream.len() as _) };
    assert!(status == libz_sys::Z_OK && output[..len as usize] == *input, "{settings:?}: zlib says {status}");
    assert!(stream_of(&mut Encoder::portable()) == stream, "{settings:?}: a new, portable encoder differs");
    stream.len()
}

/// Checks the input that a recipe describes. Two bytes choose the settings. The rest is the input itself, or steps of
/// four bytes that each add a stretch of some kind: short inputs would never fill the window, change units or reach a
/// second segment.
pub fn check_recipe(recipe: &[u8]) {
    let Some((&[first, planes], rest)) = recipe.split_first_chunk() else { return };
    let settings = Settings { level: first % 10, planes: [1, 1, 1, 2, 4, 4, 8, planes.into()][planes as usize % 8] };
    // Deep searches of few values are slow.
    let most = if settings.level > 6 { 70_000 } else { 200_000 };
    let (mut input, steps) = if first >= 200 { (rest.to_vec(), &[][..]) } else { (Vec::new(), rest.as_chunks().0) };
    let filler = match first / 10 {
        15..=18 => 230_000,
        19 => 500_000,
        _ => 0,
    };
    for (step, &[kind, low, high, shape]) in steps.iter().enumerate() {
        let len = usize::from(u16::from_le_bytes([low, high])) >> (kind / 8 % 12);
        append(&mut input, kind % 8, len, shape);
        if step < 2 {
            // Makes segments at little cost, with the second stretch near a border between them.
            input.resize(input.len() + filler / 2, shape);
        }
        if input.len() > most + filler {
            break;
        }
    }
    check(&input, settings);
}

fn append(bytes: &mut Vec<u8>, kind: u8, len: usize, shape: u8) {
    let (mut random, width) = (Random((bytes.len() as u64) << 8 | u64::from(shape)), usize::from(shape) + 1);
    let mut distance = if kind == 3 { 32768 + 128 - width } else { width };
    for i in 0..len {
        let earlier = |distance: usize| bytes.len().checked_sub(distance).map_or(shape, |at| bytes[at]);
        let byte = match kind {
            0 => random.below(256) as u8,
            1 => random.below(width) as u8,
            2 | 3 => earlier(distance),
            // Runs, or records, with rare changes.
            4 | 5 if random.below(if kind == 4 { width } else { 9 }) == 0 => random.below(256) as u8,
            4 => earlier(1),
            5 => earlier(width),
            // Each value half as likely as the last, which needs the longest codes.
            6 => (random.below(1 << 30).trailing_zeros() as u8).wrapping_mul(shape | 1),
            _ => {
                distance = if i % (3 + width / 4) == 0 { 1 + random.below(40_000) } else { distance };
                earlier(distance) ^ u8::from(random.below(64) == 0)
            }
        };
        bytes.push(byte);
    }
}
