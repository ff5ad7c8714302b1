//! What the device has done.

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::PATIENCE;

/// The times are by the device's clock, summed over batches, some of which overlap.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct DeviceRow {
    pub name: String,
    pub batches: u64,
    pub raw_bytes: u64,
    pub kernel_seconds: f64,
    pub transfer_seconds: f64,
    pub batch_seconds: f64,
}

static ROW: Mutex<Option<DeviceRow>> = Mutex::new(None);

pub fn name(name: &str) {
    *ROW.lock() = Some(DeviceRow { name: name.into(), ..DeviceRow::default() });
}

/// With the nanoseconds in kernels, in transfers, and from start to end.
pub fn add_batch(raw_bytes: usize, nanoseconds: [u64; 3]) {
    let [kernel_seconds, transfer_seconds, batch_seconds] = nanoseconds.map(|time| time as f64 / 1e9);
    let batch = DeviceRow {
        name: String::new(),
        batches: 1,
        raw_bytes: raw_bytes as u64,
        kernel_seconds,
        transfer_seconds,
        batch_seconds,
    };
    ROW.lock().iter_mut().for_each(|row| row.absorb(&batch));
}

pub(super) fn now() -> Option<DeviceRow> {
    ROW.try_lock_for(PATIENCE)?.clone()
}

pub(super) fn reset() {
    ROW.try_lock().iter_mut().for_each(|row| **row = None);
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
        let batches = super::table::counted(self.batches, "batch", "batches");
        format!("The device, {}, filtered {} in {batches}", self.name, super::size(self.raw_bytes))
    }
}
