"""What the user is shown: the table and its advice, merged reports, the trace and progress."""

import json
import os
import pty
import re
import sys
import zlib

import h5py
import hosts
import numpy as np
import pytest
from support import H5JET, environment


def write(chunk=1 << 16, name="x", **options):
    with h5py.File("x.h5", "w") as f:
        f.create_dataset(name, data=np.arange(1 << 19), chunks=(chunk,), **{"compression": "gzip", **options})


def test_the_table_has_sizes_ratio_time_and_reasons(run):
    def program():
        write()
        with h5py.File("x.h5") as f:
            f["x"].astype("f2")[:5]
            return f["x"].id.get_storage_size()

    outcome = run(program, report="stderr")
    sizes = rf"4\.0 MiB +{outcome.value / 1024:.1f} KiB +{(4 << 20) / outcome.value:.2f}"
    assert re.search(
        rf"x\.h5:/x +deflate +{sizes} +\d\.\d+ s +1/1 +1/1 +direct\+hooked +type conversion \(1\)\n", outcome.stderr
    )


def test_a_dataset_that_is_only_read_has_sizes_too(run):
    def program():
        with h5py.File("x.h5") as f:
            return f["x"][...].nbytes, f["x"].id.get_storage_size()

    run.stock(write)
    outcome = run(program)
    row = outcome.row()
    assert outcome.value == (row["chunks_decoded"] * row["chunk_bytes"], row["fetched_bytes"])


@pytest.mark.parametrize(
    "case, settings, advice",
    [
        ("good", {}, []),
        ("unshuffled", {}, [r"without shuffle: `h5jet advise x\.h5` .*\(/x\)"]),
        ("unshuffled", {"compress": "x=deflate:1"}, []),
        ("good", {"threads": 1}, ["Only one core"]),
        ("tiny", {}, [r"Chunks of 800 B are too small.*\(/x\)"]),
        ("plain", {}, ["Nothing was accelerated. The datasets listed have no filters", "without filters.*advise"]),
        ("blosc2", {}, ["Nothing was accelerated.$", "cannot run on other threads"]),
        ("idle", {}, ["Nothing was accelerated.*doctor"]),
        ("columns", {"memory": "1M"}, ["did not fit in memory.*raise H5JET_MEMORY"]),
    ],
)
def test_advice_is_given_only_where_the_user_can_act(run, case, settings, advice):
    def program(case):
        if case == "columns":
            with h5py.File("x.h5", "w") as f:
                f.create_dataset("x", (40, 1 << 16), "u1", chunks=(1, 1 << 16), compression="gzip")[:, 0] = 1
        elif case == "unshuffled":
            with h5py.File("x.h5", "w") as f:
                f.create_dataset("x", data=np.sin(np.arange(1 << 18)), chunks=(1 << 16,), compression="gzip")
        elif case != "idle":
            from hdf5plugin import Blosc2

            write(**{"tiny": {"chunk": 100}, "plain": {"compression": None}, "blosc2": Blosc2()}.get(case, {}))

    found = run(program, case, **settings).report["advice"]
    assert len(found) == len(advice) and all(map(re.search, advice, found)), found


@pytest.mark.parametrize("name", ["it's $a `file`.h5", "-x.h5", "new\nline", "deleted"])
def test_advise_is_suggested_for_the_file_with_most_unfiltered_data(run, name):
    def program(name):
        with h5py.File("less.h5", "w") as f:
            f.create_dataset("small", data=np.arange(1000))
            f.create_dataset("x", data=np.arange(1 << 17))
        with h5py.File(name, "w") as f:
            x = f.create_dataset("frames", (0, 512), "f8", maxshape=(None, 512))
            for i in range(600):
                x.resize(i + 1, 0)
                x[i] = i
        if name == "deleted":
            os.remove(name)

    outcome = run(program, name)
    assert [row["unfiltered_bytes"] for row in outcome.report["datasets"]] == [8000, 1 << 20, 600 * 4096]
    word = re.fullmatch(r".* filters: `h5jet advise (.*)` .*\(/frames and 1 more\)\.", outcome.report["advice"][-1])[1]
    expected = {"-x.h5": "./-x.h5", "new\nline": "FILE", "deleted": "FILE"}.get(name, name)
    assert run.plain("sh", "-c", f"printf %s, {word}").stdout == f"{expected},"


def test_unfiltered_bytes_are_counted_on_an_old_hdf5(run):
    with h5py.File(run.folder / "x.h5", "w", libver=("earliest", "v110")) as f:
        f.create_dataset("x", data=np.arange(1 << 18), compression="gzip")
    repack = hosts.build("1.10").bin / "h5repack"
    outcome = run.command(H5JET, "run", repack, "-f", "NONE", "x.h5", "y.h5", connector=False)
    assert outcome.row(file="y.h5")["unfiltered_bytes"] == 2 << 20 and "advise y.h5" in outcome.report["advice"][-1]


def test_reports_of_ranks_are_merged(run, h5jet, tmp_path):
    name = b'a"\n\x1b[2J\xff\xe2\x80\xae'
    for _ in range(3):
        run(write, 1 << 16, name, report="rank-%p.json", threads=2)
    title, _, row, _ = h5jet("report", *tmp_path.glob("rank-*.json")).stdout.splitlines()
    assert title.startswith("h5jet: 3 processes, 6 threads")
    assert re.match(r'  x\.h5:/a"\\n\\u\{1b\}\[2J\\xff\\u\{202e\} +deflate +12\.0 MiB .* 3/3 ', row)


def test_a_report_with_only_the_first_releases_keys_or_huge_numbers_is_shown(h5jet, tmp_path):
    calls, most = {"accelerated": 2**64 - 1, "forwarded": 1}, 2**64 - 1
    row = {"file": "f", "name": "/x", "filters": [], "writes": calls, "reads": calls, "forwarded_because": {"new": 1}}
    row.update(chunks_encoded=1, chunks_decoded=most, raw_bytes=most, stored_bytes=0)
    (tmp_path / "r.json").write_text(json.dumps({"threads": 2, "peak_bytes": most, "datasets": [row], "later": 1}))
    assert "new (2)" in h5jet("report", "r.json", "r.json").stdout


def test_a_file_that_is_no_report_is_refused(h5jet, tmp_path):
    for name, text in [("empty", ""), ("cut", '{"threads": 2, "datas'), ("other", '{"a": 1}'), ("deep", "[" * 100_000)]:
        (tmp_path / name).write_text(text)
        assert f"{name} is not a report" in h5jet("report", name, status=2).stderr
    assert "cannot read none" in h5jet("report", "none", status=2).stderr
    assert "over 64 MiB" in h5jet("report", "/dev/zero", status=2).stderr


def test_a_long_table_is_cut_and_still_adds_up(run, h5jet):
    def program():
        with h5py.File("x.h5", "w") as f:
            for i in range(100):
                f.create_dataset(f"x{i}", data=[i])

    run(program, report="r.json")
    assert re.search(r"\(71 more\) .* 0/71 .*not chunked \(71\)", h5jet("report", "r.json").stdout)
    assert h5jet("report", "--all", "r.json").stdout.count("not chunked (1)") == 100


def test_the_trace_has_each_stage_on_named_threads_with_nested_spans(run):
    def program():
        import time

        with h5py.File("x.h5", "w") as f:
            f.create_dataset("x", data=np.arange(1 << 21).reshape(1024, -1), chunks=(64, 64), compression="gzip")
            time.sleep(0.2)
        with h5py.File("x.h5") as f:
            f["x"][...]
        if os.fork() == 0:
            write()
            sys.exit()
        os.wait()

    run(program, trace="t.json")
    events = json.loads((run.folder / "t.json").read_text())
    names = {e["tid"]: e["args"]["name"] for e in events if e["ph"] == "M"}
    spans = sorted((e for e in events if e["ph"] == "X"), key=lambda e: (e["ts"], -e["dur"]))
    threads = {stage: {names[e["tid"]] for e in spans if e["name"] == stage} for stage in {e["name"] for e in spans}}
    assert set(threads) >= {"write", "gather", "filter", "settle", "store", "read", "fetch", "unfilter", "scatter"}
    assert threads["store"] == {"program"} and "h5jet worker" in threads["filter"]
    assert sum(e["name"] == "store" for e in spans) == 512 and len({e["pid"] for e in events}) == 1
    ends = {thread: [] for thread in names}
    for span in spans:
        stack, end = ends[span["tid"]], span["ts"] + span["dur"]
        stack[:] = [outer for outer in stack if outer > span["ts"]]
        assert all(end <= outer + 0.002 for outer in stack)
        stack.append(end)


def test_an_unwritable_trace_gets_one_line(run):
    outcome = run(write, 100, trace="none/t.json")
    assert re.fullmatch(r"h5jet: cannot write the trace.*writable file\n", outcome.stderr)
    outcome.assert_accelerated()


# Stopping the process stretches its one write past the delay, whatever the machine's speed.
SLOW = """
import h5py, numpy, os, subprocess
values = numpy.random.default_rng(0).integers(0, 9, 1 << 25, "u1")
with h5py.File("x.h5", "w") as f:
    x = f.create_dataset("x", values.shape, "u1", chunks=(1 << 12,), compression="gzip")
    watch = "echo; until [ $(stat -c %s x.h5) -gt 100000 ]; do :; done; kill -STOP $0; sleep 0.7; kill -CONT $0"
    subprocess.Popen(["sh", "-c", watch, str(os.getpid())], stdout=subprocess.PIPE).stdout.readline()
    x[...] = values
"""


def on_terminal(folder, *command, **settings):
    process, terminal = pty.fork()
    if process == 0:
        os.chdir(folder)
        os.execve(command[0], command, environment(False, TERM="xterm", memory="1M", **settings))
    shown = b""
    with open(terminal, "rb", buffering=0) as screen, pytest.raises(OSError):
        while True:
            shown += screen.read(4096)
    assert os.waitpid(process, 0)[1] == 0
    return shown


def test_progress_shows_under_run_on_a_terminal_and_nowhere_else(h5jet, prefix, tmp_path):
    command = [prefix / "bin/h5jet", "run", sys.executable, "-c", SLOW]
    shown = on_terminal(tmp_path, *command)
    assert re.search(rb"h5jet: storing \[.*\] \d+/8192 chunks", shown) and shown.endswith(b"\x1b[2K")
    assert on_terminal(tmp_path, *command, progress="off") == b""
    assert h5jet(*command[1:], memory="1M").stderr == ""
    by_hand = {"HDF5_VOL_CONNECTOR": "h5jet", "HDF5_PLUGIN_PATH": prefix / "lib/hdf5/plugin"}
    assert on_terminal(tmp_path, *command[2:], **by_hand) == b""


def test_the_trace_shows_no_copy_for_a_chunk_that_is_decoded_in_place_and_shows_a_rules_conversions(run):
    def program():
        values = np.arange(1 << 23, dtype="i4")
        with h5py.File("x.h5", "w") as f:
            f.create_dataset("x", data=values, chunks=(1 << 20,), compression="gzip")
            direct = f.create_dataset("y", (1000,), "i4", chunks=(1000,), compression="gzip")
            direct.id.write_direct_chunk((0,), zlib.compress(values[:1000].tobytes()))
        with h5py.File("x.h5") as f:
            f["x"][...]

    run(program, trace="t.json", compress="y=fletcher32", threads=1)
    names = [event["name"] for event in json.loads((run.folder / "t.json").read_text())]
    assert names.count("scatter") == 0 and names.count("unfilter") > 8
