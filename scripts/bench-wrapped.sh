#!/usr/bin/env bash
# A C program on HDF5 1.10 and 1.12, with and without h5jet. For the options, give --help.
caller=$PWD
source "$(dirname "$0")/common.sh"
unset HDF5_VOL_CONNECTOR HDF5_PLUGIN_PATH "${!H5JET_@}"
build
scripts/fetch.sh hdf5-1.10 hdf5-1.12
venv bench h5py numpy
cd "$caller"
python "$root/scripts/bench/wrapped.py" "$@"
