#!/usr/bin/env bash
# Renews NOTICES, the licences of the libraries that are linked into h5jet. Run it when Cargo.lock changes.
source "$(dirname "$0")/common.sh"
cargo install --quiet --locked --debug --root "$tools/about" cargo-about@0.9.3 --features cli
cargo fetch --quiet --locked
# The command links every crate that the libraries do.
PATH=$tools/about/bin:$PATH cargo about generate --frozen --fail --manifest-path crates/cli/Cargo.toml \
  --config packaging/notices/about.toml --output-file NOTICES packaging/notices/template.hbs
