"""No more work, memory or file space than on stock HDF5, counted in chunks and bytes."""

import json
import os

import capi
import h5py
import numpy as np
import pytest

GZIP = {"compression": "gzip", "compression_opts": 1, "shuffle": True}
MIB = 1 << 20


def write_frames(count, side=512, name="x"):
    """Frames of one chunk each, and of 1 MiB by default. A frame's first element is its number."""
    with h5py.File("x.h5", "a") as f:
        x = f.create_dataset(name, (count, side, side), "i4", chunks=(1, side, side), **GZIP)
        x[:, 0, 0] = np.arange(count)


def read_corners(order, name="x"):
    with h5py.File("x.h5") as f:
        x = f[name]
        assert [x[i, 0, 0] for i in order] == list(order)


def test_reads_that_seldom_come_back_earn_no_cache_and_those_that_do_earn_it(run):
    run.stock(write_frames, 1200)
    rng = np.random.default_rng(0)
    for order in (range(1200), rng.integers(0, 1200, 1200)):
        outcome = run(read_corners, list(order))
        outcome.assert_accelerated()
        assert outcome.report["peak_bytes"] < 40 * MIB
    assert 60 <= run(read_corners, list(rng.integers(0, 60, 1200) * 20)).row()["chunks_decoded"] < 120


def test_a_cache_that_is_no_longer_hit_gives_its_memory_back(run):
    def program():
        def resident():
            with open("/proc/self/statm") as status:
                return int(status.read().split()[1]) * os.sysconf("SC_PAGESIZE")

        with h5py.File("x.h5") as f:
            x, sizes = f["x"], [resident()]
            for order in (list(range(100)) * 3, range(100, 500)):
                assert [x[i, 0, 0] for i in order] == list(order)
                sizes.append(resident())
        return [(size - sizes[0]) // MIB for size in sizes[1:]]

    run.stock(write_frames, 500)
    grown, shrunk = run(program).value
    assert grown > 90 and shrunk < 48


def test_touching_a_chunk_again_claims_no_more_memory(run):
    def program():
        with h5py.File("x.h5") as f:
            small = [f[f"small{i}"] for i in range(50)]
            assert not any(x[0, row % 64, 1] for row in range(600) for x in small)
            assert list(f["x"][:, 0, 0]) == list(range(300))

    def prepare():
        write_frames(300)
        for i in range(50):
            write_frames(600, 64, f"small{i}")

    run.stock(prepare)
    outcome = run(program)
    assert outcome.total("chunks_decoded") == 350 and outcome.report["peak_bytes"] < 32 * MIB


def test_a_scan_of_one_dataset_evicts_nothing_that_hdf5_would_keep_for_another(run):
    def program():
        with h5py.File("x.h5") as f:
            x, table = f["x"], f["table"]
            for first in range(0, 120, 30):
                x[first : first + 30, 0, 0], table[:, 0, 0]

    run.stock(write_frames, 120)
    run.stock(write_frames, 6, 512, "table")
    assert run(program, threads=1).row("/table")["chunks_decoded"] == 6


def test_passes_over_a_part_that_hdf5_would_cache_decode_it_once(run):
    def program():
        with h5py.File("x.h5") as f:
            x = f["x"]
            return [x[i][0, 0] for _ in range(10) for i in range(100)]

    run.stock(write_frames, 1000, 128)
    assert run.like_stock(program, threads=1).row()["chunks_decoded"] == 100


def test_how_far_reads_run_ahead_has_no_bearing_on_the_file(run):
    def program():
        with h5py.File("x.h5", "w") as f:
            f.create_dataset("sparse", (200, 64), "i4", chunks=(1, 64), **GZIP)
            x = f.create_dataset("x", (60, 64), "i4", chunks=(1, 64), **GZIP)
            x[...] = np.arange(64)
            x.id.write(h5py.h5s.ALL, h5py.h5s.ALL, np.arange(60 * 64, dtype="f2").reshape(60, 64))
            for i in range(200):
                f["sparse"][i]
                f["sparse"][199, i % 64] = x[i % 60, 0]
                f[f"y{i}"] = np.arange(999)
        with open("x.h5", "rb") as file:
            return file.read()

    assert len({run(program, threads=threads).value for threads in (1, 2, 8)}) == 1


@pytest.mark.parametrize("hindrance", ["callback", "damaged chunk"])
def test_outdated_values_do_not_fail_the_read_of_a_virtual_dataset(run, library, hindrance):
    def program(library, hindrance):
        import ctypes

        h, aborts = capi.Hdf5(library), ctypes.CFUNCTYPE(ctypes.c_int)(lambda: -1)
        x, creation = h.create(h.create_file("x.h5"), "x", (16,), (8,)), h.list("DATASET_CREATE")
        h.write(x, np.full(16, 1 << 20, "i4"))
        h.Dflush(x)
        if hindrance == "damaged chunk":
            h.write_chunk(x, (0,), bytes(30))
        h.Pset_virtual(creation, h.space((16,)), "x.h5", "x", h.space((16,)))
        view = h.Dcreate2(h.create_file("top.h5"), "view", h.type("i4"), h.space((16,)), 0, creation, 0)
        h.write(x, np.arange(16, dtype="i4"))
        transfer = h.list("DATASET_XFER", type_conv_cb=(aborts, None)) if hindrance == "callback" else 0
        h.Dread(view, h.type("i1"), capi.ALL, capi.ALL, transfer, values := np.zeros(16, "i1"))
        return values.tolist(), h.Eget_num(0)

    outcome = run(program, library, hindrance)
    outcome.assert_accelerated()
    assert outcome.value == (list(range(16)), 0)


def test_a_virtual_read_is_repeated_until_it_meets_no_new_source(run):
    def program():
        def virtual(file, *sources):
            layout = h5py.VirtualLayout((8 * len(sources),), "i4")
            for i, source in enumerate(sources):
                layout[8 * i : 8 * i + 8] = h5py.VirtualSource(source)
            return file.create_virtual_dataset("view", layout)

        with h5py.File("a.h5", "w") as f, h5py.File("b.h5", "w") as g, h5py.File("m.h5", "w") as m:
            a, b = (file.create_dataset("x", (8,), "i4", chunks=(4,), **GZIP) for file in (f, g))
            a.id.write_direct_chunk((0,), bytes(30))
            with h5py.File("top.h5", "w") as top:
                view = virtual(top, a, virtual(m, b))
                a[...], b[...] = np.full(8, 1, "i4"), np.full(8, 2, "i4")
                return view[...].tolist()

    outcome = run(program)
    outcome.assert_accelerated(file="b.h5")
    assert outcome.value == [1] * 8 + [2] * 8


@pytest.mark.parametrize("lengths", [(16, 17), (2, 40)], ids=["equal", "varied"])
def test_reading_ahead_of_batches_wastes_little(run, lengths):
    rng = np.random.default_rng(0)
    order = [first + i for first in range(0, 6000, 128) for i in range(rng.integers(*lengths))]
    run.stock(write_frames, 6100, 128)
    outcome = run(read_corners, order)
    assert len(order) <= outcome.row()["chunks_decoded"] < 1.3 * len(order) and outcome.report["peak_bytes"] < 16 * MIB


@pytest.mark.parametrize("filters", [GZIP, {"fletcher32": True}], ids=["deflate", "checksum"])
@pytest.mark.parametrize("rows", [1024, 100])
def test_overwrites_that_hdf5s_cache_would_absorb_are_absorbed(run, filters, rows):
    def program(filters, rows):
        with h5py.File("x.h5", "w") as f:
            every = [f.create_dataset(f"x{i}", (1024, 1024), "i4", chunks=(256, 1024), **filters) for i in range(40)]
            for step in range(6):
                for x in every:
                    for row in range(0, 1024, rows):
                        x[row : row + rows] = np.full((min(rows, 1024 - row), 1024), step, "i4")

    def has_last_step():
        with h5py.File("x.h5") as f:
            return all((x[...] == 5).all() for x in f.values())

    assert 160 <= run(program, filters, rows).total("chunks_encoded") <= 2 * 160
    assert run.stock(has_last_step)


def test_the_first_large_write_to_a_file_is_not_copied_and_later_ones_return_early(run):
    def program(steps):
        with h5py.File("x.h5", "w") as f:
            for step in range(steps):
                f.create_dataset(f"x{step}", data=np.ones((48, MIB), "u1"), chunks=(1, MIB), compression=0)
            return os.path.getsize("x.h5") // MIB

    once = run(program, 1)
    assert (once.value, once.total("chunks_encoded")) == (48, 48) and once.report["peak_bytes"] < 24 * MIB
    assert run(program, 2).value == 48


@pytest.mark.parametrize(("step", "held"), [(1, 8), (6, 12)])
def test_a_loop_of_deflated_writes_holds_eight_mib_or_two_calls(run, step, held):
    def program(step):
        with h5py.File("x.h5", "w") as f:
            x = f.create_dataset("x", (48, MIB), "u1", chunks=(1, MIB), compression=0)
            for i in range(0, 48, step):
                x[i : i + step] = np.full((step, MIB), i, "u1")
            return os.path.getsize("x.h5") // MIB

    def last_column():
        with h5py.File("x.h5") as f:
            return f["x"][:, -1].tolist()

    outcome = run(program, step)
    assert (outcome.value, outcome.total("chunks_encoded")) == (48 - held, 48)
    assert outcome.report["peak_bytes"] < (held + step + 8) * MIB
    assert run.stock(last_column) == [i - i % step for i in range(48)]


@pytest.mark.parametrize(("side", "parts"), [(256, 2), (512, 4)])
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_flushed_frame_is_deflated_in_parts_and_gives_the_same_file_on_any_threads(run, side, parts, shuffle):
    def program(side, shuffle):
        values = np.cumsum(np.random.default_rng(0).integers(-3, 4, (5, side, side), "i4"), axis=2, dtype="i4")
        with h5py.File("x.h5", "w") as f:
            x = f.create_dataset("x", values.shape, "i4", chunks=(1, side, side), compression=4, shuffle=shuffle)
            for i, frame in enumerate(values):
                x[i] = frame
                f.flush()
        return values

    def read():
        with h5py.File("x.h5") as f:
            return f["x"][...]

    files = set()
    for threads in (1, 2, 5):
        outcome = run(program, side, shuffle, threads=threads, trace="t.json")
        outcome.assert_accelerated()
        files.add((run.folder / "x.h5").read_bytes())
        # Beside the parts, a chunk has one span for its filters, and may have one for a shuffle that copies it.
        spans = sum(event["name"] == "filter" for event in json.loads((run.folder / "t.json").read_text()))
        assert 5 * (parts + 1) <= spans <= 5 * (parts + 2)
    assert len(files) == 1 and np.array_equal(run.stock(read), outcome.value)


@pytest.mark.parametrize("between", ["refresh", "own refresh", "virtual", "virtual refresh", "copy", "delete", "other"])
def test_a_barrier_leaves_other_files_alone(run, between):
    def program(between):
        with h5py.File("other.h5", "w") as g:
            g.create_dataset("y", data=np.arange(3), **GZIP)
            layout = h5py.VirtualLayout((3,), "i8")
            layout[:] = h5py.VirtualSource(g["y"])
            g.create_virtual_dataset("v", layout)
        with (
            h5py.File("x.h5") as r,
            h5py.File("w.h5", "w") as w,
            h5py.File("other.h5") as g,
            h5py.File("s.h5", "w") as s,
        ):
            out, y, v = w.create_dataset("out", (100, 8), "i4", chunks=(100, 8), **GZIP), g["y"], g["v"]
            for i in range(100):
                out[i] = np.full(8, r["x"][0, 0, 0] + i + y[0])
                {
                    "refresh": y.refresh,
                    "own refresh": out.refresh,
                    "virtual": lambda: v[0],
                    "virtual refresh": v.refresh,
                    "copy": lambda i=i: g.copy("y", s, f"y{i}"),
                    "delete": lambda: (s.create_group("g"), s.pop("g")),
                    "other": lambda: h5py.h5o.set_comment(s.id, b"") or s.id.get_vfd_handle(),
                }[between]()
            return out[:, 0].tolist()

    run.stock(write_frames, 1)
    outcome = run.like_stock(program, between)
    outcome.assert_accelerated("/out")
    assert (outcome.row("/out")["chunks_encoded"], outcome.row()["chunks_decoded"]) == (1, 1)


@pytest.mark.parametrize("way", ["name", "symlink", "external link", "nested", "pattern", "closed handle"])
def test_a_virtual_dataset_sees_held_data_however_it_reaches_its_source(run, library, way):
    def program(library, way):
        h = capi.Hdf5(library)

        def virtual(file, name, source, dataset):
            creation, space = h.list("DATASET_CREATE"), h.space((8,))
            if "%b" in source:
                space = h.space((8,), (capi.UNLIMITED,))
                h.Sselect_hyperslab(
                    space, capi.SET, capi.dims(0), capi.dims(8), capi.dims(capi.UNLIMITED), capi.dims(8)
                )
            h.Pset_virtual(creation, space, source, dataset, h.space((8,)))
            return h.Dcreate2(file, name, h.type("i4"), space, 0, creation, 0)

        source, middle, top = (h.create_file(name) for name in ("x0.h5", "middle.h5", "top.h5"))
        x = h.create(source, "x", (8,), (8,), maxshape=(capi.UNLIMITED,))
        os.path.lexists("link.h5") or os.symlink("x0.h5", "link.h5")
        h.Lcreate_external("x0.h5", "x", middle, "external", 0, 0)
        h.Dclose(virtual(middle, "nested", "x0.h5", "x"))
        names = {"symlink": ("link.h5", "x"), "external link": ("middle.h5", "external"), "pattern": ("x%b.h5", "x")}
        view = virtual(top, "view", *{**names, "nested": ("middle.h5", "nested")}.get(way, ("x0.h5", "x")))
        if way == "closed handle":
            h.Fclose(source)
        found = []
        for step in (1, 2, 3):
            h.write(x, np.full(3, step, "i4"), (step,))
            h.Dread(view, h.type("i4"), capi.BLOCK, h.slab((8,), (0,), (8,)), 0, values := np.zeros(8, "i4"))
            found.append(values.tolist())
        return found

    outcome = run.like_stock(program, library, way)
    outcome.assert_accelerated(file="x0.h5")
    assert outcome.value[-1] == [0, 1, 2, 3, 3, 3, 0, 0]


@pytest.mark.parametrize("filters", [capi.GZIP, ()], ids=["filtered", "plain"])
def test_tiny_calls_are_right_whether_they_stay_or_wander(run, library, filters):
    def program(library, filters):
        h, model = capi.Hdf5(library), np.zeros(6000, "i4")
        dataset = h.create(file := h.create_file("x.h5"), "x", (3000,), (1000,), filters=filters, maxshape=(6000,))
        h.write(dataset, model[:3000])
        for lap, stride, extent in ((1, 1, 3000), (2, 1009, 6000), (3, 7, 2500), (4, 1009, 6000)):
            h.Dset_extent(dataset, capi.dims(extent))
            model[extent:] = 0
            for i in range(1500):
                at = i * stride % extent
                assert h.read(dataset, ["i4", "f8"][i % 2], start=[at], count=[1]) == model[at]
                model[at] += lap * i
                h.write(dataset, model[at : at + 1], [at])
            assert capi.attempt(
                h.Dread, dataset, h.type("i4"), capi.BLOCK, h.slab((extent,), (extent,), (1,)), 0, model
            )
        h.Dclose(dataset), h.Fclose(file)
        return model.tolist()

    # With a report, the short way times and counts more.
    for report in ({"report": ""}, {}):
        outcome = run(program, library, filters, **report)
        assert outcome.value == np.ravel(run.stock(capi.contents, library, "x.h5")).tolist()
    row = outcome.row()
    assert not filters or (row["writes"]["forwarded"], row["reads"]["accelerated"], row["hooked_because"]) == (
        0,
        6000,
        {},
    )


def test_reads_of_unwritten_chunks_go_to_hdf5_until_stored_ones_are_met(run):
    def program():
        with h5py.File("x.h5", "w") as f:
            f.create_dataset("x", (600, 8), "i4", chunks=(1, 8), fillvalue=7, **GZIP)[300:] = 1
        with h5py.File("x.h5") as f:
            x = f["x"]
            found = [x[i, 3] for i in range(600)]
        with h5py.File("x.h5", "r+") as f:
            x = f["x"]
            found += [x[i, 3] for i in (0, 1, 2, 0)]
            x[0, 3], x[1] = 2, 3
            return [*found, x[0, 2:4].tolist(), x[1, 3], x[2, 3]]

    row = run.like_stock(program).row()
    assert 230 < row["forwarded_because"]["reads chunks that were never written"] < 330 and row["chunks_decoded"] > 260


@pytest.mark.parametrize("chunks", [(3000, 1), (700, 3), (40, 50, 1)], ids=str)
@pytest.mark.parametrize("memory_type", ["i2", "f8"])
def test_narrow_chunks_are_written_and_read_rightly(run, chunks, memory_type):
    def program(chunks, memory_type):
        shape = (*(3 * size - 7 for size in chunks[:-1]), 37)
        values = np.random.default_rng(0).integers(0, 999, shape).astype(memory_type)
        with h5py.File("x.h5", "w") as f:
            x = f.create_dataset("x", shape, "i2", chunks=chunks, fillvalue=258, **GZIP)
            x[..., :30] = values[..., :30]
            values[..., 30:] = 258
        with h5py.File("x.h5") as f:
            x = f["x"].astype(memory_type)
            return [np.array_equal(x[part], values[part]) for part in (np.s_[5::2, ..., 9:20], ..., ..., np.s_[..., 4])]

    outcome = run(program, chunks, memory_type)
    outcome.assert_accelerated()
    assert all(outcome.value)


@pytest.mark.parametrize("filters", [{}, {"fletcher32": True}], ids=["deflate", "with a checksum"])
def test_writing_back_the_same_values_leaves_the_file_as_it_is_and_other_values_are_stored(run, filters):
    def prepare(filters):
        values = np.random.default_rng(0).normal(280, 1, (12, 20_000))
        with h5py.File("x.h5", "w") as f:
            x = f.create_dataset("x", data=values, chunks=(1, 20_000), compression=0, **filters)
            # Another encoder's chunks, which are smaller than ours.
            better = f.create_dataset("better", data=values, chunks=x.chunks, compression=9, **filters)
            for i in range(12):
                x.id.write_direct_chunk((i, 0), better.id.read_direct_chunk((i, 0))[1])

    def rewrite(change):
        with h5py.File("x.h5", "r+") as f:
            values = f["x"][...]
            values[::5, 77] += change
            f["x"][...] = values
        with h5py.File("x.h5") as f:
            return np.array_equal(f["x"], values), os.path.getsize("x.h5")

    def stored():
        with h5py.File(run.folder / "x.h5") as f:
            return {f["x"].id.read_direct_chunk((i, 0)) for i in range(12)}

    run.stock(prepare, filters)
    size, before = os.path.getsize(run.folder / "x.h5"), stored()
    outcome = run(rewrite, 0)
    assert outcome.value == (True, size) and outcome.row()["chunks_encoded"] == 12
    assert stored() == before
    assert run(rewrite, 1).value[0]
