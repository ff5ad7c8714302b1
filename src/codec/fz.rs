//! Filter 40123.

pub use h5jet_fz_codec::{Body, DatasetMarks, Element, Filter, Marks, Options, Parameters};
use h5jet_gpu::{Fz, Item};
use h5jet_guest::in_default_mode;

use super::device::{self, Codec, Job};

/// None if no device can do it.
pub fn job(parameters: &Parameters, encodes: bool) -> Option<Job> {
    let Parameters { element: Element { is_double, is_big_endian: false }, len, strides, .. } = *parameters else {
        return None;
    };
    Some(Job { codec: Codec::Fz(Fz { is_double, len, strides, grid: in_default_mode(|| parameters.grid()) }), encodes })
}

pub fn on_device(fz: &Filter, encodes: bool, Body { input, output, axes, exact }: Body) -> Option<usize> {
    device::offload(|| job(&fz.parameters, encodes), Item { input, output, axes, exact })
}
