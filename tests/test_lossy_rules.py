"""What a lossy rule leaves exact: marks, valid ranges and coordinates."""

import h5py
import numpy as np
import pytest
from test_compress import FZ, PLUGIN_ALONE, filters_of, survey

WILDCARD = "/*=fz:abs=0.01"
# Both keep to 0.01 on these values.
EACH_STEP = pytest.mark.parametrize("step", ["fz:abs=0.01", "round:abs=0.01", "round:bits=13"])


def rough(*shape, low=-50, high=50):
    return np.random.default_rng(0).uniform(low, high, shape).astype("f4")


def marked_variables():
    """Each has its attributes and values. The marks are no multiples of the step, and values crowd around them."""
    near = np.concatenate([rough(6000), rough(4000, low=7.7, high=7.8), np.full(2000, 7.77, "f4")])
    near, humid = np.random.default_rng(1).permutation(near), rough(12_000, low=-20, high=130).clip(0.003, 99.997)
    far = np.where(near == np.float32(7.77), np.float32(-999.9), near)
    return {
        "missing": ({"missing_value": -999.9}, far),
        "several": ({"missing_value": [-999.9, 999.9]}, np.where(near > 45, np.float32(999.9), far)),
        "range": ({"valid_range": [0.003, 99.997]}, humid),
        "flagged": ({"valid_min": 0.003, "missing_value": -999.9}, np.where(far < -99, far, humid)),
        "amid": ({"missing_value": 7.77}, near),
        "unfilled": ({"_FillValue": 7.77}, near),
        "cut": ({"valid_min": -3.333, "valid_max": 7.77}, near),
    }


def write_marked(names, when, dtype="f4"):
    import netCDF4

    def declare(file):
        for name in names:
            file[name].setncatts({key: np.float32(it).astype(dtype) for key, it in marked_variables()[name][0].items()})

    with netCDF4.Dataset("x.nc", "w") as file:
        file.createDimension("n", 12_000)
        for name in names:
            file.createVariable(name, dtype, "n", fill_value=False, chunksizes=(2500,))
        if when != "after":
            declare(file)
        for name in names:
            file[name].set_auto_mask(False)
            file[name][:7000] = marked_variables()[name][1][:7000]
            if when != "later run":
                file[name][7000:] = marked_variables()[name][1][7000:]
        if when == "after":
            declare(file)


def read_masked():
    import netCDF4

    with netCDF4.Dataset("x.nc") as file:
        return {name: variable[:] for name, variable in file.variables.items()}


def assert_same_masks(found, expected):
    for name, values in expected.items():
        assert np.array_equal(np.ma.getmaskarray(found[name]), np.ma.getmaskarray(values)), name
        assert 0 < np.abs(found[name] - values).max() <= 0.01, name


@EACH_STEP
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("when", ["before", "after"])
def test_netcdf_masks_the_same_values(run, when, dtype, step):
    names = list(marked_variables())[: 4 if when == "after" else None]
    run.stock(write_marked, names, when, dtype)
    expected, outcome = run.stock(read_masked), run(write_marked, names, when, dtype, compress=f"/*={step}")
    assert_same_masks(run(read_masked, **PLUGIN_ALONE).value, expected)
    assert outcome.stderr == "" and all(outcome.row(f"/{name}")["chunks_encoded"] >= 5 for name in names)


@pytest.mark.parametrize("route", ["direct", "hooked"])
def test_a_later_run_without_rules_keeps_the_marks_too(run, route):
    def finish(route):
        with h5py.File("x.nc", "a") as file:
            for name, (_, values) in marked_variables().items():
                # We leave the conversion of a long double to HDF5.
                file[name][7000:] = values[7000:].astype("f4" if route == "direct" else np.longdouble)

    run.stock(write_marked, list(marked_variables()), "before")
    expected = run.stock(read_masked)
    run(write_marked, list(marked_variables()), "later run", compress=WILDCARD)
    assert run(finish, route).row("/amid")["route"] == route
    assert_same_masks(run(read_masked, **PLUGIN_ALONE).value, expected)


@EACH_STEP
def test_a_mark_that_comes_late_and_lies_among_the_values_is_reported_with_a_remedy_that_works(run, step):
    run.stock(write_marked, ["amid"], "after")
    expected, outcome = run.stock(read_masked), run(write_marked, ["amid"], "after", compress=f"/*={step}")
    remedy = outcome.stderr.split(" add ")[1].split()[0]
    assert run(write_marked, ["amid"], "after", compress=f"/*={step}{remedy}").stderr == ""
    assert_same_masks(run(read_masked, **PLUGIN_ALONE).value, expected)


def write_grid():
    import netCDF4

    variables = {
        "y": (("y",), {}),
        "lat": (("y", "x"), {}),
        "XLONG": (("y", "x"), {}),
        "time_bnds": (("y", "two"), {}),
        "cells": (("y", "two"), {}),
        "phi": (("y", "x"), {"units": "degrees_north"}),
        "when": (("y", "x"), {"units": "Days since 2000-01-01"}),
        "zt": (("y", "x"), {"axis": "Z"}),
        "temp": (("y", "x"), {"coordinates": "lat pressure"}),
        "pressure": (("y", "x"), {}),
        "latent_heat": (("y", "x"), {}),
    }
    with netCDF4.Dataset("x.nc", "w") as file:
        for name, size in [("y", 900), ("x", 20), ("two", 2), ("lat", 3)]:
            file.createDimension(name, size)
        for name, (axes, attributes) in variables.items():
            (variable := file.createVariable(name, "f4", axes)).setncatts(attributes)
            variable[:] = rough(*variable.shape)
        file.createVariable("depths", "f4", "y")[:] = np.sort(rough(900))


@pytest.mark.parametrize(
    "rules, changed",
    [
        (WILDCARD, {"temp", "latent_heat"}),
        ("*l*=fz:abs=0.01", {"latent_heat"}),
        (f"lat=fz:abs=0.01;/y=fz:abs=0.01;phi=fz:abs=0.01;temp=keep;{WILDCARD}", {"lat", "y", "phi", "latent_heat"}),
    ],
)
@pytest.mark.parametrize("name", ["fz", "round"])
def test_only_a_rule_that_names_a_coordinate_changes_it(run, rules, changed, name):
    run.stock(write_grid)
    expected, outcome = run.stock(read_masked), run(write_grid, compress=rules.replace("fz", name))
    found = run(read_masked, **PLUGIN_ALONE).value
    assert {name for name in expected if not np.array_equal(found[name], expected[name])} == changed
    assert outcome.report["rules"][-1]["left_alone"]["a coordinate, bound, time or index"] > 0
    outcome.assert_accelerated("/latent_heat")


def test_a_lossy_wildcard_spares_h5pys_scales_and_leaves_the_rest_to_the_next_rule(run):
    def job():
        with h5py.File("x.h5", "w") as file:
            (scale := file.create_dataset("energy", (9000,), "f4")).make_scale()
            scale[...] = rough(9000)
            for name in ("timestamps", "obs/indices", "counts"):
                file.create_dataset(name, data=rough(9000))

    run(job, compress=f"{WILDCARD};/*=shuffle+deflate").assert_accelerated("/counts")
    assert filters_of(run) == {"energy": [FZ], "timestamps": [2, 1], "obs/indices": [2, 1], "counts": [FZ]}
    found = run(survey, **PLUGIN_ALONE).value
    assert [name for name, (*_, values) in found.items() if not np.array_equal(values, rough(9000))] == ["counts"]


@pytest.mark.parametrize("route", ["shrink", "virtual", "no connector"])
@pytest.mark.parametrize("has_neighbour", [False, True])
def test_marks_survive_where_hdf5_runs_the_filter_by_itself(run, route, has_neighbour):
    def create():
        with h5py.File("x.h5", "w") as file:
            for name in ("x", "neighbour"):
                file.create_dataset(name, (12_000,), "f4", chunks=(2500,))
            file["x"].attrs["_FillValue"] = np.float32(7.77)
            file["x"][...] = marked_variables()["amid"][1]

    def change(route, has_neighbour):
        # HDF5 loads no plugin for a write.
        h5py.h5z.filter_avail(FZ)
        with h5py.File("x.h5", "a") as file:
            neighbour, values = file["neighbour"], marked_variables()["amid"][1]
            if has_neighbour:
                neighbour[:2500] = rough(2500)
            if route == "shrink":
                file["x"].resize((11_000,))
            elif route == "virtual":
                layout = h5py.VirtualLayout(values.shape, "f4")
                layout[:] = h5py.VirtualSource(".", "x", values.shape)
                file.create_virtual_dataset("view", layout)[...] = values
            else:
                file["x"][...] = values

    run(create, compress=WILDCARD)
    run(change, route, has_neighbour, **(PLUGIN_ALONE if route == "no connector" else {}))
    (filters, _, found), values = run(survey, **PLUGIN_ALONE).value["x"], marked_variables()["amid"][1]
    assert FZ in filters and np.array_equal(found == np.float32(7.77), values[: len(found)] == np.float32(7.77))


@EACH_STEP
def test_a_dataset_that_becomes_a_coordinate_after_it_was_rounded_is_named(run, step):
    def job():
        with h5py.File("x.h5", "w") as file:
            file.create_dataset("unsorted", data=rough(5000)).make_scale()
            file.create_dataset("sorted", data=np.sort(rough(5000))).make_scale()

    (line,) = run(job, compress=f"/*={step}").stderr.splitlines()
    assert "/unsorted was made a coordinate" in line and line.endswith("put /unsorted=keep first")


def test_a_copy_by_h5repack_has_the_same_values(run, build):
    def create():
        with h5py.File("old.h5", "w") as file:
            file.create_dataset("rising", data=np.arange(4000) / 777)
            (grid := file.create_dataset("grid", (60, 70), "f4", chunks=(30, 70))).attrs["units"] = "degrees_north"
            grid[...] = rough(60, 70)
            file.create_dataset("field", data=rough(60, 70))

    run(create, compress=WILDCARD)
    outcome = run.command(build.bin / "h5repack", "-f", "field:GZIP=1", "old.h5", "x.h5")
    assert outcome.stderr == "" and outcome.row("/grid", "x.h5")["chunks_encoded"] == 2
    run.command(build.bin / "h5diff", "old.h5", "x.h5", **PLUGIN_ALONE)


def test_shrinking_one_dataset_leaves_another_ones_forwarded_writes_lossy(run):
    def job():
        with h5py.File("x.h5", "w") as file:
            (counts := file.create_dataset("counts", data=np.arange(9000), chunks=(900,))).resize((5000,))
            file.create_dataset("x", (5000,), "f4")[...] = rough(5000).astype(np.longdouble)
            return len(counts)

    assert run(job, compress=WILDCARD).row()["writes"]["hooked"] == 1
    assert 0.005 < np.abs(run(survey, **PLUGIN_ALONE).value["x"][2] - rough(5000)).max() <= 0.01
