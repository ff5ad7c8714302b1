#!/usr/bin/env bash
# Runs the tests. Each fetches the tools that it needs.
#   scripts/test.sh                       all of them
#   scripts/test.sh --quick               the unit tests and one case of each main test on h5py, with no conda
#   scripts/test.sh --quick --no-default-features
#                                         the same, on a build without the device and the ranks
#   scripts/test.sh PYTEST-ARGUMENT...    only pytest, on those
source "$(dirname "$0")/common.sh"
unset HDF5_VOL_CONNECTOR HDF5_PLUGIN_PATH "${!H5JET_@}"
# Thousands of child processes import the tests' modules.
unset PYTHONDONTWRITEBYTECODE

features=()
if [ "${1-} ${2-}" = "--quick --no-default-features" ]; then
  features=("$2")
  set -- "$1" "${@:3}"
fi
build "${features[@]}"
[ "$built" -ef target/release ] || { echo "The tests need a build for this machine, with no target set." >&2 && exit 1; }
venv python --requirement tests/requirements.txt

if [ "${1-}" = --quick ]; then
  shift
  # It skips tests on purpose, which CI would count as failures.
  unset CI
  export QUICK_TESTS=1 MODEL_SEEDS=${MODEL_SEEDS-10}
  [ $# -gt 0 ] || cargo test --locked "${features[@]}"
elif [ $# -eq 0 ]; then
  # Builds HDF5 from source, with the cmake in the Python environment. With the same packages as the lints, it shares
  # their C libraries.
  cargo test --locked --workspace
fi
python -m pytest --numprocesses auto "$@"
