"""Every filter that hdf5plugin ships or HDF5 has built in, against the reference filter in both directions."""

import hashlib
import itertools
import os
import signal

import capi
import h5py
import hdf5plugin
import hosts
import numpy as np
import pytest
from hdf5plugin import SZ, SZ3, Bitshuffle, Blosc, Blosc2, BZip2, FciDecomp, Sperr, Zfp
from support import PLUGINS

UNKNOWN, SERIAL = "unknown filter, run on the calling thread", "filter needs the calling thread"
PLAIN, NUMBERS = ((50, 130), (16, 70)), ["u1", "i2", "f4", ">f8", "S3", "V24"]


def cases(options, dtypes, shapes=(PLAIN,)):
    return [(dict(each), dtype, *shape) for each, dtype, shape in itertools.product(options, dtypes, shapes)]


ZFP_MODES = [
    Zfp(reversible=True),
    Zfp(rate=5.3),
    Zfp(precision=13),
    Zfp(accuracy=0.02),
    Zfp(minbits=40, maxbits=700, maxprec=20, minexp=-9),
    Zfp(),
]
ZFP_SHAPES = [((301,), (103,)), ((3, 30, 21), (1, 13, 10)), ((9, 10, 11), (5, 6, 7)), ((6, 7, 8, 9), (2, 7, 5, 4))]
CODECS = ["blosclz", "lz4", "lz4hc", "zlib", "zstd"]
BITSHUFFLES = [Bitshuffle(n, cname=codec) for n in (0, 8, 264, 1 << 20) for codec in ("none", "lz4", "zstd")]

# The datasets; the reason why they are forwarded, if they are; and whether the stored bytes are the reference's.
FAMILIES = {
    "lzf": (
        cases([{"compression": "lzf"}, {"compression": "lzf", "shuffle": True, "fletcher32": True}], NUMBERS),
        None,
        False,
    ),
    "bitshuffle": (cases(BITSHUFFLES, NUMBERS, [PLAIN, ((20,), (5,)), ((30_011,), (20_003,))]), None, False),
    "plain bitshuffle": (cases([Bitshuffle(cname="none")], NUMBERS, [((30_011,), (20_003,))]), None, True),
    "blosc": (cases([Blosc(*each) for each in itertools.product(CODECS, (0, 5), range(3))], NUMBERS[1:5]), None, False),
    "snappy": (cases([Blosc("snappy")], ["f4"]), SERIAL, True),
    "blosc2": (cases([Blosc2()], ["f4"]), SERIAL, False),
    "bzip2": (cases([BZip2(1), BZip2(9), {**BZip2(), "shuffle": True}], NUMBERS), None, True),
    "fcidecomp": (cases([FciDecomp()], ["u1", "u2"]), None, True),
    "htj2k": (cases([{"compression": 32033}], ["u2"]), UNKNOWN, True),
    "lz4": (cases([hdf5plugin.LZ4()], NUMBERS), None, False),
    "zstd": (cases([hdf5plugin.Zstd()], NUMBERS), None, False),
    "sperr": (cases([Sperr(rate=8), Sperr(absolute=0.01)], ["f4", "f8"], [((20, 32, 32), (10, 16, 32))]), None, True),
    "sz": (cases([SZ(absolute=0.01)], ["f4"]), SERIAL, False),
    "sz3": (cases([SZ3(absolute=0.01), SZ3(relative=1e-3)], ["f4", "f8"]), None, False),
    "zfp": (cases(ZFP_MODES, ["f4", "f8", "i4", "i8"], ZFP_SHAPES), None, True),
    "szip": (
        cases([{"compression": "szip", "compression_opts": o} for o in [("nn", 8), ("ec", 32)]], NUMBERS[:4]),
        None,
        True,
    ),
    "scaleoffset": (cases([{"scaleoffset": n, "fillvalue": 3} for n in (0, 3)], ["i2", ">i4", "f4", "f8"]), None, True),
}


def sample(dtype, shape):
    """Smooth, but for noise at the start."""
    dtype, rng, count = np.dtype(dtype), np.random.default_rng(1), np.prod(shape)
    if dtype.kind in "SV":
        values = (np.arange(count * dtype.itemsize) // 50 % 7 + 1).astype("u1").view(dtype)
    else:
        values = (60 + 50 * np.sin(np.arange(count) / 40) + rng.random(count)).astype(dtype)
    if dtype.kind != "f" and dtype.itemsize < 4:
        values[: count // 3] = np.frombuffer(rng.bytes(count // 3 * dtype.itemsize), dtype)
    return values.reshape(shape)


def write(path, family):
    with h5py.File(path, "w") as f:
        for i, (options, dtype, shape, chunks) in enumerate(FAMILIES[family][0]):
            f.create_dataset(f"x{i}", data=sample(dtype, shape), chunks=chunks, **options)


def read(path):
    """Each dataset's values, and its chunks as they are stored."""
    with h5py.File(path) as f:
        origins = {name: [tuple(s.start for s in chunk) for chunk in x.iter_chunks()] for name, x in f.items()}
        values = {name: x[...].tobytes() for name, x in f.items()}
        return values, {name: [f[name].id.read_direct_chunk(origin) for origin in origins[name]] for name in f}


def differing(family, ours, theirs):
    return [FAMILIES[family][0][int(name[1:])] for name in theirs if ours[name] != theirs[name]]


def test_the_families_are_all_of_hdf5plugins():
    assert set(hdf5plugin.FILTERS) - {"bshuf"} <= set(FAMILIES)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_reads_what_the_other_wrote(run, family):
    _, reason, same_bytes = FAMILIES[family]
    run.stock(write, "stock.h5", family)
    wrote, (values, chunks) = run(write, "ours.h5", family, threads=16), run.stock(read, "stock.h5")
    read_by_us, (our_values, our_chunks) = run(read, "stock.h5", threads=16), run.stock(read, "ours.h5")
    assert differing(family, our_values, values) == differing(family, read_by_us.value[0], values) == []
    assert not same_bytes or differing(family, our_chunks, chunks) == []
    assert os.path.getsize(run.folder / "ours.h5") <= 1.05 * os.path.getsize(run.folder / "stock.h5")
    for row in wrote.report["datasets"] + read_by_us.report["datasets"]:
        assert list(row["forwarded_because"]) == [reason] * bool(reason)
        assert (row["chunks_encoded"] + row["chunks_decoded"] > 0) == (not reason)


def test_reversible_zfp_keeps_every_bit(run):
    def program(mode):
        bits = np.random.default_rng(0).integers(0, 2**64, (9, 10, 22), "u8")
        bits[:4] >>= np.arange(22, dtype="u8") * 3
        bits.view("f8")[8, :4] = [[np.nan], [np.inf], [-0.0], [5e-324]]
        with h5py.File("x.h5", mode) as f:
            for dtype in ("f4", "f8", "i4", "i8") if mode == "w" else ():
                x = f.create_dataset(dtype, bits.view(dtype).shape, dtype, chunks=(4, 9, 7), **Zfp(reversible=True))
                for i, frame in enumerate(bits.view(dtype)):
                    x[i] = frame
            return [x[...].tobytes() == bits.tobytes() for x in f.values()]

    run(program, "w").assert_accelerated("/f4")
    assert run.like_stock(program, "r").value == [True] * 4


def test_hdf5s_own_filters_store_stocks_very_bytes_on_every_build(run, library):
    def program(library, name):
        h, found = capi.Hdf5(library), []
        file, values = h.create_file(name), np.random.default_rng(0).integers(0, 2**11, (40, 9000), "i4")
        noise = np.random.default_rng(0).integers(-(2**31), 2**31, (20, 9000), "i4")
        h.Tset_precision(narrow := h.Tcopy(h.type("i4")), 17)
        kinds = {"szip": (32, 16), "nbit": (), "scaleoffset": (2, 0), "deflate": (1,), "fletcher32": ()}
        for kind, arguments in kinds.items():
            creation = h.list("DATASET_CREATE", chunk=(2, capi.dims(2, 7000)), **{kind: arguments})
            stored = narrow if kind == "nbit" else h.type("i4")
            dataset = h.Dcreate2(file, kind, stored, h.space(values.shape), 0, creation, 0)
            # szip declines these, and pushes an error each time.
            values[:20] = noise if kind == "szip" else values[20:]
            h.Dwrite(dataset, stored, 0, 0, 0, values)
            h.Dclose(dataset)
            h.Dread(dataset := h.Dopen2(file, kind, 0), stored, 0, 0, 0, back := np.zeros_like(values))
            chunks = [h.read_chunk(dataset, origin) for origin in itertools.product(range(0, 40, 2), (0, 7000))]
            # A packed chunk's last byte is never written.
            found.append((np.array_equal(back, values), [(mask, bytes[:-1], len(bytes)) for mask, bytes in chunks]))
        return found

    outcome = run.like_stock(program, library, "x.h5", threads=16, deflate="exact")
    assert all(right for right, _ in outcome.value) and {chunk[0] for chunk in outcome.value[0][1]} == {0, 1}
    assert [(row["forwarded_because"], row["chunks_encoded"]) for row in outcome.report["datasets"]] == [({}, 40)] * 5


def test_exact_deflate_gives_stocks_very_chunks(run, library):
    def program(library):
        h, found, values = capi.Hdf5(library, plugins=True), [], sample("f4", (50, 30_000))
        file = h.create_file("x.h5")
        before = [(), ((capi.SHUFFLE,),), ((capi.FLETCHER32,), (capi.SHUFFLE,)), ((capi.ZSTD, 1),)]
        for i, (level, first) in enumerate([(1, 0), (0, 1), (4, 1), (6, 2), (9, 1), (1, 3)]):
            filters, chunk = (*before[first], (capi.DEFLATE, level)), (40, 29_000) if i == 0 else (8, 7000)
            dataset = h.create(file, f"x{i}", values.shape, chunk, "f4", filters)
            h.write(dataset, values[:13], (0, 0))
            h.write(dataset, values[13:], (13, 0))
            h.Dflush(dataset)
            origins = itertools.product(*map(range, (0, 0), values.shape, chunk))
            found.append([hashlib.sha1(h.read_chunk(dataset, origin)[1]).hexdigest() for origin in origins])
        return found

    outcome = run.like_stock(program, library, deflate="exact")
    *direct, hooked = outcome.report["datasets"]
    assert [row["chunks_encoded"] for row in direct] == [4, 35, 35, 35, 35] and hooked["route"] == "hooked"
    assert run(program, library).value[2] != outcome.value[2]


@pytest.mark.parametrize("options", [{"compression": "lzf"}, Blosc()], ids=repr)
@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_a_chunk_that_stops_and_starts_compressing_keeps_the_right_mask(run, options, libver):
    def program(options, libver):
        noise, found = np.random.default_rng(0).integers(0, 256, 900, "u1"), []
        shapes = [(900, 900, None), (900, 300, None), (900, 300, (None,)), (900, 900, (None,)), (800, 900, (900,))]
        for i, (count, chunk, maxshape) in enumerate(shapes):
            with h5py.File("x.h5", "a" if i else "w", libver=libver) as f:
                x = f.create_dataset(f"x{i}", (count,), "u1", chunks=(chunk,), maxshape=maxshape, **options)
                for values in (noise, noise // 255, noise, noise[::-1]):
                    x[...] = values[:count]
                    f.flush()
                    found.append((x.id.get_chunk_info(0).filter_mask, np.array_equal(x.astype("f2"), values[:count])))
        return found

    outcome = run.like_stock(program, dict(options), libver)
    assert outcome.value[:4] == [(1, True), (0, True), (1, True), (1, True)] and outcome.total("chunks_encoded") > 20


@pytest.mark.parametrize("number", [32000, 32001])
def test_a_mandatory_filter_that_declines_fails_as_on_stock(run, number):
    def program(number):
        (creation := h5py.h5p.create(h5py.h5p.DATASET_CREATE)).set_filter(number, h5py.h5z.FLAG_MANDATORY)
        with h5py.File("x.h5", "w", rdcc_nbytes=0) as f:
            x = f.create_dataset("x", (900,), "u1", chunks=(300,), dcpl=creation)
            with pytest.raises(OSError, match="filter returned failure"):
                x[:300] = np.random.default_rng(0).integers(0, 256, 300)
            x[300:] = 5
            return x[...].tolist()

    run.like_stock(program, number, write_behind="off").assert_accelerated()


def test_a_snappy_chunk_in_another_blosc_dataset_is_left_to_the_reference(run):
    def program():
        with h5py.File("x.h5", "w") as f:
            snappy = f.create_dataset("snappy", data=np.arange(5000), chunks=(5000,), **Blosc("snappy"))
            x = f.create_dataset("x", (5000,), "i8", chunks=(5000,), **Blosc("lz4"))
            x.id.write_direct_chunk((0,), snappy.id.read_direct_chunk((0,))[1])
            return x[...].tolist()

    assert run(program).value == list(range(5000))


DAMAGE = {
    "cut": lambda stored, rng: stored[: len(stored) // 2],
    "zeros": lambda stored, rng: bytes(len(stored)),
    "noise": lambda stored, rng: stored[:20] + rng.bytes(len(stored) - 20),
}


def damage(family, how):
    options, dtype, _, chunks = FAMILIES[family][0][
        {"bitshuffle": 24, "blosc": 61}.get(family, 1 % len(FAMILIES[family][0]))
    ]
    with h5py.File("x.h5", "w") as f:
        values, rng = sample(dtype, (chunks[0] * 200, *chunks[1:])), np.random.default_rng(0)
        x = f.create_dataset("x", data=values, chunks=chunks, **options)
        for i in range(200):
            mask, stored = x.id.read_direct_chunk(origin := (i * chunks[0], *[0] * len(chunks[1:])))
            x.id.write_direct_chunk(origin, DAMAGE[how](stored, rng), mask)


def fails(whole):
    """Stock HDF5 would stop at the first damaged chunk, so it is given them one at a time."""
    signal.alarm(20 if whole else 4)
    failed = False
    with h5py.File("x.h5") as f:
        for part in [...] * 5 if whole else f["x"].iter_chunks():
            try:
                f["x"][part]
            except OSError:
                failed = True
    return failed


@pytest.mark.parametrize("family", [name for name, (_, reason, _) in FAMILIES.items() if not reason])
def test_many_damaged_chunks_at_once_give_an_error_and_no_crash(run, family):
    ours, survived = family not in ("bzip2", "fcidecomp", "sperr", "sz3", "szip", "scaleoffset"), 0
    for how in DAMAGE:
        run.stock(damage, family, how)
        stock = run(fails, False, connector=False, status=None)
        # SZ3 answers some damage with `exit(0)`, so only a result shows that the filter survived.
        if ours or isinstance(stock.value, bool):
            outcome = run(fails, True, threads=16)
            assert outcome.value or not (stock.value is True or (ours or family == "fcidecomp") and how == "cut"), how
            survived += 1
    assert survived or family in ("sz3", "sperr")


def test_netcdfs_and_pytables_own_plugins(run):
    def program(mode):
        import netCDF4
        import tables

        values, found = sample("f4", (40, 20_000)), []
        with netCDF4.Dataset("x.nc", mode) as f:
            for name in ("bzip2", "szip", "blosc_lz4", "zstd") if mode == "w" else ():
                sizes = [f.createDimension(f"{name}{n}", n) for n in values.shape]
                f.createVariable(name, "f4", sizes, compression=name, chunksizes=(2, 20_000))[...] = values
            found += [np.array_equal(x, values) for x in f.variables.values()]
        with tables.open_file("x.h5", mode) as f:
            for name in ("bzip2", "blosc:zstd") if mode == "w" else ():
                f.create_carray("/", name.replace(":", "_"), obj=values, filters=tables.Filters(3, name))
            return found + [np.array_equal(x.read(), values) for x in f.root]

    plugins = f"{PLUGINS}:{hosts.package('netCDF4') / 'plugins'}"
    wrote, read = (run(program, mode, threads=16, HDF5_PLUGIN_PATH=plugins) for mode in "wr")
    assert wrote.value == read.value == run.stock(program, "r") == [True] * 6
    for name, file in [
        ("bzip2", "nc"),
        ("szip", "nc"),
        ("blosc_lz4", "nc"),
        ("zstd", "nc"),
        ("bzip2", "h5"),
        ("blosc_zstd", "h5"),
    ]:
        wrote.assert_accelerated(f"/{name}", file)
        read.assert_accelerated(f"/{name}", file)
