//! The offloads that the settings ask for. Only this file and the settings know which Cargo features are on.

use h5jet_core::offload::{Offload, Offloads};
use h5jet_offload::Services;
#[cfg(feature = "device")]
use h5jet_offload::device::DeviceOffload;
#[cfg(feature = "ranks")]
use h5jet_offload::node::NodeRanks;

use super::report::DeviceRow;
use super::settings::Settings;

/// The offloads that filter chunks besides the pool: the device, and the node's other ranks.
pub struct Helpers {
    pub offloads: Offloads,
    #[cfg(feature = "device")]
    device: Option<&'static DeviceOffload>,
    #[cfg(feature = "ranks")]
    ranks: Option<&'static NodeRanks>,
}

// Without a feature, its arguments go unused.
#[cfg_attr(not(all(feature = "device", feature = "ranks")), allow(unused_variables, unused_mut))]
impl Helpers {
    pub fn new(settings: &Settings, services: Services) -> Helpers {
        let mut all = Vec::<&'static dyn Offload>::new();
        Helpers {
            #[cfg(feature = "device")]
            device: match settings.device {
                super::settings::DeviceChoice::Cpu => None,
                choice => Some(add_to(&mut all, DeviceOffload::new(services.clone(), choice.number()))),
            },
            #[cfg(feature = "ranks")]
            ranks: match settings.ranks {
                super::settings::Ranks::Off => None,
                _ => Some(add_to(&mut all, Box::leak(Box::new(NodeRanks::new(services))))),
            },
            offloads: Offloads(all.leak()),
        }
    }

    /// Joins the node's other ranks, if the user has asked for that.
    pub fn join_ranks(&self, settings: &Settings) {
        #[cfg(feature = "ranks")]
        if let Some(ranks) = self.ranks
            && !settings.disable
        {
            ranks.join(|| super::settings::place::find(settings.node.as_deref()));
        }
    }

    /// An odd number that is the same for all the ranks which help each other on this node.
    pub fn node(&self) -> Option<u64> {
        #[cfg(feature = "ranks")]
        if let Some(ranks) = self.ranks {
            return ranks.node();
        }
        None
    }

    /// The device's figures for the report, if it has any.
    pub fn device_row(&self) -> Option<DeviceRow> {
        #[cfg(feature = "device")]
        if let Some(usage) = self.device.and_then(DeviceOffload::usage) {
            let seconds = |nanoseconds: u64| nanoseconds as f64 / 1e9;
            return Some(DeviceRow {
                name: usage.name,
                batches: usage.batches,
                raw_bytes: usage.raw_bytes,
                kernel_seconds: seconds(usage.kernel_nanoseconds),
                transfer_seconds: seconds(usage.transfer_nanoseconds),
                batch_seconds: seconds(usage.batch_nanoseconds),
            });
        }
        None
    }
}

/// Adds an offload to the list, and returns it.
#[cfg(any(feature = "device", feature = "ranks"))]
fn add_to<T: Offload>(all: &mut Vec<&'static dyn Offload>, offload: &'static T) -> &'static T {
    all.push(offload);
    offload
}
