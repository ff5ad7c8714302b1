//! Finding and opening devices.

use opencl3::context::Context;
use opencl3::device::{self as cl, CL_DEVICE_TYPE_ACCELERATOR, CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_GPU, CL_FP_DENORM};
use opencl3::error_codes::DLOPEN_RUNTIME_LOAD_FAILED;
use opencl3::platform::get_platforms;

use crate::Error;

/// What is known of a device before it is opened.
pub struct Description {
    pub name: String,
    pub driver: String,
    pub is_gpu: bool,
    /// Why the device cannot give the CPU's bytes; none if it can.
    pub objection: Option<&'static str>,
    device: cl::Device,
}

/// Lists the devices of every platform, in the loader's order. Fails if there is no device.
pub fn devices() -> Result<Vec<Description>, Error> {
    let platforms = match get_platforms() {
        Err(error) if error.0 == DLOPEN_RUNTIME_LOAD_FAILED => {
            return Err(Error("libOpenCL.so.1 is not found; install an OpenCL loader, such as ocl-icd".into()));
        }
        found => found.unwrap_or_default(),
    };
    let ids = platforms.iter().flat_map(|platform| platform.get_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default());
    let all: Vec<_> = ids.map(|id| describe(cl::Device::new(id))).collect();
    if all.is_empty() {
        let remedy = "install one or, in a container with NVIDIA's, set both OCL_ICD_FILENAMES and OCL_ICD_VENDORS to \
                      libnvidia-opencl.so.1";
        return Err(Error(format!("no OpenCL driver has a device; {remedy}")));
    }
    Ok(all)
}

fn describe(device: cl::Device) -> Description {
    let needs = [
        (device.double_fp_config().is_ok_and(|config| config != 0), "has no doubles"),
        (device.single_fp_config().is_ok_and(|config| config & CL_FP_DENORM != 0), "has no subnormal floats"),
        (device.endian_little() == Ok(true), "is big-endian"),
        (device.max_work_group_size().is_ok_and(|size| size >= crate::stream::GROUP), "has too small work-groups"),
    ];
    Description {
        name: device.name().unwrap_or_default().trim().into(),
        driver: device.driver_version().unwrap_or_default(),
        is_gpu: device.dev_type().is_ok_and(|kind| kind & (CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_ACCELERATOR) != 0),
        objection: needs.into_iter().find(|(holds, _)| !holds).map(|(_, objection)| objection),
        device,
    }
}

/// An open device, with the programs that have been compiled for it.
pub struct Device {
    pub description: Description,
    pub(crate) context: Context,
    pub(crate) programs: crate::programs::Programs,
}

impl Device {
    /// Opens the device with this number or, with no number, the first GPU that can serve.
    pub fn open(number: Option<usize>) -> Result<Device, Error> {
        let mut all = devices()?.into_iter();
        let description = match number {
            Some(number) => all.nth(number).ok_or(format!("there is no OpenCL device {number}")),
            None => (all.filter(|found| found.is_gpu).min_by_key(|found| found.objection.is_some()))
                .ok_or("no OpenCL device is a GPU".into()),
        };
        let description = description.map_err(|cause| Error(format!("{cause}; `h5jet doctor` lists them")))?;
        if let Some(objection) = description.objection {
            return Err(Error(format!("{} {objection}", description.name)));
        }
        Ok(Device { context: Context::from_device(&description.device)?, description, programs: Default::default() })
    }
}
