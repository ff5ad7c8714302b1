"""Registers the FZ filter with each package's own copy of HDF5, now or when the package is imported.

Importing them ourselves would be slow, and setting HDF5_PLUGIN_PATH would hide their other filters.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType

from . import _library
from ._fz import FZ

PACKAGES = {"h5py", "netCDF4", "tables"}


def _register() -> None:
    try:
        _library.checked(_library.load().h5jet_register_fz())
    except _library.Error as error:
        warnings.warn(f"h5jet cannot register the FZ filter: {error}", RuntimeWarning, stacklevel=2)
    # Lets h5py take compression=FZ(...) too.
    if base := getattr(getattr(sys.modules.get("h5py"), "filters", None), "FilterRefBase", None):
        base.register(FZ)


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _register()


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in PACKAGES:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and type(spec.loader) is SourceFileLoader:
            spec.loader = _Loader(spec.loader.name, spec.loader.path)
        return spec


def watch() -> None:
    sys.meta_path.insert(0, _Finder())
    if PACKAGES & sys.modules.keys():
        _register()
