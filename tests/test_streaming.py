"""Chunks held across calls: what that saves, and when they are stored."""

import os

import capi
import h5py
import numpy as np
import pytest

GZIP = {"compression": "gzip", "compression_opts": 1, "shuffle": True}


def frames(count):
    return np.random.default_rng(0).integers(0, 99, (count, 64, 64), "i4")


def holds_frames(count, path="x.h5"):
    with h5py.File(path) as f:
        return np.array_equal(f["x"], frames(count))


def append(count, reopen=False, **options):
    with h5py.File("x.h5", "w", **options) as f:
        x = f.create_dataset("x", (0, 64, 64), "i4", maxshape=(None, 64, 64), chunks=(16, 16, 16), **GZIP)
        x = None if reopen else x
        for i, frame in enumerate(frames(count)):
            (x or f["x"]).resize(i + 1, 0)
            (x or f["x"])[i] = frame


@pytest.mark.parametrize("reopen", [False, True])
def test_appended_chunks_are_encoded_once(run, reopen):
    row = run(append, 40, reopen).row()
    assert (row["chunks_encoded"], row["chunks_decoded"], row["route"]) == (3 * 16, 0, "direct")
    assert run.stock(holds_frames, 40)


def test_an_append_degrades_gradually_as_the_budget_shrinks(run):
    counts = []
    for kib in (480, 400, 300, 200):
        outcome = run(append, 16, memory=f"{kib}k")
        assert outcome.report["peak_bytes"] <= kib << 10
        assert run.stock(holds_frames, 16)
        counts.append(outcome.row()["chunks_encoded"])
    # Recompressing everything on every call would make 256.
    assert counts == sorted(set(counts)) and counts[0] == 16 and counts[1] < 80 and counts[-1] < 200


def test_a_larger_chunk_cache_that_the_program_asks_for_is_respected(run):
    def program():
        append(16, rdcc_nbytes=32 << 20)

    assert run(program, memory="200k").row()["chunks_encoded"] == 16


def test_frames_in_any_order_from_several_threads_are_encoded_once(run):
    def program():
        from concurrent.futures import ThreadPoolExecutor

        with h5py.File("x.h5", "w") as f, ThreadPoolExecutor(4) as pool:
            x, values = f.create_dataset("x", (48, 64, 64), "i4", chunks=(16, 64, 64), **GZIP), frames(48)
            list(pool.map(lambda i: x.__setitem__(i, values[i]), np.random.default_rng(1).permutation(48)))

    assert run(program).row()["chunks_encoded"] == 3
    assert run.stock(holds_frames, 48)


def test_a_flush_keeps_the_last_chunk_cached(run):
    def program():
        with h5py.File("x.h5", "w") as f:
            x = f.create_dataset("x", (10, 64, 64), "i4", chunks=(8, 64, 64), **GZIP)
            for i, frame in enumerate(frames(10)):
                x[i] = frame
                f.flush()

    row = run(program).row()
    assert (row["chunks_encoded"], row["chunks_decoded"]) == (10, 0)


@pytest.mark.parametrize(
    "setting, options, expected",
    [
        ("on", {"compression": "gzip", "compression_opts": 0}, [0, 0, 3]),
        ("off", {"compression": "gzip", "compression_opts": 0}, [2, 3, 3]),
        ("on", {}, [2, 3, 3]),
    ],
)
def test_complete_chunks_are_held_only_with_write_behind_and_a_compressor(run, setting, options, expected):
    def program(options):
        with h5py.File("x.h5", "w") as f:
            x = f.create_dataset("x", (12, 64, 64), "i4", chunks=(4, 64, 64), fletcher32=True, **options)
            x[:10] = frames(10)
            sizes = [os.path.getsize("x.h5")]
            del x
            sizes.append(os.path.getsize("x.h5"))
        return [size >> 16 for size in (*sizes, os.path.getsize("x.h5"))]

    outcome = run(program, options, write_behind=setting)
    outcome.assert_accelerated()
    assert outcome.value == expected


def write_frames(count):
    with h5py.File("x.h5", "w") as f:
        f.create_dataset("x", data=frames(count), chunks=(1, 64, 64), **GZIP)


def test_decoded_chunks_outlive_the_datasets_handle(run):
    def program():
        with h5py.File("x.h5") as f:
            return [f["x"][i % 7 * 3, i % 64].tolist() for i in np.random.default_rng(0).integers(0, 999, 200)]

    run.stock(write_frames, 19)
    assert 7 <= run.like_stock(program).row()["chunks_decoded"] <= 19


@pytest.mark.parametrize(
    "order, ahead", [(range(8), True), (range(150, 110, -5), True), ([3, 90, 17, 160, 41, 8], False)]
)
def test_reads_run_ahead_only_of_a_pattern(run, order, ahead):
    def program(order):
        with h5py.File("x.h5") as f:
            x = f["x"]
            found = [x[i].tobytes() for i in order]
            # Damage all of the file. Only chunks that were read ahead can now be read.
            with open("x.h5", "r+b") as raw:
                raw.write(bytes(os.path.getsize("x.h5")))
            try:
                return found == [frames(200)[i].tobytes() for i in order], x[2 * order[-1] - order[-2]] is not None
            except (OSError, IndexError):
                return True, False

    run.stock(write_frames, 200)
    order = order if ahead else [*order, 30]
    outcome = run(program, order)
    assert outcome.value == (True, ahead)
    assert ahead or outcome.row()["chunks_decoded"] == len(order)


def test_virtual_datasets_external_links_and_copies_see_held_data(run):
    def program():
        with h5py.File("source.h5", "w") as source, h5py.File("x.h5", "w") as f:
            x = source.create_dataset("x", (6, 64, 64), "i4", chunks=(4, 64, 64), **GZIP)
            layout = h5py.VirtualLayout(x.shape, "i4")
            layout[:] = h5py.VirtualSource(x)
            view, f["link"], found = f.create_virtual_dataset("view", layout), h5py.ExternalLink("source.h5", "x"), []
            x[:5] = 1
            found.append(view[:, 0, 0].tolist())
            x[1:5] = 2
            found.append(f["link"][:, 0, 0].tolist())
            x[2:5] = 3
            f.copy("link", "copy")
            found.append(f["copy"][:, 0, 0].tolist())
            x[3:5] = 4
            view[4:5] = np.full((1, 64, 64), 5)
            return [*found, x[:, 0, 0].tolist()]

    outcome = run(program)
    assert outcome.value == [[1, 1, 1, 1, 1, 0], [1, 2, 2, 2, 2, 0], [1, 2, 3, 3, 3, 0], [1, 2, 3, 4, 5, 0]]
    outcome.assert_accelerated(file="source.h5")


def test_a_file_image_holds_everything(run):
    def program():
        import io

        with h5py.File("x.h5", "w", driver="core", backing_store=False) as f:
            f.create_dataset("x", data=frames(5), chunks=(2, 64, 64), **GZIP)
            f.flush()
            return holds_frames(5, io.BytesIO(f.id.get_file_image()))

    outcome = run(program)
    assert outcome.value and outcome.row(file="x.h5")["chunks_encoded"] == 3


def test_a_dataset_that_we_keep_open_is_closed_as_far_as_the_program_can_tell(run, library):
    def program(library):
        h, size, found = capi.Hdf5(library), capi.dims(0), []
        file = h.create_file("x.h5")
        for cache in (None, 12345, None, 54321):
            access = h.list("DATASET_ACCESS", chunk_cache=(7, cache, 0.5)) if cache else 0
            dataset = h.Dopen2(file, "x", access) if found else h.create(file, "x", (16,), (4,))
            h.write(dataset, np.ones(10, "i4"), (0,))
            h.Pget_chunk_cache(h.Dget_access_plist(dataset), None, size, None)
            h.Dclose(dataset)
            found.append((int(size[0]), h.Fget_obj_count(file, 0x1F)))
        h.Fclose(file)
        h.Fclose(h.create_file("x.h5"))
        return found

    run.like_stock(program, library).assert_accelerated()


def test_an_anonymous_dataset_is_freed_by_its_close(run):
    def program():
        with h5py.File("x.h5", "w") as f:
            for _ in range(20):
                f.create_dataset(None, data=frames(8), chunks=(1, 64, 64), **GZIP)
        return os.path.getsize("x.h5") < 20_000

    assert run.like_stock(program).value


def test_a_first_pass_through_a_large_dataset_reuses_its_buffers_and_a_second_fills_the_cache(run):
    def program(passes):
        with h5py.File("x.h5", "a") as f:
            if not passes:
                f.create_dataset("x", data=np.ones((80, 1 << 20), "u1"), chunks=(1, 1 << 20), **GZIP)
            return all(frame.all() for _ in range(passes) for frame in f["x"])

    run.stock(program, 0)
    once, often = run(program, 1), run(program, 5)
    assert once.value and once.row()["chunks_decoded"] == 80 and once.report["peak_bytes"] < 32 << 20
    assert often.value and often.row()["chunks_decoded"] <= 160


@pytest.mark.parametrize("between", ["copy", "handle", "refresh", "shrink", "virtual"])
def test_rows_between_barriers_go_back_to_hdf5_instead_of_being_recompressed(run, between):
    def program(between):
        with h5py.File("other.h5", "w") as g:
            g["y"], layout = np.arange(3), h5py.VirtualLayout((3,), "i8")
            layout[:] = h5py.VirtualSource(g["y"])
            g.create_virtual_dataset("v", layout)
        with h5py.File("x.h5", "w") as f, h5py.File("other.h5") as g:
            x = f.create_dataset("x", (300, 8), "i4", chunks=(300, 8), maxshape=(None, 8), **GZIP)
            for i in range(300):
                x[i] = np.full(8, i, "i4")
                {
                    "copy": lambda i=i: g.copy("y", f, f"y{i}"),
                    "handle": f.id.get_vfd_handle,
                    "refresh": lambda: g["y"].refresh(),
                    "shrink": lambda: (x.resize(301, 0), x.resize(300, 0)),
                    "virtual": lambda: g["v"][0],
                }[between]()
            return x[:, 0].tolist()

    outcome = run(program, between)
    assert outcome.value == list(range(300))
    assert outcome.row()["chunks_encoded"] < 20


@pytest.mark.parametrize("memory, once", [("", True), ("256M", False)])
def test_only_the_default_budget_stretches_to_what_hdf5s_default_caches_would_hold(run, memory, once):
    def program():
        with h5py.File("x.h5", "w") as f:
            every = [f.create_dataset(f"x{i}", (4, 1 << 20), "u1", chunks=(4, 1 << 20), **GZIP) for i in range(50)]
            for row in range(3):
                for x in every:
                    x[row, 0] = 1

    assert (run(program, memory=memory).total("chunks_encoded") == 50) == once


def test_late_allocation_covers_the_extent_at_the_first_write(run, library):
    def program(library):
        h, count = capi.Hdf5(library), capi.dims(0)
        dataset = h.create(h.create_file("x.h5"), "x", (20,), (10,), maxshape=(capi.UNLIMITED,), alloc_time=(2,))
        h.write(dataset, np.ones(20, "i4"))
        h.Dset_extent(dataset, capi.dims(1000))
        h.Dget_num_chunks(dataset, h.space((1000,)), count)
        return int(count[0])

    outcome = run.like_stock(program, library)
    outcome.assert_accelerated()
    assert outcome.value == 2


def test_files_are_byte_identical_across_thread_counts_and_runs(run):
    def program():
        import hashlib

        with h5py.File("x.h5", "w") as f:
            values = frames(300)
            f.create_dataset("whole", data=values, chunks=(7, 20, 64), **GZIP)
            x = f.create_dataset("x", values.shape, "i4", chunks=(5, 64, 30), **GZIP)
            for i, frame in enumerate(values):
                x[i] = frame
                f.create_dataset(f"small{i}", data=frame, chunks=(16, 64), **GZIP).attrs["i"] = i
        with open("x.h5", "rb") as file:
            return hashlib.sha1(file.read()).digest()

    for memory in ("256M", "1M"):
        assert len({run(program, threads=n, memory=memory).value for n in (1, 2, 16, 16)}) == 1


def test_a_chunk_that_is_overwritten_while_queued_gives_the_same_bytes_at_any_thread_count(run):
    def program():
        values = np.random.default_rng(0).integers(0, 99, (17, 1 << 15), "i4")
        with h5py.File("x.h5", "w") as f:
            x = f.create_dataset("x", (16, 1 << 15), "i4", chunks=(1, 1 << 15), compression="gzip")
            x[5] = values[16]
            x[...] = values[:16]
        with open("x.h5", "rb") as file:
            return file.read()

    outcomes = [run(program, threads=n, memory="2M") for n in (1, 2, 3, 16)]
    outcomes[-1].assert_accelerated()
    assert len({outcome.value for outcome in outcomes}) == 1


@pytest.mark.parametrize("datasets, count", [(1, 4000), (2000, 2)])
def test_buffers_stay_within_the_budget_however_much_is_written(run, datasets, count):
    def program(datasets, count):
        with h5py.File("x.h5", "w") as f:
            for i in range(datasets):
                x = f.create_dataset(f"x{i}", (count, 64, 64), "i4", chunks=(2, 64, 64), **GZIP)
                x[: count // 2] = frames(count // 2)
                for frame in range(count // 2, count):
                    x[frame] = x[frame - count // 2]

    outcome = run(program, datasets, count, memory="2M", threads=16)
    assert outcome.total("chunks_encoded") == 2000
    assert outcome.report["peak_bytes"] <= 2 << 20
