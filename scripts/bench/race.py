"""Times contenders on one array, each run in a process of its own."""

import ctypes
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
from arrays import Array
from tasks import DEPTH, STOCK, TASKS, THREADED, THREADS, ZARR, Contender

ROOT = Path(__file__).resolve().parents[2]
CONNECTOR = {"HDF5_VOL_CONNECTOR": "h5jet", "HDF5_PLUGIN_PATH": str(ROOT / "target/plugins")}


def add_options(parser: ArgumentParser, frames: int, slow: float) -> None:
    parser.add_argument("--frames", type=int, default=frames, help=f"how many of 1 MiB to write (default: {frames})")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each job (default: 3)")
    what = f"run only once a job that takes longer, unless it is h5jet's on all cores; may be inf (default: {slow})"
    parser.add_argument("--slow", type=float, default=slow, metavar="SECONDS", help=what)


def check_options(parser: ArgumentParser, options: Namespace) -> None:
    if options.rounds < 1 or options.frames < DEPTH:
        parser.error(f"give at least one round and {DEPTH} frames")


def call(function: str, settings: dict[str, str], *arguments: object) -> float:
    """Calls a function of jobs.py. A fork has NumPy and the array already, and HDF5 has yet to start in it."""
    context = multiprocessing.get_context("fork")
    result = context.RawValue(ctypes.c_double)

    def child() -> None:
        for name in [name for name in os.environ if name.startswith("H5JET_")]:
            del os.environ[name]
        os.environ.update(settings)
        import jobs

        result.value = getattr(jobs, function)(*arguments)
        if "H5JET_TRACE" in settings:
            # The trace is completed by an exit handler, which multiprocessing would skip.
            ctypes.CDLL(None).exit(0)

    process = context.Process(target=child)
    process.start()
    process.join()
    if process.exitcode:
        sys.exit(f"A job failed with status {process.exitcode}.")
    return float(result.value)


@dataclass
class Race:
    task: str
    values: Array
    folder: Path

    def path(self, who: Contender) -> Path:
        if self.task == "read":
            return self.folder / f"write-{ZARR if who.name == ZARR else STOCK}"
        return self.folder / f"{self.task}-{who.name}"

    def remove(self, who: Contender) -> None:
        if self.task != "read" and (path := self.path(who)).exists():
            (shutil.rmtree if path.is_dir() else os.remove)(path)

    def time(self, who: Contender, **settings: str) -> float:
        self.remove(who)
        if who.name == THREADED:
            peer = ROOT / "target/peer/release/threaded_read"
            return float(subprocess.check_output([peer, self.path(who), str(THREADS)]))
        if who.threads:
            settings |= CONNECTOR | {"H5JET_THREADS": str(who.threads)}
        return call("seconds", settings, TASKS[self.task], who.name, self.values, self.path(who))

    def run(self, contenders: list[Contender], rounds: int, slow: float) -> dict[Contender, float]:
        """Median seconds. The order turns round each time, so that drift favours nobody. The last runs every round."""
        times: dict[Contender, list[float]] = {who: [] for who in contenders}
        for number in range(rounds):
            for who in contenders[:: -1 if number % 2 else 1]:
                if not number:
                    # A virtual machine's host takes back idle memory, and its return would slow this run severalfold.
                    np.ones(3 * self.values.nbytes, "u1")
                if who == contenders[-1] or not number or times[who][0] < slow:
                    times[who].append(self.time(who))
        return {who: median(seconds) for who, seconds in times.items()}

    def size(self, who: Contender) -> int:
        path = self.path(who)
        return sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))

    def check(self, who: Contender) -> None:
        if self.task != "read" and not call("is_right", {}, TASKS[self.task], self.values, self.path(who)):
            sys.exit(f"{self.task}: stock HDF5 reads other values from the file that {who.name} wrote.")

    def serial_seconds(self, who: Contender) -> float:
        """The calling thread's time in all but filters and waiting. Copies count as serial, though some are shared."""
        trace = self.folder / "trace.json"
        trace.write_text("[]")
        total = self.time(who, H5JET_TRACE=str(trace))
        spans = [
            event for event in json.loads(trace.read_text()) if event["ph"] == "X" and event["tid"] == event["pid"]
        ]
        if not any(span["name"] in ("store", "fetch") for span in spans):
            sys.exit(f"{self.task}: h5jet did not accelerate it.")
        # A chunk's first filter runs within its gathering. Shuffle there is a copy, but deflate is not.
        copies = ("gather",) if TASKS[self.task].shuffle else ()
        shared, counted_to = 0.0, 0.0
        for span in sorted(spans, key=lambda span: (span["ts"], -span["dur"])):
            if span["name"] in (*copies, "filter", "unfilter", "wait") and span["ts"] >= counted_to:
                counted_to = span["ts"] + span["dur"]
                shared += span["dur"] if span["name"] not in copies else 0
        return total - shared / 1e6
