"""HDF5 calls that arrive inside another one: from Python's collector, a callback or a signal handler."""

import gc
import io
import os
import signal

import capi
import h5py
import numpy as np
import pytest
from room import limit_file_size, noise
from support import LOST


class Meddling(io.FileIO):
    """A file object that runs `meddle` whenever HDF5 reads or writes it."""

    meddle = staticmethod(lambda: None)

    def readinto(self, buffer):
        self.meddle()
        return super().readinto(buffer)

    def write(self, buffer):
        self.meddle()
        return super().write(buffer)


@pytest.mark.parametrize("garbage", ["dataset", "file"])
@pytest.mark.parametrize("filters", [None, "gzip"])
def test_what_the_collector_closes_under_a_file_object_is_stored(run, garbage, filters):
    def program(garbage, filters):
        with h5py.File("in.h5", "w") as f:
            for i in range(3000):
                f.create_dataset(str(i), data=[i + 1] * 9, compression=filters)
        gc.disable()
        with h5py.File(source := Meddling("in.h5")) as f, h5py.File("x.h5", "w") as out:
            inputs, source.meddle = [f[str(i)] for i in range(3000)], lambda: gc.collect(0)
            for i in range(60):
                values, target = inputs[i][:], out if garbage == "dataset" else h5py.File(f"{i}.h5", "w")
                cycle = [target, target.create_dataset(f"o{i}", data=values, compression="gzip")]
                cycle.append(cycle)
                del cycle, target
        gc.collect()

    def firsts(garbage):
        return [h5py.File("x.h5" if garbage == "dataset" else f"{i}.h5")[f"o{i}"][0] for i in range(60)]

    outcome = run(program, garbage, filters)
    outcome.assert_accelerated("/o30")
    assert outcome.stderr == "" and run.stock(firsts, garbage) == list(range(1, 61))


def test_a_file_object_can_itself_read_and_write_hdf5(run):
    def program():
        def meddle():
            count[0] += 1

        with h5py.File("x.h5", "w") as log:
            count, target = log.create_dataset("x", (9,), "i4", compression="gzip"), Meddling("out.h5", "w+")
            calls, target.meddle = [], lambda: (meddle(), calls.append(1))
            with h5py.File(target, "w") as f:
                f.create_dataset("y", data=noise(9000), chunks=(1000,), compression="gzip")
            return count[0] == len(calls) > 9

    outcome = run.like_stock(program)
    outcome.assert_accelerated()
    assert outcome.value


def interrupted(library, *actions):
    """Has the signal of a file-size limit arrive in the middle of a flush, and returns each action's errors."""
    import ctypes

    h, errors = capi.Hdf5(library), []
    other = h.create(other_file := h.create_file("other.h5"), "x", (1000,), (300,))
    x = h.create(file := h.create_file("x.h5"), "x", (100_000,), (10_000,))
    h.write(other, noise(1000)), h.write(x, noise(100_000))
    calls = {
        "close dataset": lambda: h.Dclose(other),
        "close file": lambda: h.Fclose(other_file),
        "write": lambda: h.write(other, np.zeros(1000, "i4")),
        "exit": lambda: ctypes.CDLL(None).exit(0),
    }

    @ctypes.CFUNCTYPE(None)
    def handler():
        limit_file_size()
        errors.extend(capi.attempt(calls[action]) for action in actions)

    limit_file_size(50_000)
    ctypes.CDLL(None).signal(signal.SIGXFSZ, handler)
    capi.attempt(h.Fflush, file, 0)
    h.Dclose(x), h.Fclose(file)
    h.Fflush(other_file, 0) if "close file" not in actions else ()
    print(errors, flush=True)
    os._exit(0)


@pytest.mark.parametrize(
    "actions, refusals", [(["close dataset"], 0), (["write"], 1), (["close dataset", "close file"], 1)], ids=str
)
def test_a_call_from_a_signal_handler_is_done_or_refused_and_nothing_is_lost(run, library, actions, refusals):
    outcome = run(interrupted, library, *actions, log="debug")
    assert outcome.stdout.startswith("[[") and outcome.stdout.count("from inside another HDF5 call") == refusals
    assert outcome.stderr.count("accelerating") == 2
    assert run.stock(capi.contents, library, "other.h5") == noise(1000).tolist()
    assert run.stock(capi.contents, library, "x.h5") == noise(100_000).tolist()


def test_a_signal_handler_that_exits_in_the_middle_of_a_store_does_not_report_success(run, library):
    outcome = run(interrupted, library, "exit", status=LOST, timeout=60)
    assert "the program ended inside an HDF5 call" in outcome.stderr
