"""The timed jobs. Importing this starts HDF5, so only a job's own process does."""

import importlib
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from arrays import Array
from tasks import DEPTH, ISAL, LIBDEFLATE, THREADS, TUNED, UNFILTERED, ZARR, ZLIB_NG, Task

LARGE_CACHE = {"rdcc_nbytes": 256 << 20, "rdcc_nslots": 100_003}
ENCODERS = {
    LIBDEFLATE: ("deflate", "zlib_compress"),
    ISAL: ("isal.isal_zlib", "compress"),
    ZLIB_NG: ("zlib_ng.zlib_ng", "compress"),
}
# Its levels end at 3. This is its default, and stands for zlib's middle ones.
ISAL_LEVEL = 2


def whole(values: Array, path: Path, layout: dict[str, Any]) -> None:
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=values, **layout)


def frame_loop(values: Array, path: Path, layout: dict[str, Any], flush: bool = False, **cache: int) -> None:
    with h5py.File(path, "w", **cache) as file:
        dataset = file.create_dataset("x", values.shape, values.dtype, maxshape=(None, *values.shape[1:]), **layout)
        for i, frame in enumerate(values):
            dataset[i] = frame
            if flush:
                file.flush()


def read(path: Path) -> Array:
    with h5py.File(path) as file:
        return np.asarray(file["x"][...])


def by_hand(values: Array, path: Path, layout: dict[str, Any], compress: Callable[[Array], bytes]) -> None:
    """What an expert writes: a thread pool, a faster encoder and direct chunk writes."""

    def pack(frame: Array) -> bytes:
        elements = frame.reshape(-1, 1).view("u1")
        return bytes(compress(np.ascontiguousarray(elements.T) if layout["shuffle"] else elements))

    with h5py.File(path, "w") as file, ThreadPoolExecutor(THREADS) as pool:
        dataset = file.create_dataset("x", values.shape, values.dtype, **layout)
        for i, packed in enumerate(pool.map(pack, values)):
            dataset.id.write_direct_chunk((i, 0, 0), packed)


def zarr(task: Task, values: Array, path: Path) -> Callable[[], object]:
    """Its Zarr has shuffle only inside Blosc, so that is given the same codec, level and block."""
    import tensorstore

    codec = {"id": "blosc", "cname": "zlib", "clevel": task.level, "shuffle": 1, "blocksize": values[0].nbytes}
    metadata = {"shape": values.shape, "chunks": values[:1].shape, "dtype": values.dtype.str, "compressor": codec}
    # HDF5 does not sync either.
    spec = {"driver": "zarr", "kvstore": {"driver": "file", "path": str(path)}, "context": {"file_io_sync": False}}
    store = partial(tensorstore.open, spec | {"metadata": metadata})
    if task.action == "read":
        return lambda: store().result().read().result()
    return lambda: store(create=True).result().write(values).result()


def prepare(task: Task, who: str, values: Array, path: Path) -> Callable[[], object]:
    """The job, with all that it needs imported."""
    gzip = {"compression": "gzip", "compression_opts": task.level, "shuffle": task.shuffle}
    chunks = {"append": (DEPTH, 64, 64), "one chunk": values.shape}.get(task.action, values[:1].shape)
    layout = {"chunks": chunks, **({} if who == UNFILTERED else gzip)}
    if who == ZARR:
        return zarr(task, values, path)
    if who in ENCODERS:
        module, function = ENCODERS[who]
        compress = getattr(importlib.import_module(module), function)
        level = min(task.level, ISAL_LEVEL) if who == ISAL else task.level
        return partial(by_hand, values, path, layout, lambda chunk: compress(chunk, level))
    match task.action:
        case "read":
            return partial(read, path)
        case "frames" | "flushed frames":
            return partial(frame_loop, values, path, layout, task.action != "frames")
        case "append":
            return partial(frame_loop, values[:DEPTH], path, layout, False, **(LARGE_CACHE if who == TUNED else {}))
        case _:
            return partial(whole, values, path, layout)


def seconds(task: Task, who: str, values: Array, path: Path) -> float:
    """From open to close."""
    job = prepare(task, who, values, path)
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def is_right(task: Task, values: Array, path: Path) -> bool:
    written = values[:DEPTH] if task.action == "append" else values
    found = read(path)
    return found.shape == written.shape and all(a.tobytes() == b.tobytes() for a, b in zip(found, written, strict=True))
