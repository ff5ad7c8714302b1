"""The benchmark's input: made-up arrays of three characters, or a folder of real ones."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
MADE_UP = ("field", "turbulence", "counts")
FRAMES = 64


def names(folder: Path | None) -> list[str]:
    return [str(path) for path in sorted(folder.glob("*.np[yz]"))] if folder else list(MADE_UP)


def made_up(name: str) -> Array:
    random, (step, y, x) = np.random.default_rng(0), np.ogrid[:4, :512, :512]
    smooth = np.sin(y / 80 + step) * np.cos(x / 60)
    if name == "counts":
        return np.asarray(random.poisson(12 * (1.1 + smooth)), "u4")
    noise = random.normal(size=smooth.shape)
    return np.asarray(np.round(280 + 20 * smooth + noise / 30, 2) if name == "field" else 3 * smooth + noise, "f4")


def load(path: str) -> Array:
    found = np.load(path)
    return np.asarray(found if isinstance(found, np.ndarray) else found[found.files[0]])


def frames(name: str) -> Array:
    """Frames of 1 MiB. A smaller array repeats, which deflate cannot see unless it is under 32 KiB."""
    values = made_up(name) if name in MADE_UP else load(name)
    if values.dtype.kind not in "iuf" or values.nbytes < 64 << 10:
        raise SystemExit(f"{name} must hold at least 64 KiB of integers or floats")
    return np.resize(values.ravel(), (FRAMES, 512, 2048 // values.itemsize))
