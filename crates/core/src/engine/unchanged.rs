//! Leaves a stored chunk alone if the program writes the values that it has already.
//!
//! HDF5 would encode the values to the same size, and overwrite the chunk in place. Our bytes may be a few more. The
//! chunk would then move to the end of the file, and HDF5 forgets the hole when the file is closed.

use super::{Engine, Error, Key, Plan, Store};
use crate::codec::Chunk;

/// After this many fruitless looks in a row, only one chunk in [`LOOK_INTERVAL`] is looked at.
const MAX_FRUITLESS_LOOKS: u32 = 4;
const LOOK_INTERVAL: u32 = 32;

impl Engine {
    /// The size of the stored chunk, if it is smaller than the `new` chunk and has the same values.
    pub(super) fn size_if_unchanged(
        &mut self,
        store: &mut dyn Store,
        plan: &Plan,
        key: &Key,
        new: &Chunk,
    ) -> Option<usize> {
        let fruitless = self.datasets[&key.0].fruitless_looks;
        self.dataset(key.0).fruitless_looks = fruitless.wrapping_add(1);
        if !plan.pipeline.has_own_compressor()
            || fruitless >= MAX_FRUITLESS_LOOKS && !fruitless.is_multiple_of(LOOK_INTERVAL)
        {
            return None;
        }
        let size = store.size(key.0, &key.1).ok()??;
        if size >= new.bytes.len() {
            // Ours fits in its place, so this says nothing of the chunks to come.
            self.dataset(key.0).fruitless_looks = fruitless;
            return None;
        }
        // Two encoders do not differ by half.
        if new.bytes.len() > size + size / 2 + 64 || self.has_same_values(store, plan, (key, size), new) != Ok(true) {
            return None;
        }
        self.dataset(key.0).fruitless_looks = 0;
        Some(size)
    }

    fn has_same_values(
        &mut self,
        store: &mut dyn Store,
        plan: &Plan,
        (key, size): (&Key, usize),
        new: &Chunk,
    ) -> Result<bool, Error> {
        self.trim_clean(3 * plan.cost);
        let old = self.fetch_stored(store, plan, key, size)?;
        if plan.pipeline.checksums_differ(&old, new) {
            return Ok(false);
        }
        let context = plan.context(self.lane.team());
        let old = plan.pipeline.decode(context, old, self.buffers.take(plan.capacity().max(size))?)?;
        let mut copy = self.buffers.take(plan.capacity().max(new.bytes.len()))?;
        copy.copy_from(&new.bytes);
        let new = plan.pipeline.decode(context, Chunk::stored(copy, new.mask), self.buffers.take(plan.capacity())?)?;
        Ok(*old == *new)
    }
}
