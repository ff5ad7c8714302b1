"""Times h5jet beside its rivals, and prints Markdown tables. Every figure is a ratio within this run."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median

import arrays
import chart
import h5py
import jobs
import numpy as np
from output import table

ROOT = Path(__file__).resolve().parents[2]
CONNECTOR = {"HDF5_VOL_CONNECTOR": "h5jet", "HDF5_PLUGIN_PATH": str(ROOT / "target/plugins")}
STOCK, ALONE, OURS, THREADED = "stock HDF5", "h5jet, 1 thread", "h5jet", "HDF5 2.3's threads"
# The job that each contender runs. Reads are of what the writes before them left.
TASKS = {
    "write": {STOCK: "write", "tensorstore": "write zarr", "hand-written pool": "write by hand"},
    "read": {STOCK: "read", "tensorstore": "read zarr", THREADED: ""},
    "frames": {STOCK: "frames"},
    "append": {STOCK: "append", "tuned cache": "append tuned"},
    "one chunk": {STOCK: "one chunk"},
}


@dataclass
class Bench:
    array: str
    folder: Path

    def path(self, task: str, contender: str) -> Path:
        if task == "read":
            return self.path("write", contender if contender == "tensorstore" else STOCK)
        return self.folder / f"{task}-{contender}"

    def time(self, task: str, contender: str, **settings: str) -> float:
        path, env = self.path(task, contender), {k: v for k, v in os.environ.items() if not k.startswith("H5JET_")}
        if task != "read" and path.is_file():
            path.unlink()
        command = [sys.executable, jobs.__file__, TASKS[task].get(contender, task), self.array, str(path)]
        if contender == THREADED:
            command = [str(ROOT / "target/peer/release/threaded_read"), str(path), str(jobs.THREADS)]
        if contender in (OURS, ALONE):
            env |= CONNECTOR | {"H5JET_THREADS": str(1 if contender == ALONE else jobs.THREADS)} | settings
        return float(subprocess.check_output(command, env=env))

    def race(self, task: str, rounds: int) -> dict[str, float]:
        """Median seconds. The order turns round each time, so that drift favours nobody."""
        times: dict[str, list[float]] = {name: [] for name in [*TASKS[task], ALONE, OURS]}
        for number in range(rounds):
            for name in list(times)[:: -1 if number % 2 else 1]:
                times[name].append(self.time(task, name))
        return {name: median(seconds) for name, seconds in times.items()}

    def check(self, task: str) -> float:
        """Has stock HDF5 compare our file with its own, and returns the ratio of their sizes."""
        ours, theirs = self.path(task, OURS), self.path(task, STOCK)
        with h5py.File(ours) as a, h5py.File(theirs) as b:
            if not np.array_equal(a["x"], b["x"], equal_nan=True):
                sys.exit(f"{task}: stock HDF5 reads other values from h5jet's file.")
        return ours.stat().st_size / theirs.stat().st_size

    def serial_seconds(self, task: str) -> float:
        """The calling thread's time in all but filters and waiting. Copies count as serial, though some are shared."""
        trace = self.folder / "trace.json"
        total = self.time(task, OURS, H5JET_TRACE=str(trace))
        spans = [
            event for event in json.loads(trace.read_text()) if event["ph"] == "X" and event["tid"] == event["pid"]
        ]
        if not any(span["name"] in ("store", "fetch") for span in spans):
            sys.exit(f"{task}: h5jet did not accelerate it.")
        shared, counted_to = 0.0, 0.0
        for span in sorted(spans, key=lambda span: (span["ts"], -span["dur"])):
            if span["name"] in ("gather", "filter", "unfilter", "wait") and span["ts"] >= counted_to:
                counted_to = span["ts"] + span["dur"]
                shared += span["dur"] if span["name"] != "gather" else 0
        return total - shared / 1e6


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench.sh", description=__doc__)
    parser.add_argument("--arrays", type=Path, help="a folder of .npy or .npz files (default: made-up arrays)")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each job (default: 3)")
    parser.add_argument("--chart", type=Path, help="an .svg or .png file to draw")
    options = parser.parse_args()
    if not (names := arrays.names(options.arrays)) or options.rounds < 1:
        parser.error("give at least one round, and a folder that has .npy or .npz files")
    seconds: dict[str, list[dict[str, float]]] = {task: [] for task in TASKS}
    serial: dict[str, list[float]] = {task: [] for task in TASKS}
    sizes = []
    for name in names:
        arrays.frames(name)
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(name, Path(folder))
            for task in TASKS:
                print(f"{Path(name).stem}: {task}", file=sys.stderr)
                seconds[task].append(bench.race(task, options.rounds))
                serial[task].append(bench.serial_seconds(task) / seconds[task][-1][ALONE])
                size = bench.check(task)
                sizes += [size] if task == "write" else []

    rows, means = [], {}
    for task, races in seconds.items():
        ratios = {name: [race[STOCK] / race[name] for race in races] for name in races[0] if name != STOCK}
        means[task] = {name: geometric_mean(each) for name, each in ratios.items()}
        rows += [[task, name, *(f"{x:.1f}" for x in [*each, means[task][name]])] for name, each in ratios.items()]
    rows.append(["write", "h5jet's file size", *(f"{x:.3f}" for x in [*sizes, geometric_mean(sizes)])])
    table(["Task", "Contender", *(Path(name).stem for name in names), "Mean"], rows)

    rows = []
    for task, mean in means.items():
        share, cache = median(serial[task]), mean.get("tuned cache", 1)
        parts = [f"{x:.1f}" for x in (cache, mean[ALONE] / cache, mean[OURS] / mean[ALONE])]
        projected = [f"{mean[ALONE] / (share + (1 - share) / cores):.0f}" for cores in (16, 64)]
        rows.append([task, *parts, f"{share:.0%}", *projected])
    table(["Task", "Cache", "Codec", "Threads", "Serial share", "Projected, 16 cores", "Projected, 64 cores"], rows)
    if options.chart:
        chart.draw(means, jobs.THREADS, options.chart)


main()
