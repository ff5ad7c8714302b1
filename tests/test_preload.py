"""The preloaded library, which switches the connector on for `run`, `env` and `enable()`."""

import os
import re
import shutil
import subprocess
import sys

import capi
import hosts
import numpy as np
import pytest
from ranks import Job, launcher
from support import ROOT, TESTS
from test_python_api import write

# Unlike the installation's, these paths have no space.
H5JET, PRELOAD = ROOT / "target/release/h5jet", ROOT / "target/release/libh5jet_preload.so"
RUN = {"launcher": [H5JET, "run"], "connector": False}
PRELOADED = {"LD_PRELOAD": PRELOAD, "connector": False}
WHEELS = ["h5py", "netCDF4", "tables"]
SHOW_LIBRARIES = r"import re; print(*sorted(set(re.findall(r'libh5jet_(\w+)\.so', open('/proc/self/maps').read()))))"


def compile_c(source, folder, *flags):
    made = folder / source.removesuffix(".c")
    subprocess.run(["cc", TESTS / "programs" / source, "-o", made, *flags, "-ldl"], check=True)
    return made


def test_it_needs_only_libc_and_exports_only_its_entry_points():
    def read(flag):
        return subprocess.check_output(["readelf", "-W", flag, PRELOAD], text=True)

    # The rest are parts of glibc.
    assert set(re.findall(r"NEEDED.*\[(.*?)[.-]", read("--dynamic"))) <= {"libc", "ld", "libpthread", "libdl"}
    assert sorted(re.findall(r"(?:GLOBAL|WEAK) +DEFAULT +\d+ (\S+)", read("--dyn-syms"))) == [
        "_Exit",
        "__asan_default_options",
        "__gmon_start__",
        "_exit",
        "getenv",
        "h5jet_preload_connector",
        "h5jet_preload_watch",
    ]


def test_a_process_without_hdf5_gets_nothing_more(run):
    outcome = run.plain(H5JET, "run", "--report", sys.executable, "-c", f"import ssl; {SHOW_LIBRARIES}")
    assert (outcome.stdout, outcome.stderr) == ("preload\n", "")


def test_getenv_answers_others_as_it_would_have(run):
    program = compile_c("variables.c", run.folder)
    other = compile_c("other_preload.c", run.folder, "-shared", "-fPIC")
    names = ["HDF5_VOL_CONNECTOR", "EARLY", "EARL", "INVENTED"]
    outcome = run.plain(H5JET, "run", "--report", program, *names, LD_PRELOAD=other, EARLYISH="no", EARLY="a=b")
    assert (outcome.stdout.split(), outcome.stderr) == (["unset", "a=b", "unset", "a=b"], "")
    for value in ("", "native"):
        assert run.plain(program, names[0], LD_PRELOAD=PRELOAD, HDF5_VOL_CONNECTOR=value).stdout == f"{value}\n"


@pytest.mark.parametrize("change", [{}, {"HDF5_PLUGIN_PATH": "/nonexistent"}, {"HDF5_PLUGIN_PRELOAD": "::"}], ids=str)
def test_three_wheels_are_accelerated_whatever_a_script_does_to_the_plugin_path(run, change):
    def program(change):
        os.environ.update(change)
        for package in WHEELS:
            write(package, netcdf_filter="zlib")

    outcome = run(program, change, **RUN)
    for package in WHEELS:
        outcome.assert_accelerated(file=f"{package}.h5")
    assert outcome.stderr == ""


def test_hdf5_shows_the_plugin_path_and_ids_of_stock(run, library):
    def program(library):
        import ctypes

        h, count, entry = capi.Hdf5(library), ctypes.c_uint(), ctypes.create_string_buffer(4096)
        seen = [h.Eget_num(0), h.Fget_obj_count(0x1F, 0x1F), h.lib.H5PLsize(ctypes.byref(count))]
        seen += [(h.lib.H5PLget(i, entry, len(entry)), entry.value) for i in range(count.value)]
        h.write(h.create(h.create_file("x.h5"), "x", (16,), (4,)), np.arange(16, dtype="i4"))
        return seen

    run.like_stock(program, library, **RUN).assert_accelerated()


def test_conda_forges_netcdf_finds_the_filters_in_its_own_folder(run):
    tools = (hosts.fetched("netcdf") or pytest.skip(f"no netCDF: {hosts.HOW}")) / "bin"
    numbers = ",".join(str(i // 9) for i in range(3000))
    (run.folder / "in.cdl").write_text(f"netcdf in {{dimensions: n=3000; variables: int x(n); data: x={numbers};}}")
    run.plain(tools / "ncgen", "-o", "in.nc", "in.cdl")
    outcome = run.command(H5JET, "run", tools / "nccopy", "-4", "-F", "x,32015,1", "in.nc", "x.nc", connector=False)
    outcome.assert_accelerated()
    assert outcome.row()["filters"] == ["zstd"]
    assert numbers in "".join(run.plain(tools / "ncdump", "x.nc").stdout.split())


def test_it_works_again_after_h5close(run, build, compiled):
    outcome = run.command(compiled(build), "h5close", **PRELOADED)
    outcome.assert_accelerated("/x")
    outcome.assert_accelerated("/later")
    assert outcome.stderr == "" and run.plain(compiled(build), "verify").stdout == "closed\nlater\nx\n"


def test_an_hdf5_that_is_bound_straight_to_libc_is_accelerated(run, library):
    def program(library):
        import ctypes

        # As Julia loads every library.
        ctypes.CDLL(library, os.RTLD_DEEPBIND)
        h = capi.Hdf5(library)
        h.write(h.create(h.create_file("x.h5"), "x", (16,), (4,)), np.arange(16, dtype="i4"))

    run(program, library, **PRELOADED).assert_accelerated()


@pytest.mark.parametrize("name", ["1.14.0", "2.2"])
def test_enable_reaches_an_hdf5_that_a_c_program_loads_later(run, prefix, name):
    plugins = prefix / "lib/hdf5/plugin"
    flags = [f"-I{prefix}/include", f"-L{plugins}", f"-Wl,-rpath,{plugins}", "-lh5jet_vol"]
    module = hosts.build(name).compile("lifecycle.c", run.folder, "-shared", "-fPIC", "-pthread")
    outcome = run.command(compile_c("late.c", run.folder, *flags), module, "h5close", connector=False)
    outcome.assert_accelerated("/x")
    outcome.assert_accelerated("/later")


def test_enable_reaches_a_later_hdf5_under_any_file_name(run, prefix):
    def program(library):
        import h5jet

        h5jet.enable()
        h = capi.Hdf5(library)
        h.write(h.create(h.create_file("x.h5"), "x", (16,), (4,)), np.arange(16, dtype="i4"))

    original = hosts.library("h5py")
    options = {"PYTHONPATH": hosts.module_path(prefix), "LD_LIBRARY_PATH": os.path.dirname(original)}
    run(program, str(shutil.copy(original, run.folder / "reader.so")), connector=False, **options).assert_accelerated()


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_a_program_built_with_a_sanitizer_is_accelerated(run, sanitizer):
    program = hosts.build("2.2").compile("lifecycle.c", run.folder, "-pthread", f"-fsanitize={sanitizer}")
    outcome = run.command(H5JET, "run", program, "close", connector=False, threads="", ASAN_OPTIONS="detect_leaks=0")
    outcome.assert_accelerated()
    assert outcome.stderr == ""


@pytest.mark.parametrize("outside", [False, True], ids=["mpiexec h5jet run", "h5jet run mpiexec"])
@pytest.mark.parametrize("name", ["mpi", "openmpi"])
def test_mpi_ranks_are_accelerated(run, prefix, tmp_path_factory, name, outside):
    np.zeros(8 << 20, "f4").tofile(run.folder / "input.bin")
    program = Job(run, name, tmp_path_factory.getbasetemp()).compile(ROOT / "scripts/bench/ranks.c")
    ours, mpiexec = [prefix / "bin/h5jet", "run"], launcher(name, 2)
    run.plain(*(ours + mpiexec if outside else mpiexec + ours), program, "rows", report="rank-%p.json")
    ranks = [run.read_report(path.name) for path in run.folder.glob("rank-*.json")]
    assert [rank.total("chunks_encoded") for rank in ranks] == [128, 128]


@pytest.mark.parametrize("name", ["1.12", "1.14.6", "2.2"])
def test_fz_files_can_be_read(run, name):
    frozen = TESTS / "frozen/fz-1.h5"
    dump = [hosts.build(name).bin / "h5dump", "--enable-error-stack", frozen]
    expected = run.plain(*dump, HDF5_PLUGIN_PATH=ROOT / "target/plugins").stdout
    outcome = run.command(H5JET, "run", "sh", "-c", '"$@"', "sh", *dump, connector=False)
    assert (outcome.stdout == expected, outcome.stderr) == (True, "")
    assert outcome.total("chunks_decoded") > 0


@pytest.mark.parametrize("size", [None, 0, 500_000])
def test_without_a_whole_connector_a_program_runs_as_on_stock(run, prefix, compiled, size):
    broken = shutil.copytree(prefix, run.folder / "broken")
    plugin = broken / "lib/hdf5/plugin/libh5jet_vol.so"
    plugin.unlink() if size is None else os.truncate(plugin, size)
    program, preload = compiled(hosts.build("2.2")), broken / "lib/h5jet/libh5jet_preload.so"
    outcome = run.command(program, "close", connector=False, LD_PRELOAD=preload)
    assert (outcome.stderr, outcome.report) == ("", None)
    assert run.plain(program, "verify").stdout == "closed\nx\n"


@pytest.mark.parametrize("word", ["1", " On\r", "TRUE", "yes", "off"])
def test_disable_makes_it_inert(run, word):
    outcome = run.command(sys.executable, "-c", f"import h5py; {SHOW_LIBRARIES}", disable=word, **PRELOADED)
    assert outcome.stdout == ("preload vol\n" if word == "off" else "preload\n")


def test_disable_makes_run_set_nothing_and_a_report_says_so(run):
    settings = {"disable": "1", "HDF5_VOL_CONNECTOR": "native"}
    assert run.plain(H5JET, "run", "--threads", 2, "env", **settings).stdout == run.plain("env", **settings).stdout
    run.plain(H5JET, "run", "--report=r-%p.json", "true", disable=1)
    for said in (
        run.plain(H5JET, "report", *run.folder.glob("r-*.json")).stdout,
        run.plain(H5JET, "run", "--report", "true", disable=1).stderr,
    ):
        assert "H5JET_DISABLE is on" in said and "Nothing was accelerated" in said and "doctor" not in said


@pytest.mark.parametrize("report", ["", "stderr"])
def test_disable_makes_enable_do_nothing_and_a_report_says_so(run, prefix, report):
    script = f"""if 1:
        import os, h5jet, test_python_api
        before = dict(os.environ)
        h5jet.enable(threads=2)
        assert os.environ == before
        {SHOW_LIBRARIES}
        test_python_api.write("h5py")
        print(h5jet.report())
    """
    outcome = run.plain(sys.executable, "-c", script, disable=1, report=report, PYTHONPATH=hosts.module_path(prefix))
    assert outcome.stdout.startswith("vol\n" if report else "\n") and "H5JET_DISABLE is on" in outcome.stdout
    assert ("H5JET_DISABLE is on" in outcome.stderr) == bool(report)
