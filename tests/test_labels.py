"""The attribute that says that a rule has made a dataset lossy, and that the writing program does not meet."""

import ctypes.util

import h5py
import hosts
import numpy as np
import pytest
from test_lossy_rules import rough

BITS = "/*=round:bits=9"
NINE_BITS = b"relative error at most 0.0009765625 (9 mantissa bits)"


def attributes(path="x.h5"):
    with h5py.File(path) as file:
        return {name: {key: np.ravel(it)[0] for key, it in x.attrs.items()} for name, x in file.items()}


def test_each_lossy_dataset_gives_its_bound_and_no_other_has_a_label(run):
    def write():
        import hdf5plugin  # noqa: F401

        with h5py.File("x.h5", "w") as file:
            for name in ("fz", "zfp", "sz3", "abs", "bits", "digits", "lossless"):
                file.create_dataset(name, data=rough(90, 90))
            (axis := file.create_dataset("axial", (90, 90), "f4")).attrs["axis"] = "X"
            axis[...] = rough(90, 90)

    rules = "fz=fz:abs=.5;zfp=zfp:abs=2;sz3=sz3:abs=1e-7;a*=round:abs=0.01;bits=round:bits=9;digits=round:digits=3"
    assert run(write, compress=f"{rules};/*=gzip").stderr == ""
    assert run.stock(attributes) == {
        "fz": {"h5jet_lossy": b"absolute error at most 0.5"},
        "zfp": {"h5jet_lossy": b"absolute error at most 2.0"},
        "sz3": {"h5jet_lossy": b"absolute error at most 1e-7"},
        "abs": {"h5jet_lossy": b"absolute error at most 0.01"},
        "bits": {"h5jet_lossy": NINE_BITS},
        "digits": {"h5jet_lossy": b"relative error at most 0.00048828125 (3 significant digits)"},
        "lossless": {},
        "axial": {"axis": "X"},
    }
    assert run(attributes, compress=BITS).value == run.stock(attributes)


@pytest.mark.parametrize("count", [0, 3, 12])
def test_no_call_on_attributes_shows_a_label_to_the_program_that_is_writing(run, build, tmp_path, count):
    program = build.compile("attributes.c", tmp_path)
    expected = run.command(program, count, connector=False).stdout
    outcome = run.command(program, count, compress=BITS)
    assert (outcome.stdout, outcome.stderr) == (expected, "") and outcome.total("chunks_encoded") > 0
    assert run.stock(attributes) == {"x": {"h5jet_lossy": NINE_BITS}}


@pytest.mark.parametrize("track_order", [False, True])
def test_a_program_that_copies_labels_gets_its_own_back_and_the_new_bound_stands_beside_them(run, track_order):
    def copy(track_order):
        with h5py.File("x.h5") as old, h5py.File("new.h5", "w") as new:
            x = new.create_dataset("x", data=old["x"][...], track_order=track_order)
            x.attrs.update(old["x"].attrs)
            return {key: np.ravel(it)[0] for key, it in x.attrs.items()}

    def write():
        with h5py.File("x.h5", "w") as file:
            file.create_dataset("x", data=rough(90, 90))

    run(write, compress=BITS)
    copied = run.like_stock(copy, track_order, compress="/*=round:bits=3").value
    assert copied == {"h5jet_lossy": NINE_BITS}
    newer = {"h5jet_lossy_2": b"relative error at most 0.0625 (3 mantissa bits)"}
    assert run.stock(attributes, "new.h5") == {"x": copied | newer}


@pytest.mark.parametrize("declares", ["as it appends", "in between"])
def test_a_mark_that_is_declared_and_appended_in_a_later_run_stays_a_mark(run, declares):
    def step(mode, declares, appends):
        import netCDF4

        with netCDF4.Dataset("x.nc", mode) as file:
            if mode == "w":
                file.createDimension("row", None), file.createDimension("n", 5000)
                file.createVariable("x", "f4", ("row", "n"))
            if declares:
                file["x"].missing_value = np.float32(-999.9)
            if appends:
                file["x"][len(file["x"])] = np.where(rough(5000) < 0, -999.9, rough(5000))
            return file["x"].ncattrs(), file["x"][:].count()

    run(step, "w", False, True, compress=BITS)
    assert run.stock(step, "r", False, False)[0] == ["h5jet_lossy"]
    if declares == "in between":
        run(step, "a", True, False, compress=BITS)
        _, valid = run.stock(step, "a", False, True)
    else:
        names, valid = run(step, "a", True, True, compress=BITS).value
        assert names == ["missing_value"]
    assert valid == 2 * np.sum(rough(5000) >= 0)


def test_a_dataset_that_is_written_under_swmr_has_its_label(run):
    def write():
        with h5py.File("x.h5", "w", libver="latest") as file:
            x = file.create_dataset("x", (9, 900), "f4", chunks=(1, 900))
            file.swmr_mode = True
            x[...] = rough(9, 900)
            return list(x.attrs)

    assert run(write, compress="/*=fz:abs=1").value == []
    assert run.stock(attributes) == {"x": {"h5jet_lossy": b"absolute error at most 1.0"}}


def test_netcdf_finds_the_fill_value_when_it_reads_floats_as_doubles(run):
    def write():
        import netCDF4

        with netCDF4.Dataset("x.nc", "w") as file:
            file.createDimension("n", 5000)
            file.createVariable("x", "f4", "n", fill_value=1e20)[:] = np.ma.masked_less(rough(5000), 0)

    def read_doubles(library):
        netcdf, file, values = ctypes.CDLL(library), ctypes.c_int(), np.zeros(5000)
        assert netcdf.nc_open(b"x.nc", 0, ctypes.byref(file)) == 0
        assert netcdf.nc_get_var_double(file, 0, ctypes.c_void_p(values.ctypes.data)) == 0
        return values

    run(write, compress=BITS).assert_accelerated()
    hosts.debians("/usr/bin/ncdump", "netcdf-bin")
    values = run.stock(read_doubles, ctypes.util.find_library("netcdf"))
    assert np.array_equal(values == np.float32(1e20), rough(5000) < 0)
