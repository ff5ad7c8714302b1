"""The node's queue, and its faults. Most tests need no MPI: processes that give the same H5JET_NODE are its ranks."""

import array
import contextlib
import fcntl
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest
from ranks import Job
from support import H5JET, environment

SIZE = 65 << 20
SEALED = fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL


@pytest.fixture
def node():
    return uuid.uuid4().hex


def values(chunks=32):
    return np.random.default_rng(0).normal(size=(chunks, 1 << 17)).cumsum(1).round().astype("f4")


def write(name="x.h5", **options):
    with h5py.File(name, "w") as f:
        f.create_dataset("x", data=values(), chunks=(1, 1 << 17), **(options or {"compression": 9}))


def assert_right(run, name="x.h5"):
    with h5py.File(run.folder / name) as f:
        assert np.array_equal(f["x"][...], values())


def until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.001)
    return found


def holders(node):
    """The living processes that were started for this node and have a segment mapped."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if node.encode() in (process / "environ").read_bytes() and "memfd:h5jet" in (process / "maps").read_text():
                found.append(int(process.name))
    return found


def is_named(node):
    return node in Path("/proc/net/unix").read_text()


@contextlib.contextmanager
def idle_rank(node):
    """A rank that never calls HDF5. Gives its process and its helper's id."""
    command = [H5JET, "run", "--ranks", "node", "--threads", "1", "--", "sh", "-c", "echo; exec cat"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(False, node=node), **pipes) as rank:
        rank.stdout.readline()
        (helper,) = holders(node)
        try:
            yield rank, helper
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.kill(helper, signal.SIGCONT)


@pytest.mark.parametrize(
    "options, travels",
    [
        ({"compression": 9, "shuffle": True, "fletcher32": True}, True),
        (dict(hdf5plugin.Zstd(12)), True),
        (dict(hdf5plugin.Blosc("zstd", 7)), True),
        (dict(hdf5plugin.Zfp(reversible=True)), True),
        (dict(hdf5plugin.LZ4()), False),
        (dict(hdf5plugin.BZip2(1)), False),
    ],
)
def test_a_rank_that_never_calls_hdf5_helps_and_the_file_is_the_same(run, node, options, travels):
    def program(name, options):
        write(name, **options)

    run(program, "alone.h5", options)
    with idle_rank(node):
        outcome = run(program, "x.h5", options, ranks="node", node=node, threads=1)
    assert (outcome.row()["chunks_by_other_ranks"] > 0) == travels and outcome.row()["chunks_encoded"] == 32
    assert (run.folder / "x.h5").read_bytes() == (run.folder / "alone.h5").read_bytes()


def test_under_mpiexec_ranks_find_each_other_and_may_each_write_a_file(run, tmp_path_factory):
    job = Job(run, "mpi", tmp_path_factory.getbasetemp())
    # The third rank has nothing to write, and only waits.
    script = """if [ $PMI_RANK = 2 ]; then touch ready; until [ -e 0.done -a -e 1.done ]; do sleep 0.1; done; else
        until [ -e ready ]; do sleep 0.1; done
        "$0" -c "import test_node; test_node.write('$PMI_RANK.h5')"; touch $PMI_RANK.done; fi"""
    outcome = job(3, H5JET, "run", "--ranks=node", "--", "sh", "-c", script, sys.executable, connector=False)
    assert outcome.total("chunks_by_other_ranks") > 0 and outcome.total("chunks_encoded") == 64
    for rank in range(2):
        assert_right(run, f"{rank}.h5")


def interrupted(helper, how):
    """Signals the helper while it is in the middle of a task."""

    def is_working():
        states = [path.read_text().rsplit(") ", 1)[1].split() for path in Path(f"/proc/{helper}/task").glob("*/stat")]
        return any(state[0] == "R" and int(state[11]) >= 2 for state in states)

    def interrupt():
        until(is_working)
        os.kill(helper, how)

    with h5py.File("x.h5", "w") as f:
        (thread := threading.Thread(target=interrupt)).start()
        x = f.create_dataset("x", data=values(), chunks=(1, 1 << 17), **hdf5plugin.Zstd(16))
        thread.join()
        f.flush()
        x[...] = values()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_helper_that_is_killed_or_stopped_costs_only_time(run, node, how):
    with idle_rank(node) as (_, helper):
        outcome = run(interrupted, helper, how, ranks="node", node=node, threads=1, timeout=120)
    assert outcome.stderr == "" and outcome.row()["chunks_encoded"] == 64
    assert_right(run)


def test_a_writer_that_is_killed_leaves_the_queue_fit_for_the_next(run, node):
    def killed():
        with h5py.File("killed.h5", "w") as f:
            f.create_dataset("x", data=values(), chunks=(16, 1 << 17), **hdf5plugin.Zstd(5))
            time.sleep(0.02)
            os.kill(os.getpid(), signal.SIGKILL)

    with idle_rank(node):
        for _ in range(5):
            run(killed, ranks="node", node=node, threads=1, status=-signal.SIGKILL)
        assert run(write, ranks="node", node=node, threads=1).row()["chunks_by_other_ranks"] > 0
    assert_right(run)


@pytest.mark.parametrize("victims", ["none", "rank", "both"])
def test_nothing_is_left_behind(node, victims):
    with idle_rank(node) as (rank, helper):
        assert is_named(node) and not list(Path("/dev/shm").glob("*h5jet*"))
        for process in {"none": [], "rank": [rank.pid], "both": [helper, rank.pid]}[victims]:
            os.kill(process, signal.SIGKILL)
    until(lambda: not holders(node) and not is_named(node))


def test_the_queue_outlives_its_maker(run, node):
    def program(maker):
        os.kill(maker, signal.SIGKILL)
        until(lambda: maker not in holders(os.environ["H5JET_NODE"]))
        command = [H5JET, "run", "--", "sh", "-c", "echo; exec cat"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as newcomer:
            newcomer.stdout.readline()
            write()

    with idle_rank(node) as (_, helper):
        assert run(program, helper, ranks="node", node=node, threads=1).row()["chunks_by_other_ranks"] > 0


def test_the_program_has_no_extra_child_and_its_own_children_write_alone(run, node):
    def program():
        with contextlib.suppress(ChildProcessError):
            return os.wait()
        with h5py.File("x.h5", "w") as f:
            f.create_dataset("x", data=values(), chunks=(1, 1 << 17), compression=9)
            if (child := os.fork()) == 0:
                write("child.h5")
                os._exit(0)
            return os.waitpid(child, 0)[1]

    with idle_rank(node):
        outcome = run(program, launcher=[H5JET, "run", "--ranks", "node", "--"], node=node, threads=1, timeout=120)
    assert outcome.value == 0 and outcome.row(file="x.h5")["chunks_by_other_ranks"] > 0
    assert_right(run)
    assert_right(run, "child.h5")


def impostor(address, fault, ready):
    """Holds the node's name, and hands out something that is not a sound segment."""
    memory = os.memfd_create("impostor", os.MFD_ALLOW_SEALING)
    os.ftruncate(memory, {"tiny": 4096, "short": 1 << 20}.get(fault, SIZE))
    os.write(memory, (b"h5jetQ00" if fault == "old" else b"h5jetQ01") + (256).to_bytes(8, sys.byteorder))
    if fault != "unsealed":
        fcntl.fcntl(memory, fcntl.F_ADD_SEALS, SEALED)
    if fault == "foreign":
        os.setuid(65534)
    door = socket.socket(socket.AF_UNIX)
    door.bind(address)
    if fault != "deaf":
        door.listen()
    os.write(ready, b"\n")
    while fault not in ("silent", "deaf"):
        with door.accept()[0] as peer, contextlib.suppress(OSError):
            peer.sendmsg([b"\0"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [memory, door.fileno()]))])
    signal.pause()


def address(node):
    version = subprocess.check_output([H5JET, "--version"], text=True).split()[1]
    return f"\0h5jet-{version}-{os.geteuid()}-named-{node}"


@contextlib.contextmanager
def child(work):
    """Runs `work` in a process of its own, and gives the first line that it writes to the descriptor it is passed."""
    heard, told = os.pipe()
    if (process := os.fork()) == 0:
        try:
            work(told)
        finally:
            os._exit(1)
    os.close(told)
    try:
        with open(heard) as lines:
            yield lines.readline()
    finally:
        os.kill(process, signal.SIGKILL)
        os.waitpid(process, 0)


def need_root():
    if os.geteuid() != 0:
        pytest.skip("only root can stand in for another user")


FAULTS = {
    "silent": "is stale",
    "deaf": "is stale",
    "old": "is of another release",
    "tiny": "is too small",
    "short": "is too small",
    "unsealed": "could shrink",
    "foreign": "is another user's",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_segment_that_is_stale_too_small_or_another_users_is_not_used(run, node, fault):
    if fault == "foreign":
        need_root()
    name = address(node)
    with child(lambda ready: impostor(name, fault, ready)):
        outcome = run(write, ranks="node", node=node, timeout=60)
    (notice,) = outcome.report["notices"]
    assert FAULTS[fault] in notice and outcome.stderr == f"h5jet: {notice}\n"
    outcome.assert_accelerated()
    assert_right(run)


def test_another_user_is_not_let_in(node):
    def knock(user, told):
        os.setuid(user)
        (door := socket.socket(socket.AF_UNIX)).connect(name)
        os.write(told, b"%d\n" % len(socket.recv_fds(door, 1, 2)[1]))

    need_root()
    name = address(node)
    with idle_rank(node), child(lambda told: knock(65534, told)) as other, child(lambda told: knock(0, told)) as own:
        assert (other, own) == ("0\n", "2\n")


def test_a_small_limit_on_file_size_gets_a_notice_and_no_signal(run, node):
    outcome = run(write, launcher=["sh", "-c", 'ulimit -f 40000; exec "$@"', "sh"], ranks="node", node=node)
    assert "ulimit -f" in outcome.report["notices"][0]
    assert_right(run)


def test_the_table_tells_of_the_help_and_a_bad_reach_is_refused(run, node):
    with idle_rank(node):
        table = run(write, ranks="node", node=node, threads=1, report="stderr").stderr
    assert re.search(r"Other ranks compressed \d+ chunks?\n", table) and "Only one core" not in table
    assert "off, node or all" in run.plain(H5JET, "run", "--ranks", "4", "true", status=2).stderr
