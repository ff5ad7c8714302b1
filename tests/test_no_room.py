"""Limits on disk and memory: a job that cannot store its data fails, and one that makes room loses nothing."""

import os
import resource
import shutil
import time
from pathlib import Path

import capi
import numpy as np
import pytest
import room
from capi import attempt
from room import CAUSES, Room, limit_file_size, noise
from support import LOST

FRAME = 1 << 16


needs_mounts = pytest.mark.skipif(not room.CAN_MOUNT, reason="no private mounts: this system forbids `unshare --mount`")


@pytest.fixture(params=["file size", pytest.param("disk", marks=needs_mounts)])
def kind(request):
    return request.param


@pytest.mark.parametrize("memory", ["", "1M"])
def test_a_writer_that_waits_out_a_full_disk_is_stopped_as_early_as_on_stock_and_loses_nothing(
    run, library, kind, memory
):
    def program(library, kind):
        h, space, frames, refused = capi.Hdf5(library), Room(kind), noise((40, FRAME)), []
        space.leave(size := 3 << 20)
        uncached = h.list("DATASET_ACCESS", chunk_cache=(1, 0, 0.5))
        x = h.create(file := h.create_file("disk/x.h5"), "x", frames.shape, (1, FRAME), access=uncached)
        for i in range(len(frames)):
            while errors := attempt(h.write, x, frames[i : i + 1], (i, 0)):
                refused.append((i, str(errors)))
                space.leave(size := size + (2 << 20))
        h.Dclose(x), h.Fclose(file)
        space.leave()
        shutil.copy("disk/x.h5", "x.h5")
        return refused

    on_stock = run.stock(program, library, kind, launcher=room.launcher(kind))
    outcome = run(program, library, kind, launcher=room.launcher(kind), memory=memory)
    outcome.assert_accelerated()
    assert outcome.value[0][0] == on_stock[0][0] and all(CAUSES[kind] in errors for _, errors in outcome.value)
    assert outcome.stderr == "" and run.stock(capi.contents, library, "x.h5") == noise((40, FRAME)).tolist()


@pytest.mark.parametrize("stage", ["write", "flush", "dataset flush", "size query", "dataset close", "file close"])
def test_chunks_that_find_the_disk_full_after_their_write_wait_for_room(run, library, kind, stage):
    def program(library, kind, stage):
        h, space, values = capi.Hdf5(library), Room(kind), noise(400_000)
        x = h.create(file := h.create_file("disk/x.h5"), "x", values.shape, (10_000,))
        h.write(x, values[:45_000], (0,))
        space.leave(60_000)
        if stage in ("dataset close", "file close"):
            h.Dclose(x)
        call = {
            "write": lambda: h.write(x, values[45_000:], (45_000,)),
            "dataset flush": lambda: h.Dflush(x),
            "size query": lambda: h.Dget_num_chunks(x, h.Dget_space(x), capi.dims(0)),
            "file close": lambda: h.Fclose(file),
        }.get(stage, lambda: h.Fflush(file, 0))
        errors = [attempt(call), attempt(call)]
        x = h.Dopen2(file, "x", 0) if stage in ("dataset close", "file close") else x
        assert np.array_equal(h.read(x, start=(0,), count=(45_000,)), values[:45_000])
        space.leave()
        h.write(x, values[45_000:], (45_000,))
        h.Dclose(x), h.Fclose(file)
        shutil.copy("disk/x.h5", "x.h5")
        return errors

    outcome = run(program, library, kind, stage, launcher=room.launcher(kind), memory="1M")
    outcome.assert_accelerated()
    for stack in outcome.value:
        assert any("dataset /x in disk/x.h5: chunk at [" in line and CAUSES[kind] in line for line in stack), stack
    assert run.stock(capi.contents, library, "x.h5") == noise(400_000).tolist()


def write_and_fill_the_disk(kind, how):
    """The write finds room, as it does below a quota. The store does not."""
    import h5py

    space, values = Room(kind), noise((24, FRAME))
    if how == "pytables":
        import tables

        with tables.open_file("disk/x.h5", "w") as file:
            x = file.create_carray("/", "x", tables.Int32Atom(), values.shape, filters=tables.Filters(1))
            x[:] = values
            space.leave(1 << 20)
        return
    file = h5py.File("disk/x.h5", "w")
    x = file.create_dataset("x", values.shape, "i4", chunks=(1, FRAME), compression="gzip")
    if how == "external link":
        del x
        file.close()
        (file := h5py.File("links.h5", "w"))["x"] = h5py.ExternalLink("disk/x.h5", "x")
        x = file["x"]
    elif how == "reference":
        x = file[x.ref]
    elif how == "outliving its file":
        del file
    x[...] = values
    space.leave(1 << 20)
    if how == "left open":
        import ctypes

        ctypes.CDLL(None).exit(0)


@pytest.mark.parametrize(
    "how", ["dropped", "left open", "pytables", "external link", "reference", "outliving its file"]
)
def test_a_job_that_checks_no_close_does_not_succeed_without_its_data(run, kind, how):
    outcome = run(write_and_fill_the_disk, kind, how, launcher=room.launcher(kind), status=None, report="")
    assert "data written to dataset /x in " in outcome.stderr and CAUSES[kind] in outcome.stderr
    # These datasets are the last to hold their file. When such a close fails, stock HDF5 frees the dataset but keeps
    # its id, and closes it again at exit, which may end in any fatal signal.
    has_crashed_in_hdf5 = how in ("external link", "outliving its file") and outcome.status < 0
    if not has_crashed_in_hdf5:
        assert outcome.status == LOST and outcome.stderr.endswith(f"exit status is {LOST}, because data was lost\n")


@pytest.mark.parametrize("remedy, status", [("delete", 0), ("replace", 0), ("none", LOST), ("exit", 5)])
def test_only_a_file_that_remains_damaged_changes_a_successful_exit_status(run, library, remedy, status):
    def program(library, remedy):
        h = capi.Hdf5(library)
        h.write(x := h.create(file := h.create_file("x.h5"), "x", (100_000,), (10_000,)), noise(100_000))
        limit_file_size(50_000)
        h.Dclose(x)
        assert attempt(h.Fclose, file)
        if remedy == "delete":
            os.remove("x.h5")
        elif remedy == "replace":
            h.Fclose(h.create_file("x.h5"))
        elif remedy == "exit":
            raise SystemExit(5)

    assert "cannot store data written to dataset /x" in run(program, library, remedy, status=status).stderr


def test_each_file_that_lost_data_fails_its_own_close(run, library):
    def program(library):
        h, files = capi.Hdf5(library), []
        for name, count in [("a.h5", 100_000), ("b.h5", 100_000), ("small.h5", 10), ("c.h5", 100_000)]:
            h.write(x := h.create(file := h.create_file(name), "x", (100_000,), (10_000,)), noise(count), (0,))
            h.Dclose(x), files.append(file)
        limit_file_size(50_000)
        failed = [bool(attempt(h.Fclose, file)) for file in files]
        limit_file_size()
        return failed, [attempt(h.Fclose, file) for file, has_failed in zip(files, failed, strict=True) if has_failed]

    assert run(program, library).value == ([True, True, False, True], [[], [], []])
    assert all(run.stock(capi.contents, library, f"{name}.h5") == noise(100_000).tolist() for name in "abc")


@pytest.mark.parametrize("settings", [{}, {"write_behind": "off"}, {"memory": "1M"}], ids=str)
@pytest.mark.parametrize("is_stored", [False, True])
def test_an_overwrite_that_finds_no_room_can_be_tried_again(run, library, is_stored, settings):
    def program(library, is_stored):
        h, errors = capi.Hdf5(library), []
        x = h.create(file := h.create_file("x.h5"), "x", (500_000,), (10_000,))
        h.write(x, np.ones(500_000, "i4"))
        if is_stored:
            h.Fflush(file, 0)
        # With one chunk, the next call on it finds HDF5 remembering the failed write as a success.
        for size, count in ((20_000, 10_000), (100_000, 300_000)):
            limit_file_size(size)
            errors.append(attempt(h.write, x, noise(count), (0,)) or attempt(h.Fflush, file, 0))
            limit_file_size()
            h.write(x, noise(count), (0,))
            h.Fflush(file, 0)
        h.Dclose(x), h.Fclose(file)
        return errors

    outcome = run(program, library, is_stored, **settings)
    outcome.assert_accelerated()
    assert all("File too large" in str(stack) for stack in outcome.value) and outcome.stderr == ""
    assert run.stock(capi.contents, library, "x.h5") == noise(300_000).tolist() + [1] * 200_000


@pytest.mark.parametrize("settings", [{}, {"memory": "200k"}, {"write_behind": "off"}], ids=str)
def test_wherever_the_disk_fills_h5py_raises_or_the_file_is_whole(run, settings):
    def program(size):
        import itertools

        import h5py

        limit_file_size(size)
        try:
            with h5py.File("x.h5", "w") as f:
                f.create_dataset("x", (60_000,), "i4", chunks=(7000,), compression="gzip")
                for start, stop in itertools.pairwise([0, 100, 30_000, 31_000, 60_000]):
                    f["x"][start:stop] = noise(60_000)[start:stop]
        except (OSError, RuntimeError) as error:
            print(error, error.__context__, flush=True)
            os._exit(3)

    def check():
        import h5py

        return np.array_equal(h5py.File("x.h5")["x"], noise(60_000))

    sizes = (5000, 65_000, 125_000, 225_000, 400_000)
    outcomes = [run(program, size, status=None, report="", **settings) for size in sizes]
    assert [outcome.status for outcome in outcomes] == [3, 3, 3, 3, 0]
    assert all("File too large" in outcome.stdout for outcome in outcomes[:-1])
    assert run.stock(check)


def stream(spare=None, rows=1, filters="gzip", limit=resource.RLIMIT_AS):
    """Writes 96 MiB in frames of 1 MiB and reads them out of order, with `spare` MiB of address space."""
    import h5py
    import hdf5plugin

    options = {"gzip": {"compression": 1}, "blosc": hdf5plugin.Blosc(), "zfp": hdf5plugin.Zfp(accuracy=0.01)}[filters]
    frame = np.add.outer(np.arange(512), np.arange(512)).astype("f4")
    with h5py.File("x.h5", "w") as file:
        x = file.create_dataset("x", (96, 512, 512), "f4", chunks=(rows, 512, 512), **options)
        frames = np.broadcast_to(frame, (rows, 512, 512)).copy()
        if spare:
            pages = int(Path("/proc/self/statm").read_text().split()[0 if limit == resource.RLIMIT_AS else 5])
            resource.setrlimit(limit, (pages * resource.getpagesize() + (spare << 20), resource.RLIM_INFINITY))
        for i in range(0, 96, rows):
            x[i : i + rows] = frames
    with h5py.File("x.h5") as file:
        return all(np.abs(file["x"][i * 29 % 96] - frame).max() <= 0.01 for i in range(96 // rows))


@pytest.mark.parametrize("limit", [resource.RLIMIT_AS, resource.RLIMIT_DATA])
@pytest.mark.parametrize("filters", ["gzip", "blosc", "zfp"])
def test_under_a_limit_on_address_space_less_is_held(run, filters, limit):
    outcome = run(stream, 100, 1, filters, limit, threads=16)
    assert outcome.row()["forwarded_because"] == {} and outcome.row()["chunks_encoded"] == 96
    assert outcome.value and outcome.report["peak_bytes"] <= 16 << 20 and outcome.stderr == ""


@pytest.mark.parametrize("spare, rows", [(24, 1), (75, 16)])
def test_with_no_memory_to_spare_hdf5_does_the_work(run, spare, rows):
    outcome = run.like_stock(stream, spare, rows)
    assert outcome.value and "short of memory" in outcome.row()["forwarded_because"]


@needs_mounts
def test_the_budget_fits_a_cgroups_limit(run):
    def program():
        room.mount("/sys/fs/cgroup")
        os.mkdir("/sys/fs/cgroup/memory")
        for name in ("memory.max", "memory/memory.limit_in_bytes"):
            Path("/sys/fs/cgroup", name).write_text(f"{200 << 20}\n")
        for name in ("memory.current", "memory/memory.usage_in_bytes"):
            Path("/sys/fs/cgroup", name).write_text(f"{130 << 20}\n")
        for name in ("memory.stat", "memory/memory.stat"):
            Path("/sys/fs/cgroup", name).write_text("")
        return stream(filters="blosc")

    outcome = run(program, launcher=room.PRIVATE_MOUNTS)
    outcome.assert_accelerated()
    assert (
        outcome.value and outcome.report["peak_bytes"] <= 16 << 20 < run(stream, None, 1, "blosc").report["peak_bytes"]
    )


@pytest.mark.parametrize("maxshape", [(100,), (200,), (capi.UNLIMITED,)], ids=str)
def test_a_datasets_first_chunk_is_indexed_when_its_store_is_tried_again(run, library, maxshape):
    def program(library, maxshape):
        h = capi.Hdf5(library)
        file = h.create_file("x.h5", libver_bounds=(3, 3))
        h.write(x := h.create(file, "x", (100,), (100,), maxshape=maxshape), noise(100))
        limit_file_size(100)
        errors = attempt(h.Dget_num_chunks, x, capi.ALL, capi.dims(0))
        limit_file_size()
        h.Dclose(x), h.Fclose(file)
        return errors

    outcome = run(program, library, maxshape)
    outcome.assert_accelerated()
    assert "File too large" in outcome.value[0] and run.stock(capi.contents, library, "x.h5") == noise(100).tolist()


@pytest.mark.parametrize("route", ["contiguous", "direct"])
def test_a_write_that_hdf5_does_itself_does_not_take_the_room_of_held_chunks(run, kind, route):
    def program(kind, route):
        import h5py

        space = Room(kind)
        with h5py.File("disk/x.h5", "w") as file:
            other = file.create_dataset("y", (1 << 21,), "i4", chunks=(1 << 21,) if route == "direct" else None)
            file.create_dataset("x", data=noise(200_000), chunks=(10_000,), compression="gzip")
            space.leave(4 << 20)
            # What the free space was is remembered for up to a second.
            time.sleep(1.1)
            with pytest.raises(OSError, match=CAUSES[kind]):
                other.id.write_direct_chunk((0,), noise(1 << 21)) if route == "direct" else other.write_direct(
                    noise(1 << 21)
                )
            chunks = file["x"].id.get_num_chunks()
            space.leave()
        return chunks

    outcome = run(program, kind, route, launcher=room.launcher(kind))
    outcome.assert_accelerated()
    assert outcome.value == 20


def test_a_full_disk_is_foreseen_on_a_driver_that_gives_no_descriptor(run, kind):
    def program(kind):
        import h5py

        Room(kind).leave(1 << 20)
        with pytest.raises(OSError, match=CAUSES[kind]):
            file = h5py.File("disk/x%d.h5", "w", driver="family", memb_size=1 << 24)
            file.create_dataset("x", data=noise(1 << 20), chunks=(1 << 16,), compression="gzip")
        os._exit(0)

    assert run(program, kind, launcher=room.launcher(kind), log="debug").stderr.count("accelerating") == 1
