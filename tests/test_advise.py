"""`h5jet advise`. Its rules are given to a program that writes the same file again, and the result is compared."""

import contextlib
import html.parser
import json
import os
import pty
import re
import shlex
import subprocess
import sys

import h5py
import hdf5plugin
import hosts
import netCDF4
import numpy as np
import pytest
from support import H5JET, environment

HOW_CLOSE = 0.15
PLUGIN_PATH = {"HDF5_PLUGIN_PATH": hdf5plugin.PLUGIN_PATH}
GOALS = {
    "lossless": [],
    "error": ["--error", "1e-3"],
    "bits": ["--bits", "9"],
    "plugins": ["--plugins", "--error=1e-3"],
}
# A filter that stores chunks as they are, and cannot read them back.
BAD_FILTER = """
#include <stdlib.h>
#include <unistd.h>
static size_t filter(unsigned flags, size_t n, const unsigned *values, size_t len, size_t *room, void **bytes) {
    if (flags & 0x100) { write(1, "noise\\n", 6); if (values[0]) for (;;) pause(); else abort(); }
    return len;
}
static struct { int version, id; unsigned encodes, decodes; const char *name; void *can, *set, *filter; }
    class = {1, 32015, 1, 1, "bad", 0, 0, filter};
int H5PLget_plugin_type(void) { return 0; }
void *H5PLget_plugin_info(void) { return &class; }
"""


def field(shape=(200, 300), scale=1.0, seed=0, dtype="f4"):
    """Smooth values with a little noise, within about `scale` of zero."""
    wave = np.sin(np.arange(np.prod(shape)) / 37).reshape(shape)
    return ((0.98 * wave + np.random.default_rng(seed).uniform(-0.02, 0.02, shape)) * scale).astype(dtype)


def noise(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, count, dtype="u1")


def datasets_of(file):
    found = {}
    file.visititems(lambda name, it: found.update({it.name: it}) if isinstance(it, h5py.Dataset) else None)
    return found


def write_again(source, target):
    """Creates each dataset as the file's own program did, and writes the chunks that it wrote."""
    with h5py.File(source) as old, h5py.File(target, "w") as new:
        for name, dataset in datasets_of(old).items():
            name, creation = os.fsencode(name), dataset.id.get_create_plist().copy()
            new.require_group(os.path.dirname(name))
            filters = [creation.get_filter(i)[:3] for i in range(creation.get_nfilters())]
            if not all(h5py.h5z.filter_avail(id) for id, _, _ in filters) or dataset.dtype.hasobject:
                h5py.h5o.copy(old.id, name, new.id, name)
                continue
            if filters:
                creation.remove_filter(h5py.h5z.FILTER_ALL)
            for id, flags, values in filters:
                # These two add parameters of their own.
                creation.set_filter(id, flags, {2: (), hdf5plugin.BSHUF_ID: values[3:]}.get(id, values))
            copy = h5py.Dataset(h5py.h5d.create(new.id, name, dataset.id.get_type(), dataset.id.get_space(), creation))
            for key in {"_FillValue", "missing_value", "valid_range", "valid_min", "valid_max"} & {*dataset.attrs}:
                copy.attrs[key] = dataset.attrs[key]
            origins = []
            if dataset.chunks:
                dataset.id.chunk_iter(lambda chunk, into=origins: into.append(chunk.chunk_offset))
            elif dataset.id.get_storage_size():
                copy[...] = dataset[...]
            for origin in origins:
                part = tuple(slice(start, start + n) for start, n in zip(origin, dataset.chunks, strict=True))
                copy[part] = dataset[part]


class Advisor:
    def __init__(self, run):
        self.run, self.folder = run, run.folder

    def text(self, *arguments, **options):
        return self.run.plain(H5JET, "advise", "--program", sys.executable, *arguments, **options)

    def __call__(self, *arguments, **options):
        return json.loads(self.text("--json", *arguments, **options).stdout)

    def follow(self, advice, file=0):
        """Writes a file again under the rules. Returns the old file and the new."""
        source, target = self.folder / advice["files"][file]["path"], self.folder / f"again-{file}.h5"
        launcher = [H5JET, "run", *shlex.split(advice["option"] or ""), "--"]
        self.run(write_again, source, target, launcher=launcher, connector=False)
        return h5py.File(source), h5py.File(target)

    def check(self, advice, file=0):
        """Asserts that the rules do what was foretold. Returns each dataset's advice, by path."""
        said = {dataset["path"]: dataset for dataset in advice["files"][file]["datasets"]}
        old, new = self.follow(advice, file)
        totals = np.zeros(2)
        for name, before in datasets_of(old).items():
            dataset, after = said[os.fsencode(name).decode(errors="backslashreplace")], new[name]
            size = after.id.get_storage_size()
            totals += dataset["predicted_bytes"], size
            assert dataset["bytes"] == before.id.get_storage_size()
            if dataset["advised"]:
                assert size < dataset["bytes"], name
            else:
                assert after._filters.keys() == before._filters.keys() or not size, name
            if dataset["advised"] and dataset["sampled_bytes"]:
                assert dataset["predicted_bytes"] == pytest.approx(size, rel=HOW_CLOSE), name
            if dataset["error"] or before.nbytes > 1 << 30 or "fz" in (dataset["advised"] or ""):
                continue
            if not (dataset["advised"] or "").startswith("round"):
                assert np.array_equal(after[()], before[()], equal_nan=before.dtype.kind == "f"), name
            elif advice["error"]:
                low, high = dataset["range"]
                is_finite = np.isfinite(before[()])
                assert np.abs(after[()][is_finite] - before[()][is_finite]).max() <= advice["error"] * (high - low)
            else:
                assert np.allclose(after, before, rtol=0.5 ** (advice["bits"] + 1), atol=0, equal_nan=True)
        assert advice["files"][file]["too_small"] or totals[0] == pytest.approx(totals[1], rel=HOW_CLOSE)
        return said


@pytest.fixture
def advise(run):
    return Advisor(run)


@pytest.fixture
def create(tmp_path):
    @contextlib.contextmanager
    def create(name="a.h5", **options):
        with h5py.File(tmp_path / name, "w", **options) as file:
            yield file

    return create


@pytest.fixture
def simple(create):
    with create("simple.h5") as file:
        file["temperature"] = field()
    return "simple.h5"


def lossy_paths(said):
    return {path for path, dataset in said.items() if re.match("round|fz", dataset["advised"] or "")}


@pytest.mark.parametrize("goal", GOALS)
def test_sizes_are_foretold_for_real_files(advise, shared, goal):
    files = sorted((shared / "files").iterdir())
    changed = 0
    for file in files:
        advice = advise(*GOALS[goal], file, status=int("vbz" in file.name), **PLUGIN_PATH)
        changed += sum(bool(dataset["advised"]) for dataset in advise.check(advice).values())
    assert changed >= len(files) // 2


@pytest.mark.parametrize("goal", ["lossless", "error", "plugins"])
@pytest.mark.parametrize("options", [{}, {"chunks": True, "compression": 1}], ids=["contiguous", "chunked"])
def test_sizes_are_foretold_for_real_arrays(advise, create, shared, goal, options):
    with create() as file:
        for path in shared.glob("*/*.npz"):
            file.create_dataset(f"{path.parent.name}/{path.stem}", data=np.load(path)["values"], **options)
    advice = advise(*GOALS[goal], "a.h5")
    said = advise.check(advice)
    assert advice["predicted_bytes"] == pytest.approx(os.path.getsize(advise.folder / "again-0.h5"), rel=HOW_CLOSE)
    assert ({"/arrays/atmosphere", "/arrays/terrain", "/arrays/wind"} <= lossy_paths(said)) == (goal != "lossless")
    needs_plugin = [it for dataset in said.values() for it in dataset["candidates"] if it["readers"] != "any HDF5"]
    assert bool(needs_plugin) == (goal == "plugins")


def test_sizes_are_foretold_for_awkward_layouts(advise, create):
    with create() as file:
        file.create_dataset("edges", data=field((130, 130)), chunks=(128, 128), fillvalue=-1)
        file.create_dataset("padded", data=field((100, 300)), chunks=(4000, 4000), maxshape=(None, None))
        file.create_dataset("checksum", data=field(), chunks=(10, 10), fletcher32=True)
        file.create_dataset("unshuffled", data=field().cumsum().astype(">i8"), chunks=(40,), compression="gzip")
        file["compound"] = np.rec.fromarrays([np.arange(30_000), field((30_000,))])
        half = file.create_dataset("half", (400, 300), "f4", chunks=(20, 300))
        half[200:] = field()
        for name, options in {"sparse": {}, "sparse_deflated": {"compression": 1}}.items():
            sparse = file.create_dataset(name, (10**6, 10**6), "f4", chunks=(100, 100), **options)
            for i in range(5):
                sparse[i * 99_900 : i * 99_900 + 100, 500:600] = field((100, 100), seed=i)
    said = advise.check(advise("a.h5"))
    assert [path for path, dataset in said.items() if not dataset["advised"]] == []
    assert said["/sparse"]["raw_bytes"] == 5 * 100 * 100 * 4


@pytest.mark.parametrize("options", [{}, {"chunks": (1, 256, 1024), "compression": 1}, {"chunks": (40, 256, 1024)}])
def test_a_sample_stands_for_a_dataset_that_varies(advise, create, options):
    with create() as file:
        dataset = file.create_dataset("x", (200, 256, 1024), "i4", **options)
        for i in range(200):
            # A fixed stride could fall in step with this.
            dataset[i] = field((256, 1024), 1e4, i, "i4") if i % 2 and i > 60 else 0
    said = advise.check(advise("--plugins", "a.h5"))["/x"]
    assert said["advised"] and 0 < said["sampled_bytes"] < 0.7 * said["raw_bytes"]


def test_one_wildcard_serves_where_it_can_and_the_text_ends_with_it(advise, create):
    with create() as file:
        for name in "abcde":
            file[name] = field(seed=ord(name))
        file["scalar"], file["tiny"], file["words"] = 1.5, [1, 2, 3], ["a", "b"] * 5000
    before = (advise.folder / "a.h5").read_bytes()
    said = advise.text("a.h5")
    assert said.stderr == "" and (advise.folder / "a.h5").read_bytes() == before
    assert said.stdout.splitlines()[-3].strip() == "--compress '/*=shuffle+deflate'"
    assert re.fullmatch(r"This would save .* KiB \(\d+%\): .* would become .*", said.stdout.splitlines()[-1])
    assert (
        len(re.findall(r"\* shuffle\+deflate +[\d.]+ KiB +1\.\d\d +\d+ MB/s +\d+ MB/s +0 +any HDF5", said.stdout)) == 5
    )
    assert "variable-length" in said.stdout and "/tiny" not in said.stdout
    assert "/tiny" in advise.text("--all", "a.h5").stdout


def test_no_dataset_is_made_larger(advise, create):
    with create() as file:
        for name in "abcdef":
            file[name] = field(seed=ord(name))
        file["noise"], file["small"] = noise(100_000), field((600,))
        file.create_dataset("repeats", data=np.tile(noise(999).astype("f8") / 7, 99), chunks=(999 * 99,), compression=9)
    advice = advise("a.h5")
    said = advise.check(advice)
    assert {path for path, dataset in said.items() if not dataset["advised"]} == {"/noise", "/small", "/repeats"}
    assert advice["rules"].count("=keep") == 3


def test_a_file_with_nothing_to_gain_gets_no_rule(advise, create):
    with create("noise.h5") as file, create("small.h5") as small:
        file["x"], small["x"] = noise(100_000), np.arange(10)
    advice = advise("noise.h5", "small.h5")
    assert (advice["rules"], advice["predicted_bytes"]) == (None, advice["bytes"])
    assert [file["too_small"] for file in advice["files"]] == [False, True]
    assert re.search(r"small.h5: .*too small to matter(.|\n)*No rule", advise.text("noise.h5", "small.h5").stdout)


@pytest.mark.parametrize("goal", ["error", "bits"])
def test_coordinates_stay_exact(advise, create, goal):
    attributes = [{"units": "degrees_north"}, {"units": b"days since 1900"}, {"axis": np.bytes_("X")}]
    attributes += [{"standard_name": "projection_x_coordinate"}, {"calendar": "julian"}]
    with create() as file:
        for name in "data", "XLAT_U", "validTime", "coords/x", "listed", "global", "linked", "_i_table/sorted":
            file[name] = field()
        file["data"].attrs["coordinates"], file.attrs["coordinates"] = "x /listed", "global"
        file["lon"] = file["linked"]
        file["pairs"], file["scale"] = field((30_000, 2)), field((30_000,))
        file["scale"].make_scale()
        file["rising"] = np.sort(field((30_000,)))
        file["falling"] = np.append(np.sort(field((30_000,)))[::-1], np.zeros(99, "f4"))[None]
        for name, own in zip("abcde", attributes, strict=True):
            file.create_dataset(name, data=field()).attrs.update(own)
    assert lossy_paths(advise.check(advise(*GOALS[goal], "a.h5"))) == {"/data"}


def test_netcdf_variables_are_rounded_and_their_coordinates_are_not(advise, tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("x", 300), file.createDimension("y", 200), file.createDimension("n", 5000)
        file.createVariable("x", "f8", ["x"])[:] = field((300,))
        # This shares its name with a dimension, and so is stored under another.
        file.createVariable("n", "f4", ["y", "x"])[:] = field()
        file.createVariable("sst", "f4", ["y", "x"])[:] = np.ma.masked_less(field(), 0)
    said = advise.check(advise("--error", "1e-3", "a.nc"))
    assert lossy_paths(said) == {"/sst", "/_nc4_non_coord_n"}
    assert said["/sst"]["range"] == pytest.approx([0, 1], abs=0.01)


def test_the_range_leaves_out_marks_and_outliers(advise, create):
    def marked(*marks, dtype="f4"):
        values = field(dtype=dtype)
        for i, mark in enumerate(marks):
            values[i * 40 : i * 40 + 30] = mark
        return values

    with create() as file:
        file["special"] = marked(np.nan, np.inf, -np.inf)
        file.create_dataset("fill", data=marked(1.2), fillvalue=1.2)
        file["undeclared"] = marked(-9999, 1e36, -5, dtype=">f8")
        for name, value in {"_FillValue": 1.2, "missing_value": [1.2], "valid_max": 1, "valid_range": [-1, 1]}.items():
            file.create_dataset(name, data=marked(1.2)).attrs[name] = value
        file["mask"] = np.where(field() > 0, -9999, 1.0)
    said = advise.check(advise("--error", "1e-3", "a.h5"))
    assert said.pop("/mask")["notes"] == ["It stays exact: it has too few distinct values to give a range."]
    assert lossy_paths(said) == {*said}
    for path, dataset in said.items():
        assert dataset["range"] == pytest.approx([-1, 1], abs=0.01), path
        assert any("1e36" in note for note in dataset["notes"]) == (path == "/undeclared")


def test_small_values_that_would_become_zero_are_told_of(advise, create):
    with create() as file:
        file["mixed"], file["even"] = np.stack([field(), field(scale=1e-5)]), field()
    notes = {it["path"]: it["notes"] for it in advise("--error", "1e-3", "a.h5")["files"][0]["datasets"]}
    assert notes["/even"] == [] and re.match("50% of its values .* zero; --bits", notes["/mixed"][0])


def test_a_path_in_several_files_gets_the_tightest_bound(advise, create):
    for name, scale in ("a.h5", 1000), ("b.h5", 1):
        with create(name) as file:
            file["x"], file["y"] = field(scale=scale), field(scale=scale)
            if name == "b.h5":
                file["y"].attrs["axis"] = "Y"
    os.link(advise.folder / "a.h5", advise.folder / "same.h5")
    advice = advise("--error", "1e-3", "a.h5", "b.h5", "same.h5")
    (bound,) = re.findall(r"round:abs=([^;]*)", advice["rules"])
    assert 2**-9 <= float(bound) <= 2e-3 and len(advice["files"]) == 2
    assert [lossy_paths(advise.check(advice, file)) for file in (0, 1)] == [{"/x"}] * 2


@pytest.mark.parametrize("shell", ["sh", "bash", "fish", "tcsh"])
def test_the_line_can_be_pasted_whatever_the_names(advise, create, shell):
    names = [
        "it's",
        'a"b',
        "a b ",
        " c",
        "d;e",
        "f=g",
        "h*",
        "i?",
        "j\nk",
        "\x1b[2J",
        "wow!!",
        "$(x)`y`",
        "l\\",
        "é\u202e",
    ]
    names = [*map(os.fsencode, names), b"m\xff\xfe", b"n" * 3000]
    # Wildcards that stand for those characters would match these too.
    others = [b"dxe", b"hx"]
    with create() as file:
        for i, name in enumerate(names):
            file[name] = field(scale=4.0**i)
        for name in others:
            file.create_dataset(name, data=field(scale=1e-3)).attrs["axis"] = "X"
    advice, text = advise("--error", "1e-3", "a.h5"), advise.text("--error", "1e-3", "a.h5").stdout
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", text)
    line = text.splitlines()[-3]
    program = hosts.tool(shell) if shell not in ("sh", "bash") else shell
    pasted = advise.run.plain(program, "-c", f"{H5JET} run {line} -- printenv H5JET_COMPRESS")
    assert pasted.stdout == advice["rules"] + "\n"
    if shell == "sh":
        said = advise.check(advice)
        assert {*said} - lossy_paths(said) == {"/dxe", "/d;e", "/hx", "/h*"}


def test_a_series_gets_one_rule_and_its_exceptions_are_spared(advise, create):
    with create() as file:
        for step in range(400):
            file[f"step{step:03}/u"] = field((64, 128), 1 + step, step)
        file["step007/u"].attrs["axis"] = "X"
    advice = advise("--error", "1e-3", "a.h5")
    said = advise.check(advice)
    assert {*said} - lossy_paths(said) == {"/step007/u"}
    assert re.fullmatch(r"/step007/u=[^;]*;/step\?\?\?/u=round:abs=0\.00[12]\d*", advice["rules"])


def test_rules_stay_within_their_limits(advise, create):
    with create() as file:
        for i in range(300):
            name = "".join(chr(ord("a") + int(digit)) for digit in f"{i:03}")
            file["q" + name + "z" * 900] = field((64, 128), 2.0 ** (i % 40), i)
    advice = advise("--error", "1e-3", "a.h5")
    assert advice["rules"].count(";") == 255 and any("256 rules" in note for note in advice["notes"])
    assert len(lossy_paths(advise.check(advice))) >= 255


def test_datasets_beyond_the_budget_are_estimated_and_never_rounded(advise, create):
    # Each of these costs a large chunk's decoding, and several files share one budget.
    with create() as file:
        first = file.create_dataset("s00", data=field((40_000,)), chunks=(4 << 20,), maxshape=(None,), compression=1)
        for i in range(1, 40):
            file.copy(first, f"s{i:02}")
    for i in range(7):
        with create(f"{i}.h5"):
            pass
    advice = advise("--error", "1e-3", "a.h5", *(f"{i}.h5" for i in range(7)))
    said = advise.check(advice)
    unseen = {path for path, dataset in said.items() if not dataset["range"]}
    assert unseen and lossy_paths(said) and not unseen & lossy_paths(said)
    assert any("too many to sample" in note for note in advice["notes"])


def test_links_are_counted_once_and_other_files_are_not_opened(advise, create, tmp_path):
    # Opening this would block.
    os.mkfifo(tmp_path / "other")
    with create() as file:
        file["g/x"] = field()
        file["same"], file["g/up"], file["g/self"] = file["g/x"], file["/"], file["g"]
        file["soft"], file["dangling"] = h5py.SoftLink("/g/x"), h5py.SoftLink("/nowhere")
        file["away"], file["kind"] = h5py.ExternalLink("other", "/x"), np.dtype("f4")
        file.create_dataset("external", (10**5,), "f4", external=[("other", 0, 4 * 10**5)])
        layout = h5py.VirtualLayout((10**5,), "f4", maxshape=(None,))
        layout[: h5py.h5s.UNLIMITED] = h5py.VirtualSource("other", "x", (10**5,), maxshape=(None,))[
            : h5py.h5s.UNLIMITED
        ]
        file.create_virtual_dataset("virtual", layout)
    (file,) = advise("--error", "1e-3", "--timeout", "20", "--html", "a.html", "a.h5")["files"]
    assert sorted(dataset["bytes"] for dataset in file["datasets"]) == [0, 0, field().nbytes]


def test_files_that_cannot_be_read_are_explained_and_the_others_are_done(advise, simple, tmp_path):
    whole = (tmp_path / simple).read_bytes()
    netCDF4.Dataset(tmp_path / "classic.nc", "w", format="NETCDF3_CLASSIC").close()
    contents = {"empty": b"", "text": b"hello, world", "cut": whole[:50_000], "tree": whole.replace(b"SNOD", b"XXXX")}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    os.mkfifo(tmp_path / "pipe")
    causes = {"missing\x1b": "No such file", ".": "folder", "pipe": "regular", "classic.nc": "nccopy -k nc4"}
    causes |= {"empty": "is empty", "text": "no HDF5 signature", "cut": "truncated", "tree": "damaged.*signature"}
    said = advise.text(*causes, simple, status=1)
    for line, (name, cause) in zip(said.stderr.splitlines(), causes.items(), strict=True):
        assert re.match(f"h5jet: {name.strip(chr(27))}.*{cause}", line)
    assert "--compress" in said.stdout and "\x1b" not in said.stderr
    files = advise(*causes, simple, status=1)["files"]
    assert [file["error"] is None for file in files] == [False] * len(causes) + [True]


def test_datasets_that_cannot_be_read_are_explained_and_left_as_they_are(advise, create, tmp_path):
    with create(userblock_size=1024) as file:
        for name in "abcd":
            file[name] = field()
        file.create_dataset("plugin", data=field(), **hdf5plugin.Zstd())
        file.create_dataset("damaged", (9000,), "f4", chunks=(9000,), compression=4).id.write_direct_chunk((0,), b"bad")
    advice = advise("a.h5", status=1)
    errors = {it["path"]: it["error"] for it in advice["files"][0]["datasets"] if not it["advised"]}
    assert re.search("lacks its filter, zstd.*HDF5_PLUGIN_PATH", errors.pop("/plugin"))
    assert "inflate" in errors.pop("/damaged") and not errors
    assert {*advice["rules"].split(";")} == {"/plugin=keep", "/damaged=keep", "/*=shuffle+deflate"}
    assert "zstd" in advise.text("a.h5", status=1).stdout
    assert "lacks" not in advise.text("a.h5", status=1, **PLUGIN_PATH).stdout


def test_a_crash_or_a_hang_costs_only_that_file(advise, create, simple, tmp_path):
    (tmp_path / "plugins").mkdir()
    compiler = ["cc", "-shared", "-fPIC", "-w", "-xc", "-", "-o", tmp_path / "plugins/libbad.so"]
    subprocess.run(compiler, input=BAD_FILTER, text=True, check=True)
    for hangs, name in enumerate(["crash.h5", "hang.h5"]):
        with create(name) as file:
            file.create_dataset("x", data=field(), compression=hdf5plugin.ZSTD_ID, compression_opts=(hangs,))
    said = advise.text("--timeout", "5", "crash.h5", "hang.h5", simple, status=1, HDF5_PLUGIN_PATH=tmp_path / "plugins")
    assert re.search(r"crash.h5 .*crashed.*SIGABRT.*/x.*\n.*hang.h5 .*no progress for 5 s", said.stderr)
    assert "--compress" in said.stdout and "noise" not in said.stdout + said.stderr


@pytest.mark.parametrize("version", ["1.10", "1.12", "1.14.0", "2.2"])
def test_every_hdf5_gives_the_same_sizes(advise, create, version):
    with create(libver="earliest") as file:
        file.create_dataset("x", data=field(), chunks=(50, 50), compression=4).attrs["coordinates"] = "y"
        file["y"], file["link"] = field(), file["x"]
        file.create_dataset("sparse", (10**9,), "f4", chunks=(10**4,))[50_000:80_000] = field((30_000,))
    arguments = ["advise", "--json", "--error", "1e-3", "a.h5", "--program"]
    theirs = json.loads(advise.run.plain(H5JET, *arguments, hosts.build(version).bin / "h5repack").stdout)
    ours = advise("--error", "1e-3", "a.h5")
    assert theirs["hdf5"].startswith(f"HDF5 {version}")
    assert (theirs["rules"], theirs["predicted_bytes"]) == (ours["rules"], ours["predicted_bytes"])
    assert any("1.14 or later" in note for note in theirs["notes"]) == (version < "1.14")


def test_hdf5_is_found_on_the_path_even_with_h5jet_switched_on(run, simple):
    path = os.path.dirname(sys.executable)
    assert "--compress" in run.plain(H5JET, "run", "--", H5JET, "advise", simple, PATH=path).stdout
    assert "--program" in run.plain(H5JET, "advise", simple, PATH="/nowhere", status=2).stderr
    assert "./none is not found" in run.plain(H5JET, "advise", "--program", "./none", simple, status=2).stderr


def test_bad_options_are_refused(advise, simple):
    values = {"--error": ["0", "1", "-1e-3", "nan", "1%", ""], "--bits": ["0", "53", "-1", "9.5"], "--timeout": ["0"]}
    for option, bad in values.items():
        for value in bad:
            assert re.search(f"{option}.*: give a", advise.text(option, value, simple, status=2).stderr)
    assert "cannot be used with" in advise.text("--error", "0.1", "--bits", "3", simple, status=2).stderr


def test_the_page_never_replaces_data(advise, create, simple, tmp_path):
    with create("other.h5", userblock_size=2048):
        (tmp_path / "link.html").symlink_to(simple)
    (tmp_path / "damaged").write_text("not HDF5 any more")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for page in simple, "link.html", "other.h5", "damaged", ".", "no/a.html":
        assert f"--html {page}: " in advise.text("--html", page, simple, "damaged", status=2).stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_page_stands_alone_and_names_stay_text(advise, create, tmp_path):
    name = "<script>alert(1)<\\script>\"><img src=x onerror='y'>&amp;"
    with create("<b>.h5") as file:
        file[name], file["line"] = np.where(field() > 0.5, np.nan, field()), field((30_000,))
        file["counts"] = field((3, 100, 100), 1000, dtype="i2")
    (tmp_path / "a.html").write_text("an earlier page")
    advise.text("--error", "1e-3", "--html", "a.html", "<b>.h5", "<i>", status=1)
    tags, texts, parser = [], [], html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, pairs: tags.append((tag, dict(pairs))), texts.append
    parser.feed((tmp_path / "a.html").read_text())
    assert {"/" + name, "<b>.h5", "<i>"} <= {*texts}
    assert not {tag for tag, _ in tags} & {"script", "b", "i", "link", "a"}
    # Before, after and their difference for the field, and one picture of the integers.
    sources = [attributes["src"] for _, attributes in tags if "src" in attributes]
    assert len(sources) == len({*sources}) == 4 and all(it.startswith("data:image/png;base64,iVBOR") for it in sources)
    assert [texts.count(title) for title in ("Size against error", "Before", "After")] == [2, 2, 2]


def test_a_terminal_gets_a_progress_bar(simple, tmp_path):
    ours, theirs = pty.openpty()
    command, env = [H5JET, "advise", "--program", sys.executable, simple], environment(False, TERM="xterm")
    with subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while more := terminal.read(4096):
                shown += more
        assert b"Listing [" in shown and b"\x1b" not in process.stdout.read()


@pytest.mark.parametrize("goal", ["error", "bits"])
def test_whole_numbers_flags_and_fields_with_many_marks_stay_exact(advise, goal):
    marked = field(scale=20)
    marked[::7, ::5], marked[1::7, ::5], marked[2::7, ::5] = -9999.9, -8888.8, -7777.7
    with h5py.File(advise.folder / "x.h5", "w") as file:
        for name, values in [("counts", field(scale=9e4).round()), ("quality", field()), ("marked", marked)]:
            file.create_dataset(name, data=values)
        file.create_dataset(
            "basins", data=np.where(field() > 0.9, -999.9, (field(scale=2e6) + 5e6).round()).astype("f4")
        )
        file["quality"].attrs["flag_masks"] = [1, 2, 4]
        file.create_dataset("density", data=field(scale=1e25))
    advice = advise(*GOALS[goal], "x.h5")
    assert [it["path"] for it in advice["files"][0]["datasets"] if "round" in (it["advised"] or "")] == ["/density"]


def test_advice_on_a_file_that_was_written_under_rules_keeps_their_gain_and_rounds_nothing_twice(advise):
    def write():
        with h5py.File("x.h5", "w") as file:
            file.create_dataset("temp", data=field((400, 300)))
            file.create_dataset("rain", data=field((400, 300)))
            file.create_dataset("mask", data=np.zeros((2000, 900), "i4"))

    advise.run(write, compress="rain=round:bits=20;/*=shuffle+deflate")
    advice = advise("--error", "1e-3", "x.h5")
    assert re.fullmatch(r"/temp=round:abs=[\d.e-]+;/\*=shuffle\+deflate", advice["rules"])
    assert any("not repeated here: rain=round:bits=20." in note for note in advice["notes"])
    advise.run(write, compress=f"rain=round:bits=20;{advice['rules']}")
    assert (advise.folder / "x.h5").stat().st_size == pytest.approx(advice["predicted_bytes"], rel=HOW_CLOSE)


def test_a_program_that_reopens_its_file_for_each_row_is_told_of_the_dead_space(advise):
    def write():
        with h5py.File("x.h5", "w") as file:
            for name in "xy":
                file.create_dataset(name, (60, 900), "f4")
        for number, row in enumerate(field((60, 900))):
            with h5py.File("x.h5", "a") as file:
                file["x"][number] = file["y"][number] = row

    advise.run.stock(write)
    advice = advise("x.h5")
    assert any("reopens the file" in note for note in advice["notes"])
    assert any("`keep` rule" in line for line in advise.run(write, compress=advice["rules"]).report["advice"])
    assert any("h5repack frees it" in note for note in advise("x.h5")["notes"])


def test_a_dataset_that_is_best_as_an_earlier_rule_left_it_gets_that_rule_again(advise):
    def write():
        with h5py.File("x.h5", "w") as file:
            file.create_dataset("table", data=np.tile(field((9, 300)), (300, 1)))
            for number in range(6):
                file.create_dataset(f"field{'abcdef'[number]}", data=field(seed=number))
            file.create_dataset("odd", data=[1])
            h5py.h5g.open(file.id, b"/").set_comment(b"odd", rb'h5jet {"rule":"a\u0000=none","given":[]}')

    advise.run(write, compress="table=zstd")
    advice = advise("x.h5", **PLUGIN_PATH)
    advise.run(write, compress=advice["rules"])
    assert (advise.folder / "x.h5").stat().st_size == pytest.approx(advice["predicted_bytes"], rel=HOW_CLOSE)
