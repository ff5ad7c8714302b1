#!/usr/bin/env bash
# Measures memory, growth, crowding and overlap, or the one that is named.
source "$(dirname "$0")/common.sh"
unset HDF5_VOL_CONNECTOR
build
venv demo h5py numpy
PYTHONPATH=$root/examples python scripts/measure.py "$@"
