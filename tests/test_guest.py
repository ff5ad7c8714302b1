"""Loading, settings and the report: living quietly in someone else's process."""

import json
import os
import re
import subprocess
import sys

import capi
import h5py
import hosts
import numpy as np
import pytest
from support import PLUGINS, ROOT


def write(name="x"):
    with h5py.File("x.h5", "w") as f:
        f.create_dataset(name, data=np.arange(1 << 20), chunks=(1 << 16,), compression="gzip", shuffle=True)
    return len(os.listdir("/proc/self/task"))


def test_the_library_needs_only_the_c_runtime_and_exports_only_its_entry_points():
    def read(flag):
        return subprocess.check_output(["readelf", "-W", flag, PLUGINS / "libh5jet_vol.so"], text=True)

    needed = re.findall(r"NEEDED.*\[(.*?)[.-]", read("--dynamic"))
    assert set(needed) <= {"libc", "libgcc_s", "ld", "libpthread", "libdl"}
    assert "NODELETE" in read("--dynamic")
    declared = re.findall(r"(?m)^\w.*\b(h5jet_\w+)\(", (ROOT / "include/h5jet.h").read_text())
    expected = [
        "H5PLget_plugin_info",
        "H5PLget_plugin_type",
        *sorted([*declared, "h5jet_vol_redirect", "h5jet_vol_register", "h5jet_vol_wrap_loaded"]),
    ]
    assert sorted(re.findall(r"GLOBAL DEFAULT +\d+ (\S+)", read("--dyn-syms"))) == expected


def test_it_is_silent_and_starts_no_thread_until_there_is_work(run):
    def program():
        with h5py.File("plain.h5", "w") as f:
            f["x"] = np.arange(1 << 20)
        return len(os.listdir("/proc/self/task")), write()

    outcome = run(program, report="", threads=3)
    assert (outcome.value, outcome.stdout, outcome.stderr) == ((1, 3), "", "")
    assert run(write, threads=1).value == 1


def test_workers_take_none_of_the_programs_signals(run):
    def program():
        import signal

        write()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        os.kill(os.getpid(), signal.SIGTERM)
        return signal.sigwait([signal.SIGTERM])

    assert run(program).value == 15


def test_the_default_thread_count_follows_affinity(run):
    def program():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        subprocess.run([sys.executable, "-c", "import h5py"], env={**os.environ, "H5JET_REPORT": "pinned.json"})
        with open("pinned.json") as file:
            return json.load(file)["threads"]

    assert run(program, threads="").value == 1
    assert run(write, threads="", OMPI_COMM_WORLD_LOCAL_SIZE=100_000).report["threads"] == 1


def test_the_default_thread_count_follows_slurm(run):
    def threads(**variables):
        return run(write, threads="", **variables).report["threads"]

    batch = {"SLURM_CPUS_PER_TASK": 1, "SLURM_CPUS_ON_NODE": 100_000}
    assert threads(**batch) == threads()
    assert threads(**batch, SLURM_STEP_TASKS_PER_NODE=1) == 1


def test_the_report_has_its_fixed_keys(run):
    report = run(write, threads=2).report
    (row,) = report["datasets"]
    with h5py.File(run.folder / "x.h5") as f:
        stored = f["x"].id.get_storage_size()
    assert report["threads"] == 2 and 0 < report["peak_bytes"] < 16 << 20
    assert row.pop("seconds_waited") > 0
    assert row == {
        "file": "x.h5",
        "name": "/x",
        "filters": ["shuffle", "deflate"],
        "writes": {"accelerated": 1, "forwarded": 0},
        "reads": {"accelerated": 0, "forwarded": 0},
        "chunks_encoded": 16,
        "chunks_decoded": 0,
        "raw_bytes": 8 << 20,
        "stored_bytes": stored,
        "route": "direct",
        "hooked_because": {},
        "forwarded_because": {},
        "chunk_bytes": 512 << 10,
        "chunks_evicted": 0,
        "chunks_on_device": 0,
        "chunks_by_other_ranks": 0,
        "chunks_by_other_nodes": 0,
        "fetched_bytes": 0,
    }


def test_odd_names_stay_text_in_both_reports(run):
    name = b'a"\n\x1b[2J\xff'
    assert run(write, name).report["datasets"][0]["name"] == '/a"\n\x1b[2J\\xff'
    table = run(write, name, report="stderr").stderr
    assert "\x1b" not in table and len(table.splitlines()) == 3 and "shuffle+deflate" in table


def test_the_report_goes_where_it_was_asked_for(run):
    def program():
        write()
        os.chdir("/")
        return os.getpid()

    assert (run.folder / f"r-{run(program, report='r-%p.json').value}.json").exists()
    assert re.fullmatch(r"h5jet: cannot write the report to /none/r: No such.*\n", run(write, report="/none/r").stderr)


def test_disable_forwards_everything(run):
    outcome = run(write, disable="Yes")
    assert (outcome.value, outcome.row()["forwarded_because"]) == (1, {"disabled": 1})
    assert "Nothing was accelerated" in run(write, disable=1, report=1).stderr


def test_each_bad_setting_gets_one_line_and_its_default(run):
    outcome = run(write, memory="lots", thread=4)
    assert sorted(line.split()[1] for line in outcome.stderr.splitlines()) == ["H5JET_MEMORY=lots", "H5JET_THREAD"]
    outcome.assert_accelerated()


def test_the_log_shows_decisions(run):
    assert "accelerating" in run(write, log="h5jet=debug").stderr
    assert run(write, log="error").stderr == ""


def test_merely_being_on_the_plugin_path_changes_nothing(run, library):
    def program(library):
        h = capi.Hdf5(library)
        errors = [capi.attempt(h.Fopen, "none.h5", 0, 0) for _ in range(2)]
        h.write(h.create(h.create_file("x.h5"), "x", (4,), (2,)), np.arange(4, dtype="i4"))
        return [[line.split("time =")[0] for line in stack] for stack in errors]

    outcome = run(program, library, HDF5_VOL_CONNECTOR="")
    assert outcome.value == run.stock(program, library, HDF5_PLUGIN_PATH=run.folder)
    assert outcome.value[0] and outcome.report["datasets"] == [] and outcome.stderr == ""


def test_the_programs_error_printer_is_kept_and_hears_nothing_of_ours(run, library):
    def program(library):
        import ctypes

        h, heard = capi.Hdf5(library), []
        printer = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: heard.append(1) or 0)
        for number, choose in enumerate([lambda: h.Eset_auto2(0, printer, None), lambda: h.Eset_auto1(printer, None)]):
            choose()
            h.write(dataset := h.create(h.create_file(f"{number}.h5"), "x", (16,), (4,)), np.ones(6, "i4"), (0,))
            h.Dflush(dataset)
            h.read(dataset)
            heard.append(h.Eget_num(0))
            capi.attempt(h.Dclose, 0)
        h.Eset_auto2(0, None, None)
        return heard

    assert run.like_stock(program, library).value == [0, 1, 0, 1]


def test_dimension_scales_keep_their_format_and_no_id_leaks(run):
    def program():
        with h5py.File("x.h5", "w") as f:
            x, scale = (f.create_dataset(name, data=np.arange(9), compression="gzip") for name in "xs")
            scale.make_scale()
            x.dims[0].attach_scale(scale)
            return x.attrs.get_id("DIMENSION_LIST").get_type().encode(), h5py.h5f.get_obj_count(f.id)

    run.like_stock(program).assert_accelerated()


def test_capability_flags_can_be_asked_without_connector_info(run, library):
    def program(library):
        h, flags = capi.Hdf5(library), capi.dims(0)
        h.Pget_vol_cap_flags(h.list("FILE_ACCESS"), flags)
        return int(flags[0])

    assert run.like_stock(program, library).value


@pytest.mark.parametrize("library", ["1.14.6", "2.2"], indirect=True)
def test_another_connector_can_stack_above(run, library):
    def program(library):
        h = capi.Hdf5(library)
        ours = h.VLget_connector_id_by_name("h5jet")
        if hasattr(h.lib, "H5VL_pass_through_register"):
            h.lib.H5VL_pass_through_register()
        file = h.create_file("x.h5", vol=(h.VLget_connector_id_by_name("pass_through"), np.array([ours, 0])))
        h.write(h.create(file, "x", (16,), (4,)), np.arange(16, dtype="i4"))

    run(program, library).assert_accelerated()
    assert run.stock(capi.contents, library, "x.h5") == list(range(16))


def test_conversions_neither_trap_nor_differ_under_the_programs_float_mode(run, library):
    def program(library):
        import ctypes

        h, libm, values = capi.Hdf5(library), ctypes.CDLL("libm.so.6"), np.arange(1, 9) / 10
        dataset = h.create(h.create_file("x.h5"), "x", (8,), (4,), "f4")
        libm.feclearexcept(-1)
        h.write(dataset, np.arange(8.0))
        invalid = libm.fetestexcept(1)
        libm.fesetround(0xC00 if os.uname().machine == "x86_64" else 0xC00000)
        h.write(dataset, values)
        return invalid, h.read(dataset, "f4").tobytes()

    assert run.like_stock(program, library).row()["writes"] == {"accelerated": 2, "forwarded": 0, "hooked": 1}


@pytest.mark.parametrize("when", ["before", "after"])
def test_nothing_is_written_to_a_file_that_took_the_place_of_stderr(run, when):
    script = f"""if 1:
        import os
        {"import h5py" if when == "after" else ""}
        os.close(2)
        with open("mine", "w") as mine:
            import h5py
            h5py.File("x.h5", "w")["nameless"] = range(1000)
        assert os.open("mine", os.O_WRONLY) == 2
    """
    run.command(sys.executable, "-c", script, compress="/temp=gzip", report=1, log="debug", memory="lots")
    assert (run.folder / "mine").read_bytes() == b""


def test_the_report_reaches_stderr_though_the_program_has_closed_it(run):
    def program():
        write()
        os.close(1), os.close(2)

    assert "shuffle+deflate" in run(program, report="stderr").stderr


LEAVINGS = [(how, where) for how in ("throw", "exit", "cancel") for where in ("links", "objects")]


@pytest.mark.parametrize("how, where", [*LEAVINGS, ("cancel", "contiguous"), ("cancel", "chunked")])
def test_a_program_may_leave_a_call_by_an_exception_or_by_ending_its_thread(run, leaving, how, where):
    stock = run.command(leaving, how, where, connector=False, timeout=30)
    outcome = run.command(leaving, how, where, timeout=30)
    assert outcome.stdout == stock.stdout == "flushed 0\n"
    assert outcome.row("/x")["writes"]["accelerated"] == 1
    with h5py.File(run.folder / "x.h5") as file:
        assert (file["x"][...] == 1000).all()


def test_a_thread_that_is_being_cancelled_can_start_hdf5(run, leaving):
    launcher = [ROOT / "target/release/h5jet", "run", "--report=r.json"]
    assert run.plain(*launcher, leaving, "cancel", "start", timeout=30).stdout == "flushed 0\n"
    assert json.loads((run.folder / "r.json").read_text())["datasets"][0]["writes"]["accelerated"] == 1


@pytest.fixture(scope="module")
def leaving(tmp_path_factory):
    """It runs on a wheel's HDF5, which is not thread-safe. One that is would keep its lock when a thread ended."""
    wheel = hosts.library("netCDF4")
    linking = ["-pthread", "-Wl,--as-needed", wheel, f"-Wl,-rpath,{os.path.dirname(wheel)}"]
    return hosts.build("2.2").compile("leaving.cpp", tmp_path_factory.mktemp("leaving"), *linking)
