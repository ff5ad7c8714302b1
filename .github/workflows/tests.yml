name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-24.04
    # The tests use Debian 12's HDF5 1.10 and its Python 3.11.
    container:
      image: rust:1.95-bookworm
      # The tests of a full disk mount file systems of their own.
      options: --init --shm-size 2g --privileged
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - run: git config --global --add safe.directory '*'
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run
