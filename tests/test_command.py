"""h5jet run, env and doctor."""

import os
import re
import shutil
import signal
import subprocess
import sys

import hosts
import pytest
from support import PLUGINS, ROOT, TESTS

SHOW = [
    "sh",
    "-c",
    'echo "$LD_PRELOAD|$LD_LIBRARY_PATH|$HDF5_VOL_CONNECTOR|$HDF5_PLUGIN_PATH|$H5JET_THREADS|$H5JET_MEMORY"',
]


def test_help_has_examples(h5jet):
    for command in [[], ["run"], ["env"], ["doctor"], ["report"], ["completions"]]:
        assert "Examples:" in h5jet(*command, "--help").stdout


def test_run_sets_the_environment_once_and_keeps_the_users_values(h5jet, prefix):
    own = {"HDF5_PLUGIN_PATH": "/a::/b c", "LD_PRELOAD": "libm.so.6", "LD_LIBRARY_PATH": "/d"}
    nested = ["run", "--threads", 5, "--", prefix / "bin/h5jet", "run", "--memory=1.5g", *SHOW]
    shown = h5jet(*nested, threads="bad", **own).stdout
    assert shown == f"libh5jet_preload.so:libm.so.6|{prefix}/lib/h5jet:/d||/a::/b c|5|1.5g\n"


def test_a_path_without_spaces_is_preloaded_as_it_is(run):
    built = ROOT / "target/release"
    shown = run.plain(built / "h5jet", "run", *SHOW, LD_PRELOAD="", LD_LIBRARY_PATH="", HDF5_PLUGIN_PRELOAD="::").stdout
    assert shown == f"{built.resolve()}/libh5jet_preload.so|||||\n"


def test_a_path_that_cannot_be_preloaded_is_refused(run, prefix, tmp_path):
    odd = shutil.copytree(prefix, tmp_path / "a b;c")
    assert 'since it has ";"; install h5jet elsewhere' in run.plain(odd / "bin/h5jet", "env", status=2).stderr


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
        ([], {"HDF5_VOL_CONNECTOR": "h5jet"}, "cannot load libh5jet_vol.so from HDF5_PLUGIN_PATH; unset it"),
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
    "damage, words", [(None, "cannot be read"), (5000, "is damaged"), ("other", "cannot be loaded")]
)
@pytest.mark.parametrize("name", ["hdf5/plugin/libh5jet_vol.so", "h5jet/libh5jet_preload.so"])
def test_a_broken_library_is_found_before_the_program_starts(run, prefix, tmp_path, name, damage, words):
    broken = shutil.copytree(prefix, tmp_path / "broken")
    plugin = broken / "lib" / name
    if damage is None:
        plugin.unlink()
    elif damage == "other":
        subprocess.run(["cc", "-shared", "-x", "c", os.devnull, "-o", plugin], check=True)
    else:
        os.truncate(plugin, damage)
    for command, status in (["run", sys.executable, "-c", "import h5py"], 2), (["env"], 2), (["doctor"], 1):
        outcome = run.plain(broken / "bin/h5jet", *command, status=status)
        assert re.search(f"{name} {words}.*install h5jet again", outcome.stdout + outcome.stderr)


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
def test_doctor_says_what_an_old_hdf5_gets(h5jet, compiled, old):
    said = h5jet("doctor", compiled(hosts.build(old))).stdout
    assert re.search(rf"ok +lifecycle uses HDF5 {old}\.\d.* hooked route only, without rules\n.*round trip", said)


def filter_plugin(build, folder, number):
    folder.mkdir(parents=True, exist_ok=True)
    source, made = TESTS / "programs/filter.c", folder / f"making-{os.getpid()}"
    subprocess.run(["cc", "-shared", "-fPIC", f"-DID={number}", f"-I{build.include}", source, "-o", made], check=True)
    made.replace(folder / f"libtest{number}.so")


@pytest.mark.parametrize("name", ["1.14.6", "2.2"])
def test_filters_on_the_users_path_and_in_the_default_folder_keep_working(run, prefix, compiled, tmp_path, name):
    build = hosts.build(name)
    if not build.lib.is_relative_to(hosts.TOOLS):
        pytest.skip("the default plugin folder is not ours to write to")
    filter_plugin(build, build.lib / "hdf5/plugin", 301)
    filter_plugin(build, tmp_path / "mine", 302)
    run.plain(compiled(build), "close")

    def repacked(*launcher, filters, **options):
        arguments = [word for name, number in filters.items() for word in ("-f", f"{name}:UD={number},0,1,0")]
        outcome = run.command(*launcher, build.bin / "h5repack", *arguments, "x.h5", "y.h5", **options)
        run.command(*launcher, build.bin / "h5diff", "x.h5", "y.h5", **options)
        return {name: int(*outcome.row(name, "y.h5")["filters"]) for name in filters}

    both = {"/x": 301, "/closed": 302}
    assert repacked(filters=both, HDF5_PLUGIN_PATH=f"{PLUGINS}:mine") == both
    for filters, path in ({"/x": 301}, {}), ({"/x": 302}, {"HDF5_PLUGIN_PATH": "mine"}):
        assert repacked(prefix / "bin/h5jet", "run", filters=filters, connector=False, **path) == filters


@pytest.mark.parametrize("order", [["h5py", "hdf5plugin", "netCDF4"], ["netCDF4", "h5py", "hdf5plugin"]], ids=str)
@pytest.mark.parametrize("how", ["run", "run a script", "enable", "variables"])
def test_the_filters_of_netcdf4_and_hdf5plugin_keep_working(run, prefix, order, how):
    def program(order, how):
        import importlib

        if how == "enable":
            importlib.import_module("h5jet").enable()

        import numpy as np

        modules, values = {name: importlib.import_module(name) for name in order}, np.arange(50_000, dtype="f4") // 50
        h5py, hdf5plugin, netcdf, found = modules["h5py"], modules["hdf5plugin"], modules["netCDF4"], {}
        # With HDF5_PLUGIN_PATH set, Zarr has only the filters that are on it.
        for path in ["x.nc", f"file://{os.getcwd()}/x.zarr#mode=nczarr,file"][: 1 if how == "variables" else 2]:
            with netcdf.Dataset(path, "w") as f:
                f.createDimension("n", len(values))
                f.createVariable("x", "f4", ("n",), compression="zstd")[:] = values
            with netcdf.Dataset(path) as f:
                found[path[:4]] = np.array_equal(f["x"][:], values) and f["x"].filters()["zstd"]
        # On stock HDF5 too, hdf5plugin takes the Blosc of a netCDF4 that was imported first, which fails in h5py.
        for name in ["Bitshuffle", "Blosc2", "BZip2", "LZ4", "Zstd"] + ["Blosc"] * (order[0] == "h5py"):
            with h5py.File("x.h5", "w") as f:
                f.create_dataset(name, data=values, **getattr(hdf5plugin, name)())
            with h5py.File("x.h5") as f:
                found[name] = np.array_equal(f[name], values) and f[name].id.get_storage_size() < values.nbytes
        return found

    launcher = [prefix / "bin/h5jet", "run"]
    options = {
        "run": {"launcher": launcher},
        "run a script": {"launcher": [*launcher, "sh", "-c", '"$@"', "sh"]},
        "enable": {"PYTHONPATH": hosts.module_path(prefix)},
        "variables": {},
    }
    outcome = run(program, order, how, connector=how == "variables", **options[how])
    assert len(outcome.value) >= 6 and all(outcome.value.values())
    outcome.assert_accelerated(file="x.nc")


def test_zarr_keeps_the_filters_on_a_path_that_holds_the_connector_too(run):
    def program():
        import netCDF4

        with netCDF4.Dataset(f"file://{os.getcwd()}/x.zarr#mode=nczarr,file", "w") as f:
            f.createDimension("n", 1000)
            return f.createVariable("x", "i4", ("n",), compression="zstd").filters()["zstd"]

    assert run(program, HDF5_PLUGIN_PATH=f"{PLUGINS}:{hosts.package('netCDF4')}/plugins").value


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
    assert run(program).value == 7000


TCL = 'proc setenv {n v} {set ::env($n) $v}; proc prepend-path {n v} {append ::env($n) "+$v"}; source settings'
LUA = (
    'e = {}; function setenv(n, v) e[n] = v end; function prepend_path(n, v) e[n] = "/a+" .. v end; dofile("settings")'
)


@pytest.mark.parametrize(
    "form, tool, script",
    [
        ("sh", "sh", 'eval "$(cat settings)"; printenv LD_LIBRARY_PATH'),
        ("csh", "tcsh", "source settings\nprintenv LD_LIBRARY_PATH"),
        ("fish", "fish", "source settings; printenv LD_LIBRARY_PATH"),
        ("tcl", "tclsh", f"{TCL}; puts $env(LD_LIBRARY_PATH)"),
        ("lua", "lua", f"{LUA}; print(e.LD_LIBRARY_PATH)"),
    ],
)
def test_env_quotes_any_path_for_its_reader(run, prefix, tmp_path, form, tool, script):
    odd = shutil.copytree(prefix, tmp_path / 'it\'s  "$HOME" `id` [pwd] {a \\n !x *')
    printed = run.plain(odd / "bin/h5jet", "env", "--format", form, "--threads", 3, LD_LIBRARY_PATH="/a").stdout
    (tmp_path / "settings").write_text(printed)
    (tmp_path / "script").write_text(script + "\n")
    found, folder = run.plain(hosts.tool(tool), "script", LD_LIBRARY_PATH="/a").stdout, odd / "lib/h5jet"
    assert found == (f"/a+{folder}\n" if form in ("tcl", "lua") else f"{folder}:/a\n")
    assert "H5JET_THREADS" in printed and "HDF5_" not in printed
    assert bool(re.search("prepend.path..?LD_PRELOAD", printed)) == (form in ("tcl", "lua"))


COMPLETE = {
    "bash": "source completions; COMP_WORDS=($1); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); "
    '_h5jet h5jet "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; printf "%s\\n" "${COMPREPLY[@]}"',
    "fish": "source completions; complete --do-complete $argv[2]",
}


@pytest.mark.parametrize("shell", COMPLETE)
def test_a_shell_completes_commands_and_options_but_not_hidden_ones(run, h5jet, shell):
    (run.folder / "completions").write_text(h5jet("completions", shell.upper()).stdout)

    def offered(typed):
        said = run.plain(hosts.tool(shell), "-c", COMPLETE[shell], shell, typed).stdout
        return [line.split()[0] for line in said.splitlines()]

    assert offered("h5jet adv") == ["advise"]
    assert offered("h5jet c") == ["completions"]
    assert offered("h5jet run --thr") == ["--threads"]
    assert offered("h5jet run --ranks n") == ["node"]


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


def test_doctor_finds_the_hdf5_of_debians_h5py(h5jet, tmp_path):
    old = hosts.build("1.10").lib
    (folder := tmp_path / "h5py/_debian_h5py_serial").mkdir(parents=True)
    (folder.parent / "__init__.py").touch()
    # Debian links only the modules that call HDF5 directly to it, and h5 is not one of them.
    (folder / "defs.cpython-311-x86_64-linux-gnu.so").symlink_to(old / "libhdf5_hl.so")
    said = h5jet("doctor", sys.executable, PYTHONPATH=tmp_path, LD_LIBRARY_PATH=old).stdout
    assert re.search(r"ok +h5py uses HDF5 1\.10.*hooked route only", said)


def test_doctor_says_when_there_is_nothing_to_examine_or_nothing_gets_accelerated(h5jet, compiled):
    assert re.search("ok +true is not linked to HDF5; if it loads HDF5 later", h5jet("doctor", "true").stdout)
    assert "is not found" in h5jet("doctor", "no-such-program", status=1).stdout
    assert "H5JET_DISABLE is on" in h5jet("doctor", compiled(hosts.build("2.2")), disable=1, status=1).stdout
