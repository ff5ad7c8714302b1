# Shared by the other scripts, which source it. Everything that they fetch goes under target/tools.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
root=$PWD
tools=$root/target/tools
plugins=$root/target/plugins
version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)

# These scripts compare with stock HDF5, so an h5jet that a module or `h5jet env` has switched on must go.
if [[ ${LD_PRELOAD-} == *libh5jet_preload.so* ]]; then
  LD_PRELOAD=$(sed -E 's/[^: ]*libh5jet_preload\.so//g' <<<"$LD_PRELOAD")
fi

# conda's Rust names this machine as the target, which would only move the results out of target/release.
[ "${CARGO_BUILD_TARGET-}" != "$(uname -m)-unknown-linux-gnu" ] || unset CARGO_BUILD_TARGET

need() {
  command -v "$1" >/dev/null || { echo "$1 is needed: $2" >&2; exit 1; }
}

# use_release_compiler ARCH: has Cargo compile C and link against glibc 2.28, for x86_64 or aarch64.
# The compiler is GCC, because zig links its own unwinder, and a program's C++ exceptions pass through our frames.
use_release_compiler() {
  local triple=$1_unknown_linux_gnu prefix=$tools/gcc-$1/bin/$1-conda-linux-gnu
  scripts/fetch.sh "gcc-$1"
  export "CC_$triple=$prefix-gcc" "AR_$triple=$prefix-ar" "CARGO_TARGET_${triple^^}_LINKER=$prefix-gcc"
  if [ "$1" != "$(uname -m)" ]; then
    # In one folder, the two builds would keep replacing each other's build scripts.
    export CARGO_BUILD_TARGET=$1-unknown-linux-gnu CARGO_TARGET_DIR=$root/target/cross
    rustup --quiet target add "$CARGO_BUILD_TARGET"
  fi
}

# build CARGO-ARGUMENT...: sets `built` to the folder of the results. With RELEASE_ARCH set, they are a release's.
# It leaves the plugins alone in a folder too, since HDF5 opens every library on its plugin path.
build() {
  need cargo "install Rust from https://rustup.rs"
  [ -n "${CC-}" ] || need cc "install a C compiler"
  built=$(
    set -e
    export CARGO_TARGET_DIR=$root/target
    [ -z "${RELEASE_ARCH-}" ] || use_release_compiler "$RELEASE_ARCH" >&2
    # Cargo's settings can move the results, so it is asked where the command is.
    cargo build --release --locked --message-format json-render-diagnostics "$@" |
      sed -n 's|.*"executable":"\(.*\)/h5jet".*|\1|p'
  )
  mkdir -p "$plugins"
  ln -sf ../release/libh5jet_{vol,fz}.so "$plugins/"
}

# venv NAME PIP-ARGUMENT...: makes a Python environment, and puts it first on PATH.
venv() {
  local folder=$tools/$1
  shift
  need python3 "install Python 3.11 or later"
  [ -x "$folder/bin/pip" ] || python3 -m venv "$folder"
  "$folder/bin/python" -m pip install --quiet --disable-pip-version-check "$@"
  PATH=$folder/bin:$PATH
}

conda=$(command -v micromamba || command -v mamba || command -v conda || true)
