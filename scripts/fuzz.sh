#!/usr/bin/env bash
# Fuzzes the deflate encoder for so many seconds (default 1200), with assertions and overflow checks on.
source "$(dirname "$0")/common.sh"
need c++ "install a C++ compiler"
command -v cargo-fuzz >/dev/null || [ -x "$tools/fuzz/bin/cargo-fuzz" ] || cargo install --root "$tools/fuzz" cargo-fuzz
mkdir -p target/fuzz/corpus
PATH=$tools/fuzz/bin:$PATH cargo fuzz run --fuzz-dir deflate/fuzz --target-dir target/fuzz --sanitizer none \
  --no-trace-compares --debug-assertions encode target/fuzz/corpus -- \
  -max_total_time="${1:-1200}" -max_len=600 -artifact_prefix=target/fuzz/
