"""One report for all the processes that `h5jet run --report` starts."""

import contextlib
import json
import os
import re
import select
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import hosts
import numpy as np
import pytest
from ranks import launcher
from support import H5JET, TESTS, environment

RUN = [H5JET, "run"]
JOB = {"launcher": RUN, "connector": False}


def write(name="x.h5", **options):
    with h5py.File(name, "w") as f:
        options = {"chunks": (1 << 15,), "shuffle": True, "compression": "gzip", **options}
        f.create_dataset("x", data=np.arange(1 << 18), **options)


def python(code):
    """The words of a shell command that runs code which has this module's names."""
    return shlex.join([sys.executable, "-c", f"from test_job_report import *; {code}"])


def start(run, script, *options, **how):
    return subprocess.Popen([*RUN, *options, "sh", "-c", script], cwd=run.folder, env=environment(False), **how)


def collector_of(process):
    """The process id of a job's collector, which holds the socket that has the id of the job's first process."""
    sockets = re.findall(rf"(\d+) @h5jet\.{process.pid}\.", Path("/proc/net/unix").read_text())
    for link in Path("/proc").glob("[0-9]*/fd/*"):
        try:
            if os.readlink(link) in {f"socket:[{number}]" for number in sockets}:
                return int(link.parts[2])
        except OSError:
            continue


def writes(report):
    return {row["file"]: row["writes"]["accelerated"] for row in report["datasets"]}


@pytest.mark.parametrize("how", ["fork", "spawn", "forkserver", "executor", "dask", "distributed"])
def test_every_worker_is_counted_once(run, how):
    outcome = run.command(*RUN, sys.executable, TESTS / "programs/workers.py", how, connector=False)
    assert writes(outcome.report) == dict.fromkeys(["first.h5", "0.h5", "1.h5", "2.h5", "3.h5"], 1)
    assert {row["raw_bytes"] for row in outcome.report["datasets"]} == {2 << 20}
    first = outcome.row(file="first.h5")
    assert (first["reads"]["accelerated"], first["hooked_because"]) == (4, {"type conversion": 4})
    assert outcome.report["processes"] == 1 + int(outcome.stdout)
    assert "h5jet" not in outcome.stderr


def test_one_table_has_the_runs_time_beside_the_sum_of_the_waits(run):
    said = run.plain(*RUN, "--report", "--threads=2", sys.executable, TESTS / "programs/workers.py", "spawn").stderr
    title, _, *rows = said.splitlines()
    ran, waited = re.match(
        r"h5jet: [23] processes, [46] threads, .*; ran (\S+) s, waited (\S+) s in all;", title
    ).groups()
    waits = [float(re.search(r"(\S+) s +1/1", row)[1]) for row in rows]
    assert len(rows) == 5 and float(waited) == pytest.approx(sum(waits), abs=0.003) and float(ran) > max(waits) > 0


def test_a_job_of_one_process_has_the_figures_that_the_process_has(run):
    def program():
        write()
        write("plain.h5", chunks=None, shuffle=False, compression=None)
        with h5py.File("v.h5", "w") as f:
            layout = h5py.VirtualLayout((1 << 18,), "i8")
            layout[:] = h5py.VirtualSource("x.h5", "x", (1 << 18,))
            f.create_virtual_dataset("v", layout)[...]
            f.create_dataset("small", data=[1])
            f.create_dataset("y", data=np.arange(9999))

    rules = "y=deflate;small=zlib;/none=keep"
    # The job's process writes a file of its own too.
    launcher = [*RUN, "--report=job.json", "env", "H5JET_REPORT=own.json"]
    run(program, launcher=launcher, connector=False, compress=rules)
    job, own = run.read_report("job.json").report, run.read_report("own.json").report
    assert job.pop("seconds_run") > 0 and 0 < job.pop("peak_bytes") <= own.pop("peak_bytes")
    assert job == own and len(own["datasets"]) == 5 and [rule["changed"] for rule in own["rules"]] == [1, 0, 0]


def test_a_child_that_uses_its_parents_open_dataset_adds_only_its_own_work(run):
    def program():
        write()
        with h5py.File("x.h5") as f:
            x = f["x"]
            x[:10]
            for _ in range(2):
                if os.fork() != 0:
                    break
                x[:10]
            else:
                os.kill(os.getpid(), signal.SIGKILL)
            os.wait()
            x[:10]
            if os.getppid() != int(os.environ["CALLER"]):
                os._exit(0)

    outcome = run(program, CALLER=os.getpid(), **JOB)
    row = outcome.row()
    assert (row["writes"]["accelerated"], row["reads"]["accelerated"], row["chunks_encoded"]) == (1, 5, 8)
    assert outcome.report["processes"] == 3


ENDINGS = {
    "a shell's end": f"{python('write()')}; exit 3",
    "bash's end": f"exec bash -c {shlex.quote(python('write()') + '; exit 3')}",
    "exit": f"exec {python('write(); sys.exit(3)')}",
    "_exit": f"exec {python('write(); os._exit(3)')}",
    "stripped bare": f"exec {python('write(); os.environ.clear(); os.closerange(0, 999); os._exit(3)')}",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_program_does_not_end_before_the_table_is_out(run, ending):
    with open(run.folder / "log", "w") as log:
        script = f"echo; read line; {ENDINGS[ending]}"
        process = start(run, script, "--report", stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)
    process.stdout.readline()
    os.kill(collector := collector_of(process), signal.SIGSTOP)
    try:
        process.stdin.close()
        # The socket is listed once for itself, once for the writer's journal, and once for the program's end.
        while Path("/proc/net/unix").read_text().count(f"@h5jet.{process.pid}.") < 3 and process.poll() is None:
            time.sleep(0.01)
        assert process.poll() is None
    finally:
        os.kill(collector, signal.SIGCONT)
    assert process.wait() == 3
    assert re.search(r"\n  x\.h5:/x .* 1/1 .*direct\n", (run.folder / "log").read_text())


@pytest.mark.parametrize("kill", ["os.kill(os.getpid(), 9)", "os.killpg(0, 15)"])
def test_a_program_that_is_killed_still_gets_its_table_and_leaves_nothing(run, monkeypatch, kill):
    (temporary := run.folder / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    process = start(run, f"exec {python(f'write(); {kill}')}", "--report", stderr=subprocess.PIPE, process_group=0)
    said = process.communicate()[1].decode()
    assert process.returncode == -int(kill.split()[-1][:-1]) and said.count("x.h5:/x") == 1
    assert not any(temporary.iterdir())


def test_a_process_that_outlives_the_program_holds_nothing_up_and_keeps_the_report(run):
    os.mkfifo(run.folder / "ready")
    os.mkfifo(run.folder / "go")
    daemon = python("write('late.h5'); open('ready', 'w').close(); open('go').read(); write('later.h5')")
    script = f"({daemon}; echo > ready) >/dev/null 2>&1 & cat ready; {python('write()')}"
    run.plain(*RUN, "--report=report.json", "sh", "-c", script, timeout=60)
    before = run.read_report().report
    (run.folder / "go").write_text("")
    (run.folder / "ready").read_text()
    assert writes(before) == {"late.h5": 1, "x.h5": 1} and run.read_report().report == before


@pytest.mark.parametrize("adopts_orphans", [False, True])
def test_the_program_has_no_child_descriptor_or_blocked_signal_of_ours(run, adopts_orphans):
    def program():
        write()
        with pytest.raises(ChildProcessError):
            os.wait()
        return sorted(os.listdir("/proc/self/fd")), signal.pthread_sigmask(signal.SIG_BLOCK, [])

    # A subreaper adopts orphans as a container's first process does.
    reaper = "import ctypes, os, sys; ctypes.CDLL(None).prctl(36, 1, 0, 0, 0); os.execv(sys.argv[1], sys.argv[1:])"
    before = [sys.executable, "-c", reaper] * adopts_orphans
    outcome = run.like_stock(program, launcher=[*before, *RUN], connector=False, report="stderr", timeout=60)
    assert outcome.stderr.count("x.h5:/x") == 1


def test_a_nested_run_is_part_of_the_outer_job_and_has_any_report_that_it_asks_for(run):
    options = {"a": "", "b": "--report=b.json", "c": "--report=c-%p.json", "d": "--report"}
    script = "; ".join(f"{H5JET} run {option} {python(f'write({name!r})')}" for name, option in options.items())
    outcome = run.command(*RUN, "sh", "-c", script, connector=False)
    assert writes(outcome.report) == dict.fromkeys(options, 1) and outcome.report["processes"] == 4
    for name in "bc":
        (path,) = run.folder.glob(f"{name}*.json")
        assert writes(json.loads(path.read_text())) == {name: 1}
    assert re.findall(r"(\w):/x", outcome.stderr) == ["d"]
    for option, tables in ([], 1), (["--report"], 2):
        said = run.plain(*RUN, "--report", *RUN, *option, *shlex.split(python("write()"))).stderr
        assert said.count("x.h5:/x") == tables


def test_a_path_with_the_process_id_gives_a_file_for_each_process(run):
    run.plain(*RUN, "--report=r-%p.json", "sh", "-c", f"{python('write()')}; {python('write()')}")
    assert [writes(json.loads(path.read_text())) for path in run.folder.glob("r-*.json")] == [{"x.h5": 1}] * 2


def test_the_report_can_go_to_a_descriptor(run):
    said = run.plain(*RUN, "--report=/dev/stdout", "sh", "-c", f"{python('write()')}; {python('write()')}").stdout
    assert writes(json.loads(said)) == {"x.h5": 2}


def test_a_process_that_cannot_reach_the_job_reports_for_itself(run):
    said = run.plain(*RUN, "--report", "sh", "-c", f"ulimit -f 8000; {python('write()')}").stderr
    assert said.count("x.h5:/x") == 1 and "; ran " not in said


@pytest.mark.parametrize("is_inside", [False, True])
def test_ranks_are_one_job_only_if_their_launcher_is_part_of_it(run, is_inside):
    words = [launcher("mpi", 2), [*RUN, "--report"]]
    first, second = reversed(words) if is_inside else words
    said = run.plain(*first, *second, *shlex.split(python("write(str(os.getpid()))"))).stderr
    assert said.count(":/x") == 2 and said.count("; ran ") == (1 if is_inside else 2)


def test_many_short_programs_need_few_descriptors_and_their_waits_add_up(run):
    write(run.folder / "x.h5")
    dump = hosts.build("1.14.6").bin / "h5dump"
    script = f"for i in $(seq 40); do {dump} -d /x -c 1 x.h5; done; H5JET_REPORT=last.json {dump} -d /x -c 1 x.h5"
    outcome = run.command("sh", "-c", 'ulimit -n 24; exec "$@"', "sh", *RUN, "sh", "-c", script, connector=False)
    last = run.read_report("last.json").row()
    assert outcome.report["processes"] == 41 and outcome.row()["reads"]["accelerated"] == 41
    assert outcome.row()["seconds_waited"] > last["seconds_waited"] > 0


def test_an_idle_job_says_so(run):
    said = run.plain(*RUN, "--report", "sh", "-c", f"{python('')}; {python('')}").stderr
    assert said.count("Nothing was accelerated. No read or write was seen in this job.") == 1


def test_a_process_that_cannot_join_leaves_the_jobs_report_alone(run):
    script = f"{python('write()')}; (ulimit -f 8000; {python('write(name=chr(121))')})"
    said = run.plain(*RUN, "--report=report.json", "sh", "-c", script).stderr
    (own,) = run.folder.glob("report.json.*")
    assert own.name in said
    assert [writes(run.read_report(name).report) for name in ("report.json", own.name)] == [{"x.h5": 1}, {"y": 1}]


def test_a_report_to_a_file_holds_none_of_the_programs_pipes_open(run):
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with start(run, "exec 2>/dev/null; read line", "--report=report.json", **pipes) as process:
        assert select.select([process.stderr], [], [], 60)[0] and process.stderr.read() == b""
        assert process.poll() is None


def test_a_collector_whose_output_blocks_can_be_ended(run):
    os.mkfifo(run.folder / "unread")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with start(run, f"echo; read line; {python('write()')}", "--report=unread", **pipes) as process:
        process.stdout.readline()
        collector, deadline = collector_of(process), time.monotonic() + 60
        process.stdin.close()
        while process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(ProcessLookupError):
                os.kill(collector, signal.SIGTERM)
            time.sleep(0.1)
        process.kill()
    assert process.returncode == 0
