"""The wheel and the tarball for aarch64, under qemu-user and on glibc 2.28."""

import sys

import artifacts
import h5py
import hosts
import numpy as np
from support import H5JET, ROOT, TESTS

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


def test_the_wheel_stores_and_reads_the_same_bytes_as_on_x86_64(run):
    qemu, python = hosts.fetched("qemu") / "bin/qemu-execve-aarch64", hosts.fetched("python-aarch64")
    sysroot = hosts.fetched("gcc-aarch64") / "aarch64-conda-linux-gnu/sysroot"
    platforms = [f"--platform=manylinux_2_{minor}_aarch64" for minor in (17, 27, 28)]
    packages = [artifacts.wheel("aarch64"), "h5py==3.16.0", "hdf5plugin==7.1.0"]
    artifacts.pip("install", "--target", site := run.folder / "site", "--only-binary=:all:", *platforms, *packages)
    emulated = {"QEMU_EXECVE": qemu, "QEMU_LD_PREFIX": sysroot, "LD_LIBRARY_PATH": python / "lib", "PYTHONPATH": site}
    np.savez(run.folder / "arrays.npz", **arrays())

    def play(name, h5jet, python, **variables):
        options = [f"--report={name}.json", "--compress", RULES, "--threads", 2]
        program = [python, TESTS / "programs/every_codec.py", "arrays.npz", f"{name}.h5"]
        values = run.plain(*h5jet, "run", *options, *program, **variables).stdout.splitlines()
        rows = run.read_report(f"{name}.json").report["datasets"]
        assert len(rows) == len(values) > 90
        assert [row["name"] for row in rows if not (row["chunks_encoded"] and row["chunks_decoded"])] == []
        return values, stored_chunks(run.folder / f"{name}.h5")

    values, chunks = play("arm", [qemu, site / "bin/h5jet"], python / "bin/python3", **emulated)
    expected_values, expected = play("x86", [H5JET], sys.executable, PYTHONPATH=ROOT / "python")
    assert [name for name in expected if chunks[name] != expected[name]] == []
    assert values == expected_values
