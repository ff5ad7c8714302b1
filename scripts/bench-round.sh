#!/usr/bin/env bash
# A round rule beside a lossless one: ratio, error and speed. For the options, give --help.
caller=$PWD
source "$(dirname "$0")/common.sh"
unset HDF5_VOL_CONNECTOR HDF5_PLUGIN_PATH "${!H5JET_@}"
build
venv demo h5py numpy
cd "$caller"
python "$root/scripts/bench/rounding.py" "$@"
