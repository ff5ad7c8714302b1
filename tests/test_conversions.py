"""Conversions on the workers give HDF5's very bits."""

import itertools

import capi
import numpy as np
import pytest

TYPES = ["i1", "u1", *(order + kind for kind in ("i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8") for order in "<>")]


def awkward(dtype):
    """Random bit patterns, random magnitudes, and the edges of every type."""
    rng, dtype = np.random.default_rng(7), np.dtype(dtype)
    patterns = rng.integers(0, 256, 1500 * dtype.itemsize, "u1").view(dtype)
    with np.errstate(all="ignore"):
        if dtype.kind != "f":
            return np.concatenate([patterns, patterns >> rng.integers(0, dtype.itemsize * 8, 1500, "u1")], dtype=dtype)
        powers = np.concatenate([2.0 ** np.arange(-152, 130), [np.nan, np.inf, 0, np.finfo("f4").max]]).astype(dtype)
        scaled = (rng.normal(size=3000) * 2.0 ** rng.integers(-152, 70, 3000)).astype(dtype)
        edges = [powers, *(np.nextafter(powers, toward) for toward in (0, np.inf)), powers - 1, powers - 0.5]
        return np.concatenate([patterns, scaled, *edges, *(-edge for edge in edges)], dtype=dtype)


def convert_every_pair(library):
    h, found = capi.Hdf5(library), {}
    file = h.create_file("x.h5")
    for source, target in itertools.permutations(TYPES, 2):
        values = awkward(source)
        written = h.create(file, f"{source} written to {target}", values.shape, (700,), target)
        h.write(written, values)
        read = h.create(file, f"{source} read as {target}", values.shape, (700,), source)
        h.write(read, values)
        found[source, target] = h.read(written, target).tobytes(), h.read(read, target).tobytes()
    return found


def test_every_pair_of_standard_types_converts_as_on_stock(run, library):
    expected, outcome = run.stock(convert_every_pair, library), run(convert_every_pair, library)
    assert [pair for pair in expected if outcome.value[pair] != expected[pair]] == []
    forwarded = {row["name"] for row in outcome.report["datasets"] if row["route"] != "direct"}
    # HDF5 1.14 drops a carry when it narrows floats across byte orders. We notice, and leave that to it.
    assert all("1.14" in library and "f8" in name[:4] and name.endswith("f4") for name in forwarded)
    assert not any(name.startswith("/<f8") and name.endswith("<f4") for name in forwarded)


def test_a_conversion_that_is_registered_after_its_first_use_is_honoured(run, library):
    def program(library):
        import ctypes as c

        @c.CFUNCTYPE(c.c_int, c.c_int64, c.c_int64, c.c_void_p, c.c_size_t, c.c_size_t, c.c_size_t, c.c_void_p)
        def sevens(source, target, state, count, stride, background_stride, values):
            if values:
                c.memset(values, 7, count)
            return 0

        h = capi.Hdf5(library)
        x = h.create(file := h.create_file("x.h5"), "x", (4,), (2,), "i1")
        h.write(x, np.array([1, 2], "i4"), (0,))
        h.Tregister(0, "sevens", h.type("i4"), h.type("i1"), sevens)
        h.write(x, np.array([3, 4], "i4"), (2,))
        found = h.read(x, "i1").tolist()
        h.Dclose(x), h.Fclose(file), h.close()
        return found

    outcome = run.like_stock(program, library)
    assert outcome.value == [1, 2, 7, 7] and outcome.row()["writes"] == {"accelerated": 2, "forwarded": 0, "hooked": 1}


def test_a_conversion_callback_is_honoured(run, library):
    def program(library):
        import ctypes

        h, calls = capi.Hdf5(library), []
        callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(lambda kind: calls.append(kind) or 0)
        dataset = h.create(h.create_file("x.h5"), "x", (4,), (2,), "i1")
        h.write(dataset, np.array([1, 500, -500, 2]), transfer=h.list("DATASET_XFER", type_conv_cb=(callback, None)))
        return calls, h.read(dataset).tolist()

    outcome = run.like_stock(program, library)
    assert outcome.value == ([0, 1], [1, 127, -128, 2])
    assert outcome.row()["hooked_because"] == {"conversion callback": 1}


@pytest.mark.parametrize("stored, wanted", [("f2", "f4"), ("S4", "S6"), ("i4,f8", "f4,i8"), ("g", "f8")])
def test_other_conversions_are_hdf5s(run, stored, wanted):
    def program(stored, wanted):
        import h5py

        with h5py.File("x.h5", "w") as f:
            x = f.create_dataset("x", data=np.arange(100).astype(stored), chunks=(30,), compression="gzip")
            return x.astype(wanted)[...].tolist()

    assert run.like_stock(program, stored, wanted).row()["hooked_because"] == {"type conversion": 1}
