//! An unordered map, partitioned over ranks by the hash of its keys.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{Broken, Link};

pub type MapKey = Vec<u64>;

/// This rank's partition of the map.
pub struct Map<V>(HashMap<MapKey, V>);

impl<V> Default for Map<V> {
    fn default() -> Self {
        Map(HashMap::new())
    }
}

/// The rank that owns a key. Every rank must get the same answer, whatever it was built with.
fn owner(key: &[u64], ranks: usize) -> usize {
    let hash = key.iter().fold(0u64, |hash, word| (hash.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    ((u128::from(hash) * ranks as u128) >> 64) as usize
}

impl<V: Default> Map<V> {
    /// Sends each change to its key's owner, where `callback` applies it, in order of sender, to a value that begins as
    /// the default. Every rank must make this call. Returns the keys of this partition that changed.
    pub fn update<const N: usize>(
        &mut self,
        link: &mut Link,
        changes: impl IntoIterator<Item = (MapKey, [u64; N])>,
        mut callback: impl FnMut(&mut V, [u64; N]),
    ) -> Result<BTreeSet<MapKey>, Broken> {
        let mut outgoing = BTreeMap::<_, Vec<_>>::new();
        for (key, change) in changes {
            let words = outgoing.entry(owner(&key, link.size())).or_default();
            words.extend([key.len() as u64].into_iter().chain(key).chain(change));
        }
        let mut changed = BTreeSet::new();
        for words in link.exchange(outgoing)? {
            let mut rest = &words[..];
            while let Some((key, tail)) =
                rest.split_first().and_then(|(len, tail)| tail.split_at_checked(*len as usize))
                && let Some((change, tail)) = tail.split_first_chunk()
            {
                callback(self.0.entry(key.into()).or_default(), *change);
                changed.insert(key.into());
                rest = tail;
            }
        }
        Ok(changed)
    }

    pub fn find(&self, key: &[u64]) -> Option<&V> {
        self.0.get(key)
    }

    pub fn erase(&mut self, key: &[u64]) {
        self.0.remove(key);
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }
}
