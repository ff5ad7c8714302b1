"""A forked child, and another handle, see all that has been written."""

import ctypes
import os
import threading
import time

import capi
import h5py
import numpy as np
import pytest
from support import PLUGINS
from test_streaming import GZIP, frames, holds_frames


def accelerated():
    """How many writes and reads this process has had accelerated. One that ends by _exit leaves no report."""
    counters = (ctypes.c_uint64 * 4)()
    connector = ctypes.CDLL(str(PLUGINS / "libh5jet_vol.so"))
    assert connector.h5jet_get_counters(counters, ctypes.c_size_t(ctypes.sizeof(counters))) == 0
    writes, _, reads, _ = counters
    return {"writes": writes, "reads": reads}


def forked(child, end=None):
    """Runs a function in a child. By default that ends as a C program does, with HDF5's exit handlers."""
    if (pid := os.fork()) == 0:
        try:
            status = 0 if child() else 1
        except BaseException as error:
            os.write(2, repr(error).encode())
            os._exit(2)
        (end or ctypes.CDLL(None).exit)(status)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


@pytest.mark.parametrize("route", ["read", "conversion", "copy", "direct", "size", "virtual", "nested virtual", "link"])
@pytest.mark.parametrize("thread", ["none", "asleep", "busy"])
def test_a_child_sees_its_parents_writes_by_every_route(run, route, thread):
    def program(route, thread):
        import hashlib

        def view(name, source):
            layout = h5py.VirtualLayout(source.shape, "i4")
            layout[:] = h5py.VirtualSource(source)
            return f.create_virtual_dataset(name, layout)

        def copied():
            f.copy("x", own := h5py.File("own.h5", "w"))
            return own["x"][:10]

        big = bytes(1 << 29)
        if work := {"asleep": threading.Event().wait, "busy": lambda: [hashlib.sha1(big) for _ in range(10**4)]}.get(
            thread
        ):
            threading.Thread(target=work, daemon=True).start()
        with h5py.File("x.h5", "w") as f:
            x, values = f.create_dataset("x", (12, 64, 64), "i4", chunks=(4, 64, 64), **GZIP), frames(12)
            if "virtual" in route:
                view("nested virtual", view("virtual", x))
            f["link"] = h5py.ExternalLink("x.h5", "x")
            x[:10] = values[:10]
            look = {
                "read": lambda: np.array_equal(x[:10], values[:10]),
                "conversion": lambda: np.array_equal(x.astype("f2")[:10], values[:10]),
                "copy": lambda: np.array_equal(copied(), values[:10]),
                "direct": lambda: x.id.read_direct_chunk((4, 0, 0))[1],
                "size": lambda: x.id.get_num_chunks() == 3,
            }.get(route, lambda: np.array_equal(f[route][:10], values[:10]))
            status = forked(look, os._exit)
            x[10:] = values[10:]
        return status

    outcome = run(program, route, thread)
    outcome.assert_accelerated()
    assert (outcome.value, outcome.stderr) == (0, "")
    assert run.stock(holds_frames, 12)


def test_a_childs_close_stores_what_its_parent_wrote(run, library):
    def program(library):
        h = capi.Hdf5(library)
        h.write(x := h.create(file := h.create_file("x.h5"), "x", (10, 64, 64), (4, 64, 64)), frames(10))
        assert accelerated()["writes"] == 1
        os._exit(forked(lambda: not h.Dclose(x) and not h.Fclose(file), os._exit))

    assert run(program, library).stderr == ""
    assert run.stock(holds_frames, 10)


@pytest.mark.parametrize("library", ["h5py"], indirect=True)
def test_a_child_can_use_a_file_of_its_own_while_another_thread_is_writing(run, library):
    def program(library):
        h, values, is_done = capi.Hdf5(library), frames(400), threading.Event()
        x = h.create(file := h.create_file("x.h5"), "x", values.shape, (4, 64, 64))
        kind = h.type("i4")

        def write():
            while not is_done.is_set():
                h.Dwrite(x, kind, 0, 0, 0, values)

        def child():
            h.write(own := h.create(own_file := h.create_file("own.h5"), "x", (9, 64, 64), (4, 64, 64)), frames(9))
            return not h.Dclose(own) and not h.Fclose(own_file)

        (writer := threading.Thread(target=write)).start()
        statuses = [time.sleep(0.02) or forked(child, os._exit) for _ in range(8)]
        is_done.set(), writer.join()
        h.Dclose(x), h.Fclose(file)
        return statuses

    outcome = run(program, library, memory="2M")
    outcome.assert_accelerated()
    assert outcome.value == [0] * 8
    assert run.stock(holds_frames, 400) and run.stock(holds_frames, 9, "own.h5")


@pytest.mark.parametrize("library", ["h5py"], indirect=True)
@pytest.mark.parametrize("action", ["read", "write", "forwarded read", "close"])
def test_where_hdf5_cannot_be_entered_at_the_fork_the_child_is_right_or_is_told(run, library, action):
    def program(library, action):
        h, values = capi.Hdf5(library), frames(10)
        h.write(x := h.create(file := h.create_file("x.h5"), "x", values.shape, (4, 64, 64)), values[:6], (0, 0, 0))
        assert accelerated()["writes"] == 1
        # To all appearances, this thread could be inside an HDF5 that has no lock.
        libc, lock = ctypes.CDLL(None), ctypes.c_int()
        libc.pthread_spin_init(ctypes.byref(lock), 0), libc.pthread_spin_lock(ctypes.byref(lock))
        threading.Thread(target=lambda: (h.read(x), libc.pthread_spin_lock(ctypes.byref(lock))), daemon=True).start()
        time.sleep(0.1)
        child = {
            "read": lambda: np.array_equal(h.read(x)[:6], values[:6]),
            "write": lambda: not (h.write(x, values[6:], (6, 0, 0)) or h.Dclose(x) or h.Fclose(file)),
            "forwarded read": lambda: h.read(x, transfer=h.forwarding()),
            "close": lambda: (h.Dclose(x), h.Fclose(file)),
        }
        os._exit(forked(child[action], os._exit))

    is_told = action in ("forwarded read", "close")
    assert ("flush before forking" in run(program, library, action, status=2 * is_told).stderr) == is_told
    assert action != "write" or run.stock(holds_frames, 10)


def test_a_child_that_goes_on_writing_takes_over_the_held_chunks(run):
    def program():
        f = h5py.File("x.h5", "w")
        x = f.create_dataset("x", (10, 64, 64), "i4", chunks=(4, 64, 64), **GZIP)
        x[:6] = frames(10)[:6]
        assert accelerated()["writes"] == 1

        def child():
            x[6:] = frames(10)[6:]
            f.close()
            return accelerated()["writes"] == 1

        os._exit(forked(child))

    run(program)
    assert run.stock(holds_frames, 10)


@pytest.mark.parametrize("closed", [False, True])
def test_a_daemon_stores_what_its_parent_left_behind(run, closed):
    def program(closed):
        f = h5py.File("x.h5", "w")
        x = f.create_dataset("x", data=frames(10), chunks=(4, 64, 64), **GZIP)
        assert accelerated()["writes"] == 1
        if closed:
            del x
        parent = os.getpid()
        if os.fork() == 0:
            while os.getppid() == parent:
                time.sleep(0.01)
            f.close()
        os._exit(0)

    assert run(program, closed).stderr == ""
    assert run.stock(holds_frames, 10)


def test_a_childs_new_dataset_does_not_inherit_a_deleted_ones_chunks(run):
    def program():
        f = h5py.File("x.h5", "w")
        f.create_dataset("x", data=np.full(1000, 7), chunks=(100,), **GZIP)
        assert accelerated()["writes"] == 1

        def child():
            del f["x"]
            found = f.create_dataset("x", (1000,), "i8", chunks=(100,), **GZIP)[...]
            return not found.any() and accelerated()["reads"] == 1

        os._exit(forked(child))

    run(program)


def native(h):
    return h.list("FILE_ACCESS", vol=(h.VLget_connector_id_by_value(0), None))


@pytest.mark.parametrize("stays_open", [False, True])
@pytest.mark.parametrize("route", ["write", "direct write", "shrink", "replace"])
def test_a_native_handle_sees_held_chunks_and_they_do_not_overwrite_its_own(run, library, route, stays_open):
    def program(library, route, stays_open):
        import zlib

        h, found = capi.Hdf5(library), []
        file = h.create_file("x.h5")
        h.write(x := h.create(file, "x", (10,), (4,), filters=((capi.DEFLATE, 1),)), np.ones(10, "i4"))
        stays_open or h.Dclose(x)
        other = h.Dopen2(second := h.Fopen("x.h5", capi.READ_WRITE, native(h)), "x", 0)
        if route == "write":
            found.append(h.read(other).tolist())
            h.write(other, np.full(5, 2, "i4"), (3,))
        elif route == "direct write":
            h.write_chunk(other, (4,), zlib.compress(np.arange(4, dtype="i4")))
        elif route == "shrink":
            h.Dset_extent(other, capi.dims(3)), h.Dset_extent(other, capi.dims(10))
        else:
            h.Dclose(other), h.Ldelete(second, "x", 0)
            other = h.create(second, "x", (10,), (4,))
        h.Dclose(other), h.Fclose(second)
        found.append(h.read(again := h.Dopen2(file, "x", 0)).tolist())
        stays_open and h.Dclose(x), h.Dclose(again), h.Fclose(file)
        return found, h.read(h.Dopen2(h.Fopen("x.h5", capi.READ_ONLY, native(h)), "x", 0)).tolist()

    rows = run.like_stock(program, library, route, stays_open).report["datasets"]
    assert sum(row["writes"]["accelerated"] for row in rows) == 1


def test_a_reopened_dataset_shows_what_another_process_has_written(run):
    def program():
        import subprocess
        import sys

        def overwrite(value):
            script = f"import h5py; h5py.File('x.h5', 'r+', locking=False)['x'][...] = {value}"
            subprocess.run([sys.executable, "-c", script], env={}, check=True)

        with h5py.File("x.h5", "w") as f:
            f.create_dataset("x", (1000,), "u1", chunks=(1000,), compression="gzip")
        overwrite(1)
        with h5py.File("x.h5", locking=False) as f:
            # Each of these compresses to the same size, so the chunk stays where it is.
            return [(overwrite(value), time.sleep(0.05), int(f["x"][:].max()))[-1] for value in (2, 3, 4)]

    outcome = run.like_stock(program)
    outcome.assert_accelerated()
    assert outcome.value == [2, 3, 4]
