"""The hooked route: HDF5 keeps the chunks, and gets them filtered by us. Stock HDF5 judges the values."""

import ctypes
import io
import json
import sys

import capi
import h5py
import hdf5plugin
import numpy as np
import pytest
import unruly

FRAMES = {"chunks": (1, 256, 256), "shuffle": True, "compression": 4}


def frames(count=24):
    return np.random.default_rng(0).poisson(9, (count, 256, 256)).astype("i4")


def chunks_of(name="x"):
    with h5py.File("x.h5") as f:
        return [f[name].id.read_direct_chunk((i, 0, 0)) for i in range(len(f[name]))]


def spans_on_workers(run, kind):
    """How many spans of a kind the trace has on other threads than the one that reads or writes."""
    events = json.loads((run.folder / "trace.json").read_text())
    callers = {event["tid"] for event in events if event["name"] in ("read", "write")}
    return sum(event["name"] == kind and event["tid"] not in callers for event in events)


def write_and_read(how, step):
    values, options = frames(), {"fs_strategy": "page", "page_buf_size": 1 << 22} if how == "page buffer" else {}
    with (
        open("x.h5", "w+b") as raw,
        h5py.File(raw if how == "file driver" else "x.h5", "w", libver="latest", **options) as f,
    ):
        x = f.create_dataset("x", values.shape, "i4", maxshape=(None, 256, 256), track_times=False, **FRAMES)
        if how == "SWMR":
            f.swmr_mode = True
        for i in range(0, len(values), step):
            part = values[i : i + step].copy()
            x[i : i + step] = part
            part[...] = -1
    with h5py.File("x.h5") as f:
        return np.array_equal(f["x"][...], values)


@pytest.mark.parametrize("step", [1, 24], ids=["frames", "whole"])
@pytest.mark.parametrize("how", ["SWMR", "page buffer", "file driver"])
def test_writes_are_filtered_by_us_in_the_call_and_at_the_close_with_the_same_bytes_at_any_thread_count(run, how, step):
    files = []
    for threads in (1, 3):
        outcome = run(write_and_read, how, step, threads=threads)
        (row,) = (row for row in outcome.report["datasets"] if row["writes"]["accelerated"])
        assert outcome.value and row["hooked_because"] == {how: 24 // step} and row["forwarded_because"] == {}
        assert (row["chunks_encoded"], row["raw_bytes"]) == (24, 24 << 18)
        files.append(run.stock(chunks_of))
    assert files[0] == files[1] and row["stored_bytes"] == sum(len(stored) for _, stored in files[0])
    run.stock(write_and_read, how, step)
    assert run.stock(chunks_of) != files[0]


@pytest.mark.parametrize("how", ["SWMR", "page buffer", "file driver"])
def test_exact_deflate_gives_stocks_chunks(run, how):
    run.stock(write_and_read, how, 5)
    expected, outcome = run.stock(chunks_of), run(write_and_read, how, 5, deflate="exact")
    assert run.stock(chunks_of) == expected and outcome.total("chunks_encoded") == 24


class Watched(io.FileIO):
    """Records where each read of over 4 KiB begins, and fails the one numbered `failing`."""

    def __init__(self, failing=None):
        super().__init__("x.h5")
        self.starts, self.failing = [], failing

    def readinto(self, buffer):
        if len(buffer) > 4096:
            self.starts.append(self.tell())
            if len(self.starts) == self.failing:
                raise ConnectionResetError("the network went away")
        return super().readinto(buffer)


def make_frames(count=24, userblock=0):
    with h5py.File("x.h5", "w", userblock_size=userblock) as f:
        f.create_dataset("x", data=frames(count), fletcher32=True, **FRAMES)


@pytest.mark.parametrize("userblock", [0, 1024])
def test_a_file_object_is_read_once_and_in_order_while_the_workers_decode(run, userblock):
    def program():
        with h5py.File(raw := Watched(), rdcc_nbytes=1 << 20) as f:
            x = f["x"]
            return [x[part].tobytes() for part in (np.s_[...], np.s_[20:, 3], np.s_[::7], np.s_[[1, 2, 9]])], raw.starts

    run.stock(make_frames, 200, userblock)
    outcome = run.like_stock(program, trace="trace.json")
    assert outcome.row()["route"] == "hooked" and spans_on_workers(run, "unfilter") > 0


@pytest.mark.parametrize("failing", [1, 2, 5, 24])
def test_a_file_objects_exception_reaches_the_program_and_the_next_read_is_right(run, failing):
    def program(failing):
        with h5py.File(Watched(failing)) as f:
            with pytest.raises(ConnectionResetError):
                f["x"][...]
            return np.array_equal(f["x"][...], frames())

    run.stock(make_frames)
    outcome = run(program, failing)
    assert outcome.value and outcome.row()["reads"]["hooked"] == 2


def test_a_damaged_chunk_fails_only_the_reads_that_need_it(run):
    def program():
        with h5py.File("x.h5", "a") as f:
            stored = bytearray(f["x"].id.read_direct_chunk((9, 0, 0))[1])
            stored[500:504] = b"oops"
            f["x"].id.write_direct_chunk((9, 0, 0), stored)
        with h5py.File(Watched()) as f:
            with pytest.raises(OSError, match="filter returned failure") as failure:
                f["x"][...]
            return str(failure.value), f["x"][:9].tobytes(), f["x"][10:].tobytes()

    run.stock(make_frames)
    assert run.like_stock(program).row()["reads"]["hooked"] == 3


@pytest.mark.parametrize("intent", ["r", "r+"])
def test_some_members_of_a_compound_are_read_and_written(run, intent):
    def make():
        events = np.zeros(200_000, [("time", "u8"), ("energy", "f4"), ("trace", "u2", 40)])
        events["time"], events["trace"] = (
            np.arange(len(events)),
            frames(123).ravel()[: 40 * len(events)].reshape(-1, 40),
        )
        with h5py.File("x.h5", "w", userblock_size=512) as f:
            f.create_dataset("x", data=events, chunks=(1000,), compression=1)

    def program(intent):
        with h5py.File("x.h5", intent) as f:
            x = f["x"]
            if intent == "r+":
                x["energy", 500:150_000] = np.arange(149_500, dtype="f4")
            return x.fields("time")[:].tobytes(), x.fields(["trace", "energy"])[700::3].tobytes()

    run.stock(make)
    expected = run.stock(program, intent)
    run.stock(make)
    outcome = run(program, intent, trace="trace.json")
    assert outcome.value == expected == run.stock(program, "r")
    assert outcome.row()["hooked_because"] == {"type conversion": 2 + (intent == "r+")}
    assert outcome.row()["chunks_decoded"] >= 300 and spans_on_workers(run, "unfilter") > 0
    assert outcome.row()["chunks_encoded"] == (150 if intent == "r+" else 0)


def test_variable_length_strings_are_counted_at_their_size_in_the_file(run):
    def program():
        with h5py.File("x.h5", "w") as f:
            f.create_dataset("x", data=[f"word {i}" for i in range(9000)], chunks=(1000,), shuffle=True, compression=4)
        with h5py.File("x.h5") as f:
            return f["x"][...].tolist()

    row = run.like_stock(program).row()
    assert (row["route"], row["chunks_encoded"], row["chunks_decoded"], row["raw_bytes"]) == ("hooked", 9, 9, 9000 * 16)


def test_chunks_that_a_flush_filters_are_counted_for_their_own_datasets(run):
    def program():
        with h5py.File(io.BytesIO(), "w") as f:
            datasets = [f.create_dataset(name, (8, 256, 256), "i4", **FRAMES) for name in "abc"]
            for count, dataset in enumerate(datasets, 1):
                dataset[:count, :9] = 5
            f.flush()

    outcome = run(program)
    assert [outcome.row(f"/{name}")["chunks_encoded"] for name in "abc"] == [1, 2, 3]


def test_the_time_of_a_filter_that_we_cannot_run_is_counted_even_at_the_close(run):
    def program():
        import time

        with h5py.File("x.h5", "w", rdcc_nbytes=1 << 26) as f:
            x = f.create_dataset("x", data=frames(8), chunks=(1, 256, 256), **hdf5plugin.Blosc2("zstd", 9))
            start = time.perf_counter()
            f.flush()
            return time.perf_counter() - start, len(x)

    outcome = run(program)
    row = outcome.row()
    assert (row["route"], row["forwarded_because"]) == ("hdf5", {"filter needs the calling thread": 1})
    # Both are of one run, and all that is left out of ours is one write of 2 MiB.
    assert row["seconds_waited"] > outcome.value[0] / 10


def test_our_deflate_answers_beside_a_filter_that_only_hdf5_can_run(run):
    def program():
        with h5py.File("x.h5", "w") as f:
            creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            creation.set_chunk((1, 256, 256))
            creation.set_filter(32026, 1, (0, 0, 0, 0, 1, 1, 1))
            creation.set_deflate(4)
            h5py.Dataset(
                h5py.h5d.create(f.id, b"x", h5py.h5t.NATIVE_INT32, h5py.h5s.create_simple((4, 256, 256)), creation)
            )[...] = frames(4)
        with h5py.File("x.h5") as f:
            return np.array_equal(f["x"][...], frames(4))

    outcome = run(program)
    assert outcome.value and outcome.row()["hooked_because"] == {"filter needs the calling thread": 2}


@pytest.mark.parametrize(
    "variable, value", [("BLOSC_COMPRESSOR", "zstd"), ("BLOSC_CLEVEL", 1), ("BLOSC_SHUFFLE", "BITSHUFFLE")]
)
def test_bloscs_variables_have_their_effect(run, variable, value):
    def program():
        with h5py.File("x.h5", "w") as f:
            f.create_dataset("x", data=frames(3), chunks=(1, 256, 256), **hdf5plugin.Blosc("lz4", 9))
        with h5py.File("x.h5") as f:
            return np.array_equal(f["x"][...], frames(3)), chunks_of()

    outcome = run(program, **{variable: value})
    assert outcome.value == run.stock(program, **{variable: value}) != run.stock(program)
    assert outcome.row()["forwarded_because"] == {"Blosc's variables are set": 1}
    assert outcome.row()["reads"] == {"accelerated": 1, "forwarded": 0}


def test_the_hooks_come_back_after_hdf5_is_closed(run, library):
    def program(library):
        h, found = capi.Hdf5(library), []
        for value in (1, 2):
            x = h.create(h.create_file("x.h5"), "x", (64, 4096), (8, 4096))
            h.write(x, np.full((64, 4096), value, "i4"), transfer=h.forwarding())
            h.close(), h.open()
            found.append({*h.read(h.Dopen2(h.Fopen("x.h5", capi.READ_ONLY, 0), "x", 0), transfer=h.forwarding()).flat})
            h.close(), h.open()
        return found

    row = run.like_stock(program, library).row()
    assert (row["chunks_encoded"], row["chunks_decoded"], row["route"]) == (16, 16, "hooked")


def test_guesses_for_a_large_cache_stay_within_the_budget(run):
    def program():
        with h5py.File(io.BytesIO(), "w", rdcc_nbytes=1 << 28, rdcc_nslots=9973) as f:
            x = f.create_dataset("x", (200, 256, 256), "i4", **FRAMES)
            for i, frame in enumerate(frames(200)):
                x[i] = frame
            del x
            return np.array_equal(f["x"][...], frames(200))

    outcome = run(program, memory="8M")
    assert outcome.value and outcome.row()["chunks_encoded"] == 200 and outcome.report["peak_bytes"] <= 9 << 20


@pytest.mark.parametrize("chunk", [0, 30])
def test_a_file_object_may_have_hdf5_decode_other_chunks_between_its_seek_and_its_read(run, chunk):
    def program(chunk):
        values = np.repeat(np.arange(1, 65, dtype="u1"), 200_000).reshape(64, -1)

        class Meddling(io.FileIO):
            at = None

            def readinto(self, buffer):
                if self.tell() == self.at:
                    side.resize((len(side) - 1,))
                return super().readinto(buffer)

        with h5py.File("x.h5", "w") as f, h5py.File("side.h5", "w") as g:
            f.create_dataset("x", data=values, chunks=(1, 200_000), compression="lzf")
            g.create_dataset("v", data=np.arange(1000), chunks=(100,), compression="lzf")
        with h5py.File("side.h5", "r+") as g, h5py.File(raw := Meddling("x.h5")) as f:
            side, x = g["v"], f["x"]
            raw.at = x.id.get_chunk_info(chunk).byte_offset
            return np.array_equal(x[...], values), len(side)

    outcome = run.like_stock(program, chunk)
    assert (
        outcome.value == (True, 999) and sum(row["reads"].get("hooked", 0) for row in outcome.report["datasets"]) == 1
    )


def read_chunks_that_skipped_lzf(size, skipped, count=100, page_buffer=None, step=None):
    """Returns where each read of a file object began, and how many reads were then ahead of the program's buffer."""
    values = np.ones((count, size), "u1")
    values[:, size // 2 :] = np.random.default_rng(0).integers(1, 256, (count, size // 2), "u1")
    values[skipped, : size // 2] = np.random.default_rng(1).integers(1, 256, values[skipped, : size // 2].shape, "u1")
    paging = {"fs_strategy": "page", "fs_page_size": 1 << 18} if page_buffer else {}
    with h5py.File("x.h5", "w", rdcc_nbytes=0, **paging) as f:
        f.create_dataset("x", data=values, chunks=(1, size), compression="lzf")

    class Counting(Watched):
        def readinto(self, buffer):
            if len(buffer) > 4096:
                leads.append(len(self.starts) - np.count_nonzero(found[:, 0]))
            return super().readinto(buffer)

    leads, found = [], np.zeros_like(values)
    with h5py.File(raw := Counting(), rdcc_nbytes=1 << 20, page_buf_size=page_buffer) as f:
        for start in range(0, count, step or count):
            f["x"].read_direct(found, part := np.s_[start : start + (step or count)], part)
    assert np.array_equal(found, values)
    return raw.starts, leads


@pytest.mark.parametrize(
    "size, count, skipped, lead",
    [(1 << 18, 100, np.s_[1:], 32), (1 << 13, 1000, np.s_[1:], 256)],
    ids=["large", "small"],
)
def test_chunks_that_skipped_their_filter_are_fetched_ahead_within_a_bound(run, size, count, skipped, lead):
    starts, leads = run(read_chunks_that_skipped_lzf, size, skipped, count).value
    assert max(leads) == lead and starts == sorted(set(starts))


@pytest.mark.parametrize("skipped", [np.s_[2::9], np.s_[:28], np.s_[30:31]], ids=["a few", "the first", "one"])
def test_fetching_ahead_goes_on_in_order_past_chunks_that_skipped_their_filter(run, skipped):
    starts, leads = run(read_chunks_that_skipped_lzf, 1 << 20, skipped, threads=8, trace="trace.json").value
    assert min(leads[30:]) > 0 and max(leads) <= 33 and starts == sorted(set(starts))
    assert spans_on_workers(run, "unfilter") > 0


@pytest.mark.parametrize(
    "size, skipped, pages, step",
    [(1 << 16, np.s_[1:], 16, None), (1 << 16, np.s_[:0], 2, None), (1 << 18, np.s_[:0], 8, 24)],
    ids=["unfiltered", "few pages", "batches"],
)
def test_fetching_ahead_does_not_outrun_a_page_buffer(run, size, skipped, pages, step):
    call = read_chunks_that_skipped_lzf, size, skipped, 240, pages << 18, step
    starts, _ = run(*call, threads=8, trace="trace.json").value
    assert skipped.start or spans_on_workers(run, "unfilter") > 0
    assert len(starts) <= len(run.stock(*call)[0])


def test_fetching_ahead_keeps_no_reference_to_a_file_object(run):
    def program():
        with h5py.File("x.h5", "w") as f:
            f.create_dataset("x", data=frames(), **FRAMES)
        with h5py.File(raw := Watched()) as f:
            assert np.array_equal(f["x"][...], frames())
        del f
        return sys.getrefcount(raw)

    run.like_stock(program, trace="trace.json")
    assert spans_on_workers(run, "unfilter") > 0


@pytest.mark.parametrize("through", ["x", "view"])
def test_other_peoples_decoders_never_get_an_unfiltered_edge_chunk(run, library, through):
    def program(library, plugin, name):
        h, shape = unruly.on_path(library, plugin), (16, unruly.CHUNK + 5)
        file, filters = h.create_file("x.h5"), ((unruly.ID, *unruly.PARAMETERS),)
        x = h.create(file, "x", shape, (1, unruly.CHUNK), filters=filters, chunk_opts=(2,))
        h.write(x, np.ones(shape, "i4"))
        mapping = h.list("DATASET_CREATE", virtual=(h.space(shape), ".", "x", h.space(shape)))
        h.Dclose(h.Dcreate2(file, "view", h.type("i4"), h.space(shape), 0, mapping, 0)), h.Dclose(x), h.Fclose(file)
        total = int(h.read(h.Dopen2(h.Fopen("x.h5", capi.READ_ONLY, 0), name, 0)).sum())
        return total, ctypes.c_int.in_dll(ctypes.CDLL(plugin), "chunks_decoded").value

    total, decoded = run(program, library, unruly.build(run, library), through, parallel_filters=unruly.ID).value
    # Each time that we borrow the filter, we try it on a chunk of our own making.
    assert total == 16 * (unruly.CHUNK + 5) and 16 <= decoded < 21


@pytest.mark.parametrize("written", [(0,), (1,), (0, 2)], ids=str)
def test_a_read_of_several_datasets_of_which_some_were_never_written(run, library, written):
    def program(library, written):
        h, values = capi.Hdf5(library), frames(12)
        file = h.create_file("x.h5")
        for i in range(3):
            x = h.create(file, f"x{i}", values.shape, (1, 256, 256))
            if i in written:
                h.write(x, values + i)
            h.Dclose(x)
        h.Fclose(file)
        file = h.Fopen("x.h5", capi.READ_ONLY, h.list("FILE_ACCESS", fapl_stdio=()))
        datasets, found = [h.Dopen2(file, f"x{i}", 0) for i in range(3)], np.ones((3, *values.shape), "i4")
        ids = np.array([datasets, [h.type("i4")] * 3, [capi.ALL] * 3, [capi.ALL] * 3], "i8")
        transfer = h.list("DATASET_XFER", data_transform=("x+0",))
        h.Dread_multi(3, *ids, transfer, np.array([part.ctypes.data for part in found], "u8"))
        return found.sum(axis=(1, 2, 3)).tolist()

    assert run.like_stock(program, library, written).total("chunks_decoded") == 12 * len(written)


def test_kept_guesses_give_way_to_the_direct_route(run):
    def program():
        with h5py.File(io.BytesIO(), "w", rdcc_nbytes=1 << 26, rdcc_nslots=9973) as f, h5py.File("x.h5", "w") as g:
            values = np.random.default_rng(0).integers(0, 1 << 30, (120, 256, 256), "i4")
            hooked, direct = (file.create_dataset("x", values.shape, "i4", **FRAMES) for file in (f, g))
            for i in range(60):
                hooked[i] = values[i]
            for i in range(120):
                direct[i, :9] = values[i, :9]
            return np.array_equal(hooked[:60], values[:60])

    outcome = run(program, memory="32M")
    assert outcome.value and outcome.report["peak_bytes"] <= 36 << 20
