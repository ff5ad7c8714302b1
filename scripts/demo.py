"""Writes one dataset with stock HDF5 and with the connector, checks both files, and prints the speed-up."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray


def temperatures() -> NDArray[np.float32]:
    """64 MiB of a smooth field with noise, in steps of a hundredth."""
    step, y, x = np.ogrid[:64, :512, :512]
    field = 280 + 20 * np.sin(y / 80 + step / 9) * np.cos(x / 60)
    return np.asarray(np.round(field + np.random.default_rng(0).normal(0, 0.2, field.shape), 2), np.float32)


def write(path: str) -> None:
    """An ordinary program: nothing in it knows of the connector."""
    values = temperatures()
    start = time.perf_counter()
    with h5py.File(path, "w") as file:
        file.create_dataset("temperature", data=values, chunks=(1, 512, 512), compression="gzip", shuffle=True)
    print(time.perf_counter() - start)


def timed(path: Path, environment: dict[str, str]) -> float:
    command = [sys.executable, __file__, "--write", str(path)]
    return min(float(subprocess.check_output(command, env=environment)) for _ in range(3))


def compare(plugins: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        theirs, ours, report = (Path(folder, name) for name in ("stock.h5", "h5jet.h5", "report.json"))
        connector = {"HDF5_VOL_CONNECTOR": "h5jet", "HDF5_PLUGIN_PATH": plugins, "H5JET_REPORT": str(report)}
        before, after = timed(theirs, dict(os.environ)), timed(ours, {**os.environ, **connector})
        said = json.loads(report.read_text())
        if not any(dataset["chunks_encoded"] for dataset in said["datasets"]):
            sys.exit(f"The connector did not accelerate the write: {said}")
        with h5py.File(ours) as file:
            if not np.array_equal(file["temperature"][...], temperatures()):
                sys.exit("Stock HDF5 read different values from the connector's file.")
        print(f"stock HDF5  {before:5.2f} s  {theirs.stat().st_size / 1e6:5.1f} MB")
        print(f"h5jet       {after:5.2f} s  {ours.stat().st_size / 1e6:5.1f} MB  on {said['threads']} threads")
        print(f"Stock HDF5 read back equal values. Speed-up: {before / after:.1f}x")


if __name__ == "__main__":
    if sys.argv[1] == "--write":
        write(sys.argv[2])
    else:
        compare(sys.argv[1])
