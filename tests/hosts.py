"""The builds of HDF5 that the tests run on."""

import importlib.util
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
from support import ROOT, TESTS

TOOLS = ROOT / "target/tools"
HOW = "install micromamba, mamba or conda"


@dataclass
class Build:
    """An installation, with headers and tools."""

    bin: Path
    include: Path
    lib: Path

    def compile(self, source, folder, *libraries):
        suffix = Path(source).suffix
        compiler = fortran() if suffix == ".f90" else "c++" if suffix == ".cpp" else "cc"
        program, paths = folder / Path(source).stem, [f"-I{self.include}", f"-L{self.lib}", f"-Wl,-rpath,{self.lib}"]
        # Fortran modules are in one of these, by version.
        paths += [f"-I{self.include.parent / extra}" for extra in ("mod", "mod/shared") if suffix == ".f90"]
        command = [compiler, "-O2", TESTS / "programs" / source, "-o", program, *paths, *libraries, "-lhdf5"]
        subprocess.run([*command, "-Wl,--allow-shlib-undefined"], cwd=folder, check=True)
        return program


def fetched(name):
    """The folder of a tool from conda-forge, which is installed on first use; None if it cannot be."""
    if os.environ.get("QUICK_TESTS"):
        pytest.skip("it needs conda, which --quick does without")
    folder = TOOLS / name
    is_there = (folder / ".complete").exists() or subprocess.run([ROOT / "scripts/fetch.sh", name]).returncode == 0
    return folder if is_there else None


def fortran():
    if prefix := fetched("fortran"):
        return prefix / "bin/gfortran"
    return shutil.which("gfortran") or pytest.skip(f"no Fortran compiler: {HOW}")


@cache
def on_path():
    """The version and the build of the h5cc on PATH."""
    if not (wrapper := shutil.which("h5cc")):
        return "", None
    shown = subprocess.run(f"'{wrapper}' -showconfig; '{wrapper}' -show", shell=True, capture_output=True, text=True)
    version, prefix = re.search(r"HDF5 Version: (\S+)", shown.stdout), Path(wrapper).parent.parent

    def find(flag, default, name):
        folders = [*map(Path, re.findall(rf"{flag}(/\S+)", shown.stdout)), prefix / default]
        return next((folder for folder in folders if (folder / name).exists()), None)

    include, lib = find("-I", "include", "hdf5.h"), find("-L", "lib", "libhdf5.so")
    return (version[1], Build(prefix / "bin", include, lib)) if version and include and lib else ("", None)


def build(name):
    if prefix := fetched(f"hdf5-{name}"):
        return Build(prefix / "bin", prefix / "include", prefix / "lib")
    version, found = on_path()
    series = "2." if name.startswith("2.") else name[:4]
    return found if version.startswith(series) else pytest.skip(f"no HDF5 {name}: {HOW}, or put its h5cc on PATH")


def debians(path, package):
    return path if Path(path).exists() else pytest.skip(f"no {path}: install Debian 12's {package}")


def package(name):
    return Path(importlib.util.find_spec(name).origin).parent


def library(name):
    """The path of a libhdf5: a build's, or a wheel's own."""
    if name[0].isdigit():
        return str(build(name).lib / "libhdf5.so")
    return str(next((package(name).parent / f"{name.lower()}.libs").glob("libhdf5-*")))


def module_path(prefix):
    """A PYTHONPATH with the installed module and the tests."""
    return f"{prefix / 'share/h5jet/python'}:{TESTS}"


def tool(name):
    if (prefix := fetched("shells")) and (prefix / "bin" / name).exists():
        return prefix / "bin" / name
    return shutil.which(name) or pytest.skip(f"no {name}: {HOW}")
