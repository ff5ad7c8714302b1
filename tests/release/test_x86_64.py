"""The wheel and the tarball for x86-64, outside the checkout and with no Rust."""

import os
import shutil
import subprocess
from pathlib import Path

import artifacts
import h5py
import hosts
import numpy as np
import pytest
from support import check_fortran_example


@pytest.fixture(autouse=True)
def no_rust(monkeypatch):
    folders = [it for it in os.environ["PATH"].split(os.pathsep) if not Path(it, "cargo").exists()]
    monkeypatch.setenv("PATH", os.pathsep.join(folders))
    assert not shutil.which("rustc")


def test_the_binaries_are_portable(run):
    artifacts.check_portable(run, "x86_64")


def test_the_wheel_accelerates_h5py(run):
    artifacts.check_pip_install(run, artifacts.wheel("x86_64"))


def test_the_tarball_accelerates_fortran(run):
    prefix, build = artifacts.unpack("x86_64", run.folder), hosts.build("1.14.6")
    check_fortran_example(run, prefix, build, prefix / "share/doc/h5jet/examples")


@pytest.mark.parametrize("version", ["1.10", "1.14.6"])
def test_the_tarball_runs_on_glibc_2_28(run, version):
    """Each program is given the loader and the C library of the release's sysroot."""
    prefix, build = artifacts.unpack("x86_64", run.folder), hosts.build(version)
    glibc = hosts.fetched("gcc-x86_64") / "x86_64-conda-linux-gnu/sysroot/lib64"
    repack = shutil.copy(build.bin / "h5repack", run.folder)
    for program in (prefix / "bin/h5jet", repack):
        subprocess.run(["patchelf", "--set-interpreter", glibc / "ld-linux-x86-64.so.2", program], check=True)
    old = {"LD_LIBRARY_PATH": f"{glibc}:{build.lib}"}
    assert f"{glibc}/libc.so.6" in run.plain(repack, LD_TRACE_LOADED_OBJECTS=1, **old).stdout

    with h5py.File(run.folder / "in.h5", "w") as file:
        file["x"] = np.arange(1 << 20)
    arguments = ["-l", "CHUNK=65536", "-f", "GZIP=4", "in.h5", "out.h5"]
    assert run.plain(prefix / "bin/h5jet", "run", "--report=report.json", repack, *arguments, **old).stderr == ""
    assert run.read_report().row("/x", "out.h5")["chunks_encoded"] == 16
    run.plain(build.bin / "h5diff", "in.h5", "out.h5")
