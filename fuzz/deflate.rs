#![no_main]

#[path = "../crates/deflate/tests/common/mod.rs"]
mod common;

libfuzzer_sys::fuzz_target!(|recipe: &[u8]| common::check_recipe(recipe));
