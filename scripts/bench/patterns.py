"""Plays random access patterns from C, on stock HDF5 and with h5jet, and lists those in which h5jet does worst."""

import argparse
import math
import os
import random
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median

from output import table

HERE = Path(__file__).resolve().parent
TARGET = HERE.parents[1] / "target"
BUILDS = ["1.14.6", "2.2"]
MIB = 1 << 20
# Stock HDF5 makes as many calls as it can in this time, and h5jet then makes the same.
MILLISECONDS = 120
FILTERS = [*["deflate1", "deflate4", "shuffle+deflate1", "shuffle+deflate4", "shuffle+deflate6"] * 2]
FILTERS += ["shuffle+deflate4+fletcher32", "fletcher32", "none"]
CACHES: list[str | int] = ["default", "default", "default", 0, MIB, 16 * MIB, 256 * MIB]
ORDERS = ["forward", "forward", "backward", "strided", "batches", "random", "random", "hot", "drift"]
BARRIERS = ["flush", "flush_dataset", "reopen_dataset", "reopen_file", "refresh", "storage_size", "file_size"]
BARRIERS += ["attribute", "unlink"]

Pattern = dict[str, str | int]


@dataclass
class Result:
    seed: int
    speed: float
    extra_mib: float
    size: float


def between(rng: random.Random, low: float, high: float) -> int:
    """A number whose logarithm is uniform."""
    return round(math.exp(rng.uniform(math.log(low), math.log(max(low, high)))))


def box(rng: random.Random, elements: int, within: list[int]) -> list[int]:
    """A shape of about so many elements that fits `within`: rows, columns or something between."""
    axes, dims = list(range(len(within))), [1] * len(within)
    style = rng.choice(["rows", "rows", "any", "even"])
    if style == "rows":
        axes.reverse()
    else:
        rng.shuffle(axes)
    for done, axis in enumerate(axes):
        left = elements / math.prod(dims)
        wanted = left ** (1 / (len(axes) - done)) if style == "even" else left
        dims[axis] = max(1, min(within[axis], round(wanted)))
    return dims


def draw(seed: int) -> Pattern:
    rng = random.Random(seed)
    rank, element = rng.choice([1, 2, 2, 3]), rng.choice([1, 2, 4, 4, 4, 8])
    datasets = rng.choice([1, 1, between(rng, 2, 20), between(rng, 20, 1000)])
    elements = max(between(rng, MIB / 4, 96 * MIB) // datasets, 4096) // element
    shape = [between(rng, 4, 2 * elements ** (1 / rank)) for _ in range(rank - 1)]
    shape.insert(rng.choice([0, 0, rank - 1]), max(4, elements // math.prod(shape)))
    total = math.prod(shape) * element
    chunk = box(rng, between(rng, 1024, min(total, 4 * MIB)) // element, shape)
    block = box(rng, max(1, between(rng, 4, min(total, 16 * MIB)) // element), shape)
    block = rng.choice([block, block, block, block, block, chunk])
    writes = rng.choice([0, 0, 0, 5, 50, 100, 100, 100])
    barriers = [barrier for barrier in BARRIERS if writes or barrier not in ("flush", "flush_dataset", "unlink")]
    dims = {"shape": shape, "chunk": chunk, "block": block}
    return {
        "hdf5": rng.choice(BUILDS),
        **{name: "x".join(map(str, lengths)) for name, lengths in dims.items()},
        "element": element,
        "in_memory": rng.choice([*[element] * 9, 8]),
        "datasets": datasets,
        "stay": rng.choice([1, 1, 10, 1000]),
        "filters": rng.choice(FILTERS),
        "noise": rng.choice([0, 3, 6, 6, 12]),
        "filled": rng.choice([0, 0, 100] if writes == 100 else [0, 20, *[100] * 8]),
        "cache": rng.choice(CACHES),
        "order": rng.choice(ORDERS),
        "writes": writes,
        "barrier": rng.choice(["none", rng.choice(barriers)]),
        "every": between(rng, 1, 3000),
    }


def words(pattern: Pattern) -> list[str]:
    return [f"{name}={value}" for name, value in pattern.items()]


def measure(seed: int, folder: Path, plugins: Path, rounds: int) -> Result:
    pattern, file, first = draw(seed), folder / "pattern.h5", folder / "first.h5"
    connector = {"HDF5_VOL_CONNECTOR": "h5jet", "HDF5_PLUGIN_PATH": str(plugins)}

    def run(action: str, *more: str, ours: bool = False) -> list[str]:
        if action == "play" and pattern["writes"]:
            shutil.copy(first, file)
        command = [str(folder / str(pattern["hdf5"])), action, *words(pattern), *more]
        env = os.environ | (connector if ours else {})
        return subprocess.check_output(command, cwd=folder, env=env, text=True).split()

    run("make")
    shutil.copy(file, first)
    calls = run("play", f"calls={1 << 60}", f"ms={MILLISECONDS}")[0]
    runs: dict[bool, list[list[str]]] = {False: [], True: []}
    sizes, contents = {}, set()
    for turn in range(rounds):
        for ours in (turn % 2 == 0, turn % 2 == 1):
            runs[ours].append(run("play", f"calls={calls}", "ms=0", ours=ours))
            sizes[ours] = file.stat().st_size
            if turn == 0 and pattern["writes"]:
                contents.add(run("check")[0])
    if len(contents) > 1 or len({said[2] for side in runs.values() for said in side}) > 1:
        raise SystemExit(f"seed {seed}: the values differ from stock HDF5's")
    speed = median(float(stock[1]) / float(ours[1]) for stock, ours in zip(runs[False], runs[True], strict=True))
    return Result(seed, speed, (int(runs[True][0][3]) - int(runs[False][0][3])) / 1024, sizes[True] / sizes[False])


def compile_for(build: str, folder: Path) -> None:
    home = TARGET / f"tools/hdf5-{build}"
    flags = [f"-I{home}/include", f"-L{home}/lib", f"-Wl,-rpath,{home}/lib", "-lhdf5", "-Wl,--allow-shlib-undefined"]
    subprocess.run(["cc", "-O2", str(HERE / "patterns.c"), "-o", str(folder / build), *flags], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, help="play only these patterns")
    parser.add_argument("--count", type=int, default=200, help="how many patterns [200]")
    parser.add_argument("--first", type=int, default=0, help="the first one's seed [0]")
    parser.add_argument("--rounds", type=int, default=5, help="pairs of runs, of which the median counts [5]")
    parser.add_argument("--worst", type=int, default=10, help="how many to list [10]")
    parser.add_argument("--plugins", type=Path, default=TARGET / "plugins", help="the connector's folder")
    args = parser.parse_args()
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for build in BUILDS:
            compile_for(build, Path(folder))
        for seed in args.seeds or range(args.first, args.first + args.count):
            results.append(result := measure(seed, Path(folder), args.plugins.resolve(), args.rounds))
            print(f"{seed}: {result.speed:.2f}× {result.extra_mib:+.0f} MiB, file {result.size:.2f}", file=sys.stderr)
    results.sort(key=lambda result: result.speed)
    rows = [
        [str(it.seed), f"{it.speed:.2f}×", f"{it.extra_mib:+.0f} MiB", f"{it.size:.2f}", " ".join(words(draw(it.seed)))]
        for it in results[: args.worst]
    ]
    table(["Seed", "Speed", "Memory", "File size", "Pattern"], rows)
    speeds = [result.speed for result in results]
    print(f"{sum(speed >= 0.95 for speed in speeds)} of {len(speeds)} patterns run at 0.95× or more.")
    print(f"The median is {median(speeds):.2f}×, and the geometric mean {geometric_mean(speeds):.2f}×.")
    hungriest, largest = max(results, key=lambda it: it.extra_mib), max(results, key=lambda it: it.size)
    print(f"The most extra memory is {hungriest.extra_mib:.0f} MiB, for seed {hungriest.seed}.")
    print(f"The largest file is {largest.size:.2f} of stock's, for seed {largest.seed}.")


if __name__ == "__main__":
    main()
