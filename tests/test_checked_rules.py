"""The zfp and sz3 steps of a rule, whose filters know nothing of marks and lose more at each pass."""

import h5py
import hdf5plugin  # noqa: F401
import numpy as np
import pytest
from test_compress import smooth

EACH = pytest.mark.parametrize("name, number", [("zfp", 32013), ("sz3", 32024)])


def field(dtype="f4"):
    return smooth(8, 60, 80, dtype=dtype) + np.random.default_rng(0).normal(0, 0.05, (8, 60, 80)).astype(dtype)


def stored():
    """The first filter, the values, and whether each chunk has been through that filter."""
    with h5py.File("x.h5") as file:
        x = file["x"]
        masks = [x.id.get_chunk_info(i).filter_mask for i in range(x.id.get_num_chunks())]
        return x.id.get_create_plist().get_filter(0)[0], x[...], [mask & 1 == 0 for mask in masks]


@EACH
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_reference_plugin_reads_values_within_the_bound(run, name, number, dtype):
    def write(dtype):
        with h5py.File("x.h5", "w") as file:
            x = file.create_dataset("x", (8, 60, 80), dtype, chunks=(4, 60, 80))
            for i, frame in enumerate(field(dtype)):
                x[i] = frame

    outcome = run(write, dtype, compress=f"/*={name}:abs=0.1")
    outcome.assert_accelerated()
    first, values, filtered = run.stock(stored)
    assert (first, filtered, outcome.stderr) == (number, [True, True], "")
    assert 0 < np.abs(values - field(dtype)).max() <= 0.1 and outcome.row()["stored_bytes"] < values.nbytes / 3


@EACH
def test_a_chunk_that_the_filter_would_spoil_is_stored_exactly(run, name, number):
    def write(values):
        with h5py.File("x.h5", "w") as file:
            x = file.create_dataset("x", values.shape, "f4", chunks=(1, 60, 80), fillvalue=1e20)
            x.attrs.update(missing_value=np.float32(277.7), valid_min=np.float32(200))
            x[...] = values

    values = field()
    values[0] = 230 + values[0] / 10
    values[1:6, 7, 7] = [np.nan, np.inf, 1e20, 277.7, -999.9]
    values[6] = np.maximum(values[6] - 80, 200) + 1e-4
    values[7] *= 1e30
    values = np.concatenate([values, [(values[0] - 258) * 5e37, np.full_like(values[0], 123456.7), values[0]]])
    values[10, :2], values[10, 2:4] = -999.9, -888.8
    run(write, values, compress=f"/*={name}:abs=0.1").assert_accelerated()
    _, found, filtered = run.stock(stored)
    assert filtered[:6] == [True] + [False] * 5 and np.array_equal(found[1:6], values[1:6], equal_nan=True)
    assert np.abs(found[6:] - values[6:]).max() <= 0.1 and found[6].min() >= 200
    assert np.array_equal(found[8:], values[8:])


@EACH
@pytest.mark.parametrize("way", ["flushed", "rewritten", "reopened", "hooked", "shrunk", "shrunk later", "virtual"])
def test_no_value_passes_through_the_filter_twice(run, name, number, way):
    def write(way):
        def read_again():
            file.flush()
            with h5py.File("x.h5") as other:
                return other["x"][:, :40]

        values, file = field(), h5py.File("x.h5", "w")
        x = file.create_dataset("x", values.shape, "f4", chunks=values.shape, maxshape=(None, 60, 80))
        x[:, :40] = values[:, :40]
        first = read_again()
        if way in ("reopened", "shrunk later"):
            file.close()
            x = (file := h5py.File("x.h5", "a"))["x"]
        if way.startswith("shrunk"):
            x.resize((8, 50, 80))
        elif way == "rewritten":
            for _ in range(4):
                x[...] = np.concatenate([x[:, :40], values[:, 40:]], axis=1)
                file.flush()
        elif way == "virtual":
            layout = h5py.VirtualLayout(values.shape, "f4")
            layout[:] = h5py.VirtualSource(".", "x", values.shape)
            file.create_virtual_dataset("view", layout)[:, 40:] = values[:, 40:]
        else:
            x[:, 40:] = values[:, 40:].astype(np.longdouble if way == "hooked" else "f4")
        x.attrs["valid_min"] = np.float32(-1e9)
        x[0, 0, 0] = first[0, 0, 0].astype(np.longdouble)
        file.close()
        return first

    first = run(write, way, compress=f"/*={name}:abs=0.1").value
    _, found, filtered = run.stock(stored)
    assert filtered == [False] and np.array_equal(found[:, :40], first)
    assert 0 < np.abs(first - field()[:, :40]).max() <= 0.1


@EACH
def test_a_host_without_the_filter_keeps_the_programs_own_and_says_so(run, build, tmp_path, name, number):
    outcome = run.command(build.compile("attributes.c", tmp_path), 0, compress=f"/*={name}:abs=0.1")
    assert f"this HDF5 lacks the {name} filter" in outcome.stderr and outcome.report["rules"][0]["changed"] == 0


@EACH
def test_a_field_that_is_clipped_still_goes_through_the_filter(run, name, number):
    def write():
        with h5py.File("x.h5", "w") as file:
            file.create_dataset("x", data=np.minimum(field(), np.float32(290.3)))

    run(write, compress=f"/*={name}:abs=0.1")
    assert run.stock(stored)[2] == [True]
