"""An ordinary program, which knows nothing of h5jet: it writes a compressed field, and says how long that took.

h5jet run --report -- python examples/plain.py
"""

import os
import time

import h5py
import numpy as np
from numpy.typing import NDArray


def temperatures() -> NDArray[np.float32]:
    """64 MiB of a smooth field with noise, in steps of a hundredth."""
    step, y, x = np.ogrid[:64, :512, :512]
    field = 280 + 20 * np.sin(y / 80 + step / 9) * np.cos(x / 60)
    return np.asarray(np.round(field + np.random.default_rng(0).normal(0, 0.2, field.shape), 2), np.float32)


if __name__ == "__main__":
    values = temperatures()
    start = time.perf_counter()
    with h5py.File("plain.h5", "w") as file:
        file.create_dataset("temperature", data=values, chunks=(1, 512, 512), compression="gzip", shuffle=True)
    print(f"wrote {os.path.getsize('plain.h5') / 1e6:.1f} MB in {time.perf_counter() - start:.3f} s")
