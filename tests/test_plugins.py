"""Other people's filter functions on the workers. The `library` fixture has thread-safe builds and an ordinary one."""

import ctypes
import os
import zlib

import capi
import numpy as np
import pytest
import unruly
from capi import DEFLATE, SHUFFLE, attempt
from support import LOST
from unruly import ID, PARAMETERS

VOUCHED = {"threads": 16, "parallel_filters": ID, "timeout": 60}
# Under these a plugin passes for bzip2, which is known to be lossless, and so takes the direct route.
AS_BZIP2 = f"ID={capi.BZIP2}", 'NAME="bzip2"'
on_both_routes = pytest.mark.parametrize("number, known", [(ID, ()), (capi.BZIP2, AS_BZIP2)], ids=["hooked", "direct"])
UNKNOWN, SERIAL = "unknown filter, run on the calling thread", "filter needs the calling thread"


def write(library, plugin, filters=((ID, *PARAMETERS),)):
    """Writes all of it, and then again frame by frame. Returns the masks, and the calls made on workers."""
    h = unruly.on_path(library, plugin)
    file = h.create_file("x.h5")
    h.write(dataset := unruly.create(h, file, filters=filters), unruly.frames() // 2)
    for i, frame in enumerate(unruly.frames()):
        h.write(dataset, frame[None], (i, 0))
    h.Dclose(dataset)
    masks = [h.read_chunk(h.Dopen2(file, "x", 0), (i, 0))[0] for i in range(128)]
    return masks, unruly.calls_on_workers(plugin), h.Eget_num(0)


def is_right(library, plugin):
    h = unruly.on_path(library, plugin)
    return np.array_equal(h.read(h.Dopen2(h.Fopen("x.h5", capi.READ_ONLY, 0), "x", 0)), unruly.frames())


def both_ways(run, library, plugin, *filters, **settings):
    wrote = run(write, library, plugin, *filters, **settings)
    read = run(is_right, library, plugin, **settings)
    assert read.value and run.stock(is_right, library, plugin)
    assert wrote.stderr == read.stderr == ""
    return wrote, read


@pytest.mark.parametrize("link", [["-Wl,-z,lazy"], ["-Wl,-z,now,-z,relro"], ["-fno-plt"]], ids=str)
@on_both_routes
def test_one_that_allocates_through_hdf5_and_pushes_errors_runs_on_the_workers(run, library, link, number, known):
    plugin = unruly.build(run, library, "ALLOCATES", *known, link=link)
    wrote, read = both_ways(run, library, plugin, ((number, *PARAMETERS),), **VOUCHED)
    masks, on_workers, errors = wrote.value
    assert (masks, errors) == ([int(i == 99) for i in range(128)], 0)
    assert on_workers > 0 and wrote.row()["chunks_encoded"] >= 128 == read.row()["chunks_decoded"]
    assert (wrote.row()["route"], read.row()["route"]) == ("direct" if known else "hooked", "direct")


@on_both_routes
def test_one_that_declines_at_random_sets_its_own_bit(run, library, number, known):
    filters = ((SHUFFLE,), (number, *PARAMETERS), (DEFLATE, 1))
    wrote, read = both_ways(run, library, unruly.build(run, library, "DECLINES", *known), filters, **VOUCHED)
    assert set(wrote.value[0]) == {0, 2} and wrote.value[1] > 0
    assert wrote.row()["route"] == ("direct" if known else "hooked")
    read.assert_accelerated()


def test_one_with_global_state_that_is_on_no_list_stays_on_the_calling_thread(run, library):
    wrote, read = both_ways(run, library, unruly.build(run, library, "GLOBAL"), threads=16, parallel_filters=ID + 1)
    assert wrote.value[1] == 0
    assert (wrote.row()["forwarded_because"], read.row()["forwarded_because"]) == ({UNKNOWN: 129}, {UNKNOWN: 1})
    assert "H5JET_PARALLEL_FILTERS" in " ".join(wrote.report["advice"])


@pytest.mark.parametrize("number", [307, 32001, 32015])
@pytest.mark.parametrize("name", [(), ("NAME=NULL",)], ids=["named", "nameless"])
def test_a_stranger_under_a_known_id_is_not_taken_for_that_filter(run, library, number, name):
    plugin = unruly.build(run, library, "GLOBAL", f"ID={number}", *name)
    wrote, _ = both_ways(run, library, plugin, ((number, *PARAMETERS),), threads=16)
    assert wrote.value[1] == wrote.row()["chunks_encoded"] == 0


def test_one_that_always_asks_hdf5_is_found_out_before_it_meets_a_worker(run, library):
    wrote, _ = both_ways(run, library, unruly.build(run, library, "ASKS"), **VOUCHED)
    assert (wrote.value[1], wrote.row()["forwarded_because"]) == (0, {SERIAL: 129})


@pytest.mark.parametrize("memory", ["256M", "1M"])
@on_both_routes
def test_one_that_asks_hdf5_only_later_is_run_again_on_the_calling_thread(run, library, memory, number, known):
    plugin = unruly.build(run, library, "STRAYS", *known)
    wrote, read = both_ways(run, library, plugin, ((number, *PARAMETERS),), memory=memory, **VOUCHED)
    assert wrote.value[0] == [int(i == 99) for i in range(128)] and wrote.value[1] > 0
    assert read.row()["forwarded_because"] == {SERIAL: 1}


@pytest.mark.parametrize("after", [(), ((DEFLATE, 1),)], ids=str)
@on_both_routes
def test_one_may_grow_a_chunk_by_any_amount(run, library, after, number, known):
    plugin = unruly.build(run, library, "GROWS", *known)
    wrote, _ = both_ways(run, library, plugin, ((number, *PARAMETERS), *after), **VOUCHED)
    assert wrote.row()["route"] == ("direct" if known else "hooked") and wrote.value[1] > 0


@pytest.mark.parametrize("settings", [{}, {"write_behind": "off"}], ids=str)
def test_a_mandatory_one_that_fails_says_why(run, library, settings):
    def program(library, plugin):
        h = unruly.on_path(library, plugin)
        file = h.create_file("x.h5")
        dataset = unruly.create(h, file, filters=(), filter=(capi.BZIP2, 0, 40, np.array(PARAMETERS, "u4")))
        return attempt(h.write, dataset, unruly.frames()), attempt(h.Fflush, file, 0)

    plugin = unruly.build(run, library, "ALLOCATES", *AS_BZIP2)
    assert any(run.stock(program, library, plugin, status=None))
    written, flushed = run(program, library, plugin, status=0 if settings else LOST, **VOUCHED, **settings).value
    assert bool(written) == bool(settings)
    assert "chunk at [99, 0]: filter returned failure: bzip2: it begins with 99" in (written or flushed)[0]


def test_many_damaged_chunks_at_once_give_the_filters_own_message(run, library):
    def program(library, plugin):
        h = unruly.on_path(library, plugin)
        dataset = unruly.create(h, file := h.create_file("x.h5"))
        for i in range(128):
            h.write_chunk(dataset, (i, 0), bytes(500))
        h.Dclose(dataset), h.Fclose(file)
        dataset = h.Dopen2(h.Fopen("x.h5", capi.READ_ONLY, 0), "x", 0)
        return [attempt(h.read, dataset)[0] for _ in range(20)]

    outcome = run(program, library, unruly.build(run, library, "ALLOCATES"), **VOUCHED)
    assert all(error.endswith("during read: 400: a damaged chunk of 500 bytes, 0.5") for error in outcome.value)


def test_calls_on_the_programs_own_thread_still_reach_hdf5(run, library):
    def program(library, plugin):
        h = unruly.on_path(library, plugin)
        h.write(dataset := unruly.create(h, h.create_file("x.h5")), unruly.frames(64), (0, 0))
        # The filter fails on frame 77 unless HDF5 answers its question.
        h.write(dataset, unruly.frames()[77:78], (77, 0), transfer=h.forwarding())
        h.write_chunk(dataset, (0, 0), bytes(500))
        damage = attempt(h.read, dataset, transfer=h.forwarding())[0]
        h.Eclear2(0)
        ctypes.CDLL(plugin).push_error()
        return h.errors(), h.read_chunk(dataset, (77, 0))[0], damage

    outcome = run.like_stock(program, library, unruly.build(run, library, "ALLOCATES", "STRAYS"), **VOUCHED)
    pushed, mask, _ = outcome.value
    assert (pushed, mask) == (["a complaint of 500, 0.5"], 0)
    # Only a filter that has been readied for the workers has stand-ins among its imports.
    assert outcome.row()["chunks_encoded"] == 65


@on_both_routes
def test_one_that_is_replaced_or_unregistered_is_not_used_again(run, library, number, known):
    def program(library, number, first, second):
        h, values = capi.Hdf5(library), unruly.frames(8)
        unruly.register(h, first)
        uncached = h.list("DATASET_ACCESS", chunk_cache=(1, 0, 0.75))
        dataset = unruly.create(h, file := h.create_file("x.h5"), 8, ((number, *PARAMETERS),), access=uncached)
        h.write(dataset, values[:4], (0, 0))
        unruly.register(h, second)
        h.write(dataset, values[4:], (4, 0))
        keys = [h.read_chunk(dataset, (i, 0))[1][-1] for i in range(8)]
        h.Dclose(dataset)
        h.Zunregister(number)
        return keys, bool(attempt(h.read, h.Dopen2(file, "x", 0)))

    plugins = [unruly.build(run, library, f"KEY={key}", *known, name=f"key{key}") for key in (1, 2)]
    outcome = run.like_stock(program, library, number, *plugins, **VOUCHED)
    assert (outcome.value, outcome.row()["chunks_encoded"]) == (([1] * 4 + [2] * 4, True), 8 if known else 4)


def test_it_survives_a_fork_and_hdf5_closing_while_it_runs(run, library):
    def program(library, plugin):
        for _ in range(2):
            h = unruly.on_path(library, plugin)
            h.write(unruly.create(h, h.create_file("x.h5")), unruly.frames())
            if os.fork() == 0:
                os._exit(0)
            os.wait()
            h.close()

    plugin = unruly.build(run, library, "ALLOCATES")
    assert run(program, library, plugin, **VOUCHED).total("chunks_encoded") == 256
    assert run.stock(is_right, library, plugin)


@pytest.mark.parametrize("link", [["-pie", "-fPIE"], ["-no-pie", "-fno-pie"]], ids=str)
def test_one_that_is_part_of_the_program(run, build, link):
    outcome = run.command(build.compile("own_filter.c", run.folder, "-DOWN", "-DALLOCATES", *link), **VOUCHED)
    # One chunk is stored unfiltered.
    assert (outcome.row()["chunks_encoded"], outcome.row()["chunks_decoded"], outcome.stderr) == (64, 63, "")


def test_one_decodes_only_the_chunks_that_the_program_asks_for(run, library):
    def program(library, plugin):
        h = unruly.on_path(library, plugin)
        dataset = h.Dopen2(h.Fopen("x.h5", capi.READ_ONLY, 0), "x", 0)
        for i in range(20):
            h.read(dataset, start=(i, 0), count=(1, unruly.CHUNK))
        h.Dclose(dataset)
        return ctypes.c_int.in_dll(ctypes.CDLL(plugin), "chunks_decoded").value

    run.stock(write, library, plugin := unruly.build(run, library))
    outcome = run(program, library, plugin, **VOUCHED)
    # One more is our trial run, on a chunk of its own making.
    assert outcome.row()["chunks_decoded"] == 20 and outcome.value <= 21


@pytest.mark.parametrize("habit", ["REFUSES", "DECODES"])
def test_one_that_cannot_encode_this_dataset_is_treated_as_on_stock(run, library, habit):
    def program(library, plugin):
        h = unruly.on_path(library, plugin)
        dataset = h.Dopen2(h.Fopen("x.h5", capi.READ_WRITE, 0), "x", 0)
        before = h.read(dataset, start=(0, 0), count=(5, unruly.CHUNK)).tobytes()
        errors = attempt(h.write, dataset, unruly.frames(2), (5, 0))
        return zlib.crc32(before), errors, h.read_chunk(dataset, (5, 0))

    run.stock(write, library, unruly.build(run, library))
    plugin = unruly.build(run, library, habit, name="other")
    # HDF5 ignores an optional filter's refusal.
    assert run.like_stock(program, library, plugin, **VOUCHED).row()["chunks_decoded"] >= 5
