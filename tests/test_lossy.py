"""A lossy filter loses no more than it does on stock HDF5."""

import random

import capi
import h5py
import hdf5plugin
import numpy as np
import pytest
import unruly


def play(library, plugin, seeds):
    """The filter takes 1 from each value, so what is read in the end tells how often each chunk was filtered."""
    h, found = unruly.on_path(library, plugin), {}
    for seed in seeds:
        rng = random.Random(seed)
        shape, chunk = [rng.randint(8, 30), rng.randint(3, 20)], (rng.randint(1, 4), rng.randint(1, 3))
        cache = (
            rng.choice([1, 7, 16, 521]),
            4 * chunk[0] * chunk[1] * rng.choice([0, 1, 5, 20]),
            rng.choice([0.0, 0.75, 1.0]),
        )
        file, access = h.create_file("x.h5"), h.list("DATASET_ACCESS", chunk_cache=cache)
        maxshape = (capi.UNLIMITED, shape[1]) if rng.random() < 0.5 else shape
        filters = ((unruly.ID, *unruly.PARAMETERS),)
        dataset = h.create(file, "x", shape, chunk, filters=filters, maxshape=tuple(maxshape), access=access)

        def area(whole, rng=rng, shape=shape, chunk=chunk):
            steps = chunk if whole else (1, 1)
            start = [rng.randrange(0, n, step) for n, step in zip(shape, steps, strict=True)]
            return start, [
                min(n - at, step * rng.randint(1, 6)) for n, at, step in zip(shape, start, steps, strict=True)
            ]

        h.write(dataset, np.full(shape, 1000, "i4"))
        for action in rng.choices(["whole", "part", "read", "flush", "shrink", "reopen"], [12, 3, 1, 2, 1, 2], k=12):
            start, count = area(action == "whole")
            if action in ("whole", "part"):
                h.write(dataset, np.full(count, 1000, "i4"), start)
            elif action == "read":
                h.read(dataset, start=start, count=count)
            elif action == "flush":
                h.Fflush(file, 0)
            elif action == "shrink" and shape[0] > 4:
                shape[0] -= 1
                h.Dset_extent(dataset, capi.dims(*shape))
            elif action == "reopen":
                h.Dclose(dataset)
                dataset = h.Dopen2(file, "x", access)
        h.Dclose(dataset)
        found[seed] = 1000 - h.read(dataset := h.Dopen2(file, "x", 0))
        h.Dclose(dataset)
        h.Fclose(file)
    return found


def test_no_chunk_passes_the_filter_more_often_than_on_stock(run, library):
    plugin = unruly.build(run, library, "ROUNDS", "PAUSE=0")
    stock = run.stock(play, library, plugin, range(300))
    outcome = run(play, library, plugin, range(300), parallel_filters=unruly.ID)
    assert [seed for seed, losses in outcome.value.items() if np.any(losses > stock[seed]) or losses.min() < 1] == []
    row = outcome.row()
    assert min(row["writes"].values()) > 900


@pytest.mark.parametrize(
    "then", ["close", "patch", "read", "shrink", "append", "flush and patch", "transform", "again"]
)
@pytest.mark.parametrize(
    "options", [hdf5plugin.Zfp(rate=6), hdf5plugin.SZ3(absolute=0.3), {"scaleoffset": 1}], ids=repr
)
def test_real_filters_end_with_stocks_very_values(run, options, then):
    def program(options, then):
        # Once a ragged chunk is stored, HDF5 can only be given its padding as the filter left it.
        values, seen = np.random.default_rng(0).normal(size=(24 if "flush" in then else 22, 40, 50)).cumsum(2), None
        with h5py.File("x.h5", "w", rdcc_nbytes=200_000) as f:
            x = f.create_dataset("x", data=values, chunks=(4, 20, 50), maxshape=(None, 40, 50), **options)
            if "flush" in then:
                f.flush()
            if "patch" in then:
                x[:, 3, 3] = 7
                x[-1, -1] = 5
            elif then == "read":
                seen = x[::3].tobytes()
            elif then == "shrink":
                x.resize(19, 0)
            elif then == "append":
                x.resize(24, 0)
                x[22:] = values[:2]
            elif then == "again":
                del x
                f["x"][...] = values[::-1]
            elif then == "transform":
                x[21, 39] = np.ones(50, "f2")
        with h5py.File("x.h5") as f:
            return seen, f["x"][...].tobytes()

    row = run.like_stock(program, dict(options), then).row()
    assert row["writes"]["accelerated"] == 1 and row["chunks_decoded"] >= 10


def test_a_reopened_dataset_gives_filtered_values_and_a_frame_loop_stays_accelerated(run):
    def program():
        values = np.random.default_rng(0).normal(size=(30, 40, 50))
        with h5py.File("x.h5", "w") as f:
            x = f.create_dataset("x", values.shape, "f4", chunks=(1, 40, 50), **hdf5plugin.Zfp(accuracy=0.1))
            for i in [*range(30), 29, 3]:
                x[i] = values[i]
                f.flush()
            del x
            return f["x"][...].tobytes()

    run.like_stock(program).assert_accelerated()
