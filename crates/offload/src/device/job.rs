//! Turns a filter into the job that a device would do for it.

use h5jet_core::codec::fz::{Element, Parameters};
use h5jet_core::codec::{Filter, Zfp};
use h5jet_gpu::{DeviceCodec, DeviceJob, Fz};
use h5jet_guest::in_default_mode;
use zfp_rs::ZfpScalarType;

/// Returns the filter's job, or none if no device can run the filter.
pub fn of_filter(filter: &Filter, encodes: bool) -> Option<DeviceJob> {
    match filter {
        Filter::Fz(filter) => fz(&filter.parameters, encodes).filter(DeviceJob::is_possible),
        Filter::Zfp(filter) => zfp(filter, encodes),
        _ => None,
    }
}

pub fn fz(parameters: &Parameters, encodes: bool) -> Option<DeviceJob> {
    let Parameters { element: Element { is_double, is_big_endian: false }, len, strides, .. } = *parameters else {
        return None;
    };
    Some(DeviceJob {
        codec: DeviceCodec::Fz(Fz { is_double, len, strides, grid: in_default_mode(|| parameters.grid()) }),
        encodes,
    })
}

pub fn zfp(filter: &Zfp, encodes: bool) -> Option<DeviceJob> {
    let (config, shape) = (filter.config(), filter.shape());
    let zfp = h5jet_gpu::Zfp {
        is_double: filter.scalar() == ZfpScalarType::F64,
        rank: shape.len(),
        shape: std::array::from_fn(|axis| shape.get(axis).copied().unwrap_or(1)),
        bits: [config.min_bits(), config.max_bits()],
        precision: config.max_prec(),
        least_exponent: config.min_exp(),
    };
    let is_float = matches!(filter.scalar(), ZfpScalarType::F32 | ZfpScalarType::F64);
    let job = DeviceJob { codec: DeviceCodec::Zfp(zfp), encodes };
    (is_float && job.is_possible()).then_some(job)
}
