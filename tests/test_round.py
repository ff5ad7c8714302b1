"""The round step of a rule: files within a bound, that need no plugin."""

import re
import shutil

import h5py
import hosts
import numpy as np
import pytest
from test_lossy_rules import rough

ROUND = "/*=round:abs=0.01"


def read(path="x.h5", name="x"):
    with h5py.File(path) as file:
        return file[name][...]


def debians_dump(run, *arguments):
    return run.plain(hosts.debians("/usr/bin/ncdump", "netcdf-bin"), *arguments).stdout


def awkward(dtype):
    """Every kind of bit pattern among ordinary values."""
    values, size = rough(60_000).astype(dtype), np.dtype(dtype).itemsize
    values[::5] = np.frombuffer(np.random.default_rng(2).bytes(12_000 * size), dtype)
    limits = np.finfo(dtype)
    values[1:50:5] = [
        np.inf,
        -np.inf,
        np.nan,
        -0.0,
        0,
        limits.max,
        limits.min,
        limits.tiny,
        limits.smallest_subnormal,
        1,
    ]
    return values.reshape(200, 300)


@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f8", ">f8"])
@pytest.mark.parametrize(
    "option, absolute, relative", [("abs=0.01", 0.01, 0), ("bits=9", 0, 2**-10), ("digits=3", 0, 5e-4)]
)
def test_stock_hdf5_reads_values_within_the_bound_and_a_second_rounding_changes_none(
    run, dtype, option, absolute, relative
):
    def write(path, values):
        with h5py.File(path, "w") as file:
            file.create_dataset("x", data=values, chunks=(64, 128))

    values = awkward(dtype)
    run(write, "x.h5", values, compress=f"/*=round:{option}").assert_accelerated()
    found = run.stock(read).astype(dtype)
    is_finite = np.isfinite(values)
    assert found[~is_finite].tobytes() == values[~is_finite].tobytes()
    errors = np.abs(found[is_finite].astype("f8") - values[is_finite])
    assert np.all(errors <= absolute + relative * np.abs(values[is_finite].astype("f8"))) and np.mean(errors > 0) > 0.8
    run(write, "again.h5", found, compress=f"/*=round:{option}").assert_accelerated()
    assert run.stock(read, "again.h5").astype(dtype).tobytes() == found.tobytes()


@pytest.mark.parametrize(
    "way", ["flushed rows", "reopened", "columns", "from doubles", "one large chunk", "little memory", "read back"]
)
def test_the_bound_holds_however_the_chunks_are_filled(run, way):
    def write(way):
        values, file = rough(400, 2000), h5py.File("x.h5", "w")
        chunks = values.shape if way == "one large chunk" else (150, 700)
        file.create_dataset("x", values.shape, "f4", chunks=chunks, compression="gzip", shuffle=True)
        for start in range(0, 400, 50):
            part = np.s_[:, 5 * start : 5 * start + 250] if way == "columns" else np.s_[start : start + 50]
            file["x"][part] = values[part].astype("f8" if way == "from doubles" else "f4")
            if way == "flushed rows":
                file.flush()
            if way == "read back":
                file["x"][: start + 50] = file["x"][: start + 50]
            if way == "reopened":
                file.close()
                file = h5py.File("x.h5", "a")
        file.close()

    outcome = run(write, way, compress=ROUND, **({"memory": "4M"} if way == "little memory" else {}))
    assert outcome.stderr == "" and outcome.total("chunks_encoded") > 0
    found = run.stock(read)
    assert np.abs(found - rough(400, 2000)).max() <= 2**-7 and np.mean(found % 2**-6 == 0) > 0.99


@pytest.mark.parametrize("way", ["hooked", "no rule", "keep", "other bound", "same rule"])
def test_a_later_write_is_rounded_only_on_the_direct_route_under_the_same_rule(run, way):
    def write(mode, part, dtype):
        with h5py.File("x.h5", mode) as file:
            file.require_dataset("x", (2, 9000), "f4", chunks=(1, 9000))[part] = rough(2, 9000)[part].astype(dtype)

    run(write, "w", 0, "f4", compress=ROUND)
    rules = {
        "no rule": "",
        "keep": f"x=keep;{ROUND}",
        "other bound": "/*=round:abs=9",
        "same rule": "x = ROUND:abs=1e-2",
    }
    run(write, "a", 1, "longdouble" if way == "hooked" else "f4", compress=rules.get(way, ROUND))
    errors = np.abs(run.stock(read) - rough(2, 9000)).max(axis=1)
    assert 0 < errors[0] <= 0.01 and errors[1] <= 0.01 and (errors[1] > 0) == (way == "same rule")


def test_a_fortran_programs_file_is_read_by_debians_ncdump_and_stock_h5py(run, build, tmp_path):
    program = build.compile("steps.f90", tmp_path, "-lhdf5_fortran")
    run.command(program, 2, 0, connector=False)
    shutil.move(tmp_path / "x.h5", tmp_path / "stock.h5")
    outcome = run.command(program, 2, 0, compress=ROUND)
    outcome.assert_accelerated()
    expected, found = run.stock(read, "stock.h5"), run.stock(read)
    assert outcome.stderr == "" and 0 < np.abs(found - expected).max() <= 0.01
    assert (tmp_path / "x.h5").stat().st_size < 0.6 * (tmp_path / "stock.h5").stat().st_size
    header, data = debians_dump(run, "-p", "9", "x.h5").split("data:")
    assert 'x:h5jet_lossy = "absolute error at most 0.01"' in header
    assert np.array_equal(np.array(re.findall(r"[\d.]+", data), "f4"), found.ravel())


def write_ocean(path):
    import netCDF4

    with netCDF4.Dataset(path, "w") as file:
        for name, size in [("step", None), ("lev", 700), ("lon", 40)]:
            file.createDimension(name, size)
        for name in ("lev", "lon"):
            file.createVariable(name, "f8", name)[:] = rough(len(file.dimensions[name]))
        steps = file.createVariable("step", "f4", "step")
        sea = file.createVariable("sea", "f4", ("step", "lev", "lon"), fill_value=1e20, zlib=True)
        salt = file.createVariable("salt", "f4", ("step", "lev", "lon"))
        salt.setncatts({"missing_value": np.float32(-99.9), "valid_max": np.float32(33.3)})
        for step in range(3):
            steps[step] = 1234.567 + step
            sea[step] = salt[step] = np.ma.masked_less(rough(700, 40) + step, -20)
        return {name: variable.ncattrs() for name, variable in file.variables.items()}


@pytest.mark.parametrize("option", ["abs=0.05", "bits=9", "digits=3"])
def test_a_netcdf_scripts_file_has_the_same_masks_and_coordinates_for_debians_ncdump(run, option):
    def dumped(path):
        header, data = debians_dump(run, "-p", "9,17", path).split("data:")
        values = {name: text.replace("_", "nan").split(",") for name, text in re.findall(r"(\w+) =([^;]*);", data)}
        return header, {name: np.array(numbers, "f8") for name, numbers in values.items()}

    attributes = run.stock(write_ocean, "stock.nc")
    outcome = run(write_ocean, "x.nc", compress=f"/*=round:{option}")
    outcome.assert_accelerated("/sea")
    assert (outcome.value, outcome.stderr) == (attributes, "")
    (_, expected), (header, found) = dumped("stock.nc"), dumped("x.nc")
    for name in ("step", "lev", "lon"):
        assert np.array_equal(found[name], expected[name])
    for name in ("sea", "salt"):
        assert np.array_equal(np.isnan(found[name]), np.isnan(expected[name]))
        assert 0 < np.nanmax(np.abs(found[name] - expected[name])) <= 0.05
    salt, stock = run.stock(read, "x.nc", "salt"), run.stock(read, "stock.nc", "salt")
    for is_masked in (lambda values: values == np.float32(-99.9), lambda values: values > np.float32(33.3)):
        assert np.array_equal(is_masked(salt), is_masked(stock)) and is_masked(salt).any()
    assert re.findall(r"(\w+):h5jet_lossy", header) == ["sea", "salt"]
