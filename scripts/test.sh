#!/usr/bin/env bash
# Fetches what the tests need and runs them all. With arguments, it runs only pytest, on those.
source "$(dirname "$0")/common.sh"
unset HDF5_VOL_CONNECTOR HDF5_PLUGIN_PATH "${!H5JET_@}"

build
venv python --requirement tests/requirements.txt
from_conda hdf5-1.10 'hdf5=1.10.6=nompi*'
from_conda hdf5-1.12 'hdf5=1.12.2=nompi*'
from_conda hdf5-1.14.0 'hdf5=1.14.0=nompi*'
from_conda hdf5-1.14.6 'hdf5=1.14.6=nompi*'
from_conda hdf5-2.2 'hdf5=2.2.0=nompi*'
parallel_tools
from_conda hdf5-openmpi 'hdf5=1.14.6=mpi_openmpi*'
from_conda shells fish lua tcsh tk

if [ $# -eq 0 ]; then
  # Builds HDF5 from source, with the cmake in the Python environment. With the same packages as the lints, it shares
  # their C libraries.
  cargo test --locked --workspace
fi
python -m pytest --numprocesses auto "$@"
