"""Measures FZ and ZFP on a device, beside its plain copies and the CPU, and prints Markdown tables in GB/s."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import arrays
import h5py
import hdf5plugin
import numpy as np
from lossy import fz, load
from output import table
from race import CONNECTOR, ROOT
from tasks import THREADS, thread_counts

CHUNK = (16, 256, 256)
# Each filter, given a bound, and whether the device decodes it.
CASES: dict[str, tuple[Callable[[float], Any], bool]] = {
    "FZ": (lambda bound: fz(bound, 0), True),
    "ZFP, rate 8": (lambda _: hdf5plugin.Zfp(rate=8), True),
    "ZFP, accuracy": (lambda bound: hdf5plugin.Zfp(accuracy=bound), False),
}


def job(name: str, case: str, direction: str, chunks: str, path: str) -> None:
    """Prints the bytes a second from open to close. A chunk goes first, untimed, to open the device and compile."""
    one = load(name).astype("f4")
    values, options = np.resize(one, (int(chunks) * CHUNK[0], *CHUNK[1:])), CASES[case][0](1e-3 * float(np.ptp(one)))
    with h5py.File(f"{path}.first", "w") as file:
        file.create_dataset("x", data=values[: CHUNK[0]], chunks=CHUNK, **options)
    start = time.perf_counter()
    with h5py.File(path, "w" if direction == "write" else "r") as file:
        if direction == "write":
            file.create_dataset("x", data=values, chunks=CHUNK, **options)
        else:
            file["x"].read_direct(values)
    print(values.nbytes / (time.perf_counter() - start))


def measure(arguments: list[str], folder: Path, rounds: int, **settings: str) -> tuple[float, dict[str, Any]]:
    """The median speed, and the last report."""
    command = [sys.executable, __file__, "--job", *arguments, str(folder / "x.h5")]
    env = os.environ | CONNECTOR | settings | {"H5JET_REPORT": str(folder / "report.json")}
    speed = median(float(subprocess.check_output(command, env=env).split()[-1]) for _ in range(rounds))
    return speed, json.loads((folder / "report.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser("scripts/gpu.sh", description=__doc__)
    parser.add_argument("device", nargs="?", default="gpu", help="as for H5JET_DEVICE")
    parser.add_argument("--array", default=arrays.MADE_UP[0], help="a .npy or .npz file of finite floats")
    parser.add_argument("--chunks", type=int, default=256, help="how many of 4 MiB to write (default: 256)")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each job (default: 3)")
    parser.add_argument("--job", nargs=5, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        return job(*options.job)
    if min(options.chunks, options.rounds) < 1:
        parser.error("give at least one chunk and one round")
    chosen = {"H5JET_DEVICE": options.device}
    probed = subprocess.check_output([ROOT / "target/release/h5jet", "probe"], env=os.environ | chosen).split()
    table(["Copy on the device", "To the device", "From it"], [[f"{float(speed) / 1e9:.1f}" for speed in probed]])

    counts, rows = thread_counts(), []
    with tempfile.TemporaryDirectory() as name:
        for case, (_, decodes) in CASES.items():
            for direction in ("write", "read")[: 1 + decodes]:
                setup = [options.array, case, direction, str(options.chunks)], Path(name), options.rounds
                alone = [measure(*setup, H5JET_THREADS=str(count))[0] for count in counts]
                together, report = measure(*setup, **chosen)
                row, device = report["datasets"][-1], report.get("device", {})
                if not row["chunks_on_device"]:
                    sys.exit(f"{case}: the device did no work.")
                timed = [device["raw_bytes"] / device[key] for key in ("kernel_seconds", "batch_seconds")]
                speeds = [f"{speed / 1e9:.2f}" for speed in (*timed, together, *alone)]
                rows.append([f"{case}, {direction}", f"{row['chunks_on_device'] / options.chunks:.0%}", *speeds])
    titles = ["Kernels", "With transfers", f"h5py, device and {THREADS} threads", *(f"h5py, {n}" for n in counts)]
    table([device["name"], "Share on the device", *titles], rows)


main()
