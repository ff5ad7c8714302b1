//! The encoder beside zlib and libdeflate, on a MiB of each of several kinds of data:
//! `cargo bench -p h5jet-deflate [FILTER]`.

#[allow(dead_code)]
#[path = "../tests/common/mod.rs"]
mod common;
#[path = "../tests/common/kinds.rs"]
mod kinds;

use std::sync::LazyLock;

use divan::Bencher;
use divan::counter::BytesCount;
use h5jet_deflate::{Encoder, Settings, bound};
use libdeflater::{CompressionLvl, Compressor};

const KINDS: [&str; 8] = ["noise", "rounded", "masked", "sparse 20", "rare events", "counts", "sorted", "table"];

struct Case {
    name: String,
    settings: Settings,
    input: Vec<u8>,
}

impl std::fmt::Display for Case {
    fn fmt(&self, to: &mut std::fmt::Formatter) -> std::fmt::Result {
        to.write_str(&self.name)
    }
}

static CASES: LazyLock<Vec<Case>> = LazyLock::new(|| {
    let mut cases = Vec::new();
    for (kind, element, bytes) in kinds::kinds_of_data(24 * 43_690).into_iter().filter(|kind| KINDS.contains(&&*kind.0))
    {
        for (level, planes) in [(1, element), (4, element), (4, 1), (6, element)] {
            let (settings, input) = (Settings { level, planes }, kinds::shuffled(&bytes, planes));
            let size = common::check(&input, settings) as f64 / kinds::zlib_len(&input, level) as f64;
            let name =
                format!("{kind}, {}{level} (ours is {size:.3} of zlib)", if planes > 1 { "shuffle" } else { "plain" });
            cases.push(Case { name, settings, input });
        }
    }
    cases
});

#[divan::bench(args = CASES.iter(), sample_count = 20)]
fn h5jet(bencher: Bencher, Case { settings, input, .. }: &Case) {
    let (mut encoder, mut output) = (Encoder::default(), vec![0; bound(input.len())]);
    bencher.counter(BytesCount::of_slice(input)).bench_local(|| encoder.stream(input, *settings, &mut output));
}

#[divan::bench(args = CASES.iter(), sample_count = 5)]
fn libdeflate(bencher: Bencher, Case { settings, input, .. }: &Case) {
    let mut encoder = Compressor::new(CompressionLvl::new(settings.level.into()).expect("a level"));
    let mut output = vec![0; encoder.zlib_compress_bound(input.len())];
    bencher.counter(BytesCount::of_slice(input)).bench_local(|| encoder.zlib_compress(input, &mut output));
}

#[divan::bench(args = CASES.iter(), sample_count = 2)]
fn zlib(bencher: Bencher, Case { settings, input, .. }: &Case) {
    bencher.counter(BytesCount::of_slice(input)).bench_local(|| kinds::zlib_len(input, settings.level));
}

fn main() {
    divan::main();
}
