"""Times two MPI ranks, each bound to a core, as they write or read 32 MiB with shuffle and deflate 4."""

import argparse
import os
import subprocess
import tempfile
from itertools import product
from pathlib import Path
from statistics import median

import arrays
import h5py
import network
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
    "read": "Collective read",
}
# The last makes each rank a node of its own.
MODES = {
    "stock": "",
    "`off`": "h5jet run --",
    "`node`": "h5jet run --ranks node --",
    "`all`": "h5jet run --ranks all --",
    "`all`, two nodes": "env H5JET_NODE=$PPID-$PMI_RANK h5jet run --ranks all --",
}
# Keeps MPICH from shared memory, and has it use TCP on the namespaces' link.
OVER_TCP = f"MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_CH4_NETMOD=ucx UCX_TLS=tcp,self UCX_NET_DEVICES={network.DEVICE}"


def launch(build: Path, folder: Path, command: str) -> str:
    mpiexec: list[str | Path] = [build / "bin/mpiexec", "-launcher", "fork", "-hosts", "127.0.0.1", "-bind-to", "core"]
    env = os.environ | {"PATH": f"{TARGET / 'release'}:{os.environ['PATH']}"}
    return subprocess.check_output([*mpiexec, "-n", "2", "sh", "-c", f"exec {command}"], cwd=folder, env=env, text=True)


def time_modes(build: Path, folder: Path, case: str, modes: dict[str, str], rounds: int) -> tuple[list[float], float]:
    """The median seconds of each mode, and the largest file over the first mode's. The modes take turns, and every file
    is read back."""
    seconds: dict[str, list[float]] = {mode: [] for mode in modes}
    sizes = {}
    for _ in range(rounds):
        for mode, prefix in modes.items():
            if case == "read":
                launch(build, folder, "./program balanced")
            seconds[mode].append(float(launch(build, folder, f"{prefix} ./program {case}")))
            with h5py.File(folder / "x.h5") as file:
                if file["x"][...].tobytes() != (folder / "input.bin").read_bytes():
                    raise SystemExit(f"{case}, {mode}: the file is wrong")
            sizes[mode] = (folder / "x.h5").stat().st_size
            (folder / "x.h5").unlink()
    stock, *others = sizes.values()
    return [median(times) for times in seconds.values()], max(others) / stock


def compile_program(build: Path, folder: Path, language: str) -> None:
    flags = [f"-I{build}/{part}" for part in ("include", "mod", "mod/shared") if (build / part).exists()]
    flags += [f"-L{build}/lib", f"-Wl,-rpath,{build}/lib,--allow-shlib-undefined", "-lhdf5", "-lmpi"]
    subprocess.run([*map(str, LANGUAGES[language]), "-O2", "-o", "program", *flags], cwd=folder, check=True)


def on_one_machine(folder: Path, cases: list[str], rounds: int) -> None:
    rows = []
    for (version, build), language in product(BUILDS.items(), LANGUAGES):
        compile_program(build, folder, language)
        for case in (case for case in cases if language == "C" or case != "read"):
            (stock, *others), growth = time_modes(build, folder, case, MODES, rounds)
            ratios = [*(f"{stock / time:.1f}×" for time in others), *(f"{others[0] / others[n]:.2f}×" for n in (1, 3))]
            rows.append([CASES[case], f"{version}, {language}", f"{stock:.2f} s", *ratios, f"{growth:.2f}"])
    comparisons = ["`node` over `off`", "Two nodes over `off`", "Largest file over stock's"]
    table(["Case", "HDF5", *MODES, *comparisons], sorted(rows))
    print(launch(build, folder, f"'{TARGET}/release/examples/queue' '{build}/lib/libmpi.so'"))


def across_namespaces(folder: Path, cases: list[str], rounds: int, delays: list[float]) -> None:
    rows = []
    for delay, (version, build) in product(delays, BUILDS.items()):
        compile_program(build, folder, "C")
        with network.linked(delay / 1000) as name:
            enter = f"ip netns exec {name}$PMI_RANK env {OVER_TCP}"
            modes = {mode: f"{enter} {MODES[mode]}" for mode in ("stock", "`off`", "`all`, two nodes")}
            for case in (case for case in cases if case != "serial"):
                before = network.bytes_sent(f"{name}0")
                (stock, off, both), _ = time_modes(build, folder, case, modes, rounds)
                sent = (network.bytes_sent(f"{name}0") - before) / rounds / 2**20
                ratios = [f"{stock / off:.1f}×", f"{stock / both:.1f}×", f"{off / both:.2f}×"]
                rows.append([CASES[case], f"{delay:g} ms", version, f"{stock:.2f} s", *ratios, f"{sent:.1f} MiB"])
    table(["Case", "Delay", "HDF5", "Stock", "`off`", "`all`", "`all` over `off`", "Sent by rank 0"], sorted(rows))


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench-mpi.sh", description=__doc__)
    parser.add_argument("--array", default=arrays.MADE_UP[0], help="a .npy or .npz file, which is repeated or cut")
    parser.add_argument("--rounds", type=int, default=7, help="runs of each, for the median (default: 7)")
    parser.add_argument("--cases", nargs="*", default=list(CASES), choices=CASES)
    what = "put each rank in a network namespace, with these delays each way in ms, such as 0 1 (needs root and ip)"
    parser.add_argument("--network", nargs="+", type=float, metavar="DELAY", help=what)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        np.resize(arrays.frames(options.array).astype("f4"), 8 << 20).tofile((folder := Path(name)) / "input.bin")
        if options.network:
            across_namespaces(folder, options.cases, options.rounds, options.network)
        else:
            on_one_machine(folder, options.cases, options.rounds)


if __name__ == "__main__":
    main()
