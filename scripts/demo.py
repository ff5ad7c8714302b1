"""Runs examples/plain.py on stock HDF5 and under h5jet, compares the files, and prints the speed-up."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np

PROGRAM = Path(__file__).resolve().parent.parent / "examples/plain.py"


def timed(folder: str, *launcher: str) -> float:
    """The least of three times that the program gives for its write."""
    outputs = [subprocess.check_output([*launcher, sys.executable, PROGRAM], cwd=folder) for _ in range(3)]
    return min(float(output.split()[-2]) for output in outputs)


def compare(h5jet: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        theirs, ours, report = (Path(folder, name) for name in ("stock.h5", "plain.h5", "report.json"))
        before = timed(folder)
        ours.rename(theirs)
        after = timed(folder, h5jet, "run", f"--report={report}", "--")
        said = json.loads(report.read_text())
        if not any(dataset["chunks_encoded"] for dataset in said["datasets"]):
            sys.exit(f"h5jet did not accelerate the write: {said}")
        with h5py.File(theirs) as expected, h5py.File(ours) as found:
            if not np.array_equal(expected["temperature"][...], found["temperature"][...]):
                sys.exit("Stock HDF5 read different values from h5jet's file.")
        print(f"stock HDF5  {before:5.2f} s  {theirs.stat().st_size / 1e6:5.1f} MB")
        print(f"h5jet       {after:5.2f} s  {ours.stat().st_size / 1e6:5.1f} MB  on {said['threads']} threads")
        print(f"Stock HDF5 read back equal values. Speed-up: {before / after:.1f}x")


if __name__ == "__main__":
    compare(sys.argv[1])
