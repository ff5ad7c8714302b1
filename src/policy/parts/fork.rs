//! Sees to it that a forked child never stores what its parent still holds, unless it takes the file over.
//!
//! All that is held is stored before a fork, if that is safe (`vol/fork.rs`). Otherwise the child *inherits* the
//! chunks: it can read them, and adopts them if it writes to their file. Its other calls that need them fail.

use h5jet_core::engine::{Engine, Id};

use super::registry::Registry;

pub struct ForkWatch {
    /// How many forks lay behind the process at the last call.
    forks: u32,
}

impl ForkWatch {
    pub fn new(forks: u32) -> ForkWatch {
        ForkWatch { forks }
    }

    /// In a child's first call, sets aside what the parent was still holding. Returns whether this is such a call.
    #[inline]
    pub fn notice(&mut self, forks: u32, engine: &mut Engine) -> bool {
        if self.forks == forks {
            return false;
        }
        self.forks = forks;
        engine.disown();
        true
    }

    /// Adopts the inherited chunks of a file before a write to it. A child that writes to a file has taken over from
    /// its parent, and with it the chunks.
    pub fn adopt_file_of(&self, writing: Id, datasets: &Registry, engine: &mut Engine) {
        if engine.inherits_any() {
            for id in datasets.in_file(Some(datasets[writing].file())) {
                engine.adopt(id);
            }
        }
    }
}
