//! Strided copies, with or without a conversion.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ptr::copy_nonoverlapping;

use super::Conversion;

/// Elements converted at a time, through buffers on the stack.
const BLOCK: usize = 512;

/// What happens to each element on its way.
#[derive(Clone, Copy, Debug)]
pub enum Copier {
    /// Copied as it is; so many bytes.
    Bytes(usize),
    Convert(Conversion),
}

impl Copier {
    /// Bytes in an element before and after.
    pub fn sizes(&self) -> (usize, usize) {
        match self {
            Copier::Bytes(size) => (*size, *size),
            Copier::Convert(conversion) => (conversion.from.size(), conversion.to.size()),
        }
    }

    /// Copies `len` elements. Each side is a pointer and a step in elements.
    ///
    /// # Safety
    /// Those elements must be readable and writable respectively, and the two sides must not overlap.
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
                strided(before, (from.0.add(done * from.1 * before), from.1), (input, 1), n);
                staged.write_bytes(0, n * after);
                let input = std::slice::from_raw_parts_mut(input, n * before);
                let output = std::slice::from_raw_parts_mut(staged, n * after);
                conversion.from.reorder(input);
                conversion.run(input, output);
                conversion.to.reorder(output);
                strided(after, (output.as_ptr(), 1), (to.0.add(done * to.1 * after), to.1), n);
            }
        }
    }
}

/// # Safety
/// As for [`Copier::run`].
#[inline]
unsafe fn strided(size: usize, from: (*const u8, usize), to: (*mut u8, usize), len: usize) {
    // Inlined with a constant size, each copy is one move.
    let each = |size: usize| {
        for i in 0..len {
            // SAFETY: the caller's promise.
            unsafe { copy_nonoverlapping(from.0.add(i * from.1 * size), to.0.add(i * to.1 * size), size) }
        }
    };
    match size {
        // SAFETY: the caller's promise.
        _ if from.1 == 1 && to.1 == 1 && len > 1 => unsafe { copy_nonoverlapping(from.0, to.0, len * size) },
        1 => each(1),
        2 => each(2),
        4 => each(4),
        8 => each(8),
        _ => each(size),
    }
}
