//! Named numbers in shared memory, which another process can read however their writer has ended.
//!
//! The memory is a file with no name, made of 64-bit words. The first says how many are in use. Each entry after it is
//! a number, the length of its key, and the key as JSON. Entries are only added, and their numbers only grow.

use std::fs::File;
use std::hash::Hash;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use memmap2::MmapRaw;
use rustc_hash::FxHashMap;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::process::{Resource, getrlimit};
use serde::Serialize;
use serde::de::DeserializeOwned;

const WORD: usize = size_of::<u64>();
/// Room for as many rows as a report can have, with names of ordinary length. Only the pages in use take memory.
const BYTES: u64 = 16 << 20;

pub struct Ledger<K> {
    memory: MmapRaw,
    /// The position of each key's number, in words.
    places: FxHashMap<K, usize>,
}

impl<K: Eq + Hash + Serialize> Ledger<K> {
    /// Makes a ledger, and the file to [`read`] it from. The ledger does not need the file to stay open.
    pub fn new() -> io::Result<(Ledger<K>, File)> {
        // Passing the limit raises a signal.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < BYTES) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let file = File::from(memfd_create("ledger of h5jet", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
        file.set_len(BYTES)?;
        // Touching memory that someone has cut off would crash the program.
        fcntl_add_seals(&file, SealFlags::SHRINK)?;
        let ledger = Ledger { memory: MmapRaw::map_raw(&file)?, places: FxHashMap::default() };
        ledger.words()[0].store(1, Relaxed);
        Ok((ledger, file))
    }

    #[allow(unsafe_code)]
    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned, writable, cannot shrink and lives as long as `self`. Only atomics write to it.
        unsafe { std::slice::from_raw_parts(self.memory.as_ptr().cast(), self.memory.len() / WORD) }
    }

    /// Raises a key's number to `value`, and says whether there is such a key.
    pub fn raise(&self, key: &K, value: u64) -> bool {
        let Some(number) = self.places.get(key).map(|place| &self.words()[*place]) else { return false };
        if number.load(Relaxed) < value {
            number.store(value, Relaxed);
        }
        true
    }

    /// Raises a key's number, adding the key if it is new. Returns false if there is no room for it.
    pub fn set(&mut self, key: K, value: u64) -> bool {
        if self.raise(&key, value) {
            return true;
        }
        let (words, json) = (self.words(), serde_json::to_vec(&key).expect("a key has no maps"));
        let start = words[0].load(Relaxed) as usize;
        let Some(entry) = words.get(start..start + 2 + json.len().div_ceil(WORD)) else { return false };
        let text = json.chunks(WORD).map(|part| std::array::from_fn(|i| part.get(i).copied().unwrap_or(0)));
        for (word, contents) in
            entry.iter().zip([value, json.len() as u64].into_iter().chain(text.map(u64::from_ne_bytes)))
        {
            word.store(contents, Relaxed);
        }
        // The entry counts only once it is whole, since the process may be killed at any point.
        words[0].store((start + entry.len()) as u64, Release);
        self.places.insert(key, start);
        true
    }
}

/// Makes a ledger's file read-only, and says whether that worked. Linux refuses while any process has it mapped.
pub fn close(file: &File) -> bool {
    fcntl_add_seals(file, SealFlags::WRITE).is_ok()
}

/// The entries of a ledger, in the order in which they were added.
pub fn read<K: DeserializeOwned>(file: &File) -> io::Result<Vec<(K, u64)>> {
    let mut used = [0; WORD];
    file.read_exact_at(&mut used, 0)?;
    let mut bytes = vec![0; u64::from_ne_bytes(used).clamp(1, BYTES / WORD as u64) as usize * WORD];
    file.read_exact_at(&mut bytes, 0)?;
    let (mut words, mut entries) = (&bytes.as_chunks::<WORD>().0[1..], Vec::new());
    while let [value, len, rest @ ..] = words {
        let len = u64::from_ne_bytes(*len) as usize;
        let json = rest.as_flattened().get(..len).ok_or(io::ErrorKind::InvalidData)?;
        entries.push((serde_json::from_slice(json)?, u64::from_ne_bytes(*value)));
        words = &rest[len.div_ceil(WORD)..];
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_only_grow_and_outlive_their_writer() {
        let (mut ledger, file) = Ledger::new().unwrap();
        for (key, value) in [("one", 1), ("a longer \"key\"", 7), ("one", 5), ("one", 3)] {
            assert!(ledger.set(key, value));
        }
        assert!(!close(&file));
        drop(ledger);
        assert_eq!(read::<String>(&file).unwrap(), [("one".into(), 5), ("a longer \"key\"".into(), 7)]);
    }

    #[test]
    fn a_full_ledger_refuses_new_keys_and_keeps_the_old() {
        let (mut ledger, file) = Ledger::new().unwrap();
        let key = |number: usize| "x".repeat(BYTES as usize / 3 + number);
        assert_eq!([0, 1, 2, 0].map(|number| ledger.set(key(number), 1)), [true, true, false, true]);
        assert_eq!(read::<String>(&file).unwrap().len(), 2);
    }
}
