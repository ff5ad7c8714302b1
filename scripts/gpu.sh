#!/usr/bin/env bash
# scripts/gpu.sh [DEVICE] [BENCHMARK-OPTION...]: tests a device, by default the first GPU, and then measures it.
caller=$PWD
source "$(dirname "$0")/common.sh"
unset HDF5_VOL_CONNECTOR HDF5_PLUGIN_PATH "${!H5JET_@}"
device=gpu
[[ ${1--} == -* ]] || { device=$1; shift; }
build
venv python --requirement tests/requirements.txt
TEST_DEVICE=$device CI=true python -m pytest tests/test_device.py
cd "$caller"
python "$root/scripts/bench/device.py" "$device" "$@"
