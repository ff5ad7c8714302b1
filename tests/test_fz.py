"""The FZ filter, through its plugin and through the connector."""

import hashlib
import json
import struct

import capi
import fz_format
import hosts
import numpy as np
import pytest
from support import PLUGINS, TESTS

FZ, FILL, SENTINEL = 40123, -999.25, 1e3
PLUGIN_ALONE = {"connector": False, "HDF5_PLUGIN_PATH": PLUGINS}
FROZEN = TESTS / "frozen"


@pytest.fixture
def module(prefix):
    return {"PYTHONPATH": hosts.module_path(prefix)}


def words(bound, zstd=0, sentinel=np.nan):
    return struct.unpack("<5I", struct.pack("<dId", bound, zstd, sentinel))


def field(shape, dtype="f4", seed=0):
    """Smooth, with a little noise, and some of each value that must be kept exactly."""
    random = np.random.default_rng(seed)
    values = 288 + sum(9 * np.sin(axis / 17) for axis in np.indices(shape)) + random.normal(size=shape) / 50
    values = values.astype(dtype)
    flat = values.reshape(-1)
    flat[flat.size // 3 : flat.size // 2] = FILL
    specials = [np.nan, -np.nan, np.inf, -np.inf, SENTINEL, FILL + 0.001, SENTINEL - 0.001, 3e38]
    flat[random.integers(flat.size, size=24)] = specials * 3
    return values


def assert_within(back, values, bound):
    exact = ~np.isfinite(values) | np.isin(values, [FILL, SENTINEL]) | np.isin(back, [FILL, SENTINEL])
    assert back[exact].astype(values.dtype).tobytes() == values[exact].tobytes()
    assert np.abs(back[~exact].astype("f8") - values[~exact]).max() <= bound


def write(values, chunks, parameters, path="x.h5", dtype=None):
    import h5py

    with h5py.File(path, "w") as file:
        file.create_dataset(
            "x", data=values, dtype=dtype, chunks=chunks, compression=FZ, compression_opts=parameters, fillvalue=FILL
        )


def read(path="x.h5"):
    import h5py

    with h5py.File(path) as file:
        x = file["x"]
        chunks = [x.id.read_direct_chunk(tuple(s.start for s in slices)) for slices in x.iter_chunks()]
        return x[...], chunks


SHAPES = [
    ((50_001,), (7000,)),
    ((301, 203), (100, 203)),
    ((9, 70, 90), (4, 33, 50)),
    ((3, 4, 1, 5, 40, 3), (2, 4, 1, 5, 40, 3)),
]


@pytest.mark.parametrize("dtype, zstd", [("f4", 0), ("f8", 1), (">f4", 1), (">f8", 0)])
@pytest.mark.parametrize("shape, chunks", SHAPES)
def test_the_connector_and_the_plugin_store_and_read_the_same(run, shape, chunks, dtype, zstd):
    values, parameters = field(shape, dtype), words(0.01, zstd, SENTINEL)
    run(write, values, chunks, parameters, "plugin.h5", dtype, **PLUGIN_ALONE)
    outcome = run(write, values, chunks, parameters, "x.h5", dtype)
    outcome.assert_accelerated()
    assert outcome.row()["filters"] == ["fz"]
    (back, stored), ours = run(read, **PLUGIN_ALONE).value, run(read, "plugin.h5")
    ours.assert_accelerated()
    assert_within(back, values, 0.01)
    assert (back.tobytes(), stored) == (ours.value[0].tobytes(), ours.value[1])
    assert sum(len(chunk) for _, chunk in stored) < values.nbytes / 2


@pytest.mark.parametrize("connector", [False, True])
def test_a_hundred_partial_rewrites_of_a_chunk_add_no_error(run, connector):
    def rewrite():
        import h5py

        random, values = np.random.default_rng(1), field((60, 70))
        write(values, values.shape, words(0.05, 0, SENTINEL))
        first, untouched = read()[0], np.ones(values.shape, bool)
        for seed in range(100):
            y, x = random.integers(55, size=2)
            place = np.s_[y : y + 5, x : x + 6]
            with h5py.File("x.h5", "a") as file:
                file["x"][place] = values[place] = field(values.shape, seed=seed)[place] + seed / 7
            untouched[place] = False
        back = read()[0]
        assert_within(back, values, 0.05)
        assert untouched.any() and back[untouched].tobytes() == first[untouched].tobytes()

    outcome = run(rewrite, connector=connector, HDF5_PLUGIN_PATH=PLUGINS)
    assert not connector or outcome.row()["writes"] == {"accelerated": 101, "forwarded": 0}


def test_partial_chunks_are_assembled_and_stored_values_are_read_as_the_file_has_them(run):
    def append():
        import h5py

        values = field((10, 40, 50))
        with h5py.File("x.h5", "w") as file:
            options = {"chunks": (4, 40, 25), "maxshape": (None, 40, 50), "fillvalue": FILL}
            file.create_dataset("x", values.shape, "f4", compression=FZ, compression_opts=words(0.1, 0, 1e3), **options)
            for i, frame in enumerate(values):
                file["x"][i] = frame
            file.flush()
            return values, file["x"][...]

    outcome = run(append)
    outcome.assert_accelerated()
    assert outcome.row()["chunks_encoded"] == 6
    values, seen = outcome.value
    assert_within(seen, values, 0.1)
    assert run(read, **PLUGIN_ALONE).value[0].tobytes() == seen.tobytes()


def test_real_arrays_keep_to_the_bound_and_beat_zfp_and_come_near_sz3(run, shared, module):
    def ratios(path):
        import h5jet
        import h5py
        import hdf5plugin

        values = np.load(path)["values"]
        values = values.reshape(-1, *values.shape[-2:])
        bound = h5jet.FZ(rel=1e-3, data=values).abs
        assert bound == pytest.approx(1e-3 * np.ptp(values))
        filters = [h5jet.FZ(abs=bound), h5jet.FZ(abs=bound, zstd=True), hdf5plugin.Zfp(accuracy=bound)]
        with h5py.File("x.h5", "w") as file:
            for i, options in enumerate([*filters, hdf5plugin.SZ3(absolute=bound)]):
                file.create_dataset(str(i), data=values, chunks=values.shape, **options)
        with h5py.File("x.h5") as file:
            assert_within(file["0"][...], values, bound)
            assert_within(file["1"][...], values, bound)
            return [values.nbytes / x.id.get_storage_size() for x in file.values()]

    paths = [shared / f"arrays/{name}.npz" for name in ("atmosphere", "wind", "terrain")]
    fz, with_zstd, zfp, sz3 = np.prod([run.stock(ratios, path, **module) for path in paths], axis=0) ** (1 / 3)
    assert fz >= 2 * zfp and with_zstd >= 0.85 * sz3


@pytest.mark.parametrize("version", ["1.10", "1.12", "1.14.0", "2.2"])
def test_h5repack_writes_and_h5diff_reads_it_with_only_the_plugin(run, version):
    def plain():
        import h5py

        with h5py.File("plain.h5", "w") as file:
            file["x"] = np.sin(np.arange(60_000) / 99).reshape(200, 300)

    run.stock(plain)
    tools, parameters = hosts.build(version).bin, ",".join(map(str, words(0.01)[:3]))
    repack = [tools / "h5repack", "-l", "CHUNK=64x300"]
    run.command(*repack, "-f", f"UD={FZ},0,3,{parameters}", "plain.h5", "fz.h5", **PLUGIN_ALONE)
    run.command(tools / "h5diff", "-d", 0.01, "plain.h5", "fz.h5", **PLUGIN_ALONE)
    run.command(tools / "h5diff", "-d", 0.005, "plain.h5", "fz.h5", status=1, **PLUGIN_ALONE)
    # The filter comes along with another chunk shape's parameters, and loses nothing more.
    run.command(tools / "h5repack", "-l", "CHUNK=50x70", "fz.h5", "again.h5", **PLUGIN_ALONE)
    run.command(tools / "h5diff", "fz.h5", "again.h5", **PLUGIN_ALONE)
    assert (run.folder / "again.h5").stat().st_size < (run.folder / "plain.h5").stat().st_size / 8


@pytest.mark.parametrize("optional", [0, 1])
@pytest.mark.parametrize("connector", [False, True])
def test_a_bad_bound_type_or_order_is_an_error_at_creation(run, library, connector, optional):
    def attempts(library, optional):
        h = capi.Hdf5(library)
        file, space, errors = h.Fcreate("x.h5", capi.TRUNCATE, 0, 0), h.Screate_simple(1, capi.dims(99), None), []
        half = h.Tcopy(h["T_IEEE_F32LE"])
        h.Tset_ebias(half, 15)
        cases = [("T_IEEE_F32LE", [(FZ, words(bound))]) for bound in (0, -1, np.inf, np.nan)]
        cases += [(name, [(FZ, words(1))]) for name in ("T_STD_I32LE", "T_NATIVE_LDOUBLE", "T_C_S1", half)]
        cases += [("T_IEEE_F64LE", [(first, given), (FZ, words(1))]) for first, given in [(2, ()), (FZ, words(2))]]
        for name, filters in [*cases, ("T_IEEE_F64LE", [(FZ, ())]), ("T_IEEE_F64LE", [(FZ, words(1, 23))])]:
            creation = h.Pcreate(h["P_CLS_DATASET_CREATE_ID"])
            h.Pset_chunk(creation, 1, capi.dims(10))
            for number, parameters in filters:
                h.Pset_filter(creation, number, optional, len(parameters), np.array(parameters, "u4"))
            with pytest.raises(capi.H5Error) as caught:
                h.Dcreate2(file, "x", h[name] if isinstance(name, str) else name, space, 0, creation, 0)
            errors.append(caught.value.args[0][0])
        return errors

    errors = run(attempts, library, optional, connector=connector, HDF5_PLUGIN_PATH=PLUGINS).value
    causes = ["above zero"] * 4 + ["IEEE floats"] * 4 + ["first filter"] * 2 + ["give the bound", "Zstandard level"]
    assert all(cause in error for cause, error in zip(causes, errors, strict=True)), errors


@pytest.mark.parametrize("connector", [False, True])
def test_a_damaged_chunk_is_an_error(run, connector):
    def damage():
        import h5py

        write(field((2, 30, 30)), (1, 30, 30), words(0.1))
        stored = read()[1][0][1]
        for damaged in [stored[:-1], stored[:3], stored + b"\0", stored[:50] + b"\xff" + stored[51:], b"\0" * 9000]:
            with h5py.File("x.h5", "a") as file:
                file["x"].id.write_direct_chunk((0, 0, 0), damaged)
            with h5py.File("x.h5") as file:
                with pytest.raises(OSError, match="fz: .*damaged|filter returned failure"):
                    file["x"][...]
                assert file["x"][1].shape == (30, 30)

    run(damage, connector=connector, HDF5_PLUGIN_PATH=PLUGINS)


@pytest.mark.parametrize("first", [False, True])
def test_importing_the_module_lets_every_package_read_it(run, module, first):
    def readers(first):
        import importlib
        import os

        for name in ["h5jet", "h5py", "netCDF4", "tables"][:: 1 if first else -1]:
            importlib.import_module(name)
        import h5jet
        import h5py
        import netCDF4
        import tables

        values = field((40, 50))
        with h5py.File("x.h5", "w") as file:
            file.create_dataset("x", data=values, fillvalue=FILL, **h5jet.FZ(abs=0.01, zstd=True, sentinel=SENTINEL))
            file.create_dataset("y", data=values, compression=h5jet.FZ(abs=5))
        with h5py.File("x.h5") as a, netCDF4.Dataset("x.h5") as b, tables.open_file("x.h5") as c:
            assert a["y"].id.get_create_plist().get_filter(0)[2][:2] == words(5)[:2]
            b.set_auto_mask(False)
            for x in (a["x"], b["x"], c.root.x):
                assert_within(x[:], values, 0.01)
        assert "HDF5_VOL_CONNECTOR" not in os.environ and "lib/hdf5" not in os.environ.get("HDF5_PLUGIN_PATH", "")

    assert run(readers, first, connector=False, **module).stderr == ""


def test_the_options_are_checked_and_a_share_is_of_the_finite_range(run, module):
    def options():
        from h5jet import FZ

        assert FZ(rel=0.1, data=[np.nan, 2, np.inf, 7]).abs == 0.5
        assert FZ(rel=0.1, data=np.float32([1e20, 2, 7]), sentinel=1e20).abs == 0.5
        assert FZ(rel=0.1, data=np.ma.masked_equal([-999.0, 2, 7], -999)).abs == 0.5
        assert FZ(rel=0.25, data=[-1.6e308, 1.6e308]).abs == 0.8e308
        assert dict(FZ(abs=0.5, zstd=True)) == {"compression": 40123, "compression_opts": words(0.5, 1)[:3]}
        bad = [{"abs": bound} for bound in (0, -1, np.inf, np.nan, True)] + [{}, {"rel": 0.1}, {"abs": 1, "zstd": 23}]
        bad += [{"rel": 0.1, "data": data} for data in ([], [3, 3], [np.nan], ["a"])]
        for arguments in [*bad, {"abs": 1, "rel": 1, "data": [1, 2]}]:
            with pytest.raises(ValueError):
                FZ(**arguments)

    run.stock(options, **module)


@pytest.mark.parametrize("connector", [False, True])
def test_frozen_files_read_as_they_did_and_as_the_format_says(run, connector):
    def digests(path):
        import h5py

        with h5py.File(path) as file:
            for x in file.values():
                parameters = x.id.get_create_plist().get_filter(0)[2]
                if parameters[2] == 0:
                    first = fz_format.decode(parameters, x.id.read_direct_chunk((0,) * x.ndim)[1])
                    assert first.astype(x.dtype).tobytes() == x[next(x.iter_chunks())].tobytes()
            return {name: hashlib.sha256(x[...]).hexdigest() for name, x in file.items()}

    expected = json.loads((FROZEN / "fz-1.json").read_text())
    outcome = run(digests, FROZEN / "fz-1.h5", connector=connector, HDF5_PLUGIN_PATH=PLUGINS)
    assert outcome.value == expected
    for name in expected if connector else ():
        outcome.assert_accelerated(f"/{name}")
