//! What the device has done.

use serde::{Deserialize, Serialize};

use super::units::{counted, size};

/// The device's figures in the report. The times are by the device's clock, summed over batches, some of which overlap.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct DeviceRow {
    pub name: String,
    pub batches: u64,
    pub raw_bytes: u64,
    pub kernel_seconds: f64,
    pub transfer_seconds: f64,
    pub batch_seconds: f64,
}

impl DeviceRow {
    pub(super) fn absorb(&mut self, other: &DeviceRow) {
        self.batches = self.batches.saturating_add(other.batches);
        self.raw_bytes = self.raw_bytes.saturating_add(other.raw_bytes);
        self.kernel_seconds += other.kernel_seconds;
        self.transfer_seconds += other.transfer_seconds;
        self.batch_seconds += other.batch_seconds;
    }

    pub(super) fn remark(&self) -> String {
        let batches = counted(self.batches, "batch", "batches");
        format!("The device, {}, filtered {} in {batches}", self.name, size(self.raw_bytes))
    }
}
