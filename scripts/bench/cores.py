"""Times h5jet on 1, 2, 4 and so on up to all cores, beside stock HDF5, and prints Markdown tables."""

import argparse
import math
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import arrays
import race
from output import Figures, mean, mean_and_worst, table
from tasks import STOCK, THREADS, Contender, thread_counts

TASKS = ("write", "frames", "read", "one chunk")
# They have one name, and so write to one file in turn.
OURS = [Contender("h5jet", threads) for threads in thread_counts()]
# In bytes a second, by task and threads. Stock HDF5 has none.
Speeds = dict[tuple[str, int], Figures]


def measure(name: str, options: argparse.Namespace, speeds: Speeds) -> None:
    values = arrays.frames(name, options.frames)
    with tempfile.TemporaryDirectory() as folder:
        for task in TASKS:
            print(f"{arrays.label(name)}: {task}", file=sys.stderr)
            track = race.Race(task, values, Path(folder))
            for who, seconds in track.run([Contender(STOCK), *OURS], options.rounds, options.slow).items():
                speeds[task, who.threads][arrays.label(name)] = values.nbytes / seconds
            # Proves that h5jet does the work, and leaves the file that all the threads write.
            track.serial_seconds(OURS[-1])
            track.check(OURS[-1])
            track.remove(OURS[-1])


def show(speeds: Speeds) -> None:
    gains = {
        (task, threads): {array: speed / speeds[task, 0][array] for array, speed in each.items()}
        for (task, threads), each in speeds.items()
    }
    rows = []
    for (task, threads), each in speeds.items():
        who = [f"h5jet on {threads}", *mean_and_worst(gains[task, threads], ".1f")] if threads else [STOCK, "", ""]
        rows.append([task, *who, f"{mean(each) / 1e9:.2f}"])
    table(["Task", "Run by", "Speed-up", "Worst", "GB/s"], rows)
    rows = [[array, *(f"{gains[task, THREADS][array]:.1f}" for task in TASKS)] for array in speeds["write", 0]]
    table([f"Speed-up on {THREADS}", *TASKS], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    arrays.add_options(parser)
    race.add_options(parser, frames=min(max(arrays.FRAMES, 16 * THREADS), 512), slow=0.5)
    parser.add_argument("--seconds", type=float, default=math.inf, help="start no array that is likely to end later")
    options = parser.parse_args()
    race.check_options(parser, options)
    waiting, deadline, longest = arrays.chosen(parser, options), time.monotonic() + options.seconds, 0.0
    speeds: Speeds = defaultdict(dict)
    # The next array may be slower than any so far.
    while waiting and (not speeds or time.monotonic() + 2 * longest < deadline):
        start = time.monotonic()
        measure(waiting.pop(0), options, speeds)
        longest = max(longest, time.monotonic() - start)
    print(f"Geometric means and worst cases, on {options.frames} frames of 1 MiB with shuffle and deflate 4.\n")
    show(speeds)
    if waiting:
        print(f"There was no time for {', '.join(map(arrays.label, waiting))}.")


main()
