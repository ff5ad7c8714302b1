"""Each way of installing, used from outside the checkout."""

import re
import shutil
import subprocess
import sys
import zipfile

import hosts
import pytest
from support import ROOT

JOB = """
import h5py, numpy
with h5py.File("x.h5", "w") as f:
    f.create_dataset("x", data=numpy.arange(1 << 18), chunks=(1 << 15,), compression="gzip")
"""


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", *arguments], check=True, stdout=subprocess.DEVNULL)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_installs_a_working_command_and_module(run, tmp_path, monkeypatch, source):
    if source == "wheel":
        pip("wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
        (package,) = tmp_path.glob("h5jet-*-py3-none-linux_*.whl")
        assert [
            name for name in zipfile.ZipFile(package).namelist() if name.startswith("h5jet/") and ".so" in name
        ] == []
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
        # Spares building the dependencies again.
        for folder in (".fingerprint", "build", "deps"):
            shutil.copytree(ROOT / "target/release" / folder, tmp_path / "built/release" / folder, symlinks=True)
        monkeypatch.setenv("CARGO_BUILD_BUILD_DIR", str(tmp_path / "built"))
    else:
        pytest.skip("not a git checkout")
    venv = tmp_path / "a venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip("--python", python := venv / "bin/python", "install", package, "h5py==3.16.0")

    (tmp_path / "job.py").write_text(JOB)
    table = run.plain(venv / "bin/h5jet", "run", "--report", "--", python, "job.py").stderr
    assert re.search(r"x\.h5:/x +deflate +2\.0 MiB .* 1/1 +0/0 +direct\n", table)
    assert re.search(r"frames\.h5:/counts .* 16\.0 MiB .* 1/1", run.plain(python, ROOT / "examples/job.py").stdout)
    assert "round trip: written through h5jet" in run.plain(venv / "bin/h5jet", "doctor", python).stdout
    assert (venv / "include/h5jet.h").exists() and (venv / "lib/pkgconfig/h5jet.pc").exists()
    assert sorted(path.name for path in (venv / "lib/hdf5/plugin").iterdir()) == ["libh5jet_fz.so", "libh5jet_vol.so"]

    pip("--python", python, "uninstall", "--yes", "h5jet")
    assert list(venv.rglob("*h5jet*")) == []


def test_an_installation_can_move_and_accelerates_the_fortran_example(run, prefix, build, tmp_path):
    moved = shutil.copytree(prefix, tmp_path / "moved here")
    program = build.compile(ROOT / "examples/simulation.f90", tmp_path, "-lhdf5_fortran")
    run.plain(program)
    shutil.move(tmp_path / "simulation.h5", tmp_path / "stock.h5")
    assert run.plain(moved / "bin/h5jet", "run", "--report=report.json", program).stderr == ""
    run.read_report().assert_accelerated("/temperature")
    run.plain(build.bin / "h5diff", "stock.h5", "simulation.h5")
    assert str(moved) in run.plain(moved / "bin/h5jet", "env").stdout


def test_the_script_needs_no_python_and_refuses_a_bad_prefix(run, tmp_path):
    script = ROOT / "scripts/install.sh"
    for name in ("python", "python3"):
        (tmp_path / name).symlink_to(shutil.which("false"))
    run.plain("bash", "-c", 'PATH="$PWD:$PATH" "$0" --prefix=relative', script)
    assert (tmp_path / "relative/lib/hdf5/plugin/libh5jet_vol.so").exists()
    assert "Usage" in run.plain(script, status=2).stderr
    assert "colon" in run.plain(script, "--prefix", "a:b", status=2).stderr
    assert "Cannot write" in run.plain(script, "--prefix", "python/below", status=2).stderr


def test_the_python_module_of_a_prefix_finds_its_plugin(run, prefix):
    outcome = run.plain(sys.executable, ROOT / "examples/job.py", PYTHONPATH=hosts.module_path(prefix))
    assert "1/1" in outcome.stdout
