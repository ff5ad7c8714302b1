"""What we cannot do exactly as HDF5 does is left to it, and the report says why."""

import capi
import h5py
import numpy as np
import pytest

GZIP = {"chunks": (8,), "compression": "gzip"}


@pytest.mark.parametrize(
    "route, reason, file, dataset",
    [
        ("hdf5", "not chunked", {}, {}),
        ("hdf5", "no filters", {}, {"chunks": (8,)}),
        ("hdf5", "missing filter", {}, {"chunks": (8,), "compression": 32015, "allow_unknown_filter": True}),
        ("direct+hooked", "page buffer", {"fs_strategy": "page", "page_buf_size": 1 << 16}, GZIP),
        ("hooked", "file driver", {"driver": "fileobj"}, GZIP),
        ("direct", None, {"driver": "core"}, GZIP),
        ("direct", None, {"driver": "stdio"}, GZIP),
        ("direct", None, {"userblock_size": 512, "libver": "latest"}, GZIP),
    ],
)
def test_files_and_datasets(run, route, reason, file, dataset):
    def program(file, dataset):
        import io

        with h5py.File(io.BytesIO() if file.get("driver") == "fileobj" else "x.h5", "w", **file) as f:
            return f.create_dataset("x", data=np.arange(20), **dataset)[...].tolist()

    row = run.like_stock(program, file, dataset).row()
    assert (row["route"], [*row["forwarded_because"], *row["hooked_because"]]) == (route, [reason] * bool(reason))
    assert (row["writes"]["accelerated"], row["writes"]["forwarded"]) == (route != "hdf5", route == "hdf5")


def test_types_that_point_elsewhere(run):
    def program():
        with h5py.File("x.h5", "w") as f:
            text = h5py.string_dtype()
            values = {
                "text": np.array(["a", "bc"] * 5, text),
                "nested": np.array([(1, ["a", "bc"])] * 10, [("n", "i4"), ("s", text, (2,))]),
                "ragged": np.array([np.arange(i) for i in range(10)], h5py.vlen_dtype("i8")),
            }
            f.create_dataset("references", data=np.array([f.ref] * 10, h5py.ref_dtype), **GZIP)
            return [repr(f.create_dataset(name, data=data, **GZIP)[...]) for name, data in values.items()]

    rows = run.like_stock(program).report["datasets"]
    assert [list(row["hooked_because"]) for row in rows] == [["variable-length or reference type"]] * 4


@pytest.mark.parametrize(
    "reason, creation, transfer",
    [
        ("data transform", {}, {"data_transform": ("2*x+1",)}),
        ("unfiltered edge chunks", {"chunk_opts": (2,)}, {}),
        ("undefined fill value", {"fill_value": (0, None)}, {}),
    ],
)
def test_property_lists(run, library, reason, creation, transfer):
    def program(library, creation, transfer):
        h = capi.Hdf5(library)
        dataset, transfer = (
            h.create(h.create_file("x.h5"), "x", (20,), (8,), **creation),
            h.list("DATASET_XFER", **transfer),
        )
        h.write(dataset, np.arange(20, dtype="i4"), transfer=transfer)
        return h.read(dataset, transfer=transfer).tolist()

    assert run.like_stock(program, library, creation, transfer).row()["hooked_because"] == {reason: 2}


def test_a_bad_checksum_can_still_be_ignored(run, library):
    def program(library):
        h = capi.Hdf5(library)
        dataset = h.create(h.create_file("x.h5"), "x", (4,), (2,), filters=((capi.FLETCHER32,),))
        h.write_chunk(dataset, (0,), np.array([5, 6, 99], "i4").tobytes())
        return bool(capi.attempt(h.read, dataset)), h.read(
            dataset, transfer=h.list("DATASET_XFER", edc_check=(0,))
        ).tolist()

    outcome = run.like_stock(program, library)
    assert outcome.value == (True, [5, 6, 0, 0])
    assert outcome.row()["hooked_because"] == {"checksums disabled": 1}


def test_the_size_limits(run):
    def program():
        with h5py.File("x.h5", "w") as f:
            x = f.create_dataset("x", data=np.arange(300_000), chunks=(9000,), compression="gzip")
            huge = f.create_dataset("huge", (2**31,), "u1", chunks=(2**30 + 1,), compression="gzip", fill_time="never")
            huge.read_direct(np.zeros(1, "u1"), np.s_[:1])
            return x[np.arange(300_000) % 3 == 0].sum()

    outcome = run.like_stock(program, memory="1M")
    assert outcome.row()["hooked_because"] == {"selection too large": 1}
    assert outcome.row("/huge")["forwarded_because"] == {"chunk too large": 1}


def test_small_calls_between_forwarded_ones_end_up_forwarded_too(run):
    def program():
        with h5py.File("x.h5", "w") as f:
            x, found = f.create_dataset("x", (500,), "i4,f8", chunks=(400,), compression="gzip"), []
            for i in range(200):
                x[i] = (i, i)
                found.append(x["f0", i])
            return found

    row = run.like_stock(program).row()
    assert row["chunks_encoded"] == 17
    assert row["hooked_because"] == {"type conversion": 200, "alternates with forwarded calls": 184}


def test_nothing_is_held_for_a_file_that_is_also_open_natively(run, library):
    def program(library):
        h = capi.Hdf5(library)
        ours = h.create(h.create_file("x.h5"), "x", (20,), (8,))
        native = h.list("FILE_ACCESS", vol=(h.VLget_connector_id_by_value(0), None))
        theirs, found = h.Dopen2(h.Fopen("x.h5", capi.READ_WRITE, native), "x", 0), []
        for value, (writer, reader) in enumerate([(ours, theirs), (theirs, ours)] * 2):
            h.write(writer, np.full(20, value, "i4"))
            found.append(set(h.read(reader)))
        return found

    outcome = run.like_stock(program, library)
    assert outcome.row()["forwarded_because"] == {"file also open without the connector": 4}


def test_a_filter_unregistered_after_a_close_is_missing(run, library):
    def program(library):
        h = capi.Hdf5(library, plugins=True)
        dataset = h.create(file := h.create_file("x.h5"), "x", (20,), (8,), filters=((capi.ZSTD,),))
        h.write(dataset, np.arange(20, dtype="i4"))
        h.Dclose(dataset)
        h.Zunregister(capi.ZSTD)
        return any("not registered" in line for line in capi.attempt(h.read, h.Dopen2(file, "x", 0)))

    assert run.like_stock(program, library).value


def test_a_dataset_changes_route_when_swmr_begins_and_a_live_reader_sees_only_right_values(run):
    def writer():
        import subprocess
        import sys

        reading = """if True:
            import h5py, numpy as np
            x, seen = h5py.File("x.h5", swmr=True)["x"], 0
            print(flush=True)
            while seen < 150:
                x.refresh()
                seen = x.file["count"].id.refresh() or int(x.file["count"][0])
                x.refresh()
                assert np.array_equal(x[:seen], np.arange(seen)[:, None] + np.arange(300))
        """
        with h5py.File("x.h5", "w", libver="latest") as f:
            x = f.create_dataset("x", (3, 300), "i4", maxshape=(None, 300), chunks=(4, 300), compression="gzip")
            x[:] = np.arange(3)[:, None] + np.arange(300)
            count = f.create_dataset("count", data=[3], chunks=(1,))
            f.swmr_mode = True
            reader = subprocess.Popen([sys.executable, "-c", reading], stdout=subprocess.PIPE)
            reader.stdout.readline()
            for i in range(3, 150):
                x.resize(i + 1, 0)
                x[i] = i + np.arange(300)
                x.flush()
                count[0] = i + 1
                count.flush()
            return reader.wait(60)

    outcome = run(writer)
    assert outcome.value == 0
    assert outcome.row()["writes"] == {"accelerated": 148, "forwarded": 0, "hooked": 147}
    assert outcome.row()["hooked_because"] == {"SWMR": 147}
