"""Direct chunk I/O on a dataset that a rule changed is right or refused, whichever run does it."""

import shutil
import zlib

import h5py
import numpy as np
import pytest
from test_compress import PLUGIN_ALONE, smooth, survey

RUNS = {"same rules": None, "other rules": {"compress": "/other=gzip"}, "no rules": {}, "no h5jet": PLUGIN_ALONE}
CHANGES = [("gzip", "shuffle+deflate"), ("shuffle", "deflate"), ("gzip", "none"), ("none", "shuffle")]


def create(asked):
    options = {"compression": "gzip" if asked != "none" else None, "shuffle": asked == "shuffle"}
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", data=smooth(2000), chunks=(1000,), **options)


def encode(values, asked):
    data = values.view("u1").reshape(-1, 4).T.tobytes() if asked == "shuffle" else values.tobytes()
    return data if asked == "none" else zlib.compress(data)


def write_directly(asked):
    with h5py.File("x.h5", "a") as file:
        try:
            file["x"].id.write_direct_chunk((1000,), encode(-smooth(1000), asked))
        except OSError:
            return False
    return True


def read_back():
    """None if it is refused."""
    with h5py.File("x.h5") as file:
        try:
            return file["x"][1000:]
        except OSError:
            return None


@pytest.mark.parametrize("writer", RUNS)
@pytest.mark.parametrize("asked, rule", [*CHANGES, ("gzip", "fz:abs=0.01")])
def test_a_later_runs_chunk_in_the_filters_that_were_asked_for_is_never_misread(run, asked, rule, writer):
    run(create, asked, compress=f"x={rule}")
    assert run(write_directly, asked, **({"compress": f"x={rule}"} if RUNS[writer] is None else RUNS[writer])).value
    for reader in ({}, PLUGIN_ALONE):
        found = run(read_back, **reader).value
        assert found is None if writer == "no h5jet" else np.abs(found + smooth(1000)).max() <= 0.01 * ("fz" in rule)


@pytest.mark.parametrize("mode", ["r", "a"])
@pytest.mark.parametrize("settings", [{}, {"compress": "/other=gzip"}], ids=str)
def test_a_chunk_in_other_filters_than_were_asked_for_is_not_handed_out(run, mode, settings):
    def read(mode):
        with h5py.File("x.h5", mode) as file, pytest.raises(Exception, match="cannot be read directly"):
            file["x"].id.read_direct_chunk((0,))

    run(create, "gzip", compress="x=shuffle+deflate")
    run(read, mode, **settings)


@pytest.mark.parametrize("copier", [{}, {"compress": "/*=gzip"}, PLUGIN_ALONE], ids=["no rules", "rules", "no h5jet"])
def test_a_copy_takes_direct_chunks_as_its_original_does(run, copier):
    def copy():
        with h5py.File("old.h5") as old, h5py.File("x.h5", "w") as new:
            old.copy("x", new)

    run(create, "gzip", compress="x=shuffle+deflate")
    shutil.move(run.folder / "x.h5", run.folder / "old.h5")
    run(copy, **copier)
    assert run(write_directly, "gzip").value
    assert np.array_equal(run(survey, **PLUGIN_ALONE).value["x"][2], [*smooth(2000)[:1000], *-smooth(1000)])


def test_a_program_that_looks_the_filters_up_can_write_chunks_in_them(run):
    def transplant():
        with h5py.File("x.h5", "a") as file:
            x = file["x"]
            options = {"compression": x.compression, "shuffle": x.shuffle, "fletcher32": x.fletcher32}
            twin = file.create_dataset("twin", data=-smooth(1000), chunks=x.chunks, **options)
            x.id.write_direct_chunk((1000,), twin.id.read_direct_chunk((0,))[1])

    run(create, "gzip", compress="x=shuffle+deflate")
    run(transplant)
    assert np.array_equal(run.stock(read_back), -smooth(1000))


def test_a_copy_by_h5repack_takes_direct_chunks_as_its_original_does(run, build):
    def read():
        with h5py.File("x.h5") as file, pytest.raises(Exception, match="cannot be read directly"):
            file["x"].id.read_direct_chunk((0,))

    run(create, "gzip", compress="x=shuffle+deflate")
    shutil.move(run.folder / "x.h5", run.folder / "old.h5")
    run.command(build.bin / "h5repack", "-l", "x:CHUNK=1000", "old.h5", "x.h5")
    run(read)
    assert run(write_directly, "gzip").value
    assert np.array_equal(run.stock(read_back), -smooth(1000))


@pytest.mark.parametrize("level, settings", [(9, {}), (None, {"compress": "/x=keep"})], ids=["changed", "kept"])
def test_a_dataset_from_a_copied_list_is_the_programs_own_if_its_filters_are_changed_or_kept(run, level, settings):
    def job(level):
        import zlib

        with h5py.File("old.h5") as old, h5py.File("x.h5", "w") as new:
            creation = old["x"].id.get_create_plist()
            if level:
                creation.remove_filter(0), creation.set_deflate(level)
            x = h5py.h5d.create(new.id, b"x", h5py.h5t.NATIVE_FLOAT, old["x"].id.get_space(), creation)
            h5py.Dataset(x)[...] = smooth(2000)
            return zlib.decompress(x.read_direct_chunk((0,))[1]) == smooth(1000).tobytes()

    def create():
        h5py.File("old.h5", "w").create_dataset("x", data=smooth(2000), chunks=(1000,))

    run(create, compress="x=deflate:1")
    assert run(job, level, **settings).value
