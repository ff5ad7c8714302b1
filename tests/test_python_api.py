"""h5jet.enable() and h5jet.report()."""

import importlib
import os
import shutil
import subprocess
import sys

import hosts
import numpy as np
import pytest
from support import ROOT, TESTS


@pytest.fixture
def script(run, prefix):
    """Calls a function in a Python that has the module, and none of our variables."""
    plain = {"connector": False, "report": "", "threads": "", "PYTHONPATH": hosts.module_path(prefix)}
    return lambda function, *arguments, **options: run(function, *arguments, **{**plain, **options})


def write(package, name="x", netcdf_filter="zstd"):
    module, values = importlib.import_module(package), np.arange(1 << 18, dtype="i4")
    if package == "h5py":
        with module.File("h5py.h5", "w") as f:
            f.create_dataset(name, data=values, compression="gzip")
    elif package == "netCDF4":
        with module.Dataset("netCDF4.h5", "w") as f:
            f.createDimension("n", len(values))
            f.createVariable(name, "i4", ("n",), compression=netcdf_filter)[:] = values
    else:
        with module.open_file("tables.h5", "w") as f:
            f.create_carray("/", name, obj=values, filters=module.Filters(3))


def raised(function, **options):
    try:
        function(**options)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


@pytest.mark.parametrize("imported", [[], ["h5py"], ["netCDF4", "tables"], ["h5py", "netCDF4", "tables"]], ids=str)
def test_enable_works_before_and_after_imports(script, imported):
    def program(imported):
        import h5jet

        for package in imported:
            write(package)
        h5jet.enable(threads=3, memory="64M")
        for package in ("h5py", "netCDF4", "tables"):
            write(package)
        return dict(h5jet.report())

    outcome = script(program, imported)
    outcome.report = outcome.value
    for package in ("h5py", "netCDF4", "tables"):
        outcome.assert_accelerated(file=f"{package}.h5")
    assert (outcome.report["threads"], outcome.stderr) == (3, "")


def test_enable_refuses_while_a_file_is_open_and_changes_nothing(script):
    def program():
        import h5jet
        import h5py

        with h5py.File("open.h5", "w"):
            refusal, variable = raised(h5jet.enable, threads=5), subprocess.getoutput("env | grep -c H5JET_THREADS=5")
        unready = raised(h5jet.report)
        h5jet.enable()
        with h5py.File("open.h5", "w"):
            h5jet.enable(threads=7)
        return refusal, variable, unready, h5jet.report()["threads"]

    refusal, variable, unready, threads = script(program).value
    assert refusal.startswith("Error: HDF5 2.") and "files open" in refusal and "close them" in refusal
    assert (variable, threads) == ("0", 7) and "call h5jet.enable()" in unready


def test_bad_values_and_another_connector_are_refused(script):
    def program():
        import h5jet

        bad = [{"threads": 0}, {"threads": 2000}, {"threads": "2"}, {"memory": "lots"}, {"memory": -1}, {"memory": 0}]
        return [raised(h5jet.enable, **options) for options in [*bad, {"threads": np.int64(2), "memory": 1e9}]]

    found = script(program).value
    assert [text and text.split(":")[0] for text in found] == [
        *["ValueError"] * 2,
        "TypeError",
        *["ValueError"] * 3,
        None,
    ]
    assert "unset it" in script(program, HDF5_VOL_CONNECTOR="native").value[-1]


@pytest.mark.parametrize("is_loaded", [False, True])
def test_an_old_hdf5_is_accelerated_whether_it_is_loaded_before_or_after(script, is_loaded):
    def program(library, is_loaded):
        import capi
        import h5jet
        import numpy as np

        if is_loaded:
            capi.Hdf5(library)
        h5jet.enable()
        h = capi.Hdf5(library)
        h.write(x := h.create(h.create_file("x.h5"), "x", (64, 4096), (8, 4096)), np.ones((64, 4096), "i4"))
        h.Dclose(x)
        return [(row["route"], row["chunks_encoded"]) for row in h5jet.report()["datasets"]]

    old = hosts.library("1.10")
    assert script(program, old, is_loaded, LD_LIBRARY_PATH=os.path.dirname(old)).value == [("hooked", 8)]


@pytest.mark.parametrize("name", ["hdf5/plugin/libh5jet_vol.so", "h5jet/libh5jet_preload.so"])
def test_a_missing_library_is_named(script, prefix, tmp_path, name):
    def program():
        import h5jet

        return raised(h5jet.enable)

    broken = shutil.copytree(prefix, tmp_path / "broken")
    (broken / "lib" / name).unlink()
    refusal = script(program, PYTHONPATH=hosts.module_path(broken)).value
    assert f"{name} is missing" in refusal and "install h5jet again" in refusal


def test_children_inherit_it(script, run):
    def program():
        import h5jet

        h5jet.enable(threads=5)
        child = [sys.executable, "-c", "import test_python_api as t; t.write('h5py')"]
        subprocess.run(child, env={**os.environ, "H5JET_REPORT": "report.json"}, check=True)
        return subprocess.getoutput("env | grep HDF5_")

    assert script(program).value == ""
    run.read_report().assert_accelerated()
    assert run.read_report().report["threads"] == 5


@pytest.mark.parametrize("how", ["variables", "run", "env"])
def test_the_report_shows_as_a_table_when_only_the_environment_selects_the_connector(script, prefix, how):
    def program():
        import h5py  # noqa: F401, I001
        import h5jet

        write("h5py", "<b>&\x1b")
        report = h5jet.report()
        return report["datasets"][0]["name"], str(report), report._repr_html_()

    # The module is not part of an installation, so it must find the plugin that the environment selects.
    launcher = {
        "run": [prefix / "bin/h5jet", "run"],
        "env": ["sh", "-c", 'eval "$("$0" env)"; "$@"', prefix / "bin/h5jet"],
    }
    options = {
        "launcher": launcher.get(how, []),
        "connector": how == "variables",
        "PYTHONPATH": f"{ROOT}/python:{TESTS}",
    }
    name, text, html = script(program, **options).value
    assert name == "/<b>&\x1b" and "h5py.h5:/<b>&\\u{1b}  deflate" in text
    assert "<td>h5py.h5:/&lt;b>&amp;\\u{1b}</td><td>deflate</td><td>1.0 MiB</td>" in html
