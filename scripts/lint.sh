#!/usr/bin/env bash
# Checks formatting, lints and types, and the workflows.
source "$(dirname "$0")/common.sh"
venv python --requirement tests/requirements.txt
cargo fmt --all --check
cargo clippy --locked --workspace --all-targets -- --deny warnings
cargo clippy --locked --no-default-features --all-targets -- --deny warnings
ruff check .
ruff format --check .
mypy
scripts/fetch.sh checkers
PATH=$tools/checkers/bin:$PATH actionlint
