"""Each filter, type and selection, against stock HDF5 in both directions."""

import itertools

import capi
import hosts
import numpy as np
import pytest
from capi import DEFLATE, FLETCHER32, LZ4, SHUFFLE, ZSTD

FILTERS = [(DEFLATE, 5), (SHUFFLE,), (FLETCHER32,), (LZ4, 0), (ZSTD, 3)]
PIPELINES = [
    *(order for n in (1, 2, 5) for order in itertools.permutations(FILTERS, n)),
    *(((DEFLATE, level),) for level in (0, 1, 9)),
    *(((LZ4, block),) for block in (1, 1000)),
    *(((ZSTD, level),) for level in (0, 19, 2**32 - 5)),
    ((LZ4,),),
    ((LZ4, 0, 0),),
    ((ZSTD, 3, 0),),
    ((ZSTD,),),
    ((DEFLATE, 1), (DEFLATE, 9)),
]


def half_noise():
    values = np.random.default_rng(0).integers(0, 2**31, (37, 70), "i4")
    values[:20] %= 5
    return values


def write_pipelines(library):
    h = capi.Hdf5(library, plugins=True)
    file = h.create_file("x.h5")
    for i, filters in enumerate(PIPELINES):
        h.write(h.create(file, f"x{i}", (37, 70), (10, 33), filters=filters), half_noise())


def wrong_pipelines(library):
    h = capi.Hdf5(library, plugins=True)
    file = h.Fopen("x.h5", capi.READ_ONLY, 0)
    return [p for i, p in enumerate(PIPELINES) if not np.array_equal(h.read(h.Dopen2(file, f"x{i}", 0)), half_noise())]


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("level", [1, 4, 6, 9])
def test_real_arrays_are_as_small_as_zlib_makes_them(run, shared, level, shuffle):
    def program(folder, level, shuffle):
        import h5py

        sizes = []
        with h5py.File("x.h5", "w") as f:
            for path in sorted(folder.iterdir()):
                values = np.load(path)["values"].ravel()[: 1 << 19]
                x = f.create_dataset(path.stem, data=values, chunks=(1 << 18,), compression=level, shuffle=shuffle)
                sizes.append(x.id.get_storage_size())
        return sizes

    stock, outcome = (
        run.stock(program, shared / "arrays", level, shuffle),
        run(program, shared / "arrays", level, shuffle),
    )
    ratios = np.divide(outcome.value, stock)
    assert outcome.total("chunks_encoded") == 8
    assert ratios.max() <= 1.03 and ratios.prod() <= 1


@pytest.mark.parametrize("filters", [capi.GZIP, ((capi.DEFLATE, 1),), ((capi.LZ4, 0),), ((capi.LZ4, 5000),)], ids=str)
def test_a_large_chunk_in_parts_is_read_by_stock_and_is_the_same_at_any_thread_count(run, filters):
    def program(library, filters, writing):
        h, values = capi.Hdf5(library, plugins=True), (np.arange(1_700_001) ** 2 >> 22).astype("i4")
        if not writing:
            return np.array_equal(h.read(h.Dopen2(h.Fopen("x.h5", capi.READ_ONLY, 0), "x", 0)), values)
        h.write(dataset := h.create(h.create_file("x.h5"), "x", values.shape, values.shape, filters=filters), values)
        return h.read_chunk(dataset, (0,))

    library, settings = hosts.library("h5py"), [{"threads": 1}, {"threads": 5}, {"threads": 2, "memory": 1}]
    outcomes = [run(program, library, filters, True, **each) for each in settings]
    outcomes[1].assert_accelerated()
    assert len({outcome.value for outcome in outcomes}) == 1
    assert run.stock(program, library, filters, False)


def test_stock_reads_our_filters_in_any_order_and_we_read_stocks(run, library):
    assert run(write_pipelines, library).total("chunks_encoded") == 12 * len(PIPELINES)
    assert run.stock(wrong_pipelines, library) == []
    run.stock(write_pipelines, library)
    outcome = run(wrong_pipelines, library)
    assert (outcome.value, outcome.total("chunks_decoded")) == ([], 12 * len(PIPELINES))


def test_shuffle_and_fletcher32_store_stocks_very_bytes(run, library):
    def program(library):
        h, found = capi.Hdf5(library), []
        file = h.create_file("x.h5")
        for size in (1, 2, 3, 4, 8, 16, 21):
            values = np.random.default_rng(size).integers(0, 256, 5001 * size, "u1").view(f"S{size}")
            dataset = h.create(file, f"x{size}", (5001,), (4999,), values.dtype, ((FLETCHER32,), (SHUFFLE,)))
            h.write(dataset, values)
            h.Dflush(dataset)
            found += [h.read_chunk(dataset, (0,)), h.read_chunk(dataset, (4999,))]
        return found

    assert run.like_stock(program, library).total("chunks_encoded") == 14


def test_every_fixed_size_type_is_accelerated(run):
    def program(mode):
        import h5py

        padded = np.dtype([("a", "u1"), ("b", ">f8", (2,)), ("c", [("d", "S3"), ("e", "?")])], align=True)
        dtypes = [*"?bHiqefdgFD", ">i2", ">f8", "S7", "V5", padded, h5py.enum_dtype({"a": 0, "b": 1}), ("f4", (2, 3))]
        with h5py.File("x.h5", mode) as f:
            if mode == "w":
                f["committed"] = np.dtype("i2,f4")
                for i, dtype in enumerate([*dtypes, f["committed"]]):
                    x = f.create_dataset(f"x{i}", (21, 10), dtype, chunks=(4, 7), compression="gzip", shuffle=True)
                    x[1:] = (
                        np.random.default_rng(i)
                        .integers(0, 2, 200 * x.dtype.itemsize, "u1")
                        .view(x.dtype.base)
                        .reshape(20, 10, *x.dtype.shape)
                    )
            return [f[f"x{i}"][...].tobytes() for i in range(len(dtypes) + 1)]

    outcome = run.like_stock(program, "w")
    assert run.stock(program, "r") == outcome.value
    assert [(row["route"], row["chunks_encoded"]) for row in outcome.report["datasets"]] == [("direct", 12)] * 19


def test_numpy_style_selections_are_accelerated(run):
    def program():
        import h5py

        values = np.arange(20 * 30 * 8.0).reshape(20, 30, 8)
        picks = [np.s_[:, 5, 5], np.s_[::2, ::4], np.s_[[1, 4, 5, 17]], np.s_[3:9, [0, 2, 29]], values % 7 == 0]
        with h5py.File("x.h5", "w") as f:
            x = f.create_dataset("x", values.shape, "f4", chunks=(3, 7, 5), compression="gzip", fillvalue=-1)
            for pick in picks:
                x[pick] = values[pick]
            x[10:12] = 5
            f.flush()
            into = np.zeros((9, 70, 8))
            x.read_direct(into, np.s_[2:6], np.s_[1::2, 3:63:2])
            return [x[pick].tolist() for pick in [*picks, ...]], into.tolist()

    run.like_stock(program).assert_accelerated()


def test_the_highest_rank_and_an_offset_selection_are_accelerated(run, library):
    def program(library):
        h, shape = capi.Hdf5(library), (3, *[1] * 28, 2, 5)
        dataset = h.create(h.create_file("x.h5"), "x", shape, (2, *[1] * 29, 3))
        space = h.slab(shape, [0] * 31, (2, *[1] * 28, 2, 3))
        h.Soffset_simple(space, capi.dims(1, *[0] * 29, 2))
        h.Dwrite(dataset, h.type("i4"), capi.BLOCK, space, 0, np.arange(12, dtype="i4"))
        return h.read(dataset).tolist()

    run.like_stock(program, library).assert_accelerated()


def test_a_point_named_twice_keeps_its_last_value_and_does_not_count_as_two(run, library):
    def program(library):
        h = capi.Hdf5(library)
        h.write(dataset := h.create(h.create_file("x.h5"), "x", (6,), (3,)), np.arange(6, dtype="i4"))
        h.Dflush(dataset)
        h.Sselect_elements(space := h.space((6,)), capi.SET, 3, capi.dims(1, 2, 1))
        h.Dwrite(dataset, h.type("i4"), capi.BLOCK, space, 0, np.array([10, 20, 30], "i4"))
        return h.read(dataset).tolist()

    assert run.like_stock(program, library).value == [0, 30, 20, 3, 4, 5]


@pytest.mark.parametrize("library", ["1.14.6", "2.2", "h5py"], indirect=True)
def test_a_multi_call_is_split_between_us_and_hdf5(run, library):
    def program(library):
        h = capi.Hdf5(library)
        file, values, found = h.create_file("x.h5"), np.arange(30, dtype="i4").reshape(3, 10), np.zeros((3, 10), "i4")
        datasets = [h.create(file, name, (10,), (4,), filters=() if name == "y" else capi.GZIP) for name in "xyz"]
        stranger = h.create(h.create_file("other.h5"), "w", (10,), (4,))

        def call(function, datasets, rows):
            ids = [np.array(column, "i8") for column in (datasets, [h.type("i4")] * 3, [0] * 3, [0] * 3)]
            return capi.attempt(function, 3, *ids, 0, capi.dims(*(row.ctypes.data for row in rows)))

        errors = call(h.Dwrite_multi, datasets, values), call(h.Dread_multi, datasets, found)
        return errors, found.tolist(), call(h.Dwrite_multi, [*datasets[:2], stranger], values)[0]

    outcome = run.like_stock(program, library)
    assert outcome.value[:2] == (([], []), np.arange(30).reshape(3, 10).tolist())
    outcome.assert_accelerated("/z")
    assert outcome.row("/y")["forwarded_because"] == {"no filters": 3}
