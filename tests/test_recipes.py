"""Runs the recipes in docs/recipes.md as they are written, and checks their files with stock HDF5."""

import os
import re
import shutil
import sys
from pathlib import Path

import h5py
import hosts
import netCDF4
import numpy as np
import pytest
from support import H5JET, ROOT

FILL = -999
# For each heading, the text of its blocks of code.
RECIPES = {
    section.partition("\n")[0]: re.findall(r"^```\w+\n(.*?)^```", section, re.M | re.S)
    for section in (ROOT / "docs/recipes.md").read_text().split("\n## ")[1:]
}


def recipe(heading):
    return lambda test: pytest.mark.parametrize("heading", [heading], ids=[""])(test)


@pytest.fixture
def shell(run, monkeypatch):
    """Runs a script with nothing of h5jet's but the command on its path."""
    tools = hosts.fetched("climate") or pytest.skip(f"no cdo or NCO: {hosts.HOW}")
    path = os.pathsep.join(map(str, [H5JET.parent, Path(sys.executable).parent, tools / "bin", os.environ["PATH"]]))
    monkeypatch.chdir(run.folder)
    return lambda script, **options: run.plain("sh", "-e", "-c", script, PATH=path, **options)


@pytest.fixture
def follow(shell, heading):
    """Saves the recipe's blocks that begin with a file's name, and runs the others."""

    def follow():
        commands = ""
        for block in RECIPES[heading]:
            if name := re.match(r"# (\S+)\n", block):
                Path(name[1]).write_text(block)
            else:
                commands += block
        return shell(commands)

    return follow


@pytest.fixture
def wind(run):
    """Writes in.nc, and gives its values."""
    month, y, x = np.ogrid[:132, :73, :144]
    values = 8 * np.sin(y / 7) * np.cos(x / 20 + month / 2) + np.random.default_rng(0).normal(0, 1, (132, 73, 144))
    values = np.ma.masked_array(values.astype("f4"), fill_value=FILL)
    values[:, 20:30, 40:60] = np.ma.masked
    axes = {
        "time": ("days since 1982-01-01", 15.0625 + np.arange(132) * 30.4375),
        "lat": ("degrees_north", np.linspace(-89.123, 89.123, 73)),
        "lon": ("degrees_east", np.arange(144) * 2.5 + 0.123),
    }
    with netCDF4.Dataset(run.folder / "in.nc", "w") as f:
        for name, (units, points) in axes.items():
            f.createDimension(name, None if name == "time" else len(points))
            f.createVariable(name, "f8", (name,)).units = units
            f[name][:] = points
        options = {"compression": "zlib", "complevel": 1, "shuffle": False, "fill_value": FILL}
        f.createVariable("wind", "f4", tuple(axes), **options)[:] = values
    return values


def assert_direct(outcome, file, name="/wind", calls="writes"):
    """Asserts that the report's table has all of a dataset's calls on the direct route."""
    row = re.search(rf"^  {re.escape(file)}\S*:{name} .* s +(\d+)/\1 +(\d+)/\2 +direct$", outcome.stderr, re.M)
    assert row and int(row[1 if calls == "writes" else 2]) > 0, outcome.stderr


def assert_wind(file, expected, bound=0.0):
    """Asserts that a file has the values within the bound, with the mask and the coordinates of in.nc."""
    with netCDF4.Dataset(file) as f, netCDF4.Dataset("in.nc") as original:
        found = f["wind"][:]
        assert np.array_equal(found.mask, expected.mask) and expected.mask.any()
        assert (abs(found.astype("f8") - expected) <= bound).all()
        assert ("h5jet_lossy" in f["wind"].ncattrs()) == np.any(bound)
        for axis in ["lat", "lon", "time"][: 2 + (len(found) == 132)]:
            assert np.array_equal(f[axis][:], original[axis][:])


def assert_shrunk(file, original="in.nc", to=0.6):
    assert os.path.getsize(file) < to * os.path.getsize(original)


def test_every_recipe_has_a_test():
    tests = [test for name, test in globals().items() if name.startswith("test_")]
    marks = [mark for test in tests for mark in getattr(test, "pytestmark", [])]
    assert [mark.args[1][0] for mark in marks if mark.args[0] == "heading"] == list(RECIPES)


@recipe("cdo")
def test_cdo(follow, shell, wind):
    outcome = follow()
    assert_direct(outcome, "in.nc", calls="reads")
    assert_direct(outcome, "mean.nc")
    assert_direct(outcome, "rounded.nc")
    shell("cdo -f nc4 yearmean in.nc stock.nc")
    with netCDF4.Dataset("stock.nc") as f:
        assert_wind("mean.nc", f["wind"][:])
    assert_wind("rounded.nc", wind, 0.01)
    assert_shrunk("rounded.nc")


@recipe("NCO")
def test_nco(follow, wind):
    outcome = follow()
    assert outcome.stderr.startswith("h5jet: 3 processes")
    for file in ["early.nc.pid", "late.nc.pid", "joined.nc.pid", "rounded.nc.pid"]:
        assert_direct(outcome, file)
    assert_wind("joined.nc", wind)
    assert_wind("rounded.nc", wind, abs(wind) * 0.005)
    assert_shrunk("rounded.nc", to=0.7)


@recipe("xarray with dask")
def test_xarray_with_dask(follow, shell, wind):
    outcome = follow()
    assert re.search("h5jet: [23] processes", outcome.stderr)
    shell("python anomaly.py stock.nc")
    with netCDF4.Dataset("stock.nc") as f:
        expected = f["wind"][:]
    for file in ["threads.nc", "cluster.nc"]:
        assert_direct(outcome, os.path.abspath(file))
        assert_wind(file, expected, abs(expected) * 2.0**-10)
        assert_shrunk(file, "stock.nc")


@recipe("anndata")
def test_anndata(follow, shell):
    import anndata
    import scipy.sparse

    counts = scipy.sparse.csr_matrix(np.random.default_rng(0).poisson(0.1, (2000, 3000)).astype("f4"))
    anndata.AnnData(counts, obs={"batch": ["a", "b"] * 1000}).write_h5ad("in.h5ad")
    outcome = follow()
    assert_direct(outcome, "subset.h5ad", "/X/data")
    assert_direct(outcome, "subset.h5ad", "/X/indices")
    found = anndata.read_h5ad("subset.h5ad")
    assert (counts[::2] != found.X).nnz == 0 and list(found.obs["batch"]) == ["a"] * 1000
    shell("mv subset.h5ad ours.h5ad; python subset.py; h5diff subset.h5ad ours.h5ad")
    assert_shrunk("ours.h5ad", "subset.h5ad", to=0.3)


@recipe("A detector writer")
def test_a_detector_writer(follow):
    import hdf5plugin

    frames = np.random.default_rng(0).poisson(2, (40, 512, 512)).astype("u4")
    np.save("frames.npy", frames)
    Path("detector.py").write_text("import numpy\ndef frames(): yield from numpy.load('frames.npy')")
    assert_direct(follow(), "scan.h5", "/entry/data/data")
    with h5py.File("scan.h5") as f:
        data = f["entry/data/data"]
        assert np.array_equal(data, frames) and data.filter_ids == (hdf5plugin.BSHUF_ID,)


@recipe("Rechunking with nccopy")
def test_rechunking_with_nccopy(follow, wind):
    outcome = follow()
    assert_direct(outcome, "in.nc", calls="reads")
    assert_direct(outcome, "series.nc")
    assert_wind("series.nc", wind)
    with netCDF4.Dataset("series.nc") as f:
        assert f["wind"].chunking() == [132, 2, 2]


@recipe("Shrinking an archive with nccopy")
def test_shrinking_an_archive_with_nccopy(follow, shell, heading, wind):
    shell("mkdir archive; cp in.nc archive; nccopy -k classic in.nc archive/classic.nc")
    outcome = follow()
    assert "differ" not in outcome.stdout
    for file in ["small/in.nc", "small/classic.nc"]:
        assert_direct(outcome, file)
        assert_wind(file, wind, 0.01)
        assert_shrunk(file)
    assert 'wind:h5jet_lossy = "absolute error at most 0.01"' in shell("ncdump -h small/classic.nc").stdout
    (check,) = (line for line in RECIPES[heading][0].splitlines() if "diffn" in line)
    for wrong in [wind[7, 0, 0] + 0.011, np.ma.masked]:
        with netCDF4.Dataset(shutil.copy("small/classic.nc", "wrong.nc"), "a") as f:
            f["wind"][7, 0, 0] = wrong
        assert "wrong.nc differs" in shell(f"file=in.nc copy=wrong.nc; {check}").stdout


@recipe("Shrinking an archive with h5repack")
def test_shrinking_an_archive_with_h5repack(follow, shell, heading, wind):
    with h5py.File("in.h5", "w") as f:
        f["wind"], f["height"] = wind.data, wind.data[0]
    outcome = follow()
    for file, bound, share in ("exact.h5", 0, 0.85), ("rounded.h5", 0.01, 0.4):
        assert_direct(outcome, file)
        assert_shrunk(file, "in.h5", share)
        with h5py.File(file) as f:
            assert abs(f["wind"][...].astype("f8") - wind.data).max() <= bound
            assert np.array_equal(f["height"], wind.data[0])
    for check, name, change in zip(RECIPES[heading][1].splitlines()[1:], ["height", "wind"], [1e-4, 0.02], strict=True):
        with h5py.File("rounded.h5", "a") as f:
            f[name][0, 0] += change
        shell(check, status=1)


@pytest.mark.parametrize("report", ["", "--report"])
def test_a_plain_h5repack_under_a_rule_is_told_what_to_type(shell, wind, report):
    said = shell(f"h5jet run {report} --compress '/*=shuffle+deflate' -- h5repack in.nc out.nc").stderr
    assert said.count("run it with `-f SHUF -f GZIP=4`") == 1
