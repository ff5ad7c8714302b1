"""Finds the connector, and calls its C API."""

from __future__ import annotations

import ctypes
import functools
import os
from pathlib import Path

PLUGIN = "libh5jet_vol.so"
PRELOAD = "libh5jet_preload.so"


class Error(RuntimeError):
    """h5jet cannot do what was asked. The message says what to do."""

    __module__ = "h5jet"


def is_disabled() -> bool:
    return os.environ.get("H5JET_DISABLE", "").strip().lower() in ("1", "on", "true", "yes")


def is_on() -> bool:
    """Whether an HDF5 that starts now gets the connector. HDF5's own variable overrides the preloaded library."""
    return _selected() == "h5jet" if _selected() else not is_disabled() and _loaded(PRELOAD) is not None


def _selected() -> str:
    return next(iter(os.environ.get("HDF5_VOL_CONNECTOR", "").split()), "")


def _loaded(name: str) -> ctypes.PyDLL | None:
    try:
        return ctypes.PyDLL(name, os.RTLD_NOLOAD)
    except OSError:
        return None


def installed(name: str) -> Path | None:
    """A file of the installation that this module is part of. Every layout has its root above the module."""
    return next((root / name for root in Path(__file__).resolve().parents if (root / name).is_file()), None)


@functools.cache
def load() -> ctypes.PyDLL:
    library = _open()
    library.h5jet_last_error.restype = ctypes.c_char_p
    library.h5jet_set_memory.argtypes = [ctypes.c_size_t]
    library.h5jet_parse_size.restype = ctypes.c_int64
    library.h5jet_report.argtypes = [ctypes.c_char_p, ctypes.c_char_p, ctypes.c_size_t]
    library.h5jet_report.restype = ctypes.c_int64
    return library


def _open() -> ctypes.PyDLL:
    """The copy that HDF5 uses, or will. PyDLL holds the GIL, which keeps other threads out of most HDF5 calls."""
    if not _selected() and (preload := _loaded(PRELOAD)):
        preload.h5jet_preload_connector()
    if library := _loaded(PLUGIN):
        return library
    folders = os.environ.get("HDF5_PLUGIN_PATH", "").split(":") if _selected() == "h5jet" else []
    selected = (Path(folder, PLUGIN).absolute() for folder in folders if folder)
    path = next(filter(Path.is_file, selected), None) or installed(f"lib/hdf5/plugin/{PLUGIN}")
    if path is None:
        raise Error(f"lib/hdf5/plugin/{PLUGIN} is missing from the installation of {__file__}; install h5jet again")
    try:
        return ctypes.PyDLL(str(path))
    except OSError as error:
        raise Error(f"the plugin cannot be loaded: {error}; install h5jet again") from None


def checked(result: int) -> int:
    if result < 0:
        raise Error(load().h5jet_last_error().decode())
    return result


def report(form: str) -> str:
    buffer = ctypes.create_string_buffer(1 << 16)
    while (length := checked(load().h5jet_report(form.encode(), buffer, len(buffer)))) >= len(buffer):
        buffer = ctypes.create_string_buffer(2 * length)
    return buffer.value.decode()


def getenv(name: str) -> str:
    """A variable as the C library has it."""
    get = ctypes.PyDLL(None).getenv
    get.restype = ctypes.c_char_p
    return os.fsdecode(get(name.encode()) or b"")
