"""SWMR writers and readers, which take the hooked route, and so store what HDF5 stores, when HDF5 does."""

import random
import subprocess

import hosts
import pytest
from support import H5JET, Outcome, environment

APPENDS = 100_000


@pytest.fixture(params=["1.10", "1.14.6", "2.2"])
def program(request, tmp_path):
    return hosts.build(request.param).compile("swmr.c", tmp_path, "-rdynamic")


def test_a_live_reader_sees_only_right_values(run, program):
    """There are two readers: stock HDF5, and one under h5jet."""

    def start(*command, report=""):
        env = environment(False, report=report, threads=2)
        return subprocess.Popen(list(map(str, command)), env=env, cwd=run.folder, stdout=subprocess.PIPE, text=True)

    processes = [writer := start(H5JET, "run", program, "write", APPENDS, report="writer.json")]
    try:
        writer.stdout.readline()
        processes += [
            start(program, "read", APPENDS),
            start(H5JET, "run", program, "read", APPENDS, report="reader.json"),
        ]
        said = [process.communicate(timeout=600)[0].split() for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0, 0]
    for rows, looks in said[1:]:
        assert int(rows) == APPENDS // 5 * 12 and int(looks) > 1
    written, read = (run.read_report(f"{name}.json").row() for name in ("writer", "reader"))
    assert written["writes"] == {"accelerated": APPENDS, "forwarded": 0, "hooked": APPENDS}
    assert written["chunks_encoded"] > APPENDS and read["route"] == "hooked" and read["chunks_decoded"] >= 80_000


def test_a_writer_that_is_killed_at_any_write_leaves_what_stock_hdf5_would(run, program):
    def left(stop, *launcher, **settings):
        killed: Outcome = run.plain(*launcher, program, "write", 500, stop, status=-9, **settings)
        flushed, found = int(killed.stdout.split()[-1]), int(run.plain(program, "count").stdout.split()[0])
        assert found >= flushed
        return flushed, found, (run.folder / "x.h5").stat().st_size

    for stop in random.Random(0).sample(range(1500), 15):
        # With stock's very bytes, HDF5 makes the same writes in the same order.
        assert left(stop, H5JET, "run", deflate="exact") == left(stop)
        left(stop, H5JET, "run")
    assert run.command(H5JET, "run", program, "write", 500, connector=False).row()["route"] == "hooked"
