#!/usr/bin/env bash
# scripts/offline.sh DIR: packs the benchmarks and the device tests for a node with no network. For the options, give --help.
caller=$PWD
source "$(dirname "$0")/common.sh"
need strip "install binutils"
build
venv demo h5py numpy
cd "$caller"
PYTHONPATH=$root/scripts/bench python "$root/scripts/offline/pack.py" "$@"
