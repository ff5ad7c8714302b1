"""HDF5 1.10 and 1.12, whose reads and writes the preloaded library wraps: conda-forge's builds, and Debian's."""

import re
import shutil
import subprocess
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import capi
import h5py
import hosts
import numpy as np
import pytest
import test_hooked
import test_virtual
from hosts import debians
from ranks import Job
from support import H5JET, ROOT

RUN = [H5JET, "run", "--"]
WRAPPED = {"launcher": RUN, "connector": False}


@pytest.fixture(params=["1.10", "1.12"])
def old(request, monkeypatch):
    found = hosts.build(request.param)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(found.lib))
    return found


def assert_hooked(outcome, name="/x", file=""):
    outcome.assert_hooked("HDF5 before 1.14", name, file)


@pytest.mark.parametrize(
    "how, more",
    [
        *((how, []) for how in ("close", "exit", "fork", "pthread_exit")),
        ("h5close", ["later"]),
        ("threads", ["t0", "t1", "t2", "t3"]),
    ],
)
def test_a_c_program_is_accelerated_however_it_ends(run, old, compiled, how, more):
    outcome = run.command(*RUN, program := compiled(old), how, connector=False, timeout=60)
    assert outcome.stderr == ""
    assert run.plain(program, "verify").stdout.split() == ["closed", *more, "x"]
    for name in ["closed", *more, "x"]:
        assert_hooked(outcome, f"/{name}")
    assert_hooked(run.command(*RUN, program, "verify", connector=False))


@pytest.mark.parametrize("flags", [["-Wl,-z,now"], ["-fno-plt"], ["-no-pie"]], ids=str)
def test_however_the_program_is_linked_under_env_and_in_a_child(run, old, tmp_path, flags):
    program = old.compile("lifecycle.c", tmp_path, "-pthread", *flags)
    assert_hooked(run.command("sh", "-c", f"eval \"$('{H5JET}' env)\"; '{program}' close", connector=False))


def test_a_fortran_program_is_accelerated(run, tmp_path):
    include, lib = debians("/usr/include/hdf5/serial", "libhdf5-dev"), next(Path("/usr/lib").glob("*/hdf5/serial"))
    compiler = debians("/usr/bin/gfortran", "gfortran")
    source, libraries = ROOT / "tests/programs/steps.f90", [f"-L{lib}", "-lhdf5_fortran", "-lhdf5"]
    subprocess.run([compiler, "-O2", f"-I{include}", source, "-o", "steps", *libraries], cwd=tmp_path, check=True)
    run.plain("./steps", 6, 0)
    shutil.move(tmp_path / "x.h5", tmp_path / "stock.h5")
    outcome = run.command(*RUN, "./steps", 6, 0, connector=False)
    assert_hooked(outcome)
    assert (outcome.row()["chunks_encoded"], outcome.stderr) == (6, "")
    run.plain(debians("/usr/bin/h5diff", "hdf5-tools"), "stock.h5", "x.h5")


@pytest.mark.parametrize("name", ["mpi-1.10", "mpi-1.12"])
@pytest.mark.parametrize("ranks", ["off", "node", "all"])
def test_collective_writes_and_reads(run, tmp_path_factory, name, ranks):
    job = Job(run, name, tmp_path_factory.getbasetemp())
    values = np.random.default_rng(0).integers(0, 99, 8 << 20).astype("f4")
    values.tofile(run.folder / "input.bin")
    program = job.compile(ROOT / "scripts/bench/ranks.c")
    for case, counted in [("balanced", "chunks_encoded"), ("lone", "chunks_encoded"), ("read", "chunks_decoded")]:
        outcome = job(2, H5JET, "run", "--ranks", ranks, "--", program, case, connector=False, threads=2)
        with h5py.File(run.folder / "x.h5") as file:
            assert np.array_equal(file["x"][...].ravel(), values)
        assert outcome.total(counted) == 32 and {row["route"] for row in outcome.report["datasets"]} == {"hooked"}


@pytest.mark.parametrize("name", ["mpi-1.10", "mpi-1.12"])
def test_one_rank_reads_alone_from_a_file_whose_metadata_is_read_collectively(run, tmp_path_factory, name):
    job = Job(run, name, tmp_path_factory.getbasetemp())
    outcome = job(2, *RUN, job.compile("lone_reader.c"), connector=False, threads=2, timeout=60)
    assert sorted(row["reads"]["accelerated"] for row in outcome.report["datasets"]) == [0, 9]


def test_a_library_that_is_loaded_later_beside_a_newer_one(run, old):
    def program(library):
        values = test_hooked.frames()
        with h5py.File("new.h5", "w") as f:
            f.create_dataset("x", data=values, **test_hooked.FRAMES)
        h = capi.Hdf5(library)
        h.write(x := h.create(h.create_file("old.h5"), "x", values.shape, (1, 256, 256)), values)
        h.Dclose(x)
        return np.array_equal(h.read(h.Dopen2(h.Fopen("new.h5", capi.READ_ONLY, 0), "x", 0)), values)

    outcome = run(program, str(old.lib / "libhdf5.so"), trace="trace.json", **WRAPPED)
    assert outcome.value and outcome.row(file="new.h5")["route"] == "direct+hooked"
    assert_hooked(outcome, file="old.h5")
    assert test_hooked.spans_on_workers(run, "unfilter") > 0


def test_a_virtual_dataset(run, old):
    def program(library):
        h = capi.Hdf5(library)
        x = h.Dopen2(h.Fopen("all.h5", capi.READ_ONLY, 0), "x", 0)
        return h.read(x).sum(axis=(2, 3)).tolist(), h.Fget_obj_count(0x1F, 7)

    run.stock(test_virtual.make_modules, "stacked")
    library = str(old.lib / "libhdf5.so")
    outcome = run(program, library, trace="trace.json", **WRAPPED)
    assert outcome.value == run.stock(program, library)
    assert (outcome.row()["chunks_decoded"], len(outcome.row()["sources"])) == (160, 4)
    assert test_hooked.spans_on_workers(run, "unfilter") > 0


def test_bad_calls_get_hdf5s_own_errors_and_no_others(run, old):
    def program(library):
        h, values = capi.Hdf5(library), np.zeros((64, 4096), "i4")
        x, integer = h.create(file := h.create_file("x.h5"), "x", values.shape, (8, 4096)), h.type("i4")
        h.write(x, values)
        h.Eset_auto2(0, h.lib.H5Eprint2, None)
        wrong = [(-1, integer, 0, 0, 0), (file, integer, 0, 0, 0), (x, file, 0, 0, 0), (x, integer, x, 0, 0)]
        wrong += [(x, integer, 0, 12345, 0), (x, integer, 0, 0, x), (x, integer, h.space((5,)), 0, 0)]
        calls = [(*ids, values) for ids in wrong] + [(x, integer, 0, 0, 0, None)]
        return [capi.attempt(function, *call) for function in (h.Dwrite, h.Dread) for call in calls]

    library = str(old.lib / "libhdf5.so")
    ours, stock = run(program, library, **WRAPPED), run(program, library, connector=False)
    assert ours.value == stock.value and all(ours.value) and ours.row()["writes"]["hooked"] > 0
    assert re.sub(r"thread \d+", "", ours.stderr) == re.sub(r"thread \d+", "", stock.stderr) != ""


def test_rules_are_not_applied_and_the_run_says_so(run, old, compiled):
    outcome = run.command(H5JET, "run", "--compress", "/*=deflate:1", "--", compiled(old), "close", connector=False)
    assert re.fullmatch(r"h5jet: H5JET_COMPRESS rules need HDF5 1\.14 .* not applied on HDF5 1\.1.*\n", outcome.stderr)
    assert outcome.row()["filters"] == ["shuffle", "deflate"]


def test_disabled_it_is_left_alone(run, old, compiled):
    preload = ROOT / "target/release/libh5jet_preload.so"
    assert run.command(compiled(old), "close", connector=False, LD_PRELOAD=preload, disable=1).report is None
    assert_hooked(run.command(compiled(old), "close", connector=False, LD_PRELOAD=preload))


def test_debians_h5repack_and_nccopy(run):
    def make():
        import netCDF4

        with netCDF4.Dataset("in.nc", "w") as f:
            for name, size in zip("abc", (None, 256, 256), strict=True):
                f.createDimension(name, size)
            f.createVariable("x", "i4", tuple("abc"), zlib=True)[:] = test_hooked.frames()

    def is_right():
        with h5py.File("out.nc") as f:
            return np.array_equal(f["x"][...], test_hooked.frames()) and f["x"].compression_opts == 2

    run.stock(make)
    repack, copy = debians("/usr/bin/h5repack", "hdf5-tools"), debians("/usr/bin/nccopy", "netcdf-bin")
    for command in ([repack, "-f", "x:GZIP=2"], [copy, "-d2", "-s"]):
        outcome = run.command(*RUN, *command, "in.nc", "out.nc", connector=False)
        assert_hooked(outcome, file="in.nc")
        assert_hooked(outcome, file="out.nc")
        assert outcome.row(file="out.nc")["chunks_encoded"] == 24 and outcome.stderr == "" and run.stock(is_right)


def debians_python():
    debians("/usr/lib/python3/dist-packages/h5py", "python3-h5py")
    return "/usr/bin/python3"


def test_debians_h5py_by_path_and_through_a_file_object(run):
    script = """if True:
        import h5py, numpy as np
        values = np.random.default_rng(0).poisson(9, (24, 256, 256))
        with h5py.File("x.h5", "w") as f:
            f.create_dataset("x", data=values, chunks=(1, 256, 256), compression=4)
        with open("x.h5", "rb") as raw, h5py.File(raw) as f, h5py.File("x.h5") as g:
            assert h5py.version.hdf5_version_tuple < (1, 12)
            assert np.array_equal(f["x"][...], values) and np.array_equal(g["x"][...], values)
    """
    outcome = run.command(*RUN, debians_python(), "-c", script, connector=False)
    assert (outcome.total("chunks_encoded"), outcome.total("chunks_decoded"), outcome.stderr) == (24, 48, "")
    assert {row["route"] for row in outcome.report["datasets"]} == {"hooked"}


def test_debians_h5pys_own_suite_gives_the_same_results(run):
    def results(name, *launcher):
        debians("/usr/lib/python3/dist-packages/pytest", "python3-pytest")
        tests = "/usr/lib/python3/dist-packages/h5py/_debian_h5py_serial/tests"
        command = [debians_python(), "-B", "-m", "pytest", "-q", tests, f"--junitxml={name}", "-p", "no:cacheprovider"]
        outcome = run.command(*launcher, *command, connector=False, status=None, timeout=900)
        cases = ElementTree.parse(run.folder / name).iter("testcase")
        return outcome, {(c.get("classname"), c.get("name")): [part.tag for part in c] for c in cases}

    (stock, expected), (outcome, found) = results("stock.xml"), results("ours.xml", *RUN)
    assert found == expected and outcome.status == stock.status
    assert sum(tags == [] for tags in found.values()) > 500 and outcome.total("chunks_encoded") > 0
