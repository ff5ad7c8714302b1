//! An OpenCL device, which runs FZ and ZFP.

mod batch_queue;
mod job;
mod offload;
mod proof;

pub use batch_queue::Usage;
pub use offload::DeviceOffload;
pub use proof::examine;
