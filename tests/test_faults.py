"""Bad input and full disks: an error with its cause, and no crash."""

import itertools
import os
import resource
import signal
import struct
import zlib

import capi
import numpy as np
import pytest
from capi import DEFLATE, FLETCHER32, LZ4, ZSTD, attempt

DAMAGE = {
    "cut deflate": ((DEFLATE, 4), lambda good: good[:-9]),
    "flipped deflate": ((DEFLATE, 4), lambda good: good[:20] + bytes([good[20] ^ 4]) + good[21:]),
    "short deflate": ((DEFLATE, 4), lambda _: zlib.compress(bytes(100))),
    "deflate bomb": ((DEFLATE, 4), lambda _: zlib.compress(bytes(5_000_000))),
    "bad checksum": ((FLETCHER32,), lambda good: b"?" + good[1:]),
    "only part of a checksum": ((FLETCHER32,), lambda _: b"ab"),
    "cut lz4": ((LZ4, 0), lambda good: good[:-9]),
    "lz4 claiming a petabyte": ((LZ4, 0), lambda good: struct.pack(">Q", 1 << 50) + good[8:]),
    "lz4 with empty blocks": ((LZ4, 0), lambda good: good[:8] + bytes(4) + good[12:]),
    "cut zstd": ((ZSTD, 3), lambda good: good[:-9]),
    "zstd claiming a petabyte": ((ZSTD, 3), lambda good: good[:4] + b"\xe0" + struct.pack("<Q", 1 << 50) + good[7:]),
}


def test_damaged_chunks_fail_the_calls_that_need_them_and_no_others(run, library):
    def program(library):
        h, found, values = capi.Hdf5(library, plugins=True), {}, np.arange(40_000, dtype="i4") % 1000
        file = h.create_file("x.h5")
        for name, (which, damage) in DAMAGE.items():
            h.write(dataset := h.create(file, name, values.shape, (2000,), filters=(which,)), values)
            h.write_chunk(dataset, (10_000,), damage(h.read_chunk(dataset, (10_000,))[1]))
            # Reading ahead runs into the damage first.
            for start in range(0, 10_000, 2000):
                assert np.array_equal(h.read(dataset, start=(start,), count=(2000,)), values[start : start + 2000])
            found[name] = attempt(h.read, dataset), attempt(h.write, dataset, values[:5], (10_001,))
            h.write(dataset, values)
            assert np.array_equal(h.read(dataset), values)
        h.Fflush(file, 0)
        return found

    outcome = run(program, library)
    for name, stacks in outcome.value.items():
        for stack in stacks:
            assert stack[0].startswith(f"h5jet: dataset /{name} in x.h5: chunk at [10000]: "), name
            assert "filter returned failure" in stack[0] or "size is incorrect" in stack[0]
    assert outcome.report["peak_bytes"] < 4 << 20
    assert outcome.stderr == ""


def test_h5py_raises_what_it_raises_on_stock(run):
    def program():
        import h5py

        def raised(action):
            try:
                action()
            except Exception as error:
                return type(error), getattr(error, "errno", None)

        with h5py.File("x.h5", "w") as f:
            f.create_dataset("x", data=np.arange(100), chunks=(10,), compression="gzip")
            f["x"].id.write_direct_chunk((50,), b"garbage")
        with h5py.File("x.h5") as f:
            actions = [
                lambda: f["x"][...],
                lambda: f["x"].__setitem__(0, 1),
                lambda: f["y"],
                lambda: h5py.File("none.h5"),
            ]
            return [raised(action) for action in actions], f["x"][:50].tolist()

    outcome = run.like_stock(program)
    assert outcome.value[0] == [(OSError, None), (OSError, None), (KeyError, None), (FileNotFoundError, 2)]
    assert outcome.row()["forwarded_because"] == {"read-only file": 1}


def test_bad_arguments_get_hdf5s_own_errors(run, library):
    def program(library):
        h, values = capi.Hdf5(library), np.arange(64, dtype="i4")
        h.write(dataset := h.create(h.create_file("x.h5"), "x", (16,), (4,)), values[:16])
        kind, outside = h.type("i4"), h.slab((16,), (10,), (10,))
        calls = [
            (kind, capi.BLOCK, outside, 0, values),
            (kind, outside, h.slab((16,), (0,), (10,)), 0, values),
            (kind, h.space((5,)), 0, 0, values),
            (kind, 0, capi.BLOCK, 0, values),
            (kind, 0, kind, 0, values),
            (outside, 0, 0, 0, values),
            (h.type("S4"), 0, 0, 0, values),
            (kind, 0, 0, 0, None),
        ]
        errors = [attempt(function, dataset, *call) for function in (h.Dwrite, h.Dread) for call in calls]
        return [[line.split(" 0x")[0] for line in stack] for stack in errors], h.read(dataset).tolist()

    errors, values = run.like_stock(program, library).value
    assert all(errors) and values == list(range(16))


def test_a_stored_size_beyond_reason_is_left_to_hdf5(run, library):
    def program(library):
        h = capi.Hdf5(library)
        dataset = h.create(h.create_file("x.h5"), "x", (8,), (4,), filters=((DEFLATE, 1),))
        h.write_chunk(dataset, (4,), zlib.compress(np.arange(4, dtype="i4").tobytes()) + bytes(50_000))
        h.write(dataset, np.array([7, 8], "i4"), (3,))
        return h.read(dataset).tolist()

    outcome = run.like_stock(program, library)
    assert outcome.value == [0, 0, 0, 7, 8, 1, 2, 3]
    assert outcome.row()["forwarded_because"] == {"unusual stored chunk": 1}


def limit_file_size(size):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def noise(count):
    return np.random.default_rng(0).integers(0, 2**31, count, "i4")


@pytest.mark.parametrize("stage", ["eviction", "flush", "dataset flush", "size query", "other dataset", "file close"])
def test_a_store_that_fails_after_its_write_fails_every_flush_and_the_close(run, library, stage):
    def program(library, stage):
        h = capi.Hdf5(library)
        dataset = h.create(file := h.create_file("x.h5"), "x", (400_000,), (10_000,))
        elsewhere = h.create(second := h.create_file("second.h5"), "y", (400_000,), (10_000,))
        h.write(dataset, noise(45_000), (0,))
        limit_file_size(60_000)
        if stage == "file close":
            h.Dclose(dataset)
            return [attempt(h.Fclose, file)]
        first = {
            "eviction": lambda: [h.write(dataset, noise(10_000), (at,)) for at in range(50_000, 400_000, 10_000)],
            "flush": lambda: h.Fflush(file, 0),
            "dataset flush": lambda: h.Dflush(dataset),
            "size query": lambda: h.Dget_num_chunks(dataset, h.Dget_space(dataset), capi.dims(0)),
            "other dataset": lambda: (
                h.write(elsewhere, np.zeros(400_000, "i4")),
                h.Fflush(second, 0),
                h.read(dataset),
            ),
        }
        errors = [attempt(first[stage])]
        limit_file_size(resource.RLIM_INFINITY)
        later = [(h.read, dataset), (h.Fflush, file, 0), (h.Fflush, file, 0), (h.Dclose, dataset), (h.Fclose, file)]
        errors += [attempt(*call) for call in later]
        h.Fclose(file)
        h.Fclose(h.create_file("x.h5"))
        return errors

    outcome = run(program, library, stage, memory="1M", report="")
    (line,) = (line for line in outcome.stderr.splitlines() if "h5jet" in line)
    assert (
        line.startswith("h5jet: data written to dataset /x in x.h5 was lost: chunk at [") and "File too large" in line
    )
    assert all(line in stack for stack in outcome.value)


def test_a_write_that_fails_in_its_own_call_can_be_tried_again(run, library):
    def program(library):
        h = capi.Hdf5(library)
        dataset = h.create(file := h.create_file("x.h5"), "x", (100_000,), (10_000,))
        found = []
        # With one chunk, the next call on it finds HDF5 remembering the failed write as a success.
        for size, count in ((20_000, 10_000), (100_000, 100_000)):
            limit_file_size(size)
            found.append(attempt(h.write, dataset, noise(count), (0,)))
            limit_file_size(resource.RLIM_INFINITY)
            h.write(dataset, noise(count), (0,))
            h.Fflush(file, 0)
            assert np.array_equal(h.read(dataset, start=(0,), count=(count,)), noise(count))
        return found

    outcome = run(program, library, write_behind="off")
    assert all("File too large" in stack[0] for stack in outcome.value) and outcome.stderr == ""
    assert run.stock(capi.contents, library, "x.h5") == noise(100_000).tolist()


@pytest.mark.parametrize("settings", [{}, {"memory": "200k"}, {"write_behind": "off"}], ids=str)
def test_wherever_the_disk_fills_h5py_raises_or_the_file_is_whole(run, settings):
    def program(size):
        import h5py

        limit_file_size(size)
        try:
            with h5py.File("x.h5", "w") as f:
                f.create_dataset("x", (60_000,), "i4", chunks=(7000,), compression="gzip")
                for start, stop in itertools.pairwise([0, 100, 30_000, 31_000, 60_000]):
                    f["x"][start:stop] = noise(60_000)[start:stop]
        except (OSError, RuntimeError) as error:
            print(error, flush=True)
            os._exit(3)

    def check():
        import h5py

        return np.array_equal(h5py.File("x.h5")["x"], noise(60_000))

    outcomes = [
        run(program, size, status=None, report="", **settings) for size in (5000, 65_000, 125_000, 225_000, 400_000)
    ]
    assert [outcome.status for outcome in outcomes] == [3, 3, 3, 3, 0]
    assert all("File too large" in outcome.stdout for outcome in outcomes[:-1])
    assert run.stock(check)


@pytest.mark.parametrize("ending", ["close", "del"])
def test_h5py_survives_a_loss(run, ending):
    def program(ending):
        import h5py

        f = h5py.File("x.h5", "w")
        x = f.create_dataset("x", data=noise(60_000), chunks=(7000,), compression="gzip", rdcc_nbytes=1 << 20)
        limit_file_size(20_000)
        if ending == "del":
            del x
        try:
            f.close()
        except (OSError, RuntimeError) as error:
            return "was lost" in str(error)
        finally:
            # HDF5 2.0 crashes if its own close of a file fails.
            limit_file_size(resource.RLIM_INFINITY)

    outcome = run(program, ending)
    assert outcome.value and "h5jet: data written to dataset /x in x.h5 was lost" in outcome.stderr


def test_a_close_that_was_refused_earlier_does_not_use_up_the_report_of_a_loss(run, library):
    def program(library):
        h, semi = capi.Hdf5(library), 2
        dataset = h.create(file := h.create_file("x.h5", fclose_degree=(semi,)), "x", (100_000,), (10_000,))
        assert attempt(h.Fclose, file)
        h.write(dataset, np.random.default_rng(0).integers(0, 1 << 31, 100_000, "i4"))
        limit_file_size(50_000)
        attempt(h.Oclose, dataset)
        limit_file_size(resource.RLIM_INFINITY)
        return attempt(h.Fclose, file)[:1], attempt(h.Fclose, file)

    first, second = run(program, library).value
    assert "was lost" in first[0] and second == []


def test_a_failed_overwrite_of_a_held_chunk_is_a_loss(run, library):
    def program(library):
        h, noise = capi.Hdf5(library), np.random.default_rng(0).integers(0, 1 << 31, 1_000_000, "i4")
        dataset = h.create(file := h.create_file("x.h5"), "x", noise.shape, (20_000,))
        h.write(dataset, np.ones(20_000, "i4"), (0,))
        limit_file_size(50_000)
        assert attempt(h.write, dataset, noise)
        limit_file_size(resource.RLIM_INFINITY)
        return attempt(h.Fflush, file, 0)[:1]

    assert "was lost" in run(program, library, memory="1M").value[0]
