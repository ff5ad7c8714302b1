"""Builds and uses the filter plugins of programs/unruly.c."""

import ctypes
import os
import subprocess

import capi
import hosts
import numpy as np
from support import TESTS

ID = 400
PARAMETERS = tuple(range(40))
# Large enough to be worth a worker each.
CHUNK = 1 << 15


def build(run, library, *habits, name="plugin", link=()):
    """Returns a plugin in a folder of its own."""
    include = os.path.join(os.path.dirname(library), "../include")
    include = include if os.path.exists(f"{include}/hdf5.h") else hosts.build("2.2").include
    (plugin := run.folder / name / "libunruly.so").parent.mkdir()
    options = [f"-D{habit}" for habit in habits] + [f"-DID={ID}"] * all("ID=" not in habit for habit in habits)
    source = TESTS / "programs/unruly.c"
    subprocess.run(
        ["cc", "-shared", "-fPIC", *options, *link, f"-I{include}", source, library, "-o", plugin], check=True
    )
    return str(plugin)


def on_path(library, plugin):
    h = capi.Hdf5(library)
    h.PLprepend(os.path.dirname(plugin))
    return h


def register(h, plugin):
    (loaded := ctypes.CDLL(plugin)).H5PLget_plugin_info.restype = ctypes.c_void_p
    h.Zregister(loaded.H5PLget_plugin_info())


def calls_on_workers(plugin):
    return ctypes.c_int.in_dll(ctypes.CDLL(plugin), "calls_on_workers").value


def frames(count=128):
    """Frame 77 begins with 77, and frame 99 with 99."""
    return np.add.outer(np.arange(count), 256 * np.arange(CHUNK)).astype("i4")


def create(h, file, count=128, filters=((ID, *PARAMETERS),), name="x", **options):
    return h.create(file, name, (count, CHUNK), (1, CHUNK), filters=filters, **options)
