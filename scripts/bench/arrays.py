"""The benchmarks' input: made-up arrays of three characters, or real ones."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
MADE_UP = ("field", "turbulence", "counts")
FRAMES = 64
LEAST_BYTES = 64 << 10


def add_options(parser: ArgumentParser) -> None:
    what = ".npy or .npz files, or folders of them (default: made-up arrays)"
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    parser.add_argument("--arrays", type=Path, metavar="PATH", help=what, **several)
    parser.add_argument("--without", metavar="NAME", help="arrays to leave out, such as ramp for ramp.npz", **several)


def chosen(parser: ArgumentParser, options: Namespace) -> list[str]:
    """The paths, or the names of made-up arrays, in the order given."""
    names = [] if options.arrays else list(MADE_UP)
    for path in options.arrays:
        found = sorted(path.glob("*.np[yz]")) if path.is_dir() else [path]
        if not found or not all(file.is_file() and file.suffix in (".npy", ".npz") for file in found):
            parser.error(f"{path} is neither a .npy or .npz file nor a folder that has some")
        names += map(str, found)
    if unknown := set(options.without) - set(map(label, names)):
        parser.error(f"there is no {', '.join(sorted(unknown))} to leave out among {', '.join(map(label, names))}")
    names = [name for name in names if label(name) not in options.without]
    labels = list(map(label, names))
    if twice := [name for name in names if labels.count(label(name)) > 1]:
        parser.error(f"arrays must have different names: {', '.join(twice)}")
    return names or parser.error("every array is left out")


def label(name: str) -> str:
    return Path(name).stem


def made_up(name: str) -> Array:
    random, (step, y, x) = np.random.default_rng(0), np.ogrid[:4, :512, :512]
    smooth = np.sin(y / 80 + step) * np.cos(x / 60)
    if name == "counts":
        return np.asarray(random.poisson(12 * (1.1 + smooth)), "u4")
    noise = random.normal(size=smooth.shape)
    return np.asarray(np.round(280 + 20 * smooth + noise / 30, 2) if name == "field" else 3 * smooth + noise, "f4")


def load(name: str) -> Array:
    if name in MADE_UP:
        return made_up(name)
    try:
        found = np.load(name)
        return np.asarray(found if isinstance(found, np.ndarray) else found[found.files[0]])
    except (OSError, ValueError, EOFError, IndexError, BadZipFile) as error:
        raise SystemExit(f"{name} cannot be read as an array: {error}") from error


def numbers(name: str) -> Array:
    values = load(name)
    if values.dtype.kind not in "iuf" or values.nbytes < LEAST_BYTES:
        raise SystemExit(f"{name} must hold at least 64 KiB of integers or floats")
    return values


def suits_lossy(values: Array) -> bool:
    """Whether it is of finite floats that have a range."""
    return bool(values.dtype.kind == "f" and values.size and 0 < np.ptp(values) < np.inf)


def frames(name: str, count: int = FRAMES) -> Array:
    """Frames of 1 MiB. A smaller array repeats, which deflate cannot see unless it is under 32 KiB."""
    values = numbers(name)
    return np.resize(values.ravel(), (count, 512, 2048 // values.itemsize))
