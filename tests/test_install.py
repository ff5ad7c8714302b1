"""scripts/install.sh, used from outside the checkout. tests/release has the wheels, tarballs and builds by pip."""

import platform
import shutil
import sys

import hosts
from support import H5JET, ROOT, check_fortran_example


def test_an_installation_can_move_and_accelerates_the_fortran_example(run, prefix, build, tmp_path):
    moved = shutil.copytree(prefix, tmp_path / "moved here")
    check_fortran_example(run, moved, build, ROOT / "examples")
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


def test_the_script_installs_this_build_under_condas_rust(run, tmp_path):
    triple = f"{platform.machine()}-unknown-linux-gnu"
    run.plain(ROOT / "scripts/install.sh", "--prefix=here", CARGO_BUILD_TARGET=triple, CARGO_TARGET_DIR="elsewhere")
    assert (tmp_path / "here/bin/h5jet").read_bytes() == H5JET.read_bytes()
    assert not (ROOT / "target" / triple).exists()


def test_the_python_module_of_a_prefix_finds_its_plugin(run, prefix):
    outcome = run.plain(sys.executable, ROOT / "examples/job.py", PYTHONPATH=hosts.module_path(prefix))
    assert "1/1" in outcome.stdout
