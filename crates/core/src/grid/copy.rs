//! Strided copies, with or without a conversion.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ptr::copy_nonoverlapping;

use super::Conversion;
use crate::Direction;

/// Elements converted at a time, through buffers on the stack.
const BLOCK: usize = 512;

/// What happens to each element on its way.
#[derive(Clone, Copy, Debug)]
pub enum Copier {
    /// An element of this many bytes is copied as it is.
    Bytes(usize),
    Convert(Conversion),
}

impl Copier {
    /// The bytes in an element before and after the copy.
    pub fn sizes(&self) -> (usize, usize) {
        match self {
            Copier::Bytes(size) => (*size, *size),
            Copier::Convert(conversion) => (conversion.from.size(), conversion.to.size()),
        }
    }

    /// The bytes in an element in memory and in a chunk.
    pub fn sizes_going(&self, direction: Direction) -> (usize, usize) {
        let (from, to) = self.sizes();
        if direction == Direction::Write { (from, to) } else { (to, from) }
    }

    /// Copies `len` elements. Each side is a pointer and a step in elements.
    ///
    /// # Safety
    /// The elements of `from` must be readable, those of `to` writable, and the two sides must not overlap.
    pub(super) unsafe fn run(&self, from: (*const u8, usize), to: (*mut u8, usize), len: usize) {
        let conversion = match self {
            // SAFETY: the caller's promise.
            Copier::Bytes(size) => return unsafe { strided(*size, from, to, len) },
            Copier::Convert(conversion) => conversion,
        };
        let (before, after) = self.sizes();
        let (mut input, mut staged) = (MaybeUninit::<[u64; BLOCK]>::uninit(), MaybeUninit::<[u64; BLOCK]>::uninit());
        let (input, staged) = (input.as_mut_ptr().cast::<u8>(), staged.as_mut_ptr().cast::<u8>());
        for done in (0..len).step_by(BLOCK) {
            let n = BLOCK.min(len - done);
            // SAFETY: no number is over eight bytes, so `n` fit each buffer, and both are written before they are
            // borrowed. The rest is the caller's promise.
            unsafe {
                let (source, target) = (from.0.add(done * from.1 * before), to.0.add(done * to.1 * after));
                let input = if from.1 == 1 && !conversion.from.swapped {
                    std::slice::from_raw_parts(source, n * before)
                } else {
                    strided(before, (source, from.1), (input, 1), n);
                    let input = std::slice::from_raw_parts_mut(input, n * before);
                    conversion.from.reorder(input);
                    input
                };
                let place = if to.1 == 1 { target } else { staged };
                if place == staged {
                    staged.write_bytes(0, n * after);
                }
                let output = std::slice::from_raw_parts_mut(place, n * after);
                conversion.run(input, output);
                conversion.to.reorder(output);
                if place == staged {
                    strided(after, (staged, 1), (target, to.1), n);
                }
            }
        }
    }
}

/// # Safety
/// As for [`Copier::run`].
#[inline]
unsafe fn strided(size: usize, from: (*const u8, usize), to: (*mut u8, usize), len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        if from.1 == 1 && to.1 == 1 && len > 1 {
            copy_nonoverlapping(from.0, to.0, len * size)
        } else if from.1 == 0 && to.1 == 1 && len > 32 {
            repeat(std::slice::from_raw_parts(from.0, size), to.0, len * size)
        } else {
            spaced(size, (from.0, from.1 * size), (to.0, to.1 * size), len)
        }
    }
}

/// Fills `bytes` with copies of `element`.
///
/// # Safety
/// The bytes must be writable, and a whole number of elements.
unsafe fn repeat(element: &[u8], to: *mut u8, bytes: usize) {
    // SAFETY: the caller's promise. Each copy is from bytes that are filled to those that follow them.
    unsafe {
        if element.iter().all(|byte| *byte == element[0]) {
            return to.write_bytes(element[0], bytes);
        }
        copy_nonoverlapping(element.as_ptr(), to, element.len());
        let (mut done, most) = (element.len(), element.len() * BLOCK);
        while done < bytes {
            let more = done.min(most).min(bytes - done);
            copy_nonoverlapping(to, to.add(done), more);
            done += more;
        }
    }
}

/// Copies `len` runs of `size` bytes. Each side is a pointer and a step in bytes.
///
/// # Safety
/// As for [`Copier::run`].
pub(super) unsafe fn spaced(size: usize, from: (*const u8, usize), to: (*mut u8, usize), len: usize) {
    let runs = (0..len).map(|i| (from.0.wrapping_add(i * from.1), to.0.wrapping_add(i * to.1)));
    // Inlined with a constant width, each copy is one move.
    // SAFETY: the caller's promise, and `width` is the size.
    let whole = |width: usize| runs.clone().for_each(|(from, to)| unsafe { copy_nonoverlapping(from, to, width) });
    // Two moves that overlap cover any size up to twice their width.
    let by_ends = |width: usize| {
        // SAFETY: the caller's promise, and `width` is at most the size.
        runs.clone().for_each(|(from, to)| unsafe {
            copy_nonoverlapping(from, to, width);
            copy_nonoverlapping(from.add(size - width), to.add(size - width), width);
        })
    };
    match size {
        1 => whole(1),
        2 => whole(2),
        3 => by_ends(2),
        4 => whole(4),
        5..8 => by_ends(4),
        8 => whole(8),
        9..=16 => by_ends(8),
        17..=32 => by_ends(16),
        33..=64 => by_ends(32),
        _ => whole(size),
    }
}
