#!/usr/bin/env bash
# Builds h5jet, and times one h5py program with and without it.
source "$(dirname "$0")/common.sh"
unset HDF5_VOL_CONNECTOR
build
venv demo h5py numpy
python scripts/demo.py "$built/h5jet"
