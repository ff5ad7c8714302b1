#!/usr/bin/env bash
# Random access patterns from C, to find where h5jet does worst beside stock HDF5. For the options, give --help.
caller=$PWD
source "$(dirname "$0")/common.sh"
unset HDF5_VOL_CONNECTOR HDF5_PLUGIN_PATH
build
scripts/fetch.sh hdf5-1.14.6 hdf5-2.2
cd "$caller"
python3 "$root/scripts/bench/patterns.py" "$@"
