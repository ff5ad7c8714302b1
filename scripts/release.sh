#!/usr/bin/env bash
# Builds a release in dist/, and tests it. It needs Rust from rustup, Python 3.11 and conda or micromamba, on x86-64.
#   scripts/release.sh           the source distribution, and a wheel and a tarball for x86_64 and for aarch64
#   scripts/release.sh ARCH...   the same, for only those
source "$(dirname "$0")/common.sh"
unset HDF5_VOL_CONNECTOR HDF5_PLUGIN_PATH "${!H5JET_@}"

[ $# -gt 0 ] || set -- x86_64 aarch64
for arch; do
  [[ $arch = x86_64 || $arch = aarch64 ]] || { echo "Usage: $0 [x86_64] [aarch64]" >&2 && exit 2; }
done
[ "$(uname -m)" = x86_64 ] || { echo "Releases are built on x86-64. To build for this machine, run: pip wheel ." >&2 && exit 1; }
venv python --requirement tests/requirements.txt

stage=$root/target/stage
rm -rf "$stage" dist/h5jet-* dist/SHA256SUMS
hatchling build --target sdist --directory dist

for arch; do
  export RELEASE_ARCH=$arch
  folder=h5jet-$version-linux-$arch
  scripts/install.sh --prefix "$stage/$folder" >/dev/null
  cp -r README.md CHANGELOG.md docs examples include "$stage/$folder/share/doc/h5jet"
  tar --create --gzip --file "dist/$folder.tar.gz" --directory "$stage" --sort=name --owner=0 --group=0 --numeric-owner \
    --mode=a+rX,go-w "$folder"

  hatchling build --target wheel --directory "$stage"
  # This fails if the wheel needs a newer glibc than its tag says.
  auditwheel repair --only-plat --plat "manylinux_2_28_$arch" --wheel-dir dist "$stage"/*"$arch.whl"
done
unset RELEASE_ARCH
(cd dist && sha256sum h5jet-* >SHA256SUMS)

suites=(tests/release/test_source.py)
for arch; do suites+=("tests/release/test_$arch.py"); done
python -m pytest --numprocesses auto "${suites[@]}"
