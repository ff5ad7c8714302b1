#!/usr/bin/env bash
# FZ beside zfp and SZ3: ratio, error and speed. For the options, give --help.
caller=$PWD
source "$(dirname "$0")/common.sh"
unset HDF5_VOL_CONNECTOR HDF5_PLUGIN_PATH
build
venv bench h5py hdf5plugin matplotlib numpy
cd "$caller"
HDF5_PLUGIN_PATH=$plugins python "$root/scripts/bench/lossy.py" "$@"
