"""Measures peak memory, growth with size, the cost of what is open, and overlap with a program's own computing.

Run it through scripts/measure.sh. Each figure compares runs made here and now.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from plain import temperatures

ROOT = Path(__file__).resolve().parent.parent
GZIP = {"compression": "gzip", "shuffle": True}
CONNECTOR = {"HDF5_VOL_CONNECTOR": "h5jet", "HDF5_PLUGIN_PATH": str(ROOT / "target/plugins")}

Workload = Callable[[Any], object]


def whole(count: int) -> Workload:
    values = np.resize(temperatures(), (count, 512, 512))
    return lambda file: file.create_dataset("x", data=values, chunks=(1, 512, 512), **GZIP)


def frames(count: int) -> Workload:
    values = temperatures()

    def run(file: Any) -> None:
        dataset = file.create_dataset("x", (count, 512, 512), "f4", chunks=(1, 512, 512), **GZIP)
        for i in range(count):
            dataset[i] = values[i % len(values)]

    return run


def datasets(count: int) -> Workload:
    rows = temperatures().reshape(-1, 8192)

    def run(file: Any) -> None:
        for i in range(count):
            file.create_dataset(f"x{i}", data=rows[i % len(rows)], **GZIP)

    return run


WORKLOADS = {workload.__name__: workload for workload in (whole, frames, datasets)}


def child(name: str, count: int) -> None:
    run = WORKLOADS[name](count)
    # Forgets the peak of making the input.
    Path("/proc/self/clear_refs").write_text("5")
    start = time.perf_counter()
    with h5py.File("x.h5", "w") as file:
        run(file)
    seconds = time.perf_counter() - start
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines() if line[:2] == "Vm")
    print(json.dumps([seconds, int(status["VmHWM"].split()[0]) / 1024]))


def output(command: list[Any], environment: dict[str, str]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        return subprocess.check_output(list(map(str, command)), cwd=folder, env=os.environ | environment, text=True)


def one(name: str, count: int, environment: dict[str, str]) -> list[float]:
    """Seconds, and peak resident MiB."""
    return list(json.loads(output([sys.executable, Path(__file__).resolve(), name, count], environment)))


def memory() -> None:
    for name in ("whole", "frames"):
        stock = one(name, 2048, {})[1]
        for budget in (256, 32):
            extra = one(name, 2048, CONNECTOR | {"H5JET_MEMORY": f"{budget}M"})[1] - stock
            print(f"2 GiB, {name}, budget {budget} MiB: peak {extra:+.0f} MiB against stock's")


def growth() -> None:
    for name, count in (("frames", 100), ("datasets", 1000)):
        pairs = [[one(name, n, CONNECTOR) for n in (count, 10 * count)] for _ in range(3)]
        ratio = statistics.median(large[0] / small[0] for small, large in pairs)
        extra = pairs[0][1][1] - one(name, 10 * count, {})[1]
        print(f"{count} to {10 * count} {name}: {ratio:.1f}x the time; peak {extra:+.0f} MiB against stock's")


def poll(count: int) -> None:
    """Prints the seconds for some small calls, while `count` other datasets are open and hold a chunk each."""
    with h5py.File("source.h5", "w") as source:
        layout = h5py.VirtualLayout((8,), "i8")
        layout[:] = h5py.VirtualSource(source.create_dataset("x", data=np.arange(8), **GZIP))
        source.create_virtual_dataset("view", layout)
        source["count"] = 0
    with h5py.File("x.h5", "w") as file, h5py.File("source.h5") as source:
        others = [file.create_dataset(f"x{i}", (64,), "i4", chunks=(64,), **GZIP) for i in range(count)]
        wide, view = file.create_dataset("wide", (count, 64), "i4", chunks=(1, 64), **GZIP), source["view"]
        for other in others:
            other[0] = 1
        wide[:, 0] = 1
        del wide
        start = time.perf_counter()
        for i in range(2000):
            file["wide"][0, 1] = view[i % 8]
            source["count"].refresh()
            file.id.get_filesize()
        print(time.perf_counter() - start)


def crowding() -> None:
    def seconds(count: int, environment: dict[str, str]) -> float:
        return min(
            float(output([sys.executable, Path(__file__).resolve(), "poll", count], environment)) for _ in range(3)
        )

    stock, ours = (seconds(5000, side) / seconds(5, side) for side in ({}, CONNECTOR))
    print(f"Small calls and barriers beside 5000 datasets and 5: {ours:.2f}x the time, and {stock:.2f}x on stock HDF5")


def overlap() -> None:
    subprocess.run([ROOT / "scripts/fetch.sh", "hdf5-2.2", "fortran"], check=True)
    hdf5, steps = ROOT / "target/tools/hdf5-2.2", 100
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "steps")
        compiler, source = ROOT / "target/tools/fortran/bin/gfortran", ROOT / "tests/programs/steps.f90"
        paths = [
            f"-I{hdf5}/include",
            *(f"-I{path}" for path in hdf5.glob("mod/shared")),
            f"-L{hdf5}/lib",
            f"-Wl,-rpath,{hdf5}/lib",
        ]
        output([compiler, "-O2", source, "-o", program, *paths, "-lhdf5_fortran", "-lhdf5"], {})
        pause = float(output([program, steps, 0], {})) / steps
        pairs = [[float(output([program, steps, pause], side)) for side in ({}, CONNECTOR)] for _ in range(3)]
    ratio = statistics.median(stock / ours for stock, ours in pairs)
    print(f"Fortran, {steps} steps of {pause * 1000:.0f} ms: {ratio:.1f}x less time inside HDF5")


if __name__ == "__main__":
    if sys.argv[1:2] == ["poll"]:
        poll(int(sys.argv[2]))
    elif len(sys.argv) == 3:
        child(sys.argv[1], int(sys.argv[2]))
    else:
        for measure in (memory, growth, crowding, overlap):
            if sys.argv[1:] in ([], [measure.__name__]):
                measure()
