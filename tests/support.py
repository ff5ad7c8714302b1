"""Runs programs with and without the connector, each in a process of its own."""

import inspect
import itertools
import json
import os
import pickle
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

TESTS = Path(__file__).parent
ROOT = TESTS.parent
PLUGINS = ROOT / "target/plugins"
H5JET = ROOT / "target/release/h5jet"
SHARED = ROOT.parent / "shared"
# The exit status of a process that has lost data.
LOST = 74

# Defines the function among its module's globals, and calls it.
CALLER = """
import importlib, pickle, sys
sys.modules["pytest"] = importlib.import_module("light_pytest")
module, source, name, arguments = pickle.load(open(sys.argv[1], "rb"))
scope = vars(importlib.import_module(module))
del sys.modules["pytest"]
exec(compile(source, name, "exec"), scope)
result = scope[name](*arguments)
with open(sys.argv[1], "wb") as file:
    pickle.dump(result, file)
"""


def environment(connector=True, **settings):
    """Lower-case settings are ours, without their prefix. Others are passed as they are."""
    env = {k: v for k, v in os.environ.items() if not k.startswith(("HDF5_", "H5JET_"))}
    # An offline pack names its packages there.
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(TESTS), env.get("TEST_PYTHONPATH")]))
    # Keeps numpy from starting threads, so that tests can count ours.
    env["OPENBLAS_NUM_THREADS"] = "1"
    # Jobs have more ranks than the machine has cores, so MPICH's must sleep while they wait.
    env.update(MPIR_CVAR_CH4_PROGRESS_THROTTLE="1", MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT="64")
    if connector:
        env.update(HDF5_VOL_CONNECTOR="h5jet", HDF5_PLUGIN_PATH=str(PLUGINS))
    env.update({k if k.isupper() else f"H5JET_{k.upper()}": str(v) for k, v in settings.items()})
    return env


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str
    report: dict | None
    value: object = None

    def row(self, name="/x", file=""):
        (row,) = (d for d in self.report["datasets"] if d["name"] == name and d["file"].endswith(file))
        return row

    def total(self, key):
        return sum(d[key] for d in self.report["datasets"])

    def assert_accelerated(self, name="/x", file=""):
        row = self.row(name, file)
        assert row["forwarded_because"] == row["hooked_because"] == {}
        assert row["chunks_encoded"] + row["chunks_decoded"] > 0

    def assert_hooked(self, reason, name="/x", file=""):
        row = self.row(name, file)
        assert (row["route"], list(row["hooked_because"])) == ("hooked", [reason])
        assert row["chunks_encoded"] + row["chunks_decoded"] > 0


class Runner:
    def __init__(self, folder):
        self.folder, self.numbers = folder, itertools.count()

    def command(self, *command, connector=True, status=0, timeout=300, **settings):
        report = self.folder / f"report-{next(self.numbers)}.json"
        env = environment(connector, **{"report": report, "threads": 3, **settings})
        done = subprocess.run(
            list(map(str, command)), env=env, cwd=self.folder, capture_output=True, text=True, timeout=timeout
        )
        assert status is None or done.returncode == status, (
            f"{done.returncode} {done.stdout[-3000:]}{done.stderr[-6000:]}"
        )
        said = json.loads(report.read_text()) if report.exists() else None
        return Outcome(done.returncode, done.stdout, done.stderr, said)

    def plain(self, *command, **options):
        """Runs a command with none of our variables set."""
        return self.command(*command, **{"connector": False, "report": "", "threads": "", **options})

    def read_report(self, name="report.json"):
        return Outcome(0, "", "", json.loads((self.folder / name).read_text()))

    def __call__(self, function, *arguments, launcher=(), **options):
        """Calls a function, which cannot use its caller's variables, under the connector."""
        letter = self.folder / f"call-{next(self.numbers)}.pickle"
        source = textwrap.dedent(inspect.getsource(function))
        letter.write_bytes(pickle.dumps((function.__module__, source, function.__name__, arguments)))
        outcome = self.command(*launcher, sys.executable, "-X", "faulthandler", "-c", CALLER, letter, **options)
        outcome.value = pickle.loads(letter.read_bytes())
        return outcome

    def stock(self, function, *arguments, **options):
        return self(function, *arguments, connector=False, **options).value

    def like_stock(self, function, *arguments, **options):
        """Asserts that the function returns the same without the connector. The connector's files are left."""
        expected = self.stock(function, *arguments)
        outcome = self(function, *arguments, **options)
        assert outcome.value == expected, f"{outcome.value!r:.2000} on stock is {expected!r:.2000}"
        return outcome


def check_fortran_example(run, prefix, build, examples):
    """Asserts that an installation accelerates the example, and that its file equals stock HDF5's."""
    program = build.compile(examples / "simulation.f90", run.folder, "-lhdf5_fortran")
    run.plain(program)
    (run.folder / "simulation.h5").rename(run.folder / "stock.h5")
    assert run.plain(prefix / "bin/h5jet", "run", "--report=report.json", program).stderr == ""
    run.read_report().assert_accelerated("/temperature")
    run.plain(build.bin / "h5diff", "stock.h5", "simulation.h5")
