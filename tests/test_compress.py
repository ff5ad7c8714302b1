"""H5JET_COMPRESS: rules that choose the filters of an unmodified program's datasets."""

import json
import re
import shutil
import zlib

import capi
import hosts
import numpy as np
import pytest
from support import PLUGINS, ROOT

FZ, RULES = 40123, "/temp*=fz:abs=0.01;/*=shuffle+deflate:3"
PLUGIN_ALONE = {"connector": False, "HDF5_PLUGIN_PATH": PLUGINS}


def smooth(*shape, dtype="f4"):
    return (280 + 20 * np.sin(np.arange(np.prod(shape)) / 77)).reshape(shape).astype(dtype)


def survey(path="x.h5"):
    """Each dataset's filters, chunks and values."""
    import h5py
    import hdf5plugin  # noqa: F401

    found = {}

    def visit(name, x):
        if isinstance(x, h5py.Dataset):
            creation = x.id.get_create_plist()
            found[name] = [creation.get_filter(i)[0] for i in range(creation.get_nfilters())], x.chunks, x[()]

    with h5py.File(path) as file:
        file.visititems(visit)
    return found


def filters_of(run, path="x.h5"):
    return {name: filters for name, (filters, *_) in run(survey, path, **PLUGIN_ALONE).value.items()}


def test_the_first_rule_that_suits_wins_and_the_report_says_what_each_did(run):
    def job():
        import h5py

        with h5py.File("x.h5", "w") as file:
            file.create_dataset("temperature", data=smooth(5, 300, 400))
            file.create_dataset("temp_counts", data=smooth(9000, dtype="i4"))
            file.create_group("g/h").create_dataset(".//wind", data=smooth(9000), chunks=(500,), compression="lzf")
            file["g"].create_dataset("/tempered/x", data=smooth(900, dtype=">f8"), fletcher32=True, shuffle=True)
            file.create_dataset("g/lat", data=smooth(9000))
            assert file["temperature"].chunks is None and file["g/h/wind"].compression == "lzf"

    outcome = run(job, compress=f"lat=keep;{RULES};/never=shuffle")
    found = run(survey, **PLUGIN_ALONE).value
    assert {name: filters for name, (filters, *_) in found.items()} == {
        "temperature": [FZ],
        "temp_counts": [2, 1],
        "g/h/wind": [2, 1],
        "tempered/x": [FZ, 3],
        "g/lat": [],
    }
    assert (found["temperature"][1], found["g/h/wind"][1]) == ((2, 300, 400), (500,))
    for name, (filters, _, values) in found.items():
        error = np.abs(values - smooth(*values.shape, dtype=values.dtype)).max()
        assert 0 < error <= 0.01 if FZ in filters else error == 0
        if filters:
            outcome.assert_accelerated(f"/{name}")
    assert outcome.row("/temperature")["rule"] == "/temp*=fz:abs=0.01"
    assert outcome.report["rules"][1] == {
        "rule": "/temp*=fz:abs=0.01",
        "lossy": True,
        "changed": 2,
        "left_alone": {"not of 32- or 64-bit floats": 1},
    }
    assert outcome.stderr == "h5jet: H5JET_COMPRESS rule /never=shuffle matched nothing that was created\n"


@pytest.mark.parametrize(
    "rules, filters",
    [
        ("*=fz:abs=1;/*=gzip", {"temp": [1], "count": [1]}),
        (RULES, {"temp": [2, 1], "count": [2, 1]}),
        ("/lat=gzip;/*=fz:abs=1", {"temp": [], "count": []}),
        ("/lat=keep;/*=gzip", {"temp": [], "count": []}),
    ],
)
def test_a_dataset_that_is_named_later_gets_only_a_rule_that_is_safe_under_any_name(run, rules, filters):
    def job():
        import h5py

        with h5py.File("x.h5", "w") as file:
            file["temp"], file["count"] = smooth(9000), smooth(9000, dtype="i2")

    assert run(job, compress=rules).stderr.count("created without a name") == 1
    assert filters_of(run) == filters


def test_a_dataset_in_a_group_that_is_named_later_has_no_name_either(run):
    def job():
        import h5py

        with h5py.File("x.h5", "w") as file:
            (group := file.create_group(None)).create_dataset("x", data=smooth(9000))
            file["precious"] = group

    run(job, compress="/precious/*=keep;/*=fz:abs=1")
    assert filters_of(run) == {"precious/x": []}


def test_a_lossy_rule_spares_pytables_indexes(run):
    def job():
        import tables

        rows = np.rec.fromarrays([np.random.default_rng(0).integers(2000, size=100_000) / 7], names="temp")
        with tables.open_file("x.h5", "w") as file:
            file.create_table("/", "obs", rows).cols.temp.create_index(filters=tables.Filters(1))
        with tables.open_file("x.h5") as file:
            return len(file.root.obs.read_where("temp == wanted", {"wanted": rows.temp[0]}))

    assert "in a PyTables index" in run.like_stock(job, compress="/*=fz:abs=0.01").report["rules"][0]["left_alone"]


def test_a_dataset_that_was_to_be_contiguous_reads_zeros_where_unwritten_and_cannot_shrink(run, library):
    def job(library):
        h, back = capi.Hdf5(library), np.full(600_000, 9, "i4")
        file, creation = h.Fcreate("x.h5", capi.TRUNCATE, 0, 0), h.Pcreate(h["P_CLS_DATASET_CREATE_ID"])
        h.Pset_fill_time(creation, 1)
        x = h.Dcreate2(file, "x", h["T_STD_I32LE"], h.Screate_simple(1, capi.dims(len(back)), None), 0, creation, 0)
        h.write(x, np.ones(5, "i4"), [0])
        h.Dread(x, h["T_STD_I32LE"], 0, 0, 0, back)
        with pytest.raises(capi.H5Error, match="contiguous storage"):
            h.Dset_extent(x, capi.dims(9))
        h.Dclose(x), h.Fclose(file)
        return back.sum()

    run.like_stock(job, library, compress="x=gzip").assert_accelerated()


def test_each_filter_can_be_chosen(run):
    chosen = {"zstd:5": [32015], "shuffle+lz4": [2, 32004], "lzf": [32000], "bzip2+fletcher32": [307, 3], "none": []}
    chosen |= {"bitshuffle": [32008], "bitshuffle:zstd": [32008], "blosc:zstd": [32001], "fz:abs=.4+gzip": [FZ, 1]}

    def job(count):
        import h5py
        import hdf5plugin  # noqa: F401

        with h5py.File("x.h5", "w") as file:
            for i in range(count):
                file.create_dataset(str(i), data=smooth(20_000).round(), compression="gzip")
            return [x.id.get_storage_size() for x in file.values()]

    outcome = run(job, len(chosen), compress=";".join(f"/{i}={filters}" for i, filters in enumerate(chosen)))
    found = run(survey, **PLUGIN_ALONE).value.values()
    for (filters, _, values), expected, size in zip(found, chosen.values(), outcome.value, strict=True):
        # Most gain a checksum, since the program asked for another filter.
        assert filters in (expected, [*expected, 3]) and np.array_equal(values.round(), smooth(20_000).round())
        assert size < values.nbytes / 3 or not expected


def test_what_cannot_be_filtered_is_left_alone_and_errors_stay_errors(run):
    def job():
        import h5py
        from h5py import h5d, h5p, h5s, h5t

        def low_level(name, change, space=None):
            change(creation := h5p.create(h5p.DATASET_CREATE))
            return h5d.create(file.id, name, h5t.NATIVE_FLOAT, space or h5s.create_simple((2000,)), creation)

        with h5py.File("x.h5", "w") as file:
            file["scalar"], file["null"], file["empty"], file["tiny"] = 1.5, h5py.Empty("f4"), smooth(0, 9), smooth(9)
            file["words"] = ["a"] * 900
            file.create_dataset("external", data=smooth(2000), external=[("raw", 0, 8000)])
            file.create_dataset("scaled", data=smooth(2000), scaleoffset=2)
            layout = h5py.VirtualLayout((2000,), "f4")
            layout[:] = h5py.VirtualSource(file["scaled"])
            file.create_virtual_dataset("virtual", layout)
            low_level(b"compact", lambda creation: creation.set_layout(h5d.COMPACT))
            assert low_level(b"early", lambda creation: creation.set_alloc_time(h5d.ALLOC_TIME_EARLY)).get_offset()
            errors = []
            for name, space in [(b"tiny", None), (b"grows", h5s.create_simple((2000,), (3000,)))]:
                with pytest.raises(ValueError) as caught:
                    low_level(name, id, space)
                errors.append(str(caught.value))
        return errors, {name: found[:2] for name, found in survey().items()}

    outcome = run.like_stock(job, compress="/*=fz:abs=1;/*=deflate")
    assert [rule["changed"] for rule in outcome.report["rules"]] == [0, 0]
    assert "changed 0 datasets; left alone: " in outcome.stderr


@pytest.mark.parametrize(
    "rules, said",
    [
        (
            "/a=keep;/b=fz:abs=0;/*=fz:abs=9",
            r"H5JET_COMPRESS=.* is not valid; give fz first, with a bound.*\(ignored\)",
        ),
        (
            "/*=shuffle+zstd;/*=deflate",
            r".*rule /\*=shuffle\+zstd left /a as it was: this HDF5 lacks the zstd filter.*",
        ),
    ],
)
def test_a_bad_rule_or_a_missing_filter_changes_nothing_and_says_so(run, rules, said):
    def job():
        import h5py

        with h5py.File("x.h5", "w") as file:
            file.create_dataset("a", data=smooth(9000))
            file.create_dataset("b", data=smooth(9000), compression="lzf")

    assert re.fullmatch(f"h5jet: {said}", run(job, compress=rules).stderr.splitlines()[0])
    assert filters_of(run) == {"a": [], "b": [32000]}


def test_the_command_takes_rules_and_refuses_bad_ones(run, h5jet, compiled):
    program = compiled(hosts.build("2.2"))
    assert "give filters from" in h5jet("run", "--compress", "/*=zsdt", program, "close", status=2).stderr
    outcome = h5jet("run", "--report", "--compress", "/x=gzip:1", "--compress", "/y=fz:abs=1", program, "close")
    assert "rule /x=gzip:1 changed 1 dataset\n" in outcome.stderr
    assert "rule /y=fz:abs=1, which is lossy, matched nothing" in outcome.stderr
    assert filters_of(run) == {"closed": [2, 1], "x": [1, 3]}


@pytest.mark.parametrize("rule", ["fz:abs=0.01", "shuffle+deflate", "none", "blosc"])
@pytest.mark.parametrize("asked", [(), (1,), (2, 1)])
def test_a_program_that_writes_its_own_chunks_stays_right(run, library, asked, rule):
    def job(library, asked):
        h, values = capi.Hdf5(library, plugins=True), smooth(5, 2, 500)
        values[1] = np.random.default_rng(0).normal(size=(2, 500)) * 1e30

        def put(x, i, mask=0, frames=None):
            data = (values[i] if frames is None else frames).view("u1").reshape(-1, 4)
            data = (data.T if 2 in asked else data).tobytes()
            data = zlib.compress(data) if 1 in asked and not mask else data
            h.Dwrite_chunk(x, 0, mask, capi.dims(2 * i, 0), len(data), data)

        file, creation = h.Fcreate("x.h5", capi.TRUNCATE, 0, 0), h.Pcreate(h["P_CLS_DATASET_CREATE_ID"])
        h.Pset_chunk(creation, 2, capi.dims(2, 500))
        for number in asked:
            h.Pset_shuffle(creation) if number == 2 else h.Pset_deflate(creation, 6)
        space = h.Screate_simple(2, capi.dims(7, 500), capi.dims(capi.UNLIMITED, 500))
        x = h.Dcreate2(file, "x", h["T_IEEE_F32LE"], space, 0, creation, 0)
        h.Dwrite(x, h["T_IEEE_F32LE"], 0, 0, 0, np.ones((7, 500), "f4"))
        put(x, 0)
        put(x, 1, frames=values[0])
        put(x, 1)
        put(x, 2, mask=1 << len(asked) - 1 if asked else 0)
        # Half of it lies beyond the extent for now.
        put(x, 3)
        h.Oset_comment(x, "the program's own")
        h.Dclose(x), h.Fclose(file)
        file = h.Fopen("x.h5", capi.READ_WRITE, 0)
        x = h.Dopen2(file, "x", 0)
        assert h.Pget_nfilters(h.Dget_create_plist(x)) == len(asked)
        h.Dset_extent(x, capi.dims(10, 500))
        put(x, 4)
        back = np.zeros_like(values)
        h.Dread(x, h["T_IEEE_F32LE"], 0, 0, 0, back)
        h.Dclose(x), h.Fclose(file)
        return values, back

    values, seen = run(job, library, asked, compress=f"x={rule}").value
    filters, _, stored = run(survey, **PLUGIN_ALONE).value["x"]
    assert [number for number in filters if number != 3] == {"fz": [FZ], "sh": [2, 1], "no": [], "bl": [32001]}[
        rule[:2]
    ]
    assert np.array_equal(seen.ravel(), stored.ravel())
    assert np.abs(seen - values).max() <= (0.01 if FZ in filters else 0)


def test_direct_calls_that_cannot_be_honoured_fail_with_the_remedy_and_lose_nothing(run):
    def job():
        import h5py

        with h5py.File("x.h5", "w") as file:
            x = file.create_dataset("x", data=smooth(2000), chunks=(1000,), compression="gzip")
            file["y"], packed = smooth(2000), zlib.compress(bytes(4000))
            calls = [lambda: x.id.read_direct_chunk((0,)), lambda: file["y"].id.write_direct_chunk((0,), bytes(8000))]
            for offset, data in [(0, b"junk"), (0, zlib.compress(bytes(8))), (5, packed), (2000, packed)]:
                calls.append(lambda offset=offset, data=data: x.id.write_direct_chunk((offset,), data))
            for call in calls:
                with pytest.raises(Exception, match=r"rule /\*=shuffle\+deflate changed.*put /[xy]=keep first"):
                    call()
        with h5py.File("x.h5") as file:
            assert file["x"].shuffle
            assert np.array_equal(file["x"], smooth(2000)) and np.array_equal(file["y"], smooth(2000))

    run(job, compress="/*=shuffle+deflate")


def test_a_frozen_record_still_tells_how_direct_chunks_come(run):
    def job():
        import h5py

        with h5py.File("x.h5", "a") as file:
            file["x"].id.write_direct_chunk((0,), zlib.compress(smooth(1000)))

    shutil.copy(ROOT / "tests/frozen/rule-1.h5", run.folder / "x.h5")
    run(job, compress="/other=deflate")
    filters, _, values = run(survey, **PLUGIN_ALONE).value["x"]
    assert filters == [2, 1] and np.array_equal(values, smooth(1000))


def test_a_fortran_program_gives_a_file_that_the_plugin_alone_reads_within_the_bound(run, build, tmp_path):
    program = build.compile(ROOT / "examples/simulation.f90", tmp_path, "-lhdf5_fortran", "-ffpe-trap=invalid,overflow")
    run.command(program, connector=False)
    shutil.move(tmp_path / "simulation.h5", tmp_path / "stock.h5")
    outcome = run.command(program, compress="/temp*=fz:abs=0.01")
    outcome.assert_accelerated("/temperature")
    assert outcome.stderr == "" and filters_of(run, "simulation.h5") == {"temperature": [FZ, 3]}

    def remove_label():
        import h5py

        with h5py.File("simulation.h5", "a") as file:
            del file["temperature"].attrs["h5jet_lossy"]

    # This h5diff cannot be told to pass over an attribute.
    run.stock(remove_label)
    run.command(hosts.build("1.10").bin / "h5diff", "-d", 0.01, "stock.h5", "simulation.h5", **PLUGIN_ALONE)


def test_a_netcdf_script_gives_a_file_that_the_plugin_alone_reads_within_the_bound(run):
    def write():
        import netCDF4

        values = np.ma.masked_greater(smooth(12, 60, 80), 299)
        with netCDF4.Dataset("x.nc", "w") as file:
            for name, size in [("time", None), ("lat", 60), ("lon", 80)]:
                file.createDimension(name, size)
            file.createVariable("time", "f8", ("time",))[:] = np.arange(12) / 7
            file.createVariable("temp", "f4", ("time", "lat", "lon"), zlib=True, fill_value=280.0)[:6] = values[:6]
            file.createGroup("g").createVariable("temp_mean", "f8", ("lat", "lon"))[:] = values[0]
        with netCDF4.Dataset("x.nc", "a") as file:
            for step in range(6, 12):
                file["temp"][step] = values[step]

    def read():
        import netCDF4

        with netCDF4.Dataset("x.nc") as file:
            assert file["temp"].dimensions == ("time", "lat", "lon") and set(file["temp"].ncattrs()) - {
                "h5jet_lossy"
            } == {"_FillValue"}
            return [file[name][:] for name in ("time", "temp", "g/temp_mean")]

    run.stock(write)
    expected, outcome = run.stock(read), run(write, compress="temp*=fz:abs=0.01,zstd;/*=shuffle+zstd:3")
    outcome.assert_accelerated("/temp")
    for back, values, bound in zip(
        run(read, HDF5_PLUGIN_PATH=f"{PLUGINS}:{hosts.package('netCDF4')}/plugins", connector=False).value,
        expected,
        [0, 0.01, 0.01],
        strict=True,
    ):
        assert np.array_equal(back.mask, values.mask) and np.abs(back - values).max() <= bound
    filters = filters_of(run, "x.nc")
    assert (filters["time"], filters["temp"], filters["g/temp_mean"]) == ([2, 32015, 3], [FZ, 3], [FZ])


def test_files_on_an_mpi_driver_are_left_alone(run, tmp_path):
    build = hosts.build("mpi")
    launcher = [build.bin / "mpiexec", "-launcher", "fork", "-hosts", "127.0.0.1", "-n", 2]
    run.command(*launcher, build.compile("collective.c", tmp_path, "-lmpi"), report="rank-%p.json", compress="*=gzip")
    merged = [json.loads(path.read_text())["rules"][0]["left_alone"] for path in tmp_path.glob("rank-*.json")]
    assert merged == [{"on an MPI driver": 1}] * 2
