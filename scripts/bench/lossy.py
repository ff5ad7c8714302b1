"""Compares FZ with zfp and SZ3 through h5py, and prints Markdown tables. Every speed is a ratio within this run."""

import argparse
import json
import os
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import arrays
import h5py
import hdf5plugin
import numpy as np
from arrays import Array
from output import table
from tasks import THREADS

SHARES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5)
TIMED_SHARE = 1e-3
TIMED_BYTES = 256 << 20


def fz(bound: float, zstd: int) -> dict[str, Any]:
    return {"compression": 40123, "compression_opts": struct.unpack("<3I", struct.pack("<dI", bound, zstd))}


CODECS: dict[str, Callable[[float], Any]] = {
    "FZ": lambda bound: fz(bound, 0),
    "FZ with Zstandard": lambda bound: fz(bound, 1),
    "zfp": lambda bound: hdf5plugin.Zfp(accuracy=bound),
    "SZ3": lambda bound: hdf5plugin.SZ3(absolute=bound),
}
# Each codec, and the connector's threads; none for stock HDF5 with the plugin.
RUNS = [("zfp", 0), ("SZ3", 0), *((name, threads) for name in list(CODECS)[:2] for threads in sorted({0, 1, THREADS}))]


def load(name: str) -> Array:
    """With at most three axes, which suits zfp and SZ3."""
    values = arrays.load(name)
    return values.reshape(-1, *values.shape[-2:]) if values.ndim > 3 else values


def distortion(values: Array, codec: str, share: float, path: Path) -> tuple[float, float, float]:
    """The ratio, the largest error as a share of the range, and the PSNR, with the array as one chunk."""
    span = float(np.ptp(values))
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=values, chunks=values.shape, **CODECS[codec](share * span))
    with h5py.File(path) as file:
        errors = (file["x"][...].astype("f8") - values) / span
        return values.nbytes / file["x"].id.get_storage_size(), np.abs(errors).max(), -10 * np.log10(np.mean(errors**2))


def timed_job(name: str, codec: str, path: str) -> None:
    """Prints the speeds of a write and a read, from open to close, of the array repeated in chunks of about 1 MiB."""
    one = load(name)
    # zfp's blocks are four deep.
    depth = max(4, (1 << 20) // one[0].nbytes // 4 * 4)
    copies = -(-(TIMED_BYTES // 8 if codec == "SZ3" else TIMED_BYTES) // one.nbytes)
    values, options = np.concatenate([one] * copies), CODECS[codec](TIMED_SHARE * float(np.ptp(one)))
    start = time.perf_counter()
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=values, chunks=(min(depth, len(values)), *one.shape[1:]), **options)
    middle = time.perf_counter()
    with h5py.File(path) as file:
        # Into memory that is in use already, since what fresh pages cost varies severalfold.
        file["x"].read_direct(values)
    print(json.dumps([values.nbytes / seconds for seconds in (middle - start, time.perf_counter() - middle)]))


def speeds(name: str, rounds: int, path: Path) -> Array:
    """Bytes a second, by run and direction. The order turns round each time, so that drift favours nobody."""
    found: dict[tuple[str, int], list[list[float]]] = {run: [] for run in RUNS}
    for number in range(rounds):
        for codec, threads in RUNS[:: -1 if number % 2 else 1]:
            path.unlink(missing_ok=True)
            settings = {"HDF5_VOL_CONNECTOR": "h5jet", "H5JET_THREADS": str(threads)} if threads else {}
            command = [sys.executable, __file__, "--job", name, codec, str(path)]
            output = subprocess.check_output(command, env=os.environ | settings)
            found[codec, threads].append(json.loads(output.splitlines()[-1]))
    return np.array([[median(each) for each in zip(*found[run], strict=True)] for run in RUNS])


def main() -> None:
    parser = argparse.ArgumentParser(
        "scripts/bench-fz.sh", description=__doc__, epilog="It uses arrays of finite floats."
    )
    arrays.add_options(parser)
    parser.add_argument("--rounds", type=int, default=5, help="runs of each timed job (default: 5)")
    parser.add_argument("--chart", type=Path, help="an .svg or .png file to draw")
    parser.add_argument("--job", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        return timed_job(*options.job)
    loaded = {name: load(name) for name in arrays.chosen(parser, options)}
    usable = {name: a for name, a in loaded.items() if arrays.suits_lossy(a)}
    if not usable or options.rounds < 1:
        parser.error("give at least one round, and an array of finite floats")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "x.h5")
        curves = {
            Path(name).stem: {codec: [distortion(values, codec, share, path) for share in SHARES] for codec in CODECS}
            for name, values in usable.items()
        }
        timed = np.exp(np.mean([np.log(speeds(name, options.rounds, path)) for name in usable], axis=0))

    rows = []
    for codec in CODECS:
        ratios = [[ratio for ratio, _, _ in curve[codec][1:4]] for curve in curves.values()]
        ratios.append([geometric_mean(each) for each in zip(*ratios, strict=True)])
        rows.append([codec, *(" / ".join(f"{ratio:.1f}" for ratio in each) for each in ratios)])
    table(["Ratio at 1e-2 / 1e-3 / 1e-4", *curves, "Mean"], rows)
    rows = []
    for (codec, threads), speed in zip(RUNS, timed, strict=True):
        how = f"h5jet on {threads}" if threads else "stock HDF5"
        rows.append([codec, how, *(f"{x:.1f}" for x in speed / timed[0]), " / ".join(f"{x / 1e9:.2f}" for x in speed)])
    table(["Filter", "Run by", "Write", "Read", "GB/s"], rows)
    if options.chart:
        # Not in the timed jobs, which it would only slow to start.
        import chart

        chart.draw_distortion(curves, options.chart)


if __name__ == "__main__":
    main()
