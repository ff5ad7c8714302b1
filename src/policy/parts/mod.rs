//! The parts of a connector's state. No part knows of the whole, and each keeps its own invariant.

mod binding;
mod files;
mod fork;
mod kept;
mod limits;
mod losses;

mod registry;
mod session;
mod thrashing;

pub use binding::{Binding, Bound, MpiBinding};
pub use files::{CloseStage, File, Files};
pub use fork::ForkWatch;
pub use kept::KeptHandles;
pub use limits::{FileRoom, Limits};
pub use losses::Losses;

pub use registry::{Dataset, MarksState, Registry};
pub use session::Session;
