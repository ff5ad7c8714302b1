#!/usr/bin/env bash
# Builds h5jet and installs it under a folder. It needs Rust and a C compiler, but neither Python nor root.
usage() {
  echo "Usage: $0 --prefix DIR    (for example, --prefix ~/.local)"
  exit "$1"
}

case $#:${1-} in
  2:--prefix) prefix=$2 ;;
  1:--prefix=*) prefix=${1#*=} ;;
  1:--help | 1:-h) usage 0 ;;
  *) usage 2 >&2 ;;
esac
case $prefix in
  "") usage 2 >&2 ;;
  "~" | "~/"*) prefix=$HOME${prefix:1} ;;
  /*) ;;
  *) prefix=$PWD/$prefix ;;
esac
if [[ $prefix == *:* ]]; then
  echo "$prefix has a colon, so it cannot go in LD_PRELOAD; choose another folder." >&2
  exit 2
fi
if ! mkdir -p "$prefix" || [ ! -w "$prefix" ]; then
  echo "Cannot write to $prefix; choose a folder of your own, such as ~/.local." >&2
  exit 2
fi

source "$(dirname "$0")/common.sh"
build

# put MODE SOURCE DESTINATION: by renaming, so that a job that starts meanwhile never finds half a plugin.
put() {
  local folder
  folder=$(dirname "$prefix/$3")
  install -D -m "$1" "$2" "$folder/.h5jet-$$"
  mv -f "$folder/.h5jet-$$" "$prefix/$3"
}

put 755 "$built/libh5jet_vol.so" lib/hdf5/plugin/libh5jet_vol.so
put 755 "$built/libh5jet_fz.so" lib/hdf5/plugin/libh5jet_fz.so
put 755 "$built/libh5jet_preload.so" lib/h5jet/libh5jet_preload.so
put 755 "$built/h5jet" bin/h5jet
put 644 include/h5jet.h include/h5jet.h
put 644 <(sed "s/@VERSION@/$version/" include/h5jet.pc.in) lib/pkgconfig/h5jet.pc
put 644 LICENSE share/doc/h5jet/LICENSE
put 644 NOTICES share/doc/h5jet/NOTICES
for file in python/h5jet/*.py python/h5jet/py.typed; do
  put 644 "$file" "share/h5jet/$file"
done

cat <<END
Installed. To check it: $(printf %q "$prefix/bin/h5jet") doctor PROGRAM
  For the command, add to PATH:             $prefix/bin
  For the C API, add to PKG_CONFIG_PATH:    $prefix/lib/pkgconfig
  For the Python module, add to PYTHONPATH: $prefix/share/h5jet/python
END
