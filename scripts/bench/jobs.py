"""One timed job, in a process of its own: jobs.py JOB ARRAY PATH prints the seconds from open to close."""

import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import h5py
import numpy as np
import tensorstore
from arrays import Array, frames

import deflate

LEVEL = 4
GZIP = {"compression": "gzip", "compression_opts": LEVEL, "shuffle": True}
THREADS = len(os.sched_getaffinity(0))
TUNED = {"rdcc_nbytes": 256 << 20, "rdcc_nslots": 100_003}
# Appended frames fill a layer of chunks that is twice HDF5's default cache.
DEPTH = 16


def by_frame(values: Array) -> tuple[int, ...]:
    return (1, *values.shape[1:])


def whole(values: Array, path: str, chunks: tuple[int, ...] | None = None) -> None:
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=values, chunks=chunks or by_frame(values), **GZIP)


def frame_loop(
    values: Array, path: str, chunks: tuple[int, ...] | None = None, cache: dict[str, int] | None = None
) -> None:
    with h5py.File(path, "w", **(cache or {})) as file:
        shape = {"shape": values.shape, "maxshape": (None, *values.shape[1:]), "dtype": values.dtype}
        dataset = file.create_dataset("x", chunks=chunks or by_frame(values), **shape, **GZIP)
        for i, frame in enumerate(values):
            dataset[i] = frame


def read(_: Array, path: str) -> None:
    with h5py.File(path) as file:
        file["x"][...]


def by_hand(values: Array, path: str) -> None:
    """What an expert writes: a thread pool, libdeflate and direct chunk writes."""

    def pack(frame: Array) -> bytes:
        planes = np.ascontiguousarray(frame.reshape(-1, 1).view("u1").T)
        return bytes(deflate.zlib_compress(planes, LEVEL))

    with h5py.File(path, "w") as file, ThreadPoolExecutor(THREADS) as pool:
        dataset = file.create_dataset("x", values.shape, values.dtype, chunks=by_frame(values), **GZIP)
        for i, packed in enumerate(pool.map(pack, values)):
            dataset.id.write_direct_chunk((i, 0, 0), packed)


def zarr(values: Array, path: str, create: bool) -> Any:
    """Its Zarr has shuffle only inside Blosc, so that is given the same codec, level and block."""
    codec = {"id": "blosc", "cname": "zlib", "clevel": LEVEL, "shuffle": 1, "blocksize": values[0].nbytes}
    metadata = {"shape": values.shape, "chunks": by_frame(values), "dtype": values.dtype.str, "compressor": codec}
    # HDF5 does not sync either.
    spec = {"driver": "zarr", "kvstore": {"driver": "file", "path": path}, "context": {"file_io_sync": False}}
    return tensorstore.open(spec | {"metadata": metadata}, create=create, delete_existing=create).result()


def append(values: Array, path: str, cache: dict[str, int] | None = None) -> None:
    frame_loop(values[:DEPTH], path, (DEPTH, 64, 64), cache)


JOBS: dict[str, Callable[[Array, str], object]] = {
    "write": whole,
    "write by hand": by_hand,
    "write zarr": lambda values, path: zarr(values, path, True).write(values).result(),
    "frames": frame_loop,
    "one chunk": lambda values, path: whole(values, path, values.shape),
    "append": append,
    "append tuned": partial(append, cache=TUNED),
    "read": read,
    "read zarr": lambda values, path: zarr(values, path, False).read().result(),
}

if __name__ == "__main__":
    job, array, target = JOBS[sys.argv[1]], frames(sys.argv[2]), sys.argv[3]
    start = time.perf_counter()
    job(array, target)
    print(time.perf_counter() - start)
