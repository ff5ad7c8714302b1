"""Times two MPI ranks, each bound to a core, as they write 32 MiB with shuffle and deflate 4."""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path
from statistics import median

import arrays
import h5py
import numpy as np
from output import table

HERE = Path(__file__).resolve().parent
TARGET = HERE.parents[1] / "target"
BUILDS = {"1.14": TARGET / "tools/hdf5-mpi-1.14", "2.2": TARGET / "tools/hdf5-mpi"}
LANGUAGES = {
    "C": ["cc", HERE / "ranks.c"],
    "Fortran": [TARGET / "tools/fortran/bin/gfortran", HERE / "ranks.f90", "-lhdf5_fortran", "-lmpifort"],
}
CASES = {
    "balanced": "Balanced",
    "lone": "One rank holds all",
    "serial": "Rank 0 writes a serial file",
    "rows": "A row a call",
}
# The last makes each rank a node of its own.
MODES = {
    "stock": "",
    "`off`": "h5jet run --",
    "`node`": "h5jet run --ranks node --",
    "`all`": "h5jet run --ranks all --",
    "`all`, two nodes": "env H5JET_NODE=$PPID-$PMI_RANK h5jet run --ranks all --",
}


def launch(build: Path, folder: Path, command: str) -> str:
    mpiexec: list[str | Path] = [build / "bin/mpiexec", "-launcher", "fork", "-hosts", "127.0.0.1", "-bind-to", "core"]
    env = os.environ | {"PATH": f"{TARGET / 'release'}:{os.environ['PATH']}"}
    return subprocess.check_output([*mpiexec, "-n", "2", "sh", "-c", f"exec {command}"], cwd=folder, env=env, text=True)


def measure(build: Path, folder: Path, case: str, values: arrays.Array, rounds: int) -> list[str]:
    """The modes take turns, and every file is read back."""
    seconds: dict[str, list[float]] = {mode: [] for mode in MODES}
    sizes = {}
    for _ in range(rounds):
        for mode, prefix in MODES.items():
            seconds[mode].append(float(launch(build, folder, f"{prefix} ./program {case}")))
            with h5py.File(folder / "x.h5") as file:
                if file["x"][...].tobytes() != values.tobytes():
                    raise SystemExit(f"{case}, {mode}: the file is wrong")
            sizes[mode] = (folder / "x.h5").stat().st_size
            (folder / "x.h5").unlink()
    stock, *others = (median(times) for times in seconds.values())
    growth = max(size for mode, size in sizes.items() if mode != "stock") / sizes["stock"]
    return [
        f"{stock:.2f} s",
        *(f"{stock / time:.1f}×" for time in others),
        f"{others[0] / others[1]:.2f}×",
        f"{growth:.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench-mpi.sh", description=__doc__)
    parser.add_argument("--array", default=arrays.MADE_UP[0], help="a .npy or .npz file, which is repeated or cut")
    parser.add_argument("--rounds", type=int, default=7, help="runs of each, for the median (default: 7)")
    parser.add_argument("--cases", nargs="*", default=list(CASES), choices=CASES)
    options = parser.parse_args()
    values, rows = np.resize(arrays.frames(options.array).astype("f4"), 8 << 20), []
    with tempfile.TemporaryDirectory() as name:
        values.tofile((folder := Path(name)) / "input.bin")
        for version, build in BUILDS.items():
            for language, command in LANGUAGES.items():
                flags = [f"-I{build}/{part}" for part in ("include", "mod", "mod/shared") if (build / part).exists()]
                flags += [f"-L{build}/lib", f"-Wl,-rpath,{build}/lib,--allow-shlib-undefined", "-lhdf5", "-lmpi"]
                subprocess.run([*map(str, command), "-O2", "-o", "program", *flags], cwd=folder, check=True)
                for case in options.cases:
                    rows.append(
                        [CASES[case], f"{version}, {language}", *measure(build, folder, case, values, options.rounds)]
                    )
        table(["Case", "HDF5", *MODES, "`node` over `off`", "Largest file over stock's"], sorted(rows))
        print(launch(build, folder, f"'{TARGET}/release/examples/queue' '{build}/lib/libmpi.so'"))


if __name__ == "__main__":
    main()
