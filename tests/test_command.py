"""h5jet run, env and doctor."""

import os
import re
import shutil
import signal
import subprocess
import sys

import hosts
import pytest
from support import TESTS

NETCDF_FILTERS = f"{hosts.package('netCDF4')}/plugins/."
SHOW = ["sh", "-c", 'echo "$HDF5_VOL_CONNECTOR|$HDF5_PLUGIN_PATH|$H5JET_THREADS|$H5JET_MEMORY"']


def test_help_has_examples(h5jet):
    for command in [[], ["run"], ["env"], ["doctor"], ["report"]]:
        assert "Examples:" in h5jet(*command, "--help").stdout


def test_run_sets_the_environment_once_and_keeps_the_users_path(h5jet, prefix):
    nested = ["run", "--threads", 5, "--", prefix / "bin/h5jet", "run", "--memory=1.5g", *SHOW]
    shown = h5jet(*nested, HDF5_PLUGIN_PATH="/a::/b c", threads="bad").stdout
    assert shown == f"h5jet|{prefix}/lib/hdf5/plugin:/a:/b c:{NETCDF_FILTERS}|5|1.5g\n"


def test_status_signals_arguments_and_input_pass_through(h5jet, run, prefix):
    h5jet("run", "sh", "-c", "exit 42", status=42)
    h5jet("run", "sh", "-c", "kill -TERM $$", status=-signal.SIGTERM)
    assert h5jet("run", "printf", "%s|", "--threads", "", "--", "a b").stdout == "--threads||--|a b|"
    command = prefix / "bin/h5jet"
    assert run.plain("sh", "-c", 'echo "print(1)" | "$0" run "$1"', command, sys.executable).stdout == "1\n"
    for trap in ("", "trap '' PIPE HUP;"):
        shown = run.plain(
            "sh", "-c", f'{trap} grep SigIgn /proc/self/status; "$0" run grep SigIgn /proc/self/status', command
        )
        assert len(set(shown.stdout.splitlines())) == 1
    assert "check its name" in h5jet("run", "no-such-program", status=127).stderr
    assert "executable" in h5jet("run", TESTS / "support.py", status=126).stderr


@pytest.mark.parametrize(
    "options, variables, words",
    [
        (["--threads", "0"], {}, "--threads.*1 to 1024"),
        (["--memory", "lots"], {}, "--memory.*512M"),
        ([], {"memory": "lots"}, "H5JET_MEMORY=lots is not valid; give a size"),
        ([], {"thread": "4"}, "H5JET_THREAD is not a setting.*H5JET_THREADS"),
        ([], {"HDF5_VOL_CONNECTOR": "async under_vol=0"}, '"async".*unset it'),
        ([], {"HDF5_PLUGIN_PRELOAD": "::"}, "forbids every plugin.*unset it"),
        (["--report", "r.json", "--"], {}, "write --report=r.json"),
        (["--report=none/r.json"], {}, "cannot write the report.*No such file.*writable"),
        (["--report=none/%p.json"], {}, "cannot write the report"),
        ([], {"report": "."}, "cannot write the report.*directory"),
        (["--trace", "none/t.json"], {}, "cannot write the trace"),
    ],
)
def test_a_mistake_stops_run_before_the_program_starts(h5jet, options, variables, words):
    outcome = h5jet("run", *options, "echo", "started", status=2, **variables)
    assert re.search(words, outcome.stderr) and outcome.stdout == ""


@pytest.mark.parametrize(
    "damage, words", [(None, "cannot be read"), (500_000, "is damaged"), ("other", "cannot be loaded")]
)
def test_a_broken_plugin_is_found_before_hdf5_can_crash_on_it(run, prefix, tmp_path, damage, words):
    broken = shutil.copytree(prefix, tmp_path / "broken")
    plugin = broken / "lib/hdf5/plugin/libh5jet_vol.so"
    if damage is None:
        plugin.unlink()
    elif damage == "other":
        subprocess.run(["cc", "-shared", "-x", "c", os.devnull, "-o", plugin], check=True)
    else:
        os.truncate(plugin, damage)
    for command, status in (["run", sys.executable, "-c", "import h5py"], 2), (["env"], 2), (["doctor"], 1):
        outcome = run.plain(broken / "bin/h5jet", *command, status=status)
        assert re.search(f"libh5jet_vol.so {words}.*install h5jet again", outcome.stdout + outcome.stderr)


def test_the_report_survives_a_change_of_directory_and_an_idle_parent_and_replaces_no_data(h5jet, run, compiled):
    (run.folder / "sub").mkdir()
    parent = "import h5py, subprocess, sys; subprocess.run([sys.argv[1], 'close'], cwd='sub')"
    h5jet("run", "--report=report.json", sys.executable, "-c", parent, compiled(hosts.build("2.2")))
    run.read_report().assert_accelerated()
    assert "an HDF5 file" in h5jet("run", "--trace", "sub/x.h5", "true", status=2).stderr


def test_a_program_without_hdf5_leaves_no_earlier_report_in_place(h5jet, tmp_path):
    (tmp_path / "r.json").write_text("stale")
    h5jet("run", "--report=r.json", "true")
    assert "Nothing was accelerated" in h5jet("report", "r.json").stdout


@pytest.mark.parametrize("old", ["1.10", "1.12"])
def test_an_old_hdf5_gets_its_cause_and_remedy_and_the_program_still_runs(h5jet, run, compiled, old):
    program, words = compiled(hosts.build(old)), rf"lifecycle uses HDF5 {old}\.\d.* is not supported.*newer HDF5"
    assert re.fullmatch(rf"h5jet: {words}.*without h5jet.*\n", h5jet("run", "--report=r.json", program, "close").stderr)
    assert run.plain(program, "verify").stdout == "closed\nx\n"
    assert re.search(words, h5jet("report", "r.json").stdout)
    assert re.search(f"PROBLEM +{words}", h5jet("doctor", program, status=1).stdout)


def filter_plugin(build, folder, number):
    folder.mkdir(parents=True, exist_ok=True)
    source, made = TESTS / "programs/filter.c", folder / f"making-{os.getpid()}"
    subprocess.run(["cc", "-shared", "-fPIC", f"-DID={number}", f"-I{build.include}", source, "-o", made], check=True)
    made.replace(folder / f"libtest{number}.so")


@pytest.mark.parametrize("name", ["1.14.6", "2.2"])
def test_filters_on_the_users_path_and_in_the_default_folder_keep_working(h5jet, run, compiled, tmp_path, name):
    build = hosts.build(name)
    if not build.lib.is_relative_to(hosts.TOOLS):
        pytest.skip("the default plugin folder is not ours to write to")
    filter_plugin(build, build.lib / "hdf5/plugin", 301)
    filter_plugin(build, tmp_path / "mine", 302)
    run.plain(compiled(build), "close")
    filters = ["-f", "x:UD=301,0,1,0", "-f", "closed:UD=302,0,1,0"]
    h5jet("run", "--report=report.json", build.bin / "h5repack", *filters, "x.h5", "y.h5", HDF5_PLUGIN_PATH="mine")
    assert [run.read_report().row(name, "y.h5")["filters"] for name in ("/x", "/closed")] == [["301"], ["302"]]
    h5jet("run", build.bin / "h5diff", "x.h5", "y.h5", HDF5_PLUGIN_PATH="mine")


@pytest.mark.parametrize("order", [["h5py", "hdf5plugin", "netCDF4"], ["netCDF4", "h5py", "hdf5plugin"]], ids=str)
@pytest.mark.parametrize("how", ["run", "run with a path", "run a script", "enable"])
def test_the_filters_of_netcdf4_and_hdf5plugin_keep_working(run, prefix, order, how):
    def program(order, enable=False):
        import importlib

        if enable:
            importlib.import_module("h5jet").enable()

        import numpy as np

        modules, values = {name: importlib.import_module(name) for name in order}, np.arange(50_000, dtype="f4") // 50
        h5py, hdf5plugin, netcdf, found = modules["h5py"], modules["hdf5plugin"], modules["netCDF4"], {}
        for path in ("x.nc", f"file://{os.getcwd()}/x.zarr#mode=nczarr,file"):
            with netcdf.Dataset(path, "w") as f:
                f.createDimension("n", len(values))
                f.createVariable("x", "f4", ("n",), compression="zstd")[:] = values
            with netcdf.Dataset(path) as f:
                found[path[:4]] = np.array_equal(f["x"][:], values) and f["x"].filters()["zstd"]
        for name in ("Bitshuffle", "Blosc", "Blosc2", "BZip2", "LZ4", "Zstd"):
            with h5py.File("x.h5", "w") as f:
                f.create_dataset(name, data=values, **getattr(hdf5plugin, name)())
            with h5py.File("x.h5") as f:
                found[name] = np.array_equal(f[name], values) and f[name].id.get_storage_size() < values.nbytes
        return found

    launcher = [prefix / "bin/h5jet", "run"]
    options = {
        "run": {"launcher": launcher},
        "run with a path": {"launcher": launcher, "HDF5_PLUGIN_PATH": run.folder},
        "run a script": {"launcher": [*launcher, "sh", "-c", '"$@"', "sh"]},
        "enable": {"PYTHONPATH": hosts.module_path(prefix)},
    }
    outcome = run(program, order, how == "enable", connector=False, **options[how])
    assert len(outcome.value) == 8 and all(outcome.value.values())
    outcome.assert_accelerated(file="x.nc")


def test_h5py_still_borrows_the_filters_of_a_netcdf4_that_was_imported_first(run, prefix):
    def program():
        import netCDF4  # noqa: I001
        import h5py

        with netCDF4.Dataset("x.nc", "w") as f:
            f.createDimension("n", 1000)
            f.createVariable("x", "i4", ("n",), compression="bzip2")[:] = 7
        with h5py.File("x.nc") as f:
            return int(f["x"][:].sum())

    assert run.like_stock(program, launcher=[prefix / "bin/h5jet", "run"], connector=False).value == 7000


TCL = 'proc setenv {n v} {set ::env($n) $v}; proc prepend-path {n v} {append ::env($n) "+$v"}; source settings'
LUA = (
    'e = {}; function setenv(n, v) e[n] = v end; function prepend_path(n, v) e[n] = "/a+" .. v end; dofile("settings")'
)


@pytest.mark.parametrize(
    "form, tool, script",
    [
        ("sh", "sh", 'eval "$(cat settings)"; printenv HDF5_PLUGIN_PATH'),
        ("csh", "tcsh", "source settings\nprintenv HDF5_PLUGIN_PATH"),
        ("fish", "fish", "source settings; printenv HDF5_PLUGIN_PATH"),
        ("tcl", "tclsh", f"{TCL}; puts $env(HDF5_PLUGIN_PATH)"),
        ("lua", "lua", f"{LUA}; print(e.HDF5_PLUGIN_PATH)"),
    ],
)
def test_env_quotes_any_path_for_its_reader(run, prefix, tmp_path, form, tool, script):
    odd = shutil.copytree(prefix, tmp_path / 'it\'s  "$HOME" `id` [pwd] {a \\n !x *')
    printed = run.plain(odd / "bin/h5jet", "env", "--format", form, "--threads", 3, HDF5_PLUGIN_PATH="/a").stdout
    (tmp_path / "settings").write_text(printed)
    (tmp_path / "script").write_text(script + "\n")
    found, folder = run.plain(hosts.tool(tool), "script", HDF5_PLUGIN_PATH="/a").stdout, odd / "lib/hdf5/plugin"
    assert found == (f"/a+{folder}\n" if form in ("tcl", "lua") else f"{folder}:/a:{NETCDF_FILTERS}\n")
    assert "H5JET_THREADS" in printed


def test_env_switches_a_shell_on(run, prefix, compiled):
    script = 'eval "$("$0" env --report=report.json)" && "$1" close'
    run.plain("sh", "-c", script, prefix / "bin/h5jet", compiled(hosts.build("2.2")))
    run.read_report().assert_accelerated()


def test_doctor_proves_a_round_trip_for_a_program(h5jet, build, compiled):
    lines = h5jet("doctor", compiled(build)).stdout.splitlines()
    assert len(lines) >= 5 and {line.split()[0] for line in lines} == {"ok"}
    assert (
        "usable cores: " in lines[1] and f"({build.lib.resolve()}/libhdf5.so" in lines[2] and "round trip" in lines[3]
    )


def test_doctor_finds_each_hdf5_of_a_python_or_its_script(h5jet, tmp_path):
    (tmp_path / "job").write_text(f"#!{sys.executable}\n")
    for program in (sys.executable, "./job"):
        said = h5jet("doctor", program).stdout
        assert re.findall(r"(\w+) uses HDF5 (\S+)", said) == [
            ("h5py", "2.0.0"),
            ("netCDF4", "2.2.0"),
            ("tables", "1.14.6"),
        ]
        assert said.count("read back equal") == 3


def test_doctor_says_when_there_is_nothing_to_examine_or_nothing_gets_accelerated(h5jet, compiled):
    assert "is not linked to HDF5" in h5jet("doctor", "true", status=1).stdout
    assert "is not found" in h5jet("doctor", "no-such-program", status=1).stdout
    assert "H5JET_DISABLE is on" in h5jet("doctor", compiled(hosts.build("2.2")), disable=1, status=1).stdout
