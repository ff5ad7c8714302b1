//! One collective write.

use std::sync::Arc;

use h5jet_core::engine::HookedWrite;
use h5jet_core::meter::{Activity, Tally, Tracer};
use h5jet_hdf5::abi::Status;
use h5jet_hdf5::{Handle, Rescue, Swapped, with_hooks};

/// A call between its beginning and its conclusion, while HDF5 has it.
pub struct Collective {
    pub write: HookedWrite,
    /// The dataset of each of the hooked write's parts.
    pub datasets: Vec<Handle>,
    pub swapped: Swapped,
    pub rescue: Option<Rescue>,
    /// The file, if its ranks have agreed on this call and will on its outcome.
    pub agreed_file: Option<Handle>,
    pub tally: Arc<Tally>,
    pub tracer: Tracer,
}

impl Collective {
    /// Runs the program's call, during which our filter hooks take the place of its filters.
    pub fn run(&mut self, forward: impl FnOnce() -> Status) -> Status {
        let _span = self.tracer.span(Activity::Write);
        self.tally.timed(|| with_hooks(&mut self.write, self.rescue.as_mut(), forward))
    }
}
