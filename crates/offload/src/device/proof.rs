//! The known-answer test: before a program is trusted, it must give the CPU's bytes both ways.

use std::sync::Arc;

use h5jet_core::codec::Zfp;
use h5jet_core::codec::fz::{Coder, Element, Marks, Options, Parameters, trial::bytes_of};
use h5jet_gpu::{Device, DeviceJob, Error, Flavour, Item, Stream};
use zfp_rs::{ZfpConfig, ZfpScalarType};

use super::job;

const FILL: f64 = -999.0;

/// Returns a smooth field with noise, and with each value that arithmetic on a device could get wrong.
fn sample(element: Element, len: usize, scale: f64, specials: &[f64]) -> Vec<u8> {
    let value = |i: usize| match specials.get(i % 997 / 3) {
        Some(special) => *special,
        None if i % 1500 > 1400 => 0.0,
        None => scale * ((i % 23 * (i / 23 % 11)) as f64 / 7.0 - (i / 253) as f64 + (i * i % 101) as f64 / 997.0),
    };
    (0..len).flat_map(|i| bytes_of(element, value(i))).collect()
}

/// Fails unless the device's program for this flavour gives the known answers.
pub fn prove(device: &Arc<Device>, flavour: Flavour) -> Result<(), Error> {
    let mut stream = Stream::new(device.clone())?;
    let element = Element { is_double: flavour.is_double, is_big_endian: false };
    // Two chunks, since a batch's second is found by arithmetic of its own.
    let mut agrees = |job: DeviceJob, (axes, exact): (u8, &[u8]), input: &[u8], expected: &[u8]| {
        let mut outputs = [(); 2].map(|()| vec![0; job.chunk_bytes()]);
        let (lengths, _) =
            stream.run(&job, &mut outputs.each_mut().map(|output| Item { input, output, axes, exact }))?;
        let is_right =
            |(output, len): (&Vec<u8>, Option<usize>)| len.and_then(|len| output.get(..len)) == Some(expected);
        let failure = || Error(format!("{} failed a known-answer test", device.description.name));
        if outputs.iter().zip(lengths).all(is_right) { Ok(()) } else { Err(failure()) }
    };
    let cpu = |cause: &str| Error(format!("the known answer could not be made: {cause}"));
    let Some(rank) = flavour.zfp_rank else {
        let subnormal = if element.is_double { 1e-309 } else { 1e-41 };
        let field = |scale| {
            sample(element, 20 * 11 * 23, scale, &[f64::NAN, FILL, FILL, 0.5, 0.499, f64::INFINITY, -0.0, 3e38])
        };
        let cases = [
            (field(1.0), 0.01),
            // Rounding to the float's own precision decides many codes.
            (field(1.0), if element.is_double { 3e-14 } else { 3e-6 }),
            (field(subnormal * 50.0), subnormal * 9.0),
            // Every other value is halfway between two codes, where a fused multiply and add would round the other way.
            ((0..20 * 11 * 23).flat_map(|i| bytes_of(element, f64::from(i) * 0.9921875)).collect(), 1.0),
        ];
        for (raw, bound) in cases {
            let options = Options::new(bound, 0, Some(0.5)).map_err(cpu)?;
            let parameters = Parameters::new(options, element, &[20, 11, 23], Some(FILL)).map_err(cpu)?;
            let mut coder = Coder::default();
            let (mut stored, mut back) = (vec![0; parameters.most_bytes()], raw.clone());
            let input = coder.protect(&parameters, &Marks::default(), &raw).map_err(cpu)?;
            let len = coder.encode_with(&parameters, &input, &mut stored, |_, _| None).map_err(cpu)?;
            let mut parts = None;
            let look = |axes, body: &[u8], _: &mut [u8]| {
                parts = Some((axes, body.to_vec()));
                false
            };
            coder.decode_with(&parameters, &stored[..len], &mut back, look).map_err(cpu)?;
            let (axes, body) = parts.ok_or(cpu("it is not in blocks"))?;
            let job = |encodes| job::fz(&parameters, encodes).ok_or(cpu("there is no such job"));
            agrees(job(true)?, (axes, &input.exact), &input.raw, &body)?;
            agrees(job(false)?, (axes, &[]), &body, &back)?;
        }
        return Ok(());
    };
    let shape = [[5059, 0, 0, 0], [23, 221, 0, 0], [23, 11, 21, 0]][rank - 1];
    let raw = sample(element, shape[..rank].iter().product(), 1.0, &[-0.0, 1.0, 1e-41, 3e20, 1e-20]);
    let rate = ZfpConfig::expert(13 << (2 * rank), 13 << (2 * rank), 64, -1074).map_err(|_| cpu("no such rate"))?;
    for config in [rate, ZfpConfig::fixed_precision(27), ZfpConfig::fixed_accuracy(0.003)] {
        let scalar = if element.is_double { ZfpScalarType::F64 } else { ZfpScalarType::F32 };
        let zfp = Zfp::of(config, scalar, shape).ok_or(cpu("there is no such field"))?;
        let (mut stored, mut back) = (vec![0u64; zfp.bound().div_ceil(8)], raw.clone());
        let stored = bytemuck::cast_slice_mut(&mut stored);
        let len = zfp.encode(h5jet_core::pool::Team::ALONE, &raw, stored).map_err(cpu)?;
        zfp.decode(&stored[..len], &mut back).map_err(cpu)?;
        agrees(job::zfp(&zfp, true).ok_or(cpu("there is no such job"))?, (0, &[]), &raw, &stored[..len])?;
        if let Some(job) = job::zfp(&zfp, false) {
            agrees(job, (0, &[]), &stored[..len], &back)?;
        }
    }
    Ok(())
}

/// Opens a device, has it give every known answer, and returns its name. `number` is none for the first GPU.
pub fn examine(number: Option<usize>) -> Result<String, Error> {
    let device = Arc::new(Device::open(number)?);
    for zfp_rank in [None, Some(1), Some(2), Some(3)] {
        for is_double in [false, true] {
            prove(&device, Flavour { is_double, zfp_rank })?;
        }
    }
    Ok(device.description.name.clone())
}
