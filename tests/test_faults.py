"""Bad input: an error with its cause, and no crash."""

import struct
import zlib

import capi
import numpy as np
import pytest
from capi import DEFLATE, FLETCHER32, LZ4, SCALEOFFSET, ZSTD, attempt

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


@pytest.mark.parametrize("library", ["1.14.0"], indirect=True)
def test_a_filter_that_reads_past_a_cut_chunk_finds_none_of_the_processs_old_data(run, library):
    """This build's scale-offset filter does not check its input's length."""

    def program(library):
        h, values = capi.Hdf5(library), np.arange(4000, dtype="i4") % 1000 + 7
        dataset = h.create(file := h.create_file("x.h5"), "x", values.shape, (2000,), filters=((SCALEOFFSET, 2, 0),))
        h.write(dataset, values)
        h.write_chunk(dataset, (0,), h.read_chunk(dataset, (0,))[1][:100])
        h.Dclose(dataset)
        h.Fclose(file)
        return h.read(h.Dopen2(h.Fopen("x.h5", capi.READ_ONLY, 0), "x", 0))

    # glibc then fills each new allocation with a pattern.
    outcome = run(program, library, MALLOC_PERTURB_="165")
    assert outcome.row()["chunks_decoded"] == 2
    assert outcome.value[:50].tolist() == list(range(7, 57))
    # Bits of zero stand for the chunk's least value.
    assert set(outcome.value[100:2000]) == {7}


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
    assert outcome.row()["hooked_because"] == {"unusual stored chunk": 1}
