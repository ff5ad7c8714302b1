//! Filter 40123. The codec has a crate of its own, and must be kept from the program's floating-point mode.

use std::cell::Cell;

use h5jet_fz_codec::Coder;
pub use h5jet_fz_codec::{Element, Options, Parameters};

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

pub fn encode(parameters: &Parameters, input: &[u8], output: &mut [u8]) -> Result<usize, Flaw> {
    with_coder(|coder| coder.encode(parameters, input, output))
}

pub fn decode(parameters: &Parameters, input: &[u8], output: &mut [u8]) -> Result<usize, Flaw> {
    with_coder(|coder| coder.decode(parameters, input, output))
}
