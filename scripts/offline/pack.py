"""Packs the benchmarks and the device tests into one file in DIR, for a node that has Python and no network."""

import argparse
import io
import json
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, is_zipfile

import arrays
import numpy as np
from arrays import Array

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
NAME = "h5jet-offline.pyz"
MIB = 1 << 20
LIMIT = 60 * MIB
# For the zip's directory, and the entries that follow the arrays.
SPARE = MIB // 4
PACKAGES = ["h5py", "hdf5plugin", "netCDF4", "numpy", "pytest"]
SOURCES = ["LICENSE", "scripts/bench/*.py", "tests/*.py"]
BUILT = [f"target/release/{name}" for name in ("h5jet", "libh5jet_fz.so", "libh5jet_preload.so", "libh5jet_vol.so")]


def run(failure: str, *command: str | Path) -> None:
    if subprocess.run(command).returncode:
        sys.exit(failure)


def copy(source: Path, to: Path) -> None:
    to.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, to)


def add_project(tree: Path) -> None:
    """Laid out as in a checkout, which is where the tests and the benchmarks look."""
    for source in (path for pattern in SOURCES for path in ROOT.glob(pattern)):
        copy(source, tree / source.relative_to(ROOT))
    for name in BUILT:
        copy(ROOT / name, tree / name)
    run("h5jet's libraries cannot be stripped.", "strip", *(tree / name for name in BUILT))


def add_packages(tree: Path, python: str) -> None:
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", "install", "--no-compile"]
    wheels = ["--python-version", python, "--only-binary", ":all:", "--root-user-action", "ignore"]
    places: list[str | Path] = ["--constraint", ROOT / "tests/requirements.txt", "--target", tree / "site"]
    run(f"pip could not fetch wheels for Python {python}.", *pip, *wheels, *places, *PACKAGES)
    for folder in list(tree.glob("site/**/tests")):
        shutil.rmtree(folder)
    # Their debugging symbols alone would take most of the limit.
    run("hdf5plugin's filters cannot be stripped.", "strip", *tree.glob("site/hdf5plugin/plugins/*.so"))


def add_opencl(tree: Path) -> None:
    """A loader, for nodes that have only a driver, and the tests' faulty one, for nodes that have no compiler."""
    loader = Path(subprocess.check_output(["cc", "-print-file-name=libOpenCL.so.1"], text=True).strip())
    if not loader.is_absolute():
        remedy = "install one, such as ocl-icd-libopencl1, and pack again if the node has a GPU"
        print(f"This machine has no OpenCL loader for the pack to carry; {remedy}.", file=sys.stderr)
        return
    copy(loader, tree / "loader/libOpenCL.so.1")
    source, libraries = ROOT / "tests/programs/faulty_opencl.c", ["-Wl,--no-as-needed", "-l:libOpenCL.so.1", "-ldl"]
    run(f"{source} does not compile.", "cc", "-shared", "-fPIC", source, "-o", tree / "faulty_opencl.so", *libraries)


def head(values: Array, most: int) -> Array:
    """As many leading slices as have at most so many bytes."""
    while values.ndim > 1 and values[0].nbytes > most // 2:
        values = values[0]
    return values[: most // values[0].nbytes]


def compressed(values: Array) -> bytes:
    np.savez_compressed(file := io.BytesIO(), values=values)
    return file.getvalue()


def fitted(names: list[str], room: int) -> dict[str, bytes]:
    """Each array as a .npz file. Those that need less than an equal share of the room leave the rest to the others."""
    # Bounds the time that a huge array takes to compress.
    files = {name: compressed(head(arrays.numbers(name), 64 * MIB)) for name in names}
    for done, name in enumerate(sorted(files, key=lambda name: len(files[name]))):
        share, whole = room // (len(files) - done), arrays.load(name)
        values = head(whole, 64 * MIB)
        while len(files[name]) > share:
            most = int(0.98 * values.nbytes * share / len(files[name]))
            if most < 2 * arrays.LEAST_BYTES:
                sys.exit(f"{len(names)} arrays do not fit in a pack of {LIMIT // MIB} MiB; give fewer.")
            files[name] = compressed(values := head(whole, most))
        if values.size < whole.size:
            print(f"{arrays.label(name)} is cut to its first {values.size / whole.size:.0%}.", file=sys.stderr)
        room -= len(files[name])
    return files


def check_size(path: Path, spare: int = 0) -> int:
    """Returns the room that is left."""
    if (size := path.stat().st_size + spare) >= LIMIT:
        sys.exit(f"The pack would take {size / MIB:.1f} MiB, and must be under {LIMIT // MIB}. Nothing was written.")
    return LIMIT - size


def write(path: Path, tree: Path, names: list[str], python: str) -> None:
    with ZipFile(path, "w", ZIP_DEFLATED) as pack:
        for source, name in [("start.py", "__main__.py"), ("node.py", "node.py"), ("opencl.py", "opencl.py")]:
            pack.write(HERE / source, name)
        for file in sorted(filter(Path.is_file, tree.rglob("*"))):
            pack.write(file, "tree" / file.relative_to(tree))
    files = fitted([name for name in names if name not in arrays.MADE_UP], check_size(path, SPARE))
    places = {name: f"arrays/{arrays.label(name)}.npz" for name in files}
    manifest = {
        "python": python,
        "machine": platform.machine(),
        "glibc": platform.libc_ver()[1],
        "arrays": list(places.values()),
        "left_out": [] if files else [name for name in arrays.MADE_UP if name not in names],
        "floats": [place for name, place in places.items() if arrays.suits_lossy(arrays.load(name))],
    }
    with ZipFile(path, "a") as pack:
        for name, place in places.items():
            pack.writestr(f"tree/{place}", files[name])
        pack.writestr("manifest.json", json.dumps(manifest))
    check_size(path)


def is_pack(path: Path) -> bool:
    if not is_zipfile(path):
        return False
    with ZipFile(path) as pack:
        return {"manifest.json", "tree/target/release/h5jet"} <= set(pack.namelist())


def main() -> None:
    parser = argparse.ArgumentParser("scripts/offline.sh", description=__doc__)
    parser.add_argument("folder", metavar="DIR", type=Path, help="where to put it; only an earlier pack is replaced")
    own = f"{sys.version_info.major}.{sys.version_info.minor}"
    parser.add_argument("--python", default=own, metavar="3.N", help=f"the node's version of Python (default: {own})")
    arrays.add_options(parser)
    options = parser.parse_args()
    if not (version := re.fullmatch(r"(3\.(\d+))(\.\d+)?", options.python)) or int(version[2]) < 11:
        parser.error("--python takes a version from 3.11 on, such as 3.12")
    names, path = arrays.chosen(parser, options), options.folder / NAME
    for name in names:
        arrays.numbers(name)
    if path.exists() and not is_pack(path):
        parser.error(f"{path} exists and is not a pack; move it, or choose another folder")
    try:
        options.folder.mkdir(parents=True, exist_ok=True)
        # Beside the pack, so that a rename completes it.
        beside = tempfile.TemporaryDirectory(dir=options.folder)
    except OSError as error:
        parser.error(f"cannot write in {options.folder}: {error.strerror}")
    with beside as draft, tempfile.TemporaryDirectory() as tree:
        add_project(Path(tree))
        add_packages(Path(tree), version[1])
        add_opencl(Path(tree))
        write(Path(draft, NAME), Path(tree), names, version[1])
        Path(draft, NAME).replace(path)
    print(f"Packed {path.stat().st_size / MIB:.1f} MiB in {path}")
    print(f"Copy it to the node, and there run: python{version[1]} {NAME}")


main()
