"""Times a C program on HDF5 1.10 and 1.12, as it writes and reads 64 MiB of floats with shuffle and deflate 4."""

import argparse
import subprocess
import tempfile
from pathlib import Path
from statistics import median

import arrays
import numpy as np
from output import Figures, mean_and_worst, table

HERE = Path(__file__).resolve().parent
TARGET = HERE.parents[1] / "target"
BUILDS = {"1.10.6": TARGET / "tools/hdf5-1.10", "1.12.2": TARGET / "tools/hdf5-1.12"}
CASES = {"write": "Whole write", "write frames": "Frame loop", "read": "Whole read", "read frames": "Reading frames"}
H5JET: list[str | Path] = [TARGET / "release/h5jet", "run", "--"]


def speed_up(folder: Path, case: str, rounds: int) -> float:
    """Stock HDF5 and h5jet take turns. Stock HDF5 writes the file that both read, and checks what h5jet writes."""

    def seconds(launcher: list[str | Path], case: str) -> float:
        if case.startswith("write"):
            (folder / "x.h5").unlink(missing_ok=True)
        return float(subprocess.check_output([*launcher, "./program", case], cwd=folder))

    seconds([], "write")
    ratios = [seconds([], case) / seconds(H5JET, case) for _ in range(rounds)]
    seconds([], "read")
    return median(ratios)


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench-wrapped.sh", description=__doc__)
    arrays.add_options(parser)
    parser.add_argument("--rounds", type=int, default=3, help="pairs of runs, for the median (default: 3)")
    options = parser.parse_args()
    names, rows = arrays.chosen(parser, options), []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for version, build in BUILDS.items():
            flags = [
                f"-I{build}/include",
                f"-L{build}/lib",
                f"-Wl,-rpath,{build}/lib,--allow-shlib-undefined",
                "-lhdf5",
            ]
            subprocess.run(["cc", HERE / "wrapped.c", "-O2", "-o", "program", *flags], cwd=folder, check=True)
            figures: dict[str, Figures] = {case: {} for case in CASES}
            for name in names:
                np.resize(arrays.numbers(name).astype("f4"), 16 << 20).tofile(folder / "input.bin")
                for case in CASES:
                    figures[case][arrays.label(name)] = speed_up(folder, case, options.rounds)
            rows += [[title, version, *mean_and_worst(figures[case], ".1f")] for case, title in CASES.items()]
    table(["Case", "HDF5", "Speed-up", "Worst"], rows)


if __name__ == "__main__":
    main()
