"""The ways in which direct chunk I/O corrupts data when it is used naively."""

import capi
import numpy as np
import pytest
from capi import SHUFFLE, UNLIMITED
from support import LOST

LATEST = {"libver_bounds": (3, 3)}
INDEXES = {
    "btree": ({}, (16,), (16,)),
    "single": (LATEST, (8,), (8,)),
    "fixed array": (LATEST, (16,), (16,)),
    "fixed array with room": (LATEST, (8,), (16,)),
    "extensible array": (LATEST, (8,), (UNLIMITED,)),
    "btree 2": (LATEST, (8, 1), (UNLIMITED, UNLIMITED)),
}
every_index = pytest.mark.parametrize("index", INDEXES)


def masked(library, index, filters):
    """Opens a dataset whose first chunk was stored with its filters skipped."""
    h, (access, shape, most) = capi.Hdf5(library), INDEXES[index]
    file = h.create_file("x.h5", **access)
    dataset = h.create(file, "x", shape, (8, 1)[: len(shape)], filters=filters, maxshape=most)
    h.write_chunk(dataset, [0] * len(shape), np.arange(8, dtype="i4").tobytes(), mask=3)
    h.Dclose(dataset)
    return h, h.Dopen2(file, "x", 0), np.arange(100, 108, dtype="i4").reshape(8, *shape[1:]), [0] * len(shape)


@every_index
def test_guard_a_an_overwrite_of_equal_size_replaces_the_mask(run, library, index):
    def program(library, index):
        h, dataset, values, origin = masked(library, index, ((SHUFFLE,),))
        h.write(dataset, values, origin)

    run(program, library, index).assert_accelerated()
    assert np.ravel(run.stock(capi.contents, library, "x.h5"))[:8].tolist() == list(range(100, 108))


@every_index
@pytest.mark.parametrize("other_chunk_cached", [False, True])
def test_guard_b_hdf5_reads_an_overwritten_chunk_with_its_new_mask(run, library, index, other_chunk_cached):
    def program(library, index, other_chunk_cached):
        h, dataset, values, origin = masked(library, index, capi.GZIP)
        # This read has us look up the mask now, and not while the chunk is stored.
        h.read(dataset)
        if other_chunk_cached:
            h.read(dataset, transfer=h.forwarding())
        h.write(dataset, values, origin)
        return h.read(dataset, transfer=h.forwarding()).ravel()[:8].tolist()

    outcome = run(program, library, index, other_chunk_cached)
    assert (outcome.value, outcome.row()["chunks_encoded"]) == (list(range(100, 108)), 1)


@every_index
def test_the_programs_own_direct_write_is_read_with_its_mask(run, library, index):
    def program(library, index):
        h, dataset, values, origin = masked(library, index, capi.GZIP)
        h.write(dataset, values, origin)
        h.write_chunk(dataset, origin, (values * 2).tobytes(), mask=3)
        return h.read(dataset).ravel()[:8].tolist()

    assert run(program, library, index).value == list(range(200, 216, 2))


@every_index
def test_the_programs_own_direct_write_over_a_held_chunk_of_equal_size_replaces_the_mask(run, library, index):
    def program(library, index):
        h, (access, shape, most) = capi.Hdf5(library), INDEXES[index]
        file, chunk = h.create_file("x.h5", **access), (8, 1)[: len(shape)]
        dataset = h.create(file, "x", shape, chunk, filters=((SHUFFLE,),), maxshape=most)
        h.write(dataset, np.ones(chunk, "i4"), [0] * len(shape))
        h.write_chunk(dataset, [0] * len(shape), np.arange(8, dtype="i4").tobytes(), mask=1)

    run(program, library, index)
    assert np.ravel(run.stock(capi.contents, library, "x.h5"))[:8].tolist() == list(range(8))


def test_a_dataset_that_can_only_ever_have_one_chunk_is_overwritten_by_hdf5(run, library):
    def program(library):
        h = capi.Hdf5(library)
        dataset = h.create(h.create_file("x.h5", **LATEST), "x", (6,), (8,), maxshape=(8,))
        for value in (1, 2):
            h.write(dataset, np.full(6, value, "i4"))
            h.Dflush(dataset)

    row = run(program, library).row()
    assert (row["chunks_encoded"], row["hooked_because"]) == (2, {"overwrites the only chunk": 1})
    assert run.stock(capi.contents, library, "x.h5") == [2] * 6


@every_index
def test_a_chunk_that_is_only_in_hdf5s_cache_is_not_a_hole(run, library, index):
    def program(library, index):
        h, (access, shape, most) = capi.Hdf5(library), INDEXES[index]
        dataset = h.create(h.create_file("x.h5", **access), "x", shape, (8, 1)[: len(shape)], maxshape=most)
        h.write(dataset, np.full(shape, 7, "i4"), transfer=h.forwarding())
        return h.read(dataset).tolist()

    assert run.like_stock(program, library, index).row()["reads"] == {"accelerated": 1, "forwarded": 0}


@pytest.mark.parametrize("fill_time, expected", [(2, [1] * 5 + [9] * 11), (1, [1] * 5 + [0] * 3 + [-1] * 8)])
def test_growth_exposes_fill_and_holes_follow_the_fill_time(run, library, fill_time, expected):
    def program(library, fill_time):
        h, found = capi.Hdf5(library), np.full(16, -1, "i4")
        fill = {"fill_value": (h.type("i4"), np.array([9], "i4")), "fill_time": (fill_time,)}
        dataset = h.create(h.create_file("x.h5"), "x", (5,), (8,), maxshape=(UNLIMITED,), **fill)
        h.write(dataset, np.ones(5, "i4"))
        h.Dset_extent(dataset, capi.dims(16))
        h.Dread(dataset, h.type("i4"), 0, 0, 0, found)
        return found.tolist()

    outcome = run.like_stock(program, library, fill_time)
    outcome.assert_accelerated()
    assert (outcome.value, outcome.stderr) == (expected, "")


def test_another_handles_shrink_is_seen(run, library):
    def program(library):
        h = capi.Hdf5(library)
        dataset = h.create(file := h.create_file("x.h5"), "x", (16,), (4,), maxshape=(UNLIMITED,))
        h.write(dataset, np.arange(1, 17, dtype="i4"))
        h.Dset_extent(other := h.Dopen2(file, "x", 0), capi.dims(6))
        h.Dflush(dataset)
        h.Dset_extent(other, capi.dims(12))
        return h.read(dataset).tolist()

    assert run.like_stock(program, library).value == [1, 2, 3, 4, 5, 6] + [0] * 6


def test_shrinking_away_a_held_single_chunk_leaves_the_index_sound(run, library):
    def program(library):
        h = capi.Hdf5(library)
        h.write(dataset := h.create(file := h.create_file("x.h5", **LATEST), "x", (8,), (8,)), np.ones(8, "i4"))
        h.Dset_extent(dataset, capi.dims(0))
        h.Dclose(dataset)
        h.Dset_extent(dataset := h.Dopen2(file, "x", 0), capi.dims(8))
        return h.read(dataset).tolist()

    assert run.like_stock(program, library).value == [0] * 8


def test_a_new_dataset_does_not_inherit_a_deleted_ones_chunks(run, library):
    def program(library):
        h, found = capi.Hdf5(library), []
        file = h.create_file("x.h5")
        for chunk in (4, 8, 4):
            found.append(h.read(dataset := h.create(file, "x", (16,), (chunk,))).any())
            h.write(dataset, np.ones(16, "i4"))
            h.Dclose(dataset)
            h.Ldelete(file, "x", 0)
        return found

    assert run.like_stock(program, library).value == [False] * 3


def test_a_chunk_too_large_for_its_index_is_an_error(run, library):
    def program(library):
        h = capi.Hdf5(library, plugins=True)
        # Each of these stages makes its input five times longer.
        dataset = h.create(h.create_file("x.h5", **LATEST), "x", (8,), (4,), filters=((capi.LZ4, 1),) * 6)
        return capi.attempt(h.write, dataset, np.arange(8, dtype="i4")) + capi.attempt(h.Dflush, dataset)

    assert "be encoded" in run(program, library, status=LOST).value[0]


@pytest.mark.parametrize("library", ["1.14.6", "2.2", "h5py"], indirect=True)
def test_a_paused_error_stack_hides_no_chunk(run, library):
    def program(library):
        h = capi.Hdf5(library)
        dataset = h.create(h.create_file("x.h5"), "x", (16,), (4,))
        h.write(dataset, np.ones(10, "i4"), (0,))
        h.Epause_stack(0)
        h.Dflush(dataset)
        h.write(dataset, np.full(6, 2, "i4"), (7,))
        return h.read(dataset).tolist()

    outcome = run.like_stock(program, library)
    outcome.assert_accelerated()
    assert outcome.value == run.stock(capi.contents, library, "x.h5") == [1] * 7 + [2] * 6 + [0] * 3


@pytest.mark.parametrize("other", ["forwarded", "virtual", "direct"])
def test_a_mask_that_another_write_left_is_not_taken_for_the_one_that_we_stored(run, other):
    def program(other):
        import h5py

        # LZF declines noise, which is then stored with a mask.
        noise = np.random.default_rng(0).integers(0, 256, 1000, "u1")
        with h5py.File("x.h5", "w", rdcc_nbytes=0) as f:
            x = f.create_dataset("x", (2000,), "u1", chunks=(1000,), compression="lzf")
            layout = h5py.VirtualLayout(x.shape, "u1")
            layout[:] = h5py.VirtualSource(x)
            view = f.create_virtual_dataset("view", layout)
            for value in (1, 2):
                x[:] = value
                f.flush()
            if other == "direct":
                x.id.write_direct_chunk((0,), noise.tobytes(), 1)
            elif other == "virtual":
                view[:1000] = noise
            else:
                (space := x.id.get_space()).select_hyperslab((0,), (1000,))
                x.id.write(h5py.h5s.create_simple((1000,)), space, noise.astype("f2"))
            x[:1000] = np.full(1000, 3, "u1")
            f.flush()
            view[5] = 9
            return x[:8].tolist()

    # A report has us find out early which datasets are virtual.
    silent, outcome = run(program, other, report=""), run(program, other)
    assert silent.value == outcome.value == [3, 3, 3, 3, 3, 9, 3, 3]
    assert outcome.row()["chunks_encoded"] == 5 + (other == "forwarded")
