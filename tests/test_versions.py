"""Builds of HDF5 that cannot be fetched, imitated with those that can."""

import ctypes
import mmap
import platform
import subprocess

import capi
import hosts
import numpy as np
import pytest
from support import ROOT, TESTS


@pytest.mark.parametrize("how", ["close", "exit", "fork", "h5close"])
@pytest.mark.parametrize("launcher", [[], [ROOT / "target/release/h5jet", "run"]], ids=["variables", "run"])
def test_no_call_is_nested_in_a_way_that_a_build_for_concurrency_forbids(run, compiled, how, launcher):
    shim = run.folder / "nesting.so"
    subprocess.run(["cc", "-shared", "-fPIC", TESTS / "programs/nesting.c", "-o", shim, "-ldl"], check=True)
    outcome = run.command(*launcher, compiled(hosts.build("2.2")), how, connector=not launcher, LD_PRELOAD=shim)
    outcome.assert_accelerated()
    assert outcome.stdout.startswith("watching\n") and outcome.stderr == ""


def overwrite(function, code):
    address = ctypes.cast(function, ctypes.c_void_p).value
    page, access = address - address % mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(page), 2 * mmap.PAGESIZE, access) == 0
    ctypes.memmove(address, code, len(code))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it writes x86-64 instructions")
@pytest.mark.parametrize("library", ["2.2", "h5py"], indirect=True)
@pytest.mark.parametrize("is_sound", [True, False])
def test_a_newer_hdf5_is_accelerated_only_if_it_passes_the_proof(run, library, is_sound):
    def program(library, is_sound):
        loaded = ctypes.CDLL(library)
        # Stores 2, 9 and 0 through the three arguments, and returns 0.
        overwrite(loaded.H5get_libversion, bytes.fromhex("c70702000000 c70609000000 c70200000000 31c0 c3"))
        if not is_sound:
            # Returns 0, and reads nothing.
            overwrite(loaded.H5Dread, bytes.fromhex("31c0 c3"))
        h = capi.Hdf5(library)
        h.write(x := h.create(file := h.create_file("x.h5"), "x", (16,), (4,)), np.arange(16, dtype="i4"))
        h.Dclose(x), h.Fclose(file)
        return h.Fget_obj_count(0x1F, 0x1F)

    outcome = run(program, library, is_sound)
    assert outcome.value == 0 and run.stock(capi.contents, library, "x.h5") == list(range(16))
    assert outcome.row()["writes"]["accelerated"] == is_sound
    assert outcome.row()["forwarded_because"] == ({} if is_sound else {"untested HDF5": 1})
