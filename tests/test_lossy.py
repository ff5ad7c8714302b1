"""A lossy filter gives stock HDF5's very values, since HDF5 decides when each chunk passes through it."""

import hashlib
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


def test_each_chunk_passes_the_filter_as_often_as_on_stock(run, library):
    plugin = unruly.build(run, library, "ROUNDS", "PAUSE=0")
    stock = run.stock(play, library, plugin, range(300))
    outcome = run(play, library, plugin, range(300), parallel_filters=unruly.ID)
    assert [seed for seed, losses in outcome.value.items() if not np.array_equal(losses, stock[seed])] == []
    outcome.assert_hooked("lossy filter")


FILTERS = {
    "zfp": [hdf5plugin.Zfp(rate=5.5), hdf5plugin.Zfp(accuracy=0.1), hdf5plugin.Zfp(precision=13)],
    "sz3": [hdf5plugin.SZ3(absolute=0.3), hdf5plugin.SZ3(relative=1e-3)],
    "scaleoffset": [{"scaleoffset": 1}, {"scaleoffset": 2, "compression": 1}],
}
CHUNKS = [(1, 40, 50), (4, 20, 50), (3, 16, 32), (8, 96, 70)]
# With three sides over 1, SZ3's choice of predictor depends on uninitialised bytes, so stock differs from itself.
FLAT_CHUNKS = [(1, 40, 50), (24, 1, 90), (20, 32, 1), (8, 1, 700)]


def real_script(name, seed):
    """Returns a digest of each read, and last of the file's values."""
    rng, numbers, seen = random.Random(seed), np.random.default_rng(seed), []
    chunks = rng.choice(FLAT_CHUNKS if name == "sz3" else CHUNKS)
    shape = [rng.randint(n + 1, 3 * n + 2) for n in chunks]
    dtype, cache = rng.choice(["f4", "f8"]), rng.choice([0, 50_000, 1 << 20, 1 << 24])

    def values(count):
        made = numbers.normal(size=count).cumsum(2).astype(rng.choice([dtype, dtype, "f8", "f2"]))
        if name == "zfp" and rng.random() < 0.15:
            made *= np.finfo(made.dtype).tiny * rng.choice([1e-3, 1, 1e6])
        elif name == "zfp" and rng.random() < 0.1:
            made.flat[rng.randrange(made.size)] = rng.choice([np.nan, np.inf])
        return made

    def area(steps):
        starts = [rng.randrange(0, n, step) for n, step in zip(x.shape, steps, strict=True)]
        return tuple(slice(at, at + step * rng.randint(1, 4)) for at, step in zip(starts, steps, strict=True))

    with h5py.File("x.h5", "w", rdcc_nbytes=cache) as f:
        options = {"chunks": chunks, "maxshape": (None, *shape[1:]), **rng.choice(FILTERS[name])}
        x = f.create_dataset("x", data=values(shape), dtype=dtype, **options)
        for action in rng.choices(["whole", "part", "frames", "read", "flush", "resize", "reopen"], k=10):
            where = area(chunks if action == "whole" else (1, 7, 9))
            if action in ("whole", "part"):
                x[where] = values(np.empty(x.shape, "u1")[where].shape)
            elif action == "frames":
                for i, frame in enumerate(values(x.shape)):
                    x[i] = frame
            elif action == "read":
                seen.append(x[rng.choice([where, ...])])
            elif action == "flush":
                f.flush()
            elif action == "resize":
                x.resize(max(1, len(x) + rng.randint(-3, 3)), 0)
            else:
                del x
                x = f["x"]
    with h5py.File("x.h5") as f:
        return [hashlib.sha1(array).hexdigest() for array in (*seen, f["x"][...])]


@pytest.mark.parametrize("name", FILTERS)
def test_random_scripts_on_real_filters_give_stocks_very_values(run, name):
    def program(name):
        return {seed: real_script(name, seed) for seed in range(60)}

    stock, outcome = run.stock(program, name), run(program, name)
    assert [seed for seed in stock if outcome.value[seed] != stock[seed]] == []
    assert outcome.total("chunks_encoded") > 1000 and "lossy filter" in outcome.report["datasets"][0]["hooked_because"]
