//! What `doctor` and the benchmark ask of OpenCL devices.

use h5jet::runtime::settings::DeviceChoice;
use h5jet_gpu::{Device, Error, Probe, Stream};

use crate::{CommandError, launch};

/// Gives `say` each finding, with whether it is good. Having no device is a problem only if a device is asked for.
pub fn examine(mut say: impl FnMut(bool, String) -> Result<(), CommandError>) -> Result<(), CommandError> {
    match h5jet_gpu::devices() {
        Ok(all) => {
            for (number, device) in all.iter().enumerate() {
                let (kind, name) = (if device.is_gpu { "a GPU" } else { "not a GPU" }, &device.name);
                let verdict = device.objection.map_or(String::new(), |why| format!(", which {why} and cannot be used"));
                say(true, format!("device opencl:{number}: {name} ({kind}; driver {}){verdict}", device.driver))?;
            }
        }
        Err(Error(cause)) => say(true, format!("no device, and none is needed: {cause}"))?,
    }
    match launch::settings(&Vec::new()).map(|settings| settings.device) {
        Ok(DeviceChoice::Cpu) | Err(_) => Ok(()),
        Ok(choice) => match h5jet_offload::device::examine(choice.number()) {
            Ok(name) => say(true, format!("H5JET_DEVICE: {name} gives the CPU's bytes in every kernel")),
            Err(Error(cause)) => say(false, format!("H5JET_DEVICE: {cause}")),
        },
    }
}

/// Measures, for the benchmark, the bytes a second of a copy on the chosen device, of a transfer to it, and of a
/// transfer from it.
pub fn probe() -> Result<String, CommandError> {
    let number = launch::settings(&Vec::new())?.device.number();
    let probe = Device::open(number).and_then(|device| Stream::new(device.into())?.probe());
    probe
        .map(|Probe { copy, to_device, from_device }| format!("{copy} {to_device} {from_device}\n"))
        .map_err(|error| error.0)
}
