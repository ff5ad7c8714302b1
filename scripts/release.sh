#!/usr/bin/env bash
# Builds a release in dist/, and tests it. docs/internals/releasing.md says what it needs.
#   scripts/release.sh                     the source distribution, and a wheel and a tarball for x86_64 and aarch64
#   scripts/release.sh --without-aarch64   the same, for x86_64 only
source "$(dirname "$0")/common.sh"
unset HDF5_VOL_CONNECTOR HDF5_PLUGIN_PATH RELEASE_ARCH "${!H5JET_@}"

case $* in
  "") with_aarch64=true ;;
  --without-aarch64) with_aarch64=false ;;
  *) echo "Usage: $0 [--without-aarch64]" >&2 && exit 2 ;;
esac
if [ "$(uname -m)" != x86_64 ]; then
  echo "Releases are built on x86-64. To build a wheel for this machine, run: pip wheel ." >&2
  exit 1
fi
venv python --requirement tests/requirements.txt

stage=$root/target/stage
rm -rf "$stage" dist/h5jet-* dist/SHA256SUMS
hatchling build --target sdist --directory dist

package() {
  local -x RELEASE_ARCH=$1
  local name=h5jet-$version-linux-$1
  scripts/install.sh --prefix "$stage/$name" >/dev/null
  cp --parents ./*.md docs/*.* docs/internals/* examples/*.* include/h5jet.h "$stage/$name/share/doc/h5jet"
  tar --create --gzip --file "dist/$name.tar.gz" --directory "$stage" \
    --sort=name --owner=0 --group=0 --numeric-owner --mode=a+rX,go-w "$name"

  hatchling build --target wheel --directory "$stage"
  # This tags the wheel with the glibc that it needs. The tests insist on 2.28.
  auditwheel repair --only-plat --wheel-dir dist "$stage"/*"$1.whl"
}

test_aarch64_crates() (
  use_release_compiler aarch64
  scripts/fetch.sh qemu python-aarch64
  export QEMU_LD_PREFIX=$tools/gcc-aarch64/aarch64-conda-linux-gnu/sysroot
  # The sysroot lacks libgcc_s.
  export QEMU_SET_ENV=LD_LIBRARY_PATH=$tools/python-aarch64/lib
  export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=$tools/qemu/bin/qemu-execve-aarch64
  cargo test --release --locked --tests --package=h5jet-{core,deflate,fz-codec}
)

package x86_64
suites=(tests/release/test_{source,x86_64,commands}.py)
if $with_aarch64; then
  package aarch64
  test_aarch64_crates
  suites+=(tests/release/test_aarch64.py)
fi
(cd dist && sha256sum h5jet-* >SHA256SUMS)
python -m pytest --numprocesses auto "${suites[@]}"
