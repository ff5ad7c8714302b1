"""Collective writes on parallel HDF5. Serial stock HDF5 reads every file."""

import os
import zlib

import h5py
import numpy as np
import pytest
from ranks import GZIP, MPICH, NOTHING, Job, Script, random_script
from support import H5JET, ROOT

# Each with how many ranks count as a node.
MODES = {"off": ("off", None), "node": ("node", None), "all": ("all", None), "apart": ("all", 1), "pairs": ("all", 2)}
SEEDS = int(os.environ.get("MPI_SEEDS", "1"))
WIDTH = 32768


@pytest.fixture
def job(request, run, tmp_path_factory):
    return Job(run, getattr(request, "param", MPICH[-1]), tmp_path_factory.getbasetemp())


# pytest-mpi skips a test whose id is "mpi".
on_each_build = pytest.mark.parametrize("job", MPICH, ids=["1.14", "2.2"], indirect=True)


def settings(mode, **more):
    return {"ranks": MODES[mode][0], "per_node": MODES[mode][1], **more}


def rows(first, count):
    return (first, 1, count, 0, WIDTH)


def accelerated_writes(outcome):
    """Each rank counts its own."""
    return sum(row["writes"]["accelerated"] for row in outcome.report["datasets"])


def lone_writer(ranks, filters="2 1:9", chunks=96):
    script = Script(ranks).create(0, (2 * chunks, WIDTH), (2, WIDTH), filters)
    return script.write({0: [rows(0, 2 * chunks)]})("close")


def row_by_row(ranks, count, filters=GZIP, how="new"):
    """Each rank has two chunks of its own, and writes `count` of their 16 rows."""
    script = Script(ranks, how).create(0, (16 * ranks, WIDTH), (8, WIDTH), filters)
    for row in range(count):
        script.write({0: [rows(16 * rank + row, 1) for rank in range(ranks)]})
    return script


def play_random_scripts(job, ranks, mode):
    for seed in range(SEEDS):
        seed = 10 * seed + list(MODES).index(mode)
        extra = {"threads": 1 + seed % 3, "memory": ["256M", "1M"][seed // 3 % 2]}
        outcome = job.play(random_script(seed, ranks), **settings(mode, **extra))
        assert all(row["writes"]["forwarded"] == 0 for row in outcome.report["datasets"]), seed
        assert outcome.total("chunks_encoded") > 0 and outcome.report["notices"] == [], seed


CASES = [(ranks, mode) for mode in MODES for ranks in (1, 2, 3, 4) if ranks > (MODES[mode][1] or 0)]


@pytest.mark.parametrize("job, ranks, mode", [(MPICH[n % 2], *case) for n, case in enumerate(CASES)], indirect=["job"])
def test_ragged_edges_shared_chunks_empty_selections_overwrites_and_several_datasets(job, ranks, mode):
    play_random_scripts(job, ranks, mode)


def test_whether_a_shuffle_is_mandatory_does_not_change_what_is_stored(job):
    def stored(second):
        script = Script(2)
        for d, filters in enumerate(["2 1:4", second, "1:4"]):
            script.create(d, (8, WIDTH), (2, WIDTH), filters)
        # Both ranks have a part of each chunk, so that none is encoded ahead of need.
        outcome = job.play(script.write({d: [(0, 2, 4, 0, WIDTH), (1, 2, 4, 0, WIDTH)] for d in range(3)})("close"))
        assert outcome.total("chunks_encoded") == 12
        with h5py.File(job.run.folder / "x.h5") as file:
            return [x.id.get_storage_size() for x in file.values()]

    assert stored("2! 1:6") == stored("2 1:6")


@pytest.mark.parametrize("job", ["openmpi"], indirect=True)
def test_open_mpi(job):
    play_random_scripts(job, 3, "pairs")
    outcome = job.play(lone_writer(3), **settings("pairs"))
    assert outcome.total("chunks_by_other_ranks") > outcome.total("chunks_by_other_nodes") > 0
    assert job.play(row_by_row(2, 16)("close"), ranks="all").total("chunks_encoded") == 4


@pytest.mark.parametrize("mode", MODES)
def test_idle_ranks_compress_for_a_busy_one_and_the_file_is_the_same(job, mode):
    def chunks():
        with h5py.File(job.run.folder / "x.h5") as file:
            return [file["a"].id.read_direct_chunk((row, 0)) for row in range(0, 192, 2)]

    job.play(lone_writer(1), threads=3)
    expected, outcome = chunks(), job.play(lone_writer(4), **settings(mode))
    remote = outcome.total("chunks_by_other_nodes")
    local = outcome.total("chunks_by_other_ranks") - remote
    assert (local > 0, remote > 0) == (mode in ("node", "all", "pairs"), mode in ("apart", "pairs"))
    assert outcome.total("chunks_encoded") == 96 and chunks() == expected


@pytest.mark.parametrize("mode", ["node", "apart"])
def test_a_write_larger_than_the_budget_stays_within_it(job, mode):
    outcome = job.play(lone_writer(2), **settings(mode, memory="4M", threads=2))
    assert outcome.total("chunks_encoded") == 96 and outcome.total("chunks_by_other_ranks") > 0
    assert max(report["peak_bytes"] for report in outcome.value) <= 5 << 20


@pytest.mark.parametrize("filters, mode, passes", [(GZIP, "off", 8), (GZIP, "all", 1), ("2 32015:3 3", "apart", 1)])
@on_each_build
def test_a_chunk_that_many_calls_fill_is_compressed_once(job, filters, mode, passes):
    outcome = job.play(row_by_row(3, 16, filters)("close"), **settings(mode))
    assert outcome.total("chunks_encoded") == 6 * passes and job.largest_chunk() < 0.5


@pytest.mark.parametrize("end", ["close", "reopen 0 close", ""])
@on_each_build
def test_chunks_left_incomplete_are_compressed_when_the_file_or_hdf5_closes(job, end):
    outcome = job.play(row_by_row(2, 11, how="shared")("stored 0")(end), ranks="all")
    assert int(outcome.stdout) > 2 << 20 and job.largest_chunk() < 0.5 and outcome.total("chunks_encoded") == 4


@on_each_build
def test_a_call_that_completes_some_chunks_and_begins_others_compresses_each_once(job):
    script = Script(2).create(0, (48, WIDTH), (8, WIDTH))
    for first, count in [(0, 3), (3, 18), (21, 3)]:
        script.write({0: [rows(first, count), rows(24 + first, count)]})
    outcome = job.play(script("stored 0")("close"), ranks="all")
    assert outcome.total("chunks_encoded") == 6 and int(outcome.stdout) < 3 << 20


def test_a_flush_leaves_nothing_for_the_close_to_move_and_frequent_ones_end_the_merging(job):
    script = row_by_row(2, 1)("stored 0")("flush")("stored 0").write({0: [rows(1, 1)]})("stored 0")
    sizes = map(int, job.play(script("close"), ranks="all").stdout.split())
    assert [size > 1 << 20 for size in sizes] == [True, False, False]


def test_chunks_that_are_never_completed_leave_few_holes(job):
    script = Script(2).create(0, (8 * 40, WIDTH), (8, WIDTH))
    for chunk in range(40):
        script.write({0: [rows(8 * chunk, 1)]})
    script.create(1, (8, WIDTH), (8, WIDTH)).write({1: [rows(0, 8)]})("close")
    job.play(script, connector=False)
    stock = (job.run.folder / "x.h5").stat().st_size
    assert accelerated_writes(job.play(script, ranks="all")) == 2 * 41
    assert (job.run.folder / "x.h5").stat().st_size < 1.25 * stock + (8 << 20)


def test_a_file_that_is_opened_again_and_again_does_not_gather_holes(job):
    script = Script(2).create(0, (200, 2 * WIDTH), (8, WIDTH))
    for row in range(200):
        script.write({0: [(row, 1, 1, left, WIDTH) for left in (0, WIDTH)]})
        if row % 5 == 4:
            script("close")("open old")
    job.play(script("close"), connector=False)
    stock = (job.run.folder / "x.h5").stat().st_size
    assert job.play(script, ranks="all").total("chunks_encoded") > 0
    assert (job.run.folder / "x.h5").stat().st_size < 1.25 * stock + (8 << 20)


@on_each_build
def test_no_chunk_is_rewritten_while_hdf5_would_misplace_it(job):
    script = Script(2, "fixed").create(0, (24, WIDTH), (8, WIDTH // 4))
    script.write({0: [(0, 8, 3, 0, WIDTH), (1, 8, 3, 0, WIDTH)]}).resize(0, 24, WIDTH // 2)
    outcome = job.play(script("close"), ranks="all")
    assert accelerated_writes(outcome) == 2 and outcome.total("chunks_encoded") == 0 and job.largest_chunk() > 1


@on_each_build
def test_a_chunk_that_inflates_to_too_little_is_left_to_the_real_filter(job):
    def outcome(**options):
        with h5py.File(job.run.folder / "x.h5", "w") as file:
            x = file.create_dataset("a", (8, WIDTH), "i4", chunks=(8, WIDTH), compression=4)
            x.id.write_direct_chunk((0, 0), zlib.compress(bytes(40_000)))
        script = Script(1, "old")
        script.models[0] = np.zeros((8, WIDTH), "i4")
        return job.start(script.write({0: [rows(7, 1)]}, "short")("close"), **options)

    ours = outcome()
    assert ours.stdout == outcome(connector=False).stdout
    assert accelerated_writes(ours) == 1


def test_no_more_than_the_budget_is_left_uncompressed(job):
    script = Script(2).create(0, (8 * 24, WIDTH), (8, WIDTH))
    for chunk in range(24):
        script.write({0: [rows(8 * chunk, 1)]})("stored 0")
    sizes = map(int, job.play(script("close"), ranks="all", memory="2M").stdout.split())
    assert 3 << 20 < max(sizes) < 6 << 20


@on_each_build
def test_a_dataset_with_incomplete_chunks_may_shrink_move_or_be_deleted(job):
    script = row_by_row(2, 3).create(1, (32, WIDTH), (8, WIDTH)).write({1: [rows(1, 1), rows(25, 1)]})
    script.delete(0).create(2, (32, WIDTH), (8, WIDTH)).write({2: [rows(0, 32)]}).resize(1, 24)
    script.create(0, (9, 99), (2, 50), "")
    script.models[3] = script.models.pop(1)
    outcome = job.play(script("move 1")("close"), ranks="all")
    assert accelerated_writes(outcome) == 2 * 5 and outcome.total("chunks_encoded") > 0
    assert max(job.largest_chunk("c"), job.largest_chunk("d")) < 0.5


def test_a_new_dataset_in_the_place_of_one_with_incomplete_chunks_is_left_alone(job):
    script = row_by_row(2, 3).delete(0).create(0, (32, WIDTH), (16, WIDTH // 2))
    outcome = job.play(script("close"), ranks="all")
    assert accelerated_writes(outcome) == 2 * 3 and outcome.total("chunks_encoded") == 0 == job.largest_chunk()


@pytest.mark.parametrize("mode", ["off", "node", "apart"])
@pytest.mark.parametrize("how", ["new", "shared"])
@on_each_build
def test_no_read_is_stale(job, mode, how):
    script = Script(2, how).create(0, (16, WIDTH), (8, WIDTH))
    for step in range(10):
        script.write({0: [rows(step % 8, 1), rows(8, 8) if step % 3 else NOTHING]})("check 0 -1")
        # HDF5 keeps what a rank reads by itself in a cache that collective writes ignore, until the dataset is closed.
        script("check 0", step % 2 if how == "new" else -1)("reopen 0")
    outcome = job.play(script("close"), **settings(mode))
    assert accelerated_writes(outcome) == 2 * 10 and outcome.total("chunks_encoded") > 0


@pytest.mark.parametrize("end", ["close", ""])
def test_a_rank_that_has_cached_a_chunk_is_not_misled_by_our_moving_it(job, end):
    script = row_by_row(2, 3)("check 0 0")("check 0 1").create(1, (32, WIDTH), (8, WIDTH))
    script.write({1: [rows(0, 3)]}).write({1: [rows(3, 6)]})("check 0 -1")("check 1 1")
    assert accelerated_writes(job.play(script(end), ranks="all")) == 2 * 5
    assert (job.largest_chunk() < 0.5) == (end == "close")


THIRDS = [rows(8 * n, 8) for n in range(3)]


@pytest.mark.parametrize("mode", ["all", "apart"])
@on_each_build
def test_an_invalid_call_on_one_rank_fails_on_all(job, mode):
    script, faults = Script(3).create(0, (24, WIDTH), (8, WIDTH)), ["outside", "count", "null", "type"]
    for number, fault in enumerate(faults):
        script.write({0: THIRDS}, fault, number % 3).write({0: THIRDS})
    outcome = job.play(script("close"), **settings(mode, timeout=60))
    assert outcome.stdout.split() == ["-1"] * 3 * len(faults)
    assert "rank 1's part of the collective write is not valid" in outcome.stderr
    assert "the two selections differ in size" in outcome.stderr


def test_a_filter_that_one_rank_lacks_fails_the_call_on_all(job):
    script = Script(3).create(0, (24, WIDTH), (8, WIDTH), f"{GZIP} 300")
    job.start(script("close"), connector=False)
    script.lines = ["open old"]
    outcome = job.start(script.write({0: THIRDS}, "lack")("close"), 2, ranks="all", timeout=60)
    assert outcome.stdout.split() == ["-1"] * 3 and "a required filter is missing" in outcome.stderr


@pytest.mark.parametrize("filters", [GZIP, f"{GZIP} 3", "2 307:1"])
@on_each_build
def test_a_damaged_chunk_on_one_rank_fails_the_call_on_all_and_stays_as_it_was(job, filters):
    script = Script(3).create(0, (24, WIDTH), (8, WIDTH), filters).write({0: THIRDS})
    job.play(script("close"))
    with h5py.File(job.run.folder / "x.h5", "a") as file:
        damaged = bytearray(file["a"].id.read_direct_chunk((8, 0))[1])
        damaged[100:200] = b"damage" * 9
        file["a"].id.write_direct_chunk((8, 0), damaged)
    script.lines = ["open old"]
    outcome = job.start(
        script.write({0: [rows(8 * n, 1) for n in range(3)]}, "damage")("close"), ranks="all", timeout=60
    )
    assert outcome.stdout.split() == ["-1"] * 3 and "filter returned failure during read" in outcome.stderr
    with h5py.File(job.run.folder / "x.h5") as file:
        assert file["a"].id.read_direct_chunk((8, 0)) == (0, damaged)
        assert all(np.array_equal(file["a"][part], script.models[0][part]) for part in (np.s_[:8], np.s_[16:]))


def test_exact_deflate_gives_stocks_chunks(job):
    def chunks(**options):
        job.play(row_by_row(2, 4).write({0: [rows(8, 8), rows(24, 8)]})("close"), **options)
        with h5py.File(job.run.folder / "x.h5") as file:
            return [file["a"].id.read_direct_chunk((row, 0)) for row in range(0, 32, 8)]

    assert chunks(connector=False) == chunks(deflate="exact", ranks="all", threads=2) != chunks()


@on_each_build
def test_independent_mpi_io_is_not_used_once_chunks_have_been_deferred(job):
    """ROMIO's data sieving can lose a write that lies between two of another rank's, as those into holes do."""

    def collectives(**options):
        script = Script(2, "new")("individual").create(0, (32, WIDTH), (8, WIDTH), GZIP)("collectives")
        for row in range(5):
            script.write({0: [rows(row, 1), rows(16 + row, 1)]})
        counts = [int(count) for count in job.play(script("collectives")("close"), **options).stdout.split()]
        return max(counts) - min(counts)

    assert (collectives(connector=False), collectives(ranks="off"), collectives(ranks="all")) == (0, 0, 5)


def play_as(job, description):
    before = ["env", f"LD_PRELOAD={job.compile('other_mpi.c', '-shared', '-fPIC')}", f"MPI_SAYS={description}"]
    return job.play(lone_writer(4), before=before, **settings("pairs"))


@pytest.mark.parametrize(
    "description",
    [
        "MPI VERSION    : CRAY MPICH version 8.1.28.29 (ANL base 3.4a2)\nMPI BUILD INFO : Wed Nov 15",
        "Intel(R) MPI Library 2021.11 for Linux* OS\n",
        "MVAPICH2 Version      :\t2.3.7\nMVAPICH2 Release date :",
    ],
    ids=["Cray", "Intel", "MVAPICH"],
)
def test_the_mpich_family_reaches_other_nodes(job, description):
    outcome = play_as(job, description)
    assert outcome.total("chunks_by_other_nodes") > 0 and outcome.report["notices"] == []


def test_another_mpi_gets_the_node_and_a_notice(job):
    outcome = play_as(job, "Other MPI 9\nbuilt without MPICH")
    assert outcome.total("chunks_by_other_ranks") > 0 == outcome.total("chunks_by_other_nodes")
    assert len(outcome.report["notices"]) == 4 and "this is Other MPI 9" in outcome.report["notices"][0]


@pytest.mark.parametrize("source, libraries", [("ranks.c", ()), ("ranks.f90", ("-lhdf5_fortran", "-lmpifort"))])
@on_each_build
def test_the_benchmarks_programs_under_the_command(job, source, libraries):
    values = np.random.default_rng(0).integers(0, 99, 8 << 20).astype("f4")
    values.tofile(job.run.folder / "input.bin")
    program = job.compile(ROOT / "scripts/bench" / source, *libraries)
    for case, reach in [("lone", "node"), ("serial", "node"), ("rows", "all")]:
        outcome = job(2, H5JET, "run", "--ranks", reach, "--", program, case, connector=False)
        with h5py.File(job.run.folder / "x.h5") as file:
            assert np.array_equal(file["x"][...].ravel(), values)
        assert outcome.total("chunks_encoded") == 32 and (case == "rows" or outcome.total("chunks_by_other_ranks") > 0)
