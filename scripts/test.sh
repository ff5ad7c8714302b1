#!/usr/bin/env bash
# Fetches what the tests need and runs them all. With arguments, it runs only pytest, on those.
source "$(dirname "$0")/common.sh"
unset HDF5_VOL_CONNECTOR HDF5_PLUGIN_PATH "${!H5JET_@}"

conda=$(command -v micromamba || command -v mamba || command -v conda || true)

# from_conda NAME PACKAGE...: the tests skip what is missing, and say how to get it.
from_conda() {
  local folder=$tools/$1
  shift
  [ -n "$conda" ] && [ ! -e "$folder/.complete" ] || return 0
  rm -rf "$folder"
  if "$conda" create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge "$@" >/dev/null; then
    touch "$folder/.complete"
  else
    echo "Could not install $* from conda-forge." >&2
  fi
}

build
venv python --requirement tests/requirements.txt
from_conda hdf5-1.10 'hdf5=1.10.6=nompi*'
from_conda hdf5-1.12 'hdf5=1.12.2=nompi*'
from_conda hdf5-1.14.0 'hdf5=1.14.0=nompi*'
from_conda hdf5-1.14.6 'hdf5=1.14.6=nompi*'
from_conda hdf5-2.2 'hdf5=2.2.0=nompi*'
from_conda hdf5-mpi 'hdf5=2.2.0=mpi_mpich*'
from_conda fortran gfortran
from_conda shells fish lua tcsh tk

if [ $# -eq 0 ]; then
  # Builds HDF5 from source, with the cmake in the Python environment. With the same packages as the lints, it shares
  # their C libraries.
  cargo test --locked --workspace
fi
python -m pytest --numprocesses auto "$@"
