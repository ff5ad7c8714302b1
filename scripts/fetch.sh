#!/usr/bin/env bash
# scripts/fetch.sh NAME...: installs tools from conda-forge under target/tools. Tests call it for what they need.
source "$(dirname "$0")/common.sh"
[ -n "$conda" ] || need micromamba "it fetches builds of HDF5; mamba or conda will also do"

# Tests run side by side, and may ask for the same tool.
mkdir -p "$tools"
exec 9>"$tools/.lock"
flock 9

for name; do
  case $name in
    hdf5-1.10) packages=('hdf5=1.10.6=nompi*') ;;
    hdf5-1.12) packages=('hdf5=1.12.2=nompi*') ;;
    hdf5-1.14.0 | hdf5-1.14.6) packages=("hdf5=${name#hdf5-}=nompi*") ;;
    hdf5-2.2) packages=('hdf5=2.2.0=nompi*') ;;
    hdf5-mpi) packages=('hdf5=2.2.0=mpi_mpich*') ;;
    hdf5-mpi-1.14) packages=('hdf5=1.14.6=mpi_mpich*') ;;
    hdf5-mpi-1.10) packages=('hdf5=1.10.6=mpi_mpich*') ;;
    hdf5-mpi-1.12) packages=('hdf5=1.12.2=mpi_mpich*') ;;
    hdf5-openmpi) packages=('hdf5=1.14.6=mpi_openmpi*') ;;
    netcdf) packages=(libnetcdf=4.9.3) ;;
    climate) packages=(cdo=2.5.0 nco=5.3.6 'hdf5=1.14.6=nompi*') ;;
    fortran) packages=(gfortran) ;;
    gcc-x86_64) packages=(gcc_impl_linux-64=14.3 sysroot_linux-64=2.28) ;;
    gcc-aarch64) packages=(gcc_impl_linux-aarch64=14.3 sysroot_linux-aarch64=2.28) ;;
    qemu) packages=(qemu-execve-aarch64) ;;
    python-aarch64) packages=(--platform linux-aarch64 python=3.11 libstdcxx) ;;
    checkers) packages=(actionlint shellcheck) ;;
    shells) packages=(fish lua tcsh tk) ;;
    *) echo "$name is not a tool that $0 knows." >&2 && exit 2 ;;
  esac
  folder=$tools/$name
  [ ! -e "$folder/.complete" ] || continue
  rm -rf "$folder"
  "$conda" create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge "${packages[@]}" >/dev/null
  # conda's GCC would have everything that it links look for libraries in this folder.
  [[ $name != gcc-* ]] || sed -i 's/%{!static:-rpath [^}]*}//' "$folder"/lib/gcc/*/*/specs
  touch "$folder/.complete"
done
