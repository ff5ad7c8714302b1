"""Times h5jet beside its rivals, and prints Markdown tables. Every figure is a ratio within this run."""

import argparse
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import arrays
import race
import tensorstore  # noqa: F401  Its jobs inherit it, which spares each a second.
from output import Figures, mean, mean_and_worst, table
from tasks import STOCK, TASKS, THREADS, TUNED, UNFILTERED, Contender

ALONE, OURS = Contender("h5jet, 1 thread", 1), Contender("h5jet", THREADS)


@dataclass
class Results:
    """Of one task. Speeds and sizes are ratios to stock HDF5's, by contender."""

    speed: dict[str, Figures] = field(default_factory=lambda: defaultdict(dict))
    size: dict[str, Figures] = field(default_factory=lambda: defaultdict(dict))
    # The calling thread's serial time, over h5jet's time on one thread and over a write with no filters.
    serial_share: Figures = field(default_factory=dict)
    serial_to_unfiltered: Figures = field(default_factory=dict)

    def add(self, array: str, track: race.Race, rounds: int, slow: float) -> None:
        stock, rivals = Contender(STOCK), TASKS[track.task].rivals
        others = [*map(Contender, rivals), ALONE, OURS]
        seconds = track.run([stock, *others], rounds, slow)
        track.check(OURS)
        for who in others:
            self.speed[who.name][array] = seconds[stock] / seconds[who]
            if track.task != "read" and who.name != UNFILTERED:
                self.size[who.name][array] = track.size(who) / track.size(stock)
        serial = median(track.serial_seconds(OURS) for _ in range(rounds if UNFILTERED in rivals else 1))
        self.serial_share[array] = serial / seconds[ALONE]
        if UNFILTERED in rivals:
            self.serial_to_unfiltered[array] = serial / seconds[Contender(UNFILTERED)]


def print_summary(results: dict[str, Results]) -> None:
    rows = []
    for task, found in results.items():
        for name, speeds in found.speed.items():
            sizes = mean_and_worst(found.size[name], ".3f", max) if name in found.size else ["", ""]
            rows.append([task, name, *mean_and_worst(speeds, ".1f"), *sizes])
    table(["Task", "Contender", "Speed-up", "Worst", "File size", "Worst"], rows)


def print_arrays(results: dict[str, Results]) -> None:
    writes = {task: (found.speed[OURS.name], found.size[OURS.name]) for task, found in results.items() if found.size}
    rows = [
        [array, *(f"{speed[array]:.1f} / {size[array]:.3f}" for speed, size in writes.values())]
        for array in results["write"].speed[OURS.name]
    ]
    table(["h5jet's speed-up / file size", *writes], rows)


def print_sources(results: dict[str, Results]) -> None:
    rows = []
    for task, found in results.items():
        cache = mean(found.speed[TUNED]) if TUNED in found.speed else 1
        alone, ours, share = mean(found.speed[ALONE.name]), mean(found.speed[OURS.name]), mean(found.serial_share)
        parts = [f"{x:.1f}" for x in (cache, alone / cache, ours / alone)]
        projected = [f"{alone / (share + (1 - share) / cores):.0f}" for cores in (16, 64)]
        rows.append([task, *parts, *mean_and_worst(found.serial_share, ".0%", max), *projected])
    titles = ["Cache", "Codec", "Threads", "Serial share", "Worst", "Projected, 16 cores", "Projected, 64 cores"]
    table(["Task", *titles], rows)
    ratios = {task: found.serial_to_unfiltered for task, found in results.items() if found.serial_to_unfiltered}
    rows = [[task, *mean_and_worst(each, ".2f", max)] for task, each in ratios.items()]
    table(["Task", "Serial time, over a write with no filters", "Worst"], rows)


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench.sh", description=__doc__)
    arrays.add_options(parser)
    race.add_options(parser, frames=32, slow=0.3)
    parser.add_argument("--chart", type=Path, help="an .svg or .png file to draw")
    options = parser.parse_args()
    race.check_options(parser, options)
    if options.chart and not (options.chart.suffix in (".svg", ".png") and options.chart.parent.is_dir()):
        parser.error("the chart must be an .svg or .png file in a folder that exists")
    names, results = arrays.chosen(parser, options), {task: Results() for task in TASKS}
    # Finds a bad array now, and not minutes from now.
    for name in names:
        arrays.numbers(name)
    for name in names:
        values = arrays.frames(name, options.frames)
        with tempfile.TemporaryDirectory() as folder:
            for task, found in results.items():
                print(f"{arrays.label(name)}: {task}", file=sys.stderr)
                found.add(arrays.label(name), race.Race(task, values, Path(folder)), options.rounds, options.slow)

    print(
        f"Geometric means and worst cases. Arrays: {len(names)}. Frames of 1 MiB: {options.frames}. Cores: {THREADS}.\n"
    )
    print_summary(results)
    print_arrays(results)
    print_sources(results)
    if options.chart:
        import chart

        speeds = {task: found.speed for task, found in results.items()}
        chart.draw(speeds, {task: found.size for task, found in results.items()}, THREADS, options.chart)


main()
