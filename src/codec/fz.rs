//! Filter 40123. The codec has a crate of its own, and must be kept from the program's floating-point mode.

use std::cell::Cell;

use h5jet_fz_codec::Coder;
pub use h5jet_fz_codec::{Element, Options, Parameters};
use h5jet_gpu::{Fz, Item};

use super::device::{self, Codec, Job};
use super::{Flaw, with_state};
use crate::float_mode::in_default_mode;

thread_local! {
    static CODER: Cell<Option<Coder>> = const { Cell::new(None) };
}

fn with_coder<T>(work: impl FnOnce(&mut Coder) -> T) -> T {
    in_default_mode(|| with_state(&CODER, |coder| work(coder.get_or_insert_default())))
}

pub fn parse(words: &[u32]) -> Result<Parameters, Flaw> {
    in_default_mode(|| Parameters::parse(words))
}

/// None if no device can do it.
pub fn job(parameters: &Parameters, encodes: bool) -> Option<Job> {
    let Parameters { element: Element { is_double, is_big_endian: false }, len, strides, .. } = *parameters else {
        return None;
    };
    Some(Job { codec: Codec::Fz(Fz { is_double, len, strides, grid: in_default_mode(|| parameters.grid()) }), encodes })
}

pub fn encode(parameters: &Parameters, input: &[u8], output: &mut [u8]) -> Result<usize, Flaw> {
    let on_device = |axes, output: &mut [u8]| device::offload(|| job(parameters, true), Item { input, output, axes });
    with_coder(|coder| coder.encode_with(parameters, input, output, on_device))
}

pub fn decode(parameters: &Parameters, input: &[u8], output: &mut [u8]) -> Result<usize, Flaw> {
    let on_device = |axes, input: &[u8], output: &mut [u8]| {
        device::offload(|| job(parameters, false), Item { input, output, axes }).is_some()
    };
    with_coder(|coder| coder.decode_with(parameters, input, output, on_device))
}
