"""Real programs, unmodified, on real builds of HDF5."""

import json
import re
import shutil
import sys
import xml.etree.ElementTree as ElementTree

import hosts
import numpy as np
import pytest


def verified(run, program):
    return run.command(program, "verify", connector=False).stdout.split()


@pytest.mark.parametrize(
    "how, more",
    [
        *((how, []) for how in ("close", "exit", "fork", "pthread_exit")),
        ("h5close", ["later"]),
        ("threads", ["t0", "t1", "t2", "t3"]),
    ],
)
def test_a_c_program_is_accelerated_however_it_ends(run, build, compiled, how, more):
    outcome = run.command(program := compiled(build), how, timeout=60)
    assert outcome.stderr == ""
    assert verified(run, program) == ["closed", *more, "x"]
    for name in ["closed", *more, "x"]:
        outcome.assert_accelerated(f"/{name}")
    assert how == "fork" or outcome.row()["chunks_encoded"] == 20
    run.command(program, "verify").assert_accelerated()


@pytest.mark.parametrize("how, status", [("weak", 0), ("semi", 0), ("strong", 0), ("kill", -9)])
def test_a_close_of_any_degree_or_a_flush_leaves_everything_in_the_file(run, build, compiled, how, status):
    outcome = run.command(program := compiled(build), how, status=status, log="debug")
    assert outcome.stderr.count("accelerating") == 18
    assert verified(run, program) == ["closed", "x"]


def test_hdf5_1_12_runs_as_native_without_the_preloaded_library(run, compiled):
    outcome = run.command(program := compiled(hosts.build("1.12")), "h5close")
    assert re.fullmatch(r"h5jet: HDF5 1\.12\.\d is accelerated only .* `h5jet run`.*\n", outcome.stderr)
    assert outcome.report["datasets"] == []
    assert verified(run, program) == ["closed", "later", "x"]


def test_a_fortran_program_is_accelerated(run, build, tmp_path):
    program = build.compile("steps.f90", tmp_path, "-lhdf5_fortran")
    run.command(program, 6, 0, connector=False)
    shutil.move(tmp_path / "x.h5", tmp_path / "stock.h5")
    outcome = run.command(program, 6, 0)
    outcome.assert_accelerated()
    assert (outcome.row()["chunks_encoded"], outcome.stderr) == (6, "")
    run.command(build.bin / "h5diff", "stock.h5", "x.h5", connector=False)


def test_h5repack_is_accelerated_and_inflates_each_chunk_once(run, build, compiled):
    run.command(program := compiled(build), "close", connector=False)
    outcome = run.command(build.bin / "h5repack", "-f", "GZIP=2", "-l", "CHUNK=3x7000", "x.h5", "repacked.h5")
    outcome.assert_accelerated(file="repacked.h5")
    assert outcome.row(file="x.h5")["chunks_decoded"] == 20
    (run.folder / "repacked.h5").replace(run.folder / "x.h5")
    assert verified(run, program) == ["closed", "x"]


def test_independent_reads_of_mpi_files_are_hooked_and_ranks_share_the_cores(run, tmp_path, compiled):
    build = hosts.build("mpi")
    program = build.compile("collective.c", tmp_path, "-lmpi")
    launcher = [build.bin / "mpiexec", "-launcher", "fork", "-hosts", "127.0.0.1", "-n", 2]
    run.command(*launcher, program, report="rank-%p.json", threads="", timeout=60)
    reports = [json.loads(path.read_text()) for path in tmp_path.glob("rank-*.json")]
    rows = [report["datasets"][0] for report in reports]
    assert sorted(row["hooked_because"].get("MPI driver", 0) for row in rows) == [1, 10]
    assert [row["writes"] for row in rows] == [{"accelerated": 1, "forwarded": 0, "hooked": 1}] * 2
    alone = run.command(compiled(hosts.build("2.2")), "verify", threads="")
    assert alone.stdout == "x\n"
    assert [report["threads"] for report in reports] == [max(1, alone.report["threads"] // 2)] * 2


def three_libraries(writing):
    from concurrent.futures import ThreadPoolExecutor

    import h5py
    import netCDF4
    import tables

    values = np.random.default_rng(0).integers(0, 50, (40, 64, 256)).astype("f4")

    def visit(variable):
        for i in range(len(values)) if writing else ():
            variable[i] = values[i]
        return np.array_equal(variable[:], values)

    def by_h5py():
        with h5py.File("h5py.h5", "a") as f:
            return visit(f.require_dataset("x", values.shape, "f4", compression="gzip", shuffle=True))

    def by_netcdf():
        with netCDF4.Dataset("netcdf.nc", "w" if writing else "r") as f:
            if writing:
                for name, size in zip("abc", (None, 64, 256), strict=True):
                    f.createDimension(name, size)
                f.createVariable("x", "f4", tuple("abc"), zlib=True)
            return visit(f["x"])

    def by_pytables():
        with tables.open_file("tables.h5", "a") as f:
            if writing:
                f.create_carray("/", "x", tables.Float32Atom(), values.shape, filters=tables.Filters(3, "zlib"))
            return visit(f.root.x)

    with ThreadPoolExecutor(3) as pool:
        return list(pool.map(lambda job: job(), [by_h5py, by_netcdf, by_pytables]))


def test_three_copies_of_hdf5_in_one_process_work_at_once(run):
    outcome = run(three_libraries, True)
    for file in ("h5py.h5", "netcdf.nc", "tables.h5"):
        outcome.assert_accelerated(file=file)
    assert outcome.value == run.stock(three_libraries, False) == [True] * 3


def test_h5pys_own_suite_gives_the_same_results(run):
    def results(name, **options):
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "--pyargs",
            "h5py",
            f"--junitxml={name}",
            "-p",
            "no:cacheprovider",
        ]
        outcome = run.command(*command, status=None, timeout=900, **options)
        cases = ElementTree.parse(run.folder / name).iter("testcase")
        return outcome, {(c.get("classname"), c.get("name")): [part.tag for part in c] for c in cases}

    (stock, expected), (outcome, found) = results("stock.xml", connector=False), results("ours.xml")
    assert found == expected
    assert outcome.status == stock.status
    assert sum(tags == [] for tags in found.values()) > 700
    assert outcome.total("chunks_encoded") > 0


def read_everything(path):
    import hashlib

    import h5py
    import hdf5plugin  # noqa: F401

    found = {}

    def visit(name, node):
        if isinstance(node, h5py.Dataset):
            try:
                values = np.asarray(node[()])
                found[name] = hashlib.sha1(
                    repr(values).encode() if values.dtype.hasobject else values.tobytes()
                ).digest()
            except OSError as error:
                # The rest names the plugin path.
                found[name] = str(error)[:30]

    with h5py.File(path) as f:
        f.visititems(visit)
    return found


def test_other_peoples_files_read_or_fail_as_on_stock(run, shared):
    paths = sorted((shared / "files").iterdir())
    assert paths
    for path in paths:
        outcome = run.like_stock(read_everything, str(path))
        assert outcome.value
        for row in outcome.report["datasets"]:
            ours = row["filters"] and set(row["filters"]) <= {"shuffle", "deflate", "fletcher32"}
            reasons = {*row["forwarded_because"], *row["hooked_because"]}
            assert not ours or reasons <= {"variable-length or reference type"}, row
