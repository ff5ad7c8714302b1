#!/usr/bin/env bash
# The benchmark: h5jet beside stock HDF5 and its other rivals, in one run. For the options, give --help.
caller=$PWD
source "$(dirname "$0")/common.sh"
unset HDF5_VOL_CONNECTOR HDF5_PLUGIN_PATH
build
venv bench cmake deflate h5py isal matplotlib numpy tensorstore zlib-ng
# HDF5 2.3, from source.
cargo build --release --locked --package h5jet-sys-tests --bin threaded_read --target-dir target/peer
cd "$caller"
# Jobs are forked, so NumPy must start no threads.
OPENBLAS_NUM_THREADS=1 python "$root/scripts/bench" "$@"
