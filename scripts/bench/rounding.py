"""Compares a `round` rule with `shuffle+deflate` at its default level, and prints a Markdown table."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean, median

import arrays
import h5py
import numpy as np
from output import table
from race import CONNECTOR

SHARE = 1e-3
TIMED_BYTES = 128 << 20


def job(name: str, least_bytes: str, path: str) -> None:
    """Writes the array, repeated to so many bytes and with no filters of its own. Prints the seconds and the ratio."""
    one = arrays.load(name)
    values = np.concatenate([one] * -(-int(least_bytes) // one.nbytes))
    start = time.perf_counter()
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=values)
    print(time.perf_counter() - start, values.nbytes / os.path.getsize(path))


def write(name: str, least_bytes: int, rule: str, path: Path) -> list[float]:
    path.unlink(missing_ok=True)
    command = [sys.executable, __file__, "--job", name, str(least_bytes), str(path)]
    output = subprocess.check_output(command, env=os.environ | CONNECTOR | {"H5JET_COMPRESS": f"x={rule}"})
    return [float(word) for word in output.split()]


def measure(name: str, rounds: int, path: Path) -> list[float]:
    """The lossless ratio, the rounded one, the largest error over the bound, and the rounded write's speed-up."""
    values = arrays.load(name)
    bound = SHARE * float(np.ptp(values))
    rules = ["shuffle+deflate", f"round:abs={bound}"]
    ratios = [write(name, 1, rule, path)[1] for rule in rules]
    with h5py.File(path) as file:
        error = np.abs(file["x"][...].astype("f8") - values).max() / bound
    seconds: dict[str, list[float]] = {rule: [] for rule in rules}
    for number in range(rounds):
        for rule in rules[:: -1 if number % 2 else 1]:
            seconds[rule].append(write(name, TIMED_BYTES, rule, path)[0])
    return [*ratios, error, median(seconds[rules[0]]) / median(seconds[rules[1]])]


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench-round.sh", description=__doc__)
    arrays.add_options(parser)
    parser.add_argument("--rounds", type=int, default=9, help="runs of each timed job (default: 9)")
    parser.add_argument("--job", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        return job(*options.job)
    names = [name for name in arrays.chosen(parser, options) if arrays.suits_lossy(arrays.load(name))]
    if not names or options.rounds < 1:
        parser.error("give at least one round, and an array of finite floats")
    with tempfile.TemporaryDirectory() as folder:
        rows = {arrays.label(name): measure(name, options.rounds, Path(folder, "x.h5")) for name in names}
    rows["Geometric mean"] = [geometric_mean(column) for column in zip(*rows.values(), strict=True)]
    titles = ["Array", "Lossless ratio", "Rounded ratio", "Largest error, in bounds", "Speed beside lossless"]
    table(titles, [[name, *(f"{figure:.2f}" for figure in row)] for name, row in rows.items()])


main()
