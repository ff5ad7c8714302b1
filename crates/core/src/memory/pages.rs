//! Blocks of zeroed memory from the system.

#![allow(unsafe_code)]

use h5jet_guest::page_size;
use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::ptr::NonNull;

/// Blocks of this size and up are mapped, so that freeing one returns it to the system whatever `malloc` would do.
const MAPPED: usize = 64 << 10;
/// The alignment of every block, since ZFP writes whole words.
const ALIGNMENT: usize = 8;
const HUGE_PAGE: usize = 2 << 20;
/// The address space reserved at a time. Blocks are cut from it back to back, so that small ones share huge pages:
/// touching fresh memory a page at a time costs several times more than filling it.
const ARENA: usize = 16 << 20;

/// The size of the block that holds `bytes`. Few sizes exist, so that blocks can be reused.
pub fn block_size(bytes: usize) -> usize {
    let step = (bytes.max(1).next_power_of_two() / 64).max(if bytes > MAPPED / 2 { page_size() } else { 16 });
    bytes.max(1).next_multiple_of(step)
}

pub struct MemoryBlock {
    start: NonNull<u8>,
    size: usize,
}

// SAFETY: a block owns its bytes, as a `Box<[u8]>` does.
unsafe impl Send for MemoryBlock {}
// SAFETY: a shared block can only be read.
unsafe impl Sync for MemoryBlock {}

impl MemoryBlock {
    pub const EMPTY: MemoryBlock = MemoryBlock { start: NonNull::dangling(), size: 0 };

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the block owns `size` initialised bytes.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.size) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.size) }
    }
}

impl Drop for MemoryBlock {
    fn drop(&mut self) {
        match self.size {
            0 => {}
            // SAFETY: allocated in `Arena::block` with this layout.
            1..MAPPED => unsafe {
                dealloc(self.start.as_ptr(), Layout::from_size_align_unchecked(self.size, ALIGNMENT))
            },
            // SAFETY: these pages were cut from a mapping for this block alone.
            _ => unsafe { unmap(self.start.as_ptr() as usize, self.size) },
        }
    }
}

/// Mapped address space that no block owns yet.
#[derive(Default)]
pub struct Arena {
    next: usize,
    left: usize,
    /// Bytes of small blocks that `malloc` has had back since it was last trimmed.
    freed: usize,
}

impl Arena {
    /// Counts a freed block, and now and then trims `malloc`. Otherwise the pages of small blocks would be resident on
    /// top of the large blocks that replace them.
    pub fn note_freed(&mut self, size: usize) {
        self.freed += if size < MAPPED { size } else { 0 };
        if self.freed >= ARENA / 2 {
            self.freed = 0;
            // SAFETY: no preconditions.
            unsafe { libc::malloc_trim(0) };
        }
    }

    /// Allocates a block. `size` must come from [`block_size`].
    pub fn block(&mut self, size: usize) -> Option<MemoryBlock> {
        if size < MAPPED {
            // SAFETY: `block_size` never gives zero.
            return NonNull::new(unsafe { alloc_zeroed(Layout::from_size_align(size, ALIGNMENT).ok()?) })
                .map(|start| MemoryBlock { start, size });
        }
        if self.left < size {
            let (next, left) = [size.max(ARENA), size].into_iter().find_map(|len| Some((Arena::map(len)?, len)))?;
            // SAFETY: no block was cut from what was left.
            unsafe { unmap(self.next, self.left) };
            (self.next, self.left) = (next, left);
        }
        let start = NonNull::new(self.next as *mut u8)?;
        (self.next, self.left) = (self.next + size, self.left - size);
        Some(MemoryBlock { start, size })
    }

    fn map(size: usize) -> Option<usize> {
        let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the mapping is new, and only the slack around its aligned part is unmapped.
        unsafe {
            let mapped = libc::mmap(std::ptr::null_mut(), size + HUGE_PAGE, access, kind, -1, 0);
            if mapped == libc::MAP_FAILED {
                return None;
            }
            let next = (mapped as usize).next_multiple_of(HUGE_PAGE);
            let before = next - mapped as usize;
            unmap(mapped as usize, before);
            unmap(next + size, HUGE_PAGE - before);
            libc::madvise(next as *mut _, size, libc::MADV_HUGEPAGE);
            Some(next)
        }
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: no block was cut from what is left.
        unsafe { unmap(self.next, self.left) }
    }
}

/// # Safety
/// Nothing may use the range afterwards.
unsafe fn unmap(start: usize, size: usize) {
    if size > 0 {
        // SAFETY: the caller's promise.
        unsafe { libc::munmap(start as *mut _, size) };
    }
}
