"""Virtual datasets, whose sources take the hooked route."""

import os
import random

import capi
import h5py
import hdf5plugin
import numpy as np
import pytest
from test_hooked import spans_on_workers

MODULE = (40, 128, 256)


def make_source(path, seed, shape=MODULE, filters=None, **options):
    values = np.random.default_rng(seed).poisson(9, shape).astype("i4")
    filters = {"shuffle": True, "compression": 1} if filters is None else filters
    with h5py.File(path, "w", libver=("v110", "v110")) as f:
        f.create_dataset("x", data=values, **{"chunks": (1, *shape[1:]), **filters, **options})


def make_modules(layout, filters=None, folder="."):
    """Four modules. In the last two layouts, one has no file, and there are gaps."""
    places = {
        "stacked": ((40, 4, 128, 256), lambda k: np.s_[:, k]),
        "joined": ((160, 128, 256), lambda k: np.s_[40 * k : 40 * k + 40]),
        "interleaved": ((160, 128, 256), lambda k: np.s_[k::4]),
        "grid": ((40, 2, 3, 130, 256), lambda k: np.s_[:, k // 2, k % 2, 1:129]),
        "tiled": (
            (40, 270, 530),
            lambda k: np.s_[:, k // 2 * 140 : k // 2 * 140 + 128, k % 2 * 270 : k % 2 * 270 + 256],
        ),
    }
    shape, place = places[layout]
    os.makedirs(folder, exist_ok=True)
    virtual = h5py.VirtualLayout(shape, "i4")
    for k in range(4):
        if k != 1 or layout not in ("grid", "tiled"):
            make_source(f"{folder}/{k}.h5", k, filters=filters)
        virtual[place(k)] = h5py.VirtualSource(f"{k}.h5", "x", MODULE)
    with h5py.File(f"{folder}/all.h5", "w") as f:
        f.create_virtual_dataset("x", virtual, fillvalue=-3)


def read_parts(path, intent="r", count=6):
    import hashlib

    rng = random.Random(1)

    def part(n):
        start = rng.choice([0, 0, rng.randrange(n)])
        return rng.choice([start, slice(start, None), slice(start, rng.randint(start + 1, n)), slice(start, None, 3)])

    with h5py.File(path, intent) as f:
        x = f["x"]
        found = [x[...], x.astype("f8")[3:30], *(x[tuple(map(part, x.shape))] for _ in range(count))]
        open_ids = h5py.h5f.get_obj_count(h5py.h5f.OBJ_ALL, h5py.h5f.OBJ_FILE | h5py.h5f.OBJ_DATASET)
        return [hashlib.sha1(np.array(values)).digest() for values in found], open_ids


@pytest.mark.parametrize("layout", ["stacked", "joined", "interleaved", "grid", "tiled"])
def test_sources_are_decoded_ahead_and_named(run, layout):
    run.stock(make_modules, layout, None, "in a folder")
    outcome = run.like_stock(read_parts, "in a folder/all.h5", trace="trace.json")
    row = outcome.row()
    assert (row["route"], row["filters"], row["reads"]["hooked"]) == ("hooked", ["shuffle", "deflate"], 8)
    assert row["sources"] == [f"{k}.h5:x" for k in range(4)] and row["chunks_decoded"] >= 120
    assert spans_on_workers(run, "unfilter") > 0 and len(outcome.report["datasets"]) == 1


@pytest.mark.parametrize("filters", [hdf5plugin.Bitshuffle(), hdf5plugin.BZip2(1), {"scaleoffset": 0}], ids=repr)
def test_sources_with_other_filters(run, filters):
    run.stock(make_modules, "joined", dict(filters))
    assert run.like_stock(read_parts, "all.h5", "r", 1).row()["chunks_decoded"] >= 160


def test_sources_without_filters_are_not_said_to_have_been_looked_at(run):
    run.stock(make_modules, "joined", {})
    outcome = run.like_stock(read_parts, "all.h5")
    assert (outcome.row()["route"], len(outcome.row()["sources"])) == ("hdf5", 4)
    assert outcome.report["advice"] == ["Nothing was accelerated."]


def test_a_write_reaches_the_sources_and_a_writable_file_is_read(run):
    def program():
        with h5py.File("all.h5", "r+") as f:
            f["x"][30:90] = np.arange(60)[:, None, None]
        return read_parts("all.h5", "r+")

    run.stock(make_modules, "joined")
    expected = run.stock(program)
    run.stock(make_modules, "joined")
    outcome = run(program)
    assert outcome.value == expected == run.stock(read_parts, "all.h5")
    assert (outcome.row()["route"], outcome.row()["chunks_encoded"]) == ("hooked", 60)


def test_chunks_that_we_hold_for_a_source_are_read_through_a_read_only_file(run):
    def program():
        with h5py.File("2.h5", "r+") as source, h5py.File("all.h5") as f:
            x, found = f["x"], []
            for value in (7, 8):
                source["x"][5:30] = value
                found.append(x[...].sum(axis=(1, 2)).tolist())
            return found

    run.stock(make_modules, "joined")
    assert run.like_stock(program).row(file="all.h5")["reads"]["hooked"] == 2


def make_series(library, pattern):
    """An unlimited virtual dataset, over one growing source or a series of files."""
    h, unlimited = capi.Hdf5(library), (capi.UNLIMITED, 128, 256)
    virtual, source = h.space((0, 128, 256), unlimited), h.space(MODULE, None if "%" in pattern else unlimited)
    if "%" in pattern:
        h.Sselect_hyperslab(
            virtual,
            capi.SET,
            capi.dims(0, 0, 0),
            capi.dims(40, 1, 1),
            capi.dims(capi.UNLIMITED, 1, 1),
            capi.dims(*MODULE),
        )
    for space in () if "%" in pattern else (virtual, source):
        h.Sselect_hyperslab(space, capi.SET, capi.dims(0, 0, 0), None, capi.dims(1, 1, 1), capi.dims(*unlimited))
    creation = h.list("DATASET_CREATE", virtual=(virtual, pattern, "x", source))
    h.Dcreate2(h.create_file("all.h5"), "x", h.type("i4"), h.space((0, 128, 256), unlimited), 0, creation, 0)


@pytest.mark.parametrize("pattern", ["0.h5", "%b.h5"])
def test_an_unlimited_dataset_does_not_grow_because_we_looked_at_it(run, library, pattern):
    def program(library):
        import shutil

        h = capi.Hdf5(library)
        x = h.Dopen2(h.Fopen("all.h5", capi.READ_ONLY, 0), "x", 0)
        length = h.shape(x)[0]
        shutil.copy("1.h5", "2.h5")
        found = np.full((200, 128, 256), -1, "i4")
        h.Dread(x, h.type("i4"), capi.ALL, capi.ALL, 0, found)
        os.remove("2.h5")
        return length, found.sum(axis=(1, 2)).tolist()

    for k in range(2):
        run.stock(make_source, f"{k}.h5", k, MODULE, {"compression": 1, "maxshape": (None, 128, 256)})
    run.stock(make_series, library, pattern)
    outcome = run.like_stock(program, library)
    assert outcome.value[0] == outcome.row()["chunks_decoded"] == (80 if "%" in pattern else 40)


@pytest.mark.parametrize("second", [20, 60], ids=["overlapping", "apart"])
def test_gaps_are_filled_as_on_stock_whether_or_not_mappings_overlap(run, second):
    def program(second):
        make_source("0.h5", 0, (60, 128), chunks=(10, 128))
        virtual, source = h5py.VirtualLayout((second + 80, 2, 128), "i4"), h5py.VirtualSource("0.h5", "x", (60, 128))
        virtual[:60, 0] = virtual[second : second + 60, 0] = virtual[:60, 1] = source
        with h5py.File("all.h5", "w") as f:
            f.create_virtual_dataset("x", virtual, fillvalue=-3)
        with h5py.File("all.h5") as f:
            f["x"].read_direct(found := np.full(virtual.shape, 777, "i4"))
            return found.tolist()

    run.like_stock(program, second).assert_hooked("virtual dataset", file="all.h5")


@pytest.mark.parametrize("options", [{"chunks": None}, {"chunks": (40, 64, 64), **hdf5plugin.BZip2(1)}], ids=str)
def test_a_source_may_be_replaced_while_its_virtual_dataset_is_open(run, options):
    def program(options):
        make_modules("joined")
        make_source("new.h5", 9, filters=options)
        with h5py.File("all.h5", rdcc_nbytes=1 << 20) as f:
            x = f["x"]
            x[:20]
            os.replace("new.h5", "0.h5")
            return x[20:].sum(axis=(1, 2)).tolist()

    assert run.like_stock(program, options).row(file="all.h5")["chunks_decoded"] >= 120


def test_the_workers_take_no_descriptor_that_hdf5_needs_for_a_source(run):
    """HDF5 would take that source for a missing one, and give its fill value."""

    def program():
        import ctypes
        import struct

        libc, opens_and_closes = ctypes.CDLL(None), 0x38
        libc.inotify_add_watch(watcher := libc.inotify_init(), b"3.h5", opens_and_closes)
        with h5py.File("all.h5") as f:
            f["x"][...]
        return sum(mask == 0x20 for _, mask, *_ in struct.iter_unpack("4I", os.read(watcher, 1 << 16)))

    run.stock(make_modules, "stacked")
    outcome = run(program, trace="trace.json")
    # The calling thread opens it once for HDF5, and once for us. Two events in a row may be merged.
    assert outcome.value <= 2 and spans_on_workers(run, "unfilter") > 0


def test_the_last_block_of_an_unlimited_mapping_counts_as_an_overlap_even_if_it_is_cut_short(run):
    def program():
        creation, endless = h5py.h5p.create(h5py.h5p.DATASET_CREATE), h5py.h5s.UNLIMITED
        creation.set_fill_value(np.array(-3, "i4"))

        def slab(shape, *selection):
            (space := h5py.h5s.create_simple(shape, (endless, *shape[1:]))).select_hyperslab(*selection)
            return space

        shape, source = (27, 2, 1024), (15, 1024)
        make_source("0.h5", 0, source, chunks=(5, 1024), maxshape=(None, 1024))
        blocks = slab(shape, (0, 0, 0), (endless, 1, 1), (22, 1, 1), (10, 1, 1024))
        creation.set_virtual(blocks, b"0.h5", b"x", slab(source, (0, 0), (1, 1), (1, 1), (endless, 1024)))
        for start in [(12, 0, 0), (0, 1, 0)]:
            creation.set_virtual(slab(shape, start, (15, 1, 1024)), b"0.h5", b"x", slab(source, (0, 0), source))
        with h5py.File("all.h5", "w") as f:
            h5py.h5d.create(f.id, b"x", h5py.h5t.NATIVE_INT32, slab(shape, (0, 0, 0), shape), creation)
        with h5py.File("all.h5") as f:
            f["x"].read_direct(found := np.full(shape, 777, "i4"), np.s_[:27])
            return found[:, :, 0].tolist()

    run.like_stock(program).assert_hooked("virtual dataset", file="all.h5")
