//! Made-up data of many kinds, for the tests of size and for the benchmarks.

use super::common::Random;

/// Returns each kind's name, its element size and `len` bytes of it.
pub fn kinds_of_data(len: usize) -> Vec<(String, usize, Vec<u8>)> {
    let mut all = Vec::new();
    let mut add = |name: &str, element: usize, next: &mut dyn FnMut(usize, &mut Random) -> Vec<u8>| {
        let mut random = Random(7);
        all.push((name.into(), element, (0..).flat_map(|i| next(i, &mut random)).take(len).collect()));
    };
    let float = |value: f32| value.to_le_bytes().to_vec();
    let bell = |random: &mut Random| (0..4).map(|_| random.below(1 << 20) as f32).sum::<f32>() / (1 << 20) as f32;
    let word = |seed: usize| (0..2 + seed % 7).map(move |i| b'a' + ((seed * 31 + i * i * seed) % 26) as u8);
    add("words", 1, &mut |_, random| word(3000 / (1 + random.below(3000))).chain(*b" ").collect());
    add("csv", 1, &mut |i, r| {
        format!("{i},2024-01-{:02},{:.4},{}\n", i % 28, bell(r), ["ok", "failed"][r.below(2)]).into()
    });
    add("strings", 40, &mut |i, _| format!("sample_{i:\0<33}").into());
    add("table", 24, &mut |i, r| {
        [&i.to_le_bytes()[..], &float(bell(r)), [b"alpha\0\0\0\0\0\0\0", b"gamma_ray\0\0\0"][r.below(2)]].concat()
    });
    for rarity in [3, 20, 200] {
        add(&format!("one in {rarity}"), 4, &mut |_, r| float(f32::from(r.below(rarity) == 0)));
        add(&format!("sparse {rarity}"), 4, &mut |_, r| float(if r.below(rarity) == 0 { bell(r) } else { 0.0 }));
    }
    for period in [3, 100, 7777] {
        add(&format!("period {period}"), 4, &mut |i, _| float(bell(&mut Random((i % period) as u64 * 0x9e37_79b9))));
    }
    add("near period", 8, &mut |i, _| (i as f64 * std::f64::consts::TAU / 360.0).sin().to_le_bytes().into());
    add("few values", 8, &mut |_, r| (r.below(3000) as f64).sqrt().to_le_bytes().into());
    for times in [2, 5] {
        add(&format!("held {times} times"), 8, &mut |_, r| {
            (r.below(1 << 30) as f64).sqrt().to_le_bytes().repeat(times)
        });
    }
    for element in [2, 3, 8, 16] {
        add(&format!("constant of {element}"), element, &mut |_, _| (1..=element as u8).collect());
        add(&format!("steps of {element}"), element, &mut |i, _| (0..element).map(|k| (k + i / 9001) as u8).collect());
    }
    for first in [0, 2000, 5000] {
        add(&format!("row numbers from {first}"), 8, &mut |i, _| ((first + i / 8 % 1000) as f64).to_le_bytes().into());
    }
    add("small counts", 4, &mut |_, r| (r.below(3) as u32 + r.below(3) as u32).to_le_bytes().into());
    add("counting", 4, &mut |i, _| (i as u32).to_le_bytes().into());
    add("counts", 2, &mut |_, r| ((bell(r) * 17.0) as u16).to_le_bytes().into());
    add("rounded", 4, &mut |i, r| {
        float(((280.0 + 20.0 * (i as f32 / 60.0).cos() + bell(r) / 3.0) * 100.0).round() / 100.0)
    });
    add("two values", 1, &mut |_, r| vec![r.below(2) as u8]);
    add("rare events", 2, &mut |_, r| u16::from(r.below(20) == 0).to_le_bytes().into());
    add("masked", 4, &mut |i, r| float(if (i % 180 + i / 900 % 70) % 97 < 35 { -1e34 } else { 10.0 + bell(r) }));
    add("sorted", 4, &mut |i, r| ((i % 600 * 9 + r.below(9)) as u32).to_le_bytes().into());
    add("noise, then a pattern", 1, &mut |i, r| {
        vec![if i < len / 3 { r.below(256) } else { Random((i % 5003) as u64 * 0x9e37_79b9).below(256) } as u8]
    });
    add("noise", 4, &mut |_, r| float(bell(r)));
    all
}

pub fn shuffled(bytes: &[u8], planes: usize) -> Vec<u8> {
    (0..planes).flat_map(|plane| bytes.iter().skip(plane).step_by(planes)).copied().collect()
}

/// The length of zlib's own stream.
pub fn zlib_len(input: &[u8], level: u8) -> usize {
    let (mut output, mut len) = (vec![0; 2 * input.len()], 2 * input.len() as libz_sys::uLong);
    // SAFETY: each buffer's length is passed with it.
    unsafe { libz_sys::compress2(output.as_mut_ptr(), &mut len, input.as_ptr(), input.len() as _, level.into()) };
    len as usize
}
