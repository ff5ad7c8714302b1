"""Measures h5jet on this node's cores, tests and measures its GPU if it has one, and writes the results as Markdown."""

import argparse
import math
import os
import platform
import re
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import opencl

PAGES = ["summary", "device-tests", "device", "fz", "cores"]
LOAD = "import ctypes, sys, h5py, hdf5plugin, netCDF4; [ctypes.CDLL(path) for path in sys.argv[1:]]"


@dataclass
class Steps:
    tree: Path
    results: Path
    deadline: float
    # Each step's page, outcome and seconds.
    done: list[tuple[str, str, float]] = field(default_factory=list)

    def left(self) -> float:
        return max(0, self.deadline - time.monotonic())

    def run(self, page: str, share: float, arguments: list[str], settings: dict[str, str], plain: bool = False) -> None:
        """Gives Python that share of the time that is left. Its output is the page, and is Markdown unless plain."""
        print(f"{page}...", flush=True)
        start, out, errors = time.monotonic(), self.tree / "out.txt", self.tree / "errors.txt"
        with out.open("w") as stdout, errors.open("w") as stderr:
            command, env = [sys.executable, "-u", *arguments], os.environ | settings
            process = subprocess.Popen(command, cwd=self.tree, env=env, stdout=stdout, stderr=stderr, process_group=0)
        try:
            outcome = "failed" if process.wait(share * self.left()) else "ok"
        except subprocess.TimeoutExpired:
            outcome = "ran out of time"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        printed, complaints = (path.read_text(errors="replace") for path in (out, errors))
        text = fenced(printed) if plain else printed
        self.write(page, text if outcome == "ok" else f"{text}\n**It {outcome}.**\n\n{fenced(complaints)}")
        self.done.append((page, outcome, time.monotonic() - start))

    def write(self, page: str, text: str) -> None:
        (self.results / f"{page}.md").write_text(f"# {page}\n\n{text.strip()}\n", "utf-8")


def fenced(text: str) -> str:
    return f"```\n{text.strip()}\n```\n" if text.strip() else ""


def unpack(pack: str, tree: Path) -> None:
    """Also points this process's children at the tree, and away from any other h5jet and the node's own packages."""
    if os.statvfs(tree).f_flag & os.ST_NOEXEC:
        sys.exit(f"Programs cannot be run from {tree.parents[1]}; set TMPDIR to a folder where they can.")
    with ZipFile(pack) as files:
        files.extractall(tree.parent, [name for name in files.namelist() if name.startswith("tree/")])
    (tree / "target/release/h5jet").chmod(0o755)
    (tree / "target/plugins").mkdir()
    for name in ("libh5jet_vol.so", "libh5jet_fz.so"):
        (tree / "target/plugins" / name).symlink_to(f"../release/{name}")
    (scratch := tree.parent / "tmp").mkdir()
    for name in [name for name in os.environ if name.startswith(("H5JET_", "HDF5_", "PYTEST_", "PYTHON"))]:
        if name != "PYTHONHOME":
            del os.environ[name]
    os.environ.update(
        LD_PRELOAD=re.sub(r"[^: ]*libh5jet_preload\.so", "", os.environ.get("LD_PRELOAD", "")),
        PYTHONPATH=str(tree / "site"),
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
        OPENBLAS_NUM_THREADS="1",
        TMPDIR=str(scratch),
        XDG_CACHE_HOME=str(tree / "target/tools/kernels"),
    )


def check_loading(tree: Path, glibc: str) -> None:
    """By trying, since distributions backport symbols."""
    libraries = map(str, (tree / "target/plugins").iterdir())
    for command in ([str(tree / "target/release/h5jet"), "--version"], [sys.executable, "-c", LOAD, *libraries]):
        try:
            done = subprocess.run(command, cwd=tree, capture_output=True, text=True)
            cause = done.returncode and (done.stderr.strip().splitlines() or [f"status {done.returncode}"])[-1]
        except OSError as error:
            cause = str(error)
        if cause:
            own = " ".join(platform.libc_ver()).strip() or "no glibc"
            remedy = "If the node's is older, pack again on a machine or in a container with the node's distribution."
            sys.exit(f"The pack does not load: {cause}\nIt was made on glibc {glibc}, and the node has {own}. {remedy}")


def measure_device(steps: Steps, device: str, floats: list[str], settings: dict[str, str]) -> None:
    tests = {"TEST_DEVICE": device, "TEST_PYTHONPATH": os.environ["PYTHONPATH"]}
    if (faulty := steps.tree / "faulty_opencl.so").exists():
        tests["TEST_FAULTY_OPENCL"] = str(faulty)
    pytest = ["-m", "pytest", "-v", "-ra", "--tb=short", "--color=no", "--config-file", os.devnull, "--rootdir", "."]
    steps.run("device-tests", 0.55, [*pytest, "tests/test_device.py"], settings | tests, plain=True)
    array = ["--array", floats[0]] if floats else []
    chunks = min(max(32, 8 * len(os.sched_getaffinity(0))), 128)
    sizes = ["--rounds", "1", "--chunks", str(chunks)]
    steps.run("device", 0.5, ["scripts/bench/device.py", device, *sizes, *array], settings)


def measure_cores(steps: Steps, manifest: dict[str, Any]) -> None:
    floats = ["--arrays", *manifest["floats"][:3]] if manifest["floats"] else []
    plugins = {"HDF5_PLUGIN_PATH": str(steps.tree / "target/plugins")}
    steps.run("fz", 0.6, ["scripts/bench/lossy.py", "--rounds", "1", *floats], plugins)
    chosen = ["--arrays", *manifest["arrays"]] if manifest["arrays"] else []
    chosen += ["--without", *manifest["left_out"]] if manifest["left_out"] else []
    steps.run("cores", 1, ["scripts/bench/cores.py", "--seconds", str(steps.left() - 5), *chosen], {})


def describe_node() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    processor = f"{model[1] if model else platform.machine()}, with {len(os.sched_getaffinity(0))} CPUs to use"
    return f"{processor}; {platform.platform()}; Python {platform.python_version()}."


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    folder = Path(time.strftime("h5jet-results-%Y%m%d-%H%M%S"))
    parser.add_argument("results", nargs="?", type=Path, default=folder, help="a folder (default: a new one here)")
    parser.add_argument("--device", help="gpu or opencl:N, which must be there (default: the first GPU, if any)")
    parser.add_argument("--minutes", type=float, default=8, help="the most time to take (default: 8)")
    options = parser.parse_args()
    if options.device is not None and not re.fullmatch(r"gpu|opencl:\d+", options.device):
        parser.error("--device takes gpu, or a number such as opencl:0")
    if not 1 <= options.minutes < math.inf:
        parser.error("--minutes takes a number from 1 up")
    if taken := [page for page in PAGES if (options.results / f"{page}.md").exists()]:
        parser.error(f"{options.results} has {taken[0]}.md already; name another folder for the results")
    try:
        options.results.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=options.results).close()
    except OSError as error:
        parser.error(f"cannot write in {options.results}: {error.strerror}; name another folder for the results")
    return options


def work(pack: str, manifest: dict[str, Any], options: argparse.Namespace, steps: Steps) -> None:
    unpack(pack, steps.tree)
    check_loading(steps.tree, manifest["glibc"])
    device = options.device or "gpu"
    settings, doctor = opencl.find(device, steps.tree)
    if settings is None:
        remark = f"No OpenCL device is {'a GPU' if device == 'gpu' else device}. {opencl.HINT}"
        if options.device:
            sys.exit(f"{doctor}{remark}")
    else:
        helps = {"LD_LIBRARY_PATH": "the pack's loader", "OCL_ICD_VENDORS": "the pack's list of drivers"}
        remark = f"The device is {device}, found with {' and '.join(map(helps.__getitem__, settings)) or 'no help'}."
        measure_device(steps, device, manifest["floats"], settings)
    measure_cores(steps, manifest)
    rows = [f"| [{page}]({page}.md) | {outcome} | {seconds:.0f} |" for page, outcome, seconds in steps.done]
    table = "\n".join(["| Step | Outcome | Seconds |", "|---|---|---|", *rows])
    steps.write("summary", "\n\n".join([describe_node(), table, remark, fenced(doctor)]))
    print(f"\n{table}\n\n{remark}\nThe results are in {steps.results}")


def main(pack: str, manifest: dict[str, Any]) -> None:
    options = parse()
    # A scheduler's signal, like Ctrl-C, must stop the step under way and leave no files behind.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    deadline = time.monotonic() + 60 * options.minutes - 10
    try:
        with tempfile.TemporaryDirectory(prefix="h5jet-") as folder:
            steps = Steps(Path(folder, "tree").resolve(), options.results, deadline)
            steps.tree.mkdir()
            work(pack, manifest, options, steps)
    except OSError as error:
        sys.exit(f"{error}. The run needs 3 GiB in {tempfile.gettempdir()}; TMPDIR chooses another folder.")
    sys.exit(any(outcome != "ok" for _, outcome, _ in steps.done))
