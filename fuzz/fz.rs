#![no_main]

libfuzzer_sys::fuzz_target!(|recipe: &[u8]| h5jet_fz_codec::trial::check(recipe));
