//! One collective write whose ranks work together.

use std::sync::Arc;

use h5jet_core::engine::Forecast;
use h5jet_core::meter::Tally;
use h5jet_hdf5::{FileNumber, Handle, Rescue, SharedWrite};
use h5jet_offload::cluster::{Link, Sharing};

use super::merge::Merger;
use crate::policy::hooked::HookedCall;

/// The ranks that share one of the program's file handles.
pub struct FileRanks {
    pub file: Handle,
    pub number: FileNumber,
    pub link: Link,
    pub merger: Merger,
}

/// A file's ranks, once they have agreed on a call. They will agree on its outcome too.
pub struct Agreed {
    pub ranks: FileRanks,
    /// The place that the ranks have in the list of files.
    pub position: usize,
    /// The sharing of chunks between nodes, if some nodes have much more to do than others.
    pub sharing: Option<Sharing>,
}

/// A call between its beginning and its conclusion, while HDF5 has it.
pub struct Collective {
    pub call: HookedCall,
    /// The dataset of each of the forecast's parts.
    pub datasets: Vec<Handle>,
    pub rescue: Option<Rescue>,
    pub agreed: Option<Agreed>,
    pub tally: Arc<Tally>,
}

/// A broken link fails the call when the ranks come to agree on its outcome.
impl SharedWrite for Agreed {
    fn serve(&mut self, forecast: &mut Forecast) {
        if let Some(sharing) = &mut self.sharing {
            let _ = sharing.serve(&mut self.ranks.link, forecast);
        }
    }

    fn wait_for_all(&mut self, forecast: &mut Forecast) {
        if let Some(sharing) = &mut self.sharing {
            let _ = sharing.help(&mut self.ranks.link, forecast, h5jet_offload::task::run);
        }
    }
}
