//! Fuzzes the chunk parser of the filter that `FUZZ_FILTER` names.

#![no_main]

use std::sync::LazyLock;

use h5jet_core::codec::trial::{PARSERS, check, parse_id};

static FILTER: LazyLock<u32> = LazyLock::new(|| {
    let id = std::env::var("FUZZ_FILTER").ok().and_then(|name| parse_id(&name));
    id.filter(|id| PARSERS.contains(id)).expect("FUZZ_FILTER names a filter that has a parser")
});

libfuzzer_sys::fuzz_target!(|recipe: &[u8]| check(*FILTER, recipe));
