"""The wheel and the tarball for aarch64, under qemu-user and on glibc 2.28."""

import sys

import artifacts
import h5py
import hosts
import numpy as np
from support import TESTS

RULES = "rule-abs*=round:abs=0.01;rule-bits*=round:bits=9;rule-fz*=fz:abs=0.01"


def arrays():
    """The chunks are large enough to be deflated in parts, and those at the edges are ragged."""
    rng, (y, x) = np.random.default_rng(0), np.ogrid[:300, :700]
    field = 280 + 20 * np.sin(y / 40) * np.cos(x / 60) + rng.normal(0, 0.05, (300, 700))
    return {
        "field": field.astype("f4"),
        "masked": np.where(field > 285, -999, field.round(1)),
        "counts": rng.poisson(2, field.shape).astype("u2"),
        "mosaic": np.tile(rng.integers(0, 256, (30, 70), "u1"), (10, 10)),
    }


def stored_chunks(path):
    chunks = {}
    with h5py.File(path) as file:
        for name, dataset in file.items():
            origins = [tuple(axis.start for axis in chunk) for chunk in dataset.iter_chunks()]
            chunks[name] = [dataset.id.read_direct_chunk(origin) for origin in origins]
    return chunks


def test_the_binaries_are_portable(run):
    artifacts.check_portable(run, "aarch64")


def test_it_stores_and_reads_the_same_bytes_as_x86_64(run):
    qemu, python = hosts.fetched("qemu") / "bin/qemu-execve-aarch64", hosts.fetched("python-aarch64")
    sysroot = hosts.fetched("gcc-aarch64") / "aarch64-conda-linux-gnu/sysroot"
    platforms = [f"--platform=manylinux_2_{minor}_aarch64" for minor in (17, 27, 28)]
    packages = ["--only-binary=:all:", "h5py==3.16.0", "hdf5plugin==7.1.0"]
    artifacts.pip("install", "--target", run.folder / "aarch64-packages", *platforms, *packages)
    np.savez(run.folder / "arrays.npz", **arrays())

    def play(arch, python, *emulator, **variables):
        prefix = artifacts.unpack(arch, run.folder)
        h5jet = [prefix / "bin/h5jet", "run", f"--report={arch}.json", "--compress", RULES, "--threads", 2]
        program = [python, TESTS / "programs/every_codec.py", "arrays.npz", f"{arch}.h5"]
        variables["PYTHONPATH"] = f"{prefix}/share/h5jet/python:{arch}-packages"
        values = run.plain(*emulator, *h5jet, *program, **variables).stdout.splitlines()
        rows = run.read_report(f"{arch}.json").report["datasets"]
        assert len(rows) == len(values) > 90
        assert [row["name"] for row in rows if not (row["chunks_encoded"] and row["chunks_decoded"])] == []
        return values, stored_chunks(run.folder / f"{arch}.h5")

    emulated = {"QEMU_EXECVE": qemu, "QEMU_LD_PREFIX": sysroot, "LD_LIBRARY_PATH": python / "lib"}
    values, chunks = play("aarch64", python / "bin/python3", qemu, **emulated)
    expected_values, expected = play("x86_64", sys.executable)
    assert [name for name in expected if chunks[name] != expected[name]] == []
    assert values == expected_values
