#!/usr/bin/env bash
# Parallel HDF5 with and without h5jet, and the cost of the ranks' queue. For the options, give --help.
caller=$PWD
source "$(dirname "$0")/common.sh"
unset HDF5_VOL_CONNECTOR HDF5_PLUGIN_PATH "${!H5JET_@}"
build
cargo build --release --locked --example queue --target-dir "$root/target"
scripts/fetch.sh hdf5-mpi hdf5-mpi-1.14 fortran
venv bench h5py numpy
cd "$caller"
python "$root/scripts/bench/ranks.py" "$@"
