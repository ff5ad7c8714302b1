"""Makes h5py, netCDF4 and PyTables compress and decompress on every core.

>>> import h5jet
>>> h5jet.enable()
>>> ...  # read and write HDF5 files as usual
>>> print(h5jet.report())

Importing it also lets them read and write the `FZ` filter.
"""

from __future__ import annotations

import json
import operator
import os
import subprocess
import sys

from . import _library, _readers
from ._fz import FZ
from ._library import Error
from ._report import Report

__all__ = ["FZ", "Error", "Report", "enable", "report"]

_PRELOADING = ("LD_PRELOAD", "LD_LIBRARY_PATH")


def enable(*, threads: int | None = None, memory: int | str | None = None) -> None:
    """Switches h5jet on for this process and its children, before or after h5py, netCDF4 or PyTables is imported.

    `threads` filter at once, by default one for each usable core. `memory` is the budget for buffers and caches, in
    bytes or as text such as "2GiB". Call it again at any time to change either.

    Raises `Error`, and changes nothing, if it cannot take effect: while files are open, with an HDF5 that is not
    supported, or with another connector selected. Raises `ValueError` for a value that is out of range.

    With H5JET_DISABLE on, it does nothing.
    """
    if _library.is_disabled():
        # Only the connector can write the report, which says why nothing was accelerated.
        if os.environ.get("H5JET_REPORT"):
            _library.load().h5jet_enable()
        return
    library = _library.load()
    count = None if threads is None else _thread_count(threads)
    budget = None if memory is None else _bytes(memory)
    if not (_library.is_on() or sys.modules.keys() & _readers.PACKAGES):
        _check_installed_packages()
    _library.checked(library.h5jet_enable())
    library.h5jet_start_report()
    # Python keeps its own copy of the environment.
    os.environ.update({name: value for name in _PRELOADING if (value := _library.getenv(name))})
    if count is not None:
        _library.checked(library.h5jet_set_threads(count))
        os.environ["H5JET_THREADS"] = str(count)
    if budget is not None:
        _library.checked(library.h5jet_set_memory(budget))
        os.environ["H5JET_MEMORY"] = str(budget)


def report() -> Report:
    """The figures for datasets opened since `enable()` or, under `h5jet run`, since this module was imported.

    Chunks that are still held in memory count once their file is flushed or closed.
    """
    if not (_library.is_on() or _library.is_disabled()):
        raise Error("h5jet is not switched on; call h5jet.enable() first, or start Python with `h5jet run`")
    return Report(json.loads(_library.report("json")), _library.report("text"), _library.report("html"))


def _thread_count(threads: int) -> int:
    if isinstance(threads, bool) or not 1 <= operator.index(threads) <= 1024:
        raise ValueError(f"threads={threads!r} is not valid; give a whole number from 1 to 1024")
    return operator.index(threads)


def _bytes(memory: int | str) -> int:
    text = memory if isinstance(memory, str) else str(int(memory) if isinstance(memory, float) else memory)
    try:
        return _library.checked(_library.load().h5jet_parse_size(text.replace("\0", "?").encode(errors="replace")))
    except Error as error:
        raise ValueError(f"memory={error}") from None


def _check_installed_packages() -> None:
    """An HDF5 that is too old would ignore us once it is imported, and say nothing."""
    command = _library.installed("bin/h5jet")
    if command and sys.executable:
        done = subprocess.run([command, "check", sys.executable], capture_output=True, text=True, errors="replace")
        if done.returncode > 0:
            raise Error(done.stderr.strip().removeprefix("h5jet: "))


_readers.watch()
if _library.is_on():
    _library.load().h5jet_start_report()
