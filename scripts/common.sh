# Shared by the other scripts, which source it. Everything that they fetch goes under target/tools.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
root=$PWD
tools=$root/target/tools
plugins=$root/target/plugins

# These scripts compare with stock HDF5, so an h5jet that a module or `h5jet env` has switched on must go.
if [[ ${LD_PRELOAD-} == *libh5jet_preload.so* ]]; then
  LD_PRELOAD=$(sed -E 's/[^: ]*libh5jet_preload\.so//g' <<<"$LD_PRELOAD")
fi

need() {
  command -v "$1" >/dev/null || { echo "$1 is needed: $2" >&2; exit 1; }
}

# build CARGO-ARGUMENT...: leaves the plugins alone in a folder, since HDF5 opens every library on its plugin path.
build() {
  need cargo "install Rust from https://rustup.rs"
  need cc "install a C compiler"
  cargo build --release --locked --target-dir "$root/target" "$@"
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
