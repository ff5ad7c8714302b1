"""What the benchmarks time, and who does it."""

import os
from dataclasses import dataclass

THREADS = len(os.sched_getaffinity(0))
# Appended frames fill a layer of chunks that is twice HDF5's default cache.
DEPTH = 16
STOCK, UNFILTERED, TUNED = "stock HDF5", "no filters", "tuned cache"
ZARR, THREADED = "tensorstore", "HDF5 2.3's threads"
LIBDEFLATE, ISAL, ZLIB_NG = POOLS = "pool, libdeflate", "pool, ISA-L", "pool, zlib-ng"


@dataclass(frozen=True)
class Task:
    action: str
    rivals: tuple[str, ...] = ()
    level: int = 4
    shuffle: bool = True


# Reads are of what "write" left.
TASKS = {
    "write": Task("write", (UNFILTERED, ZARR, *POOLS)),
    "unshuffled": Task("write", POOLS, shuffle=False),
    "level 1": Task("write", POOLS, level=1),
    "read": Task("read", (ZARR, THREADED)),
    "frames": Task("frames", (UNFILTERED,)),
    "flushed frames": Task("flushed frames"),
    "append": Task("append", (TUNED,)),
    "one chunk": Task("one chunk"),
}


@dataclass(frozen=True)
class Contender:
    """It is h5jet if it has threads."""

    name: str
    threads: int = 0


def thread_counts() -> list[int]:
    """1, 2, 4 and so on, and all."""
    return sorted({THREADS, *(1 << n for n in range(THREADS.bit_length()))})
