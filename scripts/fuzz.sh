#!/usr/bin/env bash
# scripts/fuzz.sh TARGET [SECONDS]: fuzzes with assertions and overflow checks on, by default for ten minutes.
# The target is deflate, fz, or another chunk parser: shuffle, fletcher32, lz4, lzf, bitshuffle, blosc or zfp.
source "$(dirname "$0")/common.sh"
[ $# -gt 0 ] || { sed -n '2,3s/^# //p' scripts/fuzz.sh >&2; exit 2; }
need c++ "install a C++ compiler"
command -v cargo-fuzz >/dev/null || [ -x "$tools/fuzz/bin/cargo-fuzz" ] || cargo install --locked --root "$tools/fuzz" cargo-fuzz
program=parser options=()
[[ $1 != deflate && $1 != fz ]] || program=$1 options=(--no-trace-compares)
mkdir -p "target/fuzz/corpus/$1"
FUZZ_FILTER=$1 PATH=$tools/fuzz/bin:$PATH cargo fuzz run --fuzz-dir fuzz --target-dir target/fuzz --sanitizer none \
  "${options[@]}" --debug-assertions "$program" "target/fuzz/corpus/$1" -- \
  -max_total_time="${2:-600}" -max_len=600 -artifact_prefix="target/fuzz/$1-"
